"""The one objective: the weighted mean loss of the margins, plus the penalty."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from geolr_jax.geometry import Plane, margin, normalize
from geolr_jax.losses import MarginLoss
from geolr_jax.settings import numpy_promotion


@numpy_promotion()
def objective(
    plane: Plane,
    X: ArrayLike,
    signs: ArrayLike,
    loss: MarginLoss,
    penalty: Callable[[Array], Array] | None = None,
    weight: ArrayLike | None = None,
) -> Array:
    """The objective at a plane. A unit-normal loss sees the plane scaled to ‖w‖ = 1."""
    if loss.unit_normal:
        plane = normalize(plane)
    margins = margin(plane, X, signs)
    weight = jnp.ones_like(margins) if weight is None else jnp.asarray(weight)
    mean_loss = jnp.sum(weighted(loss(margins), weight)) / jnp.sum(weight)
    return mean_loss if penalty is None else mean_loss + penalty(plane.w)


def weighted(values: Array, weight: Array) -> Array:
    """weight × values, where a row of weight 0 counts for nothing even if it has overflowed."""
    return weight * jnp.where((weight == 0) & ~jnp.isfinite(values), 0, values)
