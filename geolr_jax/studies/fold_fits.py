"""Each fold learns its own encoding: imputed values, centres of products and reference levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geolr_jax.fitting.results import Fits
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.labels import rows_by_id
from geolr_jax.studies.folds import Fold


@dataclass(frozen=True)
class Refits:
    """The folds' encodings. Most give the same X, and folds that share one are solved together."""

    data: Dataset
    encodings: list[Encoding]

    @classmethod
    def of(cls, data: Dataset, folds: list[Fold]) -> "Refits":
        if data.source is None:
            return cls(data, [data.encoding] * len(folds))
        masks = (fold.counts(data.labels.size) for fold in folds)
        return cls(data, list(map(data.encoding_within, masks)))

    def and_all_rows(self) -> "Refits":
        return replace(self, encodings=[*self.encodings, self.data.encoding])

    @property
    def groups(self) -> list[np.ndarray]:
        """The numbers of the folds that share an X."""
        found: dict[Any, list[int]] = {}
        for number, encoding in enumerate(self.encodings):
            found.setdefault(self._effect(encoding), []).append(number)
        return list(map(np.array, found.values()))

    @property
    def places(self) -> np.ndarray:
        """The position of each fold in results that are ordered by group."""
        return np.concatenate(self.groups).argsort()

    def __iter__(self) -> Iterator[tuple[np.ndarray, Dataset]]:
        """Yield each group with its dataset, encoded on demand so that only one copy exists."""
        for group in self.groups:
            encoding = self.encodings[group[0]]
            is_common = self._effect(encoding) == self._effect(self.data.encoding)
            yield group, self.data if is_common else self.data.encoded_by(encoding)

    def labelled(self, fits: Fits) -> Fits:
        """Attach each fold's encoding to fits of shape (folds, settings)."""
        fits = replace(fits, encoding=self.data.encoding)
        if all(encoding == fits.encoding for encoding in self.encodings):
            return fits
        encodings = np.broadcast_to(np.array(self.encodings)[:, None], fits.objective.shape)
        return FoldFits(**vars(fits), encodings=encodings)

    def _effect(self, encoding: Encoding) -> Any:
        """Return a key that is equal for encodings that give the same X."""
        if (source := self.data.source) is None:
            return None
        fills = [encoding.fills[at] for at in source.with_gaps] if encoding.fills else []
        return *fills, *sorted(encoding.centers.items()), encoding.unused


@dataclass(frozen=True, eq=False, repr=False)
class FoldFits(Fits):
    """Fits with the same features, each of which predicts by its own fold's encoding."""

    encodings: np.ndarray

    def decision_function(self, X: Any, **how: Any) -> np.ndarray:
        if np.ndim(X) > 2 or np.ndim(how.get("offset", 0)) > 1 + (self.classes.size > 2):
            raise ValueError("The fits of folds take one X, and one offset, for all of them.")
        members, parts = zip(*by_encoding(self.reshape(-1)), strict=True)
        scores = np.concatenate([part.decision_function(X, **how) for part in parts])
        return scores[np.concatenate(members).argsort()].reshape(
            *self.objective.shape, *scores.shape[1:]
        )

    def _gather(self, chosen: np.ndarray) -> Any:
        fits, encodings = super()._gather(chosen), self.encodings.flat[chosen]
        if len(set(map(id, np.ravel(encodings)))) == 1:
            return replace(fits, encoding=np.ravel(encodings)[0])
        return FoldFits(**vars(fits), encodings=encodings)


def by_encoding(fits: Fits) -> Iterator[tuple[np.ndarray, Fits]]:
    """Yield the indices and fits of each set of members of a flat batch that share an encoding."""
    ids = list(map(id, fits.encodings)) if isinstance(fits, FoldFits) else [0] * len(fits)
    for members in rows_by_id(np.unique(ids, return_inverse=True)[1]):
        yield members, fits[members]
