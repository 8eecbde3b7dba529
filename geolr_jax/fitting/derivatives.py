"""Each row's loss and its derivatives in the row's scores, as NumPy arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from geolr_jax.losses import MarginLoss
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.problems.derivatives import in_few_lengths
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.scoring import Scoring
from geolr_jax.programs import SMALL, compiled, keyed_loss


def by_row(
    what: Callable[..., Array], loss: MarginLoss, labels: np.ndarray, scores: np.ndarray, *more: Any
) -> np.ndarray:
    """Evaluate one of the functions below on scores of the shape (planes, rows).

    The result has the rows on its last axis.
    """
    with on_float64_device():
        program = partial(_program, what, len(scores), keyed_loss(loss))
        return in_few_lengths(program, [labels, *scores, *more], scores[0])


@compiled(SMALL, 0, 1)
def _program(what: Callable[..., Array], planes: int, loss: MarginLoss, lines: Array) -> Array:
    scores, more = lines[1] if planes == 1 else lines[1 : 1 + planes], lines[1 + planes :]
    rows = Rows(None, lines[0].astype(int), jnp.ones_like(lines[0]))
    return what(Scoring(loss), scores, rows, *[more] * bool(len(more))).reshape(-1, lines.shape[1])


def losses_and_slopes(scoring: Scoring, scores: Array, rows: Rows) -> Array:
    return jnp.vstack([scoring.terms(scores, rows), jax.grad(scoring.mean_loss)(scores, rows)])


def observed(scoring: Scoring, scores: Array, rows: Rows) -> Array:
    return scoring.bends(scores, rows)


def expected(scoring: Scoring, scores: Array, rows: Rows) -> Array:
    """Fisher's information: the mean square of the slope, over the labels that a row might have."""
    if scores.ndim > 1:  # Under softmax, the curvature does not depend on the label.
        return observed(scoring, scores, rows)
    cases = (rows._replace(labels=jnp.full_like(rows.labels, label)) for label in (0, 1))
    values, slopes = jnp.stack([losses_and_slopes(scoring, scores, case) for case in cases], axis=1)
    return jnp.sum(jnp.exp(-values) * slopes**2, axis=0)


def information_slopes(scoring: Scoring, scores: Array, rows: Rows, leverages: Array) -> Array:
    """The gradient of the information's log-determinant in the scores, given the leverages."""

    def trace(at: Array) -> Array:
        return jnp.vdot(expected(scoring, at, rows), leverages)

    return jax.grad(trace)(scores)
