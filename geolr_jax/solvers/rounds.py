"""One round of the default solver: an exact Hessian, a verdict, and a few steps.

A fit is a `State` that `advance` moves until it has a status. Rounds are short, so a host loop
can drop finished members, show progress and be interrupted between them.
"""

import jax.numpy as jnp
from jax import Array

from geolr_jax.geometry import norm
from geolr_jax.penalties import Penalty
from geolr_jax.problems import Point, Problem
from geolr_jax.solvers import descent, divergence, newton, sphere
from geolr_jax.solvers.descent import Method, Walk, choose, is_near
from geolr_jax.solvers.state import APPROACH, RETURN, Limits, Precision, State
from geolr_jax.solvers.status import RUNNING, Status

NARROWING = 3.0  # How fast a blurred loss returns to its own width, per round.
MAX_REJECTIONS = 20  # Trial steps per round.
MAX_FAILURES = 4  # Rounds without progress. Each damps the next a thousand times more.


def staged(problem: Problem, state: State) -> Problem:
    """The problem that this round works on."""
    if problem.loss.unit_normal:
        return problem._replace(loss=problem.loss.widened(state.blur))
    return problem._replace(ridge=divergence.ridge(state))


def advance(problem: Problem, state: State, limits: Limits) -> State:
    stage, dtype = staged(problem, state), state.theta.dtype
    precision, eps = Precision.of(state.theta), float(jnp.finfo(dtype).eps)
    tol = jnp.maximum(limits.tol, precision.finest_tol)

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

    damping = precision.damping * 1e3 ** state.failures.astype(dtype)
    method, first = _exact_model(stage, newton.method(stage.l1, damping), state.theta)
    last = descent.descend(evaluate, method, first, keep_going, noise=64 * eps)

    # Only an exact Hessian, barely damped, may vouch for the gap. A slope without any curvature
    # has no gap at all.
    blind = (jnp.diagonal(first.memory) == 0) & (jnp.abs(first.step.direction) > 1e3 * eps)
    flat = is_near(first.step.gap, first.point.value, tol) & (state.failures < 2) & ~blind.any()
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
        flat_part = newton.flat_part(first.memory, damping, state.theta)
        evidence = divergence.examine(stage, state.theta, first.step.direction, flat_part)
        moved = divergence.judge(stage, moved, evidence, flat)
        moved = divergence.release(moved, is_near(last.step.gap, last.point.value, 1e3 * tol))
        moved = _rescue(stage, state, moved, last.point.value)
    limit = jnp.select(
        [moved.failures > MAX_FAILURES, moved.steps >= limits.max_steps],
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


def _rescue(stage: Problem, before: State, after: State, value: Array) -> State:
    """Start again from θ = 0 if that is better. Far out, the curvature is too small to follow."""
    at_zero = stage.loss(jnp.zeros_like(value))
    lost = ~(value <= at_zero + 1e-3 * jnp.abs(at_zero)) & jnp.any(before.theta != 0)
    lost &= stage.loss.convex | (before.phase == APPROACH)  # Or else the start picks the optimum.
    restart = before._replace(theta=jnp.zeros_like(before.theta), value=at_zero, steps=after.steps)
    return choose(lost, restart, after)
