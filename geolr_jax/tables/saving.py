"""A fit as JSON. Loading runs no code: a loss is known by its name, or else only by its link."""

import json
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from geolr_jax import documents, losses
from geolr_jax.diagnostics.findings import Deferred, Separation
from geolr_jax.files import write_atomically
from geolr_jax.fitting.results import Calibrated, Fit
from geolr_jax.inputs.batch import Recipe
from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.user_losses import as_loss
from geolr_jax.losses import TRAITS, Link, MarginLoss
from geolr_jax.operators.placements import Hardware
from geolr_jax.problems.scaling import Restrictions
from geolr_jax.solvers.status import Status
from geolr_jax.tables.model_parts import as_encoding, changed_traits, floats, traits_of
from geolr_jax.tables.model_rules import rules
from geolr_jax.tables.writing import as_json

KIND, VERSION = "model", 1
NUMBERS = ("objective", "l1", "l2", "cutoff")


def save(fit: Fit, path: str | PathLike[str]) -> None:
    """Write all that the fit holds, whole or not at all. A run is saved without its trajectory."""
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected one Fit, such as fits[0] or cv.best, not {type(fit).__name__}.")
    parts = {"format": f"geolr_jax {KIND}", "version": VERSION} | _of_fit(fit)
    lines = (f" {json.dumps(name)}: {as_json(part, None)}" for name, part in parts.items())
    write_atomically(Path(path), ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def load(path: str | PathLike[str], loss: MarginLoss | None = None) -> Fit:
    """A saved fit. It predicts as it is; to refit or infer with a loss of your own, pass that."""
    return _fit(documents.read(path, KIND, VERSION, rules), loss)


def _of_fit(fit: Fit) -> dict[str, Any]:
    encoding, recipe, separation = fit.encoding, fit.recipe, fit.separation
    if fit.classes.dtype.kind in "mM":
        raise ValueError("Dates and durations cannot be saved as labels. Turn them into text.")
    levels = {at: _distinct(own) for at, own in encoding.levels.items()}
    fills = {at: _level(fill) for at, fill in encoding.fills.items()}
    encoding, weights = replace(encoding, levels=levels, fills=fills), recipe.class_weight
    if hasattr(weights, "items"):
        labels = fit.classes.tolist()
        weights = [(_level(labels[labels.index(x)]), float(w)) for x, w in weights.items()]
    return {
        "target": fit.target,
        "na": fit.na,
        "classes": _distinct(fit.classes.tolist()),
        "label_type": "str" if fit.classes.dtype.kind in "UT" else fit.classes.dtype.name,
        "status": fit.status.value,
        "coef": fit.coef,
        "intercept": fit.intercept,
        **{name: getattr(fit, name) for name in NUMBERS},
        "steps": fit.steps,
        "device": fit.device,
        "loss": _of_loss(fit.loss),
        "encoding": {name: getattr(encoding, name) for name in Encoding.__dataclass_fields__},
        "scale": _compact(fit.scale),
        "recipe": recipe._asdict()
        | {
            "class_weight": weights,
            "restrictions": list(map(_compact, recipe.restrictions)),
        },
        "constant": np.flatnonzero(fit._constant),
        "collinear": np.flatnonzero(fit._collinear()) if fit._collinear else [],
        "separation": separation
        and {k: v for k, v in vars(separation).items() if k != "references"},
        "original": _of_fit(fit.original) if isinstance(fit, Calibrated) else None,
    }


def _level(value: Any) -> Any:
    """A level or label that is no number, such as an interval or a date, is saved as its text."""
    if isinstance(value, str | int | float | np.bool | np.floating | np.integer):
        return value
    if isinstance(value, bytes | complex) or str(value) == object.__repr__(value):
        raise ValueError(f"The label or level {quoted(value)} cannot be saved. Turn it into text.")
    return str(value)


def _distinct(levels: Any) -> tuple[Any, ...]:
    if len(set(saved := tuple(map(_level, levels)))) < len(saved):
        raise ValueError(f"Two of {quoted(levels)} read the same, so they cannot be saved.")
    return saved


def _fit(saved: dict[str, Any], loss: MarginLoss | None) -> Fit:
    coef, intercept = floats(saved["coef"]), floats(saved["intercept"])
    d, numbers = coef.shape[-1], {name: floats(saved[name])[()] for name in NUMBERS}
    recipe, separation = saved["recipe"], saved["separation"]
    weights = recipe["class_weight"]
    sides = (np.broadcast_to(floats(side), (intercept.size, d)) for side in recipe["restrictions"])
    recipe |= {"class_weight": dict(weights) if isinstance(weights, list) else weights}
    recipe = Recipe(**recipe | {"restrictions": Restrictions(*sides)})
    if separation:
        plane = (floats(separation[name])[()] for name in ("direction", "intercept"))
        separation = Separation(separation["kind"], tuple(separation["columns"]), *plane)
    constant, collinear = (np.isin(np.arange(d), saved[name]) for name in ("constant", "collinear"))
    device = saved.get("device", "unknown")
    parts: dict[str, Any] = numbers | {
        "coef": coef,
        "intercept": intercept[()],
        "status": Status(saved["status"]),
        "steps": saved["steps"],
        "scale": np.broadcast_to(floats(saved["scale"]), d).copy(),
        "loss": _loss(saved["loss"], loss),
        "classes": np.array(saved["classes"], saved["label_type"]),
        "encoding": as_encoding(saved["encoding"]),
        "recipe": recipe,
        "device": device,
        "target": saved["target"],
        "na": tuple(saved["na"]),
        "_hardware": _hardware(device),
        "_constant": constant,
        "_has_loose": (numbers["l1"] + numbers["l2"]) * recipe.restrictions.factor.min() == 0,
        "_collinear": Deferred.of(collinear) if collinear.any() else None,
        "_separation": Deferred.of(separation) if separation else None,
    }
    original = saved["original"]
    return Calibrated(**parts, original=_fit(original, loss)) if original else Fit(**parts)


def _hardware(device: str) -> Hardware:
    """Format 1 records where a fit ran only as text, such as "4 × cpu in 2 processes, by rows"."""
    return Hardware(default_cpu=device == "cpu", many_processes="processes" in device)


def _of_loss(loss: MarginLoss) -> dict[str, Any]:
    traits = traits_of(loss)
    known = {n: changed_traits(traits, x) for n, x in losses.BUILT_IN.items() if x.fn is loss.fn}
    nearest = min(known, key=lambda name: len(known[name]), default=None)
    described = {"name": str(loss), "built_in": nearest, "params": loss.params}
    return described | traits | {"changed": known[nearest] if nearest else []}


def _loss(saved: dict[str, Any], given: MarginLoss | None) -> MarginLoss:
    params, name = tuple(map(floats, saved["params"])), saved["name"]
    if given is not None and not saved["built_in"]:
        return as_loss(given).with_params(*params)
    function = (
        losses.BUILT_IN[saved["built_in"]].fn if saved["built_in"] else partial(_absent, name)
    )
    traits: dict[str, Any] = {trait: bool(saved[trait]) for trait in TRAITS}
    traits |= Link(**saved["link"]).traits if saved["link"] else {}
    return MarginLoss(function, params=params, name=name, **traits)


def _absent(name: str, *_: Any) -> Any:
    raise ValueError(
        f"A file holds no code, so the loss {name!r} is needed again: load(path, loss)."
    )


def _compact(values: np.ndarray) -> Any:
    return values.flat[0] if np.all(values == values.flat[0]) else values
