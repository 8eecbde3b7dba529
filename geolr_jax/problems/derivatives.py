"""The rows' losses, slopes and curvatures for a batch, and the pass that sums them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.problems.along_margin import without_traits
from geolr_jax.problems.jobs import SUM
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.rowwise import BUILT_IN_LENGTHS, LENGTHS, rowwise
from geolr_jax.problems.scoring import Scoring
from geolr_jax.programs import is_built_in


@dataclass(frozen=True)
class Derivatives:
    """A job for the gradient, and for the value and the Hessian if they are wanted."""

    value: bool = True
    hessian: bool = False
    combine = SUM

    def __call__(self, rows: Rows, scoring: Scoring, coefficients: Any) -> Any:
        scores, short = rows.scores(coefficients), min(_lengths(scoring.loss).values())
        is_short = isinstance(scores, np.ndarray) and scores.ndim == 2 and scores.size <= short
        wanted = ALL if is_short else self  # One program serves all short passes.
        found = of_rows(_Derive(wanted), scoring, rows, scores)
        return (
            found[0].sum(-1) if self.value else None,
            rows.X.pull(found[wanted.value]),
            rows.X.gram(found[-1]) if self.hessian else None,
        )


ALL = Derivatives(hessian=True)


@dataclass(frozen=True)
class _Derive:
    wanted: Derivatives

    def __call__(self, scoring: Scoring, scores: Any, rows: Rows) -> list[Any]:
        terms, pull_back = jax.vjp(lambda at: scoring.terms(at, rows), scores)
        bends = [scoring.bends(scores, rows)] if self.wanted.hessian else []
        return [*[terms] * self.wanted.value, *pull_back(jnp.ones_like(terms)), *bends]


@dataclass(frozen=True)
class _OfRows:
    function: Callable[..., Any]
    tree: Any

    def __call__(self, scoring: Scoring, *arrays: Any) -> Any:
        return self.function(scoring, *self.tree.unflatten(arrays))


def of_rows(function: Any, scoring: Scoring, rows: Rows, scores: Any, *more: Any) -> list[Any]:
    """`function(scoring, scores, rows, *more)` for each member. It must treat each row alone."""
    (loss, rounding), (_, labels, weight, _, targets, row_data, extra) = scoring, rows
    rows = Rows(None, labels, weight, None, targets, row_data, None if rounding is None else extra)
    arrays, tree = jax.tree.flatten((scores, rows, *more))
    each = Scoring(without_traits(loss), rounding)
    return rowwise(_OfRows(function, tree), each, arrays, weight, _lengths(loss))


def losses_and_slopes(loss: Loss, rows: Rows, scores: Any) -> list[Any]:
    """Weighted, for each row."""
    return of_rows(_Derive(Derivatives()), Scoring(loss), rows, scores)


def _lengths(loss: Loss) -> Any:
    return BUILT_IN_LENGTHS if is_built_in(loss.fn) else LENGTHS


def weighted_at_margins(scoring: Scoring, margins: Any, weight: Any, extra: Any) -> list[Any]:
    """The weighted losses, slopes and curvatures at margins of the shape (members, rows)."""
    positive = weight.__array_namespace__().ones_like(weight[:1])
    rows = Rows(None, positive, weight, extra=None if extra is None else extra[:, None])
    return of_rows(_Derive(ALL), scoring, rows, margins)


def at_margins(loss: MarginLoss, margins: Any) -> list[Any]:
    """A batch's losses, slopes and curvatures at margins of the shape (members, ...)."""
    line = margins.reshape(len(margins), -1)
    ones = line.__array_namespace__().ones_like(line)
    found = weighted_at_margins(Scoring(loss), line, ones, None)
    return [part.reshape(margins.shape) for part in found]


def losses_at(loss: MarginLoss, margins: Any) -> Any:
    """The losses alone, at margins of the shape (members, count)."""
    return rowwise(_losses, without_traits(loss), [margins], margins, _lengths(loss))[0]


def _losses(loss: MarginLoss, margins: Any) -> list[Any]:
    return [loss.astype(margins.dtype)(margins)]


def on_grid(loss: MarginLoss, margins: Any, like: Any) -> list[Any]:
    """`at_margins`, for margins that all members share. `like` has an entry for each member."""
    xp = like.__array_namespace__()
    grid = xp.asarray(margins, like.dtype)
    found = at_margins(loss, xp.broadcast_to(grid, (len(like) if loss.params else 1, grid.size)))
    return [xp.broadcast_to(part, (len(like), grid.size)) for part in found]
