"""Candidate strengths and widths, sized from training rows so that they suit any units."""

from typing import NamedTuple

import numpy as np


class Grids(NamedTuple):
    """Each runs from the simplest model to the most flexible, so a tie goes to the simplest."""

    l1: np.ndarray
    l2: np.ndarray
    width: np.ndarray


def grids(X: np.ndarray, signs: np.ndarray, weight: np.ndarray, standardize: bool) -> Grids:
    rows = weight > 0
    X, signs, weight = X[rows] - X[rows.argmax()], signs[rows], weight[rows]
    X = X - np.average(X, axis=0, weights=weight)
    spread = np.sqrt(np.average(X**2, axis=0, weights=weight))
    if not spread.any():
        raise ValueError("Every column of X is constant in a training fold.")
    varies = spread > 0
    unit = spread[varies] if standardize else 1
    # At this L1 strength, log-loss keeps no column.
    pull = np.abs(np.average(X * (signs > 0)[:, None], axis=0, weights=weight))
    strongest = (pull[varies] / unit).max()
    spread = spread[varies] / unit

    # Columns in mixed units need a longer ladder.
    widest, narrowest, extra = spread.max(), spread.min(), 0 if standardize else 3
    return Grids(
        l1=strongest * np.geomspace(0.3, 1e-3 * narrowest / widest, 5 + extra),
        l2=np.geomspace(widest**2, 1e-4 * narrowest**2, 5 + extra),
        width=np.geomspace(widest, narrowest / 9, 3 + extra),
    )
