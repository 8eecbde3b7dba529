"""Losses whose slope jumps, such as a hinge, by the method of multipliers.

Each row holds a multiplier: how much of a kink's jump its slope has taken. Newton's method works
on a loss whose kinks are rounded off around those, and the multipliers then follow its slopes.
Their fixed point is the exact optimum, so the rounding never has to become sharp.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from geolr_jax.geometry import norm
from geolr_jax.losses import MOST_KINKS, MarginLoss
from geolr_jax.objectives import weighted
from geolr_jax.problems.orthants import Breakpoints
from geolr_jax.problems.problem import Point, Problem

MARGINS = np.sinh(np.linspace(-6.0, 6.1, 2001)) + 1e-3  # Searched for kinks: about ±200.
FIRST_ROUNDING = 3.0  # In units of margin.
SHARPENING = 1.4  # Per update of the multipliers.
STRIDE = 10.0  # Times 1 + ‖θ‖: the longest step along a direction in which no row curves.
SOLVED = 0.01  # The multipliers wait until the gap is this share of what their update is worth.
SMALLEST_OBJECTIVE = 1e-4  # A hinge can reach 0. Below this, tolerances stop being relative.


class Kinks(NamedTuple):
    places: Array
    jumps: Array  # Of the slope. 0 where there is no kink after all.
    slopes: Array  # Just before each.

    @classmethod
    def of(cls, loss: MarginLoss, dtype: Any) -> "Kinks":
        grid = jnp.asarray(MARGINS, dtype)
        return find(lambda m: (loss.slope(m), loss.curvature(m)), grid, loss.kinks)


def find(derive: Callable[[Any], Any], grid: Any, count: int, loop: Any = lax.fori_loop) -> Kinks:
    """The margins at which the slope jumps most, by bisection of a grid's cells.

    `derive` gives the slopes and curvatures at margins. The grid is NumPy's or JAX's, and may have
    a row for each of several losses.
    """
    xp = grid.__array_namespace__()

    def unexplained(low: Any, high: Any) -> tuple[Any, Any, Any]:
        """The change in slope that curvature does not explain, its share, and the first slope."""
        (first, last, _), (_, _, bend) = derive(xp.stack([low, high, (low + high) / 2]))
        change = xp.nan_to_num(last - first - bend * (high - low), posinf=0, neginf=0)
        return change, xp.nan_to_num(abs(change) / (abs(first) + abs(last) + 1e-6)), first

    def halve(_: Any, cell: tuple[Any, Any]) -> tuple[Any, Any]:
        low, high = cell
        middle = low + 0.49 * (high - low)  # Off centre, so as not to land on a round kink.
        halves = abs(unexplained(xp.stack([low, middle]), xp.stack([middle, high]))[0])
        left, tight = halves[0] > halves[1], high - low < 64 * eps * (1 + abs(low))
        return xp.where(left | tight, low, middle), xp.where(left & ~tight, middle, high)

    def largest(sizes: Any, count: int, *arrays: Any) -> tuple[Any, ...]:
        places = xp.argsort(-sizes, stable=True)[..., :count]
        return tuple(xp.take_along_axis(array, places, axis=-1) for array in arrays)

    cells, eps = (grid[..., :-1], grid[..., 1:]), xp.finfo(grid.dtype).eps
    low, high = loop(0, 50, halve, largest(unexplained(*cells)[1], MOST_KINKS, *cells))
    change, share, slopes = unexplained(low, high)
    jumps = xp.where(share > 1e-3, change, 0)
    neat = xp.round(low * 2**16) / 2**16  # Most kinks are at such a number, to the last digit.
    places = xp.where((low <= neat) & (neat <= high), neat, (low + high) / 2)
    return Kinks(*largest(abs(jumps), count, places, jumps, slopes))


class Rounding(NamedTuple):
    """What is added to a loss to round it off. No optimum lies on a kink that bends down."""

    loss: MarginLoss
    kinks: Kinks
    width: Array

    @classmethod
    def of(cls, loss: MarginLoss, width: Array) -> "Rounding":
        found = Kinks.of(loss, width.dtype)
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


def stiffness(point: Point, breakpoints: Breakpoints) -> Array:
    """Curvature to add, since only rows near a kink have any. It vanishes at the optimum."""
    orthant = breakpoints.orthant(point.theta, point.gradient)
    return norm(orthant.free * (point.gradient + orthant.slope)) / STRIDE / (1 + norm(point.theta))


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
