"""The user's X, whatever holds it, as a matrix of numbers or as columns of any kind."""

__lazy_modules__ = ["scipy"]

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from geolr_jax.inputs.checks import distinct_values, is_missing, quoted, suggestion
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.levels import EXACT_INTEGERS, TRUTHS
from geolr_jax.inputs.tabular import Tabular, text_table
from geolr_jax.operators.containers import is_sparse, unmasked
from geolr_jax.operators.out_of_core import OutOfCore, where_it_is
from geolr_jax.operators.stored import Stored, mapped


class Column(NamedTuple):
    title: str  # For messages.
    values: Any  # An array, or a `Stored` one.
    is_categorical: bool = False  # Whether its data type is categorical.
    order: Sequence[Any] = ()  # The order of its levels, if its type declares one.
    is_coded: bool = False  # Its values are indices into `order`, or −1 for a missing one.

    @property
    def missing(self) -> np.ndarray:
        if self.is_coded or self.values.dtype.kind == "f":
            return mapped(self.values, (lambda codes: codes < 0) if self.is_coded else np.isnan)
        return np.array(list(map(is_missing, self.values.tolist())), bool)

    def of_rows(self, rows: Any) -> "Column":
        return self._replace(values=self.values[rows])

    def labels(self) -> np.ndarray:
        """The values as labels: levels, or integers if all are whole. None may be missing."""
        if self.is_coded:
            levels = np.array(self.order)
            is_exact = levels.tolist() == list(self.order)  # NumPy may make long integers floats.
            return (levels if is_exact else np.array(self.order, object))[self.values]
        whole = np.all((self.values % 1 == 0) & (np.abs(self.values) < EXACT_INTEGERS))
        return self.values.astype(int) if whole else self.values

    @property
    def is_text(self) -> bool:
        kind = self.values.dtype.kind
        return kind in "UT" or (kind == "O" and any(isinstance(x, str) for x in self.values.flat))

    def numbers(self) -> np.ndarray:
        if self.is_coded or self.is_text:  # Booleans may have been saved as words.
            values, at = (
                ([*self.order, None], self.values)
                if self.is_coded
                else distinct_values(self.values.ravel())
            )
            truths = [np.nan if is_missing(x) else TRUTHS.get(str(x).lower()) for x in values]
            if None not in truths:
                return np.array(truths, float)[at].reshape(self.values.shape)
        if self.is_coded:
            if any(isinstance(level, str) for level in self.order):
                raise ValueError(f"X's {self.title} is not numeric.")
            return np.array([*self.order, np.nan], float)[self.values]
        if self.values.dtype.kind in "cmM":
            raise ValueError(
                f"X's {self.title} must hold real numbers, not {self.values.dtype}. "
                "Turn it into a number, such as days since some date."
            )
        # Python would read 18_24 as 1824.
        for text in (x for x in self.values.flat if "_" in str(x)) if self.is_text else ():
            raise ValueError(f"X's {self.title} is not numeric: it holds {quoted(str(text))}.")
        try:
            return self.values.astype(np.float64, copy=False)
        except (TypeError, ValueError) as cause:
            raise ValueError(f"X's {self.title} is not numeric: {cause!s:.120}.") from None


@dataclass(frozen=True, repr=False)
class Columns(Tabular):
    """A table that was read from a file."""

    columns: dict[str, Column]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    @property
    def is_streamed(self) -> bool:
        return isinstance(next(iter(self.columns.values())).values, Stored)

    @property
    def passes(self) -> float:
        """How many full passes over the table have been read from the disk."""
        read = sum(getattr(column.values, "values_read", 0) for column in self.columns.values())
        return read / max(1, len(self) * len(self.columns))

    def __len__(self) -> int:
        return next(iter(self.columns.values())).values.size

    def __getitem__(self, rows: Any) -> "Columns":
        return Columns({name: column.of_rows(rows) for name, column in self.columns.items()})

    def to_dict(self) -> dict[str, Any]:
        return {
            name: np.array([*c.order, None], object)[c.values[:]] if c.is_coded else c.values[:]
            for name, c in self.columns.items()
        }

    def __repr__(self) -> str:
        if self.is_streamed:
            return f"{text_table(self[:5].to_dict())}\nThe first of {len(self):,} rows on disk."
        return text_table(self.to_dict(), most=10)


def is_table(X: Any) -> bool:
    return hasattr(X, "columns")


def table_columns(X: Any, wanted: Sequence[str] | None) -> dict[str, Column]:
    """The `wanted` columns in that order, or all columns if none are named."""
    if isinstance(X, Columns):
        return {name: X.columns[_known(name, X.columns)] for name in wanted or X.columns}
    import narwhals as nw

    table = nw.from_native(X, eager_only=True)
    known, columns = {str(name): name for name in table.columns}, {}
    if len(known) < len(table.columns):
        raise ValueError("Two of X's columns have names that read the same. Rename one.")
    for name in wanted or known:
        columns[name] = _column(name, table.get_column(known[_known(name, known)]))
    return columns


def _column(name: str, series: Any) -> Column:
    import narwhals as nw

    title, kind = f"column {quoted(name)}", series.dtype
    if kind in (nw.Categorical, nw.Enum):
        order = kind.categories if isinstance(kind, nw.Enum) else _arrow_order(series)
        return Column(title, np.array(series.to_list(), object), True, order)
    if kind.is_integer() and not series.null_count():
        return Column(title, series.to_numpy())
    if kind.is_integer() and _is_long(series.drop_nulls()):  # As floats, two codes might be one.
        return Column(
            title, np.array([None if is_missing(x) else x for x in series.to_list()], object)
        )
    is_number = kind.is_numeric() or kind == nw.Boolean
    return Column(title, (series.cast(nw.Float64) if is_number else series).to_numpy())


def _is_long(integers: Any) -> bool:
    return len(integers) > 0 and max(int(integers.max()), -int(integers.min())) >= EXACT_INTEGERS


def _arrow_order(series: Any) -> tuple[Any, ...]:
    """The levels of an ordered Arrow dictionary, which narwhals reports as unordered."""
    native = series.to_native()
    own = getattr(native.dtype, "pyarrow_dtype", None) if hasattr(native, "dtype") else native.type
    return tuple(series.to_arrow().dictionary.to_pylist()) if getattr(own, "ordered", 0) else ()


def _known(name: str, names: Any) -> str:
    if name not in names:
        raise ValueError(f"X has no column {quoted(name)}. {suggestion(name, names)}")
    return name


def as_array(X: Any, stacked: bool, mixed: bool = False) -> Any:
    """Check and convert any X but a table. If `mixed`, its columns keep their own types."""
    if isinstance(X, str | PathLike):
        raise TypeError("X must hold rows. For a file, call geo.read or geo.predict_file.")
    X = where_it_is(X.values if isinstance(X, Features) else X)
    if isinstance(X, OutOfCore) and not mixed:
        values: Any = X
    elif is_sparse(X):
        values = sparse.csr_array(X)
        values = values.astype(np.result_type(values.dtype, np.float64))  # A copy, to tidy.
        values.sum_duplicates()
        values.eliminate_zeros()
    else:
        X = unmasked(X)
        values = np.asarray(X, object if mixed else None)
    if values.ndim not in (2, 2 + stacked):
        hint = " For a single feature, pass X.reshape(-1, 1)." if values.ndim == 1 else ""
        raise ValueError(f"X must have the shape (rows, columns), not {values.shape}.{hint}")
    if values.dtype.kind in "cmM":
        raise ValueError(f"X must hold real numbers, not {values.dtype}.")
    if mixed or values.dtype == np.float32 or isinstance(values, OutOfCore):
        return values
    if values.dtype.kind in "biuf" or values.dtype == "bfloat16":
        return values.astype(np.float64, copy=False)
    return np.stack([column.numbers() for column in array_columns(values)], axis=-1)


def array_columns(X: np.ndarray) -> list[Column]:
    return [Column(f"column {index}", X[..., index]) for index in range(X.shape[-1])]


def position(key: Any, names: Sequence[str] | None, count: int, option: str) -> int:
    """The index of a column that is given by name or by position."""
    if names and str(key) in names:
        return names.index(str(key))
    if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < count:
        return int(key)
    hint = suggestion(str(key), names) if names else f"Use a position from 0 to {count - 1}."
    raise ValueError(f"{option} names {quoted(key)}, which is not a column of X. {hint}")
