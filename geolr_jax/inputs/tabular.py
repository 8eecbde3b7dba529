"""Results as data frames, and as tables of text."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from html import escape
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

MOST_ROWS = 200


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


class Page(NamedTuple):
    """A table between paragraphs, for a terminal or a notebook."""

    heading: list[str]
    table: Mapping[str, Any]
    notes: list[str]

    def text(self) -> str:
        above, below = (
            [fill(printable(line), 88) for line in part] for part in (self.heading, self.notes)
        )
        parts = "\n".join(above), text_table(self.table, MOST_ROWS), "\n".join(below)
        return "\n\n".join(filter(None, parts))

    def html(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

        columns, cut = _cells(self.table, MOST_ROWS, ())
        head, *body = zip(*columns, strict=True)
        rows = "".join(f"<tr>{tagged('td', row)}</tr>" for row in body)
        table = f"<table><thead><tr>{tagged('th', head)}</tr></thead><tbody>{rows}</tbody></table>"
        content = tagged("p", self.heading) + table + tagged("p", cut + self.notes)
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


class Paged(Tabular):
    """A result that prints as a page."""

    @abstractmethod
    def _page(self) -> Page: ...

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()


def text_table(columns: Mapping[str, Any], most: int | None = 20, keep: Any = ()) -> str:
    """The columns as aligned text. Beyond `most` rows, it shows a regular subset and `keep`."""
    cells, cut = _cells(columns, most, keep)
    widths = [max(map(len, column)) for column in cells]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in zip(*cells, strict=True)]
    return "\n".join(lines + cut)


def _cells(
    columns: Mapping[str, Any], most: int | None, keep: Any
) -> tuple[list[list[str]], list[str]]:
    """Each column as text, under its name; and a line that says if rows are left out."""
    count = len(next(iter(columns.values())))
    shown = np.linspace(0, count - 1, min(most or count, count)).round()
    shown = np.union1d(shown, keep).astype(int)
    cells = [
        [printable(name), *(_cell(column[row]) for row in shown)]
        for name, column in columns.items()
    ]
    return cells, [f"({shown.size} of {count:,} rows)"] * (shown.size < count)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "–" if np.isnan(value) else f"{value:.4g}"
    return "–" if value is None else printable(str(value))


def printable(text: str) -> str:
    """The text with control codes escaped, since a terminal would obey them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
