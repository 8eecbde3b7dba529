"""The outer loop, which handles kinks, the unit sphere and optima at infinity.

One iteration is an exact Hessian, a few steps of the descent loop, and a verdict. A batch of fits
is a `State` that `advance` moves until each has a status. Like the descent loop, it knows no loss
and takes NumPy or JAX arrays.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from geolr_jax.losses import MarginLoss
from geolr_jax.problems.derivatives import Derivatives, on_grid
from geolr_jax.problems.kinks import Rounding
from geolr_jax.problems.oracle import Oracle, Trial
from geolr_jax.solvers import (
    conjugate_gradients,
    descent,
    divergence,
    line_search,
    models,
    multipliers,
    sphere,
)
from geolr_jax.solvers.descent import Iterate, Method, is_near
from geolr_jax.solvers.multipliers import SMALLEST_OBJECTIVE
from geolr_jax.solvers.state import APPROACH, RETURN, TOL, Limits, Precision, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.trees import choose, only_where

MOST_DIRECT = 512  # Coordinates. Beyond them, forming the Hessian may not pay.
LARGEST_HESSIAN = 4096
NARROWING = 3.0  # How fast a blurred loss returns to its own width, per iteration.
TINY = 1e3  # Times tol, of the largest coordinate. A smaller weight may be on its way to 0.
MAX_REJECTIONS = 20  # Trial steps per iteration.
MAX_FAILURES = 4  # Iterations without progress. Each damps the next a thousand times more.


def staged(oracle: Oracle, state: State) -> Oracle:
    """The objectives that this iteration works on."""
    loss, kinks = oracle.loss, oracle.kinks
    if loss.unit_normal:
        assert isinstance(loss, MarginLoss)
        oracle = replace(oracle, loss=loss.widened(state.blur))
        kinks = kinks and kinks.widened(state.blur)
    else:
        oracle = oracle.with_ridge(divergence.ridge(state)[:, None])
    if kinks is None:
        return oracle
    return replace(oracle, rounding=Rounding.of(kinks, state.rounding), extra=state.multipliers)


def advance(oracle: Oracle, state: State, limits: Limits, direct: bool) -> State:
    """If `direct`, the Hessian is formed and factorised. Otherwise it is only multiplied by."""
    xp, loss = state.theta.__array_namespace__(), oracle.loss
    stage, precision = staged(oracle, state), Precision.of(state.theta)
    strictness = 1 if direct else conjugate_gradients.STRICTER
    tol = xp.maximum(limits.tol * strictness, precision.finest_tol)
    damping = precision.damping * 1e3 ** state.failures.astype(tol.dtype)
    least_value = SMALLEST_OBJECTIVE if not loss.smooth else 0 if direct else TOL

    def near(iterate: Iterate, tol: Any) -> Any:
        return is_near(iterate.step.gap, abs(iterate.point.value) + least_value, tol)

    # Only an exact Hessian, barely damped, may vouch for the gap. A slope without any curvature
    # has no gap at all.
    method, first, hessian = models.exact(stage, state.theta, damping, direct)
    blind = (hessian.diagonal == 0) & (abs(first.step.direction) > precision.damping)
    flat = near(first, tol) & (state.failures < 2) & ~blind.any(axis=1)

    # A last Newton step gains many digits, unless the damping holds it back. Then BFGS goes on.
    goal, passes = xp.where(flat, tol**1.5, tol), limits.max_steps - state.steps
    last = _descend(stage, method, first, lambda now, own: near(now, goal[own]), passes, direct)
    theta, value, _ = last.point
    progressed = flat | (value < first.point.value) | (state.blur != 1)
    progressed |= (last.moves > 0) & (not loss.smooth)  # Reaching a kink may gain nothing yet.
    moved = state._replace(
        theta=theta,
        value=value - ((stage.l2 - oracle.l2) * theta**2).sum(axis=1) / 2,
        gap=last.step.gap,
        steps=state.steps + xp.maximum(last.passes, 1),
        products=state.products + (0 if direct else first.step.products),
        failures=xp.where(progressed, 0, state.failures + 1),
    )

    if not loss.smooth:
        solved, outer_tol = near(last, tol), xp.maximum(limits.tol, tol)
        moved, closed = _follow_kinks(oracle, stage, moved, solved, outer_tol)
        flat &= closed
        if oracle.has_breakpoints:
            moved, waits = _without_tiny_weights(oracle, state, moved, flat, outer_tol)
            flat &= ~waits
    if loss.unit_normal:
        return _limited(state, _narrow(moved, flat, moved.steps >= limits.max_steps), limits)

    wanted = flat & oracle.loose.any(axis=1) & (state.phase != APPROACH)
    matrices = first.memory if direct else hessian
    flat_parts, degenerate = models.flat_parts(stage, matrices, damping, state.theta, wanted)
    step = first.step.direction
    evidence = divergence.examine(oracle, state.theta, step, flat_parts, flat, direct)
    moved = moved._replace(degenerate=degenerate, blurred=degenerate & evidence.blurred)
    moved = divergence.judge(oracle, moved, evidence, flat)
    moved = divergence.release(moved, arrived=near(last, 1e3 * tol))
    return _limited(state, _rescue(oracle, state, moved, value, limits), limits)


def _descend(
    stage: Oracle,
    method: Method,
    first: Iterate,
    done: Callable[[Iterate, Any], Any],
    passes: Any,
    direct: bool,
) -> Iterate:
    loss, size = stage.loss, first.point.theta.shape[1]
    # A Hessian costs about as much as d / 4 passes, so it is used for about as many.
    moves = min(max(size // 4, 4), 20) if direct and loss.smooth else 1
    if barred := line_search.may_be_barred(stage):
        first = first._replace(length=line_search.best_length(stage, first))

    def evaluate(stage: Oracle, iterate: Iterate) -> Trial:
        trial = stage.trial(iterate, Derivatives(), in_float32=False)
        if not loss.unit_normal:
            return trial
        return trial._replace(point=sphere.tangent_point(stage, trial.point))

    def goes_on(_: Oracle, iterate: Iterate, members: Any) -> Any:
        rejections = iterate.passes - iterate.moves
        enough = done(iterate, members) | (iterate.moves == moves) | barred & (rejections > 0)
        within_limits = (rejections < MAX_REJECTIONS) & (iterate.passes < passes[members])
        return within_limits & ((iterate.moves == 0) | ~enough)

    return descent.descend(stage, method, first, evaluate, goes_on)


def _limited(before: State, after: State, limits: Limits) -> State:
    """Give up on a fit that is stuck or out of steps, once its objective is known."""
    xp = after.status.__array_namespace__()
    limit = xp.where(after.steps >= limits.max_steps, Status.MAX_STEPS.code, RUNNING)
    limit = xp.where(after.failures > MAX_FAILURES, Status.STALLED.code, limit)
    # A weakened ridge only polishes a plane whose verdict is known.
    polishing = (before.phase == RETURN) & (after.ridge < Precision.of(after.theta).ridge)
    limit = xp.where(polishing & (limit != RUNNING), after.diagnosis, limit)
    unknown = (after.phase == RETURN) & (before.phase != RETURN) | (before.blur != 1)
    status = xp.where((after.status == RUNNING) & ~unknown, limit, after.status)
    return after._replace(status=status.astype(xp.int32))


def _follow_kinks(
    oracle: Oracle, stage: Oracle, state: State, solved: Any, tol: Any
) -> tuple[State, Any]:
    """Update the multipliers if it is time, and say whether the duality gap has closed."""
    xp, update = solved.__array_namespace__(), multipliers.update(stage, state.theta)
    value = update.mean_loss + oracle.penalty(state.theta)
    closed = is_near(update.gap, abs(value) + SMALLEST_OBJECTIVE, tol)
    due = solved | (state.gap <= multipliers.SOLVED * update.worth)
    return state._replace(
        value=value,
        gap=state.gap + update.gap,
        multipliers=choose(
            due, update.multipliers.reshape(state.multipliers.shape), state.multipliers
        ),
        rounding=xp.where(due & ~closed & (state.blur == 1), update.width, state.rounding),
    ), closed


def _without_tiny_weights(
    oracle: Oracle, before: State, state: State, flat: Any, tol: Any
) -> tuple[State, Any]:
    """Set tiny weights under L1 to 0 if that costs nothing, or else wait while they still move.

    Where rows on a kink hold a weight at 0 as well as L1 does, it only tends to 0.
    """
    xp, theta = flat.__array_namespace__(), state.theta
    largest = abs(theta).max(axis=1, keepdims=True)
    tiny = (abs(theta) < xp.minimum(TINY * tol, tol**0.5) * largest) & (oracle.l1 > 0)
    tiny &= (theta != 0) & (flat & (state.blur == 1))[:, None]

    def cleaned(given: tuple[Oracle, Any, Any]) -> Any:
        oracle, tiny, (theta, value) = given
        point = oracle.evaluate(xp.where(tiny, 0, theta))
        free = is_near((point.value - value).clip(0), abs(value) + SMALLEST_OBJECTIVE, tol)
        return choose(free, point[:2], (theta, value))

    kept = theta, state.value
    theta, value = only_where(tiny.any(axis=1), cleaned, (oracle, tiny, kept), kept)
    moving = tiny & (theta != 0) & (100 * abs(theta - before.theta) > abs(theta))
    return state._replace(theta=theta, value=value), moving.any(axis=1)


def _narrow(state: State, flat: Any, out_of_steps: Any) -> State:
    xp = flat.__array_namespace__()
    narrower = xp.clip(1.0, state.blur / NARROWING, state.blur * NARROWING)
    return state._replace(
        status=xp.where(flat & (state.blur == 1), Status.CONVERGED.code, RUNNING),
        value=xp.where(state.blur == 1, state.value, xp.inf),
        blur=xp.where(out_of_steps, 1, narrower),
    )


def _rescue(oracle: Oracle, before: State, after: State, value: Any, limits: Limits) -> State:
    """Start again if worse than guessing. Far out, the curvature is too small to follow."""

    def is_lost(given: tuple[Oracle, Any]) -> Any:
        (oracle, value), rivals = given, max(given[0].scaling.planes - 1, 1)
        if oracle.is_of_margins and oracle.function is None:  # That needs no pass.
            guessing = on_grid(oracle.margin_loss, [-math.log(rivals)], value)[0][:, 0]
        else:
            guessing = oracle.evaluate(oracle.scaling.rest).value
        return ~(value <= guessing + 1e-3 * abs(guessing))

    # Under a loss that is not convex, the start picks the optimum once the approach is over.
    may = ~before.fresh & (oracle.loss.convex | (before.phase == APPROACH))
    lost = only_where(may & (after.steps < limits.max_steps), is_lost, (oracle, value), may & False)
    restart = before._replace(
        theta=oracle.scaling.rest, fresh=lost, steps=after.steps, products=after.products
    )
    return choose(lost, restart, after)
