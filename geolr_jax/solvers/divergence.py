"""Tell a finite optimum from one at infinity, where the objective stops falling just the same.

With unpenalised weights there may be no optimum, so such a fit has three phases. It APPROACHes
under a tiny ridge, and is then RELEASED. If the margins settle, it has converged. If a direction
raises some margins and lowers none, it RETURNs to the ridge's optimum, a well-defined plane. With
neither proof it is DOUBTED, and whoever runs it decides from the rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from geolr_jax.losses import MarginLoss
from geolr_jax.problems.problem import Problem
from geolr_jax.programs import BUILT_IN_FUNCTIONS
from geolr_jax.solvers.state import APPROACH, CLEARED, RELEASED, RETURN, Precision, State
from geolr_jax.solvers.status import DOUBTED, RUNNING, Status
from geolr_jax.trees import choose

SETTLED = 1e-3  # A Newton step that moves no margin m by more than this × (1 + |m|).
PATIENCE = 4  # Outer iterations for which margins may move while the objective does not.
FELT = 1e-13  # A smaller change of a margin, along a flat direction, is rounding error.
WEAKENING = 1e-2  # Of a ridge that proves not to be tiny.
NEARLY = 0.01  # Of the limit of the objective.
UNFELT = 1e-3  # Of the most that a direction moves any margin.
FARTHEST = 2.0**50  # Along a ray, in θ.
SATURATED = 1e-2  # A row whose slope is this share of that at margin 0 has little left to say.


def ridge(state: State) -> Array:
    held = (state.phase == APPROACH) | (state.phase == RETURN)
    return jnp.where(held, state.ridge, 0)


def probe(size: int) -> np.ndarray:
    """A fixed vector that has some part along any given direction."""
    rng = np.random.default_rng(0)
    return rng.uniform(1, 2, size) * rng.choice([-1, 1], size)


def is_unsaturated(loss: MarginLoss, margins: Array) -> Array:
    slope = loss.slope
    return jnp.abs(slope(margins)) > SATURATED * jnp.abs(slope(jnp.zeros((), margins.dtype)))


def _is_insatiable(loss: MarginLoss, dtype: DTypeLike) -> Array:
    """Whether a larger margin is always better: the slope fades away, where a hinge's stops."""
    slopes = loss.slope(2.0 ** jnp.arange(-40, 41, dtype=dtype))
    faintest = jnp.max(jnp.where(slopes < 0, slopes, -jnp.inf))
    return jnp.all(slopes < 0) | (faintest > 1e-10 * slopes[0]) & ~jnp.any(slopes > 0)


def may_be_bottomless(loss: MarginLoss) -> bool:
    """Whether it is convex, and not known to have a lower bound as the built-in losses do."""
    return loss.convex and not loss.unit_normal and loss.fn not in BUILT_IN_FUNCTIONS


def falls_for_ever(problem: Problem, theta: Array) -> Array:
    """Whether a convex objective still falls at the far end of a ray that no ridge holds back.

    The rays tried are θ's own and the intercept's. A loss such as 1 − m falls along them at a
    steady rate, so that soon any gap is small beside the objective, which is no optimum.
    """
    scaling, l1 = problem.scaling, problem.l1
    open_to = (problem.l2 == 0) & (scaling.gain > 0)
    low, high = (
        jnp.where(jnp.isinf(end) & open_to, end, 0) for end in (scaling.lower, scaling.upper)
    )
    ways = jnp.stack([theta, theta * (scaling.metric == 0)]).clip(low, high)
    ways /= abs(ways).max(axis=1, keepdims=True)
    gradients = jax.vmap(problem.evaluate)(scaling.rest + FARTHEST * ways).gradient
    rates = jnp.sum(gradients * ways + l1 * abs(ways), axis=1)
    steepness = abs(problem.loss.slope(jnp.zeros((), theta.dtype)))
    return jnp.any(rates < -Precision.of(theta).slack * steepness)


class Evidence(NamedTuple):
    """What the rows' margins say at the start of an outer iteration."""

    settled: Array  # The Newton step hardly moves them.
    escaped: Array  # Some have run so far that the Hessian may have lost sight of their direction.
    blurred: Array  # It has lost sight of a direction that moves all rows.
    right: Array  # All are positive.
    split: Array  # The unpenalised weights alone make all of them positive.
    recedes: Array  # Some direction raises one and lowers none.
    abandoned: Array  # Some are so far on the wrong side that a bounded loss has given them up.


def examine(
    problem: Problem, theta: Array, step: Array, flat_parts: Array, exact: bool
) -> Evidence:
    """`flat_parts` are directions that the Hessian cannot see, or if not `exact`, may not."""
    scaling, loose = problem.scaling, problem.scaling.loose(problem.penalty)
    may_move = loose | (scaling.metric == 0)
    low, high = (
        jnp.where(jnp.isinf(end) & may_move, end, 0) for end in (scaling.lower, scaling.upper)
    )
    ways = jnp.stack([theta, step, *flat_parts]).clip(low, high)

    def drift(margins: Array, gains: Array) -> Array:
        return jnp.abs(gains[0]) / (1 + jnp.abs(margins))

    def effects(margins: Array, gains: Array) -> tuple[Array, ...]:
        unsaturated, by_probe, gains = (
            is_unsaturated(problem.loss, margins),
            jnp.abs(gains[0]),
            gains[1:],
        )
        by_rows = jnp.stack(
            [-margins, ~unsaturated, ~unsaturated * -margins, by_probe, unsaturated * by_probe]
        )
        return by_rows, gains, -gains, unsaturated * jnp.abs(gains)

    # Most fits are held by a penalty, and need only to have settled.
    needed = loose.any() | flat_parts.any() | (not problem.loss.convex)
    (worst, saturated, wrong, probed, unsaturated_probed), rise, fall, felt = _zeros_unless(
        needed, lambda: problem.largest(effects, theta, flat_parts[-1], *ways)
    )
    reach = jnp.maximum(rise, fall)
    # Nearly collinear columns give a flat part too, but it moves every row, not only far ones.
    unfelt = felt < UNFELT * reach if exact or not problem.loss.convex else saturated > 0
    return Evidence(
        settled=problem.largest(drift, theta, step) <= SETTLED,
        escaped=jnp.any(((reach > 1e-4) & unfelt)[2:]),  # Of the flat parts.
        blurred=(unsaturated_probed > jnp.maximum(FELT, UNFELT * probed)) & exact,
        right=worst < 0,
        split=fall[0] < 0,
        recedes=jnp.any((rise > SETTLED) & (fall <= Precision.of(theta).slack * rise)),
        abandoned=(wrong > 0) & (not problem.loss.convex),
    )


def _zeros_unless(needed: Array, compute: Callable[[], Any]) -> Any:
    """Under `vmap` a `cond` always computes. A loop does so only if some member needs it."""
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(compute))
    return lax.while_loop(lambda now: now[0], lambda now: (~now[0], compute()), (needed, zeros))[1]


def judge(problem: Problem, state: State, evidence: Evidence, flat: Array) -> State:
    """End the fit or change its phase. `flat` says that the objective has stopped falling."""
    doubts = jnp.where(flat & ~evidence.settled, state.doubts + 1, 0)
    restless = doubts >= PATIENCE
    insatiable = _is_insatiable(problem.loss, state.theta.dtype)
    suspect = insatiable & problem.scaling.loose(problem.penalty).any() & (state.phase == RELEASED)
    proven = suspect & (evidence.split | flat & evidence.recedes)
    diverges = proven | suspect & (restless | flat & evidence.escaped)

    # If every weight is penalised only the intercept can run away, under a non-convex loss.
    runaway = restless & evidence.abandoned
    gives_up = runaway | restless & (state.phase == CLEARED) | flat & ~insatiable
    ended = (state.phase != APPROACH) & (flat & evidence.settled | gives_up)
    status = jnp.where(runaway, Status.UNBOUNDED.code, state.diagnosis)
    state = state._replace(status=jnp.where(ended, status, RUNNING), doubts=doubts)

    diverging = returning(state, jnp.where(proven, Status.SEPARATED.code, Status.UNBOUNDED.code))
    doubted = state._replace(status=jnp.full_like(state.status, DOUBTED))
    diverging = diverging._replace(limit=jnp.where(evidence.split, 0, diverging.limit))
    verdict = choose(proven | evidence.abandoned, diverging, doubted)
    return choose(diverges, verdict, _returned(state, evidence))


def _returned(state: State, evidence: Evidence) -> State:
    """A fit that is back at the ridge's optimum ends there only if that can stand in."""
    back = (state.phase == RETURN) & (state.status == state.diagnosis)
    separated, margin = state.status == Status.SEPARATED.code, NEARLY * jnp.abs(state.limit)
    again = cleared(state)._replace(phase=state.phase)
    state = choose(back & evidence.split, state._replace(other_theta=state.theta), state)

    # Beside a far row, or along nearly collinear columns, the ridge is not tiny after all.
    distorts = back & separated & ~evidence.right & (state.value > state.limit + margin)
    distorts &= state.ridge * WEAKENING >= Precision.of(state.theta).least_ridge / 2
    state = choose(distorts, again._replace(ridge=state.ridge * WEAKENING), state)

    # A loss that is not convex may have run to an infinity that is worse than this plane.
    beats = back & ~separated & (state.value < state.limit - margin)
    released = again._replace(
        phase=jnp.int32(RELEASED),
        other_theta=state.theta,
        diagnosis=jnp.int32(Status.CONVERGED.code),
    )
    return choose(beats, released, state)


def release(state: State, arrived: Array) -> State:
    """End the approach, once it has arrived near the ridge's optimum."""
    released = state._replace(phase=jnp.int32(RELEASED), other_theta=state.theta)
    return choose(arrived & (state.phase == APPROACH), released, state)


def returning(state: State, diagnosis: Any = Status.SEPARATED.code) -> State:
    """The fit on its way back to the ridge's optimum. Takes NumPy or JAX arrays, and batches."""
    state = cleared(state)
    return state._replace(
        theta=state.other_theta,
        other_theta=state.theta,
        limit=state.value,
        phase=0 * state.phase + RETURN,
        diagnosis=(0 * state.diagnosis + diagnosis).astype(state.diagnosis.dtype),
    )


def cleared(state: State) -> State:
    """The fit, going on to an optimum that is known to be finite."""
    zero = 0 * state.phase
    return state._replace(status=zero + RUNNING, phase=zero + CLEARED, doubts=zero)
