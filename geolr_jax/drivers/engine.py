"""A batch as problems for the solvers, in chunks that fit a memory budget."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.drivers.mapping import in_chunks, vmapped
from geolr_jax.drivers.member_chunks import in_member_chunks
from geolr_jax.drivers.scaled_batch import ScaledBatch
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import compact
from geolr_jax.losses import Loss
from geolr_jax.operators import dense, sparse
from geolr_jax.operators.blocks import BLOCK_ROWS, Matrix
from geolr_jax.operators.staging import device_block, staged
from geolr_jax.problems.passes import DeviceOperator
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows
from geolr_jax.programs import HUGE
from geolr_jax.solvers import outer_loop
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import RUNNING
from geolr_jax.trees import as_batch, put, take

CHUNK_FLOPS = 2**28  # Of Hessians. Keeps a call short, and a chunk of stragglers cheap.
SMALL_JOB = 2**20  # Entries of X. With `pad`, single fits below this share their programs.


class Engine(ScaledBatch):
    """Runs solvers on its members. Use it within `placement.opened()`."""

    def __init__(self, batch: Batch, pad: bool = False, lenient: bool = False) -> None:
        super().__init__(batch, lenient)
        small = pad and len(batch) == batch.job_size == 1 and self.n * self.d < SMALL_JOB
        self.padded_rows = max(128, _power_of_two(self.n)) if small and self.on_host else self.n
        self._block = min(self.n, device_block(self.placement, self.d)) or BLOCK_ROWS

    @cached_property
    def X(self) -> Matrix:
        """The shared X, on the device."""
        if isinstance(self._operator, DeviceOperator):
            return self._operator.rows.X
        return staged(
            self.batch.data.features.values, self.origin[0], self.padded_rows, self.placement
        )

    def rows(self, samples: np.ndarray) -> Rows:
        data = self.batch.data.of_samples(samples)
        if self.shared:
            X = self.X
        else:
            X = staged(data.features.values, self.origin[samples], self.padded_rows, self.placement)
        masks = data.weight.dtype == bool and len(self.origin) > 1
        if not self.on_host:  # Then moving weights costs more than compiling for their type.
            masks = masks or self._is_unweighted
        return Rows(
            X,
            self._staged(data.labels, data.labels.dtype),
            self._staged(data.weight, bool if masks else float),
            *jax.tree.map(lambda x: self._staged(x, x.dtype), (data.offset, *data.known[1:])),
        )

    @cached_property
    def _is_unweighted(self) -> bool:
        return compact(self.batch.data.weight).size == 1 and self.batch.data.weight[0, 0] == 1

    def _axes(self, rows: Rows) -> Rows:
        """Which parts of them have a batch axis."""
        X, labels, offset = (0 if varies else None for varies in self.batch.data.varying)
        stack = None if self.shared else replace(rows.X, cells=X, origin=X, filled=None)
        return Rows(stack, labels, 0, offset, labels, labels)

    def _staged(self, values: np.ndarray, dtype: Any) -> Any:
        padded = dense.aligned_zeros((*values.shape[:-1], self.padded_rows), dtype)
        padded[..., : self.n] = values
        return padded

    def problems(self, members: np.ndarray) -> Problem:
        samples = self.batch.sample[members]
        moments, scaling = take((self.moments, self.scaling), samples)
        batch, ridge = self.batch, np.zeros(samples.size)
        loss, penalty, function = take((batch.loss, batch.penalty, batch.function), members)
        return Problem(self.rows(samples), moments, scaling, loss, penalty, function, ridge)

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

        _ = self.shared and self.X  # Staged once, before the threads ask for it.

        def run(part: np.ndarray) -> Any:
            arguments = (self.problems(members[part]), *take(each, part))
            return self._mapped(program, arguments, shared, static)

        return in_chunks(run, np.arange(members.size), width, self.placement)

    def bound(self, program: Callable[..., Any], member: int, *each: Any) -> Callable[..., Any]:
        """`program` for one member, given `(shared, static)`. Its rows are staged only once."""
        arguments = jax.device_put((self.problems(np.array([member])), *take(each, [member])))
        return lambda *rest: take(jax.device_get(self._mapped(program, arguments, *rest)), 0)

    def _mapped(self, program: Callable[..., Any], each: Any, shared: Any, static: Any) -> Any:
        return vmapped(program, self._axes(each[0].rows), each, shared, static, self.placement)

    def starting(self, members: np.ndarray, start: Plane | None = None) -> State:
        """Fits that are about to start, from these planes if any are given."""
        scaling = self.scalings(self.batch.sample[members])
        theta = scaling.rest if start is None else self.coordinates(members, start)
        loose = scaling.loose(take(self.batch.penalty, members))
        return State.at(theta, scaling, self.margins, self.batch.loss, loose)

    def run(
        self,
        program: Callable[..., Any],
        members: np.ndarray,
        *each: Any,
        shared: tuple[Any, ...] = (),
        direct: bool | None = None,
        starts: int = 1,
    ) -> Any:
        """`program(oracle, *each, *shared)`, which takes NumPy or JAX arrays.

        NumPy runs it with nothing to compile. On an accelerator it is compiled whole, so that
        values for each row stay there. A program that can form Hessians gets `direct` last.
        """
        static = () if direct is None else (direct,)
        if not self.host_makes_passes or (self.placement.accelerated and not self.streamed):
            width = self.narrow_width(members.size, bool(direct))
            program = _OnOracle(program, len(each))
            return self.map(program, members, each, shared, static, width=width)

        def run(chunk: np.ndarray) -> Any:
            own = each if chunk.size == members.size else take(each, chunk)
            return program(self.oracle(members[chunk]), *own, *shared, *static)

        held = (4 * self.size if direct else 100) * self.size + 4 * self.n * self.scaling.planes
        with np.errstate(all="ignore"):
            return in_member_chunks(self, run, np.arange(members.size), held, starts)

    def finish(
        self,
        members: np.ndarray,
        state: State,
        limits: Limits,
        direct: bool,
        goes_on: Callable[[State], Any] = lambda state: True,
    ) -> State:
        """Run the outer loop. Finished members leave the batch, so a slow one holds up no other."""
        while (running := np.flatnonzero((state.status == RUNNING) & goes_on(state))).size:
            own = members[running], take(state, running)
            moved = self.run(outer_loop.advance, *own, shared=(limits,), direct=direct)
            state = put(state, running, moved)
        return state

    def for_job(self, size: int) -> "Engine":
        """The same engine, with chunks that suit a job of this many members."""
        engine = copy.copy(self)
        engine.batch = replace(self.batch, job_size=size)
        return engine

    def for_loss(self, loss: Loss) -> "Engine":
        """The same engine under a smooth loss that has no parameters."""
        engine = copy.copy(self)
        engine.batch = replace(self.batch, loss=loss)
        vars(engine).update(_kinks=None, present=self.moments.shares > 0)
        return engine

    def narrow_width(self, count: int, direct: bool = True) -> int:
        """Members per chunk for programs that use a Hessian for each. Few values occur."""
        p, pace = self.size, self.placement.pace
        count = -(-max(count, self.batch.job_size) // self.placement.lanes)
        scratch, flops = 8 * p * (10 * p + 2 * self._block), self.n * p * p
        if self.sparse and not direct:  # Gathers gain nothing from company, and wait for it.
            return 1
        if not direct:
            scratch, flops = 800 * p, 16 * self.batch.data.features.values.size * p / (self.d + 1)
        work = pace * CHUNK_FLOPS / (flops + 1)
        most = min(64 * pace**2, max(64, 2 * count), self._most(scratch), work)
        most = max(1, _power_of_two(most + 1) // 2)
        return 1 if count == 1 else min(most, 8) if count <= 8 else most

    def wide_width(self, count: int) -> int:
        """Members per chunk for programs whose cost is products with X, which like it wide."""
        workers, count = self.placement.workers, -(-count // self.placement.lanes)
        most = min(128 * self.placement.pace, self._most(8 * (100 * self.size + 4 * self._block)))
        if count == 1:
            return 1
        chunks = math.ceil(count / most / workers) * workers if count > 64 else 1
        return min(most, math.ceil(count / chunks / 8) * 8)

    def _most(self, scratch: int) -> int:
        rows = 16 * self.padded_rows * (1 if self.shared else 1 + self.d)
        if self.sparse:
            rows += 16 * self.batch.data.features.values.nnz // sparse.PACKET
        return max(1, self.placement.budget // (rows * self.batch.data.planes + scratch))


@dataclass(frozen=True)
class _OnOracle:
    """A program for an oracle, as one for a problem. So many arguments are the member's own."""

    program: Callable[..., Any]
    own: int
    maps = HUGE

    def __call__(self, problem: Problem, *arguments: Any) -> Any:
        each = as_batch(arguments[: self.own], jnp)
        return take(self.program(problem.oracle(), *each, *arguments[self.own :]), 0)


def _power_of_two(least: float) -> int:
    return 2 ** math.ceil(math.log2(least))
