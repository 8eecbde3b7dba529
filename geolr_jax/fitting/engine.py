"""Runs a program, written for one problem, over the members of a batch, chunk by chunk."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.batch import Batch, put, take
from geolr_jax.fitting.inputs import LARGEST_VALUE
from geolr_jax.geometry import Plane
from geolr_jax.matrices import dense
from geolr_jax.problems import Frame, Problem, Rows
from geolr_jax.solvers import rounds
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import RUNNING

CHUNK_BYTES = 2**28
CHUNK_FLOPS = 2**28  # Of Hessians. Keeps a round short, and a chunk of stragglers cheap.
SMALL_JOB = 2**20  # Cells. A single fit below this is padded, so that few shapes are compiled.
WORKERS = min(os.cpu_count() or 1, 4)


class Engine:
    """A batch with its X on the device and its columns measured. Use it under `enable_x64`."""

    def __init__(self, batch: Batch, pad: bool = True) -> None:
        self.batch, data, options = batch, batch.data, batch.options
        X = data.features.values
        *_, self.n, self.d = X.shape
        self.shared = X.ndim == 2
        small = pad and len(batch) == 1 and self.n * self.d < SMALL_JOB
        self.padded_rows = max(128, _power_of_two(self.n)) if small else self.n
        if self.shared:
            origin = dense.typical_row(X, data.weight[batch.sample[0]]).astype(float)
            self.X = dense.from_host(X, origin, self.padded_rows)
        else:
            X = np.broadcast_to(X, (len(data.weight), self.n, self.d))
            origin = dense.typical_row(X, data.weight).astype(float)
        self.origin = np.broadcast_to(origin, (len(data.weight), self.d))

        samples = np.arange(len(data.weight))
        self.moments = _in_chunks(
            lambda part: _vmapped(Rows.moments, (self.rows(part),), (), ()),
            samples,
            self.wide_width(samples.size),
        )
        with np.errstate(all="ignore"):
            if not np.all(np.sqrt(self.moments.square * self.n) + abs(self.origin) < LARGEST_VALUE):
                data.features.require_usable()
        reach = self.moments.spread * math.sqrt(self.n)
        features = data.features._replace(values=X)
        features.require_resolvable(origin, reach.max(axis=0) if self.shared else reach)
        unit = self.moments.spread[data.ruler] if options.standardize else np.ones(self.d)
        self.frame = Frame.of(self.moments, self.origin, batch.loss, options.fit_intercept, unit)

    def rows(self, samples: np.ndarray) -> Rows:
        data = self.batch.data
        if self.shared:
            X = self.X
        else:
            stack = np.broadcast_to(data.features.values, (len(data.weight), self.n, self.d))
            X = dense.from_host(stack[samples], self.origin[samples], self.padded_rows)
        signs = data.signs
        if signs.ndim == 2:
            signs = np.broadcast_to(signs, data.weight.shape)[samples]
        weight = data.weight[samples]
        masks = weight.dtype == bool and len(data.weight) > 1
        return Rows(X, self._staged(signs, np.int8), self._staged(weight, bool if masks else float))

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
            return _vmapped(program, arguments, shared, static)

        return _in_chunks(run, np.arange(members.size), width)

    def finish(
        self,
        members: np.ndarray,
        state: State,
        limits: Limits,
        goes_on: Callable[[State], Any] = lambda state: True,
    ) -> State:
        """Run rounds. Finished members leave the batch, so a slow one holds up no other."""
        width = self.narrow_width(members.size)
        while (running := np.flatnonzero((state.status == RUNNING) & goes_on(state))).size:
            each = (take(state, running),)
            moved = self.map(rounds.advance, members[running], each, (limits,), width=width)
            state = put(state, running, moved)
        return state

    def narrow_width(self, count: int) -> int:
        """Members per chunk for programs that build a Hessian for each. Few values occur."""
        p = self.d + 1
        most = min(64, self._most(8 * p * (10 * p + 2 * dense.BLOCK_ROWS)))
        most = max(1, _power_of_two(min(most, CHUNK_FLOPS / (self.n * p * p)) + 1) // 2)
        return 1 if count == 1 else min(most, 8) if count <= 8 else most

    def wide_width(self, count: int, matrices: int = 0) -> int:
        """Members per chunk for programs whose cost is products with X, which like it wide."""
        p = self.d + 1
        most = min(128, self._most(8 * (matrices * p * p + 100 * p + 4 * dense.BLOCK_ROWS)))
        if count == 1:
            return 1
        chunks = math.ceil(count / most / WORKERS) * WORKERS if count > 64 else 1
        return min(most, math.ceil(count / chunks / 8) * 8)

    def _most(self, scratch: int) -> int:
        rows = 16 * self.padded_rows * (1 if self.shared else 1 + self.d)
        return max(1, CHUNK_BYTES // (rows + scratch))

    def plane(self, members: Any, theta: np.ndarray) -> Plane:
        samples = self.batch.sample[members]
        return take(self.frame, samples).plane(theta, self.origin[samples])

    def coordinates(self, members: Any, plane: Plane) -> np.ndarray:
        samples = self.batch.sample[members]
        return take(self.frame, samples).coordinates(plane, self.origin[samples])


@partial(jax.jit, static_argnums=(0, 3))
def _vmapped(program: Callable[..., Any], each: Any, shared: Any, static: Any) -> Any:
    """Map a program over its first arguments. Rows that the members share stay one array."""
    subject, *others = each
    rows = subject if isinstance(subject, Rows) else subject.rows
    axes: Any = jax.tree.map(lambda leaf: 0 if leaf.ndim == 2 else None, rows)
    if not isinstance(subject, Rows):
        axes = Problem(axes, *[0] * (len(subject) - 1))  # type: ignore[arg-type]
    return jax.vmap(lambda one, rest: program(one, *rest, *shared, *static), (axes, 0))(
        subject, others
    )


def _in_chunks(run: Callable[[np.ndarray], Any], items: np.ndarray, width: int) -> Any:
    """Concatenate `run` over equal chunks. The last is filled up, so one program serves all."""
    count = items.size
    parts = np.pad(items, (0, -count % width), "edge").reshape(-1, width)
    results = _in_threads(lambda part: jax.device_get(run(part)), parts)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *results)


def _in_threads(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Small programs and factorisations leave cores idle, so a few run at once."""
    items = list(items)
    if len(items) == 1:
        return [work(items[0])]
    device = jax.config.jax_default_device

    def in_context(item: Any) -> Any:
        with jax.enable_x64(True), jax.default_device(device):  # Both hold for one thread only.
            return work(item)

    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(in_context, items))


def _power_of_two(least: float) -> int:
    return 2 ** math.ceil(math.log2(least))
