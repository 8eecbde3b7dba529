"""A fit holds no rows. Given them again, this rebuilds its problem and checks its optimum."""

from typing import Any

import jax
import numpy as np

from geolr_jax.fitting import classes
from geolr_jax.fitting.batch import Batch
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.engine import Engine
from geolr_jax.fitting.results import Fit
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.solvers import starts
from geolr_jax.solvers.status import Status


def batch_behind(fit: Fit, X: Any, y: Any, sample_weight: Any, offset: Any) -> Batch:
    """The fit's problem, with its plane as the start."""
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected one Fit, such as fits[0] or cv.best, not {type(fit).__name__}.")
    if fit.status != Status.CONVERGED:
        cause = fit.separation or "it is not at an optimum"
        raise ValueError(f"The fit's status is {fit.status.value!r}: {cause}.")
    data = Data.like(fit, X, y, offset, sample_weight)
    options = fit.recipe.options(l1=fit.l1, l2=fit.l2, init=fit)
    batch = Batch.over(data, fit.loss, options, stacked=False)

    again, slack = solve_batch(batch)[0], fit.recipe.slack
    with jax.enable_x64(True):
        here = sum(map(_objective_at_start, classes.problems_in(batch.class_weighted())))
    errors = np.subtract([here, again.objective], fit.objective)
    # A linear loss places its plane by definition, whatever the objective.
    placed = not fit.loss.linear or np.allclose(again.intercept, fit.intercept, slack**0.5)
    if not (placed and np.all(abs(errors) <= fit.recipe.tie(fit.objective))):
        raise ValueError(
            "The fit is not the optimum for these rows. Pass the X, y, sample_weight and offset "
            "that it was fitted to."
        )
    return batch


def _objective_at_start(batch: Batch) -> float:
    engine, only = Engine(batch), np.arange(1)
    theta = engine.starting(only, batch.start).theta
    return engine.map(starts.evaluated, only, (theta[:, None],), width=1).value.item()
