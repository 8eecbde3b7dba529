"""Users' features, labels and weights as checked NumPy arrays."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

LARGEST_VALUE = np.float64(1e140)  # Sums of squares must not overflow.
FARTHEST = 1e9  # Times a column's ordinary deviation. Past it, the other rows' digits are lost.


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    known = list(known)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {listing(known)}."


def listing(items: Iterable[Any], most: int = 12) -> str:
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))


class Features(NamedTuple):
    values: np.ndarray  # (n, d), or (B, n, d).
    names: tuple[str, ...] | None

    def column(self, index: int) -> str:
        return f"column {self.names[index]!r}" if self.names else f"column {index}"

    def require_usable(self) -> None:
        """Raise an error that names the first missing, infinite or enormous value."""
        if max(self.values.max(initial=0), -self.values.min(initial=0)) <= LARGEST_VALUE:
            return
        bad = ~(np.abs(self.values) <= LARGEST_VALUE)
        *member, row, column = place = np.unravel_index(bad.argmax(), bad.shape)
        value = self.values[place]
        cause = "a missing value (NaN)" if np.isnan(value) else f"the value {value:g}"
        if np.isinf(value):
            cause = f"an infinite value ({value})"
        where = f"{self.column(int(column))}, row {row}" + "".join(f", member {m}" for m in member)
        limit = f" The limit is {LARGEST_VALUE:g}." if np.isfinite(value) else ""
        raise ValueError(f"X has {cause} in {where}.{limit} Drop or replace such values.")

    def require_resolvable(self, center: np.ndarray, reach: np.ndarray) -> None:
        """Refuse a column whose ordinary rows float64 cannot tell apart beside its farthest.

        `reach` is how far each column extends from `center`, or a little more.
        """
        looked_at = 256 if self.values.ndim == 2 else 16
        some = self.values[..., :: max(1, self.values.shape[-2] // looked_at), :]
        deviations = np.sort(np.abs(some - center[..., None, :]), axis=-2)
        upper_quartile = -1 - (np.count_nonzero(deviations, axis=-2, keepdims=True) + 2) // 4
        ordinary = np.take_along_axis(deviations, upper_quartile, axis=-2)[..., 0, :]
        ordinary = np.where(ordinary > 0, ordinary, np.inf)
        unresolved = ordinary < np.maximum(reach / FARTHEST, 1 / LARGEST_VALUE)
        for *member, index in np.argwhere(unresolved).tolist():
            column, name = self.values[tuple(member)][:, index], self.column(index)
            if ordinary[(*member, index)] < 1 / LARGEST_VALUE:
                raise ValueError(f"X's {name} varies by less than {1 / LARGEST_VALUE:g}.")
            row = np.abs(column - center[(*member, index)]).argmax()
            raise ValueError(
                f"X has the value {column[row]:g} in {name}, row {row}, about {FARTHEST:g} or more "
                "times as far out as the column's ordinary values. If it stands for a missing "
                "value, drop or replace it; otherwise clip or transform the column."
            )


def as_features(X: Any, *, names: tuple[str, ...] | None = None, stacked: bool = False) -> Features:
    """X as floats. A table's columns are picked by `names`, when they are given."""
    if isinstance(X, Features):
        return X
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(X):
        raise TypeError("Sparse matrices are not supported. Pass X.toarray().")
    features = _from_table(X, names) if hasattr(X, "columns") else Features(_floats(X), None)
    shape = features.values.shape
    if len(shape) not in (2, 2 + stacked):
        hint = " For a single feature, pass X.reshape(-1, 1)." if len(shape) == 1 else ""
        raise ValueError(f"X must have the shape (rows, columns), not {shape}.{hint}")
    return features


def _floats(X: Any) -> np.ndarray:
    values = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
    if values.dtype.kind in "cmM":
        raise ValueError(f"X must hold real numbers, not {values.dtype}.")
    try:
        return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        for index, column in enumerate(values.T if values.ndim == 2 else ()):
            try:
                column.astype(np.float64)
            except (TypeError, ValueError) as cause:
                raise ValueError(f"X's column {index} is not numeric: {cause}.") from None
        raise ValueError(f"X is not numeric: {error}.") from None


def _from_table(X: Any, wanted: tuple[str, ...] | None) -> Features:
    import narwhals as nw

    table = nw.from_native(X, eager_only=True)
    columns = {str(name): table.get_column(name) for name in table.columns}
    names = wanted or tuple(columns)
    values = np.empty((len(table), len(names)), order="F")
    for index, name in enumerate(names):
        if name not in columns:
            raise ValueError(f"X has no column {name!r}. {suggestion(name, columns)}")
        column = columns[name]
        if not (column.dtype.is_numeric() or column.dtype == nw.Boolean):
            raise ValueError(f"X's column {name!r} is not numeric, but {column.dtype}. Encode it.")
        values[:, index] = column.cast(nw.Float64).to_numpy()
    return Features(values, names)


def as_signs(y: Any, positive: Any, stacked: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The labels as ±1, and the two classes, negative first."""
    labels = np.asarray(y)
    if labels.ndim not in (1, 1 + stacked):
        raise ValueError(f"y must hold one label per row, but has the shape {labels.shape}.")
    # NumPy turns a NaN in a list of strings into the text "nan".
    _require_present(
        np.array(y, object) if isinstance(y, list) and labels.dtype.kind == "U" else labels
    )

    flat = labels.ravel()
    other = flat != flat[0]
    second = flat[other.argmax()]
    if not other.any():
        raise ValueError(f"y has only one class, {flat[:1].tolist()[0]!r}. A fit needs two.")
    if (other & (flat != second)).any():
        found = list(dict.fromkeys(flat.tolist()))
        raise ValueError(
            f"y has {len(found)} classes, but only two are supported: {listing(found)}."
        )
    classes = flat[[0, other.argmax()]]
    try:
        classes.sort()
    except TypeError:
        raise ValueError(f"y mixes kinds of label: {listing(classes)}.") from None
    if positive is not None:
        if positive not in classes.tolist():
            raise ValueError(f"positive={positive!r} is not a label: {listing(classes.tolist())}.")
        classes = classes if positive == classes[1] else classes[::-1]
    return (labels == classes[1]).view(np.int8) * np.int8(2) - np.int8(1), classes


def _require_present(labels: np.ndarray) -> None:
    if labels.dtype.kind == "f":
        missing = np.isnan(labels)
    elif labels.dtype == object:  # None, NaN and pandas' NA all fail to be a plain True here.
        present = [label is not None and str(label == label) == "True" for label in labels.flat]
        missing = ~np.reshape(present, labels.shape)
    else:
        return
    if missing.any():
        raise ValueError(f"y has a missing value in row {np.argwhere(missing)[0, -1]}.")


def as_nonnegative(values: Any, name: str, dimensions: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be numeric.") from None
    if array.ndim > dimensions:
        hint = " For a batch of fits, call fit_many." if array.ndim == dimensions + 1 else ""
        raise ValueError(f"{name} has too many dimensions: its shape is {array.shape}.{hint}")
    if array.size == 0:
        raise ValueError(f"{name} is empty.")
    if not (array.min() >= 0 and array.max() <= LARGEST_VALUE):
        place = np.unravel_index(np.argmin((array >= 0) & (array <= LARGEST_VALUE)), array.shape)
        label = f"{name}[{', '.join(map(str, place))}]" if place else name
        rule = "not be negative" if array[place] < 0 else f"be finite, at most {LARGEST_VALUE:g}"
        raise ValueError(f"{name} must {rule}, but {label} is {array[place]}.")
    return array
