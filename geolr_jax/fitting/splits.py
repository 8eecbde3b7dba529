"""Stratified random splits of the rows."""

import numpy as np


def stratified_order(signs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's place when the rows are shuffled and then grouped by class.

    Dealing places out in turn gives every hand the classes' own shares.
    """
    shuffled = rng.permutation(signs.size)
    places = np.empty(signs.size, int)
    places[shuffled[np.argsort(signs[shuffled], kind="stable")]] = np.arange(signs.size)
    return places
