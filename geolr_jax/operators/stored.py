"""Columns kept on disk, in unnamed temporary files that vanish when the process ends."""

import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from geolr_jax.operators.out_of_core import cut

PIECE = 2**20  # Values.
FILE_BYTES = 2**29  # Columns share files, as a process may open only so many.


class _File:
    """A temporary file that is closed once no column has values in it."""

    _newest: Any = staticmethod(lambda: None)

    def __init__(self) -> None:
        self._file, self._lock, self._size = tempfile.TemporaryFile(), threading.Lock(), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @classmethod
    def with_room(cls) -> "_File":
        if (file := cls._newest()) is None or file._size >= FILE_BYTES:
            cls._newest = weakref.ref(file := cls())
        return file

    def write(self, values: np.ndarray) -> int:
        """Append the values, and return the byte offset at which they begin."""
        with self._lock:
            self._file.seek(start := self._size)
            self._size += self._file.write(values.data)
        return start

    def read_into(self, values: np.ndarray, start: int) -> None:
        with self._lock:
            self._file.seek(start)
            self._file.readinto(values.data)


class Stored:
    """A column on disk. Indexing it gives a NumPy array."""

    def __init__(self, dtype: DTypeLike, pieces: Iterable[np.ndarray] = ()) -> None:
        self.dtype, self.values_read = np.dtype(dtype), 0
        self._edges, self._runs = [0], list[tuple[_File, int]]()
        for piece in pieces:
            self.append(piece)

    @property
    def size(self) -> int:
        return self._edges[-1]

    def append(self, values: np.ndarray) -> None:
        file = _File.with_room()
        self._runs.append((file, file.write(np.ascontiguousarray(values, self.dtype))))
        self._edges.append(self.size + values.size)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, slice) and rows.step is None:
            return self._read(*rows.indices(self.size)[:2])
        if np.ndim(rows) == 1 and len(rows) and (rows := np.asarray(rows)).dtype.kind in "iu":
            low, high = rows.min(), rows.max() + 1
            if low >= 0 and high <= self.size:
                return self._read(low, high)[rows - low]
        return self[:][rows]

    def _read(self, start: int, stop: int) -> np.ndarray:
        values, at = np.empty(max(0, stop - start), self.dtype), start
        while at < stop:
            run = bisect_right(self._edges, at) - 1
            (file, first), end = self._runs[run], min(stop, self._edges[run + 1])
            first += (at - self._edges[run]) * self.dtype.itemsize
            file.read_into(values[at - start : end - start], first)
            at = end
        self.values_read += values.size
        return values

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> Any:
        raise TypeError("Streamed rows cannot be pickled or copied. Read the file again.")


def pieces(values: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of rows, each as a slice and its values. An array in memory is one block.

    An empty column gives one empty block.
    """
    runs = cut(values.size, PIECE) if isinstance(values, Stored) else []
    return ((rows, values[rows]) for rows in runs or [slice(0, values.size)])


def mapped(values: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply an elementwise function block by block, and return the result in memory."""
    return concatenated((function(piece) for _, piece in pieces(values)), stored=False)


def rewritten(values: Any, change: Callable[[slice, np.ndarray], np.ndarray]) -> Any:
    """Apply `change(rows, values)` block by block. The result is on disk if the column is."""
    return concatenated((change(*piece) for piece in pieces(values)), isinstance(values, Stored))


def concatenated(parts: Iterator[np.ndarray], stored: bool) -> Any:
    first = next(parts)
    if not stored:
        return np.concatenate([first, *others]) if (others := list(parts)) else first
    whole = Stored(first.dtype, [first])
    for part in parts:
        whole.append(part)
    return whole
