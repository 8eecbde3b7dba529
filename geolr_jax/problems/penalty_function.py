"""The user's own penalty, and its derivatives in a solver's coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from geolr_jax.programs import SMALL, compiled
from geolr_jax.trees import joined, take

WIDTH = 16  # Members in a compiled call for many.
PROBES = 4
BESIDE = {"float32": 1e-12, "float64": 1e-40}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PenaltyFunction:
    """`fn(coef, *params)`. Its methods take a batch of θ, with the `gain` of each one's scaling."""

    fn: Callable[..., Array] = field(metadata={"static": True})
    shape: tuple[int, ...] = field(metadata={"static": True})  # Of `coef`.
    params: tuple[Any, ...] = ()

    def __call__(self, gain: Array, theta: Array) -> Array:
        """For one member."""
        coef = (gain * theta).reshape(*self.shape[:-1], -1)[..., :-1]
        # Autodiff gives NaN for a function such as norm(w)² at 0, but not just beside it.
        beside = np.random.default_rng(0).uniform(1, 2, self.shape) * BESIDE[theta.dtype.name]
        coef += jnp.where(coef == 0, beside.astype(theta.dtype), 0)
        return jnp.asarray(self.fn(coef, *self.params), theta.dtype)

    def value_and_gradient(self, gain: Any, theta: Any) -> tuple[Any, Any]:
        return self._each(_value_and_gradient, gain, theta)

    def hessian(self, gain: Any, theta: Any) -> Any:
        return self._each(_hessian, gain, theta)

    def bend(self, gain: Any, theta: Any, vector: Any) -> Any:
        """The Hessian times a vector."""
        return self._each(_bend, gain, theta, vector)

    def stiffness(self, gain: Any, theta: Any) -> Any:
        """The size of the Hessian's diagonal. It is exact if the penalty is a sum over weights."""
        xp, shape = theta.__array_namespace__(), (PROBES, 1, theta.shape[1])
        probes = xp.asarray(np.random.default_rng(0).choice([-1, 1], shape), theta.dtype)
        return sum(abs(self.bend(gain, theta, probe + 0 * theta)) for probe in probes) / PROBES

    def _each(self, job: Callable[..., Any], *arrays: Any) -> Any:
        if not isinstance(arrays[1], np.ndarray):
            return jax.vmap(job)(self, *arrays)
        count = len(arrays[1])
        width = 1 if count == 1 else WIDTH
        chunks = np.minimum(np.arange(count + -count % width), count - 1).reshape(-1, width)
        parts = [jax.device_get(_mapped(job, *take((self, *arrays), chunk))) for chunk in chunks]
        return take(joined(parts), np.s_[:count])


@compiled(SMALL, 0)
def _mapped(job: Callable[..., Any], *arrays: Any) -> Any:
    return jax.vmap(job)(*arrays)


def _value_and_gradient(function: PenaltyFunction, gain: Array, theta: Array) -> Any:
    return jax.value_and_grad(function, 1)(gain, theta)


def _bend(function: PenaltyFunction, gain: Array, theta: Array, vector: Array) -> Array:
    """Where a penalty such as |w|^1.5 has no curvature, it counts as 0."""
    product = jax.jvp(partial(jax.grad(function, 1), gain), (theta,), (vector,))[1]
    return jnp.nan_to_num(product, posinf=0, neginf=0)


def _hessian(function: PenaltyFunction, gain: Array, theta: Array) -> Array:
    return jax.vmap(partial(_bend, function, gain, theta))(jnp.eye(theta.size, dtype=theta.dtype))
