"""A loss as a user gives it: by name, as a `Loss` or as a bare function of the margin."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax import losses
from geolr_jax.inputs.checks import as_numbers, listing, quoted, suggestion
from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.losses.published import RANGES
from geolr_jax.programs import is_built_in, unkeyed_loss


def as_loss(loss: Any) -> Loss:
    """A loss from its name, a `Loss` or a bare function, with float64 parameters."""
    if isinstance(loss, str):
        if loss not in losses.BUILT_IN:
            raise ValueError(f"Unknown loss {quoted(loss)}. {suggestion(loss, losses.BUILT_IN)}")
        loss = losses.BUILT_IN[loss]
    if not callable(loss):
        raise TypeError(f"A loss is a name, a Loss or a function, not {quoted(loss)}.")
    if not isinstance(loss, Loss):
        loss = MarginLoss(loss)
    if not callable(loss.fn):
        raise TypeError(f"A Loss takes a function, not {quoted(loss.fn)}.")
    params = loss.params if isinstance(loss.params, tuple | list) else [loss.params]
    loss = loss.with_params(*(as_numbers(x, "A loss's parameter").astype(float) for x in params))
    if not all(np.isfinite(param).all() for param in jax.tree.leaves(loss)):
        raise ValueError(f"The parameters of the loss {str(loss)!r} must be finite.")
    if is_built_in(loss.fn):
        _require_in_range(loss)
    return loss


def _require_in_range(loss: Loss) -> None:
    if loss.fn is losses.squashed.fn and any(np.any(width <= 0) for width in loss.params):
        raise ValueError("The width of the loss 'squashed' must be positive.")
    for (name, low, high), values in zip(RANGES.get(loss.fn, ()), loss.params, strict=False):
        if np.any((values < low) | (values > high)):
            allowed = f"between {low} and {high}" if high < np.inf else f"at least {low}"
            raise ValueError(f"The {name} of the loss {str(loss)!r} must be {allowed}.")


def require_transitions(loss: Loss, classes: int) -> None:
    """Check the matrix of a batch's `forward` loss."""
    if loss.fn is not losses.forward.fn:
        return
    if [param.shape[1:] for param in loss.params] != [(classes, classes)]:
        raise ValueError(
            f"The loss 'forward' needs a {classes} × {classes} matrix T, where T[k, y] is the "
            "chance that class k is labelled y. Pass geo.losses.forward.with_params(T), or --param "
            "on the command line."
        )
    if not np.allclose(sums := loss.params[0].sum(axis=-1), 1, rtol=0, atol=1e-3):
        wrong = sums.flat[abs(sums - 1).argmax()]
        raise ValueError(
            f"Each row of the transition matrix must sum to 1, but one sums to {wrong:.6g}. "
            "T[k, y] is the chance that class k is labelled y."
        )
    if not loss.params[0].any(axis=-2).all():
        raise ValueError("A column of the transition matrix is 0, so its label could never occur.")


def keywords_taken(loss: Loss, names: Iterable[str]) -> list[str]:
    """Those of these names of row data that the loss takes."""
    signature, filled = _signature(loss)
    if signature is None:
        return list(names)
    return [name for name in names if _binds(signature.bind_partial, filled, [name])]


def require_taken(names: Collection[str], losses: Iterable[Loss]) -> None:
    """Refuse row data that none of several losses takes."""
    if stray := sorted(set(names).difference(*(keywords_taken(loss, names) for loss in losses))):
        raise ValueError(f"No loss takes {listing(stray)} from row_data.")


def require_arguments(loss: Loss, names: list[str]) -> None:
    """Refuse row data that the loss does not take, and a loss that lacks some that it needs."""
    signature, filled = _signature(loss)
    if signature is None or _binds(signature.bind, filled, names):
        return
    title = f"The loss {str(loss)!r}"
    if not _binds(signature.bind_partial, filled, []):
        given = "a margin" if isinstance(loss, MarginLoss) else "scores, a target"
        hint = " For a function of one margin, use geo.MarginLoss." * (given != "a margin")
        if loss.params and _binds(signature.bind_partial, filled[: -len(loss.params)], []):
            hint = " They are passed by position, so wrap a function that takes them by keyword."
        raise TypeError(
            f"{title} gets {given} and {len(loss.params)} params, but takes {signature}.{hint}"
        )
    if stray := sorted(set(names) - set(keywords_taken(loss, names))):
        raise ValueError(
            f"{title} does not take {listing(stray)} from row_data: it takes {signature}."
        )
    bound = signature.bind_partial(*filled, **dict.fromkeys(names)).arguments
    lacking = [
        name
        for name, each in signature.parameters.items()
        if name not in bound and each.default is each.empty and "VAR" not in each.kind.name
    ]
    hint = " For a function of scores and a target, use geo.Loss." * isinstance(loss, MarginLoss)
    raise TypeError(f"{title} also takes {listing(lacking)}. Pass params, or row_data.{hint}")


def _signature(loss: Loss) -> tuple[inspect.Signature | None, list[None]]:
    """That of its function, if that has one, and a stand-in for each positional argument."""
    filled = [None] * (2 - isinstance(loss, MarginLoss) + len(loss.params))
    try:
        signature = inspect.signature(unkeyed_loss(loss).fn)
    except (TypeError, ValueError):
        return None, filled
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return inspect.Signature(bare), filled


def _binds(bind: Any, filled: list[None], names: list[str]) -> bool:
    try:
        bind(*filled, **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def as_losses(given: Any) -> list[Loss]:
    """A list of losses from one loss, a sequence of them, or a dict by name."""
    if isinstance(given, Mapping):
        return [replace(as_loss(loss), name=str(name)) for name, loss in given.items()]
    return list(map(as_loss, [given] if isinstance(given, str) or callable(given) else given))


def parameters(loss: Loss) -> str:
    """The loss's scalar parameters as text, for a label."""
    return " ".join(f"{float(param):.3g}" for param in loss.params if not np.ndim(param))
