"""The rows of an ablation: outer folds, clean and with outliers, each with inner folds to tune on.

All of them are masks over one matrix, the user's rows followed by every fold's outliers.
"""

from dataclasses import dataclass, replace

import numpy as np

from geolr_jax.fitting.data import Data
from geolr_jax.fitting.splits import stratified_order
from geolr_jax.studies.corruption import far_outliers
from geolr_jax.studies.folds import Folds

INNER_FOLDS = 3


@dataclass(frozen=True)
class Nested:
    """Samples are numbered (training condition, outer fold, part). Part 0 is the whole fold."""

    data: Data
    samples: np.ndarray  # (conditions, folds, 1 + INNER_FOLDS)
    scored_on: np.ndarray  # (samples, rows)
    weight: np.ndarray  # (rows,)


def nest(
    data: Data, folds: Folds, share: float, distance: float, rng: np.random.Generator
) -> Nested:
    X, signs, weight = data.features.values, data.signs, data.weight[0]
    train, test = (masks & (weight > 0) for masks in folds)
    for sign, label in zip((-1, 1), data.classes.tolist(), strict=True):
        of_class = signs == sign
        if (train & of_class).sum(1).min() < INNER_FOLDS or not (test & of_class).any(1).all():
            raise ValueError(
                f"The class {label!r} has too few rows, {of_class.sum()}, for these folds: each "
                f"needs {INNER_FOLDS} to train on and one to test on."
            )

    # The inner fold of each row in each outer fold, or −1. An outlier follows its source row.
    inner = np.full(train.shape, -1, np.int8)
    for fold, rows in enumerate(train):
        inner[fold, rows] = stratified_order(signs[rows], rng) % INNER_FOLDS
    outliers = [far_outliers(X, signs, weight * rows, share, distance, rng) for rows in train]
    source = np.concatenate([made.source for made in outliers])
    maker = np.repeat(np.arange(len(train)), [made.source.size for made in outliers])
    added = np.where(maker == np.arange(len(train))[:, None], inner[:, source], -1)
    conditions = [np.full_like(added, -1), added] if share else [added]
    inner = np.stack([np.hstack([inner, rows]) for rows in conditions])[:, :, None]

    scored_on = inner == np.arange(-1, INNER_FOLDS)[:, None]
    trained_on = (inner >= 0) & ~scored_on
    scored_on[:, :, 0] = np.pad(test, ((0, 0), (0, inner.shape[-1] - signs.size)))
    samples = np.arange(trained_on[..., 0].size).reshape(trained_on.shape[:-1])

    features = data.features._replace(values=np.vstack([X, *(made.X for made in outliers)]))
    labels = (np.concatenate([signs, *(made.signs for made in outliers)]) > 0).view(np.int8)
    weight = np.concatenate([weight, weight[source]])
    data = replace(data, features=features, labels=labels, weight=weight[None])
    data = data.within(trained_on.reshape(samples.size, -1))
    data = replace(data, ruler=np.broadcast_to(samples[0], samples.shape).ravel())
    return Nested(data, samples, scored_on.reshape(samples.size, -1), weight)
