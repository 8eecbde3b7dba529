"""Labels of any kind as class numbers, and weights by class."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from geolr_jax.inputs.checks import as_nonnegative, distinct_values, is_missing, listing, quoted
from geolr_jax.inputs.indexes import index_of, require_aligned
from geolr_jax.inputs.levels import places_among
from geolr_jax.operators.containers import on_host

FEW_CLASSES = 20  # With more classes than this, y is checked for being a measurement.


@dataclass(frozen=True, repr=False, eq=False)
class Coded(NDArrayOperatorsMixin):
    """Labels stored as small integer codes. Used as an array, they are decoded."""

    values: np.ndarray  # The distinct labels, each of which occurs.
    codes: np.ndarray
    ordered: bool = False  # Then `values` are in a declared order, which the classes keep.

    @classmethod
    def of(cls, y: Any) -> "Coded":
        if isinstance(y, Coded):
            return y
        values, codes = as_groups(np.ravel(labels := on_host(y)), "y", labels.size)
        coded = cls(values, codes.astype(np.min_scalar_type(values.size)).reshape(labels.shape))
        return coded if (order := declared_order(y)) is None else coded.in_order(order)

    def in_order(self, order: list[Any]) -> "Coded":
        ranked = np.argsort(places_among(self.values.tolist(), order), kind="stable")
        codes = np.argsort(ranked).astype(self.codes.dtype)[self.codes]
        return Coded(self.values[ranked], codes, ordered=True)

    @classmethod
    def joined(cls, parts: list["Coded"]) -> "Coded":
        """The parts' labels, concatenated along the last axis."""
        values = np.unique(np.concatenate([part.values for part in parts]))
        kind = np.min_scalar_type(values.size)
        codes = [np.searchsorted(values, p.values).astype(kind)[p.codes] for p in parts]
        return cls(values, np.concatenate(codes, axis=-1))

    shape = property(lambda self: self.codes.shape)
    ndim = property(lambda self: self.codes.ndim)
    size = property(lambda self: self.codes.size)
    dtype = property(lambda self: self.values.dtype)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Any:
        """Ordered labels stay coded, as an array would forget their order."""
        codes = self.codes[rows]
        if not (self.ordered and codes.ndim):
            return self.values[codes]
        present, places = np.unique(codes, return_inverse=True)
        return Coded(self.values[present], places.astype(codes.dtype), ordered=True)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.values[self.codes], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **how: Any) -> Any:
        arrays = (np.asarray(x) if isinstance(x, Coded) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **how)

    def __eq__(self, other: Any) -> Any:
        """Compare as an array does. The ufunc would raise for a label of another type."""
        return np.asarray(self) == other

    def __ne__(self, other: Any) -> Any:
        return np.asarray(self) != other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __repr__(self) -> str:
        return f"{self.size:,} labels among {listing(self.values.tolist())}"


def declared_order(y: Any) -> list[Any] | None:
    """The order of labels in an ordered pandas or Arrow categorical or a Polars enum, or None."""
    if isinstance(y, list | tuple) and y and not np.isscalar(y[0]) and np.ndim(y[0]):
        orders = [order for target in y if (order := declared_order(target))]
        if any(order != orders[0] for order in orders):
            raise ValueError("Targets must declare the same order for their labels. Recode them.")
        return orders[0] if orders else None
    if isinstance(y, Coded):
        return y.values.tolist() if y.ordered else None
    kind: Any = getattr(y, "dtype", None)
    if getattr(kind, "ordered", False) or type(kind).__name__ == "Enum":
        return kind.categories.to_list()
    if getattr(getattr(y, "type", None), "ordered", False):
        return (y.combine_chunks() if hasattr(y, "chunks") else y).dictionary.to_pylist()
    return None


def spelt_out(y: Any) -> tuple[np.ndarray, Any]:
    """An array of labels, and the index into it that gives each row's label."""
    return (y.values, y.codes) if isinstance(y, Coded) else (on_host(y), ...)


def as_labels(y: Any, positive: Any, stacked: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class index, and the classes in order, except that `positive` comes last."""
    y = y if declared_order(y) is None else Coded.of(y)
    labels, by_row = spelt_out(y)
    if len(shape := y.shape if isinstance(y, Coded) else labels.shape) not in (1, 1 + stacked):
        raise ValueError(f"y must hold one label per row, but has the shape {shape}.")
    _require_present(y, labels, "y")
    classes = _classes(labels.ravel())
    if isinstance(y, Coded) and y.ordered:
        classes = y.values
    else:
        _require_hard(classes)
    if classes.size > max(FEW_CLASSES, np.prod(shape) / 2):
        raise ValueError(
            f"y has {classes.size} different values, like a measurement or an identifier: "
            f"{listing(classes.tolist(), 4)} Group them into classes."
        )
    classes = positive_last(classes, positive)
    return numbered(labels, classes)[by_row], classes


def positive_last(classes: np.ndarray, positive: Any) -> np.ndarray:
    if positive is None:
        return classes
    if positive not in classes.tolist():
        raise ValueError(
            f"positive={quoted(positive)} is not a label: {listing(classes.tolist())}."
        )
    if classes.size > 2:
        raise ValueError(
            f"positive= needs two classes, but y has {classes.size}. To set one class against "
            f"the rest, pass y == {quoted(positive)}."
        )
    return classes if positive == classes[1] else classes[::-1]


def as_targets(table: Any, X: Any) -> tuple[np.ndarray, Any]:
    """A table's column names, and its columns as the rows of a batch's y."""
    import narwhals as nw

    require_aligned(index_of(X), y=table)
    table = nw.from_native(table, eager_only=True)
    columns = [column.to_numpy() for column in table.iter_columns()]
    owns = [set(column.tolist()) for column in columns]
    if max(map(len, owns), default=0) == 2 < len(labels := set().union(*owns)):
        raise ValueError(
            f"Targets must share their two labels, but have {listing(sorted(labels, key=str))}. "
            "Recode them, as to 0 and 1."
        )
    y, order = np.array(columns), declared_order([c.to_native() for c in table.iter_columns()])
    return np.array(table.columns), Coded.of(y).in_order(order) if order else y


def among(y: Any, classes: np.ndarray) -> np.ndarray:
    """Each row's index into the known classes, whatever type its label has."""
    labels, by_row = spelt_out(y)
    _require_present(y, labels, "y")
    if labels.dtype.kind == classes.dtype.kind != "O" and np.isin(labels, classes).all():
        return numbered(labels, classes)[by_row]
    values, codes = distinct_values(labels)
    if ((places := places_among(values, classes.tolist())) < 0).any():
        stray = values[places.argmin()]
        raise ValueError(f"The labels must be {listing(classes.tolist())}, unlike {quoted(stray)}.")
    return places.astype(np.int8 if classes.size == 2 else np.int32)[codes][by_row]


def as_groups(groups: Any, name: str, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, sorted, and each row's index into them."""
    labels = on_host(groups)
    if labels.shape != (n,):
        raise ValueError(
            f"{name} must have a label for each of the {n} rows, but has the shape {labels.shape}."
        )
    _require_present(groups, labels, name)
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes kinds of label, such as numbers and text.") from None


def group_ids(groups: Any, n: int) -> np.ndarray | None:
    return None if groups is None else as_groups(groups, "groups", n)[1]


def rows_by_id(ids: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(ids, kind="stable"), np.bincount(ids).cumsum()[:-1])


def numbered(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if classes.size == 2:
        return (labels == classes[1]).view(np.int8)
    order = np.argsort(classes).astype(np.int32)
    return order[np.searchsorted(classes, labels, sorter=order)]


def _classes(flat: np.ndarray) -> np.ndarray:
    other = flat != flat[0]
    if not other.any():
        raise ValueError(f"y has only one class, {quoted(flat[:1].tolist()[0])}. A fit needs two.")
    two = flat[[0, other.argmax()]]
    try:
        return np.unique(flat if (other & (flat != two[1])).any() else two)
    except TypeError:
        kinds = {type(label): label for label in flat}
        raise ValueError(f"y mixes kinds of label: {listing(kinds.values())}.") from None


def _require_hard(classes: np.ndarray) -> None:
    """Refuse fractional labels such as 0.2 and 0.8, which would each become a class."""
    values: Any = classes.tolist() if classes.dtype.kind in "fO" else []
    if any(label % 1 for label in values if isinstance(label, Real | Decimal)):
        raise ValueError(
            f"y has {classes.size} different values, like a measurement: {listing(values, 4)}. "
            "Fractions are soft labels or a continuous target, not classes. For shares or "
            "probabilities, pass geo.Soft(y), or --soft on the command line. If they are classes, "
            "pass them as text."
        )


def _require_present(given: Any, labels: np.ndarray, name: str) -> None:
    if isinstance(given, list) and labels.dtype.kind == "U":  # NumPy made a NaN the text "nan".
        labels = np.array(given, object)
    if labels.dtype.kind in "fmM":
        missing = np.isnan(labels)
    elif labels.dtype.kind in "OT":
        missing = np.reshape([is_missing(label) for label in labels.flat], labels.shape)
    else:
        return
    if missing.any():
        raise ValueError(f"{name} has a missing value in row {np.argwhere(missing)[0, -1]}.")


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each class's weight, given the total weight of its rows in each sample."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        present = np.count_nonzero(totals, axis=1, keepdims=True).clip(1)
        return totals.sum(axis=1, keepdims=True) / present / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be 'balanced' or a dict from label to weight, "
            f"not {quoted(class_weight)}."
        )
    known = classes.tolist()
    for label in class_weight:
        if label not in known:
            raise ValueError(f"class_weight names {quoted(label)}, not a label: {listing(known)}.")
    factors = as_nonnegative([class_weight.get(label, 1) for label in known], "class_weight", 1)
    return np.broadcast_to(factors.astype(float), totals.shape)
