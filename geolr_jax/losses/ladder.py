"""The classic losses of the margin. The first three were each proposed to repair the one before."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from geolr_jax import special
from geolr_jax.losses.definition import MarginLoss
from geolr_jax.losses.links import Link, logit_loss, probit_loss


# Plain functions, unlike lambdas and JAX's wrappers, let a fit be pickled.
def _raw_distance(m: Array) -> Array:
    return -m


def _squashed_distance(m: Array, width: ArrayLike = 1.0) -> Array:
    return special.sigmoid(-m / width)


def _hinge(m: Array) -> Array:
    return jax.nn.relu(1 - m)


def _squared_hinge(m: Array) -> Array:
    return _hinge(m) ** 2


def _exponential(m: Array) -> Array:
    return jnp.exp(-m)


def _squared(m: Array) -> Array:
    return (1 - m) ** 2


def _brier(m: Array) -> Array:
    return special.sigmoid(-m) ** 2


distance = MarginLoss(_raw_distance, name="distance", convex=True, unit_normal=True, linear=True)
"""−m: the raw sum of signed distances. One far point can outvote all others."""

squashed = MarginLoss(_squashed_distance, params=(1.0,), name="squashed", unit_normal=True)
"""σ(−m / width): a far point counts at most 1. Not convex."""

log = MarginLoss(logit_loss, name="log", convex=True, softmax=True, **Link("logit").traits)
"""log(1 + e^−m): logistic regression."""

sigmoid = MarginLoss(_squashed_distance, name="sigmoid")
"""σ(−m): `squashed` with a free width. Not convex, and rarely bounded without a penalty."""

probit = MarginLoss(probit_loss, name="probit", convex=True, **Link("probit").traits)
"""−log Φ(m)"""

hinge = MarginLoss(_hinge, name="hinge", convex=True, smooth=False, kinks=1)
"""max(0, 1 − m): the linear support vector machine."""

squared_hinge = MarginLoss(_squared_hinge, name="squared_hinge", convex=True)
"""max(0, 1 − m)²"""

exponential = MarginLoss(_exponential, name="exponential", convex=True, **Link("logit", 2.0).traits)
"""e^−m: the least tolerant of wrong labels."""

squared = MarginLoss(_squared, name="squared", convex=True)
"""(1 − m)²: the linear probability model."""

brier = MarginLoss(_brier, name="brier", **Link("logit").traits)
"""σ(−m)²: squared error on the sigmoid. Not convex."""
