"""A pass over the rows for many members at once. It is all that the quick solver compiles."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.matrices import dense, sparse
from geolr_jax.matrices.host import CACHED_CELLS, DenseBlock, SparseBlock
from geolr_jax.problems.rows import Rows
from geolr_jax.threads import WORKERS, in_threads
from geolr_jax.trees import joined, summed, take

Job = Callable[..., Any]  # Sums over a block of rows. Each has a leading axis of members.

WIDTHS = (8, 96)  # Members in a compiled pass over many. Stragglers get the first.
MOST_ON_HOST = 2**22  # Cells of a dense X. The host works on a copy.
MOST_PLANES = 32  # For a Hessian, which needs their square of curvatures for each row.
MOST_BENDS = 2**20  # Of those curvatures, in a block.
FEWEST_STORED = 2**17  # Cells of a sparse X that are worth a thread.


class Reader(ABC):
    """Its labels, weights and offset have a leading axis: of samples, or of 1 where shared."""

    @abstractmethod
    def sums(self, job: Job, samples: np.ndarray, each: tuple[Any, ...], rough: bool) -> Any:
        """`job(rows, *each)` over all rows, for members of these samples. Rough is float32."""

    def for_many_passes(self) -> "Reader":
        return self


def _picked(rows: Rows, samples: Any) -> Rows:
    parts = [part if part is None or len(part) == 1 else part[samples] for part in rows[1:]]
    return Rows(rows.X, *parts)


class HostReader(Reader):
    """For a sparse, a stacked or a small X. JAX computes only the loss and its derivatives."""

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

    def sums(self, job: Job, samples: np.ndarray, each: tuple[Any, ...], rough: bool) -> Any:
        dtype, chosen = np.float32 if rough else np.float64, samples
        if samples.size == self.samples and np.array_equal(samples, np.arange(samples.size)):
            chosen = slice(None)  # type: ignore[assignment]

        def summarize(block: Rows) -> Any:
            X, labels, weight, offset, _ = _picked(block, chosen)
            X = (X.rough if rough else X).of_members(chosen)
            weights = np.empty((samples.size, weight.shape[1]), dtype)
            weights[:] = weight
            return job(Rows(X, labels, weights, offset), *each)

        def add_up(blocks: list[Rows]) -> Any:
            return reduce(lambda total, part: summed([total, part]), map(summarize, blocks))

        shares = [self.blocks[at::WORKERS] for at in range(min(WORKERS, len(self.blocks)))]
        return summed(in_threads(add_up, shares))


class DeviceReader(Reader):
    """For a large dense X, read in place. A pass is one program, fused block by block."""

    def __init__(self, rows: Rows, origin: np.ndarray, planes: int, alone: bool) -> None:
        self.given, self.origin, self.planes, self.alone = rows, origin, planes, alone
        X = dense.from_host(rows.X, origin, len(rows.X))
        self.rows = self.rough_rows = Rows(X, *jax.device_put(rows[1:]))

    def for_many_passes(self) -> "DeviceReader":
        """Passes over one member wait for memory, and a copy in float32 halves what they read."""
        if self.alone and self.given.X.dtype == float and self.given.X.flags.forc:
            self.rough_rows = self.rows._replace(X=self._halved)
        return self

    @cached_property
    def _on_host(self) -> HostReader:
        return HostReader(self.given, self.origin, self.planes)

    @cached_property
    def _halved(self) -> dense.Dense:
        return dense.halved(self.given.X, self.origin)

    def sums(self, job: Job, samples: np.ndarray, each: tuple[Any, ...], rough: bool) -> Any:
        count, rows = samples.size, self.rough_rows if rough else self.rows
        few = count <= 4 * WIDTHS[0]
        if few and getattr(job, "hessian", False) and self.given.X.size <= MOST_ON_HOST:
            return self._on_host.sums(job, samples, each, rough)  # Padding would cost too much.
        width = 1 if self.alone else WIDTHS[not few]
        chunks = np.minimum(np.arange(count + -count % width), count - 1).reshape(-1, width)
        shares = WORKERS // math.gcd(len(chunks), WORKERS) if len(chunks) < 4 * WORKERS else 1
        dtype = np.float32 if rough else np.float64

        def run(task: tuple[np.ndarray, int]) -> Any:
            chunk, share = task
            part = np.array([share, shares])
            return jax.device_get(_pass(rows, samples[chunk], take(each, chunk), part, job, dtype))

        results = in_threads(run, [(chunk, share) for chunk in chunks for share in range(shares)])
        totals = [summed(results[at : at + shares]) for at in range(0, len(results), shares)]
        return take(joined(totals), np.s_[:count])


@partial(jax.jit, static_argnums=(4, 5))
def _pass(rows: Rows, samples: Any, each: Any, part: Any, job: Job, dtype: Any) -> Any:
    n = rows.weight.shape[1]

    def summarize(start: Any, block: Any, own: Any) -> Any:
        window = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, start, own.size, -1), rows[1:]
        )
        X, labels, weight, offset, _ = _picked(Rows(block.astype(dtype), *window), samples)
        weight = jnp.broadcast_to(jnp.where(own, weight, 0).astype(dtype), (samples.size, own.size))
        return job(Rows(X, labels, weight, offset), *each)

    size = rows.X.block_rows(n, fused=samples.size)
    once = jax.jit(summarize)  # So it is traced once, for its shapes and for the loop.
    shapes = jax.eval_shape(lambda: once(0, rows.X.rows(0, size), jnp.ones(size, bool)))
    zero = jax.tree.map(lambda like: jnp.zeros(like.shape, float), shapes)

    def include(start: Any, block: Any, own: Any, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, once(start, block, own))

    return rows.X.scan_in_full(include, zero, n, size, part)
