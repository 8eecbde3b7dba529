"""The minimum of a quadratic plus an L1 term, within bounds, by an active-set method.

It takes a batch in NumPy or JAX arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from geolr_jax.problems.oracle import Point
from geolr_jax.problems.orthants import Breakpoints, Orthant
from geolr_jax.solvers.descent import Step


class Quadratic(NamedTuple):
    """A Hessian H, by what can be done with it."""

    times: Callable[[Any], Any]  # Also of several vectors, on a leading axis.
    solve: Callable[[Any, Any], tuple[Any, Any]]  # H⁻¹ v where free, and the products taken.
    most_solves: int
    shortenings: int  # How many lengths to try for a step that leaves its orthant.


class _Face(NamedTuple):
    z: Any
    slope: Any  # Of the quadratic, at z.
    orthant: Orthant
    done: Any
    solves: Any
    products: Any


def step(hessian: Quadratic, point: Point, breakpoints: Breakpoints, guess: Any = None) -> Step:
    """The δ that minimises g·δ + δᵀHδ / 2 + Σ l1 |θ + δ|.

    It takes one solve if there are no breakpoints, or if `guess` lies on the right ones.
    """
    theta, gradient = point.theta, point.gradient
    xp = theta.__array_namespace__()
    branch, loop = (_branch, _loop) if xp is np else (lax.cond, lax.while_loop)

    def slope_at(z: Any) -> Any:
        return gradient + hessian.times(z - theta)

    def rise(z: Any, slope: Any) -> Any:
        by_l1 = breakpoints.l1 * (abs(z) - abs(theta))
        return ((z - theta) * (gradient + slope) / 2 + by_l1).sum(-1)

    def improve(face: _Face) -> _Face:
        z, orthant = face.z, face.orthant
        free = orthant.free & ~face.done[..., None]
        direction, products = hessian.solve(free, free * -(face.slope + orthant.slope))
        wall = xp.where(direction > 0, orthant.high, orthant.low)
        reach = xp.where(direction != 0, (wall - z) / direction, xp.inf)
        nearest = reach.min(-1, keepdims=True)
        blocked = nearest < 1

        def shortened() -> Any:
            # Stopping at the first wall always descends. A clipped longer step meets many at once.
            others = [xp.full_like(nearest, 0.25**k) for k in range(hessian.shortenings)]
            lengths = xp.stack([nearest.clip(0, 1), *others])
            trials = xp.where(lengths >= reach, wall, z + lengths * direction)
            best = xp.argmin(rise(trials, slope_at(trials)), axis=0)
            shorter = xp.take_along_axis(trials, best[None, ..., None], axis=0)[0]
            return xp.where(blocked, shorter, z + direction)

        z = branch(blocked.any(), shortened, lambda: z + direction)
        slope = slope_at(z)

        # The active set shrinks only once a face is solved, or it could cycle for ever.
        wanted = breakpoints.orthant(z, slope)
        opens = wanted.free & (~orthant.free | (wanted.slope != orthant.slope))
        held = orthant.holding((direction != 0) & (z == wall), z)
        orthant = Orthant(*(xp.where(blocked, a, b) for a, b in zip(held, wanted, strict=True)))
        done = face.done | ~(blocked | opens).any(-1) | xp.isnan(z).any(-1)
        return _Face(z, slope, orthant, done, face.solves + 1, face.products + products)

    z, slope = theta, gradient
    if guess is not None:
        z = xp.where(
            breakpoints.touch(guess), guess.clip(breakpoints.lower, breakpoints.upper), theta
        )
        slope = slope_at(z)
    products = xp.zeros(theta.shape[:-1], xp.int32)
    start = _Face(z, slope, breakpoints.orthant(z, slope), products > 0, 0, products)
    end = loop(lambda face: ~face.done.all() & (face.solves < hessian.most_solves), improve, start)
    return Step(end.z - theta, -rise(end.z, gradient), -rise(end.z, end.slope), end.products)


def _branch(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return if_true() if condition else if_false()


def _loop(goes_on: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any) -> Any:
    while goes_on(carry):
        carry = body(carry)
    return carry
