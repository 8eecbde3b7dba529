"""The columns that were asked for, from one sheet."""

from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.columns import Column
from geolr_jax.matrices.stored import mapped
from geolr_jax.tables import kinds, spooling
from geolr_jax.tables.sheets import Sheet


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
    columns: dict[str, Column]


def part_of(sheet: Sheet, roles: Roles, streams: bool) -> Part:
    label, names = sheet.place(roles.target), sheet.names
    asked, dropped, declared, apart = (list(map(sheet.place, each)) for each in roles[1:])
    if label in asked:
        raise ValueError(f"The target {roles.target!r} cannot also be a feature.")
    unwanted = {label, *dropped, *set(apart) - set(asked)}
    places = [at for at in dict.fromkeys(asked or range(len(names))) if at not in unwanted]
    if len({names[at] for at in places if names[at]}) < sum(bool(names[at]) for at in places):
        sheet.place(next(names[at] for at in places if names[at] and names.count(names[at]) > 1))
    unnamed = [at for at in places if not names[at]]
    loose = {*declared, *apart, *unnamed}
    columns = _typed(
        sheet, [label, *places, *apart], declared, loose, streams, {*places} - {*apart}
    )
    for at in filter(None, unnamed):  # The first is a row index, as pandas and R write it.
        if not (missing := columns[at].missing).all():
            cell = sheet.cell(at, int(missing.argmin()))
            raise ValueError(f"Column {at + 1} has no name in the header, but holds {cell}.")
    lists = ([names[at] for at in each if names[at]] for each in (places, [], declared, apart))
    named = {names[at]: column for at, column in columns.items() if names[at]}
    return Part(sheet.file.name, Roles(names[label], *lists), named)


def _typed(
    sheet: Sheet, places: list[int], declared: list[int], loose: set[int], *how: Any
) -> dict[int, Column]:
    """Each as numbers or as a category. Only `loose` ones may mix the two, and are then text."""
    numeric = {
        at: at not in declared and sheet.looks_numeric(at) and not _has_long_codes(sheet, at, loose)
        for at in places
    }
    found = spooling.fetched(sheet, numeric, *how)
    # A column that is empty in the first rows may turn out to be text.
    wordy = [at for at in numeric if numeric[at] and mapped(found[at], np.isinf).any()]
    if again := {at: False for at in wordy if at in loose or not sheet.sample[at]}:
        found, numeric = found | spooling.fetched(sheet, again, *how), numeric | again
    columns = {}
    for at, values in found.items():
        name, row = sheet.names[at], None
        if numeric[at]:
            columns[at] = Column(f"column {name!r}", values)
            row = int(mapped(values, np.isinf).argmax()) if at in wordy else None
        else:
            columns[at] = column = kinds.coded(name, values[0], values[1], sheet.dialect.missing)
            row = None if at in loose else kinds.stray_row(column.of_rows(slice(None)))
        if row is not None:
            raise ValueError(
                f"Column {name!r} looks numeric, but holds {sheet.cell(at, row)}. Write plain "
                "numbers there, or settle it with --na, --decimal, --categorical or --drop."
            )
    return columns


def _has_long_codes(sheet: Sheet, place: int, loose: set[int]) -> bool:
    """As numbers, they would lose the digits that tell them apart."""
    return place in loose and any(
        c.strip().isdecimal() and len(c.strip()) > 15 for c in sheet.sample[place]
    )
