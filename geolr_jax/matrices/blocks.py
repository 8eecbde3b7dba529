"""What a solver may ask of the data: products with blocks of rows, and sums over the blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

T = TypeVar("T")

BLOCK_ROWS = 2048
BLOCK_CELLS = 2**19


def dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=_precision())


def _precision() -> str | None:
    """A GPU keeps three digits of float32 unless asked. Asking a CPU makes X @ w 3× slower."""
    return None if jax.default_backend() == "cpu" else "highest"


class Block(NamedTuple):
    """Some rows, in full. In every product the rows lie on the last axis."""

    cells: Array

    def times(self, coefficients: Array) -> Array:
        # In this order a batch of fits makes one matrix product, with a row of scores for each.
        contracted = (((coefficients.ndim - 1,), (1,)), ((), ()))
        return lax.dot_general(
            coefficients.astype(self.cells.dtype), self.cells, contracted, _precision()
        )

    def pull(self, values: Array) -> Array:
        """Xᵀ @ values"""
        return dot(values.astype(self.cells.dtype), self.cells)

    def gram(self, weight: Array) -> Array:
        """Xᵀ diag(weight) X"""
        return dot(self.cells.T * weight[..., None, :].astype(self.cells.dtype), self.cells)

    def squared(self) -> "Block":
        return Block(square(self.cells))

    def take(self, rows: Array) -> "Block":
        return Block(self.cells[rows])

    def astype(self, dtype: DTypeLike) -> "Block":
        return Block(self.cells.astype(dtype))


def square(cells: Array) -> Array:
    """Capped, since a row of weight 0 may hold anything, and 0 × ∞ is NaN."""
    return jnp.minimum(cells**2, jnp.finfo(cells.dtype).max)


class Matrix(ABC):
    """The matrix [X − origin, 1].

    The origin is a typical row. Subtracting it first keeps the digits of a column such as a
    timestamp, and makes a constant column exactly 0.
    """

    origin: Array
    filled: Array | int  # Rows past these are padding of weight 0.

    @abstractmethod
    def rows(self, start: Array | int, count: int) -> Block: ...

    def whole(self, n: int) -> Any:
        """All n rows as one block."""
        return self.rows(0, n)

    def scan(self, visit: Callable[[Any, Any, Array, T], T], carry: T, n: int) -> T:
        """Fold `visit(start, block, own, carry)` over the blocks that are quickest to multiply.

        `own` marks the rows that no earlier block had.
        """
        return self.scan_in_full(visit, carry, n)

    def scan_in_full(self, visit: Callable[[Any, Block, Array, T], T], carry: T, n: int) -> T:
        """The same over `Block`s that fit the cache."""
        most = min(BLOCK_ROWS, BLOCK_CELLS / self.origin.size)
        size = min(n, 64 * math.ceil(n / math.ceil(n / most) / 64))

        def step(index: Array | int, carry: T) -> T:
            start = jnp.minimum(index * size, n - size)
            own = start + jnp.arange(size) >= index * size
            return visit(start, self.rows(start, size), own, carry)

        return (
            step(0, carry) if size == n else lax.fori_loop(0, -(-self.filled // size), step, carry)
        )
