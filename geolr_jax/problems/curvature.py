"""A batch of Hessians that need never be formed."""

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
        """Of the mean loss alone. Each product costs a pass over the rows."""
        scores, bends = oracle.read(_BENDS, oracle.scoring, oracle.coefficients(theta))
        if oracle.scaling.planes == 1:
            return cls.weighted(oracle, bends)
        return cls(Partial(_by_pass, oracle, scores), _diagonal(oracle, bends))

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


def _by_pass(oracle: Oracle, row_data: Any, vectors: Any) -> Any:
    def times(vectors: Any) -> Any:
        each = oracle.scoring.loss, oracle.scaling.coefficients(vectors)
        (sums,) = oracle.read(_PRODUCT, *each, row_data=row_data)
        return oracle.scaling.pull_back(sums) / oracle.total[:, None]

    if vectors.ndim == 2:
        return times(vectors)
    if isinstance(vectors, np.ndarray):
        return np.stack([*map(times, vectors)])
    return jax.vmap(times)(vectors)


def _diagonal(oracle: Oracle, bends: Any) -> Any:
    sums, squares = oracle.read(_POWERS, row_data=bends)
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


def _product(rows: Rows, loss: Any, coefficients: Any) -> Any:
    """`row_data` holds the rows' curvatures, or their scores if there are too many of those."""
    change = rows.X.times(coefficients)
    if change.ndim == 2:
        xp = change.__array_namespace__()
        return (rows.X.pull(xp.where(rows.weight > 0, rows.row_data * change, 0)),)
    return (rows.X.pull(*of_rows(_bend, Scoring(loss), rows, rows.row_data, change)),)


def _powers(rows: Rows) -> Any:
    counted = rows.weight > 0  # Compiled blocks overlap, and weight 0 marks the repeats.
    sizes = abs(rows.row_data) * (counted if rows.row_data.ndim == 2 else counted[:, None])
    return rows.X.pull(sizes), rows.X.squared().pull(sizes)


_BENDS, _PRODUCT, _POWERS = OfBlock(_scores_and_bends, JOIN), OfBlock(_product), OfBlock(_powers)
