"""Factorisations under `vmap`, without a deadlock."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap


def member_by_member(function: Callable[..., Any]) -> Callable[..., Any]:
    """On a CPU, make `vmap` of this function a loop. Use it wherever LAPACK is called.

    jaxlib splits a batched LAPACK call over its thread pool, and blocks a thread of that pool to
    wait. As many such calls at once as there are cores never return.
    """

    @wraps(function)
    def safe(*arguments: Any) -> Any:
        return lax.platform_dependent(*arguments, cpu=sequential_vmap(function), default=function)

    return safe


def for_each_member(function: Callable[..., Any], *batches: Any) -> Any:
    """A function that NumPy can apply to a whole batch, and JAX to each member."""
    if isinstance(batches[0], np.ndarray):
        return function(*batches)
    if len(batches[0]) == 1:
        return member_by_member(function)(*(batch[0] for batch in batches))[None]
    return jax.vmap(member_by_member(function))(*batches)
