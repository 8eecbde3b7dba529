"""What a column means: a number, a category, or something that is no feature."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from geolr_jax.fitting.categories import FEW_LEVELS, counts_of
from geolr_jax.fitting.columns import Column
from geolr_jax.matrices.stored import rewritten
from geolr_jax.tables import cells
from geolr_jax.tables.cells import key

MOST_LEVELS = 100_000
NAMES_A_DATE = re.compile(
    r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|dob)(?:$|[\W_]))|[a-z]Date|_at$"
)
PROSE = 5  # Words in a cell, on average.
NAMES_A_ROW = re.compile(
    r"(?i:(?:.*[\W_])?(?:id\d*|uuid|key)\W*|.*[\W_]n[or]\.?|index|row|__index.*|unnamed: \d+"
    r"|(?:customer|client|user|patient|person|subject|member|order|account).?(?:id|no|number))"
    r"|.*[a-z]I[dD]"
)


class Speller:
    """Numbers the different texts of a column, in the order in which they come."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = defaultdict(count().__next__)

    def __len__(self) -> int:
        return len(self._numbers)

    def codes(self, texts: np.ndarray) -> np.ndarray:
        return np.fromiter(map(self._numbers.__getitem__, texts), np.int32, len(texts))

    @property
    def spellings(self) -> list[str]:
        trimmed = (text.strip() for text in self._numbers)
        return [text[1:-1] if text[1:] and text[0] == text[-1] == '"' else text for text in trimmed]


def coded(name: str, spellings: list[str], codes: Any, missing: Sequence[str]) -> Column:
    levels = levels_among(spellings, counts_of(codes, len(spellings)), missing)
    places = places_of(spellings, levels)
    return Column(f"column {name!r}", rewritten(codes, lambda _, x: places[x]), True, levels, True)


def levels_among(spellings: list[str], counts: np.ndarray, missing: Sequence[str]) -> list[str]:
    """Spellings of one level become the commonest, and levels are sorted without regard to case."""
    totals = Counter[str]()
    for spelling, rows in zip(spellings, counts.tolist(), strict=True):
        totals[spelling] += rows
    commonest = {key(spelling): spelling for spelling, _ in reversed(totals.most_common())}
    return [commonest[level] for level in sorted(commonest.keys() - set(missing))]


def places_of(spellings: Sequence[str], levels: list[str]) -> np.ndarray:
    """Each one's among the levels, or −1. A further −1 keeps a missing code missing."""
    place = {key(level): at for at, level in enumerate(levels)}
    return np.array([*(place.get(key(spelling), -1) for spelling in spellings), -1], np.int32)


def declared(column: Column) -> Column:
    """A category of numbers is read as numbers, unless that would merge codes like 1 and 01."""
    if not all(re.fullmatch(r"-?\d{1,15}(?:\.\d+)?", level) for level in column.order):
        return column
    numbers = np.array([*column.order, "nan"], float)
    if len(set(numbers[:-1])) < len({level.removesuffix(".0") for level in column.order}):
        return column
    return Column(
        column.title, rewritten(column.values, lambda _, x: numbers[x]), is_categorical=True
    )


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
    return 2 * sum(bool(holds(column.order[code])) for code in some) > len(some)


def first_row(column: Column, holds: Callable[[str], object]) -> int | None:
    marked = np.array([*map(bool, map(holds, column.order)), False])[column.values]
    return int(marked.argmax()) if marked.any() else None


def unfit(name: str, column: Column) -> str:
    """Why it is no feature, if it is not."""
    rows = np.count_nonzero(~column.missing)
    if not rows:
        return "empty"
    if not column.is_coded:
        return _unfit_numbers(name, column.values[~column.missing])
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
    counts_rows = (
        values.size > FEW_LEVELS and not 1800 < values[0] < 2100 and np.all(np.diff(values) == 1)
    )
    if counts_rows or (
        NAMES_A_ROW.fullmatch(name) and np.unique(values).size > min(FEW_LEVELS, values.size - 1)
    ):
        return "an identifier"
    values = values // 1e6 if values.min() > 1e13 else values  # With a time of day.
    if not 19_000_101 <= values.min() <= values.max() <= 21_001_231:
        return ""
    month, day = values // 100 % 100, values % 100
    return "a date" * bool(np.all((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)))
