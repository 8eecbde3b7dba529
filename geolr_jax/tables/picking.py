"""The columns that were asked for, from one sheet."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.columns import Column
from geolr_jax.inputs.levels import EXACT_INTEGERS
from geolr_jax.operators.stored import mapped, pieces, rewritten
from geolr_jax.tables import kinds, spooling
from geolr_jax.tables.cells import key
from geolr_jax.tables.kinds import Field, Kind
from geolr_jax.tables.sheets import Sheet
from geolr_jax.tables.spellings import unquoted


class Roles(NamedTuple):
    """Of columns, by name. With no `features`, all are that have no other role."""

    target: str
    features: list[str]
    drop: list[str]
    categorical: list[str]
    extras: list[str]


class Part(NamedTuple):
    file: str
    roles: Roles  # In its own spelling, with all features listed.
    fields: dict[str, Field]  # Text is as it is spelt, since all files decide on its levels.
    title_rows: int


def part_of(sheet: Sheet, roles: Roles, streams: bool, soft: bool) -> Part:
    """If `soft`, the target holds shares."""
    label, names = sheet.place(roles.target), sheet.names
    asked, dropped, declared, apart = (list(map(sheet.place, each)) for each in roles[1:])
    if label in asked:
        raise ValueError(f"The target {quoted(roles.target)} cannot also be a feature.")
    unwanted = {label, *dropped, *{*apart, *sheet.index - set(declared)} - set(asked)}
    places = [at for at in dict.fromkeys(asked or range(len(names))) if at not in unwanted]
    for name, count in Counter(names[at] for at in places if names[at]).most_common(1):
        if count > 1:
            sheet.place(name)
    unnamed = [at for at in places if not names[at]]
    loose = {*declared, *apart, *unnamed}
    held = {at: sheet.kind_of(at, at in loose, at == label) for at in (label, *places, *apart)}
    held |= {at: Kind.SPELT for at in declared if at in held and not sheet.is_typed}
    shares = {label: Kind.NUMBER} if soft else {}
    fields = _fields(sheet, held | shares, loose, streams, {*places} - {*apart}, {*shares})
    for at in filter(None, unnamed):  # The first is a row index, as pandas and R write it.
        if not (missing := _present(sheet, fields[at]).missing).all():
            cell = sheet.cell(at, int(missing.argmin()))
            raise ValueError(f"Column {at + 1} has no name in the header, but holds {cell}.")
    lists = ([names[at] for at in each if names[at]] for each in (places, [], declared, apart))
    named = {names[at]: field for at, field in fields.items() if names[at]}
    return Part(sheet.file.name, Roles(names[label], *lists), named, sheet.title_rows)


def _fields(
    sheet: Sheet,
    held: dict[int, Kind],
    loose: set[int],
    streams: bool,
    features: set[int],
    shares: set[int],
) -> dict[int, Field]:
    """Each as numbers or as codes. Only `loose` ones may mix numbers and words, and are text."""
    numeric = {at: not kind.is_coded for at, kind in held.items()}
    found = spooling.fetched(sheet, numeric, streams, features)
    for at in shares:
        for rows, values in pieces(found[at]):
            sheet.require_shares(at, values, rows.start)
    largest = {at: _largest(found[at]) for at in held if held[at] is Kind.NUMBER}
    texts = {at for at in largest if _is_text(sheet, at, largest[at], at in loose)}
    long = {
        at
        for at in largest
        if EXACT_INTEGERS <= largest[at] < np.inf
        and sheet.may_be_whole(at)
        and not (at in features and np.unique(found[at][: kinds.HEAD]).size > kinds.MOST_LEVELS)
    }
    as_cells = dict.fromkeys(texts | long, False)
    again = spooling.fetched(sheet, as_cells, streams, features) if as_cells else {}
    fields = {}
    for at, kind in held.items():
        if at in texts:
            fields[at] = _coded(sheet, at, Kind.SPELT, *again[at])
        elif kind.is_coded:
            fields[at] = _coded(sheet, at, kind, *found[at])
        elif at in long and (exact := _integers(sheet, found[at].size, *again[at])):
            fields[at] = exact
        else:
            fields[at] = Field(Column("", found[at]), kind)
        row = None
        if fields[at].kind is Kind.SPELT and at not in loose:
            row = kinds.stray_row(_present(sheet, fields[at]).of_rows(slice(None)))
        elif fields[at].kind is Kind.NUMBER and largest[at] == np.inf:
            row = int(mapped(found[at], np.isinf).argmax())
        if row is not None:
            raise ValueError(
                f"Column {quoted(sheet.names[at])} looks numeric, but holds {sheet.cell(at, row)}. "
                "Write plain numbers there, or settle it with --na, --decimal, --categorical or "
                "--drop."
            )
    return fields


def _largest(numbers: Any) -> float:
    """In size. It is infinite if a cell is no number, and −1 if all are missing."""
    return max(np.fmax.reduce(np.abs(piece), initial=-1) for _, piece in pieces(numbers))


def _is_text(sheet: Sheet, place: int, largest: float, is_loose: bool) -> bool:
    """Of a column that was read as numbers."""
    if sheet.is_typed:
        return False
    marks = set(sheet.dialect.missing)
    cells = [key(cell) for cell in sheet.head(place)] if largest in (-1, np.inf) else []
    if largest == -1:  # Beside the levels of other files, its NA may be one too.
        return any(cells)
    return largest == np.inf and (is_loose or marks.issuperset(cells))


def _coded(sheet: Sheet, place: int, kind: Kind, values: list[Any], codes: Any) -> Field:
    column = Column("", codes, True, values, True)
    if kind is Kind.ORDERED:
        column = kinds.recoded(column, values, sheet.order(place))
    return Field(column, kind)


def _integers(sheet: Sheet, rows: int, values: list[Any], codes: Any) -> Field | None:
    """With all the digits that a float would lose, if all rows were read and are whole."""
    texts = [key(unquoted(str(value))) for value in values]
    digits = [re.fullmatch(r"([-+]?[0-9]{1,300})(?:\.0*)?", text) for text in texts]
    marks = set(sheet.dialect.missing)
    pairs = list(zip(texts, digits, strict=True))
    if codes.size < rows or not all(match or text in marks for text, match in pairs):
        return None
    integers = [int(match[1]) if match and text not in marks else None for text, match in pairs]
    column = kinds.recoded(Column("", codes, False, values, True), integers, integers)
    return Field(column, Kind.INTEGERS)


def _present(sheet: Sheet, field: Field) -> Column:
    """With every mark of a missing value taken for one."""
    if field.kind is not Kind.SPELT:
        return field.column
    column, marks = field.column, set(sheet.dialect.missing)
    levels = list(map(unquoted, column.order))
    is_mark = np.array([level.casefold() in marks for level in levels], bool)
    codes = rewritten(column.values, lambda _, x: np.where(is_mark[x], -1, x))
    return column._replace(values=codes, order=levels)
