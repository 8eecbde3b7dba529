"""The kinds and levels of corruption that an ablation trains under."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.inputs.checks import as_numbers, quoted, suggestion


class Kind(NamedTuple):
    levels: tuple[float, ...]
    most: float
    title: str


KINDS = {
    "flip": Kind((0.05, 0.1, 0.2), 1, "labels flipped"),
    "outliers": Kind((0.01, 0.05, 0.1), 1, "outliers added"),
    "clump": Kind((0.01, 0.05, 0.1), 1, "outliers added in one clump"),
    "imbalance": Kind((0.5, 0.8, 0.95), 1, "rare-class rows dropped"),
    "noise": Kind((0.5, 1, 2), 100, "noise features added"),
}


class Condition(NamedTuple):
    corruption: str
    level: float

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Condition":
        return cls(row["corruption"], row["level"])

    @property
    def percent(self) -> str:
        return f"{100 * self.level:g}%"

    def __str__(self) -> str:
        return described([self])


CLEAN = Condition("none", 0.0)


def as_conditions(corruptions: Any) -> list[Condition]:
    """Parse "all", names, or a dict from name to levels. The clean condition comes first."""
    if isinstance(corruptions, str):
        corruptions = list(KINDS) if corruptions == "all" else [corruptions]
    if not isinstance(corruptions, Mapping):
        corruptions = dict.fromkeys(corruptions or ())
    conditions = [CLEAN]
    for name, given in corruptions.items():
        if name == CLEAN.corruption:
            continue
        if name not in KINDS:
            raise ValueError(f"Unknown corruption {quoted(name)}. {suggestion(str(name), KINDS)}")
        kind = KINDS[name]
        levels = np.unique(
            as_numbers(kind.levels if given is None else given, f"A level of {name}")
        )
        if not np.all((levels >= 0) & (levels <= kind.most)):
            raise ValueError(
                f"A level of {name} must be a share between 0 and {kind.most}, not {quoted(given)}."
            )
        conditions += [Condition(name, float(level)) for level in levels if level]
    return conditions


def described(conditions: list[Condition]) -> str:
    """Describe the conditions, as in "on clean rows and with 5% or 10% labels flipped"."""
    phrases = ["on clean rows"] * (CLEAN in conditions)
    for name, kind in KINDS.items():
        if levels := [each.percent for each in conditions if each.corruption == name]:
            phrases.append(f"with {in_words(levels, 'or')} {kind.title}")
    return in_words(phrases)


def in_words(items: list[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
