"""Intervals, and tests by the normal and χ² distributions."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from geolr_jax.inputs.checks import quoted


class Interval(NamedTuple):
    lower: Any
    upper: Any

    @classmethod
    def around(cls, estimate: Any, se: Any, level: float) -> "Interval":
        return cls(estimate - critical(level) * se, estimate + critical(level) * se)


class Test(NamedTuple):
    statistic: float
    df: int
    p: float

    @classmethod
    def of(cls, statistic: float, df: int) -> "Test":
        return cls(float(max(statistic, 0)), df, float(chdtrc(df, max(statistic, 0))))


def critical(level: float) -> float:
    require_level(level)
    return ndtri((1 + level) / 2)


def two_sided(z: np.ndarray) -> np.ndarray:
    return 2 * ndtr(-np.abs(z))


def require_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {quoted(level)}.")
