"""`read`: a file as features and labels."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from geolr_jax.fitting.columns import Column, Columns
from geolr_jax.fitting.features import Features
from geolr_jax.fitting.inputs import require_choice
from geolr_jax.tables import kinds, libsvm
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.opening import File, opened
from geolr_jax.tables.sheets import Sheet
from geolr_jax.tables.sources import sheet_of
from geolr_jax.tables.table import Table

Names = str | Sequence[str]


def read(
    file: str | PathLike[str],
    target: str | None = None,
    *,
    features: Names = (),
    drop: Names = (),
    categorical: Names = (),
    extras: Names = (),
    missing: str = "drop",
    **dialect: Any,
) -> Table:
    """Read CSV or TSV, Parquet, LIBSVM or `.npz`, perhaps gzipped. "-" is standard input.

    Args:
        target: The column of labels. LIBSVM needs none.
        features: The columns to use. By default all but identifiers, dates, free text and `drop`.
        categorical: Columns to take as categories, whatever they hold.
        extras: Columns to return apart, such as weights or groups.
        missing: "drop" the rows that lack a feature, or "keep" them for `impute=True`.
        dialect: `separator`, `decimal`, `header`, `encoding`, and `na` for more missing marks.
    """
    require_choice("missing", missing, ("drop", "keep"))
    features, drop, categorical, extras = (
        [names] if isinstance(names, str) else list(names)
        for names in (features, drop, categorical, extras)
    )
    how = Dialect(**dialect)
    with opened(file, how.encoding) as source:
        how.require_suited(source.kind)
        if source.kind == "libsvm":
            if categorical or extras:
                raise ValueError("A LIBSVM file has no categories, and no columns but features.")
            return _sparse(source, features, drop)
        with sheet_of(source, [target or "", *features], how) as sheet:
            if target is None:
                raise ValueError("Name the column that holds the classes with --target.")
            return _table(sheet, target, features, drop, categorical, extras, missing == "keep")


def _sparse(source: File, features: list[str], drop: list[str]) -> Table:
    (X, names), y = libsvm.read(source.path, features or None)
    for name in set(drop) - set(names or ()):
        raise ValueError(f"There is no feature {name!r} to drop.")
    kept = [at for at, name in enumerate(names or ()) if name not in drop]
    names = tuple((names or ())[at] for at in kept)
    return Table(Features(X[:, kept], names), y, "label", dict.fromkeys(names, "number"), y.size)


def _table(
    sheet: Sheet, target: str, features: Any, drop: Any, categorical: Any, extras: Any, keeps: bool
) -> Table:
    label, names = sheet.place(target), sheet.names
    asked, dropped, declared, apart = (
        list(map(sheet.place, each)) for each in (features, drop, categorical, extras)
    )
    if label in asked:
        raise ValueError(f"The target {target!r} cannot also be a feature.")
    unwanted = {label, *dropped, *set(apart) - set(asked)}
    places = [at for at in dict.fromkeys(asked or range(len(names))) if at not in unwanted]
    if len({names[at] for at in places if names[at]}) < sum(bool(names[at]) for at in places):
        sheet.place(next(names[at] for at in places if names[at] and names.count(names[at]) > 1))
    loose = {*declared, *apart} | {at for at in places if not names[at]}
    columns = typed(sheet, [label, *places, *apart], declared, loose)
    if not (rows := columns[label].values.size):
        raise ValueError("The file has a header, but no rows.")

    left_out: dict[str, str] = {}
    for at in list(places):
        if at in declared:
            columns[at] = kinds.declared(columns[at])
        elif cause := _cause(sheet, at, columns[at], at in asked):
            places.remove(at)
            left_out |= {names[at]: cause} if names[at] else {}
        column = columns[at]
        is_category = at in places and column.is_categorical
        if (
            is_category
            and (levels := len(column.order) or np.unique(column.values).size) > kinds.MOST_LEVELS
        ):
            raise ValueError(
                f"Column {names[at]!r} has {levels:,} levels; the limit is "
                f"{kinds.MOST_LEVELS:,}. Leave it out with --drop."
            )
    if not places:
        unused = "".join(f" {name!r} is {cause}." for name, cause in list(left_out.items())[:5])
        raise ValueError(f"There is no feature column beside the target {target!r}.{unused}")

    gaps = {at: gap for at in (label, *places, *apart) if (gap := columns[at].missing).any()}
    needed = [gap for at, gap in gaps.items() if at == label or at in apart or not keeps]
    used: Any = ~np.any(needed, axis=0) if needed else slice(None)
    if needed and not used.any():
        worst = names[max(gaps, key=lambda at: gaps[at].sum())]
        raise ValueError(
            f"Every row lacks a value, most often in {worst!r}. Try --drop or --impute."
        )
    for at in columns:  # One at a time, so that each reuses the memory of the last.
        columns[at] = columns[at].of_rows(used)
    return Table(
        Columns({names[at]: columns[at] for at in places}),
        columns[label].labels(),
        names[label],
        {names[at]: "category" if columns[at].is_categorical else "number" for at in places},
        rows,
        left_out,
        {names[at]: int(gap.sum()) for at, gap in gaps.items()},
        {name: columns[at].labels() for name, at in zip(extras, apart, strict=True)},
    )


def typed(
    sheet: Sheet, places: list[int], declared: list[int], loose: set[int]
) -> dict[int, Column]:
    """Each as numbers or as a category. Only `loose` ones may mix the two, and are then text."""
    numeric = {
        at: at not in declared and sheet.looks_numeric(at) and not _has_long_codes(sheet, at, loose)
        for at in places
    }
    found = sheet.fetch(numeric)
    # A column that is empty in the first rows may turn out to be text.
    wordy = [at for at in numeric if numeric[at] and np.isinf(found[at]).any()]
    if again := {at: False for at in wordy if at in loose or not sheet.sample[at]}:
        found, numeric = found | sheet.fetch(again), numeric | again
    columns = {}
    for at, values in found.items():
        name, row = sheet.names[at], None
        if numeric[at]:
            columns[at] = Column(f"column {name!r}", values)
            row = int(np.isinf(values).argmax()) if at in wordy else None
        else:
            columns[at] = column = kinds.coded(name, values, sheet.dialect.missing)
            row = None if at in loose else kinds.stray_row(column)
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


def _cause(sheet: Sheet, place: int, column: Column, asked: bool) -> str:
    """Why a column is left out, if it is."""
    name = sheet.names[place]
    if not name:  # An unnamed first column is a row index, as pandas and R write it.
        if place and not column.missing.all():
            cell = sheet.cell(place, int(column.missing.argmin()))
            raise ValueError(f"Column {place + 1} has no name in the header, but holds {cell}.")
        return "unnamed"
    cause = kinds.unfit(name, column)
    if cause and asked and (column.is_coded or cause == "empty"):
        raise ValueError(
            f"Column {name!r} is {cause}, so it is no feature. If it is a category, name it in "
            "--categorical."
        )
    return "" if asked else cause
