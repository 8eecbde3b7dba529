"""Losses whose slope jumps, such as a hinge. Newton's method follows ever sharper roundings."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax import losses
from geolr_jax.losses import MarginLoss

MOST_KINKS = 8
FIRST_ROUNDING = 0.3  # In units of margin.
SHARPENING = 4.0  # Per round that arrives.


def find(loss: MarginLoss, dtype: jax.typing.DTypeLike) -> tuple[Array, Array]:
    """The margins within ±200 at which the slope jumps most, and by how much: 0 for no jump."""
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
    return (low + high) / 2, jnp.where(relative(low, high) > 1e-3, unexplained(low, high), 0)


def rounded(loss: MarginLoss, rounding: Array) -> MarginLoss:
    """The loss with each corner replaced by a softplus of that width."""
    places, jumps = find(loss, rounding.dtype)

    def fn(margin: Array) -> Array:
        past = margin - places
        softplus = rounding * losses.log(-past / rounding)
        return loss(margin) + jnp.sum(jumps * (softplus - jnp.maximum(past, 0)))

    return MarginLoss(fn, convex=loss.convex, unit_normal=loss.unit_normal)
