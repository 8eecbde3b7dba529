"""Soft labels: for each row, a share of every class."""

from copy import copy
from typing import Any

import numpy as np

from geolr_jax.inputs.checks import LARGEST_VALUE, as_numbers, listing, quoted
from geolr_jax.inputs.indexes import index_of
from geolr_jax.inputs.levels import places_among
from geolr_jax.operators.containers import on_host
from geolr_jax.problems.rows import SHARES_TOL


class Soft:
    """Soft labels, to pass in place of y: a teacher's probabilities, smoothed labels, or shares.

    >>> Soft([0.9, 0.2, 0.5]).shares
    array([[0.1, 0.9],
           [0.8, 0.2],
           [0.5, 0.5]])

    Args:
        shares: (n,), each row's share of the second of two classes; or (n, K), with rows that sum
            to 1. `fit_many` and `path` also take (targets, n, K).
        classes: Their labels. By default a table's column names, or else 0 to K − 1.
    """

    def __init__(self, shares: Any, *, classes: Any = None) -> None:
        values = _checked(shares, "Soft labels")
        if values.ndim == 1:
            _require("Soft labels must be at most 1", values <= 1, values)
            values = np.stack([1 - values, values], axis=-1)
        _require_classes(values, "Soft labels must have the shape (n,) or (n, K)")
        sums = values.sum(axis=-1)
        _require(
            "Each row of soft labels must sum to 1", abs(sums - 1) <= SHARES_TOL, sums, "sums to"
        )
        self.shares = values / sums[..., None]
        self.trials: np.ndarray | None = None  # Of each row, if they were counted.
        self.index = index_of(shares)
        self.classes = _as_classes(_names(shares) if classes is None else classes, values)

    @classmethod
    def from_counts(cls, counts: Any, *, classes: Any = None) -> "Soft":
        """From (n, K) votes, or failures and successes. It equals one row for each trial."""
        values = _checked(counts, "Counts")
        _require_classes(
            values, "Counts must have the shape (n, K), such as failures and successes"
        )
        trials = values.sum(axis=-1, keepdims=True)
        shares = np.divide(
            values, trials, out=np.eye(1, values.shape[-1]) + values, where=trials > 0
        )
        soft = cls(shares, classes=_names(counts) if classes is None else classes)
        soft.trials, soft.index = trials[..., 0], index_of(counts)
        return soft

    shape = property(lambda self: self.shares.shape[:-1], doc="That of as many hard labels.")
    ndim = property(lambda self: len(self.shape))

    def __len__(self) -> int:
        return len(self.shares)

    def __getitem__(self, rows: Any) -> "Soft":
        rows = np.arange(len(self))[on_host(rows) if index_of(rows) is not None else rows]
        part = copy(self)
        part.shares, part.index = self.shares[rows], None
        part.trials = None if self.trials is None else self.trials[rows]
        return part

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError(
            "This needs hard labels, and takes no Soft, whose array is `.shares`. In scikit-learn, "
            "pass a splitter such as cv=KFold(5), and no scoring."
        )

    def __repr__(self) -> str:
        return f"Soft({self.shape[-1]:,} rows, classes {listing(self.own_classes.tolist())})"

    @property
    def own_classes(self) -> np.ndarray:
        return np.arange(self.shares.shape[-1]) if self.classes is None else self.classes

    def among(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The likeliest of these classes, and the shares as (..., K, n) unless all are 0 or 1.

        Columns are matched by label. Those that have none may also be matched by position.
        """
        places = places_among(classes.tolist(), own := self.own_classes.tolist())
        if self.classes is None and (places < 0).any():
            places = np.arange(classes.size)
        if len(own) != classes.size or (places < 0).any():
            raise ValueError(
                f"The soft labels must have the classes {listing(classes.tolist())}, not "
                f"{listing(own)}."
            )
        targets = self.shares.mT[..., places, :]
        labels = targets.argmax(axis=-2).astype(np.int8 if classes.size == 2 else np.int32)
        is_hard = np.count_nonzero(targets) == labels.size
        return labels, None if is_hard else np.ascontiguousarray(targets)


def _checked(given: Any, what: str) -> np.ndarray:
    values = as_numbers(given, what).astype(float)
    if not 1 <= values.ndim <= 3 or not all(values.shape[1:]):
        raise ValueError(
            f"{what} need a value or a line for each row, not the shape {values.shape}."
        )
    lines = values[:, None] if values.ndim == 1 else values
    low, high = lines.min(axis=-1), lines.max(axis=-1)
    _require(f"{what} must not be missing or infinite", high <= LARGEST_VALUE, high)
    _require(f"{what} must not be negative", low >= 0, low)
    return values


def _require(rule: str, holds: np.ndarray, values: np.ndarray, verb: str = "has") -> None:
    if not holds.all():
        place = np.unravel_index(holds.argmin(), holds.shape)
        hint = " For votes or trials, use Soft.from_counts." * bool(1.5 < values[place] < np.inf)
        raise ValueError(f"{rule}, but row {place[-1]} {verb} {values[place]:.6g}.{hint}")


def _require_classes(values: np.ndarray, rule: str) -> None:
    if values.ndim < 2 or values.shape[-1] < 2:
        raise ValueError(f"{rule}, with K of 2 or more, not {values.shape}.")


def _names(table: Any) -> Any:
    return getattr(table, "column_names", getattr(table, "columns", None))


def _as_classes(given: Any, shares: np.ndarray) -> np.ndarray | None:
    if given is None:
        return None
    classes = np.array(list(given))
    if classes.shape != shares.shape[-1:] or len(set(classes.tolist())) < classes.size:
        raise ValueError(f"Expected {shares.shape[-1]} different classes, not {quoted(given)}.")
    return classes
