"""The objective and its first-order conditions for every loss, in NumPy and SciPy alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import expit, log_ndtr, log_softmax, softmax
from scipy.stats import norm

# Each loss and its slope.
LOSSES = {
    "distance": (lambda m: -m, lambda m: -np.ones_like(m)),
    "squashed": (lambda m: expit(-m), lambda m: -expit(m) * expit(-m)),
    "log": (lambda m: np.logaddexp(0, -m), lambda m: -expit(-m)),
    "sigmoid": (lambda m: expit(-m), lambda m: -expit(m) * expit(-m)),
    "probit": (lambda m: -log_ndtr(m), lambda m: -np.exp(norm.logpdf(m) - log_ndtr(m))),
    "hinge": (lambda m: np.maximum(1 - m, 0), lambda m: -1.0 * (m < 1)),
    "squared_hinge": (lambda m: np.maximum(1 - m, 0) ** 2, lambda m: -2 * np.maximum(1 - m, 0)),
    "exponential": (lambda m: np.exp(-m), lambda m: -np.exp(-m)),
    "squared": (lambda m: (1 - m) ** 2, lambda m: 2 * (m - 1)),
    "brier": (lambda m: expit(-m) ** 2, lambda m: -2 * expit(-m) ** 2 * expit(m)),
}
UNIT_NORMAL = ("distance", "squashed")


@dataclass
class Objective:
    """Takes the options of `fit`. Labels count from 0; more than two mean softmax."""

    X: Any
    y: Any
    loss: str = "log"
    l1: float = 0.0
    l2: float = 0.0
    sample_weight: Any = 1.0
    offset: Any = 0.0
    penalty_factor: Any = 1.0
    bounds: Any = (-np.inf, np.inf)
    fit_intercept: bool = True

    def __post_init__(self):
        self.X = self.X.toarray() if hasattr(self.X, "toarray") else np.asarray(self.X, float)
        self.y = np.asarray(self.y, int)
        self.share = np.broadcast_to(self.sample_weight, self.y.shape).astype(float)
        self.share /= self.share.sum()
        self.signs = 2.0 * self.y - 1

    def __call__(self, plane):
        w, scores = plane.w, self.scores(plane)
        if w.ndim == 2:
            losses = -log_softmax(scores, axis=1)[np.arange(self.y.size), self.y]
        else:
            losses = LOSSES[self.loss][0](self.signs * scores)
        penalty = self.penalty_factor * (self.l1 * abs(w) + self.l2 / 2 * w**2)
        return self.share @ losses + penalty.sum()

    def scores(self, plane):
        return self.X @ plane.w.T + plane.b + self.offset

    def violation(self, plane):
        """The least slope that any subgradient leaves, per standard deviation of a column."""
        w, scores = plane.w, self.scores(plane)
        lower, upper = self.bounds
        assert np.all((lower <= w) & (w <= upper))
        center = self.share @ self.X if self.fit_intercept else 0
        if self.loss == "distance" and self.fit_intercept:  # Midway between the class means.
            sides = [self.share * (self.y == label) for label in (0, 1)]
            center = np.mean([side @ self.X / side.sum() for side in sides], axis=0)
            assert abs(center @ w + plane.b) <= 1e-9 * (1 + abs(plane.b))
        moves = self.fit_intercept and self.loss != "distance"
        Z = np.c_[self.X - center, np.full(self.y.size, moves)]

        # What is free to choose: each has a column of effects on the gradient, and a range.
        choices = []
        if w.ndim == 2:
            slopes = softmax(scores, axis=1) - np.eye(len(w))[self.y]
        else:
            margins = self.signs * scores
            on_kink = (abs(margins - 1) < 1e-6) & (self.loss == "hinge") & (self.share > 0)
            slopes = self.signs * np.where(on_kink, 0, LOSSES[self.loss][1](margins))
            choices += [(row, -1, 0) for row in (Z.T * self.share * self.signs).T[on_kink]]
        gradient = (slopes.T * self.share) @ Z

        l1 = self.l1 * self.penalty_factor
        gradient[..., :-1] += self.l2 * self.penalty_factor * w + l1 * np.sign(w)
        if self.loss in UNIT_NORMAL:
            assert abs(np.linalg.norm(w) - 1) < 1e-12
            gradient[:-1] -= (gradient[:-1] @ w) * w
        low, high = np.zeros((2, *gradient.shape))
        low[..., :-1] = np.where(w == lower, -np.inf, -l1 * (w == 0))
        high[..., :-1] = np.where(w == upper, np.inf, l1 * (w == 0))

        spread = np.sqrt(self.share @ Z**2)
        spread[spread <= 1e-14 * np.append(abs(self.X).max(0), 0)] = 1
        if choices:
            effects, *ends = map(np.array, zip(*choices, strict=True))
            slack = np.flatnonzero(low < high)
            matrix = np.c_[effects.T / spread[:, None], np.eye(spread.size)[:, slack]]
            ends = np.r_[ends[0], (low / spread)[slack]], np.r_[ends[1], (high / spread)[slack]]
            best = lsq_linear(matrix, -gradient / spread, ends, method="bvls", tol=1e-14)
            return abs(best.fun).max()
        return abs((gradient + np.clip(-gradient, low, high)) / spread).max()
