"""How a file is written, as far as the user says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geolr_jax.inputs.checks import quoted
from geolr_jax.tables import cells
from geolr_jax.tables.cells import key

type Names = str | Sequence[str]


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@dataclass(frozen=True)
class Dialect:
    """What is found from the file, unless it is given."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    na: Names = ()  # Further marks of a missing value.
    verbatim: Names = ()  # Columns in which every spelling is a level of its own.
    ignore_case: Names = ()  # Columns in which letter case never tells levels apart.
    zero_based: bool | None = None  # Of a LIBSVM file that is scored.

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {quoted(self.decimal)}.")
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"The separator must be one character, not {quoted(self.separator)}.")
        for name in filter(self.is_verbatim, listed(self.ignore_case)):
            raise ValueError(f"Name {quoted(name)} in --verbatim or in --ignore-case, not both.")

    def require_suited(self, kind: str) -> None:
        unused = ["separator", "decimal", "header", "encoding", "ignore_case"] * (kind != "text")
        unused += ["na", "verbatim"] if kind == "libsvm" else ["zero_based"]
        for name in unused:
            if getattr(self, name) not in (None, (), []):
                option = name.replace("_", "-")
                raise ValueError(f"--{option} does not apply to a file of the kind {kind}.")

    @cached_property
    def marks(self) -> list[str]:
        """The user's own, of a missing value."""
        return list(map(key, listed(self.na)))

    @property
    def missing(self) -> list[str]:
        """All marks of a missing number."""
        return [*cells.MISSING, *self.marks]

    def without_marks(self, numbers: np.ndarray) -> np.ndarray:
        """The mark −999 also stands for −999.0."""
        marks = [float(mark) for mark in self.marks if re.fullmatch(r"-?\d+\.?\d*", mark)]
        return np.where(np.isin(numbers, marks), np.nan, numbers) if marks else numbers

    def is_verbatim(self, column: str) -> bool:
        return key(column) in map(key, listed(self.verbatim))

    def ignores_case(self, column: str) -> bool:
        return key(column) in map(key, listed(self.ignore_case))
