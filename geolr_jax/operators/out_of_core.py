"""An X whose rows are not in this process's memory: they are on a device, a disk or other hosts."""

__lazy_modules__ = ["jax"]

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from geolr_jax.forks import require_unforked
from geolr_jax.hosts import Hosts
from geolr_jax.operators.containers import densely, from_dlpack
from geolr_jax.operators.precision import require_float64
from geolr_jax.settings import own_settings

CHUNK_CELLS = 2**21  # Entries that are read from a disk at once.
DEVICE_CELLS, DEVICE_ROWS = 2**26, 2**20  # The largest block outside a compiled pass.


class OutOfCore(ABC):
    """An out-of-core matrix. As in NumPy, `X[rows]` gives some rows and `X @ W` gives scores."""

    shape: tuple[int, ...]
    dtype: Any
    hosts = Hosts()

    @abstractmethod
    def row_ranges(self) -> list[slice]:
        """Slices that cut this process's rows into blocks small enough to work on."""

    @abstractmethod
    def read(self, rows: Any) -> Any:
        """Rows from within one block, given as a slice or as increasing indices."""

    @abstractmethod
    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        rows = key[1] if isinstance(key, tuple) else key  # As in X[..., rows, :].
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        rows, places = np.unique(rows, return_inverse=True)
        found = np.zeros((rows.size, self.shape[1]))
        for stretch in self.row_ranges():
            if (own := rows[inside := within(rows, stretch)]).size:
                found[inside] = self.read(own)
        return self.hosts.total(found)[places]

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(self), *weights.shape[1:]))
        for rows, cells in parts(self):
            scores[rows] = cells @ weights
        return self.hosts.total(scores)


def parts(X: Any) -> Iterator[tuple[slice, Any]]:
    """This process's rows of any matrix, block by block, each with its slice."""
    if not isinstance(X, OutOfCore):
        return iter([(slice(0, X.shape[0]), X)])
    return ((rows, X.read(rows)) for rows in X.row_ranges())


def hosts_of(X: Any) -> Hosts:
    return X.hosts if isinstance(X, OutOfCore) else Hosts()


def within(rows: np.ndarray, stretch: slice) -> slice:
    """The slice of the sorted indices `rows` that lies inside this block."""
    return slice(*np.searchsorted(rows, [stretch.start, stretch.stop]))


def cut(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


class Resident(OutOfCore):
    """A JAX array on its devices, wrapped so that it is always used within `own_settings()`.

    Outside that context, a bare array would fall to float32.
    """

    def __init__(self, array: Any) -> None:
        require_unforked()
        require_float64(array.devices())
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def row_ranges(self) -> list[slice]:
        return cut(len(self), max(1, min(DEVICE_ROWS, DEVICE_CELLS * len(self) // (self.size + 1))))

    def read(self, rows: Any) -> "Resident":
        return self[rows]

    def __getitem__(self, key: Any) -> "Resident":
        with own_settings():
            return Resident(self.array[np.array(key) if isinstance(key, list) else key])

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        if self.ndim == 2 and len(self.row_ranges()) > 1:
            return super().__matmul__(weights)
        with own_settings():
            return np.asarray(self.array @ weights.astype(float))

    def beside(self, X: np.ndarray) -> "Resident":
        """Another matrix with the same rows, placed on the same devices."""
        with own_settings():
            where = self.array.sharding
            whole_rows = where.shard_shape(self.shape)[-1] == self.shape[-1]
            return Resident(
                jax.device_put(X, where if whole_rows else min(where.device_set, key=str))
            )

    def astype(self, dtype: Any) -> "Resident":
        with own_settings():
            return Resident(self.array.astype(dtype))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.array, dtype)


def where_it_is(X: Any) -> Any:
    """A JAX or DLPack array as a `Resident`, or as a NumPy array if it is on the first CPU.

    Any other X is returned unchanged.
    """
    if isinstance(X, np.ndarray) or not (hasattr(X, "__dlpack__") and hasattr(X, "shape")):
        return X
    with own_settings():
        X = X if isinstance(X, jax.Array) else from_dlpack(X)
        if not X.is_fully_addressable:
            raise ValueError("Pass each process's own rows, not an array that spans processes.")
        device, *others = X.devices()
        if not others and device.platform == "cpu" and device == device.client.local_devices()[0]:
            return np.asarray(X)
        # On a mesh with explicit axes, indexing would have to name every result's sharding.
        if isinstance(old := X.sharding, jax.NamedSharding) and old.mesh.explicit_axes:
            mesh = jax.sharding.Mesh(old.mesh.devices, old.mesh.axis_names)
            X = jax.device_put(X, jax.NamedSharding(mesh, old.spec))
    return Resident(X)


def array_of(X: Any) -> Any:
    """The underlying array of X, on its own device. Use it within `own_settings()`."""
    return X.array if isinstance(X, Resident) else X


@dataclass(eq=False)
class Streamed(OutOfCore):
    """Rows that are fetched anew for each pass, as from a disk."""

    shape: tuple[int, ...]
    fetch: Callable[[Any], np.ndarray] = field(repr=False)
    dtype: Any = np.dtype(float)

    @property
    def chunk_rows(self) -> int:
        return max(16, 1 << (CHUNK_CELLS // self.shape[1]).bit_length() >> 1)

    def row_ranges(self) -> list[slice]:
        return cut(len(self), self.chunk_rows)

    def read(self, rows: Any) -> np.ndarray:
        return densely(self.fetch(rows)).astype(self.dtype, copy=False)

    def astype(self, dtype: Any) -> "Streamed":
        return Streamed(self.shape, self.fetch, np.dtype(dtype))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise ValueError(
            "This needs all rows in memory, but they are streamed from a file. Read a smaller "
            "file, or pass stream=False (--no-stream)."
        )


class Divided(OutOfCore):
    """The rows of all processes, concatenated. Each process holds only its own."""

    def __init__(self, own: Any, hosts: Hosts) -> None:
        self.hosts = hosts
        # All processes must run the same programs, so if one streams, all do.
        streams = not isinstance(own, np.ndarray | Resident)
        counts, types, streaming = zip(
            *self.hosts.gathered((own.shape[0], own.dtype.name, streams)), strict=True
        )
        self.dtype = np.dtype(types[0] if len(set(types)) == 1 else float)
        if any(streaming) and not isinstance(own, Streamed):
            own = Streamed(own.shape, lambda rows, own=own: _off_device(own[rows]))  # type: ignore[misc]
        self.own = own if own.dtype == self.dtype else own.astype(self.dtype)
        self.edges = np.cumsum([0, *counts])
        self.shape, self.first = (int(self.edges[-1]), own.shape[1]), self.edges[self.hosts.rank]

    def row_ranges(self) -> list[slice]:
        own = self.own
        ranges = own.row_ranges() if isinstance(own, OutOfCore) else cut(len(own), 2**20)
        return [_moved(rows, self.first) for rows in ranges]

    def read(self, rows: Any) -> Any:
        rows = _moved(rows, -self.first)
        return self.own.read(rows) if isinstance(self.own, OutOfCore) else self.own[rows]

    def astype(self, dtype: Any) -> "Divided":
        cast = copy(self)
        cast.own, cast.dtype = self.own.astype(dtype), np.dtype(dtype)
        return cast

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise ValueError("This needs all rows in one process, so it takes no mesh of several.")


def own_rows(X: Any) -> Any:
    return X.own if isinstance(X, Divided) else X


def is_streamed(X: Any) -> bool:
    return isinstance(own_rows(X), Streamed)


def _off_device(cells: Any) -> Any:
    return np.asarray(cells) if isinstance(cells, Resident) else cells


def _moved(rows: Any, by: int) -> Any:
    return slice(rows.start + by, rows.stop + by) if isinstance(rows, slice) else rows + by


def window(X: Any, start: int, count: int) -> Any:
    """`count` rows from `start` as one array. Rows that this process lacks are 0."""
    if isinstance(X, Divided):
        return window(X.own, start - X.first, count)
    low, high = (min(max(end, 0), len(X)) for end in (start, start + count))
    if isinstance(X, Resident):
        held = (
            shard for shard in X.array.addressable_shards if shard.data.shape[1:] == X.shape[1:]
        )
        same = [s.data for s in held if s.index[0].indices(len(X))[:2] == (low, high)]
        cells = same[0] if same else X.array[low:high]
    else:
        cells = X.read(slice(low, high)) if isinstance(X, Streamed) else X[low:high]
    if high - low == count:
        return cells
    before = min(max(-start, 0), count)
    return cells.__array_namespace__().pad(cells, [(before, count - before - (high - low)), (0, 0)])
