"""CSV, Parquet and NumPy files, each as a sheet."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
lazy import pyarrow as pa

from geolr_jax.inputs.checks import quoted
from geolr_jax.tables.dialects import Dialect, listed
from geolr_jax.tables.opening import File
from geolr_jax.tables.sheets import Sheet, TextSheet
from geolr_jax.tables.typed import npz_sheet, parquet_sheet


@contextmanager
def sheet_of(file: File, wanted: Sequence[str], dialect: Dialect) -> Iterator[Sheet]:
    """`wanted` are names by which the header is known."""
    source = _text(file, wanted, dialect) if file.kind == "text" else _typed(file, dialect)
    with source as sheet:
        for name in (*listed(dialect.verbatim), *listed(dialect.ignore_case)):
            sheet.place(name)
        yield sheet


@contextmanager
def _text(file: File, wanted: Sequence[str], dialect: Dialect) -> Iterator[Sheet]:
    settings: Any = {"temp_directory": str(file.path.with_name("spill"))}
    settings["autoinstall_known_extensions"] = False
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield TextSheet.of(database, file, wanted, dialect)
    except RuntimeError as error:
        if "interrupted" not in str(error):  # DuckDB's word for Ctrl-C.
            raise
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        raise _unreadable(file, error) from None


@contextmanager
def _typed(file: File, dialect: Dialect) -> Iterator[Sheet]:
    try:
        yield (parquet_sheet if file.kind == "parquet" else npz_sheet)(file, dialect)
    except (pa.ArrowException, OSError, zipfile.BadZipFile) as error:
        raise _unreadable(file, error) from None


def _unreadable(file: File, error: Exception) -> ValueError:
    cause = " ".join(str(error).partition("\n\n")[0].splitlines()[:3])
    cause = cause.replace(str(file.path), file.name)[:300]
    hint = " Check its quotes." * ("quote" in str(error).lower().partition("possible fixes")[0])
    return ValueError(f"Cannot read {quoted(file.name)}. {cause}{hint}")
