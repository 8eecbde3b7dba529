"""A file's rows as a fitted model reads them: its columns by name, a chunk at a time."""

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.columns import Column, Columns
from geolr_jax.fitting.encoding import Encoding
from geolr_jax.tables import kinds, libsvm
from geolr_jax.tables.cells import key
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.opening import opened
from geolr_jax.tables.sheets import Sheet
from geolr_jax.tables.sources import sheet_of
from geolr_jax.tables.table import spelt

UNSEEN = -2


class Chunk(NamedTuple):
    X: Any  # The rows that can be scored.
    problems: np.ndarray  # For every row: why it cannot, or "".
    numbers: dict[str, np.ndarray]  # Further columns, of the rows that can be scored.
    texts: dict[str, np.ndarray]  # Further columns, of every row.


def chunks(
    file: str | PathLike[str],
    encoding: Encoding,
    dialect: Dialect,
    numbers: Sequence[str] = (),
    texts: Sequence[str] = (),
) -> Iterator[Chunk]:
    with opened(file, dialect.encoding) as source:
        dialect.require_suited(source.kind)
        if source.kind == "libsvm":
            if numbers or len(texts) > 1 or encoding.levels:
                raise ValueError("A LIBSVM file has only labels and numbered features.")
            names = encoding.columns or [str(at + 1) for at in range(encoding.width)]
            for X, y in libsvm.chunks(source.path, names):
                usable = np.isfinite(X.values.sum(axis=1))
                problems = np.where(usable, "", "missing value").astype(object)
                yield Chunk(
                    X._replace(values=X.values[usable]), problems, {}, dict.fromkeys(texts, y)
                )
            return
        with sheet_of(source, [*encoding.column_names, *texts], dialect) as sheet:
            yield from _sheet_chunks(sheet, encoding, numbers, texts)


def _sheet_chunks(
    sheet: Sheet, encoding: Encoding, numbers: Sequence[str], texts: Sequence[str]
) -> Iterator[Chunk]:
    further, carried = ({name: sheet.place(name) for name in each} for each in (numbers, texts))
    if encoding.columns or "x0" in sheet.names:
        places = list(map(sheet.place, encoding.column_names))
    else:
        places = sorted(set(range(len(sheet.names))) - {*further.values(), *carried.values()})
        if len(places) != encoding.width:
            raise ValueError(
                f"The model's {encoding.width} columns have no names, so the file must have just "
                f"those, in order, but it has {len(places)}."
            )
    numeric = {at: column not in encoding.levels for column, at in enumerate(places)}
    for found in sheet.chunks(
        numeric | dict.fromkeys(further.values(), True), list(carried.values())
    ):
        columns, problems = {}, np.full(len(found[places[0]]), "", object)
        for index, (name, at) in reversed(
            list(enumerate(zip(encoding.column_names, places, strict=True)))
        ):
            if index in encoding.levels:
                column, unseen = _levels(name, found[at], encoding.levels[index], sheet.dialect)
                problems[unseen & (encoding.unseen == "error")] = f"unseen level of {name}"
            else:
                column = Column(f"column {name!r}", found[at])
                problems[np.isinf(column.values)] = f"no number in {name}"
            problems[column.missing & (index not in encoding.fills)] = f"missing {name}"
            columns[name] = column
        for name, at in further.items():
            problems[~np.isfinite(found[at])] = f"no number in {name}"
        usable = problems == ""
        yield Chunk(
            Columns({name: columns[name].of_rows(usable) for name in encoding.column_names}),
            problems,
            {name: found[at][usable] for name, at in further.items()},
            {name: found[f"t{at}"] for name, at in carried.items()},
        )


def _levels(
    name: str, texts: np.ndarray, levels: tuple[Any, ...], dialect: Dialect
) -> tuple[Column, np.ndarray]:
    """In the model's own spelling; and the rows whose level it has not seen."""
    codes = (speller := kinds.Speller()).codes(texts)
    # A model from Python may tell levels apart by their case alone, or have one that reads NA.
    exact = {level: place for place, level in enumerate(levels)}
    loose = dict.fromkeys(dialect.missing, -1) | {spelt(level): at for level, at in exact.items()}

    def place(text: str) -> int:
        ways = key(text), spelt(text), spelt(text.replace(",", ".", int(dialect.decimal != ".")))
        return exact.get(text, next((loose[way] for way in ways if way in loose), UNSEEN))

    codes = np.array(list(map(place, speller.spellings)), np.int32)[codes]
    unseen = codes == UNSEEN
    return Column(f"column {name!r}", np.where(unseen, 0, codes), True, levels, True), unseen
