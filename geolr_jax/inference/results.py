"""What `infer` finds: the estimates, and what follows from them all together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from geolr_jax.fitting.probabilities import log_probabilities
from geolr_jax.fitting.tabular import Page, Paged
from geolr_jax.inference import printing
from geolr_jax.inference.effects import MarginalEffects, log_slopes, marginal_effects
from geolr_jax.inference.estimates import Estimates
from geolr_jax.inference.intervals import Interval, Test
from geolr_jax.inference.sentences import sentences
from geolr_jax.matrices.strips import Strips

BLOCK = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Estimates, Paged):
    """A measure or a test that is not valid for this fit is None."""

    @cached_property
    def log_likelihood(self) -> float | None:
        """Without Firth's penalty."""
        if self._profile is None or self.fit.separation:
            return None
        rows = self._profile.likelihood
        return float(-rows.weight @ rows.losses_and_slopes(rows.scores)[0])

    @cached_property
    def null_log_likelihood(self) -> float | None:
        """With every weight at 0."""
        return None if self.log_likelihood is None or self.fit.recipe.firth else -self._null_value

    @property
    def aic(self) -> float | None:
        return self._criterion(2)

    @property
    def bic(self) -> float | None:
        return self._criterion(np.log(self.observations))

    @property
    def pseudo_r2(self) -> float | None:
        """McFadden's."""
        full, null = self.log_likelihood, self.null_log_likelihood
        return None if full is None or null is None else 1 - full / null

    @property
    def lr_test(self) -> Test | None:
        """That every weight is 0."""
        if self._profile is None or self.fit.separation or self._sample.clusters is not None:
            return None
        likelihood = self._profile.likelihood
        df = likelihood.zero.size - self.fit.recipe.fit_intercept * len(
            likelihood.scores[likelihood.free]
        )
        return Test.of(2 * (self._null_value - self._profile.least), df) if df else None

    @property
    def wald_test(self) -> Test | None:
        """The same, from the covariance."""
        tested = self._shown[..., :-1] & ~self.fit._constant
        if self.fit.loss.unit_normal or not tested.any() or np.isnan(z := self.z[tested]).any():
            return None
        root = self._required().root[:, :-1].reshape(*tested.shape, -1)[tested]
        solved, _, rank, _ = np.linalg.lstsq(root / self.se[tested, None], z, rcond=1e-7)
        return Test.of(solved @ solved, z.size) if rank == z.size else None

    def score_interval(self, X: Any, level: float | None = None, **how: Any) -> Interval:
        """For `decision_function(X, **how)`."""
        scores, planes = self.fit.decision_function(X, **how), np.size(self.fit.intercept)
        slopes = np.broadcast_to(np.eye(planes), (len(scores), planes, planes))
        errors = self._row_errors(X, how, slopes).reshape(scores.shape)
        return Interval.around(scores, errors, self._level(level))

    def probability_interval(self, X: Any, level: float | None = None, **how: Any) -> Interval:
        """For `predict_proba(X, **how)`. It is made for the score, or else for the log-odds."""
        loss, classes = self.fit.loss, self.fit.classes.size
        if classes == 2:
            ends = [log_probabilities(loss, end, 2) for end in self.score_interval(X, level, **how)]
            return Interval(*np.sort(np.exp(ends), axis=0))
        scores = self.fit.decision_function(X, **how)
        logs = log_probabilities(loss, scores, classes)
        others = np.where(np.eye(classes, dtype=bool), -np.inf, logs[:, None])
        rest = np.logaddexp.reduce(others, axis=-1)
        slopes = np.eye(classes) - np.exp(others - rest[..., None])
        errors = self._row_errors(X, how, slopes * log_slopes(loss, scores, classes)[:, None])
        return Interval(*expit(Interval.around(logs - rest, errors, self._level(level))))

    def marginal_effects(self, level: float | None = None) -> MarginalEffects:
        """Each column's average effect on the probability, through all features that it enters."""
        return marginal_effects(self, self._level(level))

    def sentences(self) -> list[str]:
        """For each column or level: its direction, and its size in odds and in probability."""
        return sentences(self)

    def _page(self) -> Page:
        return printing.page(self)

    @cached_property
    def _null_value(self) -> float:
        assert self._profile is not None
        return self._profile.null_value(self._sample.data.offset, self.fit.recipe.fit_intercept)

    def _criterion(self, price: float) -> float | None:
        if self.log_likelihood is None or self._profile is None or self.fit.recipe.firth:
            return None
        return float(price * self._profile.likelihood.zero.size - 2 * self.log_likelihood)

    def _row_errors(self, X: Any, how: dict[str, Any], slopes: np.ndarray) -> np.ndarray:
        """Of each row's functions with these slopes in its scores: (rows, functions, planes)."""
        covariance, values = self._required(), self.fit._read(X, False, **how)[0].in_memory().values
        n, roots = values.shape[0], covariance.root.mT
        errors = np.empty(slopes.shape[:2])
        for rows in np.array_split(np.arange(n), 1 + n * roots[..., 0].size // BLOCK) if n else ():
            block = Strips.of(values[rows], covariance.origin)
            moves = slopes[rows] @ block.times(roots).transpose(2, 0, 1)
            errors[rows] = np.linalg.norm(moves, axis=-1)
            if covariance.null.size:
                errors[rows[covariance.leaves_open(block.times(np.eye(roots.shape[-1])).T)]] = (
                    np.nan
                )
        return errors
