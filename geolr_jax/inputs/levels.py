"""Matches values to known levels or labels, across text, booleans, integers and floats."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from geolr_jax.inputs.checks import is_missing

UNKNOWN, AMBIGUOUS = -1, -2
TRUTHS = {"true": 1, "false": 0}
EXACT_INTEGERS = 2**53  # A float cannot tell larger neighbours apart.

_is_number = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?", re.ASCII).fullmatch
_is_bin = re.compile(r"[(\[][-+.\w]+, [-+.\w]+[)\]]").fullmatch


def places_among(values: Iterable[Any], levels: Sequence[Any]) -> np.ndarray:
    """Each value's index into the levels: UNKNOWN if none matches, AMBIGUOUS if several do.

    An equal level comes first. Otherwise 1, 1.0, True, "1" and "true" are one level. Two texts
    such as "01" and "1" are different codes, though the number 1 may be either.
    """
    equal = {level: place for place, level in enumerate(levels)}
    alike, rounded = defaultdict(list), defaultdict(list)
    for place, level in enumerate(levels):
        alike[meaning := _meaning(level)].append(place)
        if isinstance(meaning, Decimal) and abs(meaning) >= EXACT_INTEGERS:
            rounded[float(meaning)].append(place)

    def place_of(value: Any) -> int:
        if is_missing(value):
            return UNKNOWN
        if isinstance(value, float) and abs(value) >= EXACT_INTEGERS and value in rounded:
            places = rounded[value]
        elif value in equal:
            return equal[value]
        else:
            places = [at for at in alike.get(_meaning(value), ()) if _may_be(value, levels[at])]
        return AMBIGUOUS if places[1:] else places[0] if places else UNKNOWN

    return np.array(list(map(place_of, values)), int)


def _meaning(value: Any) -> Decimal | str:
    """The exact number that the value stands for, or else its normalised text."""
    if isinstance(value, Integral | np.bool):
        return Decimal(int(value))
    if isinstance(value, Real):
        # In float32, 0.1 is 0.10000000149. Its own shortest spelling is the one that was meant.
        number = float(value)
        single = abs(number) < 2**23 and float(np.float32(number)) == number
        return Decimal(str(np.float32(number) if single and number * 1024 % 1 else number))
    text = str(value).strip()
    if text.lower() in TRUTHS:
        return Decimal(TRUTHS[text.lower()])
    if _is_number(text.lower()):
        return Decimal(text)
    # pandas writes a bin's ends as floats once a value is missing, and a date with or without 0:00.
    text = re.sub(r"\.0(?=[,)\]])", "", text) if _is_bin(text) else str(value)
    return text.removesuffix(" 00:00:00")


def _may_be(value: Any, level: Any) -> bool:
    """Whether a value matches a level that has the same `_meaning`.

    Two numeric texts must also have the same digits, so "1.1" does not match "1.10".
    """
    if not all(isinstance(x, str) and _is_number(x.strip().lower()) for x in (value, level)):
        return True
    ours, theirs = (text.strip().lower().removesuffix(".0") for text in (value, level))
    return ours == theirs
