"""The quadratic model with which an outer iteration begins."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from geolr_jax.geometry import norm
from geolr_jax.problems.orthants import Breakpoints
from geolr_jax.problems.problem import Curvature, Problem
from geolr_jax.solvers import conjugate_gradients, descent, divergence, kinks, newton, sphere
from geolr_jax.solvers.descent import Iterate, Method


def exact(
    stage: Problem, theta: Array, damping: Array, direct: bool
) -> tuple[Method, Iterate, Curvature]:
    """Newton's method at θ, and the Hessian."""
    point, breakpoints = stage.evaluate(theta), Breakpoints.of(stage)
    stiffness = stage.l2 + (0 if stage.loss.smooth else kinks.stiffness(point, breakpoints))
    if direct:
        matrix = stage.hessian(point.theta) + jnp.diag(stiffness)
        hessian = Curvature.of(matrix)
    else:
        hessian = stage.curvature(point.theta).plus(stiffness)
    method = newton.method(damping) if direct else conjugate_gradients.METHOD
    if stage.loss.unit_normal:
        hessian = sphere.tangent_curvature(stage, point, hessian)
        point = sphere.tangent_point(stage, point)
        method = method._replace(radius=lambda theta: norm(theta) / 2)
    if not direct:
        step = conjugate_gradients.step(hessian, point, breakpoints, damping)
        return method, descent.begin(stage, method, step, point, passes=0), hessian
    if stage.loss.unit_normal:
        matrix = jax.vmap(hessian.times)(jnp.eye(theta.size, dtype=theta.dtype))
    if stage.loss.unit_normal or not stage.loss.convex:
        matrix = newton.convexified(matrix, breakpoints.orthant(point.theta, point.gradient).free)
    return (
        method,
        descent.begin(stage, method, matrix, point, passes=0),
        hessian._replace(diagonal=jnp.diagonal(matrix)),
    )


def flat_parts(
    stage: Problem, hessian: Any, damping: Array, theta: Array, wanted: Array
) -> tuple[Array, Array]:
    """What the Hessian cannot see of θ and of a probe, and whether that is anything that matters.

    Conjugate gradients try only the probe, and only if `wanted`.
    """
    scaling = stage.scaling
    probe = divergence.probe(theta.size).astype(theta.dtype) * (scaling.gain > 0)
    if isinstance(hessian, Curvature):
        matrix = hessian._replace(diagonal=jnp.where(hessian.diagonal > 0, hessian.diagonal, 1))
        probe *= wanted
        parts = (
            probe
            - conjugate_gradients.solve(matrix, matrix.times(probe), conjugate_gradients.TIGHT)[0]
        )[None]
    else:
        unridged = (scaling.metric > 0) & (stage.l2 <= 1e3 * damping * jnp.diagonal(hessian))
        parts = newton.flat_parts(hessian, damping, jnp.stack([theta, probe]), unridged.any())
    planes = scaling.by_plane(parts[-1])
    if scaling.planes > 1:  # Under softmax, moving all planes alike never changes anything.
        planes -= planes[0]
    return parts, jnp.abs(planes).max() > 1e-3
