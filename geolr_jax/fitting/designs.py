"""One sample's rows on the host, in coordinates θ in which their columns are orthonormal.

Planes here are γ: the weights, and then the score at the origin, which is a typical row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.diagnostics.null_spaces import NEGLIGIBLE, NULL
from geolr_jax.geometry import Plane
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.origins import typical_row, typical_sparse_row
from geolr_jax.operators.row_blocks import RowBlocks

ILL_CONDITIONED = 1e-4  # The scaled Gram matrix's least eigenvalue over its largest.


@dataclass(frozen=True)
class Design:
    plain: RowBlocks
    orthonormal: RowBlocks | None  # Held as well where sums in γ would lose digits.
    origin: np.ndarray
    basis: np.ndarray  # (d + 1, rank): γ = basis @ θ.
    null: np.ndarray  # (d + 1, rest): the directions of γ that move no score.
    sizes: np.ndarray  # The columns' norms.
    log_volume: float  # The log-determinant of a Gram matrix in γ, less that in θ.

    @classmethod
    def of(cls, X: Any, movable: np.ndarray) -> "Design":
        """`movable` marks the weights, and last the intercept, that may change."""
        ones, origin = np.ones(X.shape[0]), np.zeros(X.shape[1])
        if movable[-1]:
            origin += (typical_sparse_row if is_sparse(X) else typical_row)(X, ones)
        plain = RowBlocks.of(X, origin)
        gram = plain.gram(ones[None])[0][np.ix_(movable, movable)]
        sizes = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        kept = values > NULL * values.max(initial=0)
        vectors[np.ix_(np.linalg.norm(vectors[:, ~kept], axis=1) < NEGLIGIBLE, ~kept)] = 0
        directions = np.zeros((movable.size, values.size))
        directions[movable] = vectors / sizes[:, None]
        basis = directions[:, kept] / np.sqrt(values[kept])
        loses_digits = plain.is_dense and np.any(
            values[kept] < ILL_CONDITIONED * values.max(initial=0)
        )
        orthonormal = plain.transformed(basis) if loses_digits else None
        lengths = np.zeros(movable.size)
        lengths[movable] = sizes
        volume = np.log(values[kept]).sum() + 2 * np.log(sizes).sum()
        return cls(plain, orthonormal, origin, basis, directions[:, ~kept], lengths, volume)

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    def times(self, theta: np.ndarray) -> np.ndarray:
        return self._blocks.times(theta if self.orthonormal else theta @ self.basis.T)

    def pull(self, values: np.ndarray) -> np.ndarray:
        return self._in_theta(self._blocks.pull(values))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Σ weight ⊗ z zᵀ, of symmetric weights of the shape (planes, planes, rows)."""
        planes = len(weights)
        grams = np.empty((planes, planes, self.rank, self.rank))
        upper = np.triu_indices(planes)
        half = self._in_theta(self._in_theta(self._blocks.gram(weights[upper])).mT)
        grams[upper] = grams[upper[::-1]] = half
        return grams.swapaxes(1, 2).reshape(planes * self.rank, -1)

    def pull_by_group(self, values: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """`pull` of one plane's values over each group's rows."""
        return self._in_theta(self._blocks.pull_by_group(values, ids))

    def gamma(self, plane: Plane) -> np.ndarray:
        """The plane as γ, of the shape (planes, d + 1)."""
        w = np.atleast_2d(plane.w)
        return np.column_stack([w, plane.b + w @ self.origin])

    def determined(self, gamma: np.ndarray) -> np.ndarray:
        """γ without its part along `null`, where rounding could let a huge weight move scores."""
        return gamma - (gamma * self.sizes**2) @ self.null @ self.null.T

    def plane(self, gamma: np.ndarray) -> Plane:
        return Plane(gamma[..., :-1], gamma[..., -1] - gamma[..., :-1] @ self.origin)

    @property
    def _blocks(self) -> RowBlocks:
        return self.orthonormal or self.plain

    def _in_theta(self, sums: np.ndarray) -> np.ndarray:
        return sums if self.orthonormal else sums @ self.basis
