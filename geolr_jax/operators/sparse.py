"""A sparse matrix, stored once by rows and once by columns, so that both products only gather."""

__lazy_modules__ = ["scipy"]

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from scipy import sparse

from geolr_jax.operators.blocks import Block, Matrix, Visit, square

PACKET = 8  # Entries. Summing them unrolled cuts the slow scatter-adds to an eighth.
FEWEST_PACKETS = 2**10


def _gather(coefficients: Array, places: Array) -> Array:
    return coefficients.at[..., places].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packets:
    """The stored entries of each line (a row or a column), in zero-padded packets of one size."""

    values: Array  # (packets, PACKET)
    places: Array  # (packets, PACKET): each entry's index within its line.
    line: Array  # (packets,)
    first: Array  # (lines + 1,): where each line's packets begin.

    def times(self, vector: Array) -> Array:
        vector = jax.lax.optimization_barrier(vector.astype(self.values.dtype))
        sums = sum(self.values[:, k] * _gather(vector, self.places[:, k]) for k in range(PACKET))
        zero = jnp.zeros((*vector.shape[:-1], self.first.size - 1), vector.dtype)
        return zero.at[..., self.line].add(sums, indices_are_sorted=True, mode="promise_in_bounds")


class Picked(NamedTuple):
    """A few rows, each padded to the length of the longest."""

    values: Array
    places: Array

    def times(self, coefficients: Array) -> Array:
        return jnp.sum(self.values * _gather(coefficients, self.places), axis=-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse(Matrix):
    """A sparse matrix that acts as one block. Only Gram matrices take a few rows at a time."""

    by_row: Packets
    by_column: Packets
    origin: Array
    filled: Array | int
    longest: int = field(metadata={"static": True})  # No row has more packets.

    def times(self, coefficients: Array) -> Array:
        return self.by_row.times(coefficients)

    def pull(self, values: Array) -> Array:
        return self.by_column.times(values)

    def squared(self) -> "Sparse":
        return self._with_values(square)

    def astype(self, dtype: DTypeLike) -> "Sparse":
        return self._with_values(lambda values: values.astype(dtype))

    def _with_values(self, change: Callable[[Array], Array]) -> "Sparse":
        by_row, by_column = (
            replace(part, values=change(part.values)) for part in (self.by_row, self.by_column)
        )
        return replace(self, by_row=by_row, by_column=by_column)

    def take(self, rows: Array) -> Picked:
        packets = self.by_row.first[rows, None] + jnp.arange(self.longest)
        inside = packets < self.by_row.first[rows + 1, None]
        values = jnp.where(inside[..., None], self.by_row.values[packets], 0)
        return Picked(*(x.reshape(rows.size, -1) for x in (values, self.by_row.places[packets])))

    def rows(self, start: Array | int, count: int) -> Block:
        picked = self.take(start + jnp.arange(count))
        zero = jnp.zeros((count, self.origin.size + 1), picked.values.dtype)
        return Block(zero.at[jnp.arange(count)[:, None], picked.places].add(picked.values))

    def whole(self, n: int) -> "Sparse":
        return self

    def scan[T](self, visit: Visit[T], carry: T, n: int, combine: Any = jnp.add) -> T:
        return visit(0, self, jnp.ones(n, bool), carry)


def less(X: Any, origin: np.ndarray) -> Any:
    """X − origin, as a SciPy array. The origin is nonzero only in nearly dense columns."""
    if not origin.any():
        return X
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None])


def shifted(X: Any, origin: np.ndarray) -> Any:
    """[X − origin, 1]"""
    return sparse.hstack([less(X, origin), sparse.csr_array(np.ones((X.shape[0], 1)))], "csr")


def stretch(X: Any, start: int, end: int) -> Any:
    """The rows from `start` to `end` of a CSR array, without the slow copy that slicing makes."""
    if end - start == X.shape[0]:
        return X
    ends = X.indptr[start : end + 1]
    cells = np.s_[ends[0] : ends[-1]]
    return type(X)((X.data[cells], X.indices[cells], ends - ends[0]), (end - start, X.shape[1]))


def packed(X: Any, origin: np.ndarray, padded_rows: int, room: Any = None) -> Sparse:
    """[X − origin, 1] as a `Sparse` matrix.

    `room` holds the most entries in all and in one row. Matrices with the same `room` get arrays of
    the same shapes.
    """
    rows, n = shifted(X, origin), X.shape[0]
    rows.resize((padded_rows, rows.shape[1]))
    least = [0 if room is None else (room[0] + n) // PACKET + lines for lines in rows.shape]
    by_row, by_column = _packets(rows, least[0]), _packets(rows.tocsc(), least[1])
    longest = np.diff(by_row.first).max() if room is None else room[1] // PACKET + 1
    longest = min(4 ** math.ceil(math.log(longest, 4)), math.ceil(rows.shape[1] / PACKET))
    return Sparse(by_row, by_column, origin, n, longest)  # type: ignore[arg-type]


def _packets(lines: Any, least: int) -> Packets:
    lengths = np.diff(lines.indptr)
    counts = -(-lengths // PACKET)
    first = np.append(0, np.cumsum(counts))
    size = _bucket(max(int(first[-1]), least))
    slots = np.arange(lines.nnz) + np.repeat(first[:-1] * PACKET - lines.indptr[:-1], lengths)
    values, places = np.zeros((size, PACKET)), np.zeros((size, PACKET), np.int32)
    values.ravel()[slots], places.ravel()[slots] = lines.data, lines.indices
    line = np.pad(np.repeat(np.arange(counts.size), counts), (0, size - first[-1]), "edge")
    return Packets(values, places, line.astype(np.int32), first.astype(np.int32))  # type: ignore[arg-type]


def _bucket(count: int) -> int:
    """Round a count up to one of a few sizes, so that few programs are compiled.

    A large count grows by at most an eighth.
    """
    step = 2 ** (count.bit_length() - 4 * (count > 2**16))
    return max(FEWEST_PACKETS, -(-count // step) * step)
