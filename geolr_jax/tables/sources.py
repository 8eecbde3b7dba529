"""CSV, Parquet and NumPy files, each as a sheet."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.layouts import SAMPLED, Layout
from geolr_jax.tables.opening import File
from geolr_jax.tables.sheets import CSV, Sheet

MOST_COLUMNS = 30_000


@contextmanager
def sheet_of(file: File, wanted: Sequence[str], dialect: Dialect) -> Iterator[Sheet]:
    """`wanted` are names by which the header is known."""
    settings: Any = {"temp_directory": str(file.path.with_name("spill"))}
    settings["autoinstall_known_extensions"] = False
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield (_text_sheet if file.kind == "text" else _typed_sheet)(
                database, file, wanted, dialect
            )
    except RuntimeError as error:
        if "interrupted" not in str(error):  # DuckDB's word for Ctrl-C.
            raise
        raise KeyboardInterrupt from None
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


def _require_room(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"The file has {columns:,} columns; the limit is {MOST_COLUMNS:,}. Save it as LIBSVM."
        )
