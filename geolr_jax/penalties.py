"""Penalties on a plane's normal. The intercept is never penalised."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class Penalty(NamedTuple):
    """l1 · ‖w‖₁ + (l2 / 2) · ‖w‖₂²"""

    l1: Any = 0.0
    l2: Any = 0.0

    def __call__(self, w: ArrayLike) -> Array:
        # A solver's strengths, which have the shape of w, may be NumPy's. Then so is the result.
        xp = np if type(self.l1) is type(self.l2) is type(w) is np.ndarray else jnp
        # sign(w) · w is |w| with slope 0 at 0, where jnp.abs has slope 1.
        return (self.l1 * xp.sign(w) * w + self.l2 / 2 * xp.square(w)).sum(axis=-1)


def l1(strength: ArrayLike) -> Penalty:
    """The lasso, which sets weights to exactly 0."""
    return Penalty(l1=strength)


def l2(strength: ArrayLike) -> Penalty:
    """The ridge, which shrinks every weight."""
    return Penalty(l2=strength)
