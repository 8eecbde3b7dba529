"""Results as data frames, and as tables of text."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np


class Tabular(ABC):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result's columns, by name."""

    def to_pandas(self, **how: Any) -> Any:
        import pandas

        return pandas.DataFrame(self.to_dict(**how))

    def to_polars(self, **how: Any) -> Any:
        import polars

        columns = {name: np.asarray(column) for name, column in self.to_dict(**how).items()}
        typed = {name: c.tolist() if c.dtype == object else c for name, c in columns.items()}
        return polars.DataFrame(typed, strict=False, nan_to_null=True)


def text_table(columns: Mapping[str, Any], most: int | None = 20, keep: Any = ()) -> str:
    """A longer table shows evenly spaced rows, and those in `keep`."""
    count = len(next(iter(columns.values())))
    shown = np.linspace(0, count - 1, min(most or count, count)).round()
    shown = np.union1d(shown, keep).astype(int)
    cells = [
        [printable(name), *(_cell(column[row]) for row in shown)]
        for name, column in columns.items()
    ]
    widths = [max(map(len, column)) for column in cells]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in zip(*cells, strict=True)]
    return "\n".join(lines + [f"({shown.size} of {count:,} rows)"] * (shown.size < count))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "–" if np.isnan(value) else f"{value:.4g}"
    return "–" if value is None else printable(str(value))


def printable(text: str) -> str:
    """With control codes escaped, as a terminal would obey them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
