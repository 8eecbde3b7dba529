"""Profile-likelihood tests and intervals, which fix one weight and refit all the others."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import null_space

from geolr_jax.fitting.designs import Design
from geolr_jax.fitting.likelihoods import Likelihood, Minimum
from geolr_jax.inference.covariances import FLATTEST

MOST_TRIES = 100
CLOSE = 1e-5
SMALL = 2**16  # Further minima are sought only if rows × weights² is at most this.


@dataclass(frozen=True)
class Profile:
    likelihood: Likelihood  # Its optimum is at θ = 0.

    @cached_property
    def least(self) -> float:
        return self.likelihood(self.likelihood.zero)[0]

    def null_value(self, offset: Any, intercept: bool) -> float:
        """Return the least objective of the null model, in which every weight is 0."""
        design, scores = self.likelihood.design, np.zeros_like(self.likelihood.scores)
        if offset is not None:
            scores += offset - intercept * offset.mean(axis=-1, keepdims=True)
        if not self.likelihood.firth:  # Only that penalty needs the columns.
            design = Design.of(np.zeros((scores.shape[1], 0)), np.ones(1, bool))
        null = replace(self.likelihood, design=design, scores=scores)
        if not intercept:
            return null(null.zero)[0]
        ones = np.ones((1, 1, scores.shape[1]))
        level = np.linalg.solve(design.gram(ones), design.pull(ones).ravel())
        return null.minimum(null.zero, np.kron(np.eye(len(scores[null.free])), level).T).value

    def rise(self, term: np.ndarray, change: float) -> float:
        """Return the likelihood-ratio statistic for moving a term from its estimate by `change`.

        `term` is the term's gradient with respect to γ.
        """
        way, within, _ = self._ways(term)
        found = self.likelihood.minimum(change * way, within)
        return self._rise(self._or_lower(found, within))

    def reach(self, term: np.ndarray, estimate: float, z: float) -> float:
        """Return the change in the term, with the sign of z, at which `rise` equals z².

        It is found by safeguarded Newton's method on the square root of `rise`.
        """
        way, within, se = self._ways(term)
        # Firth's profile can fall again, and an interval must hold 0 if the test accepts that.
        holds_zero = (
            self.likelihood.firth and estimate * z < 0 and self.rise(term, -estimate) < z**2
        )
        way, z, sign, low = way * np.sign(z), abs(z), np.sign(z), holds_zero * abs(estimate)
        high, change, bend = np.inf, max(z * se, 1.1 * low), 0 * way
        for _ in range(MOST_TRIES):
            found = self.likelihood.minimum(change * way + bend, within)
            if (rise := self._rise(found)) > (z * (1 - CLOSE)) ** 2:
                rise = self._rise(found := self._or_lower(found, within))
            if np.isnan(rise):
                break
            bend, root, slope = found.theta - change * way, np.sqrt(rise), found.gradient @ way
            low, high = (change, high) if root < z else (low, change)
            better = change + (z - root) * root / slope if slope > 0 else np.inf
            if abs(root - z) < CLOSE * z:
                return sign * better
            # If the bracket has collapsed, its upper end came from a worse local minimum.
            high = high if high - low > 1e-6 * low else np.inf
            fallback = 2 * change if np.isinf(high) else (low + high) / 2
            change = better if low < better < min(high, 4 * change) else fallback
        return np.nan

    def _rise(self, found: Minimum) -> float:
        """Return twice the objective's increase, or NaN if the refit failed or beat the fit."""
        rise = 2 * (found.value - self.least)
        return max(rise, 0) if found.reached and rise > -1e-6 else np.nan

    def _or_lower(self, found: Minimum, within: np.ndarray) -> Minimum:
        """On small data, look for a lower minimum, since Firth's objective can have several."""
        rows = self.likelihood
        if (
            not (rows.firth and within.size and rows.is_delicate)
            or rows.weight.size * within.size > SMALL
        ):
            return found
        scores = rows.scores_at(found.theta)
        rest = found.theta - within @ (
            rows.design.pull((scores - scores[0] * rows.free.start)[rows.free]).ravel() @ within
        )
        others = [rows.lowest(rest, within)]
        others += [
            rows.minimum(rest + stretch * (found.theta - rest), within) for stretch in (0.3, 3)
        ]
        return min([found, *others], key=lambda each: (not each.reached, each.value))

    @cached_property
    def _information(self) -> np.ndarray:
        """The observed information if it is positive definite, and otherwise the expected.

        Firth's estimate does not minimise the loss, so a non-convex loss can curve down there.
        """
        rows = self.likelihood
        observed = rows.information(rows.scores, expected=False)
        if np.isfinite(observed).all():
            values = np.linalg.eigvalsh(observed)
            if values[0] > FLATTEST * values[-1]:
                return observed
        return rows.information(rows.scores, expected=True)

    def _ways(self, term: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return three things for a term, from the quadratic approximation of the objective.

        They are the cheapest step that adds 1 to the term, a basis of the steps that leave it
        unchanged, and its standard error.
        """
        gradient = (term[self.likelihood.free] @ self.likelihood.design.basis).ravel()
        way = np.linalg.solve(self._information, gradient)
        return way / (way @ gradient), null_space(gradient[None]), np.sqrt(way @ gradient)
