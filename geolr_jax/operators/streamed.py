"""Streamed rows within a compiled program, which asks the host for one block at a time."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax import Array, lax

from geolr_jax.operators.blocks import Block, Matrix
from geolr_jax.operators.out_of_core import Remote, own_rows, window

# A program refers to its source by a number, so it can serve other files and keeps none alive.
_SOURCES: WeakValueDictionary[int, Remote] = WeakValueDictionary()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fetched(Matrix):
    """A matrix whose blocks come from a callback. Under `vmap`, all members share each pass."""

    address: Any  # The source's number, and the row at which this matrix begins in it.
    origin: Array
    filled: Array | int
    block: int = field(metadata={"static": True})

    @classmethod
    def of(cls, X: Remote, origin: Any, first: int, count: int) -> "Fetched":
        _SOURCES[id(X)] = X
        return cls(np.array([id(X), first]), origin, count, own_rows(X).chunk_rows // 4)

    def rows(self, start: Array | int, count: int) -> Block:
        # A callback may run outside `enable_x64`, so 64 bits pass either way as two halves.
        place = lax.bitcast_convert_type(self.address.at[1].add(start), np.uint32)
        halves = jax.ShapeDtypeStruct((count, self.origin.size, 2), np.uint32)
        cells = jax.pure_callback(partial(_fetch, count), halves, place, vmap_method="sequential")
        return Block.of(lax.bitcast_convert_type(cells, np.float64), self.origin)


def _fetch(count: int, place: Any) -> np.ndarray:
    source, start = np.array(place).view(np.int64).ravel().tolist()
    cells = np.ascontiguousarray(window(_SOURCES[source], start, count), float)
    return cells.view(np.uint32).reshape(count, -1, 2)
