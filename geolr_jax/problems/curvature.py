"""A batch of Hessians that need never be formed."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from geolr_jax.operators.blocks import dot
from geolr_jax.problems.derivatives import of_rows
from geolr_jax.problems.jobs import JOIN, OfBlock
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.scoring import Scoring


class Curvature(NamedTuple):
    """`times` takes vectors of the shape (..., members, size).

    It is a `Partial`, whose arguments can be indexed, so members can leave the batch.
    """

    times: Any
    diagonal: Any  # With every row's curvature taken as positive.

    @classmethod
    def of(cls, matrices: Any) -> "Curvature":
        return cls(Partial(_by_matrices, matrices), matrices.diagonal(0, -2, -1))

    @classmethod
    def at(cls, oracle: Oracle, theta: Any) -> "Curvature":
        """Of all but the L2 term. Each product costs a pass over the rows."""
        scores, bends = oracle.read(_BENDS, oracle.scoring, oracle.coefficients(theta))
        extra = bends if oracle.scaling.planes == 1 else (scores, oracle.extra)
        times = Partial(_by_pass, oracle, extra)
        if (function := oracle.function) is None:
            return cls(times, _diagonal(oracle, bends))
        gain = oracle.scaling.gain
        diagonal = _diagonal(oracle, bends) + function.stiffness(gain, theta)
        return cls(Partial(_with_function, times, function, gain, theta), diagonal)

    @classmethod
    def weighted(cls, oracle: Oracle, weight: Any) -> "Curvature":
        """Xᵀ diag(weight) X / total, in standardised columns."""
        return cls(Partial(_by_pass, oracle, weight), _diagonal(oracle, weight))

    def plus(self, diagonal: Any) -> "Curvature":
        return Curvature(Partial(_plus, self.times, diagonal), self.diagonal + abs(diagonal))

    def damped(self, share: Any) -> "Curvature":
        return self.plus(damping(self.diagonal, share))

    def on_face(self, free: Any) -> "Curvature":
        return Curvature(Partial(_masked, self.times, free), self.diagonal)


def damping(diagonal: Any, share: Any) -> Any:
    """What to add to a Hessian's diagonal, so that collinear columns can be solved.

    A coordinate with no curvature at all, such as a pinned one, gets a plain gradient step.
    """
    return diagonal.__array_namespace__().where(diagonal > 0, share * diagonal, 1)


def _by_matrices(matrices: Any, vectors: Any) -> Any:
    return dot(vectors[..., None, :], matrices)[..., 0, :]


def _plus(times: Any, diagonal: Any, vectors: Any) -> Any:
    return times(vectors) + diagonal * vectors


def _masked(times: Any, free: Any, vectors: Any) -> Any:
    return free * times(vectors)


def _with_function(times: Any, function: Any, gain: Any, theta: Any, vectors: Any) -> Any:
    return times(vectors) + _for_each(partial(function.bend, gain, theta), vectors)


def _by_pass(oracle: Oracle, extra: Any, vectors: Any) -> Any:
    def times(vectors: Any) -> Any:
        each = oracle.scoring, oracle.scaling.coefficients(vectors)
        (sums,) = oracle.read(_PRODUCT, *each, extra=extra)
        return oracle.scaling.pull_back(sums) / oracle.total[:, None]

    return _for_each(times, vectors)


def _for_each(times: Any, vectors: Any) -> Any:
    if vectors.ndim == 2:
        return times(vectors)
    if isinstance(vectors, np.ndarray):
        return np.stack([*map(times, vectors)])
    return jax.vmap(times)(vectors)


def _diagonal(oracle: Oracle, bends: Any) -> Any:
    sums, squares = oracle.read(_POWERS, extra=bends)
    scaling, center = oracle.scaling, oracle.scaling.center_row
    center = center if scaling.planes == 1 else center[:, None]
    about_center = squares - 2 * center * sums + center**2 * sums[..., -1:]
    return about_center.reshape(len(sums), -1).clip(0) * scaling.gain**2 / oracle.total[:, None]


def _own_bends(scoring: Scoring, scores: Any, rows: Rows) -> list[Any]:
    return [scoring.by_class(lambda bends, k: bends[k], scores, rows)]


def _bend(scoring: Scoring, scores: Any, rows: Rows, change: Any) -> list[Any]:
    return [scoring.bend(scores, rows, change)]


def _scores_and_bends(rows: Rows, scoring: Scoring, coefficients: Any) -> Any:
    scores = rows.scores(coefficients)
    return scores, *of_rows(_own_bends, scoring, rows, scores)


def _product(rows: Rows, scoring: Scoring, coefficients: Any) -> Any:
    """`extra` holds the rows' curvatures, or with several planes their scores and multipliers."""
    change = rows.X.times(coefficients)
    if change.ndim == 2:
        xp = change.__array_namespace__()
        return (rows.X.pull(xp.where(rows.weight > 0, rows.extra * change, 0)),)
    scores, rounded = rows.extra
    return (rows.X.pull(*of_rows(_bend, scoring, rows._replace(extra=rounded), scores, change)),)


def _powers(rows: Rows) -> Any:
    counted = rows.weight > 0  # Compiled blocks overlap, and weight 0 marks the repeats.
    sizes = abs(rows.extra) * (counted if rows.extra.ndim == 2 else counted[:, None])
    return rows.X.pull(sizes), rows.X.squared().pull(sizes)


_BENDS, _PRODUCT, _POWERS = OfBlock(_scores_and_bends, JOIN), OfBlock(_product), OfBlock(_powers)
