"""What one seed fixes before any corruption: outer folds, inner folds, and each fold's scales."""

from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import numpy as np

from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.labels import group_ids
from geolr_jax.inputs.splits import stratified_folds
from geolr_jax.studies.fold_fits import Refits
from geolr_jax.studies.folds import Fold, as_folds
from geolr_jax.studies.scales import Scales
from geolr_jax.trees import joined, take

INNER_FOLDS = 3


@dataclass(frozen=True)
class Draw:
    seed: int
    folds: list[Fold]
    inner: np.ndarray  # (folds, rows): each training row's inner fold, and −1 for any other row.
    scales: Scales  # These are measured on each fold's clean training rows.
    refits: Refits  # The encodings that those rows give.

    @classmethod
    def of(cls, batch: Batch, folds: Any, groups: Any, seed: int) -> "Draw":
        data, rng = batch.data, np.random.default_rng(seed)
        split, n = as_folds(folds, data, rng, groups), data.labels.size
        counts = np.stack([fold.counts(n) for fold in split])
        if counts.dtype != bool:
            raise ValueError("A split names a training row twice. Use sample_weight for repeats.")
        train = counts & (data.weight[0] > 0)
        _require_classes(batch, train, split)
        ids = group_ids(groups, n)
        inner = np.full(train.shape, -1, np.int8)
        for fold, rows in enumerate(train):
            if ids is not None and np.unique(ids[rows]).size < INNER_FOLDS:
                raise ValueError(f"Each fold needs {INNER_FOLDS} groups to train and tune on.")
            own = None if ids is None else ids[rows]
            inner[fold, rows] = stratified_folds(
                data.labels[rows], INNER_FOLDS, stream(seed, "inner", fold), own
            )
        refits, scales = Refits.of(data, split), list[Any]()
        for chosen, own_rows in refits:
            each = batch.repeated_on(np.arange(chosen.size))
            scales.append(Scales.of(replace(each, data=own_rows.within(train[chosen]))))
        by_fold = take(joined([each._replace(factor=None) for each in scales]), refits.places)
        return cls(seed, split, inner, by_fold._replace(factor=scales[0].factor), refits)


def stream(seed: int, purpose: str, fold: int = 0) -> np.random.Generator:
    """Return a separate generator for each purpose, so that no draw depends on any other."""
    return np.random.default_rng([seed, crc32(purpose.encode()), fold])


def _require_classes(batch: Batch, train: np.ndarray, folds: list[Fold]) -> None:
    """Require two classes with enough rows in every fold. Others are scored where they occur."""
    data = batch.data
    rows = [data.labels == label for label in range(data.classes.size)]
    rows = rows if data.targets is None else list(data.targets > 0)
    scarce = [
        (own.sum(), name)
        for own, name in zip(rows, batch.data.classes.tolist(), strict=True)
        if (train & own).sum(1).min() < INNER_FOLDS or not all(own[f.test].any() for f in folds)
    ]
    if len(rows) - len(scarce) < 2:
        count, name = max(scarce, key=lambda each: each[0])
        raise ValueError(
            f"The class {quoted(name)} has too few rows, {count}, for these folds: each needs "
            f"{INNER_FOLDS} to train on and one to test on."
        )
