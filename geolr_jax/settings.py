"""The JAX settings that the package computes under, whatever the user's are."""

__lazy_modules__ = ["jax"]

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax


@contextmanager
def own_settings(device: Any = None) -> Iterator[None]:
    """Float64 and JAX's defaults, for this thread only. A solver meets NaN on valid input too."""
    with (
        jax.enable_x64(True),
        jax.default_device(device or jax.config.jax_default_device),
        jax.set_mesh(None),
        jax.debug_nans(False),
        jax.debug_infs(False),
        numpy_promotion(),
    ):
        yield


@contextmanager
def numpy_promotion() -> Iterator[None]:
    """Shapes and types combine as in NumPy. Unlike the others, this may be set under `jit`."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
