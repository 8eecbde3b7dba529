"""A pass over the rows for many members at once, wherever those rows are."""

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from geolr_jax.operators import dense, sparse
from geolr_jax.operators.blocks import BLOCK_CELLS
from geolr_jax.operators.host import DenseBlock, SparseBlock
from geolr_jax.operators.out_of_core import window
from geolr_jax.operators.placements import Placement
from geolr_jax.operators.staging import staged
from geolr_jax.problems.jobs import JOIN, MAX, Job, combined, over_blocks
from geolr_jax.problems.rows import Rows
from geolr_jax.programs import MEDIUM, compiled
from geolr_jax.threads import WORKERS, in_threads
from geolr_jax.trees import as_batch, joined, take

WIDTHS = (8, 96)  # Members in a compiled pass over many. Stragglers get the first.
DEVICE_WIDTHS = (8, 64, 512)  # The same on an accelerator.
MOST_ON_HOST = 2**22  # Entries of a dense X that NumPy multiplies, since it works on a copy.
MOST_PLANES = 32  # For a Hessian, which needs their square of curvatures for each row.
MOST_BENDS = 2**20  # Of those curvatures, in a block.
MOST_ROWS = 2**15  # In a block, within a factor of three.
FEWEST_STORED = 2**17  # Entries of a sparse X that are worth a thread.


class Operator(ABC):
    """Makes passes. What it holds for each row has a first axis of samples, or of 1 if shared."""

    def __init__(self, rows: Rows) -> None:
        self.margins, self.n = rows.margins_shape, rows.labels.shape[-1]

    @abstractmethod
    def read(self, job: Job, samples: Any, given: Any, in_float32: bool) -> Any:
        """`job` over all rows, for members of these samples.

        `given` holds the job's arguments and the `extra`, each with an axis of members.
        """

    def for_many_passes(self) -> "Operator":
        return self


def _picked(rows: Rows, samples: Any) -> Rows:
    def pick(part: Any) -> Any:
        return part if len(part) == 1 else part[samples]

    return Rows._make((rows.X, *jax.tree.map(pick, rows[1:-1]), rows.extra))


class HostOperator(Operator):
    """NumPy or SciPy multiplies a small, stacked or sparse X, and JAX computes only the loss."""

    def __init__(self, rows: Rows, origin: np.ndarray, planes: int) -> None:
        super().__init__(rows)
        X, n = rows.X, self.n
        is_dense = isinstance(X, np.ndarray)
        if not is_dense:
            X, count = sparse.less(X, origin), min(WORKERS, X.nnz // FEWEST_STORED)
        else:  # Enough rows for a block's Gram matrix to outweigh adding it up.
            count = min(X.size // BLOCK_CELLS, n // (4 * X.shape[-1])) if X.ndim == 2 else 1
        # A job may score many planes at once. But each block costs a sum for every column.
        count = max(count, min(n // MOST_ROWS, X.size // (64 * X.shape[-1])))
        count = max(count, n * min(planes, MOST_PLANES) ** 2 // MOST_BENDS)
        count = max(1, count if count < WORKERS else count - count % WORKERS)

        def block(index: int) -> tuple[Rows, Any]:
            start, end = n * index // count, n * (index + 1) // count
            if is_dense:
                cells: Any = DenseBlock.of(X[..., start:end, :], origin)
            else:
                cells = SparseBlock(sparse.stretch(X, start, end))
            return Rows(cells, *take(rows[1:], own := np.s_[..., start:end])), own

        self.blocks = in_threads(block, range(count))
        self.samples = len(X) if X.ndim == 3 else 0

    def read(self, job: Job, samples: Any, given: Any, in_float32: bool) -> Any:
        dtype, chosen = np.float32 if in_float32 else np.float64, samples
        if samples.size == self.samples and np.array_equal(samples, np.arange(samples.size)):
            chosen = slice(None)

        def summarize(block: tuple[Rows, Any]) -> Any:
            (X, labels, weight, *known, _), (each, extra) = _picked(block[0], chosen), given
            X = (X.in_float32 if in_float32 else X).of_members(chosen)
            weights = np.empty((samples.size, weight.shape[1]), dtype)
            weights[:] = weight
            return job(Rows._make((X, labels, weights, *known, take(extra, block[1]))), *each)

        return over_blocks(job, summarize, self.blocks, in_threads)


class DeviceOperator(Operator):
    """For a large dense X, read in place. A pass is one program, fused block by block."""

    def __init__(
        self, rows: Rows, origin: np.ndarray, planes: int, alone: bool, placement: Placement
    ) -> None:
        super().__init__(rows)
        self.given, self.origin, self.planes = rows, origin, planes
        self.alone, self.placement = alone, placement
        self.from_host = placement.is_host and isinstance(rows.X, np.ndarray)
        X = staged(rows.X, origin, len(rows.X), placement)
        self.rows = self.float32_rows = Rows(X, *placement.put(rows[1:]))

    def for_many_passes(self) -> "DeviceOperator":
        """Passes over one member wait for memory, and a copy in float32 halves what they read."""
        X = self.given.X
        if self.alone and self.from_host and X.dtype == float and X.flags.forc:
            self.float32_rows = self.rows._replace(X=self._halved)
        return self

    @cached_property
    def _on_host(self) -> HostOperator:
        return HostOperator(self.given, self.origin, self.planes)

    @cached_property
    def _halved(self) -> dense.Dense:
        return dense.halved(self.given.X, self.origin)

    def read(self, job: Job, samples: Any, given: Any, in_float32: bool) -> Any:
        few, hessian = samples.size <= 4 * WIDTHS[0], job.hessian
        if few and hessian and self.from_host and self.given.X.size <= MOST_ON_HOST:
            # Padding so few members to a compiled width would cost more than the pass.
            return self._on_host.read(job, samples, given, in_float32)
        return self.read_compiled(job, samples, given, in_float32)

    def read_compiled(self, job: Job, samples: Any, given: Any, in_float32: bool) -> Any:
        placement, count = self.placement, samples.size
        per_row = job.combine == JOIN or given[1] is not None
        width, size = self._shape(-(-count // placement.lanes), job.hessian, per_row)
        width *= placement.lanes
        chunks = np.minimum(np.arange(count + -count % width), count - 1).reshape(-1, width)
        shares = WORKERS // math.gcd(len(chunks), WORKERS) if len(chunks) < 4 * WORKERS else 1
        shares = shares if placement.is_host else 1
        rows, dtype = (self.float32_rows, np.float32) if in_float32 else (self.rows, np.float64)

        def start(task: tuple[np.ndarray, int]) -> Any:
            chunk, share = task
            arguments = rows, samples[chunk], take(given, chunk), np.array([share, shares])
            return _pass(*arguments, job, dtype, size, placement)

        tasks = [(chunk, share) for chunk in chunks for share in range(shares)]
        if placement.accelerated:  # All are queued before the host waits for one.
            results = jax.device_get(list(map(start, tasks)))
        else:
            results = placement.each(lambda task: jax.device_get(start(task)), tasks)
        totals = [combined(job, results[at : at + shares]) for at in range(0, len(tasks), shares)]
        return take(joined(totals), np.s_[:count])

    def _shape(self, count: int, hessian: bool, per_row: bool) -> tuple[int, int]:
        """The members on a device in one program, and the rows in a block."""
        n, p, budget = len(self.given.X), self.origin.size + 1, self.placement.budget
        if not self.placement.accelerated:
            # Members are padded to the width, and so are their values for each row.
            wanted = WIDTHS[: 1 + (count > 4 * WIDTHS[0])]
            fitting = [w for w in wanted if not per_row or 32 * w * n <= budget]
            width = 1 if self.alone else max([1, *fitting])
            return width, self.rows.X.block_rows(n, fused=width * self.planes)
        widths = [w for w in DEVICE_WIDTHS if 32 * w * (self.planes * p) ** (1 + hessian) <= budget]
        width = 1 if self.alone else next((w for w in widths if 2 * w >= count), max([1, *widths]))
        lines = width * self.planes ** (1 + hessian)
        cells = 2 * p + 4 * lines + hessian * p * min(lines, p)  # For each row of a block.
        blocks = -(-n // max(64, budget // (8 * cells)))
        return width, -(-n // blocks)


class StreamOperator(Operator):
    """For rows on a disk. A pass fetches each chunk once, for all members."""

    def __init__(
        self, rows: Rows, origin: np.ndarray, planes: int, alone: bool, placement: Placement
    ) -> None:
        super().__init__(rows)
        self.rows, self.placement = rows, placement.in_this_process
        self.operator = partial(
            DeviceOperator, origin=origin, planes=planes, alone=alone, placement=self.placement
        )

    def read(self, job: Job, samples: Any, given: Any, in_float32: bool) -> Any:
        X, row_ranges = self.rows.X, self.rows.X.row_ranges() or [slice(0, 0)]
        size = max(row_ranges[0].stop - row_ranges[0].start, 1)

        def summarize(own: slice) -> Any:
            def padded(values: Any) -> np.ndarray:
                values = np.asarray(values[..., own])
                missing = size - values.shape[-1]  # Only the last chunk is short.
                ends = [(0, 0)] * (values.ndim - 1) + [(0, missing)]
                return np.pad(values, ends) if missing else values

            rows = Rows(window(X, own.start, size), *jax.tree.map(padded, self.rows[1:]))
            own_data = given[0], jax.tree.map(padded, given[1])
            found = self.operator(rows).read_compiled(job, samples, own_data, in_float32)
            return take(found, np.s_[..., : own.stop - own.start]) if joins else found

        def of_all_hosts(values: np.ndarray) -> np.ndarray:
            if job.combine == MAX:
                return np.max(X.hosts.gathered(values), axis=0)
            if joins:  # Each process has one run of rows.
                ends = row_ranges[0].start, self.n - row_ranges[-1].stop
                values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [ends])
            return X.hosts.total(values)

        joins = job.combine == JOIN
        return jax.tree.map(
            of_all_hosts, over_blocks(job, summarize, row_ranges, self.placement.each)
        )


class TracedOperator(Operator):
    """Within a compiled program, for members that share one sample."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self.rows = Rows(rows.X, *as_batch(rows[1:-1], jnp))

    def read(self, job: Job, samples: Any, given: Any, in_float32: bool) -> Any:
        X = self.rows.X
        scan = X.scan_in_full if job.hessian else X.scan
        dtype, size = X.origin.dtype, X.block_rows(self.n)
        return _scanned(job, self.rows, samples, given, scan, size, dtype, dtype)


@compiled(MEDIUM, 4, 5, 6, 7)
def _pass(
    rows: Rows, samples: Any, given: Any, part: Any, job: Job, dtype: Any, size: int, on: Placement
) -> Any:
    def run(rows: Rows, samples: Any, given: Any, part: Any) -> Any:
        scan = partial(rows.X.scan_in_full, size=size, part=part)
        return _scanned(job, rows, samples, given, scan, size, dtype, float)

    return on.over_members(run, None, 0, 0, None)(rows, samples, given, part)


def _scanned(
    job: Job, rows: Rows, samples: Any, given: Any, scan: Any, size: int, dtype: Any, wide: Any
) -> Any:
    """Blocks of about `size` rows are read in `dtype`, and their results kept in `wide`."""
    (each, extra), n, joins = given, rows.weight.shape[1], job.combine == JOIN
    combine = jnp.maximum if job.combine == MAX else jnp.add

    @jax.jit  # So it is traced once, for its shapes and for the loop.
    def summarize(start: Any, block: Any, own: Any) -> Any:
        some = rows._replace(extra=extra).part(start, own.size, block.astype(dtype))
        some = _picked(some, samples)
        weight = jnp.where(own, some.weight, 0).astype(dtype)
        return job(some._replace(weight=jnp.broadcast_to(weight, (samples.size, own.size))), *each)

    def include(start: Any, block: Any, own: Any, totals: Any) -> Any:
        def add(total: Any, part: Any) -> Any:
            if not joins:
                return combine(total, part.astype(wide))
            part = jnp.where(own, part, lax.dynamic_slice_in_dim(total, start, own.size, -1))
            return lax.dynamic_update_slice_in_dim(total, part.astype(wide), start, -1)

        return jax.tree.map(add, totals, summarize(start, block, own))

    def initial(like: Any) -> Any:
        shape = (*like.shape[:-1], n) if joins else like.shape
        return jnp.full(shape, 0 if combine is jnp.add else -jnp.inf, wide)

    shapes = jax.eval_shape(lambda: summarize(0, rows.X.blank(size), jnp.ones(size, bool)))
    return scan(include, jax.tree.map(initial, shapes), n, combine)
