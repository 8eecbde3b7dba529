"""Penalties on a plane's normal. The intercept is never penalised."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Penalty(NamedTuple):
    """l1 · ‖w‖₁ + (l2 / 2) · ‖w‖₂²"""

    l1: Any = 0.0
    l2: Any = 0.0

    def __call__(self, w: ArrayLike) -> Array:
        # sign(w) · w is |w| with slope 0 at 0, where jnp.abs has slope 1.
        return jnp.sum(self.l1 * jnp.sign(w) * w + self.l2 / 2 * jnp.square(w), axis=-1)


def l1(strength: ArrayLike) -> Penalty:
    """The lasso, which sets weights to exactly 0."""
    return Penalty(l1=strength)


def l2(strength: ArrayLike) -> Penalty:
    """The ridge, which shrinks every weight."""
    return Penalty(l2=strength)
