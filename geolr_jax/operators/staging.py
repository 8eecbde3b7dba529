"""An X in memory as the matrix that compiled programs read, on a job's devices."""

from dataclasses import replace
from typing import Any

import numpy as np

from geolr_jax.operators import dense, sparse
from geolr_jax.operators.blocks import Matrix
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.out_of_core import Resident, window
from geolr_jax.operators.placements import Placement
from geolr_jax.operators.sharded import Sharded, shards_of

DEVICE_BLOCK_ROWS = 2**16  # Smaller blocks would not repay an accelerator's kernel launches.


def device_block(placement: Placement, columns: int) -> int:
    """The most rows in a block, or 0 on a CPU, where the cache size decides."""
    if not placement.accelerated:
        return 0
    return max(64, min(DEVICE_BLOCK_ROWS, placement.budget // (64 * columns)))


def staged(X: Any, origin: np.ndarray, padded_rows: int, placement: Placement) -> Matrix:
    """X, or a stack of them, as a `Matrix` on the devices. Call it within `own_settings()`.

    Only rows that are in host memory are padded.
    """
    origin, n = np.asarray(origin, float), X.shape[-2]
    block = device_block(placement, X.shape[-1])

    def of_rows(first: int, count: int) -> Any:
        if is_sparse(X):
            firsts = shards_of(X, placement)[0].first
            cells = max(X.indptr[firsts + count] - X.indptr[firsts]) + count * np.sum(origin != 0)
            room = int(cells), int(np.diff(X.indptr).max() + np.sum(origin != 0))
            return sparse.packed(sparse.stretch(X, first, first + count), origin, count, room)
        return dense.Dense(window(X, first, count), origin, count, block=block)  # type: ignore[arg-type]

    if placement.by_rows:
        return Sharded.of(X, origin, placement, of_rows)
    if is_sparse(X):
        return placement.put(sparse.packed(X, origin, padded_rows))
    if isinstance(X, Resident):
        matrix = dense.Dense(X.array, origin, n)  # type: ignore[arg-type]
    else:
        matrix = dense.of_host(X, origin, padded_rows)
    cells, origin = placement.put((matrix.cells, matrix.origin), by_member=X.ndim == 3)
    return replace(matrix, cells=cells, origin=origin, block=block)
