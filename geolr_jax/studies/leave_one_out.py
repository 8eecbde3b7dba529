"""Leave-one-out scores of a grid, approximated from each fit's own Hessian."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geolr_jax.fitting import multiclass
from geolr_jax.fitting.chunks import solve_in_chunks
from geolr_jax.fitting.deletions import Deleter, Deletions
from geolr_jax.fitting.progress import progress_bar
from geolr_jax.fitting.results import count_statuses, describe
from geolr_jax.fitting.warning import warn_about
from geolr_jax.inference.metrics import Predictions, default_costs
from geolr_jax.inference.out_of_fold import OutOfFold
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.user_losses import as_loss
from geolr_jax.losses import Loss
from geolr_jax.solvers.status import Status
from geolr_jax.studies.grids import Grid
from geolr_jax.studies.validation import Validation


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(Validation):
    """Each row's loss by the fit without it, for each setting.

    A setting whose fit did not converge holds NaN. Standard errors are over rows.
    """

    def __repr__(self) -> str:
        return self._printed(f"approximate, {len(self.path)} settings")


def leave_one_out(
    X: Any,
    y: Any,
    loss: str | Loss = "log",
    *,
    grid_size: int | None = None,
    grid_depth: float | None = None,
    progress: bool | None = None,
    **options: Any,
) -> LeaveOneOut:
    """`cross_validate` with a fold for each row, at the cost of a few passes for each setting."""
    settings = Options.of("leave_one_out", options, refused=("firth", "mesh"))
    data = Dataset.of(X, y, settings)
    batch = Grid.of(data, as_loss(loss), settings, grid_size, grid_depth).on()
    path = solve_in_chunks(batch, progress)
    if not (solved := np.flatnonzero(path.status == Status.CONVERGED)).size:
        raise ValueError(
            f"Leave-one-out starts from an optimum, but of these fits "
            f"{describe(count_statuses(path.status))}. Set l2 > 0, or use cross_validate."
        )
    warn_about(path)
    parts = multiclass.problems_in(replace(batch, start=path.plane).take(solved).class_weighted())
    mean, error = np.full((2, len(path)), np.nan)
    used, share = data.weight[0] > 0, data.weight[0] / data.weight.sum(dtype=float)
    total = solved.size * len(parts) * used.size
    with batch.placement.opened(), progress_bar(total, "rows", progress) as advance:
        deleters = [Deleter(part) for part in parts]
        for member, setting in enumerate(solved):
            scores = Deletions.joined([each.run(member, 1, advance) for each in deleters]).scores
            held_out = Predictions(path.loss, scores[None], data.labels, share, False, data.targets)
            metric, costs = default_costs(held_out)
            mean[setting] = share[used] @ costs[0, used]
            deviations = share[used] * (costs[0, used] - mean[setting])
            error[setting] = np.linalg.norm(deviations) * np.sqrt(used.sum() / (used.sum() - 1))
            if not mean[setting] >= np.fmin.reduce(mean[:setting], initial=np.inf):
                best = OutOfFold(scores, path.loss, data.classes)
    return LeaveOneOut(path, metric, mean, error, best, data.labels)
