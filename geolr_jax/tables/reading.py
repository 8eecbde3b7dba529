"""A CSV file as numeric features and a label. DuckDB finds the layout; we read the meaning.

The SQL names columns by position only, so no text from the file or the user enters a query.
"""

import gzip
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np

from geolr_jax.fitting.features import Features
from geolr_jax.fitting.inputs import listing, suggestion

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "?"]
HEADER_WITHIN = 50  # Rows. Titles and notes may stand above it.
THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


class Table(NamedTuple):
    features: Features
    labels: np.ndarray
    target: str

    def positive(self, typed: str | None) -> Any:
        """The label that the user typed, or else the larger one."""
        labels = np.unique(self.labels).tolist()
        if len(labels) != 2:
            count = "only one class" if len(labels) == 1 else f"{len(labels)} classes"
            raise ValueError(f"Column {self.target!r} has {count}, not two: {listing(labels)}.")
        by_key = {key(str(label)): label for label in labels}
        if typed is None:
            return by_key[max(by_key)] if isinstance(labels[0], str) else labels[1]
        if key(typed) not in by_key:
            raise ValueError(f"{typed!r} is not a label of {self.target!r}: {listing(labels)}.")
        return by_key[key(typed)]


def breast_cancer() -> Table:
    """The Wisconsin diagnostic data of Wolberg, Street and Mangasarian, from scikit-learn."""
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer()
    features = Features(data.data, tuple(data.feature_names.tolist()))
    return Table(features, data.target_names[data.target], "diagnosis")


def key(name: str) -> str:
    """Names and labels match whatever their letter case and outer spaces."""
    return name.strip().casefold()


def read_table(
    path: Path,
    target: str,
    features: Sequence[str] = (),
    drop: Sequence[str] = (),
    encoding: str = "utf-8",
) -> Table:
    """Read `target`, and as features those named or else all other columns, less `drop`."""
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r}.")
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        _load(database, path, encoding)
        header = _take_header(database, target)
        label = _position(target, header)
        chosen = [_position(name, header) for name in features]
        if label in chosen:
            raise ValueError(f"The target {target!r} cannot also be a feature.")
        unwanted = {label, *(_position(name, header) for name in drop)}
        named = [place for place, name in enumerate(header) if name]
        places = [place for place in dict.fromkeys(chosen or named) if place not in unwanted]
        if not places:
            raise ValueError(f"There is no feature column beside the target {target!r}.")
        columns = {place: _Column(database, f"c{place}", header[place]) for place in named}
        labels = columns[label].labels()
        values = _numbers([columns[place] for place in places])
    return Table(Features(values, tuple(header[place] for place in places)), labels, header[label])


def _load(database: Any, path: Path, encoding: str) -> None:
    """Into the table `cells`, as trimmed text in columns c0, c1, …, without the empty rows."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # Python knows more encodings than DuckDB, and evens out the line ends.
        with TemporaryDirectory() as folder, opener(path, "rt", encoding=encoding) as source:
            with (copy := Path(folder, "table.csv")).open("w", encoding="utf-8") as target:
                shutil.copyfileobj(source, target)
            text = database.read_csv(
                str(copy),
                header=False,
                all_varchar=True,
                null_padding=True,
                comment="",
                parallel=False,
            )
            trimmed = "coalesce(trim(#{}, ' \t\u00a0'), '') AS c{}"
            cells = ", ".join(trimmed.format(i + 1, i) for i in range(len(text.columns)))
            text.select(cells).filter("concat(*COLUMNS(*)) <> ''").create("cells")
    except UnicodeError:
        raise ValueError(
            f"{path.name!r} is not {encoding} text. Pass --encoding, such as cp1252 or utf-16."
        ) from None
    except (duckdb.Error, EOFError, LookupError, zlib.error) as error:
        cause = " ".join(str(error).partition("\n\n")[0].splitlines()[:3])
        raise ValueError(f"Cannot read {path.name!r} as CSV. {cause[:300]}") from None


def _take_header(database: Any, target: str) -> list[str]:
    """The first row that names the target beside something else. It leaves, with all above it."""
    top = database.sql(f"SELECT * FROM cells ORDER BY rowid LIMIT {HEADER_WITHIN}").fetchall()
    if not top:
        raise ValueError("The file is empty.")
    filled = [sum(map(bool, row)) for row in top]
    full = [row for row, count in zip(top, filled, strict=True) if 2 * count > max(filled)]
    header = next((row for row in full if key(target) in map(key, row)), full[0])
    _position(target, header)
    database.execute(f"DELETE FROM cells WHERE rowid <= {top.index(header)}")
    database.execute(f"CREATE MACRO data_row(id) AS id - {top.index(header)}")
    if not database.sql("SELECT 1 FROM cells LIMIT 1").fetchall():
        raise ValueError("The file has a header, but no rows.")
    # An unnamed first column is a row index, as pandas and R write it. Any other is a fault.
    for place, name in enumerate(header):
        column = _Column(database, f"c{place}", name)
        if place and not name and (found := column.first(f"c{place} <> ''")):
            raise ValueError(f"Column {place + 1} has no name in the header, but holds {found}.")
    return list(header)


def _position(name: str, header: Sequence[str]) -> int:
    exact = [place for place, column in enumerate(header) if column == name]
    places = exact or [place for place, column in enumerate(header) if key(column) == key(name)]
    if not places or not key(name):
        raise ValueError(f"There is no column {name!r}. {suggestion(name, filter(None, header))}")
    if len(places) > 1:
        raise ValueError(f"{len(places)} columns are named {name!r}.")
    return places[0]


class _Column(NamedTuple):
    database: Any
    sql: str
    name: str

    def first(self, condition: str) -> str | None:
        """Words for the first cell that meets the condition, if there is one."""
        query = f"SELECT {self.sql}, data_row(rowid) FROM cells WHERE {condition} ORDER BY rowid"
        found = self.database.sql(f"{query} LIMIT 1").fetchall()
        return f"{found[0][0]!r} in data row {found[0][1]}" if found else None

    def fetch(self, expression: str) -> np.ndarray:
        query = f"SELECT {expression} AS value FROM cells ORDER BY rowid"
        return self.database.sql(query).fetchnumpy()["value"]

    def numbers(self, point: str = ".") -> np.ndarray:
        """NaN where a cell is not a finite number with that decimal mark."""
        number = f"try_cast(replace({self.sql}, '{point}', '.') AS DOUBLE)"
        return np.ma.masked_invalid(self.fetch(number)).filled(np.nan)

    def require_present(self, remedy: str) -> None:
        if found := self.first(f"lower({self.sql}) IN {MISSING}"):
            raise ValueError(f"Column {self.name!r} has a missing value: {found}. {remedy}")

    def labels(self) -> np.ndarray:
        self.require_present("Remove such rows.")
        if not np.isnan(numbers := self.numbers(",")).any():
            return numbers.astype(int) if np.all(numbers % 1 == 0) else numbers
        spellings: dict[str, str] = {}
        return np.array([spellings.setdefault(key(cell), cell) for cell in self.fetch(self.sql)])


def _numbers(columns: list[_Column]) -> np.ndarray:
    values = np.column_stack([column.numbers() for column in columns])
    with_commas = []
    for place in np.flatnonzero(np.isnan(values).any(axis=0)):
        column = columns[place]
        column.require_present("Fill it in, or leave the column out with --drop.")
        values[:, place] = column.numbers(",")
        if np.isnan(values[:, place]).any():
            found = column.first(f"data_row(rowid) = {np.isnan(values[:, place]).argmax() + 1}")
            raise ValueError(
                f"Column {column.name!r} is not numeric: it holds {found}. "
                "Write it as plain numbers, or leave it out with --drop."
            )
        with_commas.append(column)
    if with_commas:
        _require_decimal_commas(with_commas, columns)
    return values


def _require_decimal_commas(with_commas: list[_Column], columns: list[_Column]) -> None:
    """Commas are decimal if one of them cannot mark thousands, and no number has a point."""
    doubt = f"Column {with_commas[0].name!r} holds "
    doubt += f"{with_commas[0].first(f'contains({with_commas[0].sql}, chr(44))')}"
    for column in columns:
        if found := column.first(f"contains({column.sql}, '.')"):
            raise ValueError(
                f"{doubt}, but column {column.name!r} holds {found}. "
                "Save the file with one decimal mark and no thousands marks."
            )
    decimal = "contains({0}, ',') AND NOT regexp_full_match({0}, '{1}')"
    if not any(column.first(decimal.format(column.sql, THOUSANDS)) for column in with_commas):
        raise ValueError(
            f"{doubt}, where the comma could be a decimal or a thousands mark. "
            "Save the file with decimal points and no thousands marks."
        )
