"""One round of the default solver: an exact Hessian, a verdict, and a few steps.

A fit is a `State` that `advance` moves until it has a status. Rounds are short, so a host loop
can drop finished members, show progress and be interrupted between them.

Without a penalty there may be no optimum, so such a fit has up to three phases. It APPROACHes
under a tiny ridge, and is then RELEASED. If the margins settle, it has converged. If they keep
moving although the objective has stopped, it RETURNs to the ridge's optimum, a well-defined plane.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from geolr_jax.geometry import norm
from geolr_jax.penalties import Penalty
from geolr_jax.problems import Point, Problem
from geolr_jax.solvers import descent, newton, sphere
from geolr_jax.solvers.descent import Method, Walk, choose, is_near
from geolr_jax.solvers.status import RUNNING, Status

TOL = 1e-10
MAX_STEPS = 2000

APPROACH, RELEASED, RETURN = range(3)
SETTLED = 1e-3  # A Newton step that moves no margin m by more than this × (1 + |m|).
PATIENCE = 4  # Rounds for which margins may move while the objective does not.
NARROWING = 3.0  # How fast a blurred loss returns to its own width, per round.
MAX_REJECTIONS = 20


class Limits(NamedTuple):
    tol: Any = TOL
    max_steps: Any = MAX_STEPS


class State(NamedTuple):
    theta: Any
    value: Any  # The user's objective at θ, or infinity until that is known.
    gap: Any
    status: Any
    steps: Any
    blur: Any  # The loss is widened by this factor, which narrows to 1.
    phase: Any
    ridge_theta: Any  # Where the approach ended.
    diagnosis: Any  # The status that a returning fit will end with.
    doubts: Any  # Successive rounds in which the objective had stopped but the margins had not.
    failures: Any  # Successive rounds without progress.

    @classmethod
    def at(cls, theta: Any, loss: Any, penalty: Penalty, blur: Any = 1.0) -> "State":
        """A fit that starts at θ. Takes NumPy or JAX arrays, and batches of them."""
        xp = theta.__array_namespace__()
        zero = xp.zeros_like(theta[..., 0])
        count = zero.astype(xp.int32)
        bounded = (penalty.l1 > 0) | (penalty.l2 > 0) | loss.unit_normal
        return cls(
            theta=theta,
            value=zero + xp.inf,
            gap=zero + xp.inf,
            status=count + RUNNING,
            steps=count,
            blur=zero + blur,
            phase=xp.where(bounded, count + RELEASED, count + APPROACH),
            ridge_theta=theta,
            diagnosis=count + Status.CONVERGED.code,
            doubts=count,
            failures=count,
        )


def tiny_ridge(dtype: Any) -> float:
    """The ridge, on standardised columns, whose optimum stands in where there is none."""
    return 1e-8 if dtype == jnp.float64 else 1e-4


def least_damping(dtype: Any) -> float:
    return 1e-13 if dtype == jnp.float64 else 1e-6


def staged(problem: Problem, state: State) -> Problem:
    """The problem that this round works on."""
    if problem.loss.unit_normal:
        return problem._replace(loss=problem.loss.widened(state.blur))
    ridge = tiny_ridge(state.theta.dtype)
    return problem._replace(ridge=jnp.where(state.phase == RELEASED, 0, ridge))


def advance(problem: Problem, state: State, limits: Limits) -> State:
    stage, dtype = staged(problem, state), state.theta.dtype
    eps = float(jnp.finfo(dtype).eps)
    tol = jnp.maximum(limits.tol, eps * 1e-4)

    def evaluate(theta: Array, _: Point) -> Point:
        point = stage.evaluate(theta)
        return sphere.tangent_point(stage, point) if stage.loss.unit_normal else point

    def keep_going(walk: Walk) -> Array:
        # A Hessian costs about as much as d / 4 passes, so it is used for about as many.
        moves = min(max(state.theta.size // 4, 4), 20)
        return (
            (walk.moves < moves)
            & (walk.passes - walk.moves < MAX_REJECTIONS)
            & (state.steps + walk.passes < limits.max_steps)
            & jnp.isfinite(walk.step.gap)
            & ((walk.moves == 0) | ~is_near(walk.step.gap, walk.point.value, tol))
        )

    method = newton.method(stage.l1, least_damping(dtype) * 1e3 ** state.failures.astype(dtype))
    method, first = _exact_model(stage, method, state.theta)
    last = descent.descend(evaluate, method, first, keep_going, noise=64 * eps)

    # Only an exact Hessian, barely damped, may vouch for the gap.
    flat = is_near(first.step.gap, first.point.value, tol) & (state.failures < 2)
    progressed = flat | (last.point.value < first.point.value) | (state.blur != 1)
    theta = last.point.theta
    moved = state._replace(
        theta=theta,
        value=last.point.value - Penalty(l2=stage.l2 - problem.l2)(theta),
        gap=last.step.gap,
        steps=state.steps + jnp.maximum(last.passes, 1),
        failures=jnp.where(progressed, 0, state.failures + 1),
    )
    if problem.loss.unit_normal:
        moved = _narrow(moved, flat, moved.steps >= limits.max_steps)
    else:
        arrived = is_near(last.step.gap, last.point.value, 1e3 * tol)
        moved = _judge(stage, moved, first, flat, arrived)
    limit = jnp.select(
        [moved.failures > 4, moved.steps >= limits.max_steps],
        [Status.STALLED.code, Status.MAX_STEPS.code],
        RUNNING,
    )
    unevaluated = (moved.phase == RETURN) & (state.phase != RETURN) | (state.blur != 1)
    status = jnp.where((moved.status == RUNNING) & ~unevaluated, limit, moved.status)
    return moved._replace(status=status.astype(jnp.int32))


def _exact_model(stage: Problem, method: Method, theta: Array) -> tuple[Method, Walk]:
    point = stage.evaluate(theta)
    hessian = stage.hessian(point.theta) + jnp.diag(stage.l2)
    if stage.loss.unit_normal:
        hessian = sphere.tangent_hessian(stage, point, hessian)
        point = sphere.tangent_point(stage, point)
        method = method._replace(radius=lambda theta: norm(theta) / 2)
    if stage.loss.unit_normal or not stage.loss.convex:
        hessian = newton.convexified(hessian, point, stage.l1)
    return method, descent.begin(method, hessian, point)


def _narrow(state: State, flat: Array, out_of_steps: Array) -> State:
    narrower = jnp.clip(1.0, state.blur / NARROWING, state.blur * NARROWING)
    return state._replace(
        status=jnp.where(flat & (state.blur == 1), Status.CONVERGED.code, RUNNING),
        value=jnp.where(state.blur == 1, state.value, jnp.inf),
        blur=jnp.where(out_of_steps, 1, narrower),
    )


def _judge(stage: Problem, state: State, first: Walk, flat: Array, arrived: Array) -> State:
    """Read the verdict from what the round's exact Newton step would do to the margins."""

    def effects(margin: Array, change: Array) -> tuple[Array, ...]:
        drift = change / (1 + jnp.abs(margin))
        return jnp.abs(drift), jnp.where(margin < 0, -drift, 0), -margin

    drift, worsening, violation = stage.largest(effects, first.point.theta, first.step.direction)
    settled = flat & (drift <= SETTLED)
    doubts = jnp.where(flat & ~settled, state.doubts + 1, 0)
    restless = doubts >= PATIENCE

    # A plane with every row on its right side proves separation, if the loss never stops falling.
    unpenalised = (stage.penalty.l1 == 0) & (stage.penalty.l2 == 0)
    insatiable = stage.loss.slope(jnp.asarray(10, drift.dtype)) < 0
    split = unpenalised & insatiable & (violation < 0)
    diverges = (state.phase == RELEASED) & unpenalised & (split | restless)
    separated = split | stage.loss.convex | (worsening <= SETTLED)

    # Under a penalty only the intercept can run away, and only for a loss that is not convex.
    runaway = restless & ~diverges & (state.phase != APPROACH) & (not stage.loss.convex)
    ended = settled & ~diverges & (state.phase != APPROACH)
    status = jnp.select([ended, runaway], [state.diagnosis, Status.UNBOUNDED.code], RUNNING)
    state = state._replace(status=status, doubts=doubts)

    returning = state._replace(
        theta=state.ridge_theta,
        phase=jnp.int32(RETURN),
        diagnosis=jnp.where(separated, Status.SEPARATED.code, Status.UNBOUNDED.code),
        doubts=jnp.int32(0),
    )
    returning = returning._replace(diagnosis=returning.diagnosis.astype(jnp.int32))
    return release(choose(diverges, returning, state), arrived)


def release(state: State, arrived: Array) -> State:
    """End the approach, once it has arrived near the ridge's optimum."""
    released = state._replace(phase=jnp.int32(RELEASED), ridge_theta=state.theta)
    return choose(arrived & (state.phase == APPROACH), released, state)
