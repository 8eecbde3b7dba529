"""The traits of a loss that is more than a function of one margin, sampled along lines."""

from typing import Any, NamedTuple

import numpy as np

from geolr_jax.losses import Loss
from geolr_jax.problems.along_margin import along_margin
from geolr_jax.problems.derivatives import losses_and_slopes, losses_at
from geolr_jax.problems.row_data import RowData
from geolr_jax.problems.rows import ABSENT, Rows
from geolr_jax.trees import take

LINES = 24
PLACES = np.sinh(np.linspace(-4, 4, 41))  # Along each line.


class Lines(NamedTuple):
    """Rows whose scores lie on a few lines. The first third of those go through 0."""

    rows: Rows
    scores: np.ndarray  # (members, rows), or with several classes (members, classes, rows).
    ways: np.ndarray  # (planes, lines, 1)

    @classmethod
    def of(cls, members: int, classes: int, soft: bool, extremes: RowData | None) -> "Lines":
        rng, line, planes = np.random.default_rng(0), np.arange(LINES), classes - (classes == 2)
        labels = line % 2 if classes == 2 else rng.integers(classes, size=LINES)
        own, plain = 1.0 * (labels == np.arange(classes)[:, None]), line < LINES // 3
        ways = np.where(plain, own[-planes:] - 0.5, rng.normal(size=(planes, LINES)))[..., None]
        scores = (2 * rng.normal(size=(planes, LINES)) * ~plain)[..., None] + ways * PLACES
        scores = np.tile(
            scores.reshape(planes, -1).squeeze(), (members,) + (1,) * (1 + (planes > 1))
        )
        targets = np.where(plain, own, rng.dirichlet(np.ones(classes), LINES).T) if soft else None
        if extremes is not None:
            count = next(iter(extremes.arrays.values())).shape[-1]
            extremes = take(take(extremes, 0), (..., line // 2 % count))
        known = take((labels, targets, extremes), (None, ..., line.repeat(PLACES.size)))
        weight = np.ones((members, LINES * PLACES.size))
        return cls(Rows(None, known[0], weight, None, *known[1:]), scores, ways)

    def read(self, loss: Loss, scores: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The losses, as (members, lines, places), and their slopes with an axis of planes."""
        values, slopes = losses_and_slopes(
            loss, self.rows, self.scores if scores is None else scores
        )
        shape = len(values), -1, LINES, PLACES.size
        return values.reshape(shape)[:, 0], slopes.reshape(shape)


def undefined(values: np.ndarray, slopes: np.ndarray) -> frozenset[float]:
    """The places with a finite loss but a slope of NaN. At 0, a loss must be finite too."""
    lacking = np.isfinite(values) & np.isnan(slopes).any(axis=1)
    lacking[:, : LINES // 3, PLACES == 0] |= ~np.isfinite(values[:, : LINES // 3, PLACES == 0])
    lacking[:, LINES // 3 :, PLACES == 0] = False
    return frozenset(PLACES[lacking.any(axis=(0, 1))].tolist())


def is_convex(lines: Lines, slopes: np.ndarray) -> bool:
    terms = slopes * lines.ways
    along, noise = terms.sum(axis=1), 1e-12 * np.nanmax(abs(terms).sum(axis=1), -1, keepdims=True)
    return not np.any(along + noise < np.fmax.accumulate(along, axis=-1))


def is_shift_invariant(slopes: np.ndarray) -> bool:
    sizes = abs(slopes).sum(axis=1)
    noise = 1e-12 * (sizes + np.nanmedian(sizes, axis=(1, 2), keepdims=True))
    return slopes.shape[1] > 1 and not np.any(abs(slopes.sum(axis=1)) > noise)


def drops_absent(loss: Loss, lines: Lines) -> bool:
    """Whether the loss has a limit as the score of a class with no share falls to −∞."""
    if lines.scores.ndim == 2:
        return False
    classes, kept = lines.scores.shape[1], np.s_[..., : LINES // 3, :]
    rival = (lines.rows.labels + 1) % classes == np.arange(classes)[:, None]
    far, limit = (lines.read(loss, np.where(rival, at, lines.scores)) for at in (-100, ABSENT))
    return all(np.allclose(a[kept], b[kept], 1e-9, 1e-9) for a, b in zip(far, limit, strict=True))


def is_of_margins(loss: Loss, lines: Lines, values: np.ndarray) -> bool:
    """With two classes: whether it is a margin loss, which a soft target averages."""
    rows, margins = lines.rows, lines.rows.margins(lines.scores)
    losses = losses_at(along_margin(loss, 2), margins.reshape(len(margins), -1))
    expected = np.sum(rows.margin_weights * losses.reshape(margins.shape), axis=1)
    return np.allclose(values.reshape(expected.shape), expected, rtol=1e-10, atol=1e-12)
