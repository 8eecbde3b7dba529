"""A user's loss, checked before anything is compiled with it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax import losses
from geolr_jax.fitting.inputs import quoted, suggestion
from geolr_jax.losses import MOST_KINKS, MarginLoss
from geolr_jax.matrices.precision import on_float64_device
from geolr_jax.solvers import kinks

_find_kinks = jax.jit(kinks.find, static_argnums=1)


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
    """From one, several, or a dict by name."""
    if isinstance(given, Mapping):
        return [replace(as_loss(loss), name=str(name)) for name, loss in given.items()]
    return list(map(as_loss, [given] if isinstance(given, str) or callable(given) else given))


def parameters(loss: MarginLoss) -> str:
    """Those that are single numbers, for a label."""
    return " ".join(f"{float(param):.3g}" for param in loss.params if not np.ndim(param))


def examined(loss: MarginLoss) -> MarginLoss:
    """A batch's loss, marked if any member's has a kink. A hinge need not declare its own."""
    built_in = any(loss.fn is known.fn for known in losses.BUILT_IN.values())
    if built_in and all(param.ndim == 1 for param in loss.params):
        return loss
    by_member = np.column_stack([p.reshape(len(p), -1) for p in loss.params] or [0])
    count = 0
    with on_float64_device():
        for index in np.unique(by_member, axis=0, return_index=True)[1]:
            params = tuple(param[index] for param in loss.params)
            _require_scalar_function(member := replace(loss, params=params, kinks=MOST_KINKS))
            count = max(
                count, int(np.count_nonzero(np.asarray(_find_kinks(member, np.float64)[1])))
            )
    return replace(loss, smooth=False, kinks=count) if count else loss


def _require_scalar_function(loss: MarginLoss) -> None:
    try:
        shape = jax.eval_shape(loss.fn, 0.0, *loss.params).shape
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"JAX cannot trace the loss {str(loss)!r}. Write it with jax.numpy, such as "
            "jnp.maximum and jnp.where, in place of NumPy, math, max and if."
        ) from error
    except IndexError:
        shape = None
    if shape != ():
        raise ValueError(
            f"The loss {str(loss)!r} must give one number for one margin. In fit_many and "
            "cross_validate, a parameter's first axis is the batch: pass a shared array as a[None]."
        )
