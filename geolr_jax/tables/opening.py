"""A path or standard input, as a plain file of a known kind, or as a folder of Parquet files."""

import gzip
import json
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

lazy from bs4 import UnicodeDammit

from geolr_jax.inputs.checks import quoted

HEAD = 2**20  # Bytes, from which a file's encoding and layout are judged.
_LIBSVM = re.compile(
    rb"(?:(?:#.*|[-+.\d]*)[ \r]*\n)*+[-+.\de]+(?: qid:\d+)?[ \t]+\d+:[-+.\d]+[\seE]"
)


@dataclass(frozen=True)
class File:
    name: str  # For messages.
    path: Path
    kind: str  # "text", "parquet", "npz" or "libsvm".
    given_encoding: str | None

    @cached_property
    def encoding(self) -> str:
        if self.given_encoding:
            return self.given_encoding
        with self.path.open("rb") as source:
            head = source.read(HEAD) + source.readline(HEAD)
        whole = head[:-1] if len(head) % 2 and head.endswith(b"\n") else head  # In UTF-16 too.
        # The first of these that fits. A guess by statistics takes some UTF-8 for Windows-1252.
        return (
            UnicodeDammit(whole, [json.detect_encoding(head), "cp1252"]).original_encoding
            or "utf-8"
        )

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """With even line ends, and no byte-order mark."""
        try:
            with self.path.open(encoding=self.encoding) as source:
                if source.read(1) != "\ufeff":
                    source.seek(0)
                yield source
        except UnicodeError, LookupError:
            raise ValueError(
                f"Cannot read {quoted(self.name)} as {self.given_encoding or 'CSV'} text. If it "
                "is text, pass --encoding, such as cp1252 or utf-16."
            ) from None

    @cached_property
    def tidy(self) -> Path:
        """A copy of that, in UTF-8."""
        copy = self.path.with_name("text")
        with self.text() as source, copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(source, target, HEAD)
        return copy


@contextmanager
def opened(file: str | PathLike[str], encoding: str | None) -> Iterator[File]:
    """ "-" is standard input. A gzipped file is unpacked."""
    given = Path("/dev/stdin" if str(file) == "-" else file)
    name = "standard input" if str(file) == "-" else given.name
    if str(file) != "-" and not given.exists():
        raise ValueError(f"There is no file {str(file)!r}.")
    if given.is_dir():
        yield File(given.resolve().name, given.resolve(), "parquet", encoding)
        return
    with TemporaryDirectory(prefix="geolr") as folder:
        path = Path(folder, "given")
        if str(file) != "-" and given.is_file() and sys.platform != "win32":
            path.symlink_to(
                given.resolve()
            )  # DuckDB would take a name for a pattern or an address.
        else:
            with sys.stdin.buffer if str(file) == "-" else given.open("rb") as source:
                _copy(source, path)
        if _head(path).startswith(b"\x1f\x8b"):
            try:
                with gzip.open(path) as unpacked:
                    _copy(unpacked, path := Path(folder, "unpacked"))
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise ValueError(f"{quoted(name)} is damaged: {error}.") from None
        yield File(name, path, _kind(_head(path)), encoding)


def _copy(source: Any, path: Path) -> None:
    with path.open("wb") as target:
        shutil.copyfileobj(source, target, HEAD)


def _head(path: Path) -> bytes:
    with path.open("rb") as source:
        return source.read(2**14)


def _kind(head: bytes) -> str:
    if head.startswith((b"PAR1", b"PK\x03\x04")):
        return "parquet" if head.startswith(b"PAR1") else "npz"
    return "libsvm" if _LIBSVM.match(head) else "text"
