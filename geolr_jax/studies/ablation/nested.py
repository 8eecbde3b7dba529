"""The rows of an ablation: outer folds under some conditions, each with inner folds to tune on.

All of them are masks over one matrix: the user's rows, followed by those that corruptions add.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.features import Features
from geolr_jax.studies.ablation import corruption
from geolr_jax.studies.ablation.conditions import CLEAN, Condition
from geolr_jax.studies.ablation.draws import INNER_FOLDS, Draw

MOST_WEIGHTS = 2**25  # This caps the samples × rows that share one matrix.


@dataclass(frozen=True)
class Nested:
    """Samples are numbered (condition, outer fold, part). Part 0 is the whole fold."""

    rows: Dataset  # The matrix, as one sample.
    data: Dataset
    samples: np.ndarray  # (conditions, folds, 1 + INNER_FOLDS)
    scored_on: np.ndarray  # (samples, rows)


def sharing(conditions: list[Condition], draw: Draw) -> list[list[Condition]]:
    """Group the conditions that can share a matrix. Noise adds columns, so it shares none."""
    by_rows = [each for each in conditions if each.corruption != "noise"]
    most = max(1, MOST_WEIGHTS // (draw.inner.size * (1 + INNER_FOLDS)))
    runs = [by_rows[start : start + most] for start in range(0, len(by_rows), most)]
    return runs + [[each] for each in conditions if each.corruption == "noise"]


def nest(
    data: Dataset, draw: Draw, conditions: list[Condition], distance: float, most_noise: float
) -> Nested:
    """Build the nested folds under these conditions.

    Every noise level is padded to the width of `most_noise`, so that they share compiled programs.
    """
    if conditions[0].corruption == "noise":
        width = corruption.noise_count(data, most_noise)
        extra = corruption.noise(data, draw, conditions[0].level, width)
        X, names = data.features
        names = names and (*names, *(f"noise {index}" for index in range(width)))
        rows = replace(data, features=Features(corruption.stacked([X, extra], axis=1), names))
        inner = draw.inner[None]
    else:
        rows, inner = _damaged(data, draw, [each for each in conditions if each != CLEAN], distance)

    scored_on = inner[:, :, None] == np.arange(-1, INNER_FOLDS)[:, None]
    trained_on = (inner[:, :, None] >= 0) & ~scored_on
    scored_on[:, :, 0] = False
    for index, fold in enumerate(draw.folds):
        scored_on[:, index, 0, fold.test] = True
    samples = np.arange(trained_on[..., 0].size).reshape(trained_on.shape[:-1])
    ruler = np.broadcast_to(samples[0], samples.shape).ravel()  # The clean rows set the scale.
    trained = replace(rows.within(trained_on.reshape(samples.size, -1)), ruler=ruler)
    return Nested(rows, trained, samples[-len(conditions) :], scored_on.reshape(samples.size, -1))


def _damaged(
    data: Dataset, draw: Draw, conditions: list[Condition], distance: float
) -> tuple[Dataset, np.ndarray]:
    """Return the extended matrix, and each row's inner fold for each condition and outer fold.

    The clean condition comes first.
    """
    makers: dict[str, Any] = {
        "flip": corruption.flip,
        "outliers": partial(corruption.outliers, distance=distance, clump=False),
        "clump": partial(corruption.outliers, distance=distance, clump=True),
        "imbalance": corruption.imbalance,
    }
    damages = [
        makers[kind](data, draw, [each.level for each in alike])
        for kind, alike in groupby(conditions, lambda each: each.corruption)
    ]
    n = data.labels.size
    rows = data.of_rows(np.concatenate([np.arange(n), *(made.source for made in damages)]))
    rows = rows.with_X(corruption.stacked([data.features.values, *(made.X for made in damages)]))
    labels = np.concatenate([data.labels, *(made.labels for made in damages)])
    targets, classes = rows.targets, data.classes.size
    if targets is not None:  # All of a row's shares move by as many classes as its label did.
        moved = (np.arange(classes)[:, None] - labels + rows.labels) % classes
        targets = np.take_along_axis(targets, moved, axis=0)
    rows = replace(rows, labels=labels, targets=targets)

    inner = np.full((1 + len(conditions), len(draw.folds), rows.labels.size), -1, np.int8)
    inner[0, :, :n], condition, row = draw.inner, 1, n
    for made in damages:
        levels = slice(condition, condition + len(made.own))
        added = slice(row, row + made.source.size)
        inner[levels, :, :n], inner[levels, :, added] = made.own, made.added
        condition, row = levels.stop, added.stop
    return rows, inner
