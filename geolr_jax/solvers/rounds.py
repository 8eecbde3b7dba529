"""One round of the default solver: an exact Hessian, a verdict, and a few steps.

A fit is a `State` that `advance` moves until it has a status. Rounds are short, so a host loop
can drop finished members, show progress and be interrupted between them.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from geolr_jax.geometry import norm
from geolr_jax.penalties import Penalty
from geolr_jax.problems import Point, Problem
from geolr_jax.solvers import descent, divergence, kinks, newton, sphere
from geolr_jax.solvers.descent import Method, Walk, choose, is_near
from geolr_jax.solvers.state import APPROACH, RETURN, Limits, Precision, State
from geolr_jax.solvers.status import RUNNING, Status

NARROWING = 3.0  # How fast a blurred loss returns to its own width, per round.
MAX_REJECTIONS = 20  # Trial steps per round.
MAX_FAILURES = 4  # Rounds without progress. Each damps the next a thousand times more.


def staged(problem: Problem, state: State) -> Problem:
    """The problem that this round works on."""
    if not problem.loss.smooth:
        problem = problem._replace(loss=kinks.rounded(problem.loss, state.rounding))
    if problem.loss.unit_normal:
        return problem._replace(loss=problem.loss.widened(state.blur))
    return problem._replace(ridge=divergence.ridge(state))


def advance(problem: Problem, state: State, limits: Limits) -> State:
    stage, precision = staged(problem, state), Precision.of(state.theta)
    tol = jnp.maximum(limits.tol, precision.finest_tol)
    damping = precision.damping * 1e3 ** state.failures.astype(tol.dtype)

    def near(walk: Walk, tol: Array) -> Array:
        return is_near(walk.step.gap, jnp.abs(walk.point.value) + state.rounding, tol)

    # Only an exact Hessian, barely damped, may vouch for the gap. A slope without any curvature
    # has no gap at all.
    method, first = _exact_model(stage, newton.method(stage.l1, damping), state.theta)
    blind = (jnp.diagonal(first.memory) == 0) & (jnp.abs(first.step.direction) > precision.damping)
    flat = near(first, tol) & (state.failures < 2) & ~blind.any()

    # A last Newton step gains many digits, unless the damping holds it back. Then BFGS goes on.
    goal = jnp.maximum(jnp.where(flat, tol**1.5, tol), 1e-4 * state.rounding)
    last = _walk(
        stage, method, first, lambda walk: near(walk, goal), limits.max_steps - state.steps
    )
    arrived, theta = near(last, 1e3 * tol), last.point.theta
    progressed = flat | (last.point.value < first.point.value) | (state.blur != 1)
    moved = state._replace(
        theta=theta,
        value=last.point.value - Penalty(l2=stage.l2 - problem.l2)(theta),
        gap=last.step.gap,
        steps=state.steps + jnp.maximum(last.passes, 1),
        failures=jnp.where(progressed, 0, state.failures + 1),
    )

    if not problem.loss.smooth:
        sharp = state.rounding <= 10 * tol
        sharpens = ~sharp & near(last, 1e-3 * state.rounding) & (state.blur == 1)
        rounding = jnp.where(sharpens, state.rounding / kinks.SHARPENING, state.rounding)
        moved = moved._replace(value=problem.evaluate(theta).value, rounding=rounding)
        flat &= sharp
    if problem.loss.unit_normal:
        moved = _narrow(moved, flat, moved.steps >= limits.max_steps)
    else:
        flat_part = newton.flat_part(first.memory, damping, state.theta)
        evidence = divergence.examine(problem, state.theta, first.step.direction, flat_part)
        moved = divergence.release(divergence.judge(problem, moved, evidence, flat), arrived)
        moved = _rescue(stage, state, moved, last.point.value)
    return _limited(state, moved, limits)


def _walk(
    stage: Problem, method: Method, first: Walk, done: Callable[[Walk], Array], passes: Array
) -> Walk:
    def evaluate(theta: Array, _: Point) -> Point:
        point = stage.evaluate(theta)
        return sphere.tangent_point(stage, point) if stage.loss.unit_normal else point

    def keep_going(walk: Walk) -> Array:
        # A Hessian costs about as much as d / 4 passes, so it is used for about as many.
        moves = min(max(walk.point.theta.size // 4, 4), 20)
        return (
            (walk.moves < moves)
            & (walk.passes - walk.moves < MAX_REJECTIONS)
            & (walk.passes < passes)
            & jnp.isfinite(walk.step.gap)
            & ((walk.moves == 0) | ~done(walk))
        )

    noise = 64 * float(jnp.finfo(first.point.value.dtype).eps)
    return descent.descend(evaluate, method, first, keep_going, noise)


def _limited(before: State, after: State, limits: Limits) -> State:
    """Give up on a fit that is stuck or out of steps, once its objective is known."""
    limit = jnp.select(
        [after.failures > MAX_FAILURES, after.steps >= limits.max_steps],
        [Status.STALLED.code, Status.MAX_STEPS.code],
        RUNNING,
    )
    unknown = (after.phase == RETURN) & (before.phase != RETURN) | (before.blur != 1)
    status = jnp.where((after.status == RUNNING) & ~unknown, limit, after.status)
    return after._replace(status=status.astype(jnp.int32))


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
