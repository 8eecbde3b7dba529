"""Proximal Newton on a dense Hessian, which BFGS updates keep current for a few steps."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from geolr_jax.problems import Point, dot
from geolr_jax.solvers import lasso
from geolr_jax.solvers.descent import Method, Step
from geolr_jax.solvers.factoring import member_by_member


def method(l1: Array, damping: Array | float) -> Method:
    """`damping` inflates the diagonal by that share, so that collinear columns can be solved."""

    def propose(hessian: Array, point: Point, guess: Array) -> Step:
        hessian = damped(hessian, damping)
        target = lasso.minimize(hessian, point.gradient, point.theta, l1, guess == 0)
        delta = target - point.theta
        decrease = -jnp.sum(point.gradient * delta + l1 * (jnp.abs(target) - jnp.abs(point.theta)))
        return Step(delta, decrease, decrease - dot(delta, dot(hessian, delta)) / 2)

    def learn(hessian: Array, s: Array, y: Array) -> Array:
        expected = dot(damped(hessian, damping), s)
        gained, lost = y / jnp.sqrt(dot(s, y)), expected / jnp.sqrt(dot(s, expected))
        return hessian + jnp.outer(gained, gained) - jnp.outer(lost, lost)

    return Method(propose, learn)


def damped(hessian: Array, damping: Array | float) -> Array:
    """A coordinate with no curvature at all, such as a pinned one, gets a plain gradient step."""
    diagonal = jnp.diagonal(hessian)
    return hessian + jnp.diag(jnp.where(diagonal > 0, damping * diagonal, 1))


@member_by_member
def flat_part(hessian: Array, damping: Array, theta: Array) -> Array:
    """The part of θ along which the damping outweighs the curvature. Newton steps miss it."""
    matrix = damped(hessian, damping)
    return cho_solve(cho_factor(matrix), jnp.diagonal(matrix - hessian) * theta)


def convexified(hessian: Array, point: Point, l1: Array) -> Array:
    """The Hessian with its negative curvature mirrored, so that steps run away from saddles.

    Coordinates that L1 holds at zero are left out: at an optimum they alone may curve downwards,
    and mirroring them with the others would spoil Newton's convergence.
    """
    free = (l1 == 0) | (lasso.orthant(point.theta, point.gradient, l1) != 0)
    size = jnp.sqrt(jnp.abs(jnp.diagonal(hessian)))
    scale = jnp.outer(size, size)
    coupled = (free[:, None] & free | jnp.eye(size.size, dtype=bool)) & (scale > 0)
    return scale * _absolute(jnp.where(coupled, hessian / scale, 0))


@member_by_member
def _absolute(matrix: Array) -> Array:
    values, vectors = jnp.linalg.eigh(matrix)
    return dot(vectors * jnp.abs(values), vectors.T)
