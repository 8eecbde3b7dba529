"""The approximate effect on a fit of deleting each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.fitting import multiclass
from geolr_jax.fitting.deletions import Deleter, Deletions
from geolr_jax.fitting.progress import progress_bar
from geolr_jax.fitting.refit import require_optimum, training_batch
from geolr_jax.fitting.results import Fit
from geolr_jax.geometry import Plane
from geolr_jax.inference.metrics import Predictions, default_costs
from geolr_jax.inference.out_of_fold import OutOfFold
from geolr_jax.inputs.tabular import Tabular, text_table
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.precision import on_float64_device

MOST_CHANGES = 2**25  # This caps the rows × weights that are kept, unless X itself is as large.


@dataclass(frozen=True, eq=False, repr=False)
class Influence(Tabular):
    """What deleting each row would do, to a close approximation."""

    turn: np.ndarray  # Degrees, in the units of the fit's `scale`. The largest over classes.
    leverage: np.ndarray  # The row's share in its own score. Near 1, the rest are rough.
    change: Plane | None  # The plane without the row, less the fit's. None if too large to hold.
    out_of_fold: OutOfFold  # The row's prediction by that plane.
    row_losses: np.ndarray  # Of those predictions.
    metric: str
    leave_one_out: float  # Their weighted mean.

    @property
    def ranking(self) -> np.ndarray:
        """The rows, from the one that turns the plane most. Leverage breaks ties."""
        return np.lexsort((-self.leverage, -self.turn))

    def to_dict(self) -> dict[str, Any]:
        columns = {"turn": self.turn, "leverage": self.leverage, "loss": self.row_losses}
        return {"row": np.arange(self.turn.size)} | columns | self.out_of_fold.to_dict()

    def __repr__(self) -> str:
        top = self.ranking[:5]
        names = "row", "turn", "leverage", "loss"
        return (
            f"Influence({self.turn.size:,} rows, leave-one-out {self.metric} "
            f"{self.leave_one_out:.4f})\nThe rows that turn the plane most, in degrees:\n"
            + text_table(
                {name: values[top] for name, values in self.to_dict().items() if name in names}
            )
        )


def influence(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    row_data: Any = None,
    progress: bool | None = None,
) -> Influence:
    """The effect of deleting each row, from one Hessian. Takes the rows that `fit` was given."""
    given = training_batch(fit, X, y, sample_weight, offset, row_data)
    if fit.recipe.firth:
        raise ValueError("Firth's correction couples all rows, so influence cannot delete one.")
    require_optimum(fit, given)
    batch, data = given.class_weighted(), given.data
    values, n = data.features.values, data.labels.size
    fits_in_memory = n * fit.coef.size <= max(MOST_CHANGES, 0 if is_sparse(values) else values.size)
    parts = multiclass.problems_in(batch)
    with on_float64_device(), progress_bar(n * len(parts), "rows", progress) as advance:
        found = [Deleter(part).run(0, 5 if fits_in_memory else 3, advance) for part in parts]
    scores, leverage, turn, w, b = Deletions.joined(found)

    change = None
    if fits_in_memory:
        planes = multiclass.identified(Plane(w, b), batch, np.ones((1, data.classes.size), bool))
        change = Plane(np.subtract(planes.w, fit.coef, out=planes.w), planes.b - fit.intercept)
    held_out = Predictions(fit.loss, scores[None], data.labels, data.weight[0], False, data.targets)
    metric, costs = default_costs(held_out)
    mean = float(held_out.mean(np.where(data.weight > 0, costs, 0))[0])
    predictions = OutOfFold(scores, fit.loss, fit.classes)
    return Influence(turn, leverage, change, predictions, costs[0], metric, mean)
