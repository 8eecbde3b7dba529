"""The fast path for convex losses: every member borrows the Hessian of one anchor fit.

Folds, resamples and a sample of tall data have nearly the curvature of the whole. So a step needs
only the gradient, which for a batch is two matrix products with the shared X, mostly in float32.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from geolr_jax.matrices.blocks import dot
from geolr_jax.penalties import Penalty
from geolr_jax.problems.problem import Point, Problem
from geolr_jax.solvers import descent, divergence, lbfgs, newton, rounds
from geolr_jax.solvers.cells import Corners
from geolr_jax.solvers.descent import Method, Walk, is_near
from geolr_jax.solvers.factoring import member_by_member
from geolr_jax.solvers.state import RELEASED, TOL, Limits, Precision, State
from geolr_jax.solvers.status import RUNNING, Status

NOISE = 1e-6  # Of sums in float32.
MAX_ROUGH_PASSES = 30
MAX_EXACT_PASSES = 2
COVERING_ROWS = 30  # Per column.
COVERAGE = 0.01  # The share of the anchor's curvature that those rows must reach.
PROVABLE = 1e6  # The most by which a ridge's bound may exceed the gap, to be worth pursuing.
FLATTEST = 1e-4  # The least share of the anchor's curvature that an intercept is taken to have.
CONTRACTION = 4  # The least fall of the gap in a last step that vouches for a borrowed Hessian.


class Anchor(NamedTuple):
    """The mean loss, as a quadratic around the anchor's optimum."""

    value: Array
    gradient: Array
    hessian: Array
    basis: Array  # In it the Hessian is diag(stiffness), and an L2 penalty is l2 · diag(softness).
    stiffness: Array
    softness: Array
    padding: Array  # The part of the stiffness that was added to outweigh rounding error.


def anchor_at(problem: Problem, theta: Array, typical_l2: Array) -> Anchor:
    measured = problem.hessian(theta, jnp.float32)
    unit_l2 = problem.frame.factor * problem.frame.metric**2
    added = NOISE * jnp.diagonal(measured) + Precision.of(theta).ridge
    hessian = measured + jnp.diag(jnp.where(problem.frame.gain > 0, added, 1))
    factor = jnp.linalg.cholesky(hessian + jnp.diag(typical_l2 * unit_l2))
    whiten = solve_triangular(factor, jnp.eye(theta.size), lower=True)
    softness, rotation = jnp.linalg.eigh(dot(whiten * unit_l2, whiten.T))
    basis = dot(whiten.T, rotation)
    stiffness = jnp.sum(basis * dot(hessian, basis), axis=0)
    padding = dot(added, basis**2)
    point = problem._replace(penalty=Penalty()).evaluate(theta, jnp.float32)
    return Anchor(point.value, point.gradient, hessian, basis, stiffness, softness.clip(0), padding)


def covers(problem: Problem, anchor: Anchor, l2: Array) -> Array:
    """Whether a few of this problem's rows, with `l2`, already curve wherever the anchor does.

    If they do not, as when a fold lacks a category's reference level, the fit would keep the
    anchor's plane along that direction, and with it what the anchor learnt from held-out rows.
    """
    X, weight = problem.rows.X, problem.rows.weight
    frame, count = problem.frame, min(weight.size, COVERING_ROWS * problem.frame.gain.size)
    chosen = jnp.arange(count) * weight.size // count
    rows, used = jax.vmap(lambda row: X.rows(row, 1).cells[0])(chosen), weight[chosen] > 0
    z = jnp.where(used[:, None], (rows - jnp.append(frame.center, 0)) * frame.gain, 0)
    z = z.astype(jnp.float32)
    own = problem.loss.curvature(jnp.zeros(())) * dot(z.T, z) / used.sum()
    free = frame.gain > 0
    slack = jnp.where(free, l2 * frame.factor * frame.metric**2 + 10 * NOISE, 1)
    surplus = own + jnp.diag(slack) - COVERAGE * anchor.hessian * jnp.outer(free, free)
    return jnp.isfinite(member_by_member(jnp.linalg.cholesky)(surplus)).all()


def advance(
    problem: Problem, state: State, alike: Array, anchor: Anchor, limits: Limits, cornered: bool
) -> State:
    """Descend from the anchor's plane, `state.theta`. Members that lag stay running.

    `alike` says that a member's columns are spread like the anchor's. Only such a member may trust
    the anchor's gap, and only if it is penalised and its last steps bore the Hessian out.
    """
    stage = rounds.staged(problem, state)
    method, memory = (_cornered if cornered else _smooth)(stage, anchor)

    def rough_point(theta: Array, last: Point) -> Point:
        """Slopes cost less than values, so the objective is followed by the trapezoid rule."""
        gradient = stage.evaluate(theta, jnp.float32).gradient
        change = (gradient + last.gradient) / 2 * (theta - last.theta)
        change += stage.l1 * (jnp.abs(theta) - jnp.abs(last.theta))
        return Point(theta, last.value + change.sum(), gradient)

    def near(walk: Walk, tol: Array) -> Array:
        return (walk.moves > 0) & is_near(walk.step.gap, walk.point.value, tol)

    def may_go_on(walk: Walk, passes: int | Array) -> Array:
        return (walk.passes < jnp.minimum(passes, limits.max_steps)) & jnp.isfinite(walk.step.gap)

    # The first step costs no pass: it goes to the member's optimum under the anchor's model.
    theta = state.theta
    value = anchor.value + Penalty(stage.l1, stage.l2)(theta)
    modelled = Point(theta, value, anchor.gradient + stage.l2 * theta)
    leap = method.propose(memory, modelled, theta)
    start = rough_point(theta + leap.direction, modelled)

    # Each step gains about two digits, so the last rough one need only come that near.
    rough_tol = 100 * jnp.maximum(limits.tol, TOL)
    rough = descent.descend(
        rough_point,
        method,
        descent.begin(method, memory, start)._replace(passes=jnp.int32(1), moves=jnp.int32(1)),
        lambda walk: ~near(walk, rough_tol) & may_go_on(walk, MAX_ROUGH_PASSES),
        NOISE,
    )
    arrived = near(rough, rough_tol)
    # Along nearly collinear columns the anchor's curvature is all padding, which hides the gap.
    seen = jnp.sum(anchor.padding / (anchor.stiffness + stage.penalty.l2 * anchor.softness)) < 0.5
    eligible = arrived & alike & seen & (state.phase == RELEASED) & (rough.moves < lbfgs.MEMORY)
    # Any other can still be proven optimal by its ridge, if that costs less than its own Hessian.
    provable = ~alike & (state.phase == RELEASED) & (not cornered)
    provable &= _most_gap(stage, anchor, rough.point) < PROVABLE * rough.step.gap

    def proven(walk: Walk) -> Array:
        most = _most_gap(stage, anchor, walk.point)
        return (walk.moves > 0) & is_near(most, walk.point.value, limits.tol)

    def unfinished(walk: Walk) -> Array:
        trusted = ~near(walk, limits.tol) & may_go_on(walk, rough.passes + MAX_EXACT_PASSES)
        proving = ~proven(walk) & may_go_on(walk, rough.passes + theta.size // 4)
        return eligible & trusted | provable & proving

    last = descent.descend(
        lambda theta, _: stage.evaluate(theta),
        method,
        rough._replace(point=rough.point._replace(value=jnp.inf + value), moves=jnp.int32(0)),
        unfinished,
        NOISE,
    )
    point, step = last.point, last.step
    borne_out = (CONTRACTION * step.gap <= last.previous_gap) | near(last, limits.tol / 100)
    converged = jnp.where(provable, proven(last), near(last, limits.tol) & borne_out)

    moved = state._replace(
        theta=stage.feasible(point.theta + jnp.where(arrived, step.direction, 0)),
        value=point.value - step.gap,
        status=jnp.where(converged, Status.CONVERGED.code, RUNNING).astype(jnp.int32),
        steps=last.passes,
        fresh=jnp.array(False),
    )
    return divergence.release(moved, arrived)


def _most_gap(stage: Problem, anchor: Anchor, point: Point) -> Array:
    """The gap if the rows added no curvature to the ridge's, and little to the intercept's."""
    least = stage.l2.at[-1].set(FLATTEST * anchor.hessian[-1, -1])
    return jnp.sum(jnp.where(stage.frame.gain > 0, point.gradient**2 / least, 0)) / 2


def _smooth(stage: Problem, anchor: Anchor) -> tuple[Method, Array]:
    def precondition(gradient: Array, pair: Array) -> Array:
        # A strong penalty shrinks the margins, and so scales the loss's curvature as a whole.
        s, y = pair
        ratio = jnp.sum(s * (y - stage.l2 * s)) / jnp.sum(s * dot(s, anchor.hessian))
        ratio = jnp.where(ratio > 0, ratio, 1).clip(1 / 16, 8)
        curvature = ratio * anchor.stiffness + stage.penalty.l2 * anchor.softness
        return dot(dot(gradient, anchor.basis) / curvature, anchor.basis.T)

    return lbfgs.method(precondition), lbfgs.empty_memory(anchor.gradient)


def _cornered(stage: Problem, anchor: Anchor) -> tuple[Method, Array]:
    method = newton.method(Corners.of(stage), Precision.of(anchor.hessian).damping)
    return method, anchor.hessian + jnp.diag(stage.l2)
