"""The quadratic model with which an outer iteration begins, and the directions that it misses."""

from typing import Any

import numpy as np

from geolr_jax.problems.curvature import Curvature
from geolr_jax.problems.derivatives import Derivatives
from geolr_jax.problems.oracle import Oracle
from geolr_jax.solvers import conjugate_gradients, descent, multipliers, newton, sphere
from geolr_jax.solvers.descent import Iterate, Method
from geolr_jax.solvers.hessians import Hessians
from geolr_jax.trees import only_where


def exact(
    stage: Oracle, theta: Any, damping: Any, direct: bool
) -> tuple[Method, Iterate, Curvature]:
    """Newton's method at θ, and the Hessian. If `direct`, that is formed and factorised."""
    xp, loss = theta.__array_namespace__(), stage.loss
    point, matrices = stage.at(stage.feasible(theta), Derivatives(hessian=direct))
    stiffness = stage.l2 + (0 if loss.smooth else multipliers.stiffness(stage, point))
    if direct:
        identity = xp.eye(theta.shape[1], dtype=theta.dtype)
        hessian = Curvature.of(matrices := matrices + stiffness[:, None] * identity)
    else:
        hessian = Curvature.at(stage, point.theta).plus(stiffness)
    method = newton.BY_OWN_BFGS if direct else conjugate_gradients.METHOD
    if loss.unit_normal:
        hessian = sphere.tangent_curvature(stage, point, hessian)
        point = sphere.tangent_point(stage, point)
        method = method._replace(radius=lambda theta: descent.norm(theta) / 2)
    if not direct:
        step = conjugate_gradients.step(hessian, point, stage.breakpoints, damping)
        return method, descent.begin(stage, method, step, point, passes=0), hessian
    if loss.unit_normal:
        matrices = hessian.times(identity[:, None]).swapaxes(0, 1)
    if loss.unit_normal or stage.may_be_indefinite:
        free = stage.breakpoints.orthant(point.theta, point.gradient).free
        matrices = newton.convexified(matrices, free)
    memory = Hessians.damped(matrices, damping[:, None])
    return method, descent.begin(stage, method, memory, point, passes=0), Curvature.of(matrices)


def flat_parts(stage: Oracle, hessian: Any, damping: Any, theta: Any, wanted: Any) -> Any:
    """What the Hessian cannot see of θ and of a probe, and whether that is anything that matters.

    Newton steps miss those parts. Conjugate gradients try only the probe, and only if `wanted`.
    """
    xp, scaling = theta.__array_namespace__(), stage.scaling
    direct = isinstance(hessian, Hessians)
    if direct:
        least = 1e3 * damping[:, None] * hessian.hessians.diagonal(0, 1, 2)
        wanted = ((scaling.metric > 0) & (stage.l2 <= least)).any(axis=1)

    def unseen(given: tuple[Any, Any, Any]) -> Any:
        hessian, theta, moving = given
        vector = xp.asarray(probe(theta.shape[1]), theta.dtype) * moving
        if direct:
            return _damped_away(hessian, xp.stack([theta, vector], axis=-1))
        return _unsolved(hessian, vector)[..., None]

    none = xp.zeros((*theta.shape, 1 + direct), theta.dtype)
    parts = only_where(wanted, unseen, (hessian, theta, stage.moving), none)
    planes = scaling.by_plane(parts[..., -1])
    if stage.shifts is not None:  # Moving all planes alike never changes a loss.
        planes = planes - planes[:, :1]
    return parts, abs(planes).max(axis=(1, 2)) > 1e-3


def probe(size: int) -> np.ndarray:
    """A fixed vector that has some part along any given direction."""
    rng = np.random.default_rng(0)
    return rng.uniform(1, 2, size) * rng.choice([-1, 1], size)


def _damped_away(matrices: Hessians, vectors: Any) -> Any:
    """The vectors' parts along which the damping outweighs the curvature."""
    for _ in range(2):  # Once lets through a trace of the other directions.
        vectors = matrices.solve(matrices.added[..., None] * vectors)
    return vectors


def _unsolved(hessian: Curvature, vector: Any) -> Any:
    """The part of a vector that cannot be found again from its product with the Hessian."""
    times, diagonal = hessian
    matrix = Curvature(times, diagonal.__array_namespace__().where(diagonal > 0, diagonal, 1))
    found, _ = conjugate_gradients.solve(matrix, times(vector), conjugate_gradients.TIGHT)
    return vector - found
