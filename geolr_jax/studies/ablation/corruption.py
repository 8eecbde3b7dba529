"""Corruptions of the training rows. Each level includes the corruption of all lower levels."""

__lazy_modules__ = ["scipy"]

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.sparse import shifted
from geolr_jax.studies.ablation.draws import INNER_FOLDS, Draw, stream
from geolr_jax.trees import take

MOST_NOISE_CELLS = 2**29


class Damage(NamedTuple):
    """Rows to add, and for each level and fold the inner fold of every row, or −1."""

    source: np.ndarray  # Each added row takes its weight and offset from this row.
    X: Any
    labels: np.ndarray
    own: np.ndarray  # (levels, folds, rows)
    added: np.ndarray  # (levels, folds, added rows)


def _count(level: float, rows: float) -> int:
    return max(1, round(level * rows))


def _other_labels(labels: np.ndarray, data: Dataset, rng: np.random.Generator) -> np.ndarray:
    classes = data.classes.size
    return ((labels + rng.integers(1, classes, labels.size)) % classes).astype(labels.dtype)


def flip(data: Dataset, draw: Draw, levels: list[float]) -> Damage:
    """Flip labels by training on relabelled copies, so that the originals can still be tested."""
    rng = stream(draw.seed, "flip")
    order = rng.permutation(np.flatnonzero(data.weight[0]))
    counts = np.array([_count(level, order.size) for level in levels])
    source, labels = take(
        (order, _other_labels(data.labels[order], data, rng)), slice(counts.max())
    )
    flipped = (np.arange(source.size) < counts[:, None])[:, None]
    own = np.tile(draw.inner, (len(levels), 1, 1))
    own[..., source] = np.where(flipped, -1, draw.inner[:, source])
    added = np.where(flipped, draw.inner[:, source], -1)
    return Damage(source, data.features.values[source], labels, own, added)


def outliers(
    data: Dataset, draw: Draw, levels: list[float], distance: float, clump: bool
) -> Damage:
    """Copies of a fold's rows, moved far out on their own class's side, with another label."""
    folds, X = len(draw.folds), data.features.values
    counts = np.array([_count(level, np.sum(draw.inner >= 0) / folds) for level in levels])
    places, parts = np.arange(counts.max()), []
    added = np.full((len(levels), folds, folds, places.size), -1, np.int8)
    for fold, inner in enumerate(draw.inner):
        rng = stream(draw.seed, "clump" if clump else "outliers", fold)
        center, rows = _center_and_sources(data, draw, fold)
        rows = rng.permutation(rows)
        labels = _other_labels(data.labels[rows], data, rng)
        source, labels = take((rows, labels), places % (1 if clump else rows.size))
        if is_sparse(X):
            far = shifted(distance * X[source], (distance - 1) * center)[:, :-1]
        else:
            far = center + distance * (X[source] - center)
        parts.append((source, far, labels))
        hand = places % INNER_FOLDS if clump else inner[source]
        added[:, fold, fold] = np.where(places < counts[:, None], hand, -1)
    sources, moved, all_labels = zip(*parts, strict=True)
    own, flat = np.tile(draw.inner, (len(levels), 1, 1)), added.reshape(len(levels), folds, -1)
    return Damage(np.concatenate(sources), stacked(moved), np.concatenate(all_labels), own, flat)


def _center_and_sources(data: Dataset, draw: Draw, fold: int) -> tuple[np.ndarray, np.ndarray]:
    """The point that outliers move away from, and the rows that would end on their class's side.

    The class means define the sides, so that they do not depend on any loss. A column that is
    mostly zero is centred at 0, which keeps its zeros.
    """
    rows, scales = np.flatnonzero(draw.inner[fold] >= 0), draw.scales
    X, labels, spread = data.features.values[rows], data.labels[rows], scales.spread[fold]
    center = np.where(data.features.mostly_filled(draw.inner[fold] >= 0), scales.mean[fold], 0)
    normals = scales.pull[fold] / np.where(spread > 0, spread, np.inf) ** 2
    normals = np.vstack([-normals, normals]) if data.planes == 1 else normals
    outward = (X @ normals.T - normals @ center)[np.arange(rows.size), labels] > 0
    return center, rows[outward] if outward.any() else rows


def imbalance(data: Dataset, draw: Draw, levels: list[float]) -> Damage:
    """Drops rows of the rarest class, but leaves one for each inner fold."""
    own = np.tile(draw.inner, (len(levels), 1, 1))
    for fold, inner in enumerate(draw.inner):
        totals = np.bincount(data.labels, data.weight[0] * (inner >= 0))
        # Such a class has no row to spare.
        too_rare = np.bincount(data.labels, inner >= 0) < INNER_FOLDS
        rarest = np.where(too_rare, np.inf, totals).argmin()
        rows = np.flatnonzero((data.labels == rarest) & (inner >= 0))
        rows = stream(draw.seed, "imbalance", fold).permutation(rows)
        turn = (inner[rows] == np.arange(INNER_FOLDS)[:, None]).cumsum(axis=1)
        rows = rows[np.argsort(turn[inner[rows], np.arange(rows.size)], kind="stable")]
        for index, level in enumerate(levels):
            own[index, fold, rows[max(INNER_FOLDS, rows.size - round(level * rows.size)) :]] = -1
    none = np.zeros(0, int)
    return Damage(none, data.features.values[none], data.labels[none], own, own[..., none])


def noise_count(data: Dataset, level: float) -> int:
    X = data.features.values
    if level * X.size > MOST_NOISE_CELLS:
        raise ValueError(f"noise={level:g} would add more than {MOST_NOISE_CELLS:,} cells to X.")
    return _count(level, X.shape[1])


def noise(data: Dataset, draw: Draw, level: float, width: int) -> Any:
    """Gaussian columns for all rows, as sparse as X, and then zeros up to `width`."""
    X, rng = data.features.values, stream(draw.seed, "noise")
    n, count, spreads = X.shape[0], noise_count(data, level), draw.scales.spread
    typical = float(np.median(spreads[spreads > 0]))
    size = 2.0 ** round(math.log2(typical))
    if not is_sparse(X):
        return np.pad(size * rng.standard_normal((count, n)).T, ((0, 0), (0, width - count)))
    filled = max(1, X.nnz // X.shape[1])
    places = rng.integers(n, size=count * filled), np.arange(count).repeat(filled)
    values = size * np.sqrt(n / filled) * rng.standard_normal(count * filled)
    return sparse.csr_array((values, places), (n, width))


def stacked(parts: Any, axis: int = 0) -> Any:
    if not is_sparse(parts[0]):
        return np.concatenate(parts, axis)
    return (sparse.hstack if axis else sparse.vstack)(parts, format="csr")
