"""Several files, of one process or of many, as one set of columns with the same levels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.categories import counts_of
from geolr_jax.fitting.columns import Column
from geolr_jax.hosts import Hosts
from geolr_jax.matrices.stored import Stored, concatenated, pieces
from geolr_jax.tables import kinds
from geolr_jax.tables.cells import key
from geolr_jax.tables.picking import Part, Roles


class Summary(NamedTuple):
    """What other processes need to know of a file's column."""

    levels: Any  # None for numbers.
    counts: Any
    is_empty: bool

    @classmethod
    def of(cls, column: Column) -> Summary:
        if not column.is_coded:
            return cls(None, None, bool(column.missing.all()))
        counts = counts_of(column.values, len(column.order))
        return cls(column.order, counts, not counts.any())


def merged(parts: list[Part], hosts: Hosts) -> tuple[Roles, dict[str, Column]]:
    """This process's rows, under the names of the first file of all."""
    if len(parts) == 1 and not hosts.many:
        return parts[0].roles, parts[0].columns
    own = [(p.file, p.roles, {n: Summary.of(c) for n, c in p.columns.items()}) for p in parts]
    files = [
        (file, Roles(*roles), {name: Summary(*summary) for name, summary in found.items()})
        for each in hosts.gathered(own)
        for file, roles, found in each
    ]
    if not files:
        raise ValueError("There is no file to read.")
    (first, roles, names), columns = files[0], {}
    for file, _, theirs in files:
        for name in set(map(key, names)) ^ set(map(key, theirs)):
            raise ValueError(
                f"Only one of {first!r} and {file!r} has the column {name!r}. Name the features "
                "that all files have."
            )
    stored = any(isinstance(c.values, Stored) for part in parts for c in part.columns.values())
    for name in names:
        filled = [(file, found[_own(name, found)]) for file, _, found in files]
        filled = [(file, summary) for file, summary in filled if not summary.is_empty]
        sources = [part.columns.pop(_own(name, part.columns)) for part in parts]
        columns[name] = _joined(name, sources, filled, stored)
    return roles, columns


def _own(name: str, names: Any) -> str:
    return name if name in names else next(each for each in names if key(each) == key(name))


def _joined(name: str, sources: list[Column], filled: list[Any], stored: bool) -> Column:
    by_kind = {summary.levels is not None: file for file, summary in filled}
    if len(by_kind) > 1:
        raise ValueError(
            f"Column {name!r} holds numbers in {by_kind[False]!r}, but text in {by_kind[True]!r}. "
            "If it is a category, name it in --categorical."
        )
    is_text, levels = True in by_kind, []
    if is_text:
        spellings = [level for _, summary in filled for level in summary.levels]
        levels = kinds.levels_among(spellings, np.concatenate([s.counts for _, s in filled]), ())
    nothing = np.array([-1], np.int32) if is_text else np.array([np.nan])

    def runs() -> Iterator[np.ndarray]:
        yield nothing[:0]
        for source in sources:
            places = kinds.places_of(source.order, levels)
            for _, values in pieces(source.values):
                if source.is_coded != is_text:  # Then it is empty.
                    yield nothing.repeat(values.size)
                else:
                    yield places[values] if is_text else values

    return Column(f"column {name!r}", concatenated(runs(), stored), is_text, levels, is_text)
