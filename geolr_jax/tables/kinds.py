"""What a column means: a number, a category, or something that is no feature."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.inputs.categories import FEW_LEVELS
from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.columns import Column
from geolr_jax.operators.stored import pieces, rewritten
from geolr_jax.tables import cells

HEAD = 2**18  # Values, by which a column is judged if they are not all at hand.
MOST_LEVELS = 100_000
NAMES_A_DATE = re.compile(
    r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|dob)(?:$|[\W_]))|[a-z]Date|_at$"
)
PROSE = 5  # Words in a cell, on average.
NAMES_A_ROW = re.compile(
    r"(?i:(?:.*[\W_])?(?:id\d*|uuid|key)\W*|.*[\W_]n[or]\.?|index|__index.*|unnamed: \d+"
    r"|row(?:.?(?:names?|num|number))?"
    r"|(?:customer|client|user|patient|person|subject|member|order|account).?(?:id|no|number))"
    r"|.*[a-z]I[dD]"
)


class Kind(StrEnum):
    """What a file holds in a column. Where files differ, the earliest of these prevails."""

    DATE = "a date"
    OTHER = "neither numbers nor text"
    ORDERED = "an ordered category"
    CATEGORY = "a category"
    TEXT = "typed text"
    SPELT = "the cells of a text file"
    INTEGERS = "integers too long for a float"
    NUMBER = "numbers"

    @property
    def is_coded(self) -> bool:
        return self not in (Kind.DATE, Kind.OTHER, Kind.NUMBER)


class Field(NamedTuple):
    column: Column
    kind: Kind
    doubt: str = ""  # Why it cannot be used until an option settles it.


def recoded(column: Column, values: Sequence[Any], order: Iterable[Any]) -> Column:
    """With these values in place of its levels, in that order. None is a missing one."""
    levels = [level for level in dict.fromkeys(order) if level is not None]
    place = {level: at for at, level in enumerate(levels)}
    places = np.array([*(place.get(value, -1) for value in values), -1], np.int32)
    return column._replace(values=rewritten(column.values, lambda _, x: places[x]), order=levels)


def coded(field: Field) -> Field:
    """Numbers as codes, so that they can join another file's levels."""
    if (column := field.column).is_coded:
        return field
    found = np.unique(np.concatenate([np.unique(x) for _, x in pieces(column.values)]))
    found = found[~np.isnan(found)]
    codes = rewritten(
        column.values, lambda _, x: np.where(np.isnan(x), -1, found.searchsorted(x)).astype("i4")
    )
    levels = [int(x) if x.is_integer() else x for x in found.tolist()]
    return Field(Column(column.title, codes, False, levels, True), Kind.INTEGERS)


def declared(field: Field) -> Column:
    """As a category. Cells of numbers become numbers, unless that would merge codes like 1, 01."""
    column = field.column._replace(is_categorical=True)
    if field.kind is not Kind.SPELT or not all(
        re.fullmatch(r"-?\d{1,15}(?:\.\d+)?|-?\d{1,300}", str(level)) for level in column.order
    ):
        return column
    numbers = [float(x) if "." in str(x) else int(x) for x in column.order]
    if len(set(numbers)) < len({str(level).removesuffix(".0") for level in column.order}):
        return column
    return recoded(column, numbers, sorted(numbers))


def stray_row(column: Column) -> int | None:
    """In text that is mostly numbers, by its cells or by its many levels: one that is not."""
    some = column.order[:: 1 + len(column.order) // 500]
    many = 2 * sum(bool(cells.is_quantity(level)) for level in some) > len(some) > FEW_LEVELS
    if mostly(column, cells.is_date):
        return None
    if many or mostly(column, cells.is_number) or mostly(column, cells.has_unit):
        return first_row(column, lambda cell: not cells.is_number(cell))
    return None


def mostly(column: Column, holds: Callable[[str], object]) -> bool:
    """Of its cells that are not missing, judged by a few."""
    codes = column.values[column.values >= 0]
    some = codes[:: 1 + codes.size // 500].tolist()
    return 2 * sum(bool(holds(str(column.order[code]))) for code in some) > len(some)


def first_row(column: Column, holds: Callable[[str], object]) -> int | None:
    marked = np.array([*map(bool, map(holds, column.order)), False])[column.values]
    return int(marked.argmax()) if marked.any() else None


def unfit(name: str, column: Column, kind: Kind) -> str:
    """Why it is no feature, if it is not."""
    rows = np.count_nonzero(~column.missing)
    if not rows:
        return "empty"
    if kind in (Kind.DATE, Kind.OTHER):
        return kind.value
    if kind in (Kind.NUMBER, Kind.INTEGERS):
        known = column.of_rows(~column.missing)
        cause = _unfit_numbers(name, known.numbers())
        if kind is Kind.INTEGERS and not cause:  # Their differences keep the last digits.
            differences = [level - column.order[0] for level in column.order]
            return _unfit_numbers(name, known._replace(order=differences).numbers())
        return cause
    if kind is Kind.SPELT:
        return _unfit_text(name, column, rows)
    if kind is not Kind.TEXT or len(column.order) <= FEW_LEVELS:
        return ""
    cause = _unfit_text(name, column, rows)
    if mostly(column, cells.is_number) and not (cause and mostly(column, str.isdecimal)):
        raise ValueError(
            f"Column {quoted(name)} holds numbers as text. Save them as numbers, or name the "
            "column in --categorical or --drop."
        )
    return cause


def _unfit_text(name: str, column: Column, rows: Any) -> str:
    if mostly(column, cells.is_date):
        return "a date"
    if len(column.order) <= FEW_LEVELS and (len(column.order) < rows or rows < 8):
        return ""
    if mostly(column, lambda cell: len(cell.split()) >= PROSE):
        return "free text"
    return "an identifier" * bool(2 * len(column.order) > rows or NAMES_A_ROW.fullmatch(name))


def _unfit_numbers(name: str, values: np.ndarray) -> str:
    if NAMES_A_DATE.search(name) and values.min() > 10_000:  # As spreadsheets and clocks count.
        return "a date"
    if np.any(values[:100] % 1) or np.any(values % 1):
        return ""
    if _counts_rows(values) or (
        NAMES_A_ROW.fullmatch(name) and np.unique(values).size > min(FEW_LEVELS, values.size - 1)
    ):
        return "an identifier"
    values = values // 1e6 if values.min() > 1e13 else values  # With a time of day.
    if not 19_000_101 <= values.min() <= values.max() <= 21_001_231:
        return ""
    month, day = values // 100 % 100, values % 100
    return "a date" * bool(np.all((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)))


def _counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers rise in every row, and mostly by 1. A measurement has ties or leaps."""
    steps = np.diff(values)
    if values.size <= FEW_LEVELS or 1800 < values[0] < 2100 or steps.min() < 1:
        return False
    share = np.mean(steps == 1)
    return share == 1 or (share > 0.5 if 0 <= values[0] <= 10 else share > 0.9 and steps.size > 99)
