"""The minimum of a quadratic plus an L1 term, within bounds, by an active-set method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.problems.problem import Point
from geolr_jax.solvers.cells import Cell, Corners
from geolr_jax.solvers.descent import Step


class Quadratic(NamedTuple):
    """A Hessian H, by what can be done with it."""

    times: Callable[[Array], Array]
    solve: Callable[[Array, Array], tuple[Array, Any]]  # H⁻¹ v where free, and the products taken.
    most_solves: int
    shortenings: int  # How many lengths to try for a step that leaves its cell.


class _Face(NamedTuple):
    z: Array
    slope: Array  # Of the quadratic, at z.
    cell: Cell
    done: Array
    solves: Array
    products: Array


def step(hessian: Quadratic, point: Point, corners: Corners, guess: Array | None = None) -> Step:
    """The δ that minimises g·δ + δᵀHδ / 2 + Σ l1 |θ + δ|.

    It takes one solve if there are no corners, or if `guess` lies on the right ones.
    """
    theta, gradient = point.theta, point.gradient

    def slope_at(z: Array) -> Array:
        return gradient + hessian.times(z - theta)

    def rise(z: Array, slope: Array) -> Array:
        by_l1 = corners.l1 * (jnp.abs(z) - jnp.abs(theta))
        return jnp.sum((z - theta) * (gradient + slope) / 2 + by_l1, axis=-1)

    def improve(face: _Face) -> _Face:
        z, cell = face.z, face.cell
        direction, products = hessian.solve(cell.free, cell.free * -(face.slope + cell.slope))
        wall = jnp.where(direction > 0, cell.high, cell.low)
        reach = jnp.where(direction != 0, (wall - z) / direction, jnp.inf)
        blocked = reach.min() < 1

        def shortened() -> Array:
            # Stopping at the first wall always descends. A clipped longer step meets many at once.
            lengths = 0.25 ** jnp.arange(hessian.shortenings, dtype=z.dtype)
            lengths = jnp.append(reach.min().clip(0), lengths)[:, None]
            trials = jnp.where(lengths >= reach, wall, z + lengths * direction)
            return trials[jnp.argmin(rise(trials, jax.vmap(slope_at)(trials)))]

        z = lax.cond(blocked, shortened, lambda: z + direction)
        slope = slope_at(z)

        # Corners are left only once a face is solved, or they could be left and met for ever.
        wanted = corners.cell(z, slope)
        done = ~blocked & ~jnp.any(wanted.free & (~cell.free | (wanted.slope != cell.slope)))
        held = cell.holding((direction != 0) & (z == wall), z)
        cell = jax.tree.map(lambda a, b: jnp.where(blocked, a, b), held, wanted)
        done |= jnp.isnan(z).any()
        return _Face(z, slope, cell, done, face.solves + 1, face.products + products)

    z, slope = theta, gradient
    if guess is not None:
        z = jnp.where(corners.touch(guess), guess.clip(corners.lower, corners.upper), theta)
        slope = slope_at(z)
    start = _Face(z, slope, corners.cell(z, slope), jnp.array(False), *jnp.zeros(2, jnp.int32))
    end = lax.while_loop(
        lambda face: ~face.done & (face.solves < hessian.most_solves), improve, start
    )
    return Step(end.z - theta, -rise(end.z, gradient), -rise(end.z, end.slope), end.products)
