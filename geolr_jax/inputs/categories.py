"""A categorical column's levels, and each row's level as a number."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from geolr_jax.inputs.checks import distinct_values, is_missing, listing, quoted
from geolr_jax.inputs.columns import Column
from geolr_jax.inputs.levels import AMBIGUOUS, places_among
from geolr_jax.operators.stored import pieces, rewritten

FEW_LEVELS = 20  # A text column with at most this many values is always taken for a category.


def levels_of(column: Column, used: np.ndarray, declared: bool) -> tuple[Any, ...]:
    """The levels that occur in the `used` rows, in their declared order or else sorted."""
    if column.is_coded:
        return tuple(compress(column.order, counts_of(column.values, len(column.order), used)))
    found = set().union(*(x[used[rows]].tolist() for rows, x in pieces(column.values)))
    found = {level for level in found if not is_missing(level)}
    if column.is_text and not (declared or column.is_categorical):
        _require_category(column, found)
    return in_order(found, column.order)


def counts_of(codes: Any, levels: int, used: Any = True) -> np.ndarray:
    """How often each level occurs in the `used` rows. The code −1 marks a missing value."""
    used = np.broadcast_to(used, codes.size)
    counts = [np.bincount(x[used[rows]] + 1, minlength=1 + levels) for rows, x in pieces(codes)]
    return np.sum(counts, axis=0)[1:]


def in_order(found: set[Any], order: Sequence[Any]) -> tuple[Any, ...]:
    if order:
        return tuple(level for level in order if level in found)
    return tuple(sorted(found, key=lambda level: (isinstance(level, str), level)))


def coded(column: Column, levels: tuple[Any, ...], may_be_unseen: Any) -> Column:
    """The column as indices into `levels`.

    An unseen level becomes the first one in the rows that `may_be_unseen` marks, and is an error in
    the others.
    """
    if column.is_coded and tuple(column.order) == levels:
        return column
    may_be_unseen = np.broadcast_to(may_be_unseen, column.values.size)

    def codes(rows: slice, cells: np.ndarray) -> np.ndarray:
        values, at = ([*column.order, None], cells) if column.is_coded else distinct_values(cells)
        places, gaps = places_among(values, levels), np.array(list(map(is_missing, values)), bool)
        unseen, ambiguous = ((places < 0) & ~gaps)[at], (places == AMBIGUOUS)[at]
        if (refused := ambiguous | unseen & ~may_be_unseen[rows]).any():
            value = values[at[row := refused.argmax()]]
            raise ValueError(
                f"X's {column.title} has the level {quoted(value)} in row {rows.start + row}, "
                f"which {_remedy(value, levels, ambiguous[row])}"
            )
        return np.where(gaps, -1, places.clip(0)).astype(np.int32)[at]

    return Column(column.title, rewritten(column.values, codes), True, levels, True)


def codes_of(
    column: Column, levels: tuple[Any, ...], may_be_unseen: Any, fill: Any = None
) -> np.ndarray:
    """Each row's index into `levels`. A missing value gets the index of `fill`."""
    codes = coded(column, levels, may_be_unseen).values
    if fill is None and (codes < 0).any():
        raise ValueError(
            f"X has a missing value in {column.title}, row {codes.argmin()}. Drop or replace such "
            "values, or fit with impute=True."
        )
    return np.where(codes < 0, 0 if fill is None else levels.index(fill), codes)


def _remedy(unseen: Any, levels: tuple[Any, ...], is_ambiguous: bool) -> str:
    if is_ambiguous:
        return f"could be several of {listing(levels)}. Give the column the type that it had."
    for level in levels:
        if str(level).casefold().split() == str(unseen).casefold().split():
            return f"the fit has not seen. Spell it as the fit does, {quoted(level)}."
    return (
        f"the fit has not seen. It knows {listing(levels)}. Pass unseen='reference' to treat new "
        f"levels as {quoted(levels[0])}."
    )


def level_name(level: Any) -> str:
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _require_category(column: Column, found: set[Any]) -> None:
    if len(found) <= FEW_LEVELS:
        return
    remedy = "If it is a category, name it in categorical=."
    words = {level for level in found if not _is_number(level)}
    if len(words) < len(found) / 2:
        strays = ((row, x) for row, x in enumerate(column.values.tolist()) if x in words)
        row, word = next(strays, (None, None))
        stray = f", and {quoted(word)} in row {row}" if words else ""
        raise ValueError(f"X's {column.title} holds numbers as text{stray}. Convert it. {remedy}")
    if len(found) > column.values.size / 2:
        raise ValueError(
            f"X's {column.title} has {len(found)} different texts in {column.values.size} rows, "
            f"like an identifier or free text. Drop it. {remedy}"
        )


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return "_" not in str(value)  # Python reads 18_24 as 1824.
