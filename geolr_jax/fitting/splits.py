"""Stratified random splits of the rows."""

import numpy as np


def stratified_order(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's place when the rows are shuffled and then grouped by class.

    Dealing places out in turn gives every hand the classes' own shares.
    """
    shuffled = rng.permutation(labels.size)
    places = np.empty(labels.size, int)
    places[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(labels.size)
    return places
