"""Special functions whose derivatives are right at 0 and in both tails."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc

TAIL = -8.0  # Below this, Φ comes from a continued fraction.
TERMS = 16


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + e^x), without overflow."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


# Autodiff gives σ(1 − σ), which rounds to 0 in one tail, and is misled by the kinks of max and abs.
sigmoid.defjvps(lambda dx, value, x: dx * value * sigmoid(-x))
softplus.defjvps(lambda dx, value, x: dx * sigmoid(x))


@jax.custom_jvp
def log_normal_cdf(x: Array) -> Array:
    """log Φ(x). JAX's own `log_ndtr` has wrong derivatives in the tail in jax 0.11."""
    in_tail = _log_density(x) - jnp.log(_excess(x) - jnp.minimum(x, TAIL))
    beyond = _cdf(-jnp.abs(x))
    return jnp.where(x < TAIL, in_tail, jnp.where(x < 0, jnp.log(beyond), jnp.log1p(-beyond)))


@jax.custom_jvp
def _hazard(x: Array) -> Array:
    """φ(x) / Φ(x)"""
    return jnp.where(x < TAIL, _excess(x) - x, jnp.exp(_log_density(x)) / _cdf(x.clip(TAIL)))


def _excess(x: Array) -> Array:
    """The hazard plus x, in the tail, where that sum would cancel: Laplace's fraction."""
    x, fraction = jnp.minimum(x, TAIL), jnp.zeros_like(x)
    for term in range(TERMS, 0, -1):
        fraction = term / (fraction - x)
    return fraction


def _cdf(x: Array) -> Array:
    return erfc(-x / math.sqrt(2)) / 2


def _log_density(x: Array) -> Array:
    return -(x**2 + math.log(2 * math.pi)) / 2


log_normal_cdf.defjvps(lambda dx, value, x: dx * _hazard(x))
_hazard.defjvps(lambda dx, value, x: dx * -value * jnp.where(x < TAIL, _excess(x), value + x))
