"""The arguments that have a value for each row, checked and gathered from all processes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from geolr_jax.hosts import Hosts
from geolr_jax.inputs import processes
from geolr_jax.inputs.checks import as_nonnegative, as_numbers, quoted, require_rows
from geolr_jax.inputs.indexes import index_of, require_aligned
from geolr_jax.inputs.soft import Soft
from geolr_jax.problems.row_data import RowData


class RowArguments:
    """`shape` is that of all processes' X together, and `own` is this process's number of rows."""

    def __init__(
        self,
        hosts: Hosts,
        X: Any,
        shape: tuple[int, ...],
        own: int,
        y: Any,
        sample_weight: Any,
        offset: Any,
        row_data: Any,
    ) -> None:
        self.index = index_of(X)
        with hosts.together():
            named = _by_title(row_data)
            require_aligned(self.index, y=y, sample_weight=sample_weight, offset=offset, **named)
            arrays = [_as_array(title, values, own) for title, values in named.items()]
        *_, self.count, d = shape
        if self.count == 0 or d == 0:
            raise ValueError(f"X is empty: it has {self.count} rows and {d} columns.")
        self.gathered = partial(processes.of_all_rows, hosts, own)
        self.y = self.gathered("y", y)
        self._weight = self.gathered("sample_weight", sample_weight)
        self.trials = self.y.trials if isinstance(self.y, Soft) else None
        processes.agreed(hosts, "row_data", list(named))
        arrays = [self.gathered(*each, 0) for each in zip(named, arrays, strict=True)]
        self.row_data = RowData.of(dict(zip(sorted(row_data or ()), arrays, strict=True)))

    def weight(self, stacked: bool) -> np.ndarray:
        """The checked `sample_weight` times any trials, or else a read-only view of ones."""
        if self._weight is None:
            return np.broadcast_to(1.0, self.count) if self.trials is None else self.trials
        weight = as_nonnegative(self._weight, "sample_weight", 1 + stacked)
        require_rows("sample_weight", weight.shape[-1:], self.count)
        return weight if self.trials is None else weight * self.trials


def _by_title(row_data: Any) -> dict[str, Any]:
    """In the order of their names."""
    if row_data is None:
        return {}
    if not (isinstance(row_data, Mapping) and all(isinstance(name, str) for name in row_data)):
        raise TypeError(
            f"row_data must be a dict from the loss's keywords to arrays, not {quoted(row_data)}."
        )
    return {f"row_data[{quoted(name)}]": row_data[name] for name in sorted(row_data)}


def _as_array(title: str, given: Any, rows: int) -> np.ndarray:
    values = as_numbers(given, title)
    if values.shape[:1] != (rows,):
        found = f"length {len(values)}" if values.ndim else "no length"
        raise ValueError(f"X has {rows} rows, but {title} has {found}. Rows are its first axis.")
    if values.dtype.kind != "f":
        if values.size and max(int(values.max()), -int(values.min())) > 2**53:
            raise ValueError(f"{title} has integers beyond 2⁵³, which a fit cannot keep exact.")
        return values
    if (missing := np.isnan(values)).any():
        raise ValueError(f"{title} has a missing value in row {np.argwhere(missing)[0, 0]}.")
    return values.astype(float, copy=False)
