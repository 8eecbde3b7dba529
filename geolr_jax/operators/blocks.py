"""What a solver may ask of the data: products with blocks of rows, and sums over the blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

type Visit[T] = Callable[[Any, Any, Array, T], T]

BLOCK_ROWS = 2048
BLOCK_CELLS = 2**19
FUSED_ROWS, FUSED_CELLS = 256, 2**16  # For a pass that has a core to itself.


def dot(a: Any, b: Any) -> Any:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a @ b
    return jnp.matmul(a, b, precision=_precision())


def inner(a: Any, b: Any) -> Any:
    """Over the last axis. A GPU's `vecdot` would keep only three digits of float32."""
    return np.vecdot(a, b) if isinstance(a, np.ndarray) else (a * b).sum(-1)


def _precision() -> str | None:
    """A GPU keeps three digits of float32 unless asked. Asking a CPU makes X @ w 3× slower."""
    return None if jax.default_backend() == "cpu" else "highest"


class Block(NamedTuple):
    """Some rows, in full. In every product the rows lie on the last axis."""

    cells: Array

    @classmethod
    def of(cls, X: Array, origin: Array) -> "Block":
        centred = X - origin
        return cls(jnp.concatenate([centred, jnp.ones((len(X), 1), centred.dtype)], axis=1))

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
        if pairs_pay_off(weight[..., 0].size, self.cells.shape[1]):
            return by_pairs([(self.cells.T, weight.astype(self.cells.dtype))])
        return dot(self.cells.T * weight[..., None, :].astype(self.cells.dtype), self.cells)

    def squared(self) -> "Block":
        return Block(square(self.cells))

    def take(self, rows: Array) -> "Block":
        return Block(self.cells[rows])

    def astype(self, dtype: DTypeLike) -> "Block":
        return Block(self.cells.astype(dtype))


def pairs_pay_off(count: int, columns: int) -> bool:
    return count > 1 and 2 * count > columns


def by_pairs(parts: Iterable[tuple[Any, Any]]) -> Any:
    """Many Gram matrices as one matrix product, of their weights with the pairs of columns.

    Each part is some rows, as (columns, weights).
    """
    sums: Any = 0
    for columns, weight in parts:
        first, second = np.triu_indices(len(columns))
        most = np.finfo(columns.dtype).max ** 0.5 / 2
        columns = columns.clip(-most, most)  # For the same reason as in `square`.
        flat = weight.reshape(-1, weight.shape[-1])
        sums = sums + dot(flat, (columns[first] * columns[second]).T)
    places = np.zeros((len(columns),) * 2, np.int32)
    places[first, second] = places[second, first] = np.arange(first.size)
    return sums[:, places].reshape(*weight.shape[:-1], *places.shape)


def square(cells: Any) -> Any:
    """Capped, since a row of weight 0 may hold anything, and 0 × ∞ is NaN."""
    squares, most = cells * cells, np.finfo(cells.dtype).max
    if isinstance(squares, np.ndarray):
        return np.minimum(squares, most, out=squares)
    return jnp.minimum(squares, most)


class Matrix(ABC):
    """The matrix [X − origin, 1].

    The origin is a typical row. Subtracting it first keeps the digits of a column such as a
    timestamp, and makes a constant column exactly 0.
    """

    origin: Array
    filled: Array | int  # Rows past these are padding of weight 0.
    block: int = 0  # The most rows in a block, where a CPU's cache does not set that.

    @abstractmethod
    def rows(self, start: Array | int, count: int) -> Block: ...

    def whole(self, n: int) -> Any:
        """All n rows as one block."""
        return self.rows(0, n)

    def blank(self, count: int = 1) -> Block:
        """Rows of zeros, from which to tell the shapes of sums."""
        return Block(jnp.zeros((count, self.origin.size + 1), self.origin.dtype))

    def scan[T](self, visit: Visit[T], carry: T, n: int, combine: Any = jnp.add) -> T:
        """Fold `visit(start, block, own, carry)` over the blocks that are quickest to multiply.

        `own` marks the rows that no other block has. Devices `combine` their results, and `carry`
        starts at what that leaves unchanged.
        """
        return self.scan_in_full(visit, carry, n, combine)

    def scan_in_full[T](
        self,
        visit: Visit[T],
        carry: T,
        n: int,
        combine: Any = jnp.add,
        size: int | None = None,
        part: Any = (0, 1),
    ) -> T:
        """The same over `Block`s of `size` rows, in the i-th of k equal parts."""
        size, (i, k) = size or self.block_rows(n), part

        def step(index: Array | int, carry: T) -> T:
            start = jnp.minimum(index * size, n - size)
            own = start + jnp.arange(size) >= index * size
            return visit(start, self.rows(start, size), own, carry)

        if size == n and isinstance(k, int):
            return step(0, carry)
        blocks = -(-self.filled // size)
        return lax.fori_loop(blocks * i // k, blocks * (i + 1) // k, step, carry)

    def block_rows(self, n: int, fused: int = 0) -> int:
        """So many fit the cache. `fused` counts the planes of a pass that has a core to itself."""
        most = min(BLOCK_ROWS, BLOCK_CELLS / self.origin.size)
        if fused:
            most = min(FUSED_ROWS * (4 if fused == 1 else 1), FUSED_CELLS / self.origin.size)
            most = max(most, 16)
        most = self.block or most
        step = 64 if most >= 64 else 8
        return min(n, step * math.ceil(n / math.ceil(n / most) / step))
