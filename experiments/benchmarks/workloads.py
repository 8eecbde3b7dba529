"""Synthetic workloads, and the independent NumPy objective that scores every tool."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Workload:
    name: str
    X: np.ndarray
    y: np.ndarray
    l2: np.ndarray  # From the strongest down.
    fold: np.ndarray | None  # Each row's fold, for cross-validation.
    must: float  # The least acceptable ratio of the peer's time to ours.

    def training_rows(self):
        if self.fold is None:
            return [slice(None)]
        return [self.fold != k for k in range(self.fold.max() + 1)]

    def objectives(self, coef, intercept):
        """For coef (folds, strengths, columns) and intercept (folds, strengths)."""
        values = []
        for rows, w, b in zip(self.training_rows(), coef, intercept, strict=True):
            margins = (2 * self.y[rows] - 1) * (w @ self.X[rows].T + b[:, None])
            values.append(np.logaddexp(0, -margins).mean(1) + self.l2 / 2 * (w**2).sum(1))
        return np.array(values)


def gaussian(n, d, rng):
    """Columns with correlation 0.7^|i − j|, and true scores with standard deviation 2."""
    correlation = 0.7 ** np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    X = rng.standard_normal((n, d)) @ np.linalg.cholesky(correlation).T
    scores = X @ rng.standard_normal(d)
    return X, (2 * scores / scores.std() > rng.logistic(size=n)).astype(int)


def ridge_cv(size, rng):
    X, y = gaussian(round(20_000 * size), 100, rng)
    return Workload("ridge CV", X, y, np.geomspace(1, 1e-5, 30), np.arange(y.size) % 5, must=8)


def tall_raw(size, rng):
    X, y = gaussian(round(500_000 * size), 50, rng)
    X += rng.standard_normal(50)
    X *= np.geomspace(0.1, 100, 50)
    return Workload("tall, raw", X, y, np.array([1e-6]), None, must=4)


WORKLOADS = {"ridge_cv": ridge_cv, "tall_raw": tall_raw}
