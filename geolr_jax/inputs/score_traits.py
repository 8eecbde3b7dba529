"""The traits of a loss that is more than a function of one margin, sampled along lines.

The lines carry the labels, targets and row data of a few typical and extreme rows.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from geolr_jax.inputs.dataset import Dataset
from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.operators.out_of_core import cut
from geolr_jax.problems.along_margin import along_margin
from geolr_jax.problems.derivatives import losses_and_slopes, losses_at
from geolr_jax.problems.rows import ABSENT, Rows
from geolr_jax.trees import as_batch, take

FEWEST = 12  # Rows.
SCANNED = 2**20  # Scores at a time.
FAR = 30.0  # A margin at which a loss that wants ever larger ones has all but stopped pulling.


class ProbeRows(NamedTuple):
    """The few rows on which a loss is sampled, as `Dataset.known` has them."""

    known: Any
    extremes: Any = None  # The row data of those that stand out.
    undefined: int | None = None  # A row whose loss or slope is NaN at scores of 0.

    @classmethod
    def of(cls, loss: Loss, data: Dataset, classes: int) -> "ProbeRows":
        """`loss` has one member. Where rows differ in their data, it is tried on every one."""
        labels, targets, row_data = data.known
        targets = None if isinstance(loss, MarginLoss) else targets
        if targets is None and row_data is None:
            return cls((np.arange(max(classes, FEWEST)) % classes, None, None))
        known, used = (labels.clip(max=classes - 1), targets, row_data), np.asarray(data.weight) > 0
        if data.varying[1]:
            known = jax.tree.map(lambda part: np.concatenate(part, axis=-1), known)
        rows = np.flatnonzero(used if data.varying[1] else used.any(axis=0))
        known = known if rows.size == known[0].size else take(known, (..., rows))
        (labels, targets, row_data), undefined = known, None
        chosen = [*np.linspace(0, rows.size - 1, FEWEST, dtype=int)]
        if targets is None:
            chosen += [*np.unique(labels, return_index=True)[1]]
        else:
            chosen += [*targets.argmax(axis=1), targets.argmin() % rows.size]
        if row_data is None:
            return cls(take(known, (..., chosen)))
        parts = cut(rows.size, max(1, SCANNED // classes))
        anomalies = np.hstack(
            [_anomalies(loss, take(known, (..., part)), classes) for part in parts]
        )
        extreme = [*anomalies.argmax(axis=1), *row_data.extreme_rows(rows >= 0)]
        if anomalies[0].any():
            undefined = int(rows[extreme[0]] % data.weight.shape[1])
        return cls(take(known, (..., extreme + chosen)), take(row_data, (..., extreme)), undefined)


def _anomalies(loss: Loss, known: Any, classes: int) -> np.ndarray:
    """For each row: whether it is NaN at 0, and how it resists a shift and a far margin."""
    rows, way = _rows(known, 1), _own_way(known[0], classes)

    def at(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = losses_and_slopes(loss, rows, scores if classes == 2 else scores[None])
        return values[0], slopes.reshape(way.shape)

    values, slopes = at(0 * way)
    anywhere = np.random.default_rng(0).normal(size=(len(way), 1)) + way
    found = abs(at(anywhere)[1].sum(axis=0)), np.sum(at(FAR * way)[1] * way, axis=0)
    return np.nan_to_num([~np.isfinite(values) | np.isnan(slopes).any(axis=0), *found])


def _rows(known: Any, members: int) -> Rows:
    labels, *others = as_batch(known)
    return Rows(None, labels, np.ones((members, labels.size)), None, *others)


def _own_way(labels: np.ndarray, classes: int) -> np.ndarray:
    """The scores, as (planes, rows), that put each row's own class ahead by 1."""
    way = (labels == np.arange(classes)[:, None]) - 0.5
    return 2 * way[1:] if classes == 2 else way


class Lines(NamedTuple):
    """Two lines for each row. The first goes through 0 to its own class, and the other anywhere."""

    rows: Rows
    scores: np.ndarray  # (members, rows), or with several classes (members, classes, rows).
    ways: np.ndarray  # (planes, lines, 1)
    places: np.ndarray  # Along each line.

    @classmethod
    def of(cls, members: int, classes: int, known: Any) -> "Lines":
        rng, own = np.random.default_rng(0), _own_way(known[0], classes)
        places = np.sinh(np.linspace(-4, 4, 41 if classes <= 64 else 9))
        ways = np.hstack([own, rng.normal(size=own.shape)])[..., None]
        scores = np.hstack([0 * own, 2 * rng.normal(size=own.shape)])[..., None] + ways * places
        scores = np.tile(scores.reshape(len(own), -1), (members, 1, 1))
        known = take(known, (..., np.tile(np.arange(own.shape[1]), 2).repeat(places.size)))
        return cls(_rows(known, members), scores[:, 0] if classes == 2 else scores, ways, places)

    def read(self, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
        """The losses, as (members, lines, places), and their slopes with an axis of planes."""
        values, slopes = losses_and_slopes(loss, self.rows, self.scores)
        shape = len(values), -1, self.ways.shape[1], self.places.size
        return values.reshape(shape)[:, 0], slopes.reshape(shape)


def undefined(lines: Lines, values: np.ndarray, slopes: np.ndarray) -> frozenset[float]:
    """The places with a finite loss but a slope of NaN. At scores of 0, the loss must be finite."""
    lacking, half = np.isfinite(values) & np.isnan(slopes).any(axis=1), values.shape[1] // 2
    lacking[:, :half] |= ~np.isfinite(values[:, :half]) & (lines.places == 0)
    lacking[:, half:, lines.places == 0] = False
    return frozenset(lines.places[lacking.any(axis=(0, 1))].tolist())


def is_convex(lines: Lines, slopes: np.ndarray) -> bool:
    terms = slopes * lines.ways
    along = terms.sum(axis=1)
    noise = 1e-12 * np.fmax.reduce(abs(terms).sum(axis=1), -1, keepdims=True)
    return not np.any(along + noise < np.fmax.accumulate(along, axis=-1))


def is_shift_invariant(slopes: np.ndarray) -> bool:
    sizes = np.nan_to_num(abs(slopes).sum(axis=1))
    noise = 1e-12 * (sizes + np.median(sizes, axis=(1, 2), keepdims=True))
    return slopes.shape[1] > 1 and not np.any(abs(slopes.sum(axis=1)) > noise)


def drops_absent(loss: Loss, lines: Lines) -> bool:
    """Whether the loss has a limit as the score of a class with no share falls to −∞."""
    if lines.scores.ndim == 2:
        return False
    rows, classes = lines.rows, lines.scores.shape[1]
    own = rows.labels == np.arange(classes)[:, None]
    rows = rows if rows.targets is None else rows._replace(targets=1.0 * own[None])
    far, limit = (
        losses_and_slopes(loss, rows, np.where(np.roll(own, 1, axis=0), at, lines.scores / 10))
        for at in (-100, ABSENT)
    )
    return all(np.allclose(a, b, 1e-9, 1e-9) for a, b in zip(far, limit, strict=True))


def is_of_margins(loss: Loss, lines: Lines, values: np.ndarray) -> bool:
    """With two classes: whether it is a margin loss, which a soft target averages."""
    rows, margins = lines.rows, lines.rows.margins(lines.scores)
    losses = losses_at(along_margin(loss, 2), margins.reshape(len(margins), -1))
    expected = np.sum(rows.margin_weights * losses.reshape(margins.shape), axis=1)
    return np.allclose(values.reshape(expected.shape), expected, rtol=1e-10, atol=1e-12)
