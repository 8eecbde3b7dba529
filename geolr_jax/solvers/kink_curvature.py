"""The curvature to give a kink at an optimum: for an infinitesimal change, and for a deletion."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.problems.problem import Problem
from geolr_jax.solvers.kinks import Kinks

ON_KINK = 1e-6


def spread_out(stage: Problem, theta: Array) -> Any:
    """A rounding with the optimum's own slopes, and a kink's curvature shared by rows near it."""
    rows, exact = stage.rows, stage.rounding._replace(width=1 / jnp.finfo(theta.dtype).eps)
    places, jumps, _ = jax.tree.map(lambda x: x[:, None], exact.kinks)
    margins = rows.map(lambda part: stage.scoring.margins(stage.scores(theta, part), part))
    counted = (jumps > 0) & (rows.weight > 0)
    distances = jnp.sort(jnp.where(counted, abs(margins - places), jnp.inf).min(axis=0))
    n = jnp.sum(rows.weight > 0)
    near = jnp.minimum(jnp.sum(distances < ON_KINK) + 2 * jnp.sqrt(n), n - 1).astype(int)
    reach = distances[near].clip(1e-4, 1)

    # Under a hard margin only rows on the kink pull, and weakly, and those hold the plane rigidly.
    slopes = jax.grad(lambda at: stage._replace(rounding=exact).scoring.losses(at, rows).sum())(
        margins
    )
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
        margins = problem.scoring.margins(problem.scores(theta, rows), rows)
        places, jumps, _ = Kinks.of(problem.loss, theta.dtype)
        nearest = jnp.where(jumps[:, None] > 0, abs(margins - places[:, None]), jnp.inf).argmin(0)
        on_kink = (multipliers > 0) & (multipliers < 1) & (rows.weight > 0) & (jumps[nearest] > 0)
        on_kink &= abs(margins - places[nearest]) < eps**0.25
        curvature = jnp.max(problem.curvature(theta).diagonal + problem.l2)
        spring = jnp.maximum(curvature, 1e-2) * margins.size / (jumps.max() ** 2 * eps**0.5 + eps)
        by_row = jnp.stack([jnp.where(on_kink, multipliers, -1), margins, places[nearest]])
        return cls(by_row, spring)

    def on(self, problem: Problem) -> Problem:
        def held(margins: Array, by_row: Array) -> Array:
            multiplier, margin, place = by_row
            step = 1e3 * jnp.finfo(place.dtype).eps * (1 + abs(place))
            places = place + jnp.array([[-1], [1]]) * step
            left, right = problem.loss(places + (margins - margin))
            stretch = right - left - jnp.diff(frozen(places), axis=0)[0]
            own = left + multiplier * (right - left) + self.spring / 2 * stretch**2
            return jnp.where(multiplier >= 0, own - problem.loss(margins), 0)

        frozen = lax.stop_gradient(problem.loss)
        return problem._replace(rows=problem.rows._replace(multipliers=self.by_row), rounding=held)
