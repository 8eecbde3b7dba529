"""More than two classes: one softmax, or each class against the rest."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from geolr_jax.diagnostics.findings import Deferred, Separation
from geolr_jax.fitting.results import Fits
from geolr_jax.geometry import Plane, angle
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.user_penalties import of_one_class
from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.problems import shifts
from geolr_jax.solvers.status import Status
from geolr_jax.trees import take

# A fit of several classes has the first of these that any of its parts has.
BY_SEVERITY = ["overflow", "no_direction", "stalled", "max_steps", "unbounded", "separated"]
BY_SEVERITY += ["undecided", "missing_class", "early_stopped"]


def is_one_vs_rest(batch: Batch) -> bool:
    return batch.data.planes > 1 and not batch.loss.softmax


def problems_in(batch: Batch) -> list[Batch]:
    """The batch itself, or one for each class against the rest."""
    if not is_one_vs_rest(batch):
        return [batch]
    return [against_the_rest(batch, label) for label in range(batch.data.planes)]


def against_the_rest(batch: Batch, label: int) -> Batch:
    return replace(
        batch,
        data=batch.data.against_the_rest(label),
        restrictions=take(batch.restrictions, [label]),
        start=take(batch.start, np.s_[:, label]),
        function=batch.function and of_one_class(batch.function, label, len(batch)),
        of_one_class=True,
    )


def pairs_in(fits: Fits, batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each pair of classes, with the folds that have only those and need a binary fit.

    Fitted alone, such a fold gets one plane, on which a ridge or a bound acts differently than on
    two.
    """
    data, softmax = batch.data, batch.loss.softmax
    if not batch.of_folds or data.planes == 1 or not (softmax or data.offset is None):
        return
    if any(np.any(part != part[0]) for part in batch.restrictions):  # One plane cannot take these.
        return
    if batch.function or not isinstance(batch.loss, MarginLoss):  # These may know the classes.
        return
    present = np.isfinite(fits.intercept)
    differs = (batch.penalty.l2 > 0) & softmax | (batch.options.bounds is not None)
    members = np.flatnonzero(differs & (present.sum(axis=1) == 2))
    for mask in np.unique(present[members], axis=0):
        yield np.flatnonzero(mask), members[np.all(present[members] == mask, axis=1)]


def between(batch: Batch, pair: np.ndarray) -> Batch:
    """The binary problem of `pair[1]` against `pair[0]`, for members with no other class."""
    binary, offset = against_the_rest(batch, pair[1]), batch.data.offset
    offset = None if offset is None else offset[..., pair[1], :] - offset[..., pair[0], :]
    return replace(binary, data=replace(binary.data, offset=offset), of_one_class=False)


def write_pair(fits: Fits, members: np.ndarray, pair: np.ndarray, binary: Fits) -> None:
    """Give these members two planes that predict as the one plane of `binary` does."""
    sides = np.tile([-1.0, 1.0], (members.size, 1))
    if fits.loss.softmax:  # As `identified` reports them.
        sides = np.where((binary.l1 + binary.l2 > 0)[:, None], sides, sides + 1) / 2
    fits.coef[members[:, None], pair] = sides[..., None] * binary.coef[:, None]
    fits.intercept[members[:, None], pair] = sides * binary.intercept[:, None]
    fits.objective[members] = binary.objective * (1 if fits.loss.softmax else 2)
    converged = binary.status == Status.CONVERGED
    fits.status[members] = np.where(converged, Status.MISSING_CLASS, binary.status)
    fits._separation[members[binary.status != Status.SEPARATED]] = None


def joined(parts: list[Fits], classes: np.ndarray) -> Fits:
    """Join one-vs-rest fits into one multiclass fit, whose objective is the sum of theirs."""

    def stacked(name: str) -> np.ndarray:
        return np.stack([getattr(part, name) for part in parts], axis=1)

    statuses = stacked("status")
    absent = statuses == Status.ONE_CLASS
    statuses[absent] = Status.MISSING_CLASS
    status = np.select(
        [(statuses == name).any(1) for name in BY_SEVERITY], BY_SEVERITY, "converged"
    )
    hopeless, names = absent.all(axis=1), parts[0].feature_names
    return replace(
        parts[0],
        coef=stacked("coef"),
        intercept=stacked("intercept"),
        objective=np.where(hopeless, np.nan, np.where(absent, 0, stacked("objective")).sum(axis=1)),
        status=np.where(hopeless, Status.ONE_CLASS, status),
        steps=stacked("steps").max(axis=1),
        classes=classes,
        _collapsed=stacked("_collapsed")[..., 0],
        _separation=_merged(stacked("_separation"), partial(_any_separation, names)),
        _collinear=_merged(stacked("_collinear"), _any_collinear),
    )


def identified(plane: Plane, batch: Batch, present: np.ndarray) -> Plane:
    """Planes that were fitted together, in their reported form.

    The last axes of `present` and the planes are the classes, and the first is the members.
    """
    if batch.data.planes == 1 or is_one_vs_rest(batch):
        return plane
    if batch.loss.shift_invariant:
        (factor, lower, upper), has_function = batch.restrictions, batch.function is not None
        penalised = (batch.penalty.l1 + batch.penalty.l2 > 0)[:, None] | has_function
        free = (penalised[..., None] * factor == 0) & np.isinf(lower) & np.isinf(upper)
        plane = shifts.identified(plane, penalised, free.all(axis=1) & (not has_function), present)
    w = plane.w if batch.function else np.where(present[..., None], plane.w, 0)
    return Plane(w, np.where(present, plane.b, -np.inf))


def turn(a: Any, b: Any, loss: Loss) -> Any:
    """The largest angle between two fits' normals, each of the shape (..., planes, d)."""
    if loss.only_differences and a.shape[-2] > 1:
        a, b = (w - w.mean(axis=-2, keepdims=True) for w in (a, b))
    xp = a.__array_namespace__()
    largest = xp.nan_to_num(angle(a, b), nan=-1).max(axis=-1)
    return xp.where(largest < 0, xp.nan, largest)


def _merged(by_class: np.ndarray, merge: Any) -> np.ndarray:
    return np.array([Deferred(partial(merge, row)) if any(row) else None for row in by_class])


def _any_collinear(parts: np.ndarray) -> np.ndarray:
    return np.any([part() for part in parts if part], axis=0)


def _any_separation(names: tuple[str, ...] | None, parts: np.ndarray) -> Separation | None:
    found = [part and part() for part in parts]
    if not (some := next(filter(None, found), None)):
        return None
    planes = [each.plane if each else Plane(0 * some.direction, 0.0) for each in found]
    complete = all(each and each.kind == "complete" for each in found)
    return Separation.along(Plane(*map(np.stack, zip(*planes, strict=True))), complete, names)
