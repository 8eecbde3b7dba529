"""The matrix that is fitted, and the checks on its values."""

from typing import Any, NamedTuple

import numpy as np

from geolr_jax.inputs.checks import LARGEST_VALUE, quoted
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.out_of_core import OutOfCore, array_of, hosts_of, parts
from geolr_jax.settings import own_settings

# A value this many typical deviations from its column's center costs the other rows their digits.
FARTHEST = 1e9


class OutOfRange(ValueError):
    """X has a value that a fit in float64 cannot use."""


def private(X: Any) -> Any:
    """X, or a copy if the user could still change it. A sparse X was copied when it was read."""
    if not isinstance(X, np.ndarray) or (X.flags.owndata and not X.flags.writeable):
        return X
    X = X.copy()
    X.flags.writeable = False
    return X


class Features(NamedTuple):
    values: Any  # (n, d), (B, n, d), a SciPy CSR array, or `OutOfCore`.
    names: tuple[str, ...] | None

    def column(self, index: int) -> str:
        return f"column {quoted(self.names[index])}" if self.names else f"column {index}"

    def mostly_filled(self, rows: np.ndarray) -> np.ndarray:
        """The columns that are not 0 in most of the rows that this mask marks."""
        filled = np.zeros(self.values.shape[1], int)
        with own_settings():
            for own, cells in parts(self.values):
                filled += np.asarray((array_of(cells) != 0)[rows[own]].sum(axis=0))
        return 2 * hosts_of(self.values).total(filled) > rows.sum()

    def astype(self, dtype: str | None) -> "Features":
        """The features rounded to float32 if that is asked for. Float64 needs no conversion."""
        if dtype != "float32" or self.values.dtype == dtype:
            return self
        with np.errstate(over="ignore"):
            X = self.values.astype(dtype)
        return self._replace(values=X.astype(float) if is_sparse(X) else X)

    def in_memory(self) -> "Features":
        """The features in host memory. Rows on a disk or in other processes are refused."""
        if not isinstance(self.values, OutOfCore):
            return self
        return self._replace(values=np.asarray(self.values, np.result_type(self.values.dtype, "f")))

    def require_usable(self, largest: Any = LARGEST_VALUE) -> None:
        """Raise an error that names the first missing, infinite or enormous value."""
        with hosts_of(self.values).together(), own_settings():
            for rows, X in parts(self.values):
                cells = X.data if is_sparse(X) else array_of(X)
                if not max(float(cells.max(initial=0)), -float(cells.min(initial=0))) <= largest:
                    self._refuse(X, np.asarray(cells), rows.start, largest)

    def _refuse(self, X: Any, cells: np.ndarray, start: int, largest: Any) -> None:
        first = np.argmin(np.abs(cells) <= np.float64(largest))
        value = cells.flat[first]
        coords = [axis[first] for axis in X.tocoo().coords] if is_sparse(X) else None
        place = np.array(coords or np.unravel_index(first, X.shape))
        place[0] += start
        *member, row, column = place.tolist()
        cause = "a missing value (NaN)" if np.isnan(value) else f"the value {value:g}"
        if np.isinf(value):
            cause = f"an infinite value ({value})"
        where = f"{self.column(int(column))}, row {row}" + "".join(f", member {m}" for m in member)
        limit = f" The limit is {LARGEST_VALUE:g}." if np.isfinite(value) else ""
        raise OutOfRange(f"X has {cause} in {where}.{limit} Drop or replace such values.")

    def unresolved(self, center: np.ndarray, reach: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """A mask of the columns in which an outlier leaves float64 unable to resolve typical rows.

        `reach` is how far each column extends from `center`, or a little more.
        """
        X = self.values
        ordinary = (_ordinary_stored if is_sparse(X) else _ordinary_deviations)(X, center, weight)
        return (ordinary > 0) & (ordinary < np.maximum(reach / FARTHEST, 1 / LARGEST_VALUE))

    def require_resolvable(self, center: np.ndarray, reach: np.ndarray, weight: np.ndarray) -> None:
        X = self.values
        for *member, index in np.argwhere(self.unresolved(center, reach, weight)).tolist():
            name = self.column(index)
            if reach[(*member, index)] < FARTHEST / LARGEST_VALUE:
                raise OutOfRange(f"X's {name} varies by less than {1 / LARGEST_VALUE:g}.")
            column = (X[member[0]] if member else X) @ np.eye(1, X.shape[-1], index)[0]
            row = (np.abs(column - center[(*member, index)]) * (weight[tuple(member)] > 0)).argmax()
            raise OutOfRange(
                f"X has the value {column[row]:g} in {name}, row {row}, about {FARTHEST:g} or more "
                "times as far out as the column's ordinary values. If it stands for a missing "
                "value, drop or replace it; otherwise clip or transform the column."
            )


def _ordinary_deviations(X: Any, center: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's upper quartile of nonzero deviations from `center`, in a subset of rows."""
    step = max(1, X.shape[-2] // (16 if X.ndim == 3 else np.clip(2**18 // X.shape[1], 32, 256)))
    deviations = abs(array_of(X[..., ::step, :]) - center[..., None, :])
    xp = deviations.__array_namespace__()
    deviations = xp.sort(xp.where(weight[..., ::step, None] > 0, deviations, 0), axis=-2)
    upper_quartile = -1 - (xp.count_nonzero(deviations, axis=-2, keepdims=True) + 2) // 4
    return np.asarray(xp.take_along_axis(deviations, upper_quartile, axis=-2)[..., 0, :])


def _ordinary_stored(X: Any, center: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`_ordinary_deviations` for the stored entries of a sparse matrix."""
    step = max(1, X.nnz // 2**16)
    some = X[step * np.flatnonzero(weight[::step])]
    deviations = np.abs(some.data - center[some.indices])
    columns, deviations = some.indices[deviations > 0], deviations[deviations > 0]
    counts = np.bincount(columns, minlength=center.size)
    ranked = np.append(deviations[np.lexsort((deviations, columns))], 0)
    return ranked[np.where(counts > 0, np.cumsum(counts) - 1 - (counts + 2) // 4, -1)]
