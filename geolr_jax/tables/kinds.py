"""What a column means: a number, a category, or something that is no feature."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from geolr_jax.fitting.categories import FEW_LEVELS
from geolr_jax.fitting.columns import Column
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


def spellings_of(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different texts, trimmed, and each row's place among them."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(numbers.__getitem__, texts), np.int32, len(texts))
    trimmed = (text.strip() for text in numbers)
    return [
        text[1:-1] if text[1:] and text[0] == text[-1] == '"' else text for text in trimmed
    ], codes


def coded(name: str, texts: np.ndarray, missing: Sequence[str]) -> Column:
    """Spellings of one level become the commonest, and levels are sorted without regard to case."""
    spellings, codes = spellings_of(texts)
    keys, rarest_first = (
        list(map(key, spellings)),
        np.argsort(-np.bincount(codes), kind="stable")[::-1],
    )
    commonest = {keys[at]: spellings[at] for at in rarest_first.tolist()}
    place = {level: at for at, level in enumerate(sorted(commonest.keys() - set(missing)))}
    codes = np.array([place.get(level, -1) for level in keys], np.int32)[codes]
    return Column(f"column {name!r}", codes, True, [commonest[level] for level in place], True)


def declared(column: Column) -> Column:
    """A category of numbers is read as numbers, unless that would merge codes like 1 and 01."""
    if not all(re.fullmatch(r"-?\d{1,15}(?:\.\d+)?", level) for level in column.order):
        return column
    numbers = np.array([*column.order, "nan"], float)
    if len(set(numbers[:-1])) < len({level.removesuffix(".0") for level in column.order}):
        return column
    return Column(column.title, numbers[column.values], is_categorical=True)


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
