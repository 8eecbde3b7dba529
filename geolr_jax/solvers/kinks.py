"""Losses whose slope jumps, such as a hinge, by the method of multipliers.

Each row holds a multiplier: how much of a kink's jump its slope has taken. Newton's method works
on a loss whose kinks are rounded off around those, and the multipliers then follow its slopes.
Their fixed point is the exact optimum, so the rounding never has to become sharp.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.geometry import norm
from geolr_jax.losses import MarginLoss
from geolr_jax.objectives import weighted
from geolr_jax.problems.problem import Point, Problem
from geolr_jax.solvers.cells import Corners

MOST_KINKS = 8
FIRST_ROUNDING = 3.0  # In units of margin.
SHARPENING = 1.4  # Per update of the multipliers.
STRIDE = 10.0  # Times 1 + ‖θ‖: the longest step along a direction in which no row curves.
SOLVED = 0.01  # The multipliers wait until the gap is this share of what their update is worth.
ON_KINK = 1e-6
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
    return Kinks(
        jnp.where((low <= neat) & (neat <= high), neat, (low + high) / 2), jumps, loss.slope(low)
    )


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
    margins = rows.map(lambda part: stage.margins(stage.scores(theta, part), part))
    past, taken = rounding.taken(margins, rows.multipliers)
    jumps = rounding.kinks.jumps[:, None]
    nearest = jnp.argmin(jnp.where(jumps > 0, jnp.abs(past), jnp.inf), axis=0)
    multipliers = jnp.take_along_axis(taken, nearest[None], axis=0)[0]

    def mean(values: Array) -> Array:
        return weighted(values, rows.weight).sum() / stage.moments.total

    change = rounding.width * rounding.kinks.jumps[nearest] * (multipliers - rows.multipliers) ** 2
    width = jnp.maximum(rounding.width / SHARPENING, jnp.finfo(past.dtype).eps ** 0.5 / 10)
    return Update(multipliers, width, mean(change), mean(jumps * ((past > 0) - taken) * past))


def spread_out(stage: Problem, theta: Array) -> Any:
    """A rounding with the optimum's own slopes, and a kink's curvature shared by rows near it."""
    rows, exact = stage.rows, stage.rounding._replace(width=1 / jnp.finfo(theta.dtype).eps)
    places, jumps, _ = jax.tree.map(lambda x: x[:, None], exact.kinks)
    margins = rows.map(lambda part: stage.margins(stage.scores(theta, part), part))
    counted = (jumps > 0) & (rows.weight > 0)
    distances = jnp.sort(jnp.where(counted, abs(margins - places), jnp.inf).min(axis=0))
    n = jnp.sum(rows.weight > 0)
    near = jnp.minimum(jnp.sum(distances < ON_KINK) + 2 * jnp.sqrt(n), n - 1).astype(int)
    reach = distances[near].clip(1e-4, 1)

    # Under a hard margin only rows on the kink pull, and weakly, and those hold the plane rigidly.
    slopes = jax.grad(lambda at: stage._replace(rounding=exact).losses(at, rows).sum())(margins)
    pulls = jnp.where(rows.weight > 0, abs(slopes), 0)
    off_kink = jnp.sum(pulls * ~jnp.any(counted & (abs(margins - places) < ON_KINK), axis=0))
    softness = (20 * off_kink / pulls.sum()).clip(1e-4, 1)
    strength = jnp.minimum(pulls.max() / jumps.max(), 1)

    def rounding(margins: Array, multipliers: Array) -> Array:
        here = lax.stop_gradient(margins)
        distance = abs(here - places)
        nearness = jnp.where(distance < ON_KINK, 1 / softness, (1 - distance / reach).clip(0))
        density = strength * jnp.sum(jumps * nearness, axis=0) / reach
        return exact(margins, multipliers) + density / 2 * (margins - here) ** 2

    return rounding


class Held(NamedTuple):
    """An optimum's rows that lie on a kink, each held there by its multiplier and a stiff spring.

    A kink is where two smooth branches cross, so it moves with the loss's parameters as they do.
    """

    by_row: Array  # (3, rows): the multiplier, or −1 off any kink; the margin; the kink's place.
    spring: Array

    @classmethod
    def at(cls, problem: Problem, theta: Array, multipliers: Array) -> "Held":
        rows, eps = problem.rows.whole(), jnp.finfo(theta.dtype).eps
        margins = problem.margins(problem.scores(theta, rows), rows)
        places, jumps, _ = find(problem.loss, theta.dtype)
        nearest = jnp.where(jumps[:, None] > 0, abs(margins - places[:, None]), jnp.inf).argmin(0)
        on_kink = (multipliers > 0) & (multipliers < 1) & (rows.weight > 0) & (jumps[nearest] > 0)
        on_kink &= abs(margins - places[nearest]) < eps**0.25
        curvature = jnp.max(problem.curvature(theta).diagonal + problem.l2)
        spring = jnp.maximum(curvature, 1e-2) * margins.size / (jumps.max() ** 2 * eps**0.5 + eps)
        return cls(
            jnp.stack([jnp.where(on_kink, multipliers, -1), margins, places[nearest]]), spring
        )

    def on(self, problem: Problem) -> Problem:
        def held(margins: Array, by_row: Array) -> Array:
            multiplier, margin, place = by_row
            step = 1e3 * jnp.finfo(place.dtype).eps * (1 + abs(place))
            left, right = (place + side * step for side in (-1, 1))
            crossing = problem.loss(right + margins - margin) - problem.loss(
                left + margins - margin
            )
            stretch = crossing - (frozen(right) - frozen(left))
            blend = problem.loss(left + margins - margin) + multiplier * crossing
            own = blend + self.spring / 2 * stretch**2
            return jnp.where(multiplier >= 0, own - problem.loss(margins), 0)

        frozen = lax.stop_gradient(problem.loss)
        return problem._replace(rows=problem.rows._replace(multipliers=self.by_row), rounding=held)
