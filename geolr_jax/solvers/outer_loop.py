"""The compiled outer loop, which handles kinks, the unit sphere and optima at infinity.

One iteration is an exact Hessian, a few steps of the descent loop, and a verdict. A fit is a
`State` that `advance` moves until it has a status. Iterations are short, so between them the host
can drop finished members, show progress and be interrupted.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from geolr_jax.penalties import Penalty
from geolr_jax.problems.problem import Problem, Trial
from geolr_jax.solvers import (
    conjugate_gradients,
    descent,
    divergence,
    kinks,
    line_search,
    models,
    sphere,
)
from geolr_jax.solvers.descent import Iterate, Method, is_near
from geolr_jax.solvers.state import APPROACH, RETURN, TOL, Limits, Precision, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.trees import choose

MOST_DIRECT = 512  # Coordinates. Beyond them, forming the Hessian may not pay.
LARGEST_HESSIAN = 4096
NARROWING = 3.0  # How fast a blurred loss returns to its own width, per iteration.
MAX_REJECTIONS = 20  # Trial steps per iteration.
MAX_FAILURES = 4  # Iterations without progress. Each damps the next a thousand times more.


def staged(problem: Problem, state: State) -> Problem:
    """The problem that this iteration works on."""
    if problem.loss.unit_normal:
        problem = problem._replace(loss=problem.loss.widened(state.blur))
    else:
        problem = problem._replace(ridge=divergence.ridge(state))
    if problem.loss.smooth:
        return problem
    rows = problem.rows._replace(multipliers=state.multipliers)
    return problem._replace(rows=rows, rounding=kinks.Rounding.of(problem.loss, state.rounding))


def advance(problem: Problem, state: State, limits: Limits, direct: bool) -> State:
    """If `direct`, the Hessian is formed and factorised. Otherwise it is only multiplied by."""
    stage, precision, loss = staged(problem, state), Precision.of(state.theta), problem.loss
    tol = jnp.maximum(
        limits.tol * (1 if direct else conjugate_gradients.STRICTER), precision.finest_tol
    )
    damping = precision.damping * 1e3 ** state.failures.astype(tol.dtype)
    least_value = kinks.SMALLEST_OBJECTIVE if not loss.smooth else 0 if direct else TOL

    def near(iterate: Iterate, tol: Array) -> Array:
        return is_near(iterate.step.gap, jnp.abs(iterate.point.value) + least_value, tol)

    # Only an exact Hessian, barely damped, may vouch for the gap. A slope without any curvature
    # has no gap at all.
    method, first, hessian = models.exact(stage, state.theta, damping, direct)
    blind = (hessian.diagonal == 0) & (jnp.abs(first.step.direction) > precision.damping)
    flat = near(first, tol) & (state.failures < 2) & ~blind.any()

    # A last Newton step gains many digits, unless the damping holds it back. Then BFGS goes on.
    goal, passes = jnp.where(flat, tol**1.5, tol), limits.max_steps - state.steps
    last = _descend(stage, method, first, lambda iterate: near(iterate, goal), passes, direct)
    progressed = flat | (last.point.value < first.point.value) | (state.blur != 1)
    progressed |= (last.moves > 0) & (not loss.smooth)  # Reaching a kink may gain nothing yet.
    moved = state._replace(
        theta=last.point.theta,
        value=last.point.value - Penalty(l2=stage.l2 - problem.l2)(last.point.theta),
        gap=last.step.gap,
        steps=state.steps + jnp.maximum(last.passes, 1),
        products=(state.products + first.step.products).astype(jnp.int32),
        failures=jnp.where(progressed, 0, state.failures + 1),
    )

    if not loss.smooth:
        solved, outer_tol = near(last, tol), jnp.maximum(limits.tol, tol)
        moved, closed = _follow_kinks(problem, stage, moved, solved, outer_tol)
        flat &= closed
    if loss.unit_normal:
        return _limited(state, _narrow(moved, flat, moved.steps >= limits.max_steps), limits)

    wanted = flat & problem.scaling.loose(problem.penalty).any() & (state.phase != APPROACH)
    flat_parts, degenerate = models.flat_parts(
        stage, first.memory if direct else hessian, damping, state.theta, wanted
    )
    evidence = divergence.examine(problem, state.theta, first.step.direction, flat_parts, direct)
    moved = moved._replace(degenerate=degenerate, blurred=degenerate & evidence.blurred)
    moved = divergence.judge(problem, moved, evidence, flat)
    moved = divergence.release(moved, arrived=near(last, 1e3 * tol))
    return _limited(state, _rescue(stage, state, moved, last.point.value, limits), limits)


def _descend(
    stage: Problem,
    method: Method,
    first: Iterate,
    done: Callable[[Iterate], Array],
    passes: Array,
    direct: bool,
) -> Iterate:
    loss, size = stage.loss, first.point.theta.size
    # A Hessian costs about as much as d / 4 passes, so it is used for about as many.
    moves = min(max(size // 4, 4), 20) if direct and loss.smooth else 1
    if barred := line_search.may_be_barred(stage):
        first = first._replace(length=line_search.best_length(stage, first))

    def evaluate(stage: Problem, iterate: Iterate) -> Trial:
        point, size = stage.evaluate(iterate.ahead), abs(iterate.point.value) + (not loss.smooth)
        point = sphere.tangent_point(stage, point) if loss.unit_normal else point
        return Trial(point, 64 * jnp.finfo(size.dtype).eps * size)

    def goes_on(_: Problem, iterate: Iterate, __: None) -> Array:
        rejections = iterate.passes - iterate.moves
        enough = done(iterate) | (iterate.moves == moves) | barred & (rejections > 0)
        within_limits = (rejections < MAX_REJECTIONS) & (iterate.passes < passes)
        return within_limits & ((iterate.moves == 0) | ~enough)

    return descent.descend(stage, method, first, evaluate, goes_on)


def _limited(before: State, after: State, limits: Limits) -> State:
    """Give up on a fit that is stuck or out of steps, once its objective is known."""
    limit = jnp.select(
        [after.failures > MAX_FAILURES, after.steps >= limits.max_steps],
        [Status.STALLED.code, Status.MAX_STEPS.code],
        RUNNING,
    )
    # A weakened ridge only polishes a plane whose verdict is known.
    polishing = (before.phase == RETURN) & (after.ridge < Precision.of(after.theta).ridge)
    limit = jnp.where(polishing & (limit != RUNNING), after.diagnosis, limit)
    unknown = (after.phase == RETURN) & (before.phase != RETURN) | (before.blur != 1)
    status = jnp.where((after.status == RUNNING) & ~unknown, limit, after.status)
    return after._replace(status=status.astype(jnp.int32))


def _follow_kinks(
    problem: Problem, stage: Problem, state: State, solved: Array, tol: Array
) -> tuple[State, Array]:
    """Update the multipliers if it is time, and say whether the duality gap has closed."""
    update, value = kinks.update(stage, state.theta), problem.evaluate(state.theta).value
    closed = is_near(update.gap, jnp.abs(value) + kinks.SMALLEST_OBJECTIVE, tol)
    due = solved | (state.gap <= kinks.SOLVED * update.worth)
    return state._replace(
        value=value,
        gap=state.gap + update.gap,
        multipliers=jnp.where(due, update.multipliers, state.multipliers),
        rounding=jnp.where(due & ~closed & (state.blur == 1), update.width, state.rounding),
    ), closed


def _narrow(state: State, flat: Array, out_of_steps: Array) -> State:
    narrower = jnp.clip(1.0, state.blur / NARROWING, state.blur * NARROWING)
    return state._replace(
        status=jnp.where(flat & (state.blur == 1), Status.CONVERGED.code, RUNNING),
        value=jnp.where(state.blur == 1, state.value, jnp.inf),
        blur=jnp.where(out_of_steps, 1, narrower),
    )


def _rescue(stage: Problem, before: State, after: State, value: Array, limits: Limits) -> State:
    """Start again if worse than guessing. Far out, the curvature is too small to follow."""
    rivals = max(stage.scaling.planes - 1, 1)
    guessing = stage.loss(jnp.full_like(value, -math.log(rivals)))
    lost = ~(value <= guessing + 1e-3 * jnp.abs(guessing)) & ~before.fresh
    lost &= stage.loss.convex | (before.phase == APPROACH)  # Or else the start picks the optimum.
    lost &= after.steps < limits.max_steps
    restart = before._replace(
        theta=stage.scaling.rest, fresh=lost, steps=after.steps, products=after.products
    )
    return choose(lost, restart, after)
