"""Parquet and NumPy files. Their columns have types, so nothing in them is guessed or cleaned."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.dataset as ds
lazy import pyarrow.parquet as pq

from geolr_jax.inputs.categories import level_name
from geolr_jax.inputs.checks import is_missing, listing, quoted
from geolr_jax.inputs.levels import TRUTHS
from geolr_jax.tables.cells import key
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.kinds import Kind
from geolr_jax.tables.opening import HEAD, File
from geolr_jax.tables.sheets import Sheet, require_room, rows_in_chunk

PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class TypedSheet(Sheet):
    types: list[Any]  # Arrow's.
    count: int  # Of rows.
    batches: Callable[[list[int], int], Iterator[list[Any]]]  # Those columns, so many rows each.
    _orders: dict[int, dict[Any, None]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def cells(self) -> int:
        return self.count * len(self.names)

    def kind_of(self, place: int, is_code: bool, is_label: bool) -> Kind:
        own = self.types[place]
        if pa.types.is_dictionary(own):
            return Kind.ORDERED if own.ordered else Kind.CATEGORY
        if is_label and pa.types.is_boolean(own):
            return Kind.CATEGORY
        if _is_numeric(own):
            return Kind.NUMBER
        if _is_text(own) or is_code or is_label:
            return Kind.TEXT
        return Kind.DATE if pa.types.is_temporal(own) else Kind.OTHER

    def may_be_whole(self, place: int) -> bool:
        return not pa.types.is_floating(self.types[place])

    def order(self, place: int) -> list[Any]:
        return list(self._orders[place])

    def fetch(self, numeric: Mapping[int, bool]) -> dict[int, np.ndarray]:
        found = {at: np.empty(self.count, float if numeric[at] else object) for at in numeric}
        start = 0
        for chunk in self.chunks(numeric):
            for at, values in chunk.items():
                found[at][start : (stop := start + len(values))] = values
            start = stop
        return found

    def chunks(
        self, numeric: Mapping[int, bool], as_text: Sequence[int] | None = None
    ) -> Iterator[dict[Any, Any]]:
        places = list(dict.fromkeys([*numeric, *(as_text or ())]))
        for batch in self.batches(places, rows_in_chunk(len(places))):
            arrays = dict(zip(places, batch, strict=True))
            found: dict[Any, Any] = {
                at: self._numbers(arrays[at]) if numeric[at] else self._values(at, arrays[at])
                for at in numeric
            }
            yield found | {f"t{at}": self._values(at, arrays[at]) for at in as_text or ()}

    def _cell(self, place: int, row: int) -> str:
        for (array,) in self.batches([place], rows_in_chunk(1)):
            if row < len(array):
                break
            row -= len(array)
        return str(array[row].as_py())

    def _numbers(self, array: Any) -> np.ndarray:
        """NaN for a missing value, and infinity for one that is no number."""
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if _is_text(array.type):
            text = pc.utf8_trim_whitespace(array.cast(pa.large_string()))
            for word, number in TRUTHS.items():
                text = pc.replace_substring_regex(text, f"(?i)^{word}$", str(number))
            array = pc.if_else(pc.match_substring_regex(text, PLAIN_NUMBER), text, "inf")
        elif not _is_numeric(array.type):
            return np.where(array.is_null(), np.nan, np.inf)
        numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return self.dialect.without_marks(numbers)

    def _values(self, place: int, array: Any) -> np.ndarray:
        """As Python's text, booleans and numbers, or None."""
        if is_declared := pa.types.is_dictionary(array.type):
            values, codes = array.dictionary.to_pylist(), array.indices
        elif pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType):
            values, codes = array.to_pylist(), pa.arange(0, len(array))
        else:
            array = array.dictionary_encode()
            values, codes = array.dictionary.to_pylist(), array.indices
        values = list(map(self._value, values))
        if is_declared and array.type.ordered:
            self._orders[place] |= dict.fromkeys(values)
        return np.array([*values, None], object)[codes.cast(pa.int64()).fill_null(-1).to_numpy()]

    def _value(self, value: Any) -> Any:
        marks = self.dialect.marks
        if is_missing(value) or (marks and key(level_name(value)) in marks):
            return None
        return value if isinstance(value, str | int | float) else str(value)


def _is_numeric(own: Any) -> bool:
    kinds = "integer", "floating", "decimal", "boolean", "null"
    return any(getattr(pa.types, f"is_{kind}")(own) for kind in kinds)


def _is_text(own: Any) -> bool:
    return own in (pa.string(), pa.large_string(), pa.string_view())


def parquet_sheet(file: File, dialect: Dialect) -> TypedSheet:
    """Of one file, or of a folder's, with the columns that any of them has."""
    found = ds.dataset(file.path, format="parquet")
    if not (paths := [Path(path) for path in found.files]):
        raise ValueError(f"The folder {quoted(file.name)} holds no Parquet file.")
    schemas = [fragment.physical_schema for fragment in found.get_fragments()]
    schema = pa.unify_schemas(schemas, promote_options="permissive") if paths[1:] else found.schema
    keys = _partitions([path.relative_to(file.path) for path in paths])
    require_room(len(schema.names))
    described = schema.pandas_metadata or {}
    # Parquet keeps a category of numbers as plain numbers, and only this description tells.
    categories = {
        column.get("field_name")
        for column in described.get("columns", ())
        if column["pandas_type"] == "categorical"
    }
    types = [
        pa.dictionary(pa.int32(), own.type)
        if own.name in categories and not pa.types.is_dictionary(own.type)
        else own.type
        for own in schema
    ]
    folders = [name for name in keys[0] if name not in schema.names]
    ranges = [name for name in _ranges(schema) if name not in (*schema.names, *folders)]
    names = [*schema.names, *folders, *ranges]
    types += [pa.dictionary(pa.int32(), pa.string())] * len(folders) + [pa.int64()] * len(ranges)
    index = [name for name in described.get("index_columns", ()) if isinstance(name, str)] + ranges

    def batches(places: list[int], size: int) -> Iterator[list[Any]]:
        for path, own in zip(paths, keys, strict=True):
            yield from _parquet_batches(path, own, [names[at] for at in places], size)

    hidden = {at for at, name in enumerate(names) if name in index}
    return TypedSheet(file, dialect, names, hidden, types, found.count_rows(), batches)


def _parquet_batches(
    path: Path, keys: dict[str, Any], names: list[str], size: int
) -> Iterator[list[Any]]:
    # Unless it is read through a small buffer, a whole row group waits in memory.
    with pq.ParquetFile(path, buffer_size=HEAD // 16, pre_buffer=False) as source:
        stored, start = set(source.schema_arrow.names), 0
        ranges = _ranges(source.schema_arrow).items()
        indexes = {name: own for name, own in ranges if len(own) == source.metadata.num_rows}
        for batch in source.iter_batches(size, columns=[n for n in names if n in stored]):
            rows = slice(start, start := start + batch.num_rows)
            yield [
                batch[name]
                if name in stored
                else pa.array(indexes[name][rows])
                if name in indexes
                else pa.repeat(keys.get(name), batch.num_rows)
                for name in names
            ]


def _ranges(schema: Any) -> dict[str, range]:
    """A named pandas index of evenly spaced numbers, of which only the ends are stored."""
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] is not None
    }


def _partitions(paths: list[Path]) -> list[dict[str, Any]]:
    """Each file's values of the columns that its folders name, as in `site=Leeds`.

    Arrow's own reading of them fails where the files hold those columns too, as Polars' do.
    """
    keys: list[dict[str, Any]] = [
        {
            unquote(name): None if value == NO_PARTITION else unquote(value)
            for name, is_key, value in (folder.partition("=") for folder in path.parent.parts)
            if is_key
        }
        for path in paths
    ]
    for name in keys[0]:
        filled = [own for own in keys if own.get(name) is not None]
        texts = {own[name] for own in filled}
        numbers = {int(text) for text in texts if re.fullmatch(r"-?[0-9]{1,10}", text)}
        # As in pandas, small whole numbers are numbers, but here not if 01 would then join 1.
        if len(numbers) == len(texts) and all(abs(number) < 2**31 for number in numbers):
            for own in filled:
                own[name] = int(own[name])
    return keys


def npz_sheet(file: File, dialect: Dialect) -> TypedSheet:
    names, vectors = _vectors(file.path)
    arrays = list(map(pa.array, vectors))
    types, count = [array.type for array in arrays], len(vectors[0]) if vectors else 0
    return TypedSheet(file, dialect, names, set(), types, count, partial(_slices, arrays, count))


def _slices(arrays: list[Any], count: int, places: list[int], size: int) -> Iterator[list[Any]]:
    for start in range(0, count, size):
        pieces = (arrays[at].slice(start, size) for at in places)
        yield [x.combine_chunks() if isinstance(x, pa.ChunkedArray) else x for x in pieces]


def _vectors(path: Path) -> tuple[list[str], list[np.ndarray]]:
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
        shapes = listing(f"{name} {array.shape}" for name, array in found.items())
        raise ValueError(f"The archive's arrays must have the same number of rows: {shapes}.")
    require_room(sum(array[:1].size for array in found.values()))
    names, vectors, numbered = [], [], 0
    for name, array in found.items():
        held: Any = {"S": str, "M": "M8[us]"}.get(array.dtype.kind, array.dtype.newbyteorder("="))
        vectors += list(np.atleast_2d(array.T).astype(held, "C"))
        if array.ndim == 1 or (array.shape[1] == 1 and name != "X"):
            names.append(name)
        elif given is not None:
            if given.shape != array.shape[1:]:
                raise ValueError(
                    f"feature_names must name the {array.shape[1]} columns of {quoted(name)}."
                )
            names += given.astype(str).tolist()
        else:
            names += [f"column{numbered + at}" for at in range(array.shape[1])]
            numbered += array.shape[1]
    return names, vectors
