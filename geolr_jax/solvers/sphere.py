"""The objective on the unit sphere, written as a function that ignores the length of θ.

In that form the constraint vanishes, and the same proximal Newton step serves, exact zeros
included.
"""

import jax.numpy as jnp
from jax import Array

from geolr_jax.problems.problem import Curvature, Point, Problem


def _radial(problem: Problem, point: Point) -> tuple[Array, Array]:
    """The sphere's normal at a point, and the objective's slope along θ: the multiplier."""
    multiplier = jnp.sum(point.gradient * point.theta + problem.l1 * jnp.abs(point.theta))
    return problem.scaling.metric**2 * point.theta, multiplier


def tangent_point(problem: Problem, point: Point) -> Point:
    normal, multiplier = _radial(problem, point)
    return point._replace(gradient=point.gradient - multiplier * normal)


def tangent_curvature(problem: Problem, point: Point, hessian: Curvature) -> Curvature:
    """The Lagrangian's curvature along the sphere, and a spring against leaving it."""
    normal, multiplier = _radial(problem, point)
    theta = point.theta
    spring = jnp.abs(jnp.sum(theta * hessian.times(theta))) + jnp.abs(multiplier)
    lagrangian = hessian.plus(-multiplier * problem.scaling.metric**2)

    def times(vector: Array) -> Array:
        outward = jnp.sum(normal * vector)
        product = lagrangian.times(vector - outward * theta)
        return product + (spring * outward - jnp.sum(theta * product)) * normal

    return Curvature(times, lagrangian.diagonal + spring * normal**2)
