"""Recognises and converts other libraries' arrays, without importing those libraries."""

__lazy_modules__ = ["jax", "jax.numpy"]

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np

from geolr_jax.settings import own_settings


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def densely(X: Any) -> Any:
    return X.toarray() if is_sparse(X) else X


def on_host(values: Any) -> np.ndarray:
    """Labels, weights or the like as a NumPy array, from any library or device."""
    if not hasattr(values, "detach"):
        return np.asarray(unmasked(values))
    with own_settings():
        return np.asarray(from_dlpack(values))


def unmasked(values: Any) -> Any:
    """The values with NaN or None for each masked one. It also takes a list of masked rows."""
    if isinstance(values, list | tuple) and values and np.ma.isMaskedArray(values[0]):
        values = np.ma.stack(values)
    if not (np.ma.isMaskedArray(values) and values.mask.any()):
        return values
    missing: Any = np.nan if values.dtype.kind == "f" else None
    return np.where(values.mask, missing, values.data)


def from_dlpack(X: Any) -> Any:
    """Another library's tensor as a JAX array. Call it within `own_settings()`."""
    if "sparse" in str(getattr(X, "layout", "")):
        raise ValueError("A sparse tensor cannot be read. Pass a SciPy sparse matrix.")
    # PyTorch exports no tensor that has a gradient, and JAX imports only contiguous ones.
    if hasattr(X, "detach"):
        X = X.detach().contiguous()
    try:
        return jnp.from_dlpack(X)
    except RuntimeError as error:
        raise ValueError(
            f"JAX cannot use the device of this {type(X).__name__}: {error} For an NVIDIA GPU, "
            "install geolr-jax[cuda]."
        ) from None
