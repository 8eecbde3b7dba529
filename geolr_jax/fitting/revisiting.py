"""A fit holds no rows. Given them again, this rebuilds its problem and checks its optimum."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting import classes
from geolr_jax.fitting.batch import Batch
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.engine import Engine
from geolr_jax.fitting.results import Fit
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.geometry import Plane
from geolr_jax.problems.problem import Problem
from geolr_jax.solvers.status import Status


def batch_behind(fit: Fit, X: Any, y: Any, sample_weight: Any, offset: Any) -> Batch:
    """The fit's problem, with its plane as the start."""
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected one Fit, such as fits[0] or cv.best, not {type(fit).__name__}.")
    if fit.status != Status.CONVERGED:
        cause = fit.separation or "it is not at an optimum"
        raise ValueError(f"The fit's status is {fit.status.value!r}: {cause}.")
    batch = posed(fit, X, y, sample_weight, offset)
    again, slack = solve_batch(batch)[0], fit.recipe.slack
    assert batch.start is not None
    here = objectives_at(batch, batch.start)[0]
    errors = np.subtract([here, again.objective], fit.objective)
    # A linear loss places its plane by definition, whatever the objective.
    placed = not fit.loss.linear or np.allclose(again.intercept, fit.intercept, slack**0.5)
    if not (placed and np.all(abs(errors) <= fit.recipe.tie(fit.objective))):
        raise ValueError(
            "The fit is not the optimum for these rows. Pass the X, y, sample_weight and offset "
            "that it was fitted to."
        )
    return batch


def posed(fit: Fit, X: Any, y: Any, sample_weight: Any, offset: Any) -> Batch:
    """The fit's problem on any rows."""
    data = Data.like(fit, X, y, offset, sample_weight)
    options = fit.recipe.options(l1=fit.l1, l2=fit.l2, init=fit)
    return Batch.over(data, fit.loss, options, stacked=False)


def objectives_at(batch: Batch, planes: Plane) -> np.ndarray:
    """The objective of the batch's one member at each of these planes."""
    members = np.arange(len(planes.w))
    batch = replace(batch.repeated_on(0 * members), start=planes).class_weighted()
    with jax.enable_x64(True):
        engines = map(Engine, classes.problems_in(batch))
        return np.sum([_at_starts(engine, members) for engine in engines], axis=0)


def _at_starts(engine: Engine, members: np.ndarray) -> np.ndarray:
    assert engine.batch.start is not None
    theta = engine.coordinates(members, engine.batch.start)
    return engine.map(_objective, members, (theta,), width=engine.wide_width(members.size))


def _objective(problem: Problem, theta: jax.Array) -> jax.Array:
    return problem.evaluate(theta).value
