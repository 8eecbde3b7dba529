"""How well predictions match labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.inference import metrics
from geolr_jax.inference.metrics import Curve, Predictions, share
from geolr_jax.inputs.checks import listing
from geolr_jax.inputs.options import require_count
from geolr_jax.inputs.tabular import Page, Paged
from geolr_jax.losses import Loss
from geolr_jax.probabilities import log_probabilities, predicted, threshold_at

SUMMARY: tuple[str, ...] = ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "auc")
SUMMARY += ("average_precision", "log_loss", "brier", "calibration_error")


class Calibration(NamedTuple):
    """The predicted and observed frequencies of a class, in bins of about equal weight."""

    predicted: np.ndarray
    observed: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Paged):
    """How well predictions match labels.

    With two classes a measure is of the positive one, and with more a mean over those present.
    What is not defined is NaN.
    """

    classes: np.ndarray
    _rows: Predictions  # These come from one fit, and every row has positive weight.
    _cutoff: Any = 0.0  # This may also hold a cutoff for each row.

    @property
    def loss(self) -> Loss:
        return self._rows.loss

    @property
    def judged(self) -> list[Any]:
        """The labels that the measures are of."""
        return self.classes[self._judged].tolist()

    @cached_property
    def confusion(self) -> np.ndarray:
        """Summed weights: a row for each true class, and a column for each prediction."""
        rows, count = self._rows, self.classes.size
        called = predicted(rows.scores[0], count, self._cutoff)
        if rows.targets is not None:
            return np.array([np.bincount(called, rows.weight * own, count) for own in rows.targets])
        cells = count * rows.labels.astype(int) + called
        return np.bincount(cells, rows.weight, count**2).reshape(count, count)

    @cached_property
    def by_class(self) -> dict[str, np.ndarray]:
        counts = self.confusion
        right, true, called = np.diag(counts), counts.sum(axis=1), counts.sum(axis=0)
        return {
            "precision": share(right, called),
            "recall": share(right, true),
            "f1": share(2 * right, true + called),
        }

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.confusion.sum())

    @property
    def balanced_accuracy(self) -> float:
        return float(np.nanmean(self.by_class["recall"]))

    @property
    def precision(self) -> float:
        return self._of_classes("precision")

    @property
    def recall(self) -> float:
        return self._of_classes("recall")

    @property
    def f1(self) -> float:
        return self._of_classes("f1")

    @property
    def auc(self) -> float:
        return float(np.mean([self._curve(k).auc for k in self._judged]))

    @property
    def average_precision(self) -> float:
        return float(np.mean([self._curve(k).average_precision for k in self._judged]))

    @property
    def log_loss(self) -> float:
        return float(metrics.log_loss(self._rows)[0])

    @property
    def brier(self) -> float:
        return float(metrics.brier(self._rows)[0])

    @property
    def calibration_error(self) -> float:
        """The mean distance of the observed share from the predicted, over ten bins."""
        if self._rows.loss.probability is None:
            return np.nan
        tables = (self.calibration(label) for label in self.judged)
        return float(np.mean([np.average(abs(p - seen), weights=w) for p, seen, w in tables]))

    def curve(self, label: Any = None) -> Curve:
        """The ROC and precision-recall curves. Thresholds are probabilities, if there are any."""
        curve, loss = self._curve(self._place(label)), self._rows.loss
        if loss.probability is None:
            return curve
        levels = curve.threshold[1:]
        logs = log_probabilities(loss, levels, 2)[:, 1] if self.classes.size == 2 else levels
        return curve._replace(threshold=np.append(np.inf, np.exp(logs)))

    def calibration(self, label: Any = None, bins: int = 10) -> Calibration:
        require_count("bins", bins, 1)
        place, weight = self._place(label), self._rows.weight
        chance = np.exp(self._rows.log_probabilities[0, :, place])
        edges = np.quantile(
            chance, np.arange(1, bins) / bins, weights=weight, method="inverted_cdf"
        )
        totals, *sums = (
            np.bincount(np.searchsorted(edges, chance), weight * each)
            for each in (1.0, chance, self._rows.truth(place))
        )
        used = totals > 0
        return Calibration(sums[0][used] / totals[used], sums[1][used] / totals[used], totals[used])

    def to_dict(self) -> dict[str, Any]:
        """One row."""
        return {name: [getattr(self, name)] for name in SUMMARY}

    def _page(self) -> Page:
        labels = self.classes.tolist()
        counts = {
            f"called {label!r}": [
                f"{count:,.6g}" if count % 1 else f"{count:,.0f}" for count in column
            ]
            for label, column in zip(labels, self.confusion.T, strict=True)
        }
        scope = "Means over classes."
        if np.ndim(self._cutoff):
            scope = (
                f"The positive label is {labels[1]!r}. Each fold's threshold is from the others."
            )
        elif len(labels) == 2:
            threshold = threshold_at(self.loss, self._cutoff)
            scope = f"The positive label is {labels[1]!r}, and the threshold {threshold:.4g}."
        measures = [f"{name} {v:.4g}" for name, (v,) in self.to_dict().items() if not np.isnan(v)]
        table = {"true class": labels} | counts | self.by_class
        return Page(
            [f"{self._rows.labels.size:,} predictions. {scope}"], table, [", ".join(measures)]
        )

    @property
    def _judged(self) -> list[int]:
        return [1] if self.classes.size == 2 else np.flatnonzero(self.confusion.sum(1)).tolist()

    def _of_classes(self, name: str) -> float:
        """Return the positive class's measure, or with more classes the mean over those present.

        In that mean, a class that is never predicted has precision 0.
        """
        values = self.by_class[name][self._judged]
        return float(values[0] if self.classes.size == 2 else np.nan_to_num(values).mean())

    def _place(self, label: Any) -> int:
        labels = self.classes.tolist()
        allowed = labels[1:] if len(labels) == 2 else labels
        if label is None and len(allowed) == 1:
            return 1
        if label not in allowed:
            raise ValueError(f"Name the class, as one of {listing(allowed)}.")
        return labels.index(label)

    def _curve(self, place: int) -> Curve:
        return Curve.of(self._rows.ranks(place)[0], self._rows.truth(place), self._rows.weight)
