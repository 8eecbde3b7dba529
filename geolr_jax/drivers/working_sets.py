"""L1 on many columns: fit a few, then let in those that want to leave 0, until none does."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from geolr_jax.drivers import smooth
from geolr_jax.drivers.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.operators.out_of_core import Resident
from geolr_jax.problems.oracle import Oracle
from geolr_jax.solvers import outer_loop
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.trees import take, write

type Solver = Callable[[Engine, np.ndarray, Plane | None, Limits], State]

SMALLEST = 128  # Coordinates. Compiled sets grow fourfold from here, so that few shapes occur.
WAVE = 8
HEADROOM = 1.25
NEWCOMERS = 30  # Columns that may enter a set at once, or else half as many as it has.
NEARLY = 0.95  # A column this near to leaving 0 may well do so as the others move.
TIE = 1e-6  # A pull that exceeds L1 by this share has nothing to gain.


def pay_off(engine: Engine, members: np.ndarray) -> np.ndarray:
    batch = engine.batch
    X = batch.data.features.values
    many = engine.size > outer_loop.MOST_DIRECT and engine.d > SMALLEST
    many &= engine.in_memory or isinstance(X, Resident)  # Others give only whole rows.
    many &= batch.function is None  # It may tie any columns together.
    suitable = many and batch.options.solver != "newton-cg" and not batch.loss.linear
    return (batch.penalty.l1[members] > 0) & suitable


def solve_in_waves(
    engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits, solve: Solver
) -> State:
    """Along a path, a few members at a time, each wave from the end of the one before."""
    state, samples = engine.starting(members, start), engine.batch.sample[members]
    state, l1 = take(state, np.arange(members.size)), engine.batch.penalty.l1[members]
    order = np.lexsort((-l1, samples))
    rank = np.arange(order.size) - np.searchsorted(samples[order], samples[order])
    waves = rank // WAVE * (start is None and engine.batch.loss.convex)
    pulls = np.zeros((members.size, engine.d))
    for wave in range(waves.max() + 1):
        places = np.flatnonzero(waves == wave)
        own = order[places]
        if wave:
            last = order[places - rank[places] % WAVE - 1]
            state.theta[own], state.fresh[own] = state.theta[last], False
            state.other_theta[own] = state.theta[last]
        part = take(state, own)
        violation = pulls[last] / l1[own, None] if wave else violations(engine, members[own], part)
        _solve_wave(engine, members[own], part, violation, bool(wave or start), limits, solve)
        write(state, own, part)
        pulls[own] = violation * l1[own, None]
    return state


def _solve_wave(
    engine: Engine,
    members: np.ndarray,
    state: State,
    violation: np.ndarray,
    warm: bool,
    limits: Limits,
    solve: Solver,
) -> None:
    """Moves `state` and `violation` in place, from the start to the end."""
    samples, pending = engine.batch.sample[members], np.arange(members.size)
    looked_at = np.zeros(violation.shape, bool)
    while pending.size:
        # Members of one sample, such as a path, want much the same columns.
        for sample in np.unique(samples[pending]):
            group = pending[samples[pending] == sample]
            given = engine, members[group], violation[group].max(axis=0), take(state, group)
            solved, columns = _on_working_set(
                *given, warm or state.steps[group].any(), limits, solve
            )
            # Forgetting the columns that were left out is safe only while the objective falls.
            looked_at[group] &= ~(solved.value < state.value[group])[:, None]
            looked_at[group[:, None], columns] = True
            write(state, group, solved)

        violation[pending] = violations(engine, members[pending], take(state, pending))
        pending = pending[((violation[pending] > 1 + TIE) & ~looked_at[pending]).any(axis=1)]
        out_of_steps = state.steps[pending] >= limits.max_steps
        state.status[pending[out_of_steps]] = Status.MAX_STEPS.code
        pending = pending[~out_of_steps]


def violations(engine: Engine, members: np.ndarray, state: State) -> np.ndarray:
    """Each column's pull away from 0, as a share of its L1 strength. Infinite if it has left."""
    return engine.run(_violations, members, state)


def _violations(oracle: Oracle, state: State) -> Any:
    theta, scaling, l1 = state.theta, oracle.scaling, oracle.l1
    xp, gradient = theta.__array_namespace__(), outer_loop.staged(oracle, state).evaluate(theta)[2]
    pull = xp.maximum(-gradient * (scaling.upper > 0), gradient * (scaling.lower < 0))
    violation = xp.where((theta != 0) | (l1 == 0), xp.inf, pull / l1)
    return scaling.by_plane(xp.where(scaling.gain > 0, violation, 0))[..., :-1].max(axis=-2)


def _on_working_set(
    engine: Engine,
    members: np.ndarray,
    violation: np.ndarray,
    state: State,
    warm: bool,
    limits: Limits,
    solve: Solver,
) -> tuple[State, np.ndarray]:
    """The members solved on the columns that have left 0 or most nearly do, and those columns."""
    planes, left = engine.scaling.planes, int(np.isinf(violation).sum())

    def on_first(count: int, solve: Solver) -> tuple[State, np.ndarray]:
        columns = np.sort(np.argpartition(-violation, min(count, violation.size) - 1)[:count])
        return _on_columns(engine, members, columns, state, warm, limits, solve), columns

    if smooth.suits(engine):  # It compiles nothing for a new size, so the set can be tight.
        count = np.clip(np.sum(violation > NEARLY), 1, left + max(NEWCOMERS, left // 2))
        solved, columns = on_first(int(count), smooth.solve)
        if not np.any(solved.status == RUNNING):
            return solved, columns
    size = SMALLEST
    while size // planes - 1 < HEADROOM * left + 10:
        size *= 4
    return on_first(size // planes - 1, solve)


def _on_columns(
    engine: Engine,
    members: np.ndarray,
    columns: np.ndarray,
    state: State,
    warm: bool,
    limits: Limits,
    solve: Solver,
) -> State:
    """Solve members of one sample with all other weights at 0."""
    batch = engine.batch.take(members).alone(engine.batch.sample[members[0]])
    plane = engine.plane(members, state.theta)
    start = plane._replace(w=plane.w[..., columns]) if warm else None
    remaining = limits._replace(max_steps=limits.max_steps - state.steps.max())
    narrowed = replace(
        batch.on_columns(columns), job_size=min(WAVE, int(np.bincount(engine.batch.sample).max()))
    )
    solved = solve(Engine(narrowed), np.arange(members.size), start, remaining)

    def widened(theta: np.ndarray) -> np.ndarray:
        """A column's coordinate does not depend on which others there are."""
        full = np.zeros(engine.scaling.by_plane(state.theta).shape)
        full[..., np.append(columns, -1)] = engine.scaling.by_plane(theta)
        return full.reshape(state.theta.shape)

    return solved._replace(
        theta=widened(solved.theta),
        other_theta=widened(solved.other_theta),
        steps=state.steps + np.maximum(solved.steps, 1),
    )
