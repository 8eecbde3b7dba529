"""The user's X, whatever holds it, as a matrix of numbers or as columns of any kind."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.features import Features, is_sparse
from geolr_jax.fitting.inputs import suggestion


class Column(NamedTuple):
    title: str  # For messages.
    values: np.ndarray
    is_categorical: bool = False  # By its type.
    order: Sequence[Any] = ()  # Of its levels, if its type declares one.

    @property
    def is_text(self) -> bool:
        kind = self.values.dtype.kind
        return kind in "UT" or (kind == "O" and any(isinstance(x, str) for x in self.values))

    def numbers(self) -> np.ndarray:
        if self.values.dtype.kind in "cmM":
            raise ValueError(
                f"X's {self.title} must hold real numbers, not {self.values.dtype}. "
                "Turn it into a number, such as days since some date."
            )
        try:
            return self.values.astype(np.float64, copy=False)
        except (TypeError, ValueError) as cause:
            raise ValueError(f"X's {self.title} is not numeric: {cause}.") from None


def is_table(X: Any) -> bool:
    return hasattr(X, "columns")


def table_columns(X: Any, wanted: Sequence[str] | None) -> dict[str, Column]:
    """Those named, in that order, or else all."""
    import narwhals as nw

    table = nw.from_native(X, eager_only=True)
    known, columns = {str(name): name for name in table.columns}, {}
    if len(known) < len(table.columns):
        raise ValueError("Two of X's columns have names that read the same. Rename one.")
    for name in wanted or known:
        if name not in known:
            raise ValueError(f"X has no column {name!r}. {suggestion(name, known)}")
        series = table.get_column(known[name])
        kind = series.dtype
        whole = kind.is_integer() and not series.null_count()  # Large codes must stay apart.
        if (kind.is_numeric() or kind == nw.Boolean) and not whole:
            series = series.cast(nw.Float64)
        typed = kind in (nw.Categorical, nw.Enum)
        values = np.array(series.to_list(), object) if typed else series.to_numpy()
        order = kind.categories if isinstance(kind, nw.Enum) else ()
        columns[name] = Column(f"column {name!r}", values, typed, order)
    return columns


def as_array(X: Any, stacked: bool, mixed: bool = False) -> Any:
    """Any X but a table. If `mixed`, its columns keep their own kinds."""
    if is_sparse(X):
        from scipy import sparse

        values = sparse.csr_array(X)
        values = values.astype(np.result_type(values.dtype, np.float64))  # A copy, to tidy.
        values.sum_duplicates()
        values.eliminate_zeros()
    elif np.ma.isMaskedArray(X):
        values = np.ma.filled(X.astype(float), np.nan)
    else:
        values = np.asarray(X.values if isinstance(X, Features) else X, object if mixed else None)
    if values.ndim not in (2, 2 + stacked):
        hint = " For a single feature, pass X.reshape(-1, 1)." if values.ndim == 1 else ""
        raise ValueError(f"X must have the shape (rows, columns), not {values.shape}.{hint}")
    if values.dtype.kind in "cmM":
        raise ValueError(f"X must hold real numbers, not {values.dtype}.")
    if mixed or values.dtype == np.float32:
        return values
    if values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False)
    return np.stack([column.numbers() for column in array_columns(values)], axis=-1)


def array_columns(X: np.ndarray) -> list[Column]:
    return [Column(f"column {index}", X[..., index]) for index in range(X.shape[-1])]


def position(key: Any, names: Sequence[str] | None, count: int, option: str) -> int:
    """Where a column is, given its name or its position."""
    if names and str(key) in names:
        return names.index(str(key))
    if isinstance(key, Integral) and 0 <= int(key) < count:
        return int(key)
    hint = suggestion(str(key), names) if names else f"Use a position from 0 to {count - 1}."
    raise ValueError(f"{option} names {key!r}, which is not a column of X. {hint}")
