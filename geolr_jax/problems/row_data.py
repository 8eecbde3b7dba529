"""The user's own values for each row, on their way to the loss."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowData:
    """Arrays with the rows on their last axis.

    Passes turn every array into floats, so the type of each that holds none is kept beside it.
    """

    arrays: dict[str, Any]
    exact: tuple[tuple[str, str], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "RowData | None":
        """From arrays with the rows on their first axis."""
        arrays = {name: x.transpose(*range(1, x.ndim), 0) for name, x in given.items()}
        exact = [(name, x.dtype.name) for name, x in given.items() if x.dtype.kind in "biu"]
        return cls(arrays, tuple(sorted(exact))) if given else None

    def only(self, names: Any) -> "RowData | None":
        arrays = {name: x for name, x in self.arrays.items() if name in names}
        return RowData(arrays, tuple(x for x in self.exact if x[0] in names)) if arrays else None

    def extreme_rows(self, used: Any) -> Any:
        """Among the used rows, those where the first entry of each array is least and greatest."""
        xp = used.__array_namespace__()
        firsts = (x.reshape(-1, used.size)[0] for x in self.arrays.values())
        return xp.stack(
            [xp.where(used, way * x, -xp.inf).argmax() for x in firsts for way in (-1.0, 1.0)]
        )


def as_keywords(row_data: RowData | None, dtype: Any) -> dict[str, Any]:
    """As the loss gets them."""
    if row_data is None:
        return {}
    types = {name: jax.dtypes.canonicalize_dtype(kind) for name, kind in row_data.exact}
    return {name: x.astype(types.get(name, dtype)) for name, x in row_data.arrays.items()}
