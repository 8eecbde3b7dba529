"""Checks on users' numbers, and the phrases that error messages share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np

from geolr_jax.operators.containers import on_host

LARGEST_VALUE = np.float64(1e140)  # Sums of squares must not overflow.
LONGEST_QUOTE = 80  # Characters.


def quoted(value: Any) -> str:
    """The user's value as a message shows it: on one short line, however large it is."""
    if isinstance(value, int) and abs(value) >= 10**LONGEST_QUOTE:
        return f"a number of over {LONGEST_QUOTE} digits"
    text = repr(value[: LONGEST_QUOTE + 1] if isinstance(value, str | list | tuple) else value)
    text = re.sub(r"\n\s*", " ", text)
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}…"


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    known = list(known)
    if close := get_close_matches(word[: 10 * LONGEST_QUOTE], known, n=1):
        return f"Did you mean {quoted(close[0])}?"
    return f"Choose from: {listing(known)}."


def require_choice(name: str, value: Any, known: Iterable[str]) -> None:
    if not (isinstance(value, str) and value in known):
        raise ValueError(f"Unknown {name}={quoted(value)}. {suggestion(str(value), known)}")


def listing(items: Iterable[Any], most: int = 12) -> str:
    shown = [quoted(item) for item in islice(items, most + 1)]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))


def distinct_names(names: Iterable[str]) -> list[str]:
    """The names, with its position appended to each one that repeats an earlier name."""
    distinct: list[str] = []
    for place, name in enumerate(names, start=1):
        distinct.append(f"{name} ({place})" if name in distinct else name)
    return distinct


def distinct_values(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct values, which need not be sortable, and each value's index among them."""
    if values.dtype.kind in "biuf":
        found, places = np.unique(values, return_inverse=True)
        return found.tolist(), places
    listed = values.tolist()
    place = {value: at for at, value in enumerate(dict.fromkeys(listed))}
    return list(place), np.fromiter(map(place.__getitem__, listed), int, len(listed))


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN or pandas' NA. For the last two, `value == value` is not True."""
    return value is None or str(value == value) != "True"


def require_rows(name: str, shape: tuple[int, ...], n: int) -> None:
    if shape != (n,):
        found = f"length {shape[0]}" if shape else "no length"
        found += " on its last axis" * (shape == (1,))
        raise ValueError(f"X has {n} rows, but {name} has {found}.")


def as_numbers(values: Any, name: str) -> np.ndarray:
    array = on_host(values)
    try:
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numeric.") from None


def as_offset(offset: Any, n: int, classes: int, stacked: bool) -> np.ndarray | None:
    """The checked offset, shaped like scores: rows on the last axis, after any batch axis."""
    if offset is None:
        return None
    values, shape = as_numbers(offset, "offset").astype(float), (n,) + (classes,) * (classes > 2)
    values = values if values.ndim else np.full(shape, values)
    if shape not in (values.shape, values.shape[stacked:]):
        each = "row and class" if classes > 2 else "row"
        raise ValueError(
            f"offset must have the shape {shape}, one value for each {each}, not {values.shape}."
        )
    if not np.all(np.abs(values) <= LARGEST_VALUE):
        raise ValueError(f"offset must be finite, at most {LARGEST_VALUE:g} in size.")
    return values.swapaxes(-1, -2) if classes > 2 else values


def as_nonnegative(values: Any, name: str, dimensions: int) -> np.ndarray:
    array = as_numbers(values, name)
    if array.ndim > dimensions:
        hint = " For a batch of fits, call fit_many." * (array.ndim == 1 or name == "sample_weight")
        raise ValueError(f"{name} has too many dimensions: its shape is {array.shape}.{hint}")
    if array.size == 0:
        raise ValueError(f"{name} is empty.")
    if not (array.min() >= 0 and array.max() <= LARGEST_VALUE):
        place = np.unravel_index(np.argmin((array >= 0) & (array <= LARGEST_VALUE)), array.shape)
        label = f"{name}[{', '.join(map(str, place))}]" if place else name
        rule = "not be negative" if array[place] < 0 else f"be finite, at most {LARGEST_VALUE:g}"
        raise ValueError(f"{name} must {rule}, but {label} is {array[place]}.")
    return array
