"""Newton's step by conjugate gradients, for problems too large to hold their Hessian."""

from typing import Any, NamedTuple

from geolr_jax.operators.blocks import inner
from geolr_jax.problems.curvature import Curvature
from geolr_jax.problems.oracle import Point
from geolr_jax.problems.orthants import Breakpoints
from geolr_jax.solvers import active_set
from geolr_jax.solvers.descent import Method, Step
from geolr_jax.trees import choose, repeat

MOST_ITERATIONS = 500
MOST_FACES = 4
TIGHT = 1e-8  # The relative residual of a solve that has to be right.
DAMPING = 1e-3  # Of the diagonal, at the start.
STRICTER = 1e-4  # Times tol, as a rough solve understates the gap. Twice if it was cut short.

# The step is found only once, so the line search has nothing to propose or learn.
METHOD = Method(lambda oracle, step, *_: step)


class _Iterate(NamedTuple):
    x: Any
    residual: Any
    direction: Any
    size: Any  # Of the residual, squared and preconditioned.
    iterations: Any


def step(hessian: Curvature, point: Point, breakpoints: Breakpoints, damping: Any) -> Step:
    """Inexact Newton: the nearer the optimum, the tighter the solve and the less the damping."""
    xp, curves = damping.__array_namespace__(), hessian.diagonal > 0
    orthant = breakpoints.orthant(point.theta, point.gradient)
    slope, diagonal = orthant.pseudo_gradient(point.gradient), xp.where(curves, hessian.diagonal, 1)
    least_gap = inner(slope, slope / diagonal) / 2
    remoteness = xp.sqrt(least_gap / xp.maximum(abs(point.value), least_gap + 1e-30))
    share, accuracy = damping + DAMPING * remoteness, xp.sqrt(remoteness).clip(1e-3, 0.1)
    damped = hessian.damped(share[:, None])

    def solve_face(free: Any, vector: Any) -> tuple[Any, Any]:
        return solve(damped.on_face(free), vector, accuracy)

    model = active_set.Quadratic(damped.times, solve_face, MOST_FACES, shortenings=5)
    found = active_set.step(model, point, breakpoints)
    # Where the model curves downwards, its minimum within the breakpoints may lie uphill. The step
    # of its diagonal never does.
    way = orthant.confine(point.theta - slope / diagonal) - point.theta
    plain = Step(way, -inner(slope, way), least_gap, found.products)
    found = choose((found.decrease > 0) & (found.gap > 0) | (least_gap == 0), found, plain)
    gap = xp.where(found.products < MOST_ITERATIONS, found.gap, found.gap / STRICTER)
    return found._replace(gap=xp.maximum(gap, STRICTER * least_gap))


def solve(matrix: Curvature, vector: Any, accuracy: Any) -> tuple[Any, Any]:
    """matrix⁻¹ vector, and the products taken. Negative curvature is mirrored, and ends it."""
    xp = vector.__array_namespace__()

    def iterate(fixed: tuple[Curvature, Any], now: _Iterate) -> _Iterate:
        (times, diagonal), _ = fixed
        bend = inner(now.direction, product := times(now.direction))
        length = xp.where(bend != 0, now.size / abs(bend), 1)[..., None]
        residual = now.residual - length * product
        size = xp.where(bend > 0, inner(residual, residual / diagonal), 0)
        direction = residual / diagonal + (size / now.size)[..., None] * now.direction
        x = now.x + length * now.direction
        return _Iterate(x, residual, direction, size, now.iterations + 1)

    def goes_on(fixed: tuple[Curvature, Any], now: _Iterate) -> Any:
        return (now.size > fixed[1]) & (now.iterations < MOST_ITERATIONS)

    size = inner(vector, first := vector / matrix.diagonal)
    start = _Iterate(xp.zeros_like(vector), vector, first, size, xp.zeros(size.shape, xp.int32))
    end = repeat(iterate, goes_on, (matrix, accuracy**2 * size), start)
    return end.x, end.iterations
