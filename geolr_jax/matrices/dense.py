"""A dense matrix, read in blocks that fit the cache and never rescaled in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from numpy.lib.stride_tricks import as_strided

T = TypeVar("T")

BLOCK_ROWS = 2048
ALIGNMENT = 64  # The CPU backend shares, rather than copies, memory that starts on this boundary.
BORROW_BYTES = 2**25


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    """The matrix [X − origin, 1].

    The origin is a typical row. Subtracting it first keeps the digits of a column such as a
    timestamp, and makes a constant column exactly 0.
    """

    cells: Array  # X, flat and row by row, after `skip` cells that are never read.
    origin: Array
    filled: Array | int  # Rows past these are padding of weight 0.
    skip: int = field(default=0, metadata={"static": True})

    def rows(self, start: Array | int, count: int) -> Array:
        width = self.origin.size
        cells = lax.dynamic_slice_in_dim(self.cells, self.skip + start * width, count * width)
        centred = cells.reshape(count, width) - self.origin
        return jnp.concatenate([centred, jnp.ones((count, 1), centred.dtype)], axis=1)

    def reduce(
        self,
        summarize: Callable[[Array, Array, Array], T],
        initial: T,
        signs: Array,
        weight: Array,
        dtype: DTypeLike,
        combine: Callable[[Array, Array], Array] = jnp.add,
    ) -> T:
        """Combine `summarize(block, signs, weight)`, computed in `dtype`, over all rows."""

        def include(start: Array, block: Array, own: Array, total: T) -> T:
            labels, weights = (
                lax.dynamic_slice_in_dim(x, start, own.size) for x in (signs, weight)
            )
            part = summarize(
                *(x.astype(dtype) for x in (block, labels, jnp.where(own, weights, 0)))
            )
            return jax.tree.map(lambda a, b: combine(a, b.astype(a.dtype)), total, part)

        return self._scan(include, initial, weight.size)

    def map(self, per_row: Callable[[Array], Array], n: int) -> Array:
        """One number for each of the n rows, from `per_row(block)`."""

        def write(start: Array, block: Array, _: Array, values: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(values, per_row(block), start, 0)

        return self._scan(write, jnp.zeros(n, self.origin.dtype), n)

    def _scan(self, visit: Callable[[Array, Array, Array, T], T], carry: T, n: int) -> T:
        size = min(n, 64 * math.ceil(n / math.ceil(n / BLOCK_ROWS) / 64))

        def step(index: Array | int, carry: T) -> T:
            # The last block ends at the last row, and disowns the rows that it shares.
            start = jnp.minimum(index * size, n - size)
            own = start + jnp.arange(size) >= index * size
            return visit(start, self.rows(start, size), own, carry)

        return (
            step(0, carry) if size == n else lax.fori_loop(0, -(-self.filled // size), step, carry)
        )


def typical_row(X: Any, weight: Any) -> Any:
    """Each column's median over a few of the rows that have weight. Takes NumPy or JAX batches."""
    xp, picks = X.__array_namespace__(), 9
    rank = xp.cumsum(weight > 0, axis=-1, dtype=xp.int32)
    wanted = ((xp.arange(picks) + 0.5) / picks * rank[..., -1:]).astype(xp.int32)
    rows = xp.argmax(rank[..., None, :] > wanted[..., None], axis=-1)
    return xp.sort(xp.take_along_axis(X, rows[..., None], axis=-2), axis=-2)[..., picks // 2, :]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that the CPU backend can use without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def from_host(X: np.ndarray, origin: np.ndarray, padded_rows: int) -> Dense:
    """Put X, or a stack of them, on the device. A large one is borrowed rather than copied."""
    *stack, n, d = X.shape
    skip = 0
    if not stack and n == padded_rows and X.nbytes >= BORROW_BYTES and X.flags.c_contiguous:
        # Begin the view at the start of X's first cache line, which lies in the same memory page.
        skip = X.ctypes.data % ALIGNMENT // X.itemsize
        first = as_strided(X, (skip + 1,), (-X.itemsize,), writeable=False)[skip:]
        cells = as_strided(first, (skip + X.size,), (X.itemsize,), writeable=False)
    else:
        padded = aligned_zeros((*stack, padded_rows, d), X.dtype)
        padded[..., :n, :] = X
        cells = padded.reshape(*stack, -1)
    return Dense(jax.device_put(cells), jax.device_put(origin.astype(np.float64)), n, skip)
