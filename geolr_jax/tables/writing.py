"""Tables that are safe to open in a spreadsheet, and JSON that any parser reads."""

import csv
import io
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from geolr_jax.tables.cells import is_number

FORMULA = tuple("=+-@\t\r")


def as_csv(columns: Mapping[str, Any], header: bool = True) -> str:
    """What is missing is an empty cell."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([map(_inert, columns)] * header)
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    return text.getvalue()


def _cells(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return np.where(np.isnan(column), None, column).tolist()  # type: ignore[call-overload]
    cells = column.tolist() if isinstance(column, np.ndarray) else column
    safe = {cell: _inert(cell) for cell in set(cells) if isinstance(cell, str)}
    return [safe.get(cell, cell) for cell in cells]


def _inert(cell: str) -> str:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe leads it."""
    runs = cell.startswith(FORMULA) or cell.lstrip().startswith(FORMULA)
    return f"'{cell}" if runs and not is_number(cell) else cell


def as_json(value: Any, indent: int | None = 1) -> str:
    """NaN is null, and infinity text."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    rows = zip(
        *(c.tolist() if isinstance(c, np.ndarray) else c for c in columns.values()), strict=True
    )
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
