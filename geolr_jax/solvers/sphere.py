"""The objective on the unit sphere, written as a function that ignores the length of θ.

In that form the constraint vanishes, and the same proximal Newton step serves, exact zeros
included.
"""

import jax.numpy as jnp
from jax import Array

from geolr_jax.problems import Point, Problem, dot


def _radial(problem: Problem, point: Point) -> tuple[Array, Array]:
    """The sphere's normal at a point, and the objective's slope along θ: the multiplier."""
    multiplier = jnp.sum(point.gradient * point.theta + problem.l1 * jnp.abs(point.theta))
    return problem.frame.metric**2 * point.theta, multiplier


def tangent_point(problem: Problem, point: Point) -> Point:
    normal, multiplier = _radial(problem, point)
    return point._replace(gradient=point.gradient - multiplier * normal)


def tangent_hessian(problem: Problem, point: Point, hessian: Array) -> Array:
    """The Lagrangian's curvature along the sphere, and a spring against leaving it."""
    normal, multiplier = _radial(problem, point)
    theta = point.theta
    spring = jnp.abs(dot(theta, dot(hessian, theta))) + jnp.abs(multiplier)
    along = jnp.eye(theta.size, dtype=theta.dtype) - jnp.outer(theta, normal)
    lagrangian = hessian - jnp.diag(multiplier * problem.frame.metric**2)
    return dot(along.T, dot(lagrangian, along)) + spring * jnp.outer(normal, normal)
