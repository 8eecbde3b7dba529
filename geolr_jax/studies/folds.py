"""Folds, as masks over the rows."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.data import Data
from geolr_jax.fitting.splits import stratified_order


class Folds(NamedTuple):
    train: np.ndarray  # (folds, rows)
    test: np.ndarray


def as_folds(folds: Any, data: Data, rng: np.random.Generator) -> Folds:
    """From a count of stratified folds, a fold id for each row, a splitter, or its splits."""
    labels, used = data.labels, data.weight[0] > 0
    if hasattr(folds, "get_n_splits"):
        folds = folds.split(data.features.values, data.classes[labels])
    if isinstance(folds, Iterator):
        folds = list(folds)
    if isinstance(folds, list) and folds and isinstance(folds[0], tuple):
        masks = np.zeros((2, len(folds), labels.size), bool)
        for fold, (train, test) in enumerate(folds):
            masks[0, fold, train] = masks[1, fold, test] = True
        return Folds(*masks)
    if isinstance(folds, Integral):
        if not 2 <= int(folds) <= used.sum():
            raise ValueError(f"folds must be between 2 and the {used.sum()} rows, not {folds}.")
        folds = stratified_order(np.where(used, labels, data.classes.size), rng) % int(folds)
    if np.shape(folds) != labels.shape:
        raise ValueError(
            f"folds must be a count, a scikit-learn splitter, or an id for each of the "
            f"{labels.size} rows, but has the shape {np.shape(folds)}."
        )
    names, ids = np.unique(folds, return_inverse=True)
    if names.size < 2:
        raise ValueError("folds must hold at least two different ids.")
    test = ids == np.arange(names.size)[:, None]
    return Folds(~test, test)
