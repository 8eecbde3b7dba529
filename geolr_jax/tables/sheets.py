"""CSV, Parquet and NumPy files as one DuckDB view, whose columns are read as numbers or as text.

The SQL names columns by position and takes values as parameters, so no user's text enters it.
"""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from geolr_jax.fitting.inputs import suggestion
from geolr_jax.tables import cells
from geolr_jax.tables.cells import Marks, key
from geolr_jax.tables.layouts import SAMPLED, Layout
from geolr_jax.tables.opening import HEAD, File

MOST_COLUMNS = 30_000
WIDE = 100
CSV = "delim=$separator, quote='\"', escape='\"', auto_detect=false, header=false"
CHUNK_CELLS = 2**21
STREAMING_MEMORY, PER_COLUMN = 300, 1  # Megabytes for each two threads.


@dataclass(frozen=True)
class Dialect:
    """What is found from the file, unless it is given."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    na: Sequence[str] = ()  # Further marks of a missing value.

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"The separator must be one character, not {self.separator!r}.")

    def require_suited(self, kind: str) -> None:
        unused = ("separator", "decimal", "header", "encoding") * (kind != "text")
        for name in unused + ("na",) * (kind == "libsvm"):
            if getattr(self, name) not in (None, (), []):
                raise ValueError(f"--{name} does not apply to a file of the kind {kind}.")

    @property
    def missing(self) -> list[str]:
        return [*cells.MISSING, *map(key, [self.na] if isinstance(self.na, str) else self.na)]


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
            raise ValueError(f"There is no column {name!r}. {hint}")
        if len(places) > 1:
            raise ValueError(f"{len(places)} columns are named {name!r}.")
        return places[0]

    def looks_numeric(self, place: int) -> bool:
        some = self.sample[place][:: 1 + len(self.sample[place]) // 200]
        return 2 * sum(map(cells.is_number, some)) >= len(some)

    def fetch(self, numeric: Mapping[int, bool]) -> dict[int, np.ndarray]:
        """These columns, each as numbers or as text. See `cells.number_sql`."""
        if not self.dialect.na and (quick := self._as_it_is(numeric)):
            return quick
        found = self._run(*self._query(numeric)).fetchnumpy()
        self._require_no_surplus(found.pop("surplus", None))
        return self._by_place(found, numeric)

    def chunks(
        self, numeric: Mapping[int, bool], as_text: Sequence[int]
    ) -> Iterator[dict[Any, Any]]:
        """The same a few rows at a time, with the text of `as_text` too. They wait on disk."""
        query, arguments = self._query(numeric, as_text)
        megabytes = (STREAMING_MEMORY + PER_COLUMN * len(self.names)) * -(
            -(os.cpu_count() or 1) // 2
        )
        self._run(f"SET memory_limit = '{megabytes}MB'", {})
        self._run(f"CREATE TABLE parsed AS {query}", arguments)
        count = self._run("SELECT count(*) FROM parsed", {}).fetchone()[0]
        if self.layout:
            found = self._run("SELECT rowid FROM parsed WHERE surplus LIMIT 1", {}).fetchone()
            self._require_no_surplus(found and np.arange(found[0] + 1) == found[0])
        step = max(100, CHUNK_CELLS // max(16, len(numeric)))
        for start in range(0, count, step):
            between = f"rowid >= {start} AND rowid < {start + step} ORDER BY rowid"
            found = self._run(f"SELECT * FROM parsed WHERE {between}", {}).fetchnumpy()
            yield self._by_place(found, numeric) | {f"t{at}": found[f"t{at}"] for at in as_text}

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
        return {at: found[f"c{at}"] for at in numeric}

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

    def _as_it_is(self, numeric: Mapping[int, bool]) -> dict[int, np.ndarray] | None:
        """A large file that needs no tidying is parsed in place, twice as fast. None for others."""
        if not (
            self.layout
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
        try:
            found = self.database.execute(
                query, arguments | {"missing": list(missing)}
            ).fetchnumpy()
        except duckdb.Error:
            return None
        gaps = [np.ma.getmask(column) for column in found.values()]
        if np.any(reduce(np.logical_and, gaps)):  # It may be an empty row.
            return None
        return {at: np.ma.filled(found[f"c{at}"], np.nan if numeric[at] else "") for at in numeric}

    def _require_no_surplus(self, surplus: Any) -> None:
        if surplus is not None and surplus.any():
            raise ValueError(
                f"Data row {surplus.argmax() + 1:,} has more cells than there are columns. "
                "Quote any cell that holds the separator, or pass --separator."
            )


@contextmanager
def sheet_of(
    file: File, wanted: Sequence[str], dialect: Dialect, streams: bool = False
) -> Iterator[Sheet]:
    """`wanted` are names by which the header is known."""
    settings: Any = {"temp_directory": str(file.path.with_name("spill"))}
    settings["autoinstall_known_extensions"] = False
    try:
        with duckdb.connect(
            file.path.with_name("rows.db") if streams else ":memory:", config=settings
        ) as database:
            database.execute("SET enable_progress_bar = false")
            yield (_text_sheet if file.kind == "text" else _typed_sheet)(
                database, file, wanted, dialect
            )
    except (duckdb.Error, zipfile.BadZipFile) as error:
        cause = " ".join(str(error).partition("\n\n")[0].splitlines()[:3])
        cause = cause.replace(str(file.path), file.name)[:300]
        hint = " Check its quotes." * ("quote" in str(error).lower().partition("possible fixes")[0])
        raise ValueError(f"Cannot read {file.name!r}. {cause}{hint}") from None


def _text_sheet(database: Any, file: File, wanted: Sequence[str], dialect: Dialect) -> Sheet:
    layout = Layout.of(database, file, wanted, dialect)
    _require_room(width := len(layout.names))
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
    sample = _by_column(layout.sample, width, dialect)
    return Sheet(database, dialect, layout.names, sample, rows, file, layout)


def _typed_sheet(database: Any, file: File, wanted: Sequence[str], dialect: Dialect) -> Sheet:
    if file.kind == "parquet":
        table = database.read_parquet(str(file.path))
        _require_room(len(names := table.columns))
    else:
        names, arrays = _arrays(file.path)
        database.register("arrays", {f"a{at}": array for at, array in enumerate(arrays)})
        table = database.table("arrays")
    table.select(", ".join(f"#{at + 1} AS c{at}" for at in range(len(names)))).create_view("cells")
    top = database.execute(f"SELECT COLUMNS(*)::VARCHAR FROM cells LIMIT {SAMPLED}").fetchall()
    return Sheet(
        database, dialect, list(names), _by_column(top, len(names), dialect), "FROM cells", file
    )


def _arrays(path: Path) -> tuple[list[str], list[np.ndarray]]:
    """Each vector is a column. A matrix's are named by `feature_names`, or else by position."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            found = dict(archive)
    except ValueError:
        raise ValueError("The archive holds Python objects, which could run code.") from None
    given = found.pop("feature_names", None)
    if not found or not all(isinstance(a, np.ndarray) and a.ndim in (1, 2) for a in found.values()):
        raise ValueError(
            "The archive is not a table of NumPy vectors and matrices. Save it as CSV."
        )
    if len({len(array) for array in found.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in found.items())
        raise ValueError(f"The archive's arrays must have the same number of rows: {shapes}.")
    _require_room(sum(array[:1].size for array in found.values()))
    names, arrays, numbered = [], [], 0
    for name, array in found.items():
        arrays += list(
            np.atleast_2d(array.T).astype(str if array.dtype.kind in "SUM" else array.dtype, "C")
        )
        if array.ndim == 1 or (array.shape[1] == 1 and name != "X"):
            names.append(name)
        elif given is not None:
            if given.shape != array.shape[1:]:
                raise ValueError(
                    f"feature_names must name the {array.shape[1]} columns of {name!r}."
                )
            names += given.astype(str).tolist()
        else:
            names += [f"column{numbered + at}" for at in range(array.shape[1])]
            numbered += array.shape[1]
    return names, arrays


def _by_column(rows: Sequence[Sequence[Any]], width: int, dialect: Dialect) -> list[list[str]]:
    missing = set(dialect.missing)
    return [
        [
            cell
            for row in rows
            if at < len(row) and (cell := row[at]) and cell.strip().lower() not in missing
        ]
        for at in range(width)
    ]


def _text(place: int) -> str:
    return f"coalesce(c{place}::VARCHAR, '')"


def _require_room(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"The file has {columns:,} columns; the limit is {MOST_COLUMNS:,}. Save it as LIBSVM."
        )
