"""A column that waits in a temporary file."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from geolr_jax.matrices.remote import cut

PIECE = 2**20  # Values.


class Stored:
    """Indexing gives a NumPy array. The file is private, and goes when this object does."""

    def __init__(self, dtype: DTypeLike, pieces: Iterable[np.ndarray] = ()) -> None:
        handle, self.path = tempfile.mkstemp(prefix="geolr")
        os.close(handle)
        weakref.finalize(self, os.unlink, self.path)
        self.dtype, self.size, self.values_read = np.dtype(dtype), 0, 0
        for piece in pieces:
            self.append(piece)

    def append(self, values: np.ndarray) -> None:
        with open(self.path, "ab") as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)
        self.size += values.size

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(self.size)
            count = max(0, stop - start)
            self.values_read += count
            return np.fromfile(self.path, self.dtype, count, offset=start * self.dtype.itemsize)
        if np.ndim(rows) == 1 and (rows := np.asarray(rows)).dtype.kind in "iu" and rows.size:
            rows = np.where(rows < 0, rows + self.size, rows)
            return self[rows.min() : rows.max() + 1][rows - rows.min()]
        return self[:][rows]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> Any:
        raise TypeError("Streamed rows cannot be pickled or copied. Read the file again.")


def pieces(values: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of rows and their values: one for an array, and at least one for a stored column."""
    runs = cut(values.size, PIECE) if isinstance(values, Stored) else []
    return ((rows, values[rows]) for rows in runs or [slice(0, values.size)])


def mapped(values: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A function of each value, in memory."""
    return concatenated((function(piece) for _, piece in pieces(values)), stored=False)


def rewritten(values: Any, change: Callable[[slice, np.ndarray], np.ndarray]) -> Any:
    """`change(rows, their values)`, kept where the values are."""
    return concatenated((change(*piece) for piece in pieces(values)), isinstance(values, Stored))


def concatenated(parts: Iterator[np.ndarray], stored: bool) -> Any:
    first = next(parts)
    if not stored:
        return np.concatenate([first, *others]) if (others := list(parts)) else first
    whole = Stored(first.dtype, [first])
    for part in parts:
        whole.append(part)
    return whole
