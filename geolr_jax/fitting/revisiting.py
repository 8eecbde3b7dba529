"""A fit holds no rows. Given them again, this rebuilds its problem and checks its optimum."""

from typing import Any

import numpy as np

from geolr_jax.fitting.batch import Batch
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.results import Fit
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.solvers.status import Status

SLACK = 100  # Times `tol`.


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

    again, tol = solve_batch(batch)[0], SLACK * max(fit.recipe.tol, Options.tol)
    with np.errstate(invalid="ignore"):
        scores = [each._products(data.features.values).T + each.intercept for each in (fit, again)]
        moved = np.average(np.subtract(*scores)[data.weight[0] > 0] ** 2, axis=0).max()
    size = 1 + np.mean(scores[0][data.weight[0] > 0] ** 2)
    same = abs(again.objective - fit.objective) <= tol * max(abs(fit.objective), 1e-4)
    if not (same and moved <= 100 * tol * size):
        raise ValueError(
            f"The fit is not the optimum for these rows: its objective is {fit.objective:.8g}, "
            f"and theirs {again.objective:.8g}. Pass the X, y, sample_weight and offset that it "
            "was fitted to."
        )
    return batch
