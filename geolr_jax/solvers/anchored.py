"""The fast path for convex losses: every member borrows the Hessian of one anchor fit.

Folds, resamples and a sample of tall data have nearly the curvature of the whole. So a step needs
only the gradient, which for a batch is two matrix products with the shared X, mostly in float32.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from geolr_jax.problems import Point, Problem, dot
from geolr_jax.solvers import descent, lbfgs, newton, rounds
from geolr_jax.solvers.descent import Method, Walk, choose, is_near
from geolr_jax.solvers.rounds import Limits, State
from geolr_jax.solvers.status import RUNNING, Status

NOISE = 1e-6  # Of an objective that is summed in float32.
MAX_ROUGH_PASSES = 30
MAX_EXACT_PASSES = 2
CONTRACTION = 4  # The least fall of the gap in a last step that vouches for a borrowed Hessian.


class Anchor(NamedTuple):
    """The mean loss, as a quadratic around the anchor's optimum."""

    gradient: Array
    hessian: Array
    basis: Array  # In it the Hessian is diag(stiffness), and an L2 penalty is l2 · diag(softness).
    stiffness: Array
    softness: Array


def anchor_at(problem: Problem, theta: Array, typical_l2: Array) -> Anchor:
    hessian = newton.damped(problem.hessian(theta, jnp.float32), NOISE)
    hessian += rounds.tiny_ridge(theta.dtype) * jnp.eye(theta.size)
    metric = problem.frame.metric
    factor = jnp.linalg.cholesky(hessian + jnp.diag(typical_l2 * metric**2))
    whiten = solve_triangular(factor, jnp.eye(theta.size), lower=True)
    softness, rotation = jnp.linalg.eigh(dot(whiten * metric**2, whiten.T))
    basis = dot(whiten.T, rotation)
    stiffness = jnp.sum(basis * dot(hessian, basis), axis=0)
    gradient = problem.evaluate(theta, jnp.float32).gradient - problem.l2 * theta
    return Anchor(gradient, hessian, basis, stiffness, softness.clip(0))


def advance(
    problem: Problem, state: State, alike: Array, anchor: Anchor, limits: Limits, lasso: bool
) -> State:
    """Descend from the anchor's plane, `state.theta`. Members that lag stay running.

    `alike` says that a member's columns are spread like the anchor's. Only such a member can be
    called converged here, and only if it is penalised and its last steps bore the Hessian out.
    """
    stage = rounds.staged(problem, state)
    method, memory = _lasso(stage, anchor) if lasso else _ridge(stage, anchor)

    # The first step costs no pass: it goes to the member's optimum under the anchor's model.
    modelled = Point(state.theta, state.value, anchor.gradient + stage.l2 * state.theta)
    walk = descent.begin(method, memory, modelled)

    def short_of(tol: Array, walk: Walk, passes: int | Array) -> Array:
        arrived = (walk.moves > 0) & is_near(walk.step.gap, walk.point.value, tol)
        allowed = (walk.passes < passes) & (walk.passes < limits.max_steps)
        return ~arrived & allowed & jnp.isfinite(walk.step.gap)

    # Each step gains about two digits, so the last rough one need only come that near.
    rough_tol = 100 * jnp.maximum(limits.tol, rounds.TOL)
    rough = descent.descend(
        lambda theta: stage.evaluate(theta, jnp.float32),
        method,
        walk,
        lambda walk: short_of(rough_tol, walk, MAX_ROUGH_PASSES),
        NOISE,
    )
    arrived = (rough.moves > 0) & is_near(rough.step.gap, rough.point.value, rough_tol)
    eligible = arrived & alike & (state.phase == rounds.RELEASED) & (rough.moves < lbfgs.MEMORY)
    last = descent.descend(
        stage.evaluate,
        method,
        rough._replace(moves=jnp.int32(0)),
        lambda walk: eligible & short_of(limits.tol, walk, rough.passes + MAX_EXACT_PASSES),
        NOISE,
    )
    point, step = last.point, last.step
    borne_out = (CONTRACTION * step.gap <= last.previous_gap) | is_near(
        step.gap, point.value, limits.tol / 100
    )
    converged = (last.moves > 0) & is_near(step.gap, point.value, limits.tol) & borne_out

    # A member that the anchor has led astray starts again, unless it beats the plane θ = 0.
    astray = ~(point.value <= problem.loss(jnp.zeros(())))
    theta = point.theta + jnp.where(arrived, step.direction, 0)
    moved = state._replace(
        theta=choose(astray & ~converged, jnp.zeros_like(theta), theta),
        value=point.value - step.gap,
        status=jnp.where(converged, Status.CONVERGED.code, RUNNING).astype(jnp.int32),
        steps=last.passes,
    )
    return rounds.release(moved, arrived)


def _ridge(stage: Problem, anchor: Anchor) -> tuple[Method, Array]:
    curvature = anchor.stiffness + stage.penalty.l2 * anchor.softness
    method = lbfgs.method(lambda g: dot(dot(g, anchor.basis) / curvature, anchor.basis.T))
    return method, lbfgs.empty_memory(anchor.gradient)


def _lasso(stage: Problem, anchor: Anchor) -> tuple[Method, Array]:
    method = newton.method(stage.l1, rounds.least_damping(anchor.hessian.dtype))
    return method, anchor.hessian + jnp.diag(stage.l2)
