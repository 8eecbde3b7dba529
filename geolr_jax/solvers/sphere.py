"""The objective on the unit sphere, written as a function that ignores the length of θ.

In that form the constraint vanishes, and the same proximal Newton step serves, exact zeros
included.
"""

from typing import Any

from jax.tree_util import Partial

from geolr_jax.operators.blocks import inner
from geolr_jax.problems.curvature import Curvature
from geolr_jax.problems.oracle import Oracle, Point


def _inner(a: Any, b: Any) -> Any:
    return inner(a, b)[..., None]


def _radial(oracle: Oracle, point: Point) -> tuple[Any, Any]:
    """The sphere's normal at a point, and the objective's slope along θ: the multiplier."""
    multiplier = _inner(point.gradient, point.theta) + _inner(oracle.l1, abs(point.theta))
    return oracle.scaling.metric**2 * point.theta, multiplier


def tangent_point(oracle: Oracle, point: Point) -> Point:
    normal, multiplier = _radial(oracle, point)
    return point._replace(gradient=point.gradient - multiplier * normal)


def tangent_curvature(oracle: Oracle, point: Point, hessian: Curvature) -> Curvature:
    """The Lagrangian's curvature along the sphere, and a spring against leaving it."""
    (normal, multiplier), theta = _radial(oracle, point), point.theta
    spring = abs(_inner(theta, hessian.times(theta))) + abs(multiplier)
    lagrangian = hessian.plus(-multiplier * oracle.scaling.metric**2)
    times = Partial(_along_sphere, lagrangian.times, theta, normal, spring)
    return Curvature(times, lagrangian.diagonal + spring * normal**2)


def _along_sphere(times: Any, theta: Any, normal: Any, spring: Any, vectors: Any) -> Any:
    outward = _inner(normal, vectors)
    product = times(vectors - outward * theta)
    return product + (spring * outward - _inner(theta, product)) * normal
