"""A file's columns, read as numbers or as they are; and a text file as a DuckDB view of them.

The SQL names columns by position and takes values as parameters, so no user's text enters it.
"""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, ClassVar

import duckdb
import numpy as np

from geolr_jax.inputs.checks import quoted, suggestion
from geolr_jax.tables import cells
from geolr_jax.tables.cells import Marks, key
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.kinds import Kind
from geolr_jax.tables.layouts import Layout
from geolr_jax.tables.lines import Scan, require_all_rows
from geolr_jax.tables.opening import HEAD, File

MOST_COLUMNS = 30_000
WIDE = 100
CSV = "delim=$separator, quote='\"', escape='\"', auto_detect=false, header=false"
PARSE, PARSED = "CREATE OR REPLACE TABLE disk.parsed AS", "FROM disk.parsed"
CHUNK_CELLS = 2**21
STREAMING_MEMORY, PER_COLUMN = 300, 1  # Megabytes for each two threads.


@dataclass
class Sheet(ABC):
    file: File
    dialect: Dialect
    names: list[str]
    index: set[int]  # The places of a data frame's index, which is no feature.

    is_typed: ClassVar[bool] = True

    def place(self, name: str) -> int:
        places = [at for at, own in enumerate(self.names) if own == name]
        places = places or [at for at, own in enumerate(self.names) if key(own) == key(name)]
        if not places or not key(name):
            hint = suggestion(name, filter(None, self.names))
            if not self.is_typed and (len(self.names) == 1 or self.names[0] == "column0"):
                hint += " If the file is misread, pass --header, --separator or --decimal."
            raise ValueError(f"There is no column {quoted(name)}. {hint}")
        if len(places) > 1:
            raise ValueError(f"{len(places)} columns are named {quoted(name)}.")
        return places[0]

    @cached_property
    def memory(self) -> int:
        """The bytes that this process may use. DuckDB knows of a container's limit."""
        with duckdb.connect() as database:
            query = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
            limits = [database.execute(query).fetchall()[0][0]]
        if sys.platform != "win32":
            import resource

            kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS
            limits += [resource.getrlimit(kind)[0] for kind in kinds]
        return min(limit for limit in limits if limit > 0)

    def cell(self, place: int, row: int) -> str:
        """Words for it, in a message."""
        return f"{quoted(self._cell(place, row).strip())} in data row {row + 1:,}"

    def require_shares(self, place: int, numbers: np.ndarray, first_row: int) -> None:
        """Check a run of a column's numbers. A missing one passes."""
        if (wrong := (numbers < 0) | (numbers > 1)).any():
            raise ValueError(
                f"Column {quoted(self.names[place])} must hold shares, as plain numbers from 0 to "
                f"1, but holds {self.cell(place, first_row + int(wrong.argmax()))}. Write 35% as "
                "0.35, and divide a count by its trials. If it marks a missing value, pass --na."
            )

    @property
    def title_rows(self) -> int:
        return 0

    def head(self, place: int) -> list[str]:
        """A text file's first cells in that column."""
        return []

    def order(self, place: int) -> list[Any]:
        """The levels of an ordered column, once it has been read."""
        return []

    @property
    @abstractmethod
    def cells(self) -> int:
        """About how many."""

    @abstractmethod
    def kind_of(self, place: int, is_code: bool, is_label: bool) -> Kind:
        """As far as is known before it is read. `is_code` if it may be a category or groups."""

    @abstractmethod
    def may_be_whole(self, place: int) -> bool:
        """Of a column of numbers."""

    @abstractmethod
    def fetch(self, numeric: Mapping[int, bool]) -> dict[int, np.ndarray]:
        """These columns, as they are or as numbers: NaN if missing, and infinity if no number."""

    @abstractmethod
    def chunks(
        self, numeric: Mapping[int, bool], as_text: Sequence[int] | None = None
    ) -> Iterator[dict[Any, Any]]:
        """The same a few rows at a time. Those of `as_text` come as they are too, as "t3"."""

    @abstractmethod
    def _cell(self, place: int, row: int) -> str: ...


def require_room(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"The file has {columns:,} columns; the limit is {MOST_COLUMNS:,}. Save it as LIBSVM."
        )


def rows_in_chunk(columns: int) -> int:
    return max(100, CHUNK_CELLS // max(16, columns))


@dataclass
class TextSheet(Sheet):
    database: Any
    layout: Layout
    rows: str  # SQL with the columns c0, c1 and so on.
    parallel: bool = True
    in_place: bool = True  # Until that has failed.

    is_typed: ClassVar[bool] = False

    @classmethod
    def of(cls, database: Any, file: File, wanted: Sequence[str], dialect: Dialect) -> TextSheet:
        layout = Layout.of(database, file, wanted, dialect)
        require_room(width := len(layout.names))
        rows = f"read_csv($path, {CSV}, skip={layout.skipped}, new_line='\\n', parallel=$parallel"
        if width == 1:  # An empty row is then a missing value.
            rows = f"SELECT *, false AS surplus FROM {rows}, columns={{c0: 'VARCHAR'}})"
        else:  # One column more catches surplus cells.
            columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width + 1))
            rows = (
                f"SELECT *, trim(coalesce(c{width}, '')) <> '' AS surplus FROM {rows}, "
                f"columns={{{columns}}}, null_padding=true) "
                "WHERE trim(coalesce(c0, '')) <> '' OR trim(concat(*COLUMNS('^c'))) <> ''"
            )
        return cls(file, dialect, layout.names, set(), database, layout, rows)

    @property
    def title_rows(self) -> int:
        return self.layout.title_rows

    def head(self, place: int) -> list[str]:
        return [row[place] for row in self.layout.sample if place < len(row)]

    @cached_property
    def sample(self) -> list[list[str]]:
        """For each column, its first cells that are not missing."""
        missing, heads = set(self.dialect.missing), map(self.head, range(len(self.names)))
        return [[cell for cell in head if cell.strip().lower() not in missing] for head in heads]

    @property
    def cells(self) -> int:
        some = [cell for row in self.layout.sample[:200] for cell in row]
        return self.file.path.stat().st_size * len(some) // (1 + len(some) + sum(map(len, some)))

    def kind_of(self, place: int, is_code: bool, is_label: bool) -> Kind:
        digits = {
            text for cell in self.sample[place] if is_code and (text := cell.strip()).isdecimal()
        }
        if len({text.lstrip("0") for text in digits}) < len(digits):  # Such as the groups 1 and 01.
            return Kind.SPELT
        some = self.sample[place][:: 1 + len(self.sample[place]) // 200]
        return Kind.NUMBER if 2 * sum(map(cells.is_number, some)) >= len(some) else Kind.SPELT

    def may_be_whole(self, place: int) -> bool:
        return not any("e" in cell.lower() for cell in self.sample[place])

    def fetch(self, numeric: Mapping[int, bool]) -> dict[int, np.ndarray]:
        if plain := self._plain_query(numeric):
            with suppress(duckdb.Error):
                found = self.database.execute(*plain).fetchnumpy()
                if not np.any(reduce(np.logical_and, map(np.ma.getmask, found.values()))):
                    self._require_all_rows(len(next(iter(found.values()))))
                    return self._by_place(found, numeric)  # Or else there may be an empty row.
        self.in_place = False
        found = self._run(*self._query(numeric)).fetchnumpy()
        self._require_all_rows(found["surplus"].size)
        self._require_no_surplus(found.pop("surplus"))
        return self._by_place(found, numeric)

    def chunks(
        self, numeric: Mapping[int, bool], as_text: Sequence[int] | None = None
    ) -> Iterator[dict[Any, Any]]:
        """The rows wait on disk."""
        each = (STREAMING_MEMORY + PER_COLUMN * len(self.names)) * 10**6
        pairs = max(1, min(-(-(os.cpu_count() or 1) // 2), self.memory // (4 * each)))
        self._run(f"SET memory_limit = '{pairs * each}B'; SET threads = {2 * pairs}", {})
        path = str(self.file.path.with_name("rows.db")).replace("'", "''")
        self._run(f"ATTACH IF NOT EXISTS '{path}' AS disk", {})
        if as_text is not None or not self._parsed_in_place(numeric):
            self.in_place = False
            query, arguments = self._query(numeric, as_text)
            self._run(f"{PARSE} {query}", arguments)
            found = self._run(f"SELECT rowid {PARSED} WHERE surplus LIMIT 1", {}).fetchone()
            self._require_no_surplus(found and np.arange(found[0] + 1) == found[0])
        self._require_all_rows(count := self._run(f"SELECT count(*) {PARSED}", {}).fetchone()[0])
        step = rows_in_chunk(len(numeric))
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

    def _cell(self, place: int, row: int) -> str:
        query = f"SELECT c{place} FROM ({self.rows}) LIMIT 1 OFFSET {row}"
        return self._run(query, {}).fetchone()[0]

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
        columns += [f"{_text(at)} AS t{at}" for at in as_text or ()] + ["surplus"]
        arguments = {"missing": self.dialect.missing} if any(numeric.values()) else {}
        return f"SELECT {', '.join(columns)} FROM ({self.rows})", arguments

    def _by_place(
        self, found: dict[str, Any], numeric: Mapping[int, bool]
    ) -> dict[Any, np.ndarray]:
        places = [at for at in numeric if numeric[at]]
        if "numbers" in found:
            matrix = np.array(list(found["numbers"])).reshape(-1, len(places))
            found |= {f"c{at}": column for at, column in zip(places, matrix.T, strict=True)}
        for at in places * bool(self.dialect.marks):
            found[f"c{at}"] = self.dialect.without_marks(found[f"c{at}"])
        return {at: np.ma.filled(found[f"c{at}"], np.nan if numeric[at] else "") for at in numeric}

    def _decimal_mark(self, places: list[int]) -> str | None:
        if self.dialect.decimal:
            return self.dialect.decimal
        most = 1 + 50_000 // max(1, len(places))
        point, comma, either = Marks.among(c for at in places for c in self.sample[at][:most])
        if point and comma:
            raise ValueError(
                f"The file has both {quoted(point.strip())} and {quoted(comma.strip())}, so two "
                "decimal marks. Save it with one, or leave the odd column out with --drop."
            )
        # Where semicolons separate the cells, a point may well mark thousands.
        doubtful = [cell for cell in either if "," in cell or self.layout.separator == ";"]
        if doubtful and not (point or comma):
            raise ValueError(
                f"In {quoted(doubtful[0].strip())} the mark could be a decimal or a thousands "
                "mark. Pass --decimal . or --decimal , to settle it."
            )
        return "," if comma else "." if point or self.layout.separator != ";" else None

    def _run(self, query: str, arguments: dict[str, Any]) -> Any:
        if self.rows in query:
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
            self.in_place
            and not (self.dialect.na or self.dialect.verbatim)
            and self.file.encoding.startswith("utf-8")
            and self.file.path.stat().st_size > HEAD
        ):
            return None
        if (
            self._decimal_mark([at for at in numeric if numeric[at]]) != "."
            or not self.layout.has_even_ends
            or (any(numeric.values()) and self._scan.has_false_number)
        ):
            return None
        missing = {spell(mark) for mark in self.dialect.missing for spell in (str.lower, str.upper)}
        # DuckDB's marks hold for all columns, but in text NA may be a level.
        spares_na = self._scan.has_na and not all(numeric.values())
        missing -= {"na", "NA"} if spares_na else {"na"}
        types = (
            f"c{at}: '{'DOUBLE' if numeric.get(at) and not spares_na else 'VARCHAR'}'"
            for at in range(len(self.names))
        )
        columns = (
            f"nullif(c{at}, 'NA')::DOUBLE AS c{at}" if numeric[at] and spares_na else f"c{at}"
            for at in numeric
        )
        query = (
            f"SELECT {', '.join(columns)} FROM read_csv($path, {CSV}, "
            f"columns={{{', '.join(types)}}}, skip={self.layout.skipped}, nullstr=$missing)"
        )
        arguments = {"path": str(self.file.path), "separator": self.layout.separator}
        return query, arguments | {"missing": list(missing)}

    @cached_property
    def _scan(self) -> Scan:
        return Scan.of(self.file.path)

    def _require_all_rows(self, found: int) -> None:
        lines = (self._scan if self.in_place else Scan.of(self.file.tidy)).lines
        if found < lines - self.layout.skipped:
            require_all_rows(self.file, self.layout, found)

    def _require_no_surplus(self, surplus: Any) -> None:
        if surplus is not None and surplus.any():
            raise ValueError(
                f"Data row {surplus.argmax() + 1:,} has more cells than there are columns. "
                "Quote any cell that holds the separator, or pass --separator."
            )


def _text(place: int) -> str:
    return f"coalesce(c{place}::VARCHAR, '')"
