"""Labels of any kind as class numbers, and weights by class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from geolr_jax.fitting.inputs import as_nonnegative, is_missing, listing
from geolr_jax.matrices.containers import on_host

FEW_CLASSES = 20  # More than these must not look like a measurement.


@dataclass(frozen=True, repr=False, eq=False)
class Coded(NDArrayOperatorsMixin):
    """Labels in a byte or so each. Used as an array, they are spelt out."""

    values: np.ndarray  # The different ones, each of which occurs.
    codes: np.ndarray
    ordered: bool = False  # Then `values` are in a declared order, which the classes keep.

    @classmethod
    def of(cls, y: Any) -> "Coded":
        if isinstance(y, Coded):
            return y
        values, codes = as_groups(np.ravel(labels := on_host(y)), "y", labels.size)
        return cls(values, codes.astype(np.min_scalar_type(values.size)).reshape(labels.shape))

    @classmethod
    def joined(cls, parts: list["Coded"]) -> "Coded":
        """One after another."""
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

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __repr__(self) -> str:
        return f"{self.size:,} labels among {listing(self.values.tolist())}"


def spelt_out(y: Any) -> tuple[np.ndarray, Any]:
    """Labels, and the index that gives each row's among them."""
    return (y.values, y.codes) if isinstance(y, Coded) else (on_host(y), ...)


def as_labels(y: Any, positive: Any, stacked: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, counted from 0, and the classes: sorted, but with a positive one last."""
    labels, by_row = spelt_out(y)
    if len(shape := y.shape if isinstance(y, Coded) else labels.shape) not in (1, 1 + stacked):
        raise ValueError(f"y must hold one label per row, but has the shape {shape}.")
    _require_present(y, labels, "y")
    classes = _classes(labels.ravel(), int(np.prod(shape)))
    classes = y.values if isinstance(y, Coded) and y.ordered else classes
    if positive is not None:
        if positive not in classes.tolist():
            raise ValueError(f"positive={positive!r} is not a label: {listing(classes.tolist())}.")
        if classes.size > 2:
            raise ValueError(
                f"positive= needs two classes, but y has {classes.size}. To set one class against "
                f"the rest, pass y == {positive!r}."
            )
        classes = classes if positive == classes[1] else classes[::-1]
    return numbered(labels, classes)[by_row], classes


def as_targets(table: Any) -> tuple[np.ndarray, np.ndarray]:
    """A table's column names, and its columns as the rows of a batch's y."""
    import narwhals as nw

    table = nw.from_native(table, eager_only=True)
    columns = [column.to_numpy() for column in table.iter_columns()]
    owns = [set(column.tolist()) for column in columns]
    if max(map(len, owns), default=0) == 2 < len(labels := set().union(*owns)):
        raise ValueError(
            f"Targets must share their two labels, but have {listing(sorted(labels, key=str))}. "
            "Recode them, as to 0 and 1."
        )
    return np.array(table.columns), np.array(columns)


def as_groups(groups: Any, name: str, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The different labels, sorted, and each row's place among them."""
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


def _classes(flat: np.ndarray, rows: int) -> np.ndarray:
    other = flat != flat[0]
    if not other.any():
        raise ValueError(f"y has only one class, {flat[:1].tolist()[0]!r}. A fit needs two.")
    two = flat[[0, other.argmax()]]
    try:
        classes = np.unique(flat if (other & (flat != two[1])).any() else two)
    except TypeError:
        kinds = {type(label): label for label in flat}
        raise ValueError(f"y mixes kinds of label: {listing(kinds.values())}.") from None
    fractional = classes.dtype.kind == "f" and np.any(classes != classes.round())
    if classes.size > FEW_CLASSES and (fractional or classes.size > rows / 2):
        raise ValueError(
            f"y has {classes.size} different values, like a measurement or an identifier: "
            f"{listing(classes.tolist(), 4)} Group them into classes."
        )
    return classes


def _require_present(given: Any, labels: np.ndarray, name: str) -> None:
    if isinstance(given, list) and labels.dtype.kind == "U":  # NumPy made a NaN the text "nan".
        labels = np.array(given, object)
    if labels.dtype.kind in "fmM":
        missing = np.isnan(labels)
    elif labels.dtype == object:
        missing = np.reshape([is_missing(label) for label in labels.flat], labels.shape)
    else:
        return
    if missing.any():
        raise ValueError(f"{name} has a missing value in row {np.argwhere(missing)[0, -1]}.")


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each class's weight, given the total weight of its rows in each sample."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.mean(axis=1, keepdims=True) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be 'balanced' or a dict from label to weight, not {class_weight!r}."
        )
    known = classes.tolist()
    for label in class_weight:
        if label not in known:
            raise ValueError(f"class_weight names {label!r}, not a label: {listing(known)}.")
    factors = as_nonnegative([class_weight.get(label, 1) for label in known], "class_weight", 1)
    return np.broadcast_to(factors.astype(float), totals.shape)
