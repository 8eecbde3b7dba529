"""Work that the host does for many members, in chunks that fit its cache and share its cores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from geolr_jax.drivers.scaled_batch import ScaledBatch
from geolr_jax.solvers.hessians import FEW, HELD_CELLS
from geolr_jax.threads import WORKERS, in_threads
from geolr_jax.trees import joined

THREAD_FLOPS = 2**24  # Of one Hessian for each member. Below this, a second thread saves nothing.
CHUNK_CELLS = 3 * 2**19  # Of the rows that a chunk works on.
FEWEST_FED = 64  # Members in a chunk, for an accelerator.


def in_member_chunks(
    scaled: ScaledBatch, run: Callable[[np.ndarray], Any], places: Any, held: int, starts: int = 1
) -> Any:
    """Join `run` over chunks of these places. It holds so many cells for each start of each."""
    most, least, size, placement = HELD_CELLS // held, 1, scaled.size, scaled.placement
    # On a CPU, a compiled pass has threads of its own. An accelerator reads the rows for one chunk
    # while the host steps for another.
    overlaps = placement.accelerated and not (placement.by_rows or scaled.streamed)
    if not scaled.reads_on_device:
        cells = scaled.n * (3 * scaled.scaling.planes**2 + (0 if scaled.shared else size))
        # Over a shared X, the Hessians of many members are one matrix product.
        cached = max(CHUNK_CELLS // cells, 2 * size * scaled.shared)
        most, overlaps = min(most, HELD_CELLS // (4 * cells), cached), True
        flops = scaled.n * size**2
        # An active set of some size is solved member by member, which mostly holds Python's lock.
        holds_lock = scaled.batch.has_breakpoints and size > FEW and 2 * flops < THREAD_FLOPS
        least = WORKERS if places.size * starts * flops > THREAD_FLOPS and not holds_lock else 1
    elif overlaps:
        least = min(WORKERS, places.size // FEWEST_FED)
    count = min(places.size, max(least, 1, -(-places.size // max(most // starts, 1))))
    chunks = np.array_split(places, count) if count > 1 else [places]
    return joined(in_threads(run, chunks) if overlaps else [*map(run, chunks)])
