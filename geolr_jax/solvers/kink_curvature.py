"""The curvature to give a kink at an optimum: for an infinitesimal change, and for a deletion."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from geolr_jax.losses import MarginLoss
from geolr_jax.problems.along_margin import along_margin
from geolr_jax.problems.curvature import Curvature
from geolr_jax.problems.kinks import Rounding
from geolr_jax.problems.problem import Problem
from geolr_jax.trees import take

ON_KINK = 1e-6


def spread_out(problem: Problem, theta: Array, multipliers: Array) -> Problem:
    """Rounded to have the optimum's own slopes, and a kink's curvature shared by rows near it."""
    oracle, loss = problem.oracle(), along_margin(problem.loss, 2)
    exact = Rounding.of(take(oracle.kinks, 0), jnp.asarray(1 / jnp.finfo(theta.dtype).eps))
    places, jumps, _ = jax.tree.map(lambda x: x[:, None], exact.kinks)
    weight, margins = take(oracle.margins(theta[None]), 0)
    counted = (jumps > 0) & (weight > 0)
    distances = jnp.sort(jnp.where(counted, abs(margins - places), jnp.inf).min(axis=0))
    n = jnp.sum(weight > 0)
    near = jnp.minimum(jnp.sum(distances < ON_KINK) + 2 * jnp.sqrt(n), n - 1).astype(int)
    reach = distances[near].clip(1e-4, 1)

    # Under a hard margin only rows on the kink pull, and weakly, and those hold the plane rigidly.
    slopes = jax.grad(lambda at: jnp.sum(loss(at) + exact(loss, at, multipliers.ravel())))(margins)
    pulls = jnp.where(weight > 0, abs(slopes), 0)
    off_kink = jnp.sum(pulls * ~jnp.any(counted & (abs(margins - places) < ON_KINK), axis=0))
    softness = (20 * off_kink / pulls.sum()).clip(1e-4, 1)
    strength = jnp.minimum(pulls.max() / jumps.max(), 1)

    def rounding(loss: MarginLoss, margins: Array, multipliers: Array) -> Array:
        here = lax.stop_gradient(margins)
        distance = abs(here - places)
        nearness = jnp.where(distance < ON_KINK, 1 / softness, (1 - distance / reach).clip(0))
        density = strength * jnp.sum(jumps * nearness, axis=0) / reach
        return exact(loss, margins, multipliers) + density / 2 * (margins - here) ** 2

    return problem._replace(
        rows=problem.rows._replace(extra=multipliers), rounding=Partial(rounding)
    )


class Held(NamedTuple):
    """An optimum's rows that lie on a kink, each held there by its multiplier and a stiff spring.

    A kink is where two smooth branches cross, so it moves with the loss's parameters as they do.
    """

    by_row: Array  # For each margin: its multiplier, or −1 off any kink; itself; the kink's place.
    spring: Array

    @classmethod
    def at(cls, problem: Problem, theta: Array, multipliers: Array) -> "Held":
        oracle, eps, shape = problem.oracle(), jnp.finfo(theta.dtype).eps, multipliers.shape
        (weight, margins), multipliers = take(oracle.margins(theta[None]), 0), multipliers.ravel()
        places, jumps, _ = take(oracle.kinks, 0)
        nearest = jnp.where(jumps[:, None] > 0, abs(margins - places[:, None]), jnp.inf).argmin(0)
        on_kink = (multipliers > 0) & (multipliers < 1) & (weight > 0) & (jumps[nearest] > 0)
        on_kink &= abs(margins - places[nearest]) < eps**0.25
        curvature = jnp.max(Curvature.at(oracle, theta[None]).diagonal + oracle.l2)
        spring = jnp.maximum(curvature, 1e-2) * margins.size / (jumps.max() ** 2 * eps**0.5 + eps)
        by_row = jnp.stack([jnp.where(on_kink, multipliers, -1), margins, places[nearest]])
        return cls(by_row.reshape(3, *shape), spring)

    def on(self, problem: Problem) -> Problem:
        def held(loss: MarginLoss, margins: Array, by_row: Array) -> Array:
            multiplier, margin, place = by_row
            step = 1e3 * jnp.finfo(place.dtype).eps * (1 + abs(place))
            places = place + jnp.array([[-1], [1]]) * step
            left, right = loss(places + (margins - margin))
            stretch = right - left - jnp.diff(frozen(places), axis=0)[0]
            own = left + multiplier * (right - left) + self.spring / 2 * stretch**2
            return jnp.where(multiplier >= 0, own - loss(margins), 0)

        frozen = lax.stop_gradient(along_margin(problem.loss, 2))
        rows = problem.rows._replace(extra=self.by_row)
        return problem._replace(rows=rows, rounding=Partial(held))
