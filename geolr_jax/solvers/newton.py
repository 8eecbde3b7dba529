"""Proximal Newton on a dense Hessian, which BFGS updates keep current for a few steps."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from geolr_jax.operators.blocks import dot
from geolr_jax.problems.orthants import Breakpoints
from geolr_jax.problems.problem import Point, Problem
from geolr_jax.solvers import active_set
from geolr_jax.solvers.descent import Method, Step, is_curved
from geolr_jax.solvers.factoring import member_by_member


def method(damping: Array | float) -> Method:
    """`damping` inflates the diagonal by that share, so that collinear columns can be solved."""

    def propose(problem: Problem, hessian: Array, point: Point, guess: Array) -> Step:
        return _step(damped(hessian, damping), point, Breakpoints.of(problem), guess)

    def learn(_: Problem, hessian: Array, s: Array, y: Array, accepted: Array) -> Array:
        gained, lost = bfgs_terms(dot(damped(hessian, damping), s), s, y)
        updated = hessian + jnp.outer(gained, gained) - jnp.outer(lost, lost)
        return jnp.where(accepted & is_curved(s, y), updated, hessian)

    return Method(propose, learn)


def bfgs_terms(expected: Any, s: Any, y: Any) -> list[Any]:
    """What a Hessian gains and loses, squared, to give y for s where it gave `expected`."""
    return [v / (s * v).sum(-1, keepdims=True) ** 0.5 for v in (y, expected)]


@member_by_member
def _step(hessian: Array, point: Point, breakpoints: Breakpoints, guess: Array) -> Step:
    def solve(free: Array, vector: Array) -> tuple[Array, int]:
        on_face = jnp.where(free[:, None] & free, hessian, jnp.eye(free.size, dtype=vector.dtype))
        return cho_solve((lax.linalg.cholesky(on_face, symmetrize_input=False), True), vector), 0

    model = active_set.Quadratic(partial(dot, b=hessian), solve, 20 + 3 * guess.size, shortenings=3)
    return active_set.step(model, point, breakpoints, guess)


def damped(hessian: Array, damping: Array | float) -> Array:
    """A coordinate with no curvature at all, such as a pinned one, gets a plain gradient step."""
    diagonal = jnp.diagonal(hessian)
    return hessian + jnp.diag(jnp.where(diagonal > 0, damping * diagonal, 1))


@member_by_member
def flat_parts(hessian: Array, damping: Array, vectors: Array, possible: Array) -> Array:
    """Their parts along which the damping outweighs the curvature. Newton steps miss those."""

    def filtered(vectors: Array) -> Array:
        matrix = damped(hessian, damping)
        factor = cho_factor(matrix)
        for _ in range(2):  # Once lets through a trace of the other directions.
            vectors = cho_solve(factor, (jnp.diagonal(matrix - hessian) * vectors).T).T
        return vectors

    return lax.cond(possible, filtered, jnp.zeros_like, vectors)


def convexified(hessian: Any, free: Any, floor: float = 0.0) -> Any:
    """The Hessian with its negative curvature mirrored, so that steps run away from saddles.

    Coordinates that are held at 0 or a bound are left out: at an optimum they alone may curve
    downwards, and mirroring them with the others would spoil Newton's convergence.
    No eigenvalue is left below `floor` times the size of the most negative one.
    """
    xp = hessian.__array_namespace__()
    size = abs(xp.linalg.diagonal(hessian)) ** 0.5
    scale, itself = size[..., None] * size[..., None, :], xp.eye(size.shape[-1], dtype=bool)
    scaled = hessian / scale
    coupled = (free[..., None] & free[..., None, :] | itself) & xp.isfinite(scaled)
    absolute: Any = partial(_absolute, floor=floor)
    absolute = member_by_member(absolute) if xp is jnp else absolute
    return scale * absolute(xp.where(coupled, scaled, 0))


def _absolute(matrix: Any, floor: Any) -> Any:
    xp = matrix.__array_namespace__()
    values, vectors = xp.linalg.eigh(matrix)
    values = xp.maximum(abs(values), -floor * values[..., :1])
    return dot(vectors * values[..., None, :], vectors.mT)
