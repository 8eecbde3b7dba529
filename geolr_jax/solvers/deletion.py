"""The optimum without each row in turn, from the optimum with all of them.

Deleting a row removes its pull and its curvature. One Newton step answers that, and the Hessian
without the row follows from the whole one by Woodbury's identity.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.geometry import norm
from geolr_jax.operators.blocks import dot
from geolr_jax.problems.along_margin import along_margin
from geolr_jax.problems.orthants import Orthant
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows
from geolr_jax.solvers import starts
from geolr_jax.solvers.factoring import member_by_member
from geolr_jax.solvers.implicit import Face
from geolr_jax.solvers.kink_curvature import spread_out
from geolr_jax.solvers.state import State

MOST_WALLS = 8  # That one deletion may run into.


class Deleted(NamedTuple):
    """Each with a leading axis for the rows."""

    coefficients: Array  # (rows, planes, d + 1), for the matrix.
    scores: Array  # (rows, planes): of the deleted row itself.
    leverage: Array
    last_leverage: Array  # Once the weights that reached 0 or a bound are held there.


class _Row(NamedTuple):
    """With H⁻¹ = AᵀB, and Z the matrix that takes θ to this row's scores."""

    left: Array  # Z Aᵀ
    right: Array  # Z Bᵀ
    slope: Array  # Of its part of the mean loss, in its scores.
    bend: Array
    eased: Array  # A × the penalty's slope × the row's share. A mean of fewer rows outweighs it.


def _staged(problem: Problem, state: State) -> Problem:
    """A deletion carries other rows across a kink, so the step must feel it from nearby."""
    if problem.loss.smooth:
        return problem
    padding = (0, 0), (0, problem.rows.weight.size - state.multipliers.shape[-1])
    return spread_out(problem, state.theta, jnp.pad(state.multipliers, padding))


def root(problem: Problem, state: State) -> Array:
    return Face.at(_staged(problem, state), state.theta, direct=True).root()


def without_each(
    problem: Problem,
    state: State,
    root: Array | None,
    start: Array,
    count: int,
    has_breakpoints: bool,
) -> Deleted:
    """For `count` rows. Without the `root` of the Hessian, conjugate gradients solve for each."""
    stage, theta = _staged(problem, state), state.theta
    rows, scaling = stage.rows.window(start, count), stage.scaling
    if stage.loss.linear:
        coefficients, leverage = _by_class_means(stage, rows)[:, None], jnp.zeros(count)
        return Deleted(coefficients, _own_scores(coefficients, rows), leverage, leverage)

    scores = stage.scores(theta, rows)
    each = _as_seen_by(stage, theta, root, rows, scores)
    steps, leverage = jax.vmap(_step)(each)
    moves, last_leverage = steps if root is None else dot(steps, root), leverage
    if has_breakpoints and root is not None:
        orthant = stage.breakpoints.orthant(theta, jnp.zeros_like(theta))
        steps, moves, last_leverage = jax.vmap(partial(_within, orthant, theta, root))(each)
    thetas = jax.vmap(stage.feasible)(theta + moves)
    coefficients = scaling.coefficients(thetas).reshape(count, scaling.planes, -1)
    scores = jnp.atleast_2d(scores).T + jax.vmap(_times)(each.right, steps)
    if stage.loss.unit_normal:
        scores = _own_scores(coefficients, rows)
    return Deleted(coefficients, scores, leverage, last_leverage)


def _own_scores(coefficients: Array, rows: Rows) -> Array:
    return jnp.sum(coefficients * rows.X.cells[:, None], axis=-1)


def _as_seen_by(
    stage: Problem, theta: Array, root: Array | None, rows: Rows, scores: Array
) -> _Row:
    scaling, planes, share = stage.scaling, stage.scaling.planes, rows.weight / stage.moments.total
    z = jnp.where(share[:, None] > 0, rows.X.cells - jnp.append(scaling.center, 0), 0)
    penalty = stage.l2 * theta + stage.l1 * jnp.sign(theta)
    if stage.function is not None:
        penalty += jax.grad(stage.own_penalty)(theta)
    if root is None:
        face = Face.at(stage, theta, direct=False)
        by_class = (
            jnp.eye(planes)[..., None] * (z[:, None] * scaling.by_plane(scaling.gain))[:, None]
        )
        right = _centred(stage, by_class.reshape(len(z), planes, -1))
        left, eased = jax.vmap(jax.vmap(face.response))(right), face.response(penalty)
    else:
        left = right = _centred(stage, _pulls(z, root * scaling.gain, planes))
        eased = dot(root, penalty)
    slopes = jnp.atleast_2d(jax.grad(stage.mean_loss)(scores, rows)).T
    bends = jnp.moveaxis(stage.scoring.bends(scores, rows).reshape(planes, planes, -1), -1, 0)
    bends /= stage.moments.total
    return _Row(left, right, slopes, bends, share[:, None] * eased)


def _step(row: _Row) -> tuple[Array, Array]:
    """Newton's step, before A, and the leverage. The row no longer resists the move it causes."""
    own = _times(row.bend, _times(row.right, row.left.T))
    pull = row.slope + _times(row.bend, _times(row.right, row.eased))
    if len(own) == 1:  # Past a leverage of 1, a loss that is not convex has no optimum nearby.
        amplified = pull / jnp.maximum(jnp.abs(1 - own[0]), 1e-12)
    else:
        amplified = member_by_member(jnp.linalg.solve)((1 + 1e-12) * jnp.eye(len(own)) - own, pull)
    return row.eased + _times(row.left.T, amplified), jnp.trace(own)


class _Walk(NamedTuple):
    step: Array
    move: Array  # The same in θ.
    held: Array  # (MOST_WALLS, size): an orthonormal basis of the steps that walls forbid.
    walls: Array
    blocked: Array
    leverage: Array


def _within(orthant: Orthant, theta: Array, root: Array, row: _Row) -> tuple[Array, Array, Array]:
    """Newton's step, where a weight that reaches 0 under L1, or a bound, stays there."""

    def go_on(iterate: _Walk) -> _Walk:
        def allowed(steps: Array) -> Array:
            return steps - _times(_times(steps, iterate.held.T), iterate.held)

        slope = row.slope + _times(row.bend, _times(row.left, iterate.step))
        left, eased = allowed(row.left), allowed((row.eased - iterate.step)[None])[0]
        step, leverage = _step(_Row(left, left, slope, row.bend, eased))
        here, way = theta + iterate.move, dot(step, root)
        moving = orthant.free & (jnp.abs(way) > 1e-9 * jnp.abs(way).max())
        reach = jnp.where(
            moving, (jnp.where(way > 0, orthant.high, orthant.low) - here) / way, jnp.inf
        )
        blocked = (reach.min() < 1) & (iterate.walls < MOST_WALLS)
        length, wall = jnp.where(blocked, reach.min(), 1), allowed(root.T[reach.argmin()][None])[0]
        held = iterate.held.at[iterate.walls].set(wall / norm(wall), mode="drop")
        moved = iterate.step + length * step, iterate.move + length * way
        return _Walk(*moved, held, iterate.walls + 1, blocked, leverage)

    zero = jnp.zeros_like(theta)
    start = _Walk(
        zero, zero, jnp.tile(zero, (MOST_WALLS, 1)), jnp.int32(0), jnp.array(True), zero[0]
    )
    end = lax.while_loop(lambda iterate: iterate.blocked, go_on, start)
    return end.step, end.move, end.leverage


def _pulls(z: Array, matrix: Array, planes: int) -> Array:
    """(rows, planes, size): `matrix` times the pull of each row's score for each class."""
    blocks = matrix.reshape(len(matrix), planes, -1).transpose(2, 1, 0)
    return dot(z, blocks.reshape(z.shape[1], -1)).reshape(len(z), planes, -1)


def _centred(problem: Problem, by_class: Array) -> Array:
    """Softmax ignores what all classes share, and the Hessian cannot be inverted along that."""
    shifts = by_class.shape[1] > 1 and problem.loss.shift_invariant
    return by_class - by_class.mean(axis=1, keepdims=True) if shifts else by_class


def _times(matrix: Array, other: Array) -> Array:
    """A product so small that, for each of many rows, plain sums beat a call to BLAS."""
    if len(matrix) > 1 and other.ndim > 1:
        return dot(matrix, other)
    return jnp.sum(matrix * other.T[..., None, :], axis=-1).T


def _by_class_means(problem: Problem, rows: Rows) -> Array:
    """A linear loss sees only the classes' means, so its optimum without a row is exact."""
    scaling, moments = problem.scaling, problem.moments
    slope = along_margin(problem.loss, 2).slope(0.0)
    between = problem.moments.class_means.mean(axis=0)
    has_intercept = jnp.allclose(scaling.center, between, rtol=1e-12, atol=0)  # Or else it is 0.

    def without(x: Array, target: Array, weight: Array) -> Array:
        lost = target * weight / moments.total
        shares = moments.shares - lost
        means = moments.class_means + (lost / shares)[:, None] * (moments.class_means - x)
        center = jnp.where(has_intercept, means.mean(axis=0), scaling.center)
        pull = dot(shares * jnp.array([-1, 1]), means - center) / shares.sum()
        theta = starts.linear_optimum(
            scaling, problem.l1, jnp.append(slope * pull, 0) * scaling.gain
        )
        return scaling._replace(center=center).coefficients(problem.feasible(theta))

    targets = jax.nn.one_hot(rows.labels, 2) if rows.targets is None else rows.targets.T
    return jax.vmap(without)(rows.X.cells[:, :-1], targets, rows.weight)
