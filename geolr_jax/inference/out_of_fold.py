"""Predictions for rows by fits that did not train on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.inputs.tabular import Tabular, text_table
from geolr_jax.losses import Loss
from geolr_jax.probabilities import log_probabilities, predicted


@dataclass(frozen=True, eq=False, repr=False)
class OutOfFold(Tabular):
    """In the order of the rows. Repeated folds add a leading axis."""

    score: np.ndarray  # As from `decision_function`. NaN for a row that has none.
    loss: Loss
    classes: np.ndarray

    @property
    def scored(self) -> np.ndarray:
        missing = np.isnan(self.score)
        return ~(missing.any(axis=-1) if self.classes.size > 2 else missing)

    @property
    def prediction(self) -> np.ndarray:
        """None for a row without a score."""
        labels = self.classes[predicted(self.score, self.classes.size)]
        unscored = np.array(None)
        return labels if self.scored.all() else np.where(self.scored, labels, unscored)

    @property
    def probability(self) -> np.ndarray:
        """As from `predict_proba`."""
        return np.exp(log_probabilities(self.loss, self.score, self.classes.size))

    def to_dict(self) -> dict[str, Any]:
        shape = self.scored.shape
        places = zip(("repeat", "row")[-len(shape) :], np.indices(shape), strict=True)
        columns = dict(places) | {"prediction": self.prediction}
        if self.classes.size == 2:
            columns["score"] = self.score
        else:
            columns |= self._by_class("score", self.score)
        if self.loss.probability is not None:
            columns |= self._by_class("probability", self.probability)
        return {name: column.ravel() for name, column in columns.items()}

    def _by_class(self, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        return {f"{name} ({label})": values[..., k] for k, label in enumerate(self.classes)}

    def __repr__(self) -> str:
        return text_table(self.to_dict(), most=10)
