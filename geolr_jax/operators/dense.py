"""A dense matrix, read in blocks that fit the cache and never rescaled in memory."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from numpy.lib.stride_tricks import as_strided

from geolr_jax.operators.blocks import Block, Matrix
from geolr_jax.threads import WORKERS, in_threads

ALIGNMENT = 64  # The CPU backend shares, rather than copies, memory that starts on this boundary.
BORROW_BYTES = 2**23


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Matrix):
    cells: Array  # X itself, or X flattened after `skip` entries that are never read.
    origin: Array
    filled: Array | int
    skip: int = field(default=0, metadata={"static": True})
    by_column: bool = field(default=False, metadata={"static": True})
    block: int = field(default=0, metadata={"static": True})

    def rows(self, start: Array | int, count: int) -> Block:
        width = self.origin.size
        if self.cells.ndim == 2:
            cells = lax.dynamic_slice_in_dim(self.cells, start, count)
        elif self.by_column:
            firsts = self.skip + start + (self.cells.size - self.skip) // width * jnp.arange(width)
            cells = jax.vmap(lambda first: lax.dynamic_slice_in_dim(self.cells, first, count))(
                firsts
            ).T
        else:
            cells = lax.dynamic_slice_in_dim(self.cells, self.skip + start * width, count * width)
        return Block.of(cells.reshape(count, width), self.origin)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that the CPU backend can use without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def halved(X: np.ndarray, origin: np.ndarray) -> Dense:
    """X − origin as a float32 matrix. The subtraction comes before the rounding."""
    cells, edges = (
        aligned_zeros(X.shape, np.float32),
        np.linspace(0, len(X), WORKERS + 1, dtype=int),
    )
    parts = [np.s_[start:end] for start, end in pairwise(edges)]
    in_threads(lambda part: np.subtract(X[part], origin, out=cells[part]), parts)
    return Dense(jax.device_put(cells.ravel()), jax.device_put(np.zeros_like(cells[0])), len(X))


def of_host(X: np.ndarray, origin: np.ndarray, padded_rows: int) -> Dense:
    """X, or a stack of them, laid out so that the CPU backend need not copy a large one."""
    *stack, n, d = X.shape
    skip, by_column = 0, False
    if not stack and n == padded_rows and X.nbytes >= BORROW_BYTES and X.flags.forc:
        by_column = not X.flags.c_contiguous
        # Begin the view at the start of X's first cache line, which lies in the same memory page.
        skip = X.ctypes.data % ALIGNMENT // X.itemsize
        first = as_strided(X, (skip + 1,), (-X.itemsize,), writeable=False)[skip:]
        cells = as_strided(first, (skip + X.size,), (X.itemsize,), writeable=False)
    else:
        padded = aligned_zeros((*stack, padded_rows, d), X.dtype)
        padded[..., :n, :] = X
        cells = padded.reshape(*stack, -1)
    return Dense(cells, origin, n, skip, by_column)  # type: ignore[arg-type]
