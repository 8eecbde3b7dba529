"""A file's rows as a fitted model reads them: its columns by name, a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.columns import Column, Columns
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.levels import AMBIGUOUS, UNKNOWN, places_among
from geolr_jax.tables import libsvm
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.opening import File, opened
from geolr_jax.tables.sheets import Sheet
from geolr_jax.tables.sources import sheet_of
from geolr_jax.tables.spellings import ABSENT, Speller, places_in_model


class Chunk(NamedTuple):
    X: Any  # The rows that can be scored.
    problems: np.ndarray  # For every row: why it cannot, or "".
    numbers: dict[str, np.ndarray]  # Further columns, of the rows that can be scored.
    texts: dict[str, np.ndarray]  # Further columns, of every row.
    places: Callable[[str, np.ndarray, Sequence[Any]], np.ndarray]  # As `_places` gives them.


def chunks(
    file: str | PathLike[str],
    encoding: Encoding,
    dialect: Dialect,
    remembered: Sequence[str] = (),
    numbers: Sequence[str] = (),
    texts: Sequence[str] = (),
    shares: Sequence[str] = (),
) -> Iterator[Chunk]:
    """`remembered` are the model's own marks of a missing value. `shares` join the `numbers`."""
    with opened(file, dialect.encoding) as source:
        dialect.require_suited(source.kind)
        if source.kind == "libsvm":
            if numbers or len(texts) > 1 or encoding.levels:
                raise ValueError("A LIBSVM file has only labels and numbered features.")
            yield from _sparse_chunks(source, encoding, dialect.zero_based, texts, shares)
            return
        dialect = replace(dialect, na=[*dialect.marks, *remembered])
        with sheet_of(source, [*encoding.column_names, *texts, *shares], dialect) as sheet:
            yield from _sheet_chunks(sheet, encoding, [*numbers, *shares], texts, shares)


def _sparse_chunks(
    source: File,
    encoding: Encoding,
    zero_based: bool | None,
    texts: Sequence[str],
    shares: Sequence[str],
) -> Iterator[Chunk]:
    for X, y in libsvm.chunks(source.path, encoding.columns, encoding.width, zero_based):
        if encoding.fills:  # Imputing needs dense rows.
            usable = ~np.isinf(X := X.toarray()).any(axis=1)
        else:
            usable = np.isfinite(X.sum(axis=1))
        problems = np.where(usable, "", "missing value").astype(object)
        rows = Features(X[usable], encoding.columns)
        numbers = dict.fromkeys(shares, y[usable])
        yield Chunk(rows, problems, numbers, dict.fromkeys(texts, y), partial(_places, None))


def _sheet_chunks(
    sheet: Sheet,
    encoding: Encoding,
    numbers: Sequence[str],
    texts: Sequence[str],
    shares: Sequence[str],
) -> Iterator[Chunk]:
    further, carried = ({name: sheet.place(name) for name in each} for each in (numbers, texts))
    if encoding.columns or "x0" in sheet.names:
        places = list(map(sheet.place, encoding.column_names))
        for name, at in zip(encoding.column_names, places, strict=True):
            if sheet.names[at] != name and places.count(at) > 1:
                raise ValueError(
                    f"There is no column {quoted(name)}, which the model tells apart from "
                    f"{quoted(sheet.names[at])}."
                )
    else:
        others = {*further.values(), *carried.values(), *sheet.index}
        places = [at for at in range(len(sheet.names)) if at not in others]
        if len(places) != encoding.width:
            raise ValueError(
                f"The model's {encoding.width} columns have no names, so the file must have just "
                f"those, in order, but it has {len(places)}."
            )
    places_of = partial(_places, None if sheet.is_typed else sheet.dialect)
    numeric = {at: column not in encoding.levels for column, at in enumerate(places)}
    first_row = 0
    for found in sheet.chunks(
        numeric | dict.fromkeys(further.values(), True), list(carried.values())
    ):
        columns, problems = {}, np.full(len(found[places[0]]), "", object)
        for name in shares:
            sheet.require_shares(further[name], found[further[name]], first_row)
        first_row += problems.size
        for index, (name, at) in reversed(
            list(enumerate(zip(encoding.column_names, places, strict=True)))
        ):
            if index in encoding.levels:
                codes = places_of(name, found[at], levels := encoding.levels[index])
                if encoding.unseen == "error":
                    problems[codes == UNKNOWN] = f"unseen level of {name}"
                problems[codes == AMBIGUOUS] = f"ambiguous level of {name}"
                codes = np.where(codes == ABSENT, -1, codes.clip(0))
                column = Column(f"column {quoted(name)}", codes, True, levels, True)
            else:
                column = Column(f"column {quoted(name)}", found[at])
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
            places_of,
        )


def _places(
    dialect: Dialect | None, name: str, values: np.ndarray, levels: Sequence[Any]
) -> np.ndarray:
    """Each value's among a model's levels, or UNKNOWN, AMBIGUOUS or ABSENT.

    Only the cells of a text file, which has a `dialect`, may be spelt loosely.
    """
    codes = (speller := Speller()).codes(values)
    if dialect is None:
        places = places_among(speller.values, levels)
    else:
        places = places_in_model(name, speller.values, levels, dialect)
    return np.append(places, ABSENT)[codes]
