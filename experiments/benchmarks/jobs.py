"""The fits that a workload asks for, and the one NumPy objective that scores every tool."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp


class Series(NamedTuple):
    """Fits on the same rows, from the strongest penalty down. Each may start from the last."""

    X: Any
    y: np.ndarray  # Classes, counted from 0.
    l1: np.ndarray
    l2: np.ndarray
    counts: np.ndarray | None = None  # How often each row was drawn, in a resample.

    @classmethod
    def of(cls, X, y, l1=0.0, l2=0.0, counts=None):
        return cls(X, y, *map(np.array, np.broadcast_arrays(np.atleast_1d(l1), l2)), counts)

    def part(self, strengths):
        return self._replace(l1=self.l1[strengths], l2=self.l2[strengths])

    def objectives(self, planes):
        """For planes (strengths, 1 or classes, columns + 1), with the intercept last."""
        w, b = planes[..., :-1], planes[..., -1:]
        scores = (self.X @ w.reshape(-1, w.shape[-1]).T).T.reshape(*w.shape[:2], -1) + b
        if w.shape[1] == 1:
            losses = np.logaddexp(0, (1 - 2 * self.y) * scores[:, 0])
        else:
            losses = logsumexp(scores, axis=1) - scores[:, self.y, np.arange(self.y.size)]
        penalty = self.l1 * np.abs(w).sum((1, 2)) + self.l2 / 2 * (w**2).sum((1, 2))
        return np.average(losses, axis=1, weights=self.counts) + penalty


def objectives(job, planes):
    """Of a list of series, given all their planes one after another."""
    ends = np.cumsum([series.l1.size for series in job])
    parts = zip(job, np.split(planes, ends[:-1]), strict=True)
    return np.concatenate([series.objectives(part) for series, part in parts])


def as_planes(coef, intercept, classes=2):
    planes = np.concatenate([coef, np.asarray(intercept)[..., None]], axis=-1)
    return planes.reshape(-1, classes if classes > 2 else 1, planes.shape[-1])
