"""Losses whose slope jumps, such as a hinge, by the method of multipliers.

Each row holds a multiplier: how much of a kink's jump its slope has taken. Newton's method works
on a loss whose kinks are rounded off around those, and the multipliers then follow its slopes.
Their fixed point is the exact optimum, so the rounding never has to become sharp.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.geometry import norm
from geolr_jax.losses import MOST_KINKS, MarginLoss
from geolr_jax.objectives import weighted
from geolr_jax.problems.problem import Point, Problem
from geolr_jax.solvers.cells import Corners

FIRST_ROUNDING = 3.0  # In units of margin.
SHARPENING = 1.4  # Per update of the multipliers.
STRIDE = 10.0  # Times 1 + ‖θ‖: the longest step along a direction in which no row curves.
SOLVED = 0.01  # The multipliers wait until the gap is this share of what their update is worth.
SMALLEST_OBJECTIVE = 1e-4  # A hinge can reach 0. Below this, tolerances stop being relative.


class Kinks(NamedTuple):
    places: Array
    jumps: Array  # Of the slope. 0 where there is no kink after all.
    slopes: Array  # Just before each.


def find(loss: MarginLoss, dtype: jax.typing.DTypeLike) -> Kinks:
    """The margins within ±200 at which the slope jumps most."""
    grid = jnp.sinh(jnp.linspace(-6.0, 6.1, 2001, dtype=dtype)) + 1e-3

    def unexplained(low: Array, high: Array) -> Array:
        """The change in slope that the curvature does not account for."""
        explained = loss.curvature((low + high) / 2) * (high - low)
        return jnp.nan_to_num(loss.slope(high) - loss.slope(low) - explained, posinf=0, neginf=0)

    def halve(_: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = cell
        middle = low + 0.49 * (high - low)  # Off centre, so as not to land on a round kink.
        left = jnp.abs(unexplained(low, middle)) > jnp.abs(unexplained(middle, high))
        tight = high - low < 64 * jnp.finfo(dtype).eps * (1 + jnp.abs(low))
        return jnp.where(left | tight, low, middle), jnp.where(left & ~tight, middle, high)

    def relative(low: Array, high: Array) -> Array:
        size = jnp.abs(loss.slope(low)) + jnp.abs(loss.slope(high)) + 1e-6
        return jnp.nan_to_num(jnp.abs(unexplained(low, high)) / size)

    _, cells = lax.top_k(relative(grid[:-1], grid[1:]), MOST_KINKS)
    low, high = lax.fori_loop(0, 50, halve, (grid[cells], grid[cells + 1]))
    jumps = jnp.where(relative(low, high) > 1e-3, unexplained(low, high), 0)
    neat = jnp.round(low * 2**16) / 2**16  # Most kinks are at such a number, to the last digit.
    places = jnp.where((low <= neat) & (neat <= high), neat, (low + high) / 2)
    _, largest = lax.top_k(abs(jumps), min(loss.kinks, MOST_KINKS))
    return Kinks(places[largest], jumps[largest], loss.slope(low)[largest])


class Rounding(NamedTuple):
    """What is added to a loss to round it off. No optimum lies on a kink that bends down."""

    loss: MarginLoss
    kinks: Kinks
    width: Array

    @classmethod
    def of(cls, loss: MarginLoss, width: Array) -> "Rounding":
        found = find(loss, width.dtype)
        return cls(loss, found._replace(jumps=found.jumps.clip(0)), width)

    def __call__(self, margins: Array, multipliers: Array) -> Array:
        places, jumps, slopes = jax.tree.map(lambda x: x[:, None], self.kinks)
        past, taken = self.taken(margins, multipliers)
        envelope = taken * past - self.width / 2 * (taken - multipliers) ** 2
        # Rows end up on a kink to the last digit. Only the loss knows which side it counts them on.
        own_side = lax.stop_gradient(self.loss.slope(margins) - slopes)
        rounding_error = 1e3 * jnp.finfo(past.dtype).eps * (1 + abs(places))
        on_kink = (jumps > 0) & (jnp.abs(past) < rounding_error)
        corner = jnp.where(on_kink, own_side, jumps * (past > 0)) * past
        return jnp.sum(jumps * envelope - corner, axis=0)

    def taken(self, margins: Array, multipliers: Array) -> tuple[Array, Array]:
        """How far each row is past each kink, and the share of the jump in its rounded slope."""
        past = margins - self.kinks.places[:, None]
        share = multipliers + past / self.width
        return past, jnp.where(share < 0, 0, jnp.where(share > 1, 1, share))


def stiffness(point: Point, corners: Corners) -> Array:
    """Curvature to add, since only rows near a kink have any. It vanishes at the optimum."""
    cell = corners.cell(point.theta, point.gradient)
    return norm(cell.free * (point.gradient + cell.slope)) / STRIDE / (1 + norm(point.theta))


class Update(NamedTuple):
    multipliers: Array
    width: Array
    worth: Array  # Of the change in the multipliers, in units of the objective.
    gap: Array  # The duality gap, were θ the optimum of the rounded loss.


def update(stage: Problem, theta: Array) -> Update:
    rounding, rows = stage.rounding, stage.rows
    margins = rows.map(lambda part: stage.scoring.margins(stage.scores(theta, part), part))
    past, taken = rounding.taken(margins, rows.multipliers)
    jumps = rounding.kinks.jumps[:, None]
    nearest = jnp.argmin(jnp.where(jumps > 0, jnp.abs(past), jnp.inf), axis=0)
    multipliers = jnp.take_along_axis(taken, nearest[None], axis=0)[0]

    def mean(values: Array) -> Array:
        return weighted(values, rows.weight).sum() / stage.moments.total

    change = rounding.width * rounding.kinks.jumps[nearest] * (multipliers - rows.multipliers) ** 2
    width = jnp.maximum(rounding.width / SHARPENING, jnp.finfo(past.dtype).eps ** 0.5 / 10)
    return Update(multipliers, width, mean(change), mean(jumps * ((past > 0) - taken) * past))
