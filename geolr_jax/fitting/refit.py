"""Rebuilds a fit's problem from its rows, which a fit does not hold, and checks its optimum."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax.drivers.engine import Engine
from geolr_jax.fitting import multiclass
from geolr_jax.fitting.results import Calibrated, Fit, joined
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators.out_of_core import Resident
from geolr_jax.problems.oracle import Oracle
from geolr_jax.solvers.status import Status

ELSEWHERE = (
    "The fit is not the optimum for these rows. Pass the X, y, sample_weight, offset and "
    "row_data that it was fitted to."
)


def training_batch(
    fit: Fit,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    row_data: Any,
    may_diverge: bool = False,
) -> Batch:
    """The fit's problem on its training rows, started at its plane. See also `require_optimum`."""
    batch = batch_like(fit, X, y, sample_weight, offset, row_data, anywhere=False)
    require_training_rows(fit, batch, may_diverge)
    return batch


def require_training_rows(fit: Fit, batch: Batch, may_diverge: bool) -> None:
    if fit.status != Status.CONVERGED and not (may_diverge and fit.status == Status.SEPARATED):
        cause = fit.separation or "it is not at an optimum"
        raise ValueError(f"The fit's status is {fit.status.value!r}: {cause}.")
    if not has_training_rows(fit, batch):
        raise ValueError(ELSEWHERE + " One process needs them all." * spans_processes(fit))


def batch_like(
    fit: Fit,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    row_data: Any,
    mesh: Any = None,
    anywhere: bool = True,
) -> Batch:
    """The fit's problem on any rows. A fit that ran on the CPU stays off accelerators."""
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected one Fit, such as fits[0] or cv.best, not {type(fit).__name__}.")
    if isinstance(fit, Calibrated):
        raise ValueError("A calibrated fit is no optimum of its rows. Pass its `original`.")
    fit.recipe.require_offset(offset)
    fit.recipe.require_row_data(row_data)
    data = Dataset.like(fit, X, y, offset, sample_weight, anywhere, mesh, row_data)
    data = replace(data, features=data.features.astype(fit.recipe.dtype))
    placed = mesh is not None or fit.recipe.firth or isinstance(data.features.values, Resident)
    device = "cpu" if fit._hardware.default_cpu and not placed else None
    options = fit.recipe.options(l1=fit.l1, l2=fit.l2, init=fit, device=device, mesh=mesh)
    return Batch.over(data, fit.loss, options, stacked=False)


def spans_processes(fit: Fit) -> bool:
    """Whether the fit ran on several processes, so this one probably has only some of its rows."""
    return fit._hardware.many_processes and jax.process_count() > 1


def has_training_rows(fit: Fit, batch: Batch) -> bool:
    """Whether these look like the fit's training rows: its plane has the same objective on them."""
    if fit.recipe.firth:  # Its objective is known only at its optimum.
        return _refit_agrees(fit, batch)
    assert batch.start is not None
    return _has_objective_of(objectives_at(batch, batch.start)[0], fit)


def require_optimum(fit: Fit, batch: Batch) -> None:
    """Refuse rows on which a refit finds another optimum.

    Other rows can give the same objective at the fit's plane, as when they differ only in a column
    whose weight is 0.
    """
    if fit.status == Status.CONVERGED and not _refit_agrees(fit, batch):
        raise ValueError(ELSEWHERE)


def _refit_agrees(fit: Fit, batch: Batch) -> bool:
    again = solve_batch(batch)[0]
    # A linear loss places its plane by definition, and Firth's objective ignores the labels' order.
    if fit.loss.linear or fit.recipe.firth:
        ours, theirs = (joined(each.coef * fit.scale, each.intercept) for each in (again, fit))
        if not np.allclose(ours, theirs, fit.recipe.slack**0.5):
            return False
    return _has_objective_of(again.objective, fit)


def _has_objective_of(objective: float, fit: Fit) -> bool:
    return bool(abs(objective - fit.objective) <= fit.recipe.tie(fit.objective))


def objectives_at(batch: Batch, planes: Plane) -> np.ndarray:
    """The objective of the batch's one member at each of these planes."""
    members = np.arange(len(planes.w))
    batch = replace(batch.repeated_on(0 * members), start=planes).class_weighted()
    with batch.placement.opened():
        engines = map(Engine, multiclass.problems_in(batch))
        return np.sum([_at_starts(engine, members) for engine in engines], axis=0)


def _at_starts(engine: Engine, members: np.ndarray) -> np.ndarray:
    assert engine.batch.start is not None
    theta = engine.coordinates(members, engine.batch.start)
    return engine.run(_objective, members, theta)


def _objective(oracle: Oracle, theta: Any) -> Any:
    return oracle.evaluate(theta).value
