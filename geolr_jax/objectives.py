"""The one objective: the weighted mean of the rows' losses, plus the penalty."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from geolr_jax.geometry import Plane, normalize, score
from geolr_jax.losses import Loss
from geolr_jax.settings import numpy_promotion


@numpy_promotion()
def objective(
    plane: Plane,
    X: ArrayLike,
    signs: ArrayLike,
    loss: Loss,
    penalty: Callable[[Array], Array] | None = None,
    weight: ArrayLike | None = None,
    *,
    row_data: Mapping[str, ArrayLike] | None = None,
) -> Array:
    """The objective at a plane. A unit-normal loss sees the plane scaled to ‖w‖ = 1.

    Args:
        plane: Its normal has the shape (d,) for two classes, and (K, d) for more.
        signs: ±1, of the shape (n,). Or targets of the shape (n, K), one-hot or soft.
        penalty: A function of the normal. If it gives a number for each class, those are summed.
        row_data: Arrays with a first axis of rows, which the loss takes by name.
    """
    if loss.unit_normal:
        plane = normalize(plane)
    scores, given = score(plane, X).T, jnp.asarray(signs)
    scores = scores.astype(jnp.result_type(scores, given, float))
    if (classes := len(scores) if scores.ndim > 1 else 2) != (given.shape[1:] or (2,))[0]:
        raise ValueError(
            f"The plane is for {classes} classes, so it needs targets of the shape (n, {classes})"
            f"{' or signs' * (classes == 2)}, not {given.shape}."
        )
    labels, targets = ((given + 1) / 2, None) if given.ndim < 2 else (None, given.T)
    row: Any = {name: jnp.moveaxis(jnp.asarray(x), 0, -1) for name, x in (row_data or {}).items()}
    losses = loss.of_rows(jnp.atleast_1d(scores), labels, targets, row)
    mean_loss = mean(losses, jnp.ones_like(losses) if weight is None else jnp.asarray(weight))
    return mean_loss if penalty is None else mean_loss + jnp.sum(penalty(plane.w))


def mean(values: Array, weight: Array) -> Array:
    """The weighted mean. A row of weight 0 counts for nothing, even if it has overflowed."""
    values = jnp.where((weight == 0) & ~jnp.isfinite(values), 0, values)
    return jnp.sum(weight * values) / jnp.sum(weight)
