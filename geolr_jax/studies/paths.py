"""The fits along a grid of strengths."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.fitting.chunks import solve_in_chunks
from geolr_jax.fitting.results import Fits
from geolr_jax.fitting.warning import warn_about
from geolr_jax.inputs.columns import is_table
from geolr_jax.inputs.dataset import Dataset, compact
from geolr_jax.inputs.labels import as_targets
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.tabular import text_table
from geolr_jax.inputs.user_losses import as_loss
from geolr_jax.losses import Loss
from geolr_jax.studies.grids import Grid


@dataclass(frozen=True, eq=False, repr=False)
class Path(Fits):
    """A fit for each setting, in the grid's order. Many targets add a first axis."""

    names: np.ndarray | None = None  # Of a table's targets.

    def overview(self) -> dict[str, np.ndarray]:
        return self._targets | super().overview()

    def to_dict(self) -> dict[str, Any]:
        return self._targets | super().to_dict()

    @property
    def _targets(self) -> dict[str, np.ndarray]:
        if self.objective.ndim == 1:
            return {}
        names = np.arange(len(self)) if self.names is None else self.names
        return {"target": names.repeat(self.objective.shape[1])}

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{text_table(self.overview(), most=12)}"


def path(
    X: Any,
    y: Any,
    loss: str | Loss = "log",
    *,
    grid_size: int | None = None,
    grid_depth: float | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Path:
    """A fit for each setting of a grid. Takes the options of `fit`.

    l1 and l2 are each a value, an array or "auto", and the loss's parameters a value or an array.
    Arrays are paired, but each value of a parameter gets a whole automatic grid. Given no grid, l1
    is automatic, or else l2 if l1 is fixed. With a y of the shape (targets, rows), or a table of
    targets, the result has the shape (targets, settings).

    Args:
        grid_size: The length of an automatic grid; by default 50.
        grid_depth: Its last strength, as a share of its first.
        progress: Show progress on standard error. By default, a long call does on a terminal.
    """
    loss = as_loss(loss)
    given = [options[name] for name in ("l1", "l2") if name in options]
    has_grid = any(np.ndim(param) > loss.param_ndim for param in loss.params)
    if not (has_grid or any(isinstance(value, str) or np.ndim(value) for value in given)):
        options = {"l2" if "l1" in options and not loss.unit_normal else "l1": "auto"} | options
    settings = Options.of("path", options)
    names, y = as_targets(y, X) if is_table(y) else (None, y)
    data = Dataset.of(X, y, settings, stacked=(many := np.ndim(y) == 2), anywhere=True)
    if data.varying[0] or data.varying[2] or len(compact(data.weight)) > 1:
        raise ValueError("The targets of a path share one X, sample_weight and offset.")
    grid = Grid.of(data, loss, settings, grid_size, grid_depth)
    found = solve_in_chunks(grid.on(len(data.weight)), progress, lenient=many)
    fits = Path(**vars(found.reshape(-1, len(grid)) if many else found), names=names)
    warn_about(fits)
    return fits
