"""Losses from the literature on noisy labels and hard examples.

In the formulas, p is the softmax probability of the row's class, which is σ(margin). The
surprise is −log p.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from geolr_jax.losses.definition import Loss, MarginLoss
from geolr_jax.losses.links import SOFTMAX, Link, of_surprise

OF_MARGIN: dict[str, Any] = {"softmax": True, **Link("logit").traits}
OF_SCORES: dict[str, Any] = {"shift_invariant": True, **SOFTMAX}


@of_surprise
def _focal(surprise: Array, gamma: ArrayLike = 2.0) -> Array:
    least = jnp.finfo(surprise.dtype).tiny ** 0.4  # A power below 2 has no curvature at 0.
    return jnp.exp(gamma * jnp.log(least - jnp.expm1(-surprise))) * surprise


@of_surprise
def _gce(surprise: Array, q: ArrayLike = 0.7) -> Array:
    # The series at q = 0 has the right derivative in q too.
    series, nonzero = surprise - q * surprise * surprise / 2, jnp.where(q == 0, 1, q)
    return jnp.where(q == 0, series, -jnp.expm1(-nonzero * surprise) / nonzero)


@of_surprise
def _mae(surprise: Array) -> Array:
    return -jnp.expm1(-surprise)


@of_surprise
def _sce(surprise: Array, alpha: ArrayLike = 0.1, beta: ArrayLike = 1.0) -> Array:
    return alpha * surprise - 4 * beta * jnp.expm1(-surprise)


@of_surprise
def _poly(surprise: Array, epsilon: ArrayLike = 1.0) -> Array:
    return surprise - epsilon * jnp.expm1(-surprise)


def _smoothed(scores: Array, target: Array, epsilon: ArrayLike = 0.1) -> Array:
    return -jnp.sum(((1 - epsilon) * target + epsilon / target.size) * jax.nn.log_softmax(scores))


def _forward(scores: Array, target: Array, transitions: Array | None = None) -> Array:
    if transitions is None:
        raise ValueError("The loss 'forward' needs its matrix: forward.with_params(T).")
    labelled = jnp.matmul(jax.nn.softmax(scores), transitions, precision="highest")
    return -jnp.sum(target * jnp.log(jnp.where((target == 0) & (labelled < 1e-30), 1, labelled)))


def _modified_huber(m: Array) -> Array:
    return jnp.where(m >= -1, jax.nn.relu(1 - m) ** 2, -4 * m)


focal = MarginLoss(_focal, params=(2.0,), name="focal", **OF_MARGIN)
"""−(1 − p)^γ · log p, with γ = 2 (Lin and others, 2017)."""

gce = MarginLoss(_gce, params=(0.7,), name="gce", **OF_MARGIN)
"""(1 − p^q) / q, with q = 0.7 (Zhang and Sabuncu, 2018). It is `log` at q = 0, and `mae` at 1."""

mae = MarginLoss(_mae, name="mae", **OF_MARGIN)
"""1 − p (Ghosh and others, 2017, up to a factor of 2). With two classes it is `sigmoid`."""

sce = MarginLoss(_sce, params=(0.1, 1.0), name="sce", **OF_MARGIN)
"""−α · log p + 4β · (1 − p), with α = 0.1 and β = 1 (Wang and others, 2019)."""

poly = MarginLoss(_poly, params=(1.0,), name="poly", **OF_MARGIN)
"""−log p + ε · (1 − p), with ε = 1 (Leng and others, 2022)."""

smoothed = Loss(_smoothed, params=(0.1,), name="smoothed", convex=True, **OF_SCORES)
"""`log` with the target (1 − ε) · t + ε / K, with ε = 0.1 (Szegedy and others, 2016)."""

forward = Loss(_forward, name="forward", drops_absent=True, param_ndim=2, **OF_SCORES)
"""−log Σ_k T[k, y] · softmax(z)_k (Patrini and others, 2017).

T[k, y] is the chance that class k is labelled y. Give it as `forward.with_params(T)`.
"""

modified_huber = MarginLoss(_modified_huber, name="modified_huber", convex=True)
"""max(0, 1 − m)² for m ≥ −1, and −4m below (Zhang, 2004)."""

# The least and the greatest value of each parameter.
RANGES: dict[Any, list[tuple[str, float, float]]] = {
    _focal: [("γ", 0, np.inf)],
    _gce: [("q", 0, 1)],
    _sce: [("α", 0, np.inf), ("β", 0, np.inf)],
    _poly: [("ε", -1, np.inf)],
    _smoothed: [("ε", 0, 1)],
    _forward: [("transition matrix", 0, 1)],
}
