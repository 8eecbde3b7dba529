"""The optimum without each row in turn, from the optimum with all of them.

Deleting a row removes its pull and its curvature. One Newton step answers that, and the Hessian
without the row follows from the whole one by Woodbury's identity.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from geolr_jax.matrices.blocks import dot
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows
from geolr_jax.solvers import kinks, rounds, starts
from geolr_jax.solvers.factoring import member_by_member
from geolr_jax.solvers.implicit import Face
from geolr_jax.solvers.state import State


class Deleted(NamedTuple):
    """Each with a leading axis for the rows."""

    coefficients: Array  # (rows, planes, d + 1), for the matrix.
    scores: Array  # (rows, planes): of the deleted row itself.
    leverage: Array


def _staged(problem: Problem, state: State) -> Problem:
    """A deletion carries other rows across a kink, so the step must feel it from nearby."""
    stage = rounds.staged(problem, state)
    if problem.loss.smooth:
        return stage
    return stage._replace(rounding=kinks.spread_out(stage, state.theta))


def root(problem: Problem, state: State) -> Array:
    return Face.at(_staged(problem, state), state.theta, direct=True).root()


def without_each(
    problem: Problem, state: State, root: Array | None, start: Array, count: int
) -> Deleted:
    """For `count` rows. Without the `root` of the Hessian, conjugate gradients solve for each."""
    stage = _staged(problem, state)
    rows = stage.rows.window(start, count)
    if stage.loss.linear:
        coefficients, leverage = _by_class_means(stage, rows), jnp.zeros(count)
    else:
        thetas, leverage = _by_newton_step(stage, state.theta, root, rows)
        coefficients = stage.frame.coefficients(jax.vmap(stage.feasible)(thetas))
    coefficients = coefficients.reshape(count, stage.frame.planes, -1)
    offset = 0 if rows.offset is None else jnp.atleast_2d(rows.offset).T
    return Deleted(
        coefficients, jnp.sum(coefficients * rows.X.cells[:, None], -1) + offset, leverage
    )


def _by_newton_step(
    stage: Problem, theta: Array, root: Array | None, rows: Rows
) -> tuple[Array, Array]:
    frame, planes = stage.frame, stage.frame.planes
    scores, share = stage.scores(theta, rows), rows.weight / stage.moments.total
    slopes = jnp.atleast_2d(jax.grad(stage.mean_loss)(scores, rows)).T
    bends = jnp.moveaxis(stage.bends(scores, rows), -1, 0)
    z = jnp.where(share[:, None] > 0, rows.X.cells - jnp.append(frame.center, 0), 0)
    # The mean is over fewer rows, as if the penalty had weakened by this row's share.
    penalty = stage.l2 * theta + stage.l1 * jnp.sign(theta)

    # Z takes θ to a row's scores. With H⁻¹ = AᵀB, `left` is A Zᵀ and `right` is B Zᵀ.
    if root is None:
        face = Face.at(stage, theta, direct=False)
        by_class = jnp.eye(planes)[..., None] * (z[:, None] * frame.by_plane(frame.gain))[:, None]
        right = _centred(by_class.reshape(len(z), planes, -1))
        left, eased = jax.vmap(jax.vmap(face.response))(right), face.response(penalty)
    else:
        left = right = _pulls(z, root * frame.gain, planes)
        eased = dot(root, penalty)
    own = _each(bends, _each(right, left.swapaxes(1, 2)))
    slopes += share[:, None] * _each(bends, dot(right, eased)[..., None])[..., 0]
    step = share[:, None] * eased + _each(_amplified(own, slopes)[:, None], left)[:, 0]
    return theta + (step if root is None else dot(step, root)), jnp.trace(own, axis1=1, axis2=2)


def _pulls(z: Array, matrix: Array, planes: int) -> Array:
    """(rows, planes, size): `matrix` times the pull of each row's score for each class."""
    blocks = matrix.reshape(len(matrix), planes, -1).transpose(2, 1, 0)
    return _centred(dot(z, blocks.reshape(z.shape[1], -1)).reshape(len(z), planes, -1))


def _centred(by_class: Array) -> Array:
    """Softmax ignores what all classes share, and the Hessian cannot be inverted along that."""
    return by_class - by_class.mean(axis=1, keepdims=True) if by_class.shape[1] > 1 else by_class


def _each(a: Array, b: Array) -> Array:
    """A small matrix product for each row."""
    return jnp.sum(a[..., None] * b[:, None], axis=2) if a.shape[1] == 1 else dot(a, b)


def _amplified(own: Array, slopes: Array) -> Array:
    """(1 − leverage)⁻¹ × slope: the row no longer resists the move that its absence causes."""
    if own.shape[-1] == 1:  # Past 1, a loss that is not convex has no optimum nearby.
        return slopes / jnp.maximum(jnp.abs(1 - own[:, 0]), 1e-12)
    rest = (1 + 1e-12) * jnp.eye(own.shape[-1]) - own
    return jax.vmap(member_by_member(jnp.linalg.solve))(rest, slopes)


def _by_class_means(problem: Problem, rows: Rows) -> Array:
    """A linear loss sees only the classes' means, so its optimum without a row is exact."""
    frame, moments = problem.frame, problem.moments
    slope, between = problem.loss.slope(0.0), problem.moments.class_means.mean(axis=0)
    has_intercept = jnp.allclose(frame.center, between, rtol=1e-12, atol=0)  # Or else it is 0.

    def without(x: Array, label: Array, weight: Array) -> Array:
        lost = (jnp.arange(2) == label) * weight / moments.total
        shares = moments.shares - lost
        means = moments.class_means + (lost / shares)[:, None] * (moments.class_means - x)
        center = jnp.where(has_intercept, means.mean(axis=0), frame.center)
        pull = dot(shares * jnp.array([-1, 1]), means - center) / shares.sum()
        theta = starts.linear_optimum(problem, jnp.append(slope * pull, 0) * frame.gain)
        return frame._replace(center=center).coefficients(problem.feasible(theta))

    return jax.vmap(without)(rows.X.cells[:, :-1], rows.labels, rows.weight)
