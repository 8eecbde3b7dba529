"""L1 on many columns: fit a few, then let in those that want to leave 0, until none does."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from geolr_jax.fitting.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.problems.problem import Problem
from geolr_jax.solvers import rounds
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import Status
from geolr_jax.trees import put, take

Solver = Callable[[Engine, np.ndarray, Plane | None, Limits], State]

SMALLEST = 128  # Coordinates. Sets grow fourfold from here, so that few shapes are compiled.
WAVE = 8
HEADROOM = 1.25
TIE = 1e-6  # A pull that exceeds L1 by this share has nothing to gain.


def pay_off(engine: Engine, members: np.ndarray) -> np.ndarray:
    batch = engine.batch
    many = engine.size > rounds.MOST_DIRECT and engine.d > SMALLEST
    suitable = many and batch.options.solver != "newton-cg" and not batch.loss.linear
    return (batch.penalty.l1[members] > 0) & suitable


def sift(
    engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits, solve: Solver
) -> State:
    """Along a path, a few members at a time, each wave from the end of the one before."""
    state, samples = engine.starting(members, start), engine.batch.sample[members]
    order = np.lexsort((-engine.batch.penalty.l1[members], samples))
    rank = np.arange(order.size) - np.searchsorted(samples[order], samples[order])
    waves = rank // WAVE * (start is None and engine.batch.loss.convex)
    width = engine.wide_width(np.sum(waves == 0))
    for wave in range(waves.max() + 1):
        places = np.flatnonzero(waves == wave)
        own, plane = order[places], take(start, order[places])
        if wave:
            last = order[places - rank[places] % WAVE - 1]
            plane = engine.plane(members[last], state.theta[last])
        state = put(state, own, _sift_wave(engine, members[own], plane, limits, solve, width))
    return state


def _sift_wave(
    engine: Engine,
    members: np.ndarray,
    start: Plane | None,
    limits: Limits,
    solve: Solver,
    width: int,
) -> State:
    state, samples = engine.starting(members, start), engine.batch.sample[members]
    looked_at = np.zeros((members.size, engine.d), bool)
    pending = np.arange(members.size)
    while pending.size:
        urge = engine.map(urges, members[pending], (take(state, pending),), width=width).max(axis=1)
        out_of_steps = state.steps[pending] >= limits.max_steps
        wanting = ((urge > 1 + TIE) & ~looked_at[pending]).any(axis=1) | (state.steps[pending] == 0)
        state.status[pending[wanting & out_of_steps]] = Status.MAX_STEPS.code
        pending, urge = pending[wanting & ~out_of_steps], urge[wanting & ~out_of_steps]

        # Members of one sample, such as a path, want much the same columns.
        for sample in np.unique(samples[pending]):
            group = pending[samples[pending] == sample]
            columns = _chosen(urge[samples[pending] == sample].max(axis=0), engine.frame.planes)
            warm = start is not None or state.steps[group].any()
            solved = _on_columns(
                engine, members[group], columns, take(state, group), warm, limits, solve
            )
            # Forgetting the columns that were left out is safe only while the objective falls.
            looked_at[group] &= ~(solved.value < state.value[group])[:, None]
            looked_at[group[:, None], columns] = True
            state = put(state, group, solved)
    return state


def urges(problem: Problem, state: State) -> Array:
    """Each weight's pull away from 0, as a share of its L1 strength. Infinite if it has left."""
    frame, stage = problem.frame, rounds.staged(problem, state)
    gradient = stage.evaluate(state.theta).gradient
    pull = jnp.maximum(-gradient * (frame.upper > 0), gradient * (frame.lower < 0))
    urge = jnp.where((state.theta != 0) | (stage.l1 == 0), jnp.inf, pull / stage.l1)
    return frame.by_plane(jnp.where(frame.gain > 0, urge, 0))[:, :-1]


def _chosen(urge: np.ndarray, planes: int) -> np.ndarray:
    size = SMALLEST
    while size // planes - 1 < HEADROOM * np.isinf(urge).sum() + 10:
        size *= 4
    return np.sort(np.argsort(-urge, kind="stable")[: size // planes - 1])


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
        full = np.zeros_like(engine.frame.by_plane(state.theta))
        full[..., np.append(columns, -1)] = engine.frame.by_plane(theta)
        return full.reshape(state.theta.shape)

    multipliers = state.multipliers.copy()
    multipliers[:, : engine.n] = solved.multipliers[:, : engine.n]
    return solved._replace(
        multipliers=multipliers,
        theta=widened(solved.theta),
        other_theta=widened(solved.other_theta),
        steps=state.steps + np.maximum(solved.steps, 1),
    )
