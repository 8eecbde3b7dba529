"""A batch whose members have names: one fit for each group of rows, or for each target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.fitting.results import Fit, Fits
from geolr_jax.inputs.checks import listing, quoted
from geolr_jax.inputs.indexes import index_of, require_aligned
from geolr_jax.inputs.labels import as_groups, rows_by_id
from geolr_jax.inputs.levels import places_among
from geolr_jax.inputs.tabular import text_table


@dataclass(frozen=True, eq=False, repr=False)
class NamedFits(Fits):
    """A fit for each group or target. Given `groups=`, a prediction uses each row's own."""

    names: np.ndarray

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        is_list = np.ndim(part.objective) == 1
        return NamedFits(**vars(part), names=self.names[index]) if is_list else part

    def named(self, name: Any) -> Fit:
        return self[self._members([name])[0]]

    def decision_function(self, X: Any, *, groups: Any = None, **how: Any) -> np.ndarray:
        if groups is None:
            return super().decision_function(X, **how)
        require_aligned(index_of(X), groups=groups)
        features, offset = self._read(X, stacked=False, **how)
        features.require_usable()
        names, ids = as_groups(groups, "groups", features.values.shape[0])
        scores = np.zeros((ids.size, *self.intercept.shape[1:]))
        for member, rows in zip(self._members(names), rows_by_id(ids), strict=False):
            scores[rows] = features.values[rows] @ self.coef[member].T + self.intercept[member]
        return scores + np.transpose(offset)

    def signed_distance(self, X: Any, *, groups: Any = None, **how: Any) -> np.ndarray:
        if groups is None:
            return super().signed_distance(X, **how)
        scores = self.decision_function(X, groups=groups, **how)
        names, ids = as_groups(groups, "groups", len(scores))
        return scores / self._length[self._members(names)][ids]

    def _members(self, names: Any) -> list[int]:
        dated = self.names.dtype.kind in "mM"  # Times compare alike only in one unit.
        names = np.asarray(names, self.names.dtype if dated else None).tolist()
        members = places_among(names, known := self.names.tolist())
        if (members < 0).any():
            name = names[members.argmin()]
            raise ValueError(f"There is no fit named {quoted(name)}, only {listing(known)}.")
        return members.tolist()

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.names} | super().to_dict()

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{text_table({'name': self.names} | self.overview())}"
