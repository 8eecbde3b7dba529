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
    mean_loss = mean(loss(margins), weight)
    return mean_loss if penalty is None else mean_loss + penalty(plane.w)


def mean(values: Array, weight: Array) -> Array:
    """The weighted mean. A row of weight 0 counts for nothing, even if it has overflowed."""
    values = jnp.where((weight == 0) & ~jnp.isfinite(values), 0, values)
    return jnp.sum(weight * values) / jnp.sum(weight)
