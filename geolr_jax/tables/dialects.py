"""How a file is written, as far as the user says."""

from collections.abc import Sequence
from dataclasses import dataclass

from geolr_jax.tables import cells
from geolr_jax.tables.cells import key


@dataclass(frozen=True)
class Dialect:
    """What is found from the file, unless it is given."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    na: Sequence[str] = ()  # Further marks of a missing value.

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"The separator must be one character, not {self.separator!r}.")

    def require_suited(self, kind: str) -> None:
        unused = ("separator", "decimal", "header", "encoding") * (kind != "text")
        for name in unused + ("na",) * (kind == "libsvm"):
            if getattr(self, name) not in (None, (), []):
                raise ValueError(f"--{name} does not apply to a file of the kind {kind}.")

    @property
    def missing(self) -> list[str]:
        return [*cells.MISSING, *map(key, [self.na] if isinstance(self.na, str) else self.na)]
