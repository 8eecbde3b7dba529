"""A text file's lines, looked at apart from the parser, which can lose some without a word."""

import csv
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geolr_jax.tables.layouts import Layout
from geolr_jax.tables.opening import HEAD, File

LONGEST_ROW = 2_000_000  # Bytes. It is DuckDB's limit.
_FALSE_NUMBERS = {b"_": re.compile(rb"_(?<=\d_)\d"), b"+": re.compile(rb"\+-[\d.]")}


class Scan(NamedTuple):
    """What one quick pass over the bytes finds."""

    lines: int  # Without empty ones at the end.
    has_na: bool
    has_false_number: bool  # Such as 18_24, which DuckDB would take for 1824.

    @classmethod
    def of(cls, path: Path) -> Scan:
        ends, has_na, has_false_number, last = 0, False, False, b""
        with path.open("rb") as source:
            while block := source.read(HEAD) + source.readline(LONGEST_ROW):
                ends += int(np.count_nonzero(np.frombuffer(last := block, np.uint8) == ord("\n")))
                # Finding one byte is many times as fast as finding a pattern.
                has_na = has_na or (b"N" in block and b"NA" in block)
                has_false_number = has_false_number or any(
                    byte in block and pattern.search(block)
                    for byte, pattern in _FALSE_NUMBERS.items()
                )
        return cls(1 + ends - last.count(b"\n", len(last.rstrip())), has_na, has_false_number)


def require_all_rows(file: File, layout: Layout, found: int) -> None:
    """Where fewer rows were `found` than there are lines, each other line must be accounted for."""
    csv.field_size_limit(2**31 - 1)
    count = 0
    with file.text() as source:
        rows = csv.reader(source, delimiter=layout.separator, skipinitialspace=True)
        for row in islice(rows, layout.skipped, None):
            count += bool((text := "".join(row)).strip())
            if "\n" in text and _swallows_rows(row, layout):
                raise ValueError(
                    f"A quote in data row {count:,} makes one cell of several rows. Remove it, or "
                    "check the file's quotes."
                )
            if len(text.encode()) + len(row) > LONGEST_ROW and found < count:
                raise ValueError(
                    f"Data row {count:,} is too long: the limit is {LONGEST_ROW:,} bytes. Shorten "
                    "it, or save the table as Parquet."
                )
    if found < count:
        raise ValueError(
            f"Only {found:,} of the {count:,} rows could be read. Check the file's quotes."
        )


def _swallows_rows(row: list[str], layout: Layout) -> bool:
    """Whether its lines would each be a row, were its quotes ordinary letters."""
    lines = [line for line in layout.separator.join(row).split("\n") if line.strip()]
    rows = [line.split(layout.separator) for line in lines]
    return bool(rows[1:]) and all(map(layout.could_hold, rows))
