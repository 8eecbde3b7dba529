"""Damage done to training rows, to see how a loss bears it."""

from typing import NamedTuple

import numpy as np


class Outliers(NamedTuple):
    X: np.ndarray
    signs: np.ndarray
    source: np.ndarray  # The row that each was made from.


def far_outliers(
    X: np.ndarray,
    signs: np.ndarray,
    weight: np.ndarray,
    share: float,
    distance: float,
    rng: np.random.Generator,
) -> Outliers:
    """Copies of random rows, `distance` times as far from the mean, with the opposite label.

    They lie deep on the wrong side of any plane that gets their sources right, so no model is
    needed to place them. Only rows with weight are read.
    """
    rows = np.flatnonzero(weight)
    source = rng.choice(rows, max(int(share > 0), round(share * rows.size)), replace=False)
    # Measured from a row, so that a constant column stays exactly constant.
    mean = X[rows[0]] + np.average(X[rows] - X[rows[0]], axis=0, weights=weight[rows])
    return Outliers(mean + distance * (X[source] - mean), -signs[source], source)
