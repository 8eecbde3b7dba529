"""A fit as JSON. Loading runs no code: a loss is known by its name, or else only by its link."""

import json
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from geolr_jax import losses
from geolr_jax.files import write_atomically
from geolr_jax.fitting.batch import Recipe
from geolr_jax.fitting.encoding import Encoding
from geolr_jax.fitting.findings import Deferred, Separation
from geolr_jax.fitting.options import UNSEEN
from geolr_jax.fitting.probabilities import log_probabilities
from geolr_jax.fitting.results import Calibrated, Fit
from geolr_jax.fitting.user_losses import as_loss
from geolr_jax.losses import TRAITS, Link, MarginLoss
from geolr_jax.problems.frames import Restrictions
from geolr_jax.solvers.status import Status
from geolr_jax.tables.writing import as_json

FORMAT, VERSION = "geolr_jax model", 1
NUMBERS = ("objective", "l1", "l2", "cutoff")
LINKS = [Link("logit"), Link("logit", 2.0), Link("probit")]


def save(fit: Fit, path: str | PathLike[str]) -> None:
    """Write all that the fit holds, whole or not at all. A run is saved without its trajectory."""
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected one Fit, such as fits[0] or cv.best, not {type(fit).__name__}.")
    parts = {"format": FORMAT, "version": VERSION} | _of_fit(fit)
    lines = (f" {json.dumps(name)}: {as_json(part, None)}" for name, part in parts.items())
    write_atomically(Path(path), ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def load(path: str | PathLike[str], loss: MarginLoss | None = None) -> Fit:
    """A saved fit. It predicts as it is; to refit or infer with a loss of your own, pass that."""
    content = Path(path).read_bytes()
    try:
        saved = json.loads(content)
        if saved["format"] == FORMAT and saved["version"] <= VERSION:
            return _fit(saved, loss)
        is_newer = saved["format"] == FORMAT
    except ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError:
        is_newer = False
    if is_newer:
        raise ValueError(
            f"{str(path)!r} has format {saved['version']}. Upgrade geolr_jax to read it."
        )
    raise ValueError(f"{str(path)!r} is not a saved model, or it is damaged.")


def _of_fit(fit: Fit) -> dict[str, Any]:
    encoding, recipe, separation = fit.encoding, fit.recipe, fit.separation
    for value in (*fit.classes.tolist(), *(x for own in encoding.levels.values() for x in own)):
        if fit.classes.dtype.kind in "mM" or not isinstance(value, str | int | float | np.number):
            raise ValueError(
                f"Only text and numbers can be saved as labels or levels, not {value!r}."
            )
    weights = recipe.class_weight
    return {
        "target": fit.target,
        "na": fit.na,
        "classes": fit.classes,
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
            "class_weight": list(weights.items()) if hasattr(weights, "items") else weights,
            "restrictions": list(map(_compact, recipe.restrictions)),
        },
        "constant": np.flatnonzero(fit._constant),
        "collinear": np.flatnonzero(fit._collinear()) if fit._collinear else [],
        "separation": separation and vars(separation),
        "original": _of_fit(fit.original) if isinstance(fit, Calibrated) else None,
    }


def _fit(saved: dict[str, Any], loss: MarginLoss | None) -> Fit:
    classes, encoding = (
        np.array(saved["classes"], saved["label_type"]),
        _encoding(saved["encoding"]),
    )
    coef, intercept = _floats(saved["coef"]), _floats(saved["intercept"])
    d, planes = encoding.inputs + len(encoding.terms), (classes.size,) * (classes.size > 2)
    status = Status(saved["status"])
    failed = status in (Status.OVERFLOW, Status.NO_DIRECTION, Status.STALLED)
    _require(classes.ndim == 1 and len(set(classes.tolist())) == classes.size > 1)
    _require((coef.shape, intercept.shape) == ((*planes, d), planes))
    _require(failed or (np.isfinite(coef).all() and not np.isnan(intercept).any()))
    numbers = {name: np.float64(_floats(saved[name])) for name in NUMBERS}
    _require(not np.isnan(numbers["cutoff"]))

    recipe, separation = saved["recipe"], saved["separation"]
    weights = recipe["class_weight"]
    sides = (np.broadcast_to(_floats(side), (intercept.size, d)) for side in recipe["restrictions"])
    recipe |= {"class_weight": dict(weights) if isinstance(weights, list) else weights}
    recipe = Recipe(**recipe | {"restrictions": Restrictions(*sides)})
    if separation:
        plane = (_floats(separation[name])[()] for name in ("direction", "intercept"))
        separation = Separation(separation["kind"], tuple(separation["columns"]), *plane)
    constant, collinear = (np.isin(np.arange(d), saved[name]) for name in ("constant", "collinear"))
    parts: dict[str, Any] = numbers | {
        "coef": coef,
        "intercept": intercept[()],
        "status": status,
        "steps": int(saved["steps"]),
        "scale": np.broadcast_to(_floats(saved["scale"]), d).copy(),
        "loss": _loss(saved["loss"], loss),
        "classes": classes,
        "encoding": encoding,
        "recipe": recipe,
        "device": str(saved.get("device", "unknown")),
        "target": saved["target"] and str(saved["target"]),
        "na": tuple(map(str, saved["na"])),
        "_constant": constant,
        "_has_loose": (numbers["l1"] + numbers["l2"]) * recipe.restrictions.factor.min() == 0,
        "_collinear": Deferred.of(collinear) if collinear.any() else None,
        "_separation": Deferred.of(separation) if separation else None,
    }
    original = saved["original"]
    return Calibrated(**parts, original=_fit(original, loss)) if original else Fit(**parts)


def _encoding(saved: dict[str, Any]) -> Encoding:
    columns, width = saved["columns"] and tuple(saved["columns"]), int(saved["width"])
    _require(0 < width <= 2**24 and saved["unseen"] in UNSEEN)
    _require(
        not columns or (len(set(columns)) == width and all(isinstance(c, str) for c in columns))
    )
    levels, centers, fills = (
        {int(place): value for place, value in saved[name].items()}
        for name in ("levels", "centers", "fills")
    )
    levels = {place: tuple(own) for place, own in levels.items()}
    terms = tuple(tuple(map(int, term)) for term in saved["terms"])
    centers = {place: float(center) for place, center in centers.items()}
    encoding = Encoding(
        columns, width, levels, saved["complete"], terms, centers, saved["unseen"], fills
    )
    _require(all(0 <= place < width and len(set(own)) == len(own) for place, own in levels.items()))
    _require(all(0 <= factor < encoding.inputs for term in terms for factor in term))
    _require(all(x in levels[at] if at in levels else np.isfinite(x) for at, x in fills.items()))
    return encoding


def _of_loss(loss: MarginLoss) -> dict[str, Any]:
    known = (name for name, each in losses.BUILT_IN.items() if each.fn is loss.fn)
    link = None
    if loss.probability is not None:
        scores = np.linspace(-8, 8, 17)
        own = log_probabilities(loss, scores, 2)
        linked = ((each, replace(loss, **each.traits)) for each in LINKS)
        link = next(
            (
                vars(k)
                for k, other in linked
                if np.allclose(own, log_probabilities(other, scores, 2), 1e-9, 0)
            ),
            None,
        )
    described = {"name": str(loss), "built_in": next(known, None), "params": loss.params}
    return described | {"link": link} | {trait: getattr(loss, trait) for trait in TRAITS}


def _loss(saved: dict[str, Any], given: MarginLoss | None) -> MarginLoss:
    params, name = tuple(map(_floats, saved["params"])), str(saved["name"])
    if given is not None and not saved["built_in"]:
        return as_loss(given).with_params(*params)
    function = (
        losses.BUILT_IN[saved["built_in"]].fn if saved["built_in"] else partial(_absent, name)
    )
    traits: dict[str, Any] = {trait: bool(saved[trait]) for trait in TRAITS}
    traits |= LINKS[LINKS.index(Link(**saved["link"]))].traits if saved["link"] else {}
    return MarginLoss(function, params=params, name=name, **traits)


def _absent(name: str, *_: Any) -> Any:
    raise ValueError(
        f"A file holds no code, so the loss {name!r} is needed again: load(path, loss)."
    )


def _compact(values: np.ndarray) -> Any:
    return values.flat[0] if np.all(values == values.flat[0]) else values


def _floats(saved: Any) -> np.ndarray:
    """From null for NaN, and text for infinity."""
    return np.array(saved, object).astype(float)


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError
