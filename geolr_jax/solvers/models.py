"""The quadratic model with which a round begins."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from geolr_jax.geometry import norm
from geolr_jax.problems.problem import Curvature, Problem
from geolr_jax.solvers import conjugate, descent, divergence, kinks, newton, sphere
from geolr_jax.solvers.cells import Corners
from geolr_jax.solvers.descent import Method, Walk


def exact(
    stage: Problem, theta: Array, damping: Array, direct: bool
) -> tuple[Method, Walk, Curvature]:
    """Newton's method at θ, and the Hessian."""
    point, corners = stage.evaluate(theta), Corners.of(stage)
    stiffness = stage.l2 + (0 if stage.loss.smooth else kinks.stiffness(point, corners))
    if direct:
        matrix = stage.hessian(point.theta) + jnp.diag(stiffness)
        hessian = Curvature.of(matrix)
    else:
        hessian = stage.curvature(point.theta).plus(stiffness)
    method = newton.method(corners, damping) if direct else conjugate.METHOD
    if stage.loss.unit_normal:
        hessian = sphere.tangent_curvature(stage, point, hessian)
        point = sphere.tangent_point(stage, point)
        method = method._replace(radius=lambda theta: norm(theta) / 2)
    if not direct:
        step = conjugate.step(hessian, point, corners, damping)
        return method, descent.begin(method, step, point), hessian
    if stage.loss.unit_normal:
        matrix = jax.vmap(hessian.times)(jnp.eye(theta.size, dtype=theta.dtype))
    if stage.loss.unit_normal or not stage.loss.convex:
        matrix = newton.convexified(matrix, corners.cell(point.theta, point.gradient).free)
    return (
        method,
        descent.begin(method, matrix, point),
        hessian._replace(diagonal=jnp.diagonal(matrix)),
    )


def flat_parts(
    stage: Problem, hessian: Any, damping: Array, theta: Array, wanted: Array
) -> tuple[Array, Array]:
    """What the Hessian cannot see of θ and of a probe, and whether that is anything that matters.

    Conjugate gradients try only the probe, and only if `wanted`.
    """
    frame = stage.frame
    probe = divergence.probe(theta.size).astype(theta.dtype) * (frame.gain > 0)
    if isinstance(hessian, Curvature):
        matrix = hessian._replace(diagonal=jnp.where(hessian.diagonal > 0, hessian.diagonal, 1))
        probe *= wanted
        parts = (probe - conjugate.solve(matrix, matrix.times(probe), conjugate.TIGHT)[0])[None]
    else:
        unridged = (frame.metric > 0) & (stage.l2 <= 1e3 * damping * jnp.diagonal(hessian))
        parts = newton.flat_parts(hessian, damping, jnp.stack([theta, probe]), unridged.any())
    planes = frame.by_plane(parts[-1])
    if frame.planes > 1:  # Under softmax, moving all planes alike never changes anything.
        planes -= planes[0]
    return parts, jnp.abs(planes).max() > 1e-3
