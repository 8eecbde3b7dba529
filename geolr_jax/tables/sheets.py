"""A file as a DuckDB view, whose columns are read as numbers or as text.

The SQL names columns by position and takes values as parameters, so no user's text enters it.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import duckdb
import numpy as np

from geolr_jax.fitting.inputs import suggestion
from geolr_jax.tables import cells
from geolr_jax.tables.cells import Marks, key
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.layouts import Layout
from geolr_jax.tables.opening import HEAD, File

WIDE = 100
CSV = "delim=$separator, quote='\"', escape='\"', auto_detect=false, header=false"
PARSE, PARSED = "CREATE OR REPLACE TABLE disk.parsed AS", "FROM disk.parsed"
CHUNK_CELLS = 2**21
STREAMING_MEMORY, PER_COLUMN = 300, 1  # Megabytes for each two threads.


@dataclass
class Sheet:
    database: Any
    dialect: Dialect
    names: list[str]
    sample: list[list[str]]  # For each column, its first cells that are not missing.
    rows: str  # SQL with the columns c0, c1 and so on.
    file: File
    layout: Layout | None = None  # Of a text file.
    parallel: bool = True

    def place(self, name: str) -> int:
        places = [at for at, own in enumerate(self.names) if own == name]
        places = places or [at for at, own in enumerate(self.names) if key(own) == key(name)]
        if not places or not key(name):
            hint = suggestion(name, filter(None, self.names))
            misread = self.layout and (len(self.names) == 1 or self.names[0] == "column0")
            hint += " If the file is misread, pass --header, --separator or --decimal." * bool(
                misread
            )
            raise ValueError(f"There is no column {name!r}. {hint}")
        if len(places) > 1:
            raise ValueError(f"{len(places)} columns are named {name!r}.")
        return places[0]

    def looks_numeric(self, place: int) -> bool:
        some = self.sample[place][:: 1 + len(self.sample[place]) // 200]
        return 2 * sum(map(cells.is_number, some)) >= len(some)

    @property
    def cells(self) -> int:
        """About how many."""
        if not self.layout:
            return self._run(f"SELECT count(*) {self.rows}", {}).fetchone()[0] * len(self.names)
        some = [cell for row in self.layout.sample[:200] for cell in row]
        return self.file.path.stat().st_size * len(some) // (1 + len(some) + sum(map(len, some)))

    @cached_property
    def memory(self) -> int:
        """The bytes that this process may use. DuckDB knows of a container's limit."""
        query = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
        limits = [self._run(query, {}).fetchone()[0]]
        if sys.platform != "win32":
            import resource

            kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS
            limits += [resource.getrlimit(kind)[0] for kind in kinds]
        return min(limit for limit in limits if limit > 0)

    def fetch(self, numeric: Mapping[int, bool]) -> dict[int, np.ndarray]:
        """These columns, each as numbers or as text. See `cells.number_sql`."""
        if plain := self._plain_query(numeric):
            with suppress(duckdb.Error):
                found = self.database.execute(*plain).fetchnumpy()
                if not np.any(reduce(np.logical_and, map(np.ma.getmask, found.values()))):
                    return self._by_place(found, numeric)  # Or else there may be an empty row.
        found = self._run(*self._query(numeric)).fetchnumpy()
        self._require_no_surplus(found.pop("surplus", None))
        return self._by_place(found, numeric)

    def chunks(
        self, numeric: Mapping[int, bool], as_text: Sequence[int] | None = None
    ) -> Iterator[dict[Any, Any]]:
        """The same a few rows at a time, with the text of `as_text` too. They wait on disk."""
        each = (STREAMING_MEMORY + PER_COLUMN * len(self.names)) * 10**6
        pairs = max(1, min(-(-(os.cpu_count() or 1) // 2), self.memory // (4 * each)))
        self._run(f"SET memory_limit = '{pairs * each}B'; SET threads = {2 * pairs}", {})
        path = str(self.file.path.with_name("rows.db")).replace("'", "''")
        self._run(f"ATTACH IF NOT EXISTS '{path}' AS disk", {})
        if as_text is not None or not self._parsed_in_place(numeric):
            query, arguments = self._query(numeric, as_text)
            self._run(f"{PARSE} {query}", arguments)
            if self.layout:
                found = self._run(f"SELECT rowid {PARSED} WHERE surplus LIMIT 1", {}).fetchone()
                self._require_no_surplus(found and np.arange(found[0] + 1) == found[0])
        count = self._run(f"SELECT count(*) {PARSED}", {}).fetchone()[0]
        step = max(100, CHUNK_CELLS // max(16, len(numeric)))
        for start in range(0, count, step):
            between = f"rowid >= {start} AND rowid < {start + step} ORDER BY rowid"
            found = self._run(f"SELECT * {PARSED} WHERE {between}", {}).fetchnumpy()
            texts = {f"t{at}": found[f"t{at}"] for at in as_text or ()}
            yield self._by_place(found, numeric) | texts

    def _parsed_in_place(self, numeric: Mapping[int, bool]) -> bool:
        with suppress(duckdb.Error):
            if plain := self._plain_query(numeric):
                self.database.execute(f"{PARSE} {plain[0]}", plain[1])
                return not self._run(f"{PARSED} WHERE COLUMNS(*) IS NULL LIMIT 1", {}).fetchone()
        return False

    def cell(self, place: int, row: int) -> str:
        """Words for it, in a message."""
        query = f"SELECT c{place}::VARCHAR FROM ({self.rows}) LIMIT 1 OFFSET {row}"
        return f"{self._run(query, {}).fetchone()[0].strip()!r} in data row {row + 1:,}"

    def _query(
        self, numeric: Mapping[int, bool], as_text: Sequence[int] | None = None
    ) -> tuple[str, dict[str, Any]]:
        point = self._decimal_mark([place for place, is_number in numeric.items() if is_number])
        read_as = partial(cells.number_sql, point=point, truths=as_text is not None)
        numbers = [f"c{at}" for at in numeric if numeric[at]]
        if len(numbers) > WIDE:  # Planning an expression for each would take minutes.
            listed = ", ".join(f"{column}::VARCHAR" for column in numbers)
            read = read_as("cell")
            columns = [f"list_transform([{listed}], lambda cell: {read}) AS numbers"]
        else:
            columns = [f"{read_as(c)} AS {c}" for c in numbers]
        columns += [f"{_text(at)} AS c{at}" for at in numeric if not numeric[at]]
        columns += [f"{_text(at)} AS t{at}" for at in as_text or ()] + ["surplus"] * bool(
            self.layout
        )
        arguments = {"missing": self.dialect.missing} if any(numeric.values()) else {}
        return f"SELECT {', '.join(columns)} FROM ({self.rows})", arguments

    def _by_place(
        self, found: dict[str, Any], numeric: Mapping[int, bool]
    ) -> dict[Any, np.ndarray]:
        places = [at for at in numeric if numeric[at]]
        if "numbers" in found:
            matrix = np.array(list(found["numbers"])).reshape(-1, len(places))
            found |= {f"c{at}": column for at, column in zip(places, matrix.T, strict=True)}
        marks = [float(mark) for mark in self.dialect.missing if re.fullmatch(r"-?\d+\.?\d*", mark)]
        for at in places * bool(marks):  # −999 also stands for −999.0.
            found[f"c{at}"] = np.where(np.isin(found[f"c{at}"], marks), np.nan, found[f"c{at}"])
        return {at: np.ma.filled(found[f"c{at}"], np.nan if numeric[at] else "") for at in numeric}

    def _decimal_mark(self, places: list[int]) -> str | None:
        if self.dialect.decimal or not self.layout:
            return self.dialect.decimal or "."
        most = 1 + 50_000 // max(1, len(places))
        point, comma, either = Marks.among(c for at in places for c in self.sample[at][:most])
        if point and comma:
            raise ValueError(
                f"The file has both {point.strip()!r} and {comma.strip()!r}, so two decimal marks. "
                "Save it with one, or leave the odd column out with --drop."
            )
        # Where semicolons separate the cells, a point may well mark thousands.
        doubtful = [cell for cell in either if "," in cell or self.layout.separator == ";"]
        if doubtful and not (point or comma):
            raise ValueError(
                f"In {doubtful[0].strip()!r} the mark could be a decimal or a thousands mark. "
                "Pass --decimal . or --decimal , to settle it."
            )
        return "," if comma else "." if point or self.layout.separator != ";" else None

    def _run(self, query: str, arguments: dict[str, Any]) -> Any:
        if self.layout and self.rows in query:
            arguments = arguments | {
                "path": str(self.file.tidy),
                "separator": self.layout.separator,
            }
            arguments["parallel"] = self.parallel
        try:
            return self.database.execute(query, arguments)
        except duckdb.Error as error:
            if "parallel" not in str(error) or not self.parallel:
                raise
        self.parallel = False  # A quoted cell spans lines.
        return self._run(query, arguments)

    def _plain_query(self, numeric: Mapping[int, bool]) -> tuple[str, dict[str, Any]] | None:
        """A large file that needs no tidying is parsed in place, twice as fast. Others fail it."""
        if not (
            self.layout
            and not self.dialect.na
            and self.file.encoding.startswith("utf-8")
            and self.file.path.stat().st_size > HEAD
        ):
            return None
        if (
            self._decimal_mark([at for at in numeric if numeric[at]]) != "."
            or not self.layout.has_even_ends
        ):
            return None
        types = (
            f"c{at}: '{'DOUBLE' if numeric.get(at) else 'VARCHAR'}'"
            for at in range(len(self.names))
        )
        query = (
            f"SELECT {', '.join(f'c{at}' for at in numeric)} FROM read_csv($path, {CSV}, "
            f"columns={{{', '.join(types)}}}, skip={self.layout.skipped}, nullstr=$missing)"
        )
        missing = {spell(mark) for mark in self.dialect.missing for spell in (str.lower, str.upper)}
        arguments = {"path": str(self.file.path), "separator": self.layout.separator}
        return query, arguments | {"missing": list(missing)}

    def _require_no_surplus(self, surplus: Any) -> None:
        if surplus is not None and surplus.any():
            raise ValueError(
                f"Data row {surplus.argmax() + 1:,} has more cells than there are columns. "
                "Quote any cell that holds the separator, or pass --separator."
            )


def _text(place: int) -> str:
    return f"coalesce(c{place}::VARCHAR, '')"
