"""What a pass computes: sums of the rows' losses, slopes and curvatures, or of their powers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.losses import MarginLoss
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.scoring import Scoring
from geolr_jax.trees import take

LENGTHS = (2**10, 2**12, 2**14, 2**16)


@dataclass(frozen=True)
class Powers:
    classes: int

    def __call__(self, rows: Rows) -> Any:
        return rows.powers(self.classes)


@dataclass(frozen=True)
class Reading:
    """The gradient, and perhaps more. In float64 a loss costs several times its slope."""

    value: bool = True
    hessian: bool = False

    def __call__(self, rows: Rows, loss: MarginLoss, coefficients: Any) -> Any:
        scores = rows.X.times(coefficients)
        if rows.offset is not None:
            scores = scores + rows.offset
        xp = scores.__array_namespace__()
        arrays = scores.astype(rows.weight.dtype), xp.broadcast_to(rows.labels, rows.weight.shape)
        derive = _row_by_row if xp is np else jax.vmap(_derivatives, (None, 0, 0, 0, 0))
        terms, slopes, bends = derive(self, loss, *arrays, rows.weight)
        return (
            terms.sum(-1) if self.value else None,
            rows.X.pull(slopes),
            rows.X.gram(bends) if self.hessian else None,
        )


def _derivatives(reading: Reading, loss: MarginLoss, scores: Any, labels: Any, weight: Any) -> Any:
    scoring, rows = Scoring(loss), Rows(None, labels, weight)
    terms, pull_back = jax.vjp(lambda at: scoring.terms(at, rows), scores)
    bends = scoring.bends(scores, rows) if reading.hessian else None
    return terms if reading.value else None, pull_back(jnp.ones_like(terms))[0], bends


_compiled = jax.jit(_derivatives, static_argnums=0)


def _row_by_row(reading: Reading, loss: MarginLoss, scores: Any, labels: Any, weight: Any) -> Any:
    """For NumPy arrays. All members' rows go in one line, so their number does not matter."""
    if any(np.any(param != param[0]) for param in loss.params):
        arguments = loss, scores, labels, weight
        alone = [_row_by_row(reading, *take(arguments, [m])) for m in range(len(scores))]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *alone)
    several = scores.ndim == 3
    line = scores.swapaxes(0, 1).reshape(scores.shape[1], -1) if several else scores.ravel()
    derive = partial(_compiled, reading, take(loss, 0) if loss.params else loss)

    def by_member(values: np.ndarray) -> np.ndarray:
        values = values.reshape(*values.shape[:-1], *weight.shape)
        return np.moveaxis(values, -2, 0) if several else values

    derived = in_few_lengths(derive, line, labels.ravel(), weight.ravel())
    return [None if part is None else by_member(part) for part in derived]


def in_few_lengths(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """A JAX function that treats each place on the last axis alone, in NumPy. Zeros pad that axis."""
    n = arrays[0].shape[-1]
    size = next((length for length in LENGTHS if 3 * length >= n), LENGTHS[-1])

    def piece(array: np.ndarray, start: int) -> np.ndarray:
        if start + size <= n:
            return array[..., start : start + size]
        padded = np.zeros((*array.shape[:-1], size), array.dtype)
        padded[..., : n - start] = array[..., start:]
        return padded

    def whole(*pieces: Any) -> np.ndarray:
        return (np.concatenate(pieces, axis=-1) if pieces[1:] else np.asarray(pieces[0]))[..., :n]

    results = [function(*(piece(a, start) for a in arrays)) for start in range(0, n or 1, size)]
    return jax.tree.map(whole, *results)
