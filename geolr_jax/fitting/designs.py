"""One sample's rows on the host, in coordinates θ in which their columns are orthonormal.

Planes here are γ: the weights, and then the score at the origin, which is a typical row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.fitting.features import is_sparse
from geolr_jax.fitting.spans import NEGLIGIBLE, NULL
from geolr_jax.geometry import Plane
from geolr_jax.matrices.host import DenseBlock, SparseBlock
from geolr_jax.matrices.origins import typical_row, typical_sparse_row
from geolr_jax.matrices.sparse import shifted

MOST_WEIGHTS = 4096


@dataclass(frozen=True)
class Design:
    block: DenseBlock | SparseBlock  # A dense one is held in θ, which keeps all its digits.
    origin: np.ndarray
    basis: np.ndarray  # (d + 1, rank): γ = basis @ θ.
    null: np.ndarray  # (d + 1, rest): the directions of γ that move no score.
    log_volume: float  # The log-determinant of a Gram matrix in γ, less that in θ.

    @classmethod
    def of(cls, X: Any, movable: np.ndarray) -> "Design":
        """`movable` marks the weights, and last the intercept, that may change."""
        ones, origin = np.ones(X.shape[0]), np.zeros(X.shape[1])
        if movable[-1]:
            origin += (typical_sparse_row if is_sparse(X) else typical_row)(X, ones)
        block = block_of(X, origin)
        gram = block.gram(ones[None])[0][np.ix_(movable, movable)]
        sizes = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        kept = values > NULL * values.max(initial=0)
        vectors[np.ix_(np.linalg.norm(vectors[:, ~kept], axis=1) < NEGLIGIBLE, ~kept)] = 0
        directions = np.zeros((movable.size, values.size))
        directions[movable] = vectors / sizes[:, None]
        basis = directions[:, kept] / np.sqrt(values[kept])
        if isinstance(block, DenseBlock):
            block = DenseBlock(basis.T @ block.columns)
        volume = np.log(values[kept]).sum() + 2 * np.log(sizes).sum()
        return cls(block, origin, basis, directions[:, ~kept], volume)

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    def times(self, theta: np.ndarray) -> np.ndarray:
        return self.block.times(theta if self._is_dense else theta @ self.basis.T)

    def pull(self, values: np.ndarray) -> np.ndarray:
        return self._in_theta(self.block.pull(values))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Σ weight ⊗ z zᵀ, of symmetric weights of the shape (planes, planes, rows)."""
        planes = len(weights)
        grams = np.empty((planes, planes, self.rank, self.rank))
        upper = np.triu_indices(planes)
        half = self._in_theta(self._in_theta(self.block.gram(weights[upper])).mT)
        grams[upper] = grams[upper[::-1]] = half
        return grams.swapaxes(1, 2).reshape(planes * self.rank, -1)

    def pull_by_group(self, values: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """`pull` of one plane's values over each group's rows."""
        from scipy import sparse

        groups = sparse.csr_array((values, (ids, np.arange(ids.size))))
        if isinstance(self.block, DenseBlock):
            return groups @ self.block.columns.T
        return groups @ self.block.cells @ self.basis[:-1] + np.outer(groups.sum(1), self.basis[-1])

    def gamma(self, plane: Plane) -> np.ndarray:
        """(planes, d + 1)"""
        w = np.atleast_2d(plane.w)
        return np.column_stack([w, plane.b + w @ self.origin])

    def plane(self, gamma: np.ndarray) -> Plane:
        return Plane(gamma[..., :-1], gamma[..., -1] - gamma[..., :-1] @ self.origin)

    @property
    def _is_dense(self) -> bool:
        return isinstance(self.block, DenseBlock)

    def _in_theta(self, sums: np.ndarray) -> np.ndarray:
        return sums if self._is_dense else sums @ self.basis


def block_of(X: Any, origin: np.ndarray) -> DenseBlock | SparseBlock:
    """[X − origin, 1]"""
    return SparseBlock(shifted(X, origin)[:, :-1]) if is_sparse(X) else DenseBlock.of(X, origin)


def require_room(weights: int, purpose: str) -> None:
    if weights > MOST_WEIGHTS:
        raise ValueError(f"{purpose} takes up to {MOST_WEIGHTS:,} weights, not {weights:,}.")
