"""A categorical column's levels, and each row's level as a number."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from geolr_jax.fitting.columns import Column
from geolr_jax.fitting.inputs import is_missing, listing
from geolr_jax.matrices.stored import pieces

FEW_LEVELS = 20  # Text with no more than these is taken for a category without question.


def levels_of(column: Column, used: np.ndarray, declared: bool) -> tuple[Any, ...]:
    """Those of the rows in use, in their declared order or else sorted."""
    if column.is_coded:
        return tuple(compress(column.order, counts_of(column.values, len(column.order), used)))
    found = set().union(*(x[used[rows]].tolist() for rows, x in pieces(column.values)))
    found = {level for level in found if not is_missing(level)}
    if column.is_text and not (declared or column.is_categorical):
        _require_category(column, found)
    return in_order(found, column.order)


def counts_of(codes: Any, levels: int, used: Any = True) -> np.ndarray:
    """Of each level, among those rows. A code of −1 is none."""
    used = np.broadcast_to(used, codes.size)
    counts = [np.bincount(x[used[rows]] + 1, minlength=1 + levels) for rows, x in pieces(codes)]
    return np.sum(counts, axis=0)[1:]


def in_order(found: set[Any], order: Sequence[Any]) -> tuple[Any, ...]:
    if order:
        return tuple(level for level in order if level in found)
    return tuple(sorted(found, key=lambda level: (isinstance(level, str), level)))


def codes_of(
    column: Column, levels: tuple[Any, ...], may_be_unseen: Any, fill: Any = None
) -> np.ndarray:
    """A row that may have an unseen level, and does, gets the first. A missing one gets `fill`."""
    code = {level: index for index, level in enumerate(levels)}
    values = [*column.order, None] if column.is_coded else column.values.tolist()
    codes = np.array([code.get(value, -1) for value in values], int)
    codes = codes[column.values] if column.is_coded else codes
    may_be_unseen = np.broadcast_to(may_be_unseen, codes.shape)
    for row in np.flatnonzero(codes < 0):
        if is_missing(value := values[column.values[row] if column.is_coded else row]):
            if fill is None:
                raise ValueError(
                    f"X has a missing value in {column.title}, row {row}. Drop or replace such "
                    "values, or fit with impute=True."
                )
            codes[row] = code[fill]
        elif not may_be_unseen[row]:
            raise ValueError(
                f"X's {column.title} has the level {value!r} in row {row}, which the fit "
                f"has not seen. {_remedy(value, levels)}"
            )
    return codes.clip(0)


def _remedy(unseen: Any, levels: tuple[Any, ...]) -> str:
    for level in levels:
        if str(level).casefold().split() == str(unseen).casefold().split():
            return f"Spell it as the fit does, {level!r}."
    return (
        f"It knows {listing(levels)}. Pass unseen='reference' to treat new levels as {levels[0]!r}."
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
        stray = f", and {word!r} in row {row}" if words else ""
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
    return True
