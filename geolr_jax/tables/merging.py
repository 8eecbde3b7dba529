"""Files, of one process or of many, as one set of columns with the same levels."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.hosts import Hosts
from geolr_jax.inputs.categories import counts_of, in_order
from geolr_jax.inputs.checks import listing, quoted
from geolr_jax.inputs.columns import Column
from geolr_jax.inputs.levels import TRUTHS
from geolr_jax.operators.stored import Stored, concatenated, pieces
from geolr_jax.tables import kinds
from geolr_jax.tables.cells import key
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.kinds import Field, Kind
from geolr_jax.tables.picking import Part, Roles
from geolr_jax.tables.spellings import cleaned, loose_places, unquoted


class Summary(NamedTuple):
    """What other processes need to know of a file's column."""

    file: str
    kind: str
    rows: dict[Any, int]  # For each of its values, if it is coded, in their order.
    is_empty: bool

    @classmethod
    def of(cls, file: str, field: Field, dialect: Dialect) -> Summary:
        if not (column := field.column).is_coded:
            return cls(file, field.kind.value, {}, bool(column.missing.all()))
        counts = counts_of(column.values, len(column.order)).tolist()
        rows = dict(zip(column.order, counts, strict=True))
        marks = dialect.missing if field.kind is Kind.SPELT else ()
        filled = (not (marks and key(unquoted(x)) in marks) for x in compress(rows, rows.values()))
        return cls(file, field.kind.value, rows, not any(filled))


def merged(parts: list[Part], dialect: Dialect, hosts: Hosts) -> tuple[Roles, dict[str, Field]]:
    """This process's rows, under the names of the first file of all."""
    own = [(part.file, tuple(part.roles), list(part.fields)) for part in parts]
    if not (files := list(chain.from_iterable(hosts.gathered(own)))):
        raise ValueError("There is no file to read.")
    first, roles, names = files[0][0], Roles(*files[0][1]), files[0][2]
    for file, _, theirs in files[1:]:
        ours, others = Counter(map(key, names)), Counter(map(key, theirs))
        for name in (ours - others) | (others - ours):
            raise ValueError(
                f"Only one of {quoted(first)} and {quoted(file)} has the column {quoted(name)}. "
                "Name the features that all files have."
            )
    stored = any(isinstance(f.column.values, Stored) for p in parts for f in p.fields.values())
    fields = {}
    for name in names:
        sources = [(part.file, part.fields.pop(_own(name, part.fields))) for part in parts]
        fields[name] = _joined(name, sources, name in roles.categorical, stored, dialect, hosts)
    return roles, fields


def _own(name: str, names: Any) -> str:
    return name if name in names else next(each for each in names if key(each) == key(name))


def _joined(
    name: str,
    sources: list[tuple[str, Field]],
    is_declared: bool,
    stored: bool,
    dialect: Dialect,
    hosts: Hosts,
) -> Field:
    def summaries() -> list[Summary]:
        own = [tuple(Summary.of(file, field, dialect)) for file, field in sources]
        return [Summary(*each) for each in chain.from_iterable(hosts.gathered(own))]

    every = summaries()
    filled = [summary for summary in every if not summary.is_empty]
    held = {summary.kind for summary in filled or every}
    kind = next(kind for kind in Kind if kind in held)
    if not is_declared:
        _require_no_words(name, filled, dialect)
    if kind.is_coded and Kind.NUMBER in held and filled:
        sources = [(file, kinds.coded(field)) for file, field in sources]
        every = summaries()
    levels, level_of, doubt = _levels(name, every, kind, dialect) if kind.is_coded else ([], {}, "")
    place = {level: at for at, level in enumerate(levels)}
    nothing = np.array([-1], np.int32) if kind.is_coded else np.array([np.nan])

    def runs() -> Iterator[np.ndarray]:
        if not sources:
            yield nothing[:0]
        for _, (column, own, _) in sources:
            own_levels = map(level_of.get, column.order) if own is Kind.SPELT else column.order
            places = np.array([*(place.get(level, -1) for level in own_levels), -1], np.int32)
            for _, values in pieces(column.values):
                if column.is_coded != kind.is_coded:  # Then it is empty, or of no use.
                    yield nothing.repeat(values.size)
                else:
                    yield places[values] if kind.is_coded else values

    needs_no_copy = [field.column.is_coded or kind.is_coded for _, field in sources] == [False]
    values = sources[0][1].column.values if needs_no_copy else concatenated(runs(), stored)
    is_categorical = kind.is_coded and kind is not Kind.INTEGERS
    column = Column(f"column {quoted(name)}", values, is_categorical, levels, kind.is_coded)
    return Field(column, kind, doubt)


def _require_no_words(name: str, filled: list[Summary], dialect: Dialect) -> None:
    """Beside another file's numbers."""
    numbers = next((s.file for s in filled if s.kind in (Kind.NUMBER, Kind.INTEGERS)), None)
    for file, _, rows, _ in filled if numbers is not None else ():
        if {key(x) for x in rows if isinstance(x, str)} - {*TRUTHS, *dialect.missing}:
            raise ValueError(
                f"Column {quoted(name)} holds numbers in {quoted(numbers)}, but text in "
                f"{quoted(file)}. If it is a category, name it in --categorical."
            )


def _levels(
    name: str, every: list[Summary], kind: Kind, dialect: Dialect
) -> tuple[list[Any], dict[str, Any], str]:
    """The levels in order, the level of each spelling in text files, and any doubt about those."""
    spelt = Counter[str]()
    for summary in every:
        spelt.update(summary.rows if summary.kind == Kind.SPELT else {})
    level_of, doubt = cleaned(name, spelt, dialect)
    order = _order(name, every) if kind is Kind.ORDERED else ()
    typed = {value for summary in every if summary.kind != Kind.SPELT for value in summary.rows}
    levels = [*order, *in_order(typed - set(order), ())]
    others = sorted(sorted(dict.fromkeys(level_of.values())), key=key)
    if levels and others:
        places = loose_places(others, levels).tolist()
        known = {other: levels[at] for other, at in zip(others, places, strict=True) if at >= 0}
        level_of = {spelling: known.get(level, level) for spelling, level in level_of.items()}
        others = [other for other in others if other not in known]
    return levels + others, level_of, doubt


def _order(name: str, every: list[Summary]) -> list[Any]:
    """The fullest that a file declares. The others must agree with it."""
    ordered = [summary for summary in every if summary.kind == Kind.ORDERED]
    fullest = max(ordered, key=lambda summary: len(summary.rows))
    for file, _, rows, _ in ordered:
        if [level for level in fullest.rows if level in rows] != list(rows):
            raise ValueError(
                f"Column {quoted(name)} has the order {listing(fullest.rows, 4)} in "
                f"{quoted(fullest.file)}, but {listing(rows, 4)} in {quoted(file)}. Save the files "
                "with the same categories."
            )
    return list(fullest.rows)
