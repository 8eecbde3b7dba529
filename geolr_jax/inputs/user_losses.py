"""A loss as a user gives it: by name, as a `MarginLoss` or as a bare function."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax import losses
from geolr_jax.inputs.checks import quoted, suggestion
from geolr_jax.losses import MarginLoss


def as_loss(loss: Any) -> MarginLoss:
    """A loss from its name, a `MarginLoss` or a bare function, with float64 parameters."""
    if isinstance(loss, str):
        if loss not in losses.BUILT_IN:
            raise ValueError(f"Unknown loss {quoted(loss)}. {suggestion(loss, losses.BUILT_IN)}")
        loss = losses.BUILT_IN[loss]
    if not callable(loss):
        raise TypeError(f"A loss is a name, a MarginLoss or a function, not {quoted(loss)}.")
    if not isinstance(loss, MarginLoss):
        loss = MarginLoss(loss)
    params = loss.params if isinstance(loss.params, tuple | list) else [loss.params]
    loss = loss.with_params(*(np.asarray(param, np.float64) for param in params))
    if not all(np.isfinite(param).all() for param in jax.tree.leaves(loss)):
        raise ValueError(f"The parameters of the loss {str(loss)!r} must be finite.")
    if loss.fn is losses.squashed.fn and any(np.any(width <= 0) for width in loss.params):
        raise ValueError("The width of the loss 'squashed' must be positive.")
    return loss


def as_losses(given: Any) -> list[MarginLoss]:
    """A list of losses from one loss, a sequence of them, or a dict by name."""
    if isinstance(given, Mapping):
        return [replace(as_loss(loss), name=str(name)) for name, loss in given.items()]
    return list(map(as_loss, [given] if isinstance(given, str) or callable(given) else given))


def parameters(loss: MarginLoss) -> str:
    """The loss's scalar parameters as text, for a label."""
    return " ".join(f"{float(param):.3g}" for param in loss.params if not np.ndim(param))
