"""The shape of the rows, with and without the far ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.problems import Moments, Problem, dot

TRIMMINGS = 6  # Each makes the spread that far rows cause several times smaller.
FAR = 2.0  # Spreads per column, as a root mean square. Beyond it a row's weight fades.


class Cloud(NamedTuple):
    """In standardised columns."""

    covariance: Array
    midpoint: Array  # Of the class means.
    gap: Array  # Between them.


def cloud_of(problem: Problem) -> Cloud:
    rows, moments = problem.rows, problem.moments
    center, gain = problem.frame.center, problem.frame.gain[:-1]
    squares = rows.gram(lambda block, signs: jnp.ones_like(signs))[:-1, :-1] / moments.total
    covariance = (squares - jnp.outer(moments.mean, moments.mean)) * jnp.outer(gain, gain)
    negative, positive = (moments.class_means - center) * gain
    return Cloud(covariance, (negative + positive) / 2, positive - negative)


def bulk_of(problem: Problem) -> Cloud:
    """The cloud once far rows have been weighed down, again and again."""

    def trim(_: Array, trimmed: tuple[Array, Moments]) -> tuple[Array, Moments]:
        mean, spread = trimmed[1].mean, trimmed[1].spread
        precision = jnp.where(spread > 0, 1 / spread**2, 0) / spread.size

        def distance_squared(block: Array) -> Array:
            x = block[:, :-1]  # Multiplied out, so that a batch shares its products with X.
            return dot(x**2, precision) - dot(x, 2 * mean * precision) + dot(mean**2, precision)

        far = jnp.nan_to_num(problem.rows.X.map(distance_squared, weight.size)) / FAR**2
        faded = weight / jnp.maximum(far, 1)
        return faded, problem.rows._replace(weight=faded).moments()

    weight = problem.rows.weight.astype(problem.rows.dtype)
    faded, moments = lax.fori_loop(0, TRIMMINGS, trim, (weight, problem.moments))
    return cloud_of(problem._replace(rows=problem.rows._replace(weight=faded), moments=moments))
