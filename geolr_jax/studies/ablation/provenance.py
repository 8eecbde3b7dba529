"""The settings and versions that are saved with a result, so that it can be reproduced."""

import math
import platform
from dataclasses import fields
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.options import Options
from geolr_jax.losses import TRAITS, Loss
from geolr_jax.operators.placements import Placement

GIVEN = ("sample_weight", "offset", "row_data", "penalty")


def versions(placement: Placement) -> dict[str, str]:
    found = {"python": platform.python_version(), "device": str(placement)}
    for package in ("geolr-jax", "jax", "jaxlib", "optax", "numpy", "scipy"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = "unknown"
    return found


def of_data(data: Dataset) -> dict[str, Any]:
    rows, columns = data.features.values.shape
    return {
        "rows": rows,
        "columns": columns,
        "features": data.features.names,
        "classes": data.classes,
    }


def of_folds(folds: Any, count: int, groups: Any) -> dict[str, Any]:
    splitter = "stratified" if np.isscalar(folds) else "given"
    return {
        "folds": count,
        "splitter": repr(folds) if hasattr(folds, "get_n_splits") else splitter,
        "groups": None if groups is None else "given",
    }


def of_options(options: Options, unused: tuple[str, ...]) -> dict[str, Any]:
    """Record the options. Per-row arrays and functions are recorded only as "given"."""
    used = {f.name: getattr(options, f.name) for f in fields(options) if f.name not in unused}
    used |= {name: "given" for name in GIVEN if used[name] is not None}
    used["mesh"] = None if options.mesh is None else "given"
    return used | {"solver": "optax" if options.uses_optax else options.solver}


def of_loss(loss: Loss) -> dict[str, Any]:
    return {"params": loss.params} | {trait: getattr(loss, trait) for trait in TRAITS}


def plain(value: Any) -> Any:
    """Convert a value to strict JSON types. Anything that JSON cannot hold becomes text."""
    if hasattr(value, "keys"):
        return {str(key): plain(value[key]) for key in value.keys()}  # noqa: SIM118
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple | range | set):
        return [plain(item) for item in value]
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or value is None or isinstance(value, int | str) else str(value)
