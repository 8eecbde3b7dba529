"""The result that cross-validation and leave-one-out share: losses and held-out predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.fitting.results import Fit, Fits
from geolr_jax.inference.out_of_fold import OutOfFold
from geolr_jax.inputs.tabular import Tabular, text_table


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Tabular):
    """Held-out losses of L settings. Lower is better."""

    path: Fits  # (L,): on all rows.
    metric: str
    mean: np.ndarray
    standard_error: np.ndarray
    out_of_fold: OutOfFold  # At the best setting.
    labels: np.ndarray  # Of the rows, as places among the classes.

    @property
    def best_index(self) -> int:
        return int(np.nanargmin(self.mean))

    @property
    def one_se_index(self) -> int:
        best = self.best_index
        close = self.mean <= self.mean[best] + np.nan_to_num(self.standard_error[best])
        return int(np.lexsort((-self.mean, self.path.l2, self.path.l1, close))[-1])

    @property
    def best(self) -> Fit:
        """The fit, on all rows, of the setting with the lowest mean loss."""
        return self.path[self.best_index]

    @property
    def one_se(self) -> Fit:
        """The most penalised fit, by l1 and then l2, within a standard error of the best."""
        return self.path[self.one_se_index]

    def to_dict(self) -> dict[str, Any]:
        """A row for each setting."""
        choice = np.full(len(self.path), "", object)
        choice[self.one_se_index] = "one_se"
        choice[self.best_index] = "best" + ", one_se" * (self.best_index == self.one_se_index)
        scores = {"mean": self.mean, "standard_error": self.standard_error}
        fitted = {"nonzeros": self.path.nonzeros, "status": self.path.status}
        return self.path.settings() | scores | fitted | {"choice": choice}

    def _printed(self, method: str, *notes: str) -> str:
        best = self.best_index
        fixed = self.path.settings().keys() - self.path.overview().keys()
        columns = {name: column for name, column in self.to_dict().items() if name not in fixed}
        shown = (name for name in self.path.settings() if name in ("l1", "l2") or name not in fixed)
        setting = ", ".join(f"{name}={self.path.settings()[name][best]:.3g}" for name in shown)
        heading = (
            f"{type(self).__name__}({method}, best at {setting}: "
            f"{self.metric} {self.mean[best]:.4f} ± {self.standard_error[best]:.4f})"
        )
        return "\n".join([heading, text_table(columns, 10, (best, self.one_se_index)), *notes])
