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
from geolr_jax.losses import TRAITS, Link, Loss, MarginLoss
from geolr_jax.losses.links import SOFTMAX
from geolr_jax.operators.placements import Hardware
from geolr_jax.probabilities import with_link
from geolr_jax.problems.scaling import Restrictions
from geolr_jax.programs import LINKS
from geolr_jax.solvers.status import Status
from geolr_jax.tables.model_parts import as_encoding, changed_traits, floats, traits_of
from geolr_jax.tables.model_rules import rules
from geolr_jax.tables.writing import as_json

KIND, VERSION = "model", 2
NUMBERS = ("objective", "l1", "l2", "cutoff")


def save(fit: Fit, path: str | PathLike[str]) -> None:
    """Write all that the fit holds, whole or not at all. A run is saved without its trajectory."""
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected one Fit, such as fits[0] or cv.best, not {type(fit).__name__}.")
    parts = {"format": f"geolr_jax {KIND}", "version": VERSION} | _of_fit(fit)
    lines = (f" {json.dumps(name)}: {as_json(part, None)}" for name, part in parts.items())
    write_atomically(Path(path), ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def load(path: str | PathLike[str], loss: Loss | None = None, penalty: Any = None) -> Fit:
    """A saved fit. It predicts as it is; to refit or infer, pass your own loss or penalty again."""
    return _fit(documents.read(path, KIND, VERSION, rules, {1: _from_format_1}), loss, penalty)


def _from_format_1(saved: Any) -> None:
    """It knew only margin losses, and no penalty function, row data or collapse."""
    for part, fields in (
        (saved, {"collapsed": []}),
        (saved.get("loss"), {"of_margin": True, "shift_invariant": True}),
        (saved.get("recipe"), {"penalty": False, "row_data": []}),
    ):
        if isinstance(part, dict):  # Or else it is damaged, which the rules report.
            part |= fields
    if isinstance(saved.get("original"), dict):
        _from_format_1(saved["original"])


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
            "penalty": recipe.penalty is not None,
            "restrictions": list(map(_compact, recipe.restrictions)),
        },
        "constant": np.flatnonzero(fit._constant),
        "collinear": np.flatnonzero(fit._collinear()) if fit._collinear else [],
        "collapsed": np.flatnonzero(fit._collapsed),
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


def _fit(saved: dict[str, Any], loss: Loss | None, penalty: Any) -> Fit:
    coef, intercept = floats(saved["coef"]), floats(saved["intercept"])
    d, numbers = coef.shape[-1], {name: floats(saved[name])[()] for name in NUMBERS}
    recipe, separation = saved["recipe"], saved["separation"]
    weights = recipe["class_weight"]
    sides = (np.broadcast_to(floats(side), (intercept.size, d)) for side in recipe["restrictions"])
    recipe |= {"class_weight": dict(weights) if isinstance(weights, list) else weights}
    penalty = penalty or partial(_absent, "the penalty", "penalty=")
    recipe |= {"penalty": penalty if recipe["penalty"] else None}
    recipe |= {"row_data": tuple(recipe["row_data"])}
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
        "loss": _loss(saved["loss"], loss, len(saved["classes"])),
        "classes": np.array(saved["classes"], saved["label_type"]),
        "encoding": as_encoding(saved["encoding"]),
        "recipe": recipe,
        "device": device,
        "target": saved["target"],
        "na": tuple(saved["na"]),
        "_hardware": _hardware(device),
        "_constant": constant,
        "_collapsed": np.isin(np.arange(intercept.size), saved["collapsed"]),
        "_has_loose": (numbers["l1"] + numbers["l2"]) * recipe.restrictions.factor.min() == 0,
        "_collinear": Deferred.of(collinear) if collinear.any() else None,
        "_separation": Deferred.of(separation) if separation else None,
    }
    original = saved["original"]
    return Calibrated(**parts, original=_fit(original, loss, penalty)) if original else Fit(**parts)


def _hardware(device: str) -> Hardware:
    """Format 1 records where a fit ran only as text, such as "4 × cpu in 2 processes, by rows"."""
    return Hardware(default_cpu=device == "cpu", many_processes="processes" in device)


def _of_loss(loss: Loss) -> dict[str, Any]:
    traits = traits_of(loss)
    known = {
        n: changed_traits(traits, x)
        for n, x in losses.BUILT_IN.items()
        if x.fn is loss.fn and type(x) is type(loss)
    }
    nearest = min(known, key=lambda name: len(known[name]), default=None)
    described = {"name": str(loss), "built_in": nearest, "params": loss.params}
    traits["of_margin"] = isinstance(loss, MarginLoss)
    return described | traits | {"changed": known[nearest] if nearest else []}


def _loss(saved: dict[str, Any], given: Loss | None, classes: int) -> Loss:
    params, name = tuple(map(floats, saved["params"])), saved["name"]
    traits: dict[str, Any] = {trait: bool(saved[trait]) for trait in TRAITS}
    if given is not None and not saved["built_in"]:
        loss = as_loss(given).with_params(*params)
        if isinstance(loss, MarginLoss) != saved["of_margin"]:
            kind = "MarginLoss" if saved["of_margin"] else "Loss of all scores"
            raise ValueError(f"The saved loss {name!r} was a {kind}, unlike the one given.")
        return replace(with_link(loss, classes), shift_invariant=traits["shift_invariant"])
    absent = (MarginLoss if saved["of_margin"] else Loss)(
        partial(_absent, f"the loss {name!r}", "loss")
    )
    loss = losses.BUILT_IN.get(saved["built_in"], absent)
    if saved["of_margin"]:
        traits |= Link(**saved["link"]).traits if saved["link"] else dict.fromkeys(LINKS)
    else:
        traits = {trait: traits[trait] for trait in ("convex", "smooth", "shift_invariant")}
        traits |= SOFTMAX if saved["link"] else dict.fromkeys(LINKS)
    return replace(loss, params=params, name=name, **traits)


def _absent(what: str, argument: str, /, *_: Any, **__: Any) -> Any:
    raise ValueError(f"A file holds no code, so {what} is needed again: load(path, {argument}).")


def _compact(values: np.ndarray) -> Any:
    return values.flat[0] if np.all(values == values.flat[0]) else values
