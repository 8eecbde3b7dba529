"""Null spaces of the margin matrix, computed on the host for dense and sparse rows alike."""

__lazy_modules__ = ["scipy", "scipy.optimize", "scipy.sparse.linalg"]

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import lsmr

from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators.containers import densely, is_sparse
from geolr_jax.operators.origins import typical_row, typical_sparse_row
from geolr_jax.operators.sparse import shifted
from geolr_jax.problems.scaling import ROUNDING
from geolr_jax.solvers.models import probe

SMALL = 1024  # Up to this many coordinates, the Gram matrix is diagonalised.
MOST_COLLINEAR = 256  # The most collinear columns searched for a sparse separating direction.
NULL = 1e-13  # An eigenvalue below this share of the largest counts as 0.
NEGLIGIBLE = 1e-7  # An entry below this share of a direction's largest counts as 0.
SLACK = 1e-8  # A margin's change below this share of its terms is rounding error.


@dataclass(frozen=True)
class Margins:
    """The matrix A that maps a direction to margins: one for each row and each other class.

    A direction has the shape (planes, columns of Z). With one plane, class 0's score is 0.
    """

    Z: Any  # [X − origin, 1], with columns divided by `sizes`, and rows by any positive factors.
    origin: np.ndarray
    sizes: np.ndarray
    row: np.ndarray
    own: np.ndarray
    rival: np.ndarray
    movable: np.ndarray  # Marks the entries of a direction that may be nonzero.

    @classmethod
    def of(cls, data: Dataset, fit_intercept: bool, movable: np.ndarray) -> "Margins":
        """The margin matrix of one sample, all of whose rows must have positive weight."""
        X, origin = data.features.values, np.zeros(movable.shape[1] - 1)
        if fit_intercept:
            origin += (typical_sparse_row if is_sparse(X) else typical_row)(X, data.weight[0])
        Z = shifted(X, origin) if is_sparse(X) else np.column_stack([X - origin, np.ones(len(X))])
        varies = np.sqrt((Z**2).mean(axis=0)) > ROUNDING * np.finfo(float).eps * abs(
            np.append(origin, 0)
        )
        is_rival = data.labels[:, None] != np.arange(data.classes.size)
        row, rival = np.nonzero(is_rival & (data.present | (data.planes == 1)))
        margins = np.array([row, data.labels[row], rival])
        if data.targets is not None:  # A rival with a share would like to be ahead too.
            margins = np.hstack([margins, margins[[0, 2, 1]][:, data.targets[rival, row] > 0]])
        row, own, rival = margins
        return cls(Z, origin, np.ones(movable.shape[1]), row, own, rival, movable & varies)

    def equilibrated(self, typical: Any = slice(None)) -> "Margins":
        """A copy whose columns have equal size over the `typical` margins, and rows length 1."""
        squares, counts = self.Z**2, np.bincount(self.row[typical], minlength=self.Z.shape[0])
        sizes, overall = (np.sqrt(c @ squares / max(c.sum(), 1)) for c in (counts, 0 * counts + 1))
        sizes = np.where(sizes > 0, sizes, np.where(overall > 0, overall, 1))
        lengths = np.sqrt(squares @ (self.movable.any(axis=0) / sizes**2))
        del squares
        Z = self.Z * (1 / sizes)
        Z = Z * (1 / np.where(lengths > 0, lengths, 1))[:, None]
        return replace(self, Z=Z.tocsr() if is_sparse(Z) else Z, sizes=sizes)

    def leads(self, scores: np.ndarray, sign: int = -1) -> np.ndarray:
        """Each margin, from scores of the shape (rows, planes)."""
        if scores.shape[1] == 1:
            return scores[self.row, 0] * np.where(self.own == 1, 1, sign)
        return scores[self.row, self.own] + sign * scores[self.row, self.rival]

    def signs(self, way: np.ndarray) -> np.ndarray:
        """For each margin, +1, 0 or −1 as it rises, stays or falls along this direction."""
        gains, terms = self.leads(self.Z @ way.T), self.leads(abs(self.Z) @ abs(way).T, sign=1)
        return np.sign(gains) * (np.abs(gains) > SLACK * terms)

    def rows(self, chosen: np.ndarray) -> Any:
        """These rows of A, in the movable coordinates."""
        Z, own, rival = self.Z[self.row[chosen]], self.own[chosen], self.rival[chosen]
        if len(self.movable) == 1:
            A = Z[:, self.movable[0]] * (2.0 * own - 1)[:, None]
            return A.tocsr() if is_sparse(A) else A
        Z, planes = sparse.csr_array(Z), enumerate(self.movable)
        parts = [sparse.diags_array(1.0 * (own == k) - (rival == k)) @ Z[:, m] for k, m in planes]
        return sparse.hstack(parts, format="csr")

    def null_parts(self, fixed: np.ndarray, *ways: np.ndarray) -> tuple[np.ndarray, ...]:
        """Project each direction, and then a generic probe, onto the fixed margins' null space.

        The last result marks a subset of the fixed margins that has the same null space. Only that
        subset enters the linear algebra.
        """
        size, rng = self.movable.sum(), np.random.default_rng(0)
        vectors = np.array([*(way[self.movable] for way in ways), probe(size)])
        parts, chosen = np.zeros((len(vectors), *self.movable.shape)), np.zeros_like(fixed)
        wanting = np.flatnonzero(fixed)
        while True:
            chosen[rng.permutation(wanting)[: max(8 * size, 1000, chosen.sum())]] = True
            parts[:, self.movable] = null_parts(self.rows(chosen), vectors)
            wanting = np.flatnonzero(fixed & ~chosen & (self.signs(parts[-1]) != 0))
            if not wanting.size:
                return *parts, chosen

    def null_space(self) -> np.ndarray:
        """Rows that span the changes to one plane which change no score."""
        ones, movable = np.ones(self.Z.shape[0], bool), self.movable.all(axis=0)
        rows = np.arange(ones.size)
        scores = replace(self, row=rows, own=ones, rival=~ones, movable=movable[None])
        if not (movable.any() and (collinear := np.flatnonzero(scores.null_parts(ones)[0])).size):
            return np.zeros((0, movable.size))
        axes = 1.0 * (collinear[:MOST_COLLINEAR, None, None] == np.arange(movable.size))
        return np.concatenate(scores.null_parts(ones, *axes)[:-2])


def sparsest(ways: np.ndarray, null: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Each of the `ways`, moved along the rows of `null` to its least Σ spread · |part|.

    Among collinear columns many directions move the margins alike. If one of those uses a single
    column, it has the least such sum, by the triangle inequality.
    """
    if not (shared := null.any(axis=0)).any():
        return ways
    _, sizes, axes = np.linalg.svd(null[:, shared], full_matrices=False)
    basis, eye = axes[sizes > NEGLIGIBLE * sizes[0]].T, sparse.eye_array(shared.sum())
    costs, ways = np.append(np.zeros(basis.shape[1]), np.tile(spreads[shared], 2)), ways.copy()
    ends = [(None, None)] * basis.shape[1] + [(0, None)] * (2 * len(basis))
    parts = sparse.hstack([-basis, eye, -eye])  # way + basis · t = its positive part − its negative
    for way in (way for way in ways if way[shared].any()):
        size = np.abs(way[shared]).max()
        if (found := linprog(costs, A_eq=parts, b_eq=way[shared] / size, bounds=ends)).success:
            way[shared] += size * basis @ found.x[: basis.shape[1]]
    return ways


def null_parts(A: Any, vectors: np.ndarray) -> np.ndarray:
    """Project each vector onto the null space of A. Rounding errors become exact zeros."""
    if A.shape[1] <= SMALL:
        return null_parts_of_gram(densely(A.T @ A), vectors)
    tight = {"atol": 1e-15, "btol": 1e-15, "conlim": 0, "maxiter": 4 * min(A.shape) + 1}
    return _cleaned(np.array([v - lsmr(A, A @ v, **tight)[0] for v in vectors]), vectors)


def null_parts_of_gram(gram: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    values, basis = np.linalg.eigh(gram)
    null = basis[:, values <= NULL * values[-1]]
    return _cleaned(vectors @ null @ null.T, vectors)


def _cleaned(parts: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    floor = NEGLIGIBLE * np.abs(parts).max(axis=1) + 1e-9 * np.abs(vectors).max(axis=1)
    return np.where(np.abs(parts) > floor[:, None], parts, 0)
