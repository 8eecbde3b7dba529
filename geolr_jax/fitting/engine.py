"""A batch as problems for the solvers, in chunks that fit a memory budget."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.batch import Batch
from geolr_jax.fitting.chunks import in_chunks, vmapped, vmapped_sooner
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.features import is_sparse
from geolr_jax.fitting.inputs import LARGEST_VALUE
from geolr_jax.geometry import Plane
from geolr_jax.matrices import dense, sparse
from geolr_jax.matrices.blocks import BLOCK_ROWS, Matrix
from geolr_jax.matrices.host import CACHED_CELLS
from geolr_jax.matrices.origins import typical_row, typical_sparse_row
from geolr_jax.problems.frames import Frame
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.readers import WIDTHS, DeviceReader, HostReader, Reader
from geolr_jax.quick.readings import Powers
from geolr_jax.solvers import rounds
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import RUNNING
from geolr_jax.threads import WORKERS, in_threads, single_threaded_blas
from geolr_jax.trees import joined, put, take

CHUNK_BYTES = 2**28
CHUNK_FLOPS = 2**28  # Of Hessians. Keeps a round short, and a chunk of stragglers cheap.
MOST_ON_HOST = 2**22  # Cells. A larger dense X is read in place, on the device.
WIDE = 512
SMALL_JOB = 2**20  # Cells. Below it, compiling costs more than running, so a single fit is padded.


class Engine:
    """A batch with its X on the device and its columns measured. Use it under `enable_x64`."""

    def __init__(self, batch: Batch, pad: bool = True, lenient: bool = False) -> None:
        """If `lenient`, samples with values out of range are marked, where others are refused."""
        self.batch, data, options = batch, batch.data, batch.options
        X = data.features.values
        *_, self.n, self.d = X.shape
        self.size = data.planes * (self.d + 1)  # Of θ.
        self.shared, self.sparse = X.ndim == 2, is_sparse(X)
        small = pad and len(batch) == batch.job_size == 1 and self.n * self.d < SMALL_JOB
        self.padded_rows = max(128, _power_of_two(self.n)) if small else self.n
        self.alone = batch.job_size == 1
        cells = self.n * self.d * (batch.job_size if batch.job_size >= WIDTHS[0] else 1)
        most = MOST_ON_HOST * (1 if cells == self.n * self.d else 4)
        self.reads_on_device = (
            self.shared and not self.sparse and (cells > most or X.size > MOST_ON_HOST)
        )
        if self.shared:
            typical = typical_sparse_row if self.sparse else typical_row
            origin = typical(X, data.weight[batch.sample[0]]).astype(float)
        else:
            origin = typical_row(X, as_rows(data).weight).astype(float)
        self.origin = np.broadcast_to(origin, (len(data.weight), self.d))

        with np.errstate(all="ignore"):
            self.moments = Moments.of(*self._powers())
        self.out_of_range = self._check_range(origin, lenient)
        if self.out_of_range.any():
            self.moments = put(self.moments, self.out_of_range, Moments(*[1] * len(self.moments)))
        unit = self.moments.spread[data.ruler] if options.standardize else np.ones(self.d)
        restrictions = batch.restrictions_given(self.moments.shares > 0)
        self.frame = Frame.of(
            self.moments, self.origin, batch.loss, options.fit_intercept, unit, restrictions
        )

    @cached_property
    def X(self) -> Matrix:
        """The shared X, on the device."""
        return on_device(self.batch.data.features.values, self.origin[0], self.padded_rows)

    @cached_property
    def _reader(self) -> Reader:
        rows = as_rows(self.batch.data)
        if self.reads_on_device:
            return DeviceReader(rows, self.origin[0], self.X, self.alone)  # type: ignore[arg-type]
        return HostReader(rows, self.origin[0])

    def reader(self, samples: np.ndarray) -> tuple[Reader, np.ndarray]:
        """One that has these samples, and their numbers in it."""
        if self.shared:
            return self._reader, samples
        is_run = np.all(np.diff(samples) == 1)  # Then a view serves.
        rows = as_rows(
            self.batch.data.of_samples(np.s_[samples[0] : samples[-1] + 1] if is_run else samples)
        )
        return HostReader(rows, self.origin[samples]), np.arange(samples.size)

    def _powers(self) -> Any:
        job, count = Powers(self.batch.data.classes.size), len(self.origin)

        def run(samples: np.ndarray) -> Any:
            reader, numbers = self.reader(samples)
            return reader.sums(job, numbers, (), rough=False)

        if count == 1 or self.reads_on_device:
            return run(np.arange(count))
        cells = count * self.n * (job.classes + 1 if self.shared else self.d + 1)
        chunks = np.array_split(np.arange(count), min(count, -(-cells // (2 * CACHED_CELLS))))
        _ = self.shared and self._reader
        with single_threaded_blas():
            return joined(in_threads(run, chunks))

    def objectives(self, members: np.ndarray) -> Objectives:
        batch, samples = self.batch, self.batch.sample[members]
        frame, loss, weight = (
            self.frames(samples),
            take(batch.loss, members),
            batch.data.weight,
        )
        reader, numbers = self.reader(samples)
        total, strengths = (
            self.moments.total[samples],
            frame.strengths(take(batch.penalty, members)),
        )
        lightest = self._lightest[samples] if weight.dtype.kind == "f" else np.ones(samples.size)
        return Objectives(
            reader, batch.has_corners, numbers, total, lightest, frame, loss, *strengths
        )

    @cached_property
    def _lightest(self) -> np.ndarray:
        weight = as_rows(self.batch.data).weight
        lightest = (
            weight.min(axis=1, initial=np.inf, where=weight > 0) if weight.dtype != bool else 1.0
        )
        return np.broadcast_to(lightest, len(self.origin))

    def _check_range(self, origin: np.ndarray, lenient: bool) -> np.ndarray:
        features, weight = self.batch.data.features, self.batch.data.weight
        weight = weight[self.batch.sample[0]] if self.shared else weight  # The origin's.
        with np.errstate(all="ignore"):
            large = ~(np.sqrt(self.moments.square * self.n) + abs(origin) < LARGEST_VALUE)
            reach = self.moments.spread * math.sqrt(self.n)
            large |= np.isnan(self.moments.mean)
            if large.any():
                features.require_usable(np.finfo(float).max if lenient else LARGEST_VALUE)
            if lenient:
                return np.any(large | features.unresolved(origin, reach, weight), axis=1)
        features.require_resolvable(origin, reach.max(axis=0) if self.shared else reach, weight)
        return np.zeros(len(reach), bool)

    def frames(self, samples: Any) -> Frame:
        """Many members of one sample get views, as a frame is as large as seven planes."""
        if np.size(samples) < 2 or self.size < WIDE or np.ptp(samples):
            return take(self.frame, samples)
        frame = take(self.frame, samples[0])
        return Frame(*(np.broadcast_to(part, (samples.size, part.size)) for part in frame))

    def rows(self, samples: np.ndarray) -> Rows:
        data = self.batch.data.of_samples(samples)
        if self.shared:
            X = self.X
        else:
            X = dense.from_host(data.features.values, self.origin[samples], self.padded_rows)
        masks = data.weight.dtype == bool and len(self.origin) > 1
        return Rows(
            X,
            self._staged(data.labels, data.labels.dtype),
            self._staged(data.weight, bool if masks else float),
            None if data.offset is None else self._staged(data.offset, float),
        )

    @property
    def _axes(self) -> Rows:
        """Which parts of the rows have a batch axis."""
        X, labels, offset = (0 if varies else None for varies in self.batch.data.varying)
        return Rows(X if self.shared else dense.Dense(0, 0, None), labels, 0, offset)  # type: ignore[arg-type]

    def _staged(self, values: np.ndarray, dtype: Any) -> Any:
        padded = dense.aligned_zeros((*values.shape[:-1], self.padded_rows), dtype)
        padded[..., : self.n] = values
        return padded

    def problems(self, members: np.ndarray) -> Problem:
        samples = self.batch.sample[members]
        moments, frame = take((self.moments, self.frame), samples)
        loss, penalty = take((self.batch.loss, self.batch.penalty), members)
        return Problem(self.rows(samples), moments, frame, loss, penalty, np.zeros(samples.size))

    def map(
        self,
        program: Callable[..., Any],
        members: np.ndarray,
        each: tuple[Any, ...] = (),
        shared: tuple[Any, ...] = (),
        static: tuple[Any, ...] = (),
        *,
        width: int,
    ) -> Any:
        """`program(problem, *each, *shared, *static)` for each member, as NumPy arrays."""

        def run(part: np.ndarray) -> Any:
            arguments = (self.problems(members[part]), *take(each, part))
            return self._mapped(program, self._axes, arguments, shared, static)

        return in_chunks(run, np.arange(members.size), width)

    def bound(self, program: Callable[..., Any], member: int, *each: Any) -> Callable[..., Any]:
        """`program` for one member, given `(shared, static)`. Its rows are staged only once."""
        arguments = jax.device_put((self.problems(np.array([member])), *take(each, [member])))
        return lambda *rest: take(
            jax.device_get(self._mapped(program, self._axes, arguments, *rest)), 0
        )

    @property
    def _mapped(self) -> Callable[..., Any]:
        return vmapped_sooner if self.n * self.d < SMALL_JOB else vmapped

    def starting(self, members: np.ndarray, start: Plane | None = None) -> State:
        """Fits that are about to start, from these planes if any are given."""
        frame = self.frames(self.batch.sample[members])
        theta = frame.rest if start is None else self.coordinates(members, start)
        return State.at(
            theta, frame, self.padded_rows, self.batch.loss, take(self.batch.penalty, members)
        )

    def finish(
        self,
        members: np.ndarray,
        state: State,
        limits: Limits,
        direct: bool,
        goes_on: Callable[[State], Any] = lambda state: True,
    ) -> State:
        """Run rounds. Finished members leave the batch, so a slow one holds up no other."""
        width = self.narrow_width(members.size, direct)
        while (running := np.flatnonzero((state.status == RUNNING) & goes_on(state))).size:
            each = (take(state, running),)
            moved = self.map(
                rounds.advance, members[running], each, (limits,), (direct,), width=width
            )
            state = put(state, running, moved)
        return state

    def for_job(self, size: int) -> "Engine":
        """The same engine, with chunks that suit a job of this many members."""
        engine = copy.copy(self)
        engine.batch = replace(self.batch, job_size=size)
        return engine

    def narrow_width(self, count: int, direct: bool = True) -> int:
        """Members per chunk for programs that use a Hessian for each. Few values occur."""
        p, count = self.size, max(count, self.batch.job_size)
        scratch, flops = 8 * p * (10 * p + 2 * BLOCK_ROWS), self.n * p * p
        if self.sparse and not direct:  # Gathers gain nothing from company, and wait for it.
            return 1
        if not direct:
            scratch, flops = 800 * p, 16 * self.batch.data.features.values.size * p / (self.d + 1)
        most = min(64, self._most(scratch), CHUNK_FLOPS / (flops + 1))
        most = max(1, _power_of_two(most + 1) // 2)
        return 1 if count == 1 else min(most, 8) if count <= 8 else most

    def wide_width(self, count: int, matrices: int = 0) -> int:
        """Members per chunk for programs whose cost is products with X, which like it wide."""
        p = self.size
        most = min(128, self._most(8 * (matrices * p * p + 100 * p + 4 * BLOCK_ROWS)))
        if count == 1:
            return 1
        chunks = math.ceil(count / most / WORKERS) * WORKERS if count > 64 else 1
        return min(most, math.ceil(count / chunks / 8) * 8)

    def _most(self, scratch: int) -> int:
        rows = 16 * self.padded_rows * (1 if self.shared else 1 + self.d)
        if self.sparse:
            rows += 16 * self.batch.data.features.values.nnz // sparse.PACKET
        return max(1, CHUNK_BYTES // (rows * self.batch.data.planes + scratch))

    def plane(self, members: Any, theta: np.ndarray) -> Plane:
        samples = self.batch.sample[members]
        return self.frames(samples).plane(theta, self.origin[samples])

    def coordinates(self, members: Any, plane: Plane) -> np.ndarray:
        samples = self.batch.sample[members]
        return self.frames(samples).coordinates(plane, self.origin[samples])


def as_rows(data: Data) -> Rows:
    """For a `Reader`."""
    _, labels, offset = data.varying
    weight = data.weight if data.weight.strides[0] else data.weight[:1]
    if weight.strides[1] == 0 and np.all(weight[:, 0] == 1):
        weight = np.ones(weight.shape, bool)
    labels = data.labels if labels else data.labels[None]
    offset = data.offset if offset or data.offset is None else data.offset[None]
    return Rows(data.features.values, labels, weight, offset)


def on_device(X: Any, origin: np.ndarray, padded_rows: int) -> Matrix:
    return (sparse if is_sparse(X) else dense).from_host(X, origin, padded_rows)


def _power_of_two(least: float) -> int:
    return 2 ** math.ceil(math.log2(least))
