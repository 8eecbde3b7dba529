"""A text file's separator and header."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from geolr_jax.tables.cells import is_date, is_number, key
from geolr_jax.tables.opening import HEAD, File

HEADER_WITHIN = 50  # Rows. Titles and notes may stand above it.
SNIFFED = 2**17  # Letters.
SAMPLED = 5000  # Rows.


class Layout(NamedTuple):
    separator: str
    skipped: int  # Rows, the header included.
    names: list[str]
    sample: list[list[str]]

    @classmethod
    def of(
        cls,
        database: Any,
        file: File,
        wanted: Sequence[str],
        separator: str | None,
        header: bool | None,
    ) -> "Layout":
        with file.text() as source:
            text = source.read(HEAD) + source.readline()
            if text.count("\n") < 3:  # A wide table's rows are long.
                text += "".join(source.readline() for _ in range(3))
        if not text.strip():
            raise ValueError("The file is empty.")
        separator = separator or _separator(database, file.path, text)
        rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        full = [at for at, count in enumerate(filled) if 2 * count > max(filled[:HEADER_WITHIN])]
        if not full:
            raise ValueError("The file is empty.")
        body = [rows[at] for at in full[:SAMPLED]]
        named = (
            at
            for at, row in zip(full[:HEADER_WITHIN], body, strict=False)
            if _names(row, wanted, body)
        )
        top = next(named, None) if header is not False else None
        if top is None and (_is_header(body) if header is None else header):
            top = full[0]
        if top is None:
            first = next(
                at for at, row in enumerate(rows) if len(row) >= len(body[0]) and filled[at]
            )
            width = max(map(len, body))
            return cls(
                separator, first, [f"column{at}" for at in range(width)], rows[first:][:SAMPLED]
            )
        names = [" ".join(cell.split()) for cell in rows[top]]
        return cls(separator, top + 1, names, rows[top + 1 :][:SAMPLED])


def _separator(database: Any, path: Path, text: str) -> str:
    """DuckDB's, judged past any title."""
    lines = [line for line in text[:SNIFFED].split("\n")[:-1] or text.split("\n") if line.strip()]
    (head := path.with_name("head")).write_text("\n".join(lines), encoding="utf-8")
    query = "SELECT Delimiter FROM sniff_csv(?, header=false, all_varchar=true, null_padding=true, "
    query += "comment='', parallel=false)"
    return database.execute(query, [str(head)]).fetchone()[0]


def _names(row: list[str], wanted: Sequence[str], body: list[list[str]]) -> bool:
    """Whether it holds a wanted name, which is not also a value of that column."""
    keys = set(map(key, wanted))
    return any(
        sum(key(other[place]) == key(cell) for other in body if place < len(other)) == 1
        for place, cell in enumerate(row)
        if key(cell) in keys
    )


def _is_header(body: list[list[str]]) -> bool:
    """The first row is data if more of its cells look like those below than unlike them."""
    first, *others = body[:500]
    votes = 0
    for place, cell in enumerate(first[:200]):
        below = [row[place].strip() for row in others if place < len(row) and row[place].strip()]
        if is_number(cell) or is_date(cell.strip()) or key(cell) in map(key, below):
            votes -= 1
        elif cell.strip() and 2 * sum(map(is_number, below)) > len(below):
            votes += 1
    return votes >= 0
