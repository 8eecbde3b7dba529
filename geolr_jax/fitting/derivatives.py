"""Each row's loss and its derivatives in the row's scores, as NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from geolr_jax.inputs.dataset import Dataset
from geolr_jax.losses import Loss
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.problems.derivatives import of_rows
from geolr_jax.problems.row_data import as_keywords
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.scoring import Scoring
from geolr_jax.programs import keyed_loss
from geolr_jax.trees import as_batch, take


def by_row(
    what: Callable[..., Array],
    loss: Loss,
    data: Dataset,
    scores: np.ndarray,
    *more: Any,
) -> np.ndarray:
    """Evaluate one of the functions below on scores of the shape (planes, rows).

    The result has the rows on its last axis.
    """
    with on_float64_device():
        labels, targets, row_data = data.known
        row = as_keywords(take(row_data, (..., 0)), float)
        scoring = Scoring(keyed_loss(loss, classes=max(2, len(scores)), row=row))
        rows = Rows(None, labels, np.ones(labels.size), None, targets, row_data)
        arrays = [scores[0] if len(scores) == 1 else scores, *([np.stack(more)] if more else [])]
        return of_rows(_AsLines(what), *as_batch((scoring, rows, *arrays)))[0][0]


@dataclass(frozen=True)
class _AsLines:
    what: Callable[..., Array]

    def __call__(self, scoring: Scoring, scores: Array, *rest: Any) -> list[Array]:
        return [self.what(scoring, scores, *rest).reshape(-1, scores.shape[-1])]


def losses_and_slopes(scoring: Scoring, scores: Array, rows: Rows) -> Array:
    return jnp.vstack([scoring.terms(scores, rows), jax.grad(scoring.total)(scores, rows)])


def observed(scoring: Scoring, scores: Array, rows: Rows) -> Array:
    return scoring.bends(scores, rows)


def expected(scoring: Scoring, scores: Array, rows: Rows) -> Array:
    """Fisher's information: the mean square of the slope, over the labels that a row might have."""
    if scores.ndim > 1:  # Under softmax, the curvature does not depend on the label.
        return observed(scoring, scores, rows)
    cases = (rows._replace(labels=0 * rows.labels + label, targets=None) for label in (0, 1))
    values, slopes = jnp.stack([losses_and_slopes(scoring, scores, case) for case in cases], axis=1)
    return jnp.sum(jnp.exp(-values) * slopes**2, axis=0)


def information_slopes(scoring: Scoring, scores: Array, rows: Rows, leverages: Array) -> Array:
    """The gradient of the information's log-determinant in the scores, given the leverages."""

    def trace(at: Array) -> Array:
        return jnp.vdot(expected(scoring, at, rows), leverages)

    return jax.grad(trace)(scores)
