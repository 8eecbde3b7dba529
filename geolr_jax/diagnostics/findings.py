"""Diagnoses of a fit's problem, in the user's column names. Each is computed on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.geometry import Plane
from geolr_jax.inputs.checks import listing, quoted

REMEDIES = "Set firth=True, l2 > 0 or l1 > 0, bound those weights, or drop or merge those columns"


@dataclass(frozen=True, eq=False)
class Separation:
    """The proof that no finite optimum exists.

    Attributes:
        kind: "complete" if a plane splits all rows, or "quasi" if some must lie on it.
        columns: Those whose weights diverge, by name or else by position.
        direction: Shaped like `coef`, of length 1. With `intercept`, it gives no row a negative
            margin and some a positive one, so adding it to any plane lowers the loss.
        references: Reference levels that are the cause. Such a level has no weight, so those of
            all the other levels diverge together.
    """

    kind: str
    columns: tuple[Any, ...]
    direction: np.ndarray
    intercept: Any
    references: tuple[str, ...] = ()

    @classmethod
    def along(cls, way: Plane, complete: bool, names: tuple[str, ...] | None) -> "Separation":
        length = np.linalg.norm(way.w) or 1.0
        columns = named(np.atleast_2d(way.w).any(axis=0), names)
        return cls("complete" if complete else "quasi", columns, way.w / length, way.b / length)

    @property
    def plane(self) -> Plane:
        return Plane(self.direction, self.intercept)

    def __str__(self) -> str:
        kind = "complete" if self.kind == "complete" else "quasi-complete"
        what = f"the weights of columns {listing(self.columns)} diverge"
        if len(self.columns) == 1:
            sign = "" if self.direction.ndim > 1 else "+" if self.direction.sum() > 0 else "−"
            what = f"the weight of column {quoted(self.columns[0])} diverges to {sign}infinity"
        if self.references:
            what = f"the rows of the reference level {listing(self.references)} stand apart: {what}"
        return f"{kind} separation: {what}, so no finite plane is optimal. {REMEDIES}"


def named(chosen: np.ndarray, names: tuple[str, ...] | None) -> tuple[Any, ...]:
    return tuple(names[index] if names else index for index in np.flatnonzero(chosen).tolist())


class Deferred:
    """A lazy diagnosis. It holds the rows until it is first called or pickled."""

    def __init__(self, find: Callable[[], Any]) -> None:
        self._find: Callable[[], Any] | None = find
        self._found = None

    @classmethod
    def of(cls, found: Any) -> "Deferred":
        return cls(lambda: found)

    def __call__(self) -> Any:
        if self._find is not None:
            self._found, self._find = self._find(), None
        return self._found

    def __getstate__(self) -> dict[str, Any]:
        self()
        return vars(self)
