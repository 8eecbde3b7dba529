"""A pass over the rows for many members at once, wherever those rows are."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.operators import dense, sparse
from geolr_jax.operators.host import CACHED_CELLS, DenseBlock, SparseBlock
from geolr_jax.operators.out_of_core import window
from geolr_jax.operators.placements import Placement
from geolr_jax.operators.staging import staged
from geolr_jax.problems.rows import Rows
from geolr_jax.programs import MEDIUM, compiled
from geolr_jax.threads import WORKERS, in_threads
from geolr_jax.trees import joined, summed, take

type Job = Callable[..., Any]  # Sums over a block of rows. Each has a leading axis of members.

WIDTHS = (8, 96)  # Members in a compiled pass over many. Stragglers get the first.
DEVICE_WIDTHS = (8, 64, 512)  # The same on an accelerator.
MOST_ON_HOST = 2**22  # Entries of a dense X that NumPy multiplies, since it works on a copy.
MOST_PLANES = 32  # For a Hessian, which needs their square of curvatures for each row.
MOST_BENDS = 2**20  # Of those curvatures, in a block.
FEWEST_STORED = 2**17  # Entries of a sparse X that are worth a thread.


class Operator(ABC):
    """Makes passes. Labels, weights and offsets have a first axis of samples, or of 1 if shared."""

    @abstractmethod
    def sums(self, job: Job, samples: np.ndarray, each: tuple[Any, ...], in_float32: bool) -> Any:
        """The sums of `job(rows, *each)` over all rows, for members of these samples."""

    def for_many_passes(self) -> "Operator":
        return self


def _picked(rows: Rows, samples: Any) -> Rows:
    parts = [part if part is None or len(part) == 1 else part[samples] for part in rows[1:]]
    return Rows(rows.X, *parts)


class HostOperator(Operator):
    """NumPy or SciPy multiplies a small, stacked or sparse X, and JAX computes only the loss."""

    def __init__(self, rows: Rows, origin: np.ndarray, planes: int) -> None:
        X, n = rows.X, rows.X.shape[-2]
        is_dense = isinstance(X, np.ndarray)
        if not is_dense:
            X, count = sparse.less(X, origin), min(WORKERS, X.nnz // FEWEST_STORED)
        else:  # Enough rows for a block's Gram matrix to outweigh adding it up.
            count = min(X.size // CACHED_CELLS, n // (4 * X.shape[-1])) if X.ndim == 2 else 1
        count = max(count, n * min(planes, MOST_PLANES) ** 2 // MOST_BENDS)
        count = max(1, count if count < WORKERS else count - count % WORKERS)

        def block(index: int) -> Rows:
            start, end = n * index // count, n * (index + 1) // count
            if is_dense:
                cells: Any = DenseBlock.of(X[..., start:end, :], origin)
            else:
                cells = SparseBlock(sparse.stretch(X, start, end))
            return Rows(cells, *take(rows[1:], np.s_[..., start:end]))

        self.blocks, self.samples = in_threads(block, range(count)), len(X) if X.ndim == 3 else 0

    def sums(self, job: Job, samples: np.ndarray, each: tuple[Any, ...], in_float32: bool) -> Any:
        dtype, chosen = np.float32 if in_float32 else np.float64, samples
        if samples.size == self.samples and np.array_equal(samples, np.arange(samples.size)):
            chosen = slice(None)  # type: ignore[assignment]

        def summarize(block: Rows) -> Any:
            X, labels, weight, offset, _ = _picked(block, chosen)
            X = (X.in_float32 if in_float32 else X).of_members(chosen)
            weights = np.empty((samples.size, weight.shape[1]), dtype)
            weights[:] = weight
            return job(Rows(X, labels, weights, offset), *each)

        return _added_up(summarize, self.blocks, in_threads)


def _added_up(summarize: Callable[[Any], Any], blocks: list[Any], each: Any) -> Any:
    """Each worker keeps only one running sum."""

    def add_up(own: list[Any]) -> Any:
        return reduce(lambda total, part: summed([total, part]), map(summarize, own))

    return summed(each(add_up, [blocks[at::WORKERS] for at in range(min(WORKERS, len(blocks)))]))


class DeviceOperator(Operator):
    """For a large dense X, read in place. A pass is one program, fused block by block."""

    def __init__(
        self, rows: Rows, origin: np.ndarray, planes: int, alone: bool, placement: Placement
    ) -> None:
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

    def sums(self, job: Job, samples: np.ndarray, each: tuple[Any, ...], in_float32: bool) -> Any:
        count, hessian = samples.size, getattr(job, "hessian", False)
        few = count <= 4 * WIDTHS[0]
        if few and hessian and self.from_host and self.given.X.size <= MOST_ON_HOST:
            # Padding so few members to a compiled width would cost more than the pass.
            return self._on_host.sums(job, samples, each, in_float32)
        return self.compiled_sums(job, samples, each, in_float32)

    def compiled_sums(self, job: Job, samples: np.ndarray, each: Any, in_float32: bool) -> Any:
        placement, count = self.placement, samples.size
        width, size = self._shape(-(-count // placement.lanes), getattr(job, "hessian", False))
        width *= placement.lanes
        chunks = np.minimum(np.arange(count + -count % width), count - 1).reshape(-1, width)
        shares = WORKERS // math.gcd(len(chunks), WORKERS) if len(chunks) < 4 * WORKERS else 1
        shares = shares if placement.is_host else 1
        rows, dtype = (self.float32_rows, np.float32) if in_float32 else (self.rows, np.float64)

        def start(task: tuple[np.ndarray, int]) -> Any:
            chunk, share = task
            arguments = rows, samples[chunk], take(each, chunk), np.array([share, shares])
            return _pass(*arguments, job, dtype, size, placement)

        tasks = [(chunk, share) for chunk in chunks for share in range(shares)]
        if placement.accelerated:  # All are queued before the host waits for one.
            results = jax.device_get(list(map(start, tasks)))
        else:
            results = placement.each(lambda task: jax.device_get(start(task)), tasks)
        totals = [summed(results[at : at + shares]) for at in range(0, len(results), shares)]
        return take(joined(totals), np.s_[:count])

    def _shape(self, count: int, hessian: bool) -> tuple[int, int]:
        """The members on a device in one program, and the rows in a block."""
        n, p, budget = len(self.given.X), self.origin.size + 1, self.placement.budget
        if not self.placement.accelerated:
            width = 1 if self.alone else WIDTHS[count > 4 * WIDTHS[0]]
            return width, self.rows.X.block_rows(n, fused=width)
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
        self.rows, self.placement = rows, placement.in_this_process
        self.operator = partial(
            DeviceOperator, origin=origin, planes=planes, alone=alone, placement=self.placement
        )

    def sums(self, job: Job, samples: np.ndarray, each: tuple[Any, ...], in_float32: bool) -> Any:
        X, stretches = self.rows.X, self.rows.X.stretches() or [slice(0, 0)]
        size = max(stretches[0].stop - stretches[0].start, 1)

        def summarize(own: slice) -> Any:
            def padded(values: Any) -> np.ndarray:
                values = np.asarray(values[..., own])
                missing = size - values.shape[-1]  # Only the last chunk is short.
                ends = [(0, 0)] * (values.ndim - 1) + [(0, missing)]
                return np.pad(values, ends) if missing else values

            rows = Rows(window(X, own.start, size), *jax.tree.map(padded, self.rows[1:]))
            return self.operator(rows).compiled_sums(job, samples, each, in_float32)

        return jax.tree.map(X.hosts.total, _added_up(summarize, stretches, self.placement.each))


@compiled(MEDIUM, 4, 5, 6, 7)
def _pass(
    rows: Rows, samples: Any, each: Any, part: Any, job: Job, dtype: Any, size: int, on: Placement
) -> Any:
    def run(rows: Rows, samples: Any, each: Any, part: Any) -> Any:
        @jax.jit  # So it is traced once, for its shapes and for the loop.
        def summarize(start: Any, block: Any, own: Any) -> Any:
            some = jax.tree.map(
                lambda x: jax.lax.dynamic_slice_in_dim(x, start, own.size, -1), rows[1:]
            )
            X, labels, weight, offset, _ = _picked(Rows(block.astype(dtype), *some), samples)
            weight = jnp.where(own, weight, 0).astype(dtype)
            weight = jnp.broadcast_to(weight, (samples.size, own.size))
            return job(Rows(X, labels, weight, offset), *each)

        def include(start: Any, block: Any, own: Any, total: Any) -> Any:
            return jax.tree.map(jnp.add, total, summarize(start, block, own))

        shapes = jax.eval_shape(lambda: summarize(0, rows.X.blank(size), jnp.ones(size, bool)))
        zero = jax.tree.map(lambda like: jnp.zeros(like.shape, float), shapes)
        return rows.X.scan_in_full(include, zero, rows.weight.shape[1], size=size, part=part)

    return on.over_members(run, None, 0, 0, None)(rows, samples, each, part)
