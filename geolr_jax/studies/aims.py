"""The criteria for choosing a decision threshold, and the search for the best one."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from geolr_jax.inference.metrics import Curve, Predictions
from geolr_jax.inputs.checks import as_nonnegative, quoted
from geolr_jax.studies.folds import Fold


@dataclass(frozen=True)
class Aim:
    cost_fp: float | None = None
    cost_fn: float | None = None
    precision: float | None = None
    recall: float | None = None

    def __post_init__(self) -> None:
        costs = self.cost_fp is not None or self.cost_fn is not None
        if costs + (self.precision is not None) + (self.recall is not None) != 1:
            raise ValueError("Give one aim: cost_fp and cost_fn, or precision, or recall.")
        for name, share in (("precision", self.precision), ("recall", self.recall)):
            if not (share is None or (isinstance(share, Real) and 0 < float(share) <= 1)):
                raise ValueError(f"{name} must be above 0 and at most 1, not {quoted(share)}.")
        if not sum(self._costs):
            raise ValueError("cost_fp and cost_fn cannot both be 0.")

    @property
    def _costs(self) -> list[Any]:
        named = {"cost_fp": self.cost_fp, "cost_fn": self.cost_fn}
        return [as_nonnegative(1 if c is None else c, name, 0) for name, c in named.items()]

    def is_precise(self, curve: Curve) -> np.ndarray:
        return curve.precision >= (self.precision or 0) - 1e-12

    def cutoff(self, curve: Curve) -> float:
        """Return the best cutoff, midway between two scores, or ∞ if none is precise enough."""
        if self.precision is not None:
            if not (met := self.is_precise(curve)).any():
                return np.inf
            merit = np.where(met, curve.recall - 1e-12 * curve.false_positive_rate, -1)
        elif self.recall is not None:
            merit = np.where(curve.recall >= self.recall - 1e-12, curve.precision, -1)
        else:
            fp, fn = self._costs
            merit = fn * curve.true_positives - fp * curve.false_positives
        best = np.flatnonzero(merit == np.nanmax(merit))
        levels = np.append(curve.threshold, -np.inf)
        return float(levels[best[best.size // 2] + np.arange(2)].mean())

    def cutoffs_by_fold(self, held_out: Predictions, rows: np.ndarray, folds: list[Fold]) -> Any:
        """Choose each prediction's cutoff on the other folds. `rows` holds their row numbers."""
        cutoffs = np.full(rows.size, np.nan)
        for fold in folds:
            others = ~np.isin(rows, fold.test)
            if (rest := held_out.of_rows(others)).present.size < 2:
                raise ValueError("To choose a fold's threshold, the others must have both classes.")
            waiting = np.flatnonzero(~others & np.isnan(cutoffs))
            # A row has one prediction per repeat, so take the first that has no cutoff yet.
            own = waiting[np.unique(rows[waiting], return_index=True)[1]]
            cutoffs[own] = self.cutoff(Curve.of(rest.scores[0], rest.truth(1), rest.weight))
        return cutoffs
