"""What a pass computes: sums of the rows' losses, slopes and curvatures, or of their powers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.losses import MarginLoss
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.scoring import Scoring
from geolr_jax.programs import BUILT_IN_FUNCTIONS, SMALL, compiled, keyed, keyed_loss
from geolr_jax.trees import take

# The lengths that are compiled, and the most values for which each is used. One takes 0.1 s to
# compile, so a user's loss, which may serve a single job, gets fewer than a built-in one.
LENGTHS = {2**11: 6 * 2**11, 2**15: math.inf}
BUILT_IN_LENGTHS = {2**10: 3 * 2**10, 2**12: 3 * 2**12, 2**14: 3 * 2**14, 2**16: math.inf}


@dataclass(frozen=True)
class Powers:
    """A pass for the sums from which `Moments` are made."""

    classes: int

    def __call__(self, rows: Rows) -> Any:
        return rows.powers(self.classes)


@dataclass(frozen=True)
class Derivatives:
    """A pass for the gradient, and for the value and the Hessian if they are wanted."""

    value: bool = True
    hessian: bool = False

    def __call__(self, rows: Rows, loss: MarginLoss, coefficients: Any) -> Any:
        scores = rows.X.times(coefficients)
        if rows.offset is not None:
            scores = scores + rows.offset
        if isinstance(scores, np.ndarray):
            terms, slopes, bends = _on_host(self, loss, scores, rows)
        else:
            labels = jnp.broadcast_to(rows.labels, rows.weight.shape)
            arrays = scores.astype(rows.weight.dtype), labels, rows.weight
            terms, slopes, bends = jax.vmap(partial(_derivatives, self))(loss, *arrays)
        return (
            terms.sum(-1) if self.value else None,
            rows.X.pull(slopes),
            rows.X.gram(bends) if self.hessian else None,
        )


def _derivatives(
    wanted: Derivatives, loss: MarginLoss, scores: Any, labels: Any, weight: Any
) -> Any:
    scoring, rows = Scoring(loss), Rows(None, labels, weight)
    terms, pull_back = jax.vjp(lambda at: scoring.terms(at, rows), scores)
    bends = scoring.bends(scores, rows) if wanted.hessian else None
    return terms if wanted.value else None, pull_back(jnp.ones_like(terms))[0], bends


@compiled(SMALL, 0, 1)
def _packed(wanted: Derivatives, planes: int, loss: MarginLoss, tables: Any, lines: Any) -> Any:
    """Derivatives row by row. One array goes in and one out, as each costs as much as 1,000 rows.

    With `tables` of the members' parameters, a further line holds each row's member.
    """
    scores, (labels, weight, *member) = lines[:planes] if planes > 1 else lines[0], lines[planes:]

    def of_row(member: Any, *arrays: Any) -> Any:
        own = loss.with_params(*take(tables, member.astype(int)))
        return _derivatives(wanted, own, *(array[..., None] for array in arrays))

    if tables:
        derived = jax.vmap(of_row, -1, -1)(*member, scores, labels, weight)
    else:
        derived = _derivatives(wanted, loss, scores, labels, weight)
    return jnp.concatenate([part.reshape(-1, weight.size) for part in derived if part is not None])


def _on_host(wanted: Derivatives, loss: MarginLoss, scores: np.ndarray, rows: Rows) -> Any:
    """All members' rows go in one line, so that their number does not matter to what compiles."""
    shape, classes = rows.weight.shape, scores.shape[1:-1]
    planes, tables = math.prod(classes), ()
    if planes == 1 and scores.size <= min(LENGTHS.values()):  # One program serves all short passes.
        wanted = Derivatives(hessian=True)
    lines = [*(scores.swapaxes(0, 1) if classes else [scores]), rows.labels, rows.weight]
    if any(np.any(param != param[0]) for param in loss.params):
        length = next(length for length in (*LENGTHS, shape[0]) if length >= shape[0])
        tables = take(loss.params, np.arange(length) % shape[0])
        lines.append(np.arange(shape[0])[:, None])
    formula = MarginLoss(loss.fn, params=take(loss.params, 0))  # Its traits change no program.
    derive = partial(_packed, wanted, planes, formula, tables)
    lengths = BUILT_IN_LENGTHS if loss.fn in BUILT_IN_FUNCTIONS else LENGTHS
    found = in_few_lengths(derive, lines, rows.weight, lengths).swapaxes(0, 1)
    terms, rest = found[:, 0], found[:, int(wanted.value) :]
    bends = rest[:, planes:].reshape(-1, *classes, *classes, shape[1]) if wanted.hessian else None
    return terms, rest[:, :planes].reshape(scores.shape), bends


def at_margins(loss: MarginLoss, margins: np.ndarray) -> list[np.ndarray]:
    """A batch's losses, slopes and curvatures at margins of the shape (..., members, count)."""
    by_member = np.moveaxis(margins, -2, 0)
    scores = by_member.reshape(len(by_member), -1)
    found = _on_host(Derivatives(hessian=True), loss, scores, Rows(None, 1, np.ones(scores.shape)))
    return [np.moveaxis(part.reshape(by_member.shape), 0, -2) for part in found]


def in_few_lengths(
    function: Callable[[Any], Any], arrays: list[Any], like: np.ndarray, lengths: Any = LENGTHS
) -> np.ndarray:
    """A JAX function from lines of values to other such lines, which treats each place alone.

    The arrays broadcast to the shape and type of `like`. Each is a line, padded to a usual length.
    """
    shape, n = like.shape, like.size
    size = next(length for length, most in lengths.items() if n <= most)
    lines = np.empty((len(arrays), n + -n % size or size), like.dtype)
    lines[:, n:] = 0
    for line, array in zip(lines, arrays, strict=True):
        line[:n].reshape(shape)[...] = array
    results = [function(lines[:, start : start + size]) for start in range(0, n or 1, size)]
    whole = np.concatenate(results, axis=1) if results[1:] else np.asarray(results[0])
    return whole[:, :n].reshape(len(whole), *shape)


def elementwise(
    function: Callable[..., Any], values: np.ndarray, loss: MarginLoss | None = None
) -> np.ndarray:
    """`function(value)`, or `function(loss, value)`, for each value in float64."""
    with on_float64_device():
        values, arguments = values.astype(float, copy=False), [keyed_loss(loss)] if loss else []
        function = function if loss else keyed(function, np.zeros((1, 1)))
        return in_few_lengths(partial(_call, function, arguments), [values], values)[0].copy()


@compiled(SMALL, 0)
def _call(function: Callable[..., Any], arguments: Any, values: Any) -> Any:
    return function(*arguments, values)
