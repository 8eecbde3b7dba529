"""Newton's step by conjugate gradients, for problems too large to hold their Hessian."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.problems.orthants import Breakpoints
from geolr_jax.problems.problem import Curvature, Point
from geolr_jax.solvers import active_set
from geolr_jax.solvers.descent import Method, Step

MOST_ITERATIONS = 500
MOST_FACES = 4
TIGHT = 1e-8  # The relative residual of a solve that has to be right.
DAMPING = 1e-3  # Of the diagonal, at the start.
STRICTER = 1e-4  # Times tol, as a rough solve understates the gap. Twice if it was cut short.

# The step is found only once, so the line search has nothing to propose or learn.
METHOD = Method(lambda problem, step, *_: step)


class _Iterate(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array  # Of the residual, squared and preconditioned.
    iterations: Array


def step(hessian: Curvature, point: Point, breakpoints: Breakpoints, damping: Array) -> Step:
    """Inexact Newton: the nearer the optimum, the tighter the solve and the less the damping."""
    orthant = breakpoints.orthant(point.theta, point.gradient)
    diagonal = jnp.where(hessian.diagonal > 0, hessian.diagonal, 1)
    least_gap = jnp.sum(orthant.free * (point.gradient + orthant.slope) ** 2 / diagonal) / 2
    remoteness = jnp.sqrt(least_gap / jnp.maximum(jnp.abs(point.value), least_gap + 1e-30))
    damped = hessian.plus(
        jnp.where(hessian.diagonal > 0, (damping + DAMPING * remoteness) * diagonal, 1)
    )
    accuracy = jnp.sqrt(remoteness).clip(1e-3, 0.1)

    def solve_face(free: Array, vector: Array) -> tuple[Array, Array]:
        on_face = Curvature(lambda v: free * damped.times(v), damped.diagonal)
        return solve(on_face, vector, accuracy)

    times = jnp.vectorize(damped.times, signature="(p)->(p)")
    model = active_set.Quadratic(times, solve_face, MOST_FACES, shortenings=5)
    found = active_set.step(model, point, breakpoints)
    gap = jnp.where(found.products < MOST_ITERATIONS, found.gap, found.gap / STRICTER)
    return found._replace(gap=jnp.maximum(gap, STRICTER * least_gap))


def solve(matrix: Curvature, vector: Array, accuracy: Array | float) -> tuple[Array, Array]:
    """matrix⁻¹ vector, and the products taken. Negative curvature is mirrored, and ends it."""

    def iterate(now: _Iterate) -> _Iterate:
        product = matrix.times(now.direction)
        bend = jnp.sum(now.direction * product)
        length = jnp.where(bend != 0, now.size / jnp.abs(bend), 1)
        residual = now.residual - length * product
        size = jnp.where(bend > 0, jnp.sum(residual**2 / matrix.diagonal), 0)
        direction = residual / matrix.diagonal + size / now.size * now.direction
        return _Iterate(
            now.x + length * now.direction, residual, direction, size, now.iterations + 1
        )

    size = jnp.sum(vector**2 / matrix.diagonal)
    start = _Iterate(jnp.zeros_like(vector), vector, vector / matrix.diagonal, size, jnp.int32(0))
    end = lax.while_loop(
        lambda now: (now.size > accuracy**2 * size) & (now.iterations < MOST_ITERATIONS),
        iterate,
        start,
    )
    return end.x, end.iterations
