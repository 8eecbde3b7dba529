"""Blocks of rows that NumPy and SciPy multiply. They may have any shape, and compile nothing.

As with `Block`, a block is [X − origin, 1], and in every product the rows lie on the last axis.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geolr_jax.operators.blocks import by_pairs, pairs_pay_off, square

CACHED_CELLS = 2**18


@dataclass(frozen=True)
class DenseBlock:
    columns: np.ndarray  # (p, rows), or one such for each member.

    @classmethod
    def of(cls, X: np.ndarray, origin: np.ndarray) -> "DenseBlock":
        *stack, n, d = X.shape
        columns = np.empty((*stack, d + 1, n))
        columns[..., :d, :], columns[..., d, :] = X.mT, 1
        columns[..., :d, :] -= origin[..., None]
        return cls(columns)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        return (self._as_matrix(coefficients) @ self.columns).reshape(*coefficients.shape[:-1], -1)

    def pull(self, values: np.ndarray) -> np.ndarray:
        return (self._as_matrix(values) @ self.columns.mT).reshape(*values.shape[:-1], -1)

    def gram(self, weight: np.ndarray) -> np.ndarray:
        columns, weights = self.columns, self._as_matrix(weight)
        shape = (*weight.shape[:-1], columns.shape[-2], columns.shape[-2])
        if columns.ndim == 2 and pairs_pay_off(len(weights), len(columns)):
            step = max(32, 8 * CACHED_CELLS // len(columns) ** 2)
            parts = (np.s_[..., at : at + step] for at in range(0, columns.shape[1], step))
            return by_pairs((columns[part], weight[part]) for part in parts)
        if columns.ndim == 2 and 0 < 4 * (used := weights.any(axis=0)).sum() < used.size:
            columns, weights = columns[:, used], weights[:, used]  # Few rows curve under a hinge.
        if columns.ndim == 3 or len(columns) < 32 or weights.min() < 0:
            scaled = columns[..., None, :, :] * weights[..., None, :]
            return (self._as_matrix(scaled) @ columns.mT).reshape(shape)
        # NumPy sees that such a product is symmetric, and computes half.
        roots = (columns * root for root in np.sqrt(weights))
        return np.array([root @ root.T for root in roots]).reshape(shape)

    def squared(self) -> "DenseBlock":
        return DenseBlock(square(self.columns))

    def of_members(self, members: Any) -> "DenseBlock":
        return self if self.columns.ndim == 2 else DenseBlock(self.columns[members])

    @cached_property
    def in_float32(self) -> "DenseBlock":
        return DenseBlock(self.columns.astype(np.float32))

    def _as_matrix(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(self.columns.dtype, copy=False)
        return vectors.reshape(*self.columns.shape[:-2], -1, vectors.shape[-1])


@dataclass(frozen=True)
class SparseBlock:
    cells: Any  # X − origin, as a SciPy CSR array. The column of ones is implied.

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        flat = coefficients.reshape(-1, coefficients.shape[-1])
        scores = np.add((self.cells @ flat[:, :-1].T).T, flat[:, -1:], order="C")
        return scores.reshape(*coefficients.shape[:-1], -1)

    def pull(self, values: np.ndarray) -> np.ndarray:
        flat = values.reshape(-1, values.shape[-1])
        sums = np.concatenate([(self._transposed @ flat.T).T, flat.sum(1, keepdims=True)], axis=1)
        return sums.reshape(*values.shape[:-1], -1)

    def gram(self, weight: np.ndarray) -> np.ndarray:
        p, lengths = self.cells.shape[1] + 1, np.diff(self.cells.indptr)
        grams = np.empty((*weight.shape[:-1], p, p))
        for place in np.ndindex(weight.shape[:-1]):
            scaled = self._with_values(self.cells.data * weight[place].repeat(lengths))
            grams[place][:-1, :-1] = (self._by_column @ scaled.cells).toarray()
        grams[..., -1, :] = grams[..., -1] = self.pull(weight)
        return grams

    def squared(self) -> "SparseBlock":
        return self._with_values(square(self.cells.data))

    def of_members(self, members: Any) -> "SparseBlock":
        return self

    @property
    def in_float32(self) -> "SparseBlock":
        """Its products wait for indices and gathers, so float32 would gain little."""
        return self

    @cached_property
    def _transposed(self) -> Any:
        return self.cells.T

    @cached_property
    def _by_column(self) -> Any:
        return self._transposed.tocsr()

    def _with_values(self, values: np.ndarray) -> "SparseBlock":
        cells = self.cells
        return SparseBlock(type(cells)((values, cells.indices, cells.indptr), cells.shape))
