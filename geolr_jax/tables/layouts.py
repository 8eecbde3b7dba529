"""A text file's separator and header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from geolr_jax.inputs.checks import quoted
from geolr_jax.tables.cells import MISSING, is_date, is_number, key
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.opening import HEAD, File

HEADER_WITHIN = 50  # Rows. Titles and notes may stand above it.
SNIFFED = 2**17  # Letters.
SAMPLED = 5000  # Rows.

type Rows = list[list[str]]


class Layout(NamedTuple):
    separator: str
    skipped: int  # Rows, the header included.
    names: list[str]
    sample: Rows
    has_even_ends: bool  # Of its lines.
    numeric: list[int]  # The columns that mostly hold numbers in the first rows.
    title_rows: int  # Those above the table that are not empty.

    @classmethod
    def of(cls, database: Any, file: File, wanted: Sequence[str], dialect: Dialect) -> Layout:
        with file.text() as source:
            text = source.read(HEAD) + source.readline()
            if text.count("\n") < 3:  # A wide table's rows are long.
                text += "".join(source.readline() for _ in range(3))
            even = not isinstance(source.newlines, tuple)
        if not text.strip(' \t\n,;|"'):
            raise ValueError("The file is empty.")
        separator = dialect.separator or _separator(database, file, text, dialect.decimal)
        rows = _rows(text, separator)
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        most = max([count for count in filled if count][:HEADER_WITHIN])
        full = [at for at, count in enumerate(filled) if 2 * count > most][:SAMPLED]
        body = [rows[at] for at in full]

        named = [at for k, at in enumerate(full[:HEADER_WITHIN]) if _names(body, k, wanted)]
        if dialect.header is not False and named:
            top, has_header = max(named, key=lambda at: filled[at]), True
        elif has_header := _is_header(body) if dialect.header is None else dialect.header:
            top = full[0]
        else:
            top = next(at for at, row in enumerate(rows) if at == full[0] or _is_row(row, body))
        names = [" ".join(cell.split()) for cell in rows[top]]
        if not has_header:
            names = [f"column{at}" for at in range(max(map(len, body)))]
        sample, titles = rows[top + has_header :][:SAMPLED], sum(map(bool, filled[:top]))
        numeric = _numeric(sample[:HEADER_WITHIN])
        layout = cls(separator, top + has_header, names, sample, even, numeric, titles)
        lost = [row for row in rows[:top] if layout.could_hold(row)]
        if sum(is_number(cell) for row in lost for cell in row) > 1 and dialect.header is None:
            raise ValueError(
                f"The row {quoted(separator.join(max(lost)))} looks like data, but stands above "
                "the header. Move the header to the top, or pass --header to skip such rows."
            )
        return layout

    def could_hold(self, row: list[str]) -> bool:
        """Whether it is as wide as the table, with numbers where the table has them."""
        numbers = (row[at] for at in self.numeric if at < len(row))
        return (
            len(row) == len(self.names)
            and (bool(self.numeric) or len(row) > 2)
            and all(_is_data(cell) or not cell.strip() for cell in numbers)
        )


def _numeric(rows: Rows) -> list[int]:
    counts = Counter(at for row in rows for at, cell in enumerate(row[:200]) if is_number(cell))
    return [at for at, count in counts.items() if 2 * count > len(rows)]


def _is_row(row: list[str], body: Rows) -> bool:
    """Unlike a title, it holds a number, or a value that comes again in its column."""
    return any(map(_is_data, row)) or any(
        cell.strip() and cell == below
        for other in body[:500]
        for cell, below in zip(row, other, strict=False)
    )


def _rows(text: str, separator: str) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))


def _separator(database: Any, file: File, text: str, decimal: str | None) -> str:
    """DuckDB's, unless it has counted decimal commas as separators."""
    lines = [line for line in text[:SNIFFED].split("\n")[:-1] or text.split("\n") if line.strip()]
    (head := file.path.with_name("head")).write_text(text := "\n".join(lines), encoding="utf-8")
    query = "SELECT Delimiter FROM sniff_csv(?, header=false, all_varchar=true, null_padding=true, "
    query += "comment='', parallel=false, ignore_errors=true)"
    found = database.execute(query, [str(head)]).fetchone()[0]

    def evenness(separator: str) -> float:
        widths = Counter(map(len, _rows(text, separator)))
        if separator == decimal and widths[1]:  # A single column's header.
            return -1
        return max((count for width, count in widths.items() if width > 1), default=0)

    # Of two that split the rows as evenly, a comma is the one that cells are likelier to hold.
    other = max(";\t|", key=evenness)
    return (
        other
        if evenness(other) > evenness(found) - (found == "," and evenness(other) > 0)
        else found
    )


def _names(body: Rows, index: int, wanted: Sequence[str]) -> bool:
    """Whether that row holds a wanted name, and not merely as one of a column's values."""
    row, keys = body[index], set(map(key, wanted))
    places = [place for place, cell in enumerate(row) if key(cell) in keys - {""}]
    others = [other for other in body if other != row]
    unique = (all(key(o[at]) != key(row[at]) for o in others if at < len(o)) for at in places)
    return bool(places) and (any(unique) or _is_header(body[index:]))


def _is_data(cell: str) -> bool:
    return (
        is_number(cell)
        or key(cell) in MISSING[1:]
        or bool(re.match(r"\s*\d", cell) and is_date(cell.strip()))
    )


def _is_header(body: Rows) -> bool:
    """The first row is data if more of its cells look like those below than unlike them."""
    first, votes = body[0], 0
    others = [row for row in body[:500] if row != first]
    if first[1:] and first == list(map(str, range(len(first)))):  # As pandas names an array's.
        return len(first) > 2 or any("." in cell for row in others for cell in row)
    for place, cell in enumerate(first[:200]):
        below = [key(row[place]) for row in others if place < len(row) and row[place].strip()]
        if _is_data(cell) or key(cell) in below:
            votes -= 1
        elif cell.strip():
            votes += 2 * max(sum(map(is_number, below)), len(below) - len(set(below))) > len(below)
    return votes >= 0
