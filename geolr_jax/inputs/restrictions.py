"""`penalty_factor` and `bounds`, as one value for each coefficient."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from geolr_jax.inputs.checks import as_nonnegative, as_numbers, quoted
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.options import Options
from geolr_jax.losses import Loss
from geolr_jax.operators.containers import on_host
from geolr_jax.penalties import Penalty
from geolr_jax.problems.scaling import Restrictions

FORMS = "bounds must be a tuple (lower, upper), a list of such pairs, or a dict of them by column."


def as_restrictions(data: Dataset, loss: Loss, penalty: Penalty, options: Options) -> Restrictions:
    """The checked penalty factors and bounds, each of the shape (planes, d)."""
    factor = _for_each(options.penalty_factor, 1.0, data, "penalty_factor")
    as_nonnegative(factor[0] if len(factor) == 1 else factor, "penalty_factor", 2)
    lower, upper = (
        _for_each(side, default, data, "bounds")
        for side, default in zip(_sides(options.bounds, data), (-np.inf, np.inf), strict=True)
    )
    if options.bounds is None:
        return Restrictions(factor, lower, upper)

    for _, index in np.argwhere(
        ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)
    ).tolist():
        raise ValueError(f"bounds leave no value for the weight of {data.features.column(index)}.")
    if loss.unit_normal and not np.isin([lower, upper], [-np.inf, 0, np.inf]).all():
        raise ValueError(
            f"The loss {str(loss)!r} keeps a unit normal, so bounds can only fix a weight's sign. "
            "Use 0 and infinity, or a loss with a free normal."
        )
    is_relative = loss.only_differences and data.planes > 1 and options.penalty is None
    if is_relative and np.ptp(np.sign(penalty.l1 + penalty.l2)) > 0:
        raise ValueError(
            "Under softmax, bounds apply to differences from the first class only where there "
            "is no penalty. Fit the penalised and the unpenalised members in separate calls."
        )
    return Restrictions(factor, lower, upper)


def with_more_columns(restrictions: Restrictions, d: int) -> Restrictions:
    """The restrictions padded to d columns. The new ones have the factor 1 and no bounds."""
    padding = (0, 0), (0, d - restrictions.factor.shape[1])
    pairs = zip(restrictions, Restrictions(), strict=True)
    return Restrictions(*(np.pad(part, padding, constant_values=usual) for part, usual in pairs))


def _sides(bounds: Any, data: Dataset) -> tuple[Any, Any]:
    if bounds is None:
        return None, None
    try:
        if isinstance(bounds, Mapping):
            lower = {key: low for key, (low, _) in bounds.items()}
            return lower, {key: high for key, (_, high) in bounds.items()}
        if len(bounds) != 2:
            return [low for low, _ in bounds], [high for _, high in bounds]
    except (TypeError, ValueError):
        raise ValueError(FORMS) from None
    two_pairs = all(np.shape(side) == (2,) for side in bounds)
    if two_pairs and data.coef_shape[-1] == 2 and not isinstance(bounds, tuple):
        raise ValueError(
            "With two features, a list of two pairs is ambiguous. Pass bounds as a tuple "
            "(lowers, uppers), or as a dict by column."
        )
    return bounds[0], bounds[1]


def _for_each(given: Any, default: float, data: Dataset, option: str) -> np.ndarray:
    """A (planes, d) array from one value, an array or a dict by column. None means `default`."""
    shape = data.planes, data.coef_shape[-1]
    names = {*(data.encoding.columns or ()), *(data.features.names or ())}
    keys = given.index if hasattr(given, "keys") and hasattr(given, "index") else ()
    if names and any(isinstance(key, str) or str(key) in names for key in keys):
        given = given.to_dict()  # A pandas Series is matched by name, like a table.
    if isinstance(given, Mapping):
        values = np.full(shape[1], default)
        for key, value in given.items():
            if np.ndim(value):
                raise ValueError(f"{option} for {quoted(key)} must be one number.")
            values[data.encoding.find(key, option)] = _numbers(value, default, option)
    else:
        values = _numbers(given, default, option)
    if values.shape not in ((), shape[1:], data.coef_shape):
        raise ValueError(
            f"{option} must have one value for each of the {shape[1]} features, but has the shape "
            f"{values.shape}. A dict can name a few."
        )
    return np.broadcast_to(values, shape)


def _numbers(given: Any, default: float, option: str) -> np.ndarray:
    values = on_host(given)
    if values.dtype == object:
        values = np.where(values == None, default, values)  # noqa: E711
    return as_numbers(values, option).astype(float)
