"""[X − origin, 1] on the host, cut into blocks that stay in the cache and share the cores."""

__lazy_modules__ = ["scipy.sparse"]

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from geolr_jax.operators import sparse
from geolr_jax.operators.host import CACHED_CELLS, DenseBlock, SparseBlock
from geolr_jax.threads import in_threads, single_threaded_blas


@dataclass(frozen=True)
class RowBlocks:
    """The matrix as blocks of rows. In every product, the rows lie on the last axis."""

    blocks: list[Any]
    rows: list[slice]

    @classmethod
    def of(cls, X: Any, origin: np.ndarray) -> "RowBlocks":
        n, d = X.shape
        if not isinstance(X, np.ndarray):
            return cls([SparseBlock(sparse.less(X, origin))], [slice(0, n)])
        count = max(1, min(X.size // CACHED_CELLS, n // (4 * d + 1)))
        rows = [slice(*ends) for ends in pairwise(n * np.arange(count + 1) // count)]
        return cls(in_threads(lambda own: DenseBlock.of(X[own], origin), rows), rows)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.blocks[0], DenseBlock)

    def transformed(self, basis: np.ndarray) -> "RowBlocks":
        """The matrix times `basis`. X must be dense."""
        return RowBlocks(
            self._each(lambda block, _: DenseBlock(basis.T @ block.columns)), self.rows
        )

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        return np.concatenate(self._each(lambda block, _: block.times(coefficients)), axis=-1)

    def pull(self, values: np.ndarray) -> np.ndarray:
        return np.sum(self._each(lambda block, own: block.pull(values[..., own])), axis=0)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return reduce(np.add, self._each(lambda block, own: block.gram(weights[..., own])))

    def pull_by_group(self, values: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """`pull` over each group's rows: (groups, columns)."""
        first = self.blocks[0]
        if not self.is_dense:
            groups = csr_array((values, (ids, np.arange(ids.size))))
            return np.column_stack([(groups @ first.cells).toarray(), groups.sum(axis=1)])
        sums = np.zeros((ids.max() + 1, len(first.columns)))
        for block, own in zip(self.blocks, self.rows, strict=True):
            present, places = np.unique(ids[own], return_inverse=True)
            sums[present] += (
                csr_array((values[own], (places, np.arange(places.size)))) @ block.columns.T
            )
        return sums

    def _each(self, function: Callable[[Any, slice], Any]) -> list[Any]:
        if len(self.blocks) == 1:
            return [function(self.blocks[0], self.rows[0])]
        with single_threaded_blas():
            return in_threads(
                lambda pair: function(*pair), list(zip(self.blocks, self.rows, strict=True))
            )
