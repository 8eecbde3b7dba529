"""Weighted metrics of many fits at once. Each gives NaN where it is not defined."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.results import Fits
from geolr_jax.inputs.checks import quoted, suggestion
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.losses import Loss
from geolr_jax.probabilities import log_probabilities, log_probability, predicted
from geolr_jax.problems.rows import is_right
from geolr_jax.trees import take


@dataclass(frozen=True)
class Predictions:
    loss: Loss
    scores: np.ndarray  # (fits, rows), or with several classes (fits, rows, classes).
    labels: np.ndarray
    weight: np.ndarray
    of_folds: bool = False  # If True, the training rows may have lacked a class.
    targets: np.ndarray | None = None  # Soft ones, which count as a row for each class.

    @classmethod
    def of(cls, fits: Fits, rows: Dataset, of_folds: bool = False) -> "Predictions":
        offset = None if rows.offset is None else rows.offset.T
        scores = fits.on_features().decision_function(rows.features.values, offset=offset)
        return cls(fits.loss, scores, rows.labels, rows.weight[0], of_folds, rows.targets)

    def of_rows(self, rows: Any) -> "Predictions":
        labels, weight, targets = take((self.labels, self.weight, self.targets), (..., rows))
        return Predictions(self.loss, self.scores[:, rows], labels, weight, self.of_folds, targets)

    def truth(self, label: int) -> np.ndarray:
        """Each row's share of a class."""
        return self.labels == label if self.targets is None else self.targets[label]

    @property
    def present(self) -> np.ndarray:
        """The classes that have rows."""
        return (
            np.unique(self.labels) if self.targets is None else np.flatnonzero(self.targets.any(1))
        )

    @property
    def classes(self) -> int:
        return 2 if self.scores.ndim == 2 else self.scores.shape[-1]

    @cached_property
    def right(self) -> np.ndarray:
        return is_right(predicted(self.scores, self.classes), self.labels, self.targets)

    @cached_property
    def log_probabilities(self) -> np.ndarray:
        return log_probabilities(self.loss, self.scores, self.classes)

    @cached_property
    def surprise(self) -> np.ndarray:
        """The negative log of the probability predicted for each row's true class."""
        if self.loss.probability is None:
            return np.full(self.scores.shape[:2], np.nan)
        if self.targets is not None:
            return -np.vecdot(
                np.where(self.targets.T > 0, self.log_probabilities, 0), self.targets.T
            )
        if self.classes == 2:
            return -log_probability(self.loss, self.scores, 2 * self.labels - 1)
        return -self.log_probabilities[:, np.arange(self.labels.size), self.labels]

    def ranks(self, label: int) -> np.ndarray:
        """Return scores that rank the rows for a class; with two classes, for the positive one."""
        if self.classes == 2:
            return self.scores
        ranks = self.scores if self.loss.probability is None else self.log_probabilities
        return ranks[..., label]

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=1, weights=self.weight)


class Curve(NamedTuple):
    """One class against the rest, as the threshold falls past each different score.

    It starts where no row is called positive. Counts are sums of weights.
    """

    threshold: np.ndarray  # The rows at or above it are called positive.
    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, positive: np.ndarray, weight: np.ndarray) -> "Curve":
        levels, rank = np.unique(-scores, return_inverse=True)
        counts = (np.bincount(rank, weight * side).cumsum() for side in (positive, 1 - positive))
        return cls(np.append(np.inf, -levels), *(np.append(0, each) for each in counts))

    @property
    def recall(self) -> np.ndarray:
        return share(self.true_positives, self.true_positives[-1])

    @property
    def false_positive_rate(self) -> np.ndarray:
        return share(self.false_positives, self.false_positives[-1])

    @property
    def precision(self) -> np.ndarray:
        return share(self.true_positives, self.true_positives + self.false_positives)

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.recall, self.false_positive_rate))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall) @ self.precision[1:])


def share(part: np.ndarray, whole: Any) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return part / whole


def accuracy(p: Predictions) -> np.ndarray:
    return p.mean(p.right)


def balanced_accuracy(p: Predictions) -> np.ndarray:
    """The mean of the classes' own accuracies."""
    called = predicted(p.scores, p.classes)
    recalls = [np.average(called == k, axis=1, weights=p.weight * p.truth(k)) for k in p.present]
    return np.mean(recalls, axis=0)


def auc(p: Predictions) -> np.ndarray:
    """The chance that a row of a class outscores one of the rest, as a mean over classes."""
    if (present := p.present).size < 2:
        return np.full(len(p.scores), np.nan)
    areas = [
        [Curve.of(ranks, p.truth(label), p.weight).auc for ranks in p.ranks(label)]
        for label in (present[1:] if p.classes == 2 else present)
    ]
    return np.mean(areas, axis=0)


def log_loss(p: Predictions) -> np.ndarray:
    """Return the mean log-loss.

    A fold omits the classes that it never trained on, or every setting would score infinity.
    """
    if not p.of_folds or p.classes == 2:
        return p.mean(p.surprise)
    if p.targets is not None:
        seen = (p.targets * p.weight).T * ~np.isneginf(p.scores)
        total = np.sum(seen * np.where(seen > 0, p.log_probabilities, 0), axis=(1, 2))
        return share(-total, seen.sum(axis=(1, 2)))
    seen = ~np.isneginf(p.scores[:, np.arange(p.labels.size), p.labels])
    return share(np.where(seen, p.surprise, 0) @ p.weight, seen @ p.weight.astype(float))


def brier(p: Predictions) -> np.ndarray:
    """The squared error of P(positive), or its sum over several classes."""
    if (p.classes == 2 and p.targets is None) or p.loss.probability is None:
        return p.mean(np.expm1(-p.surprise) ** 2)
    truth = np.stack([1.0 * p.truth(label) for label in range(p.classes)], axis=-1)
    squares = (np.exp(p.log_probabilities) - truth) ** 2 + truth * (1 - truth)
    return p.mean(squares.sum(axis=-1)) / (2 if p.classes == 2 else 1)


class Metric(NamedTuple):
    measure: Callable[[Predictions], np.ndarray]
    title: str
    complement: str | None = None  # If higher is better, this is the title of 1 − the metric.
    pools: str = "rows"  # The metric is a mean over "rows" or "classes", or needs "ranks".

    @property
    def needs_probabilities(self) -> bool:
        return self.complement is None

    @property
    def cost_title(self) -> str:
        return self.complement or self.title

    def as_cost(self, values: np.ndarray) -> np.ndarray:
        """Convert the metric's values so that lower is better."""
        return 1 - values if self.complement else values


METRICS = {
    "accuracy": Metric(accuracy, "accuracy", "error rate"),
    "balanced_accuracy": Metric(
        balanced_accuracy, "balanced accuracy", "balanced error rate", "classes"
    ),
    "auc": Metric(auc, "AUC", "1 − AUC", "ranks"),
    "log_loss": Metric(log_loss, "log-loss"),
    "brier": Metric(brier, "Brier score"),
}


def default_costs(p: Predictions) -> tuple[str, np.ndarray]:
    """Return the title of the default metric as a cost, and each row's cost."""
    costs = 1.0 - p.right if p.loss.probability is None else p.surprise
    return as_metric(None, p.loss).cost_title, costs


def as_metric(name: str | None, loss: Loss) -> Metric:
    """Look up a metric. The default is log-loss, or accuracy for a loss without probabilities."""
    if name is None:
        name = "accuracy" if loss.probability is None else "log_loss"
    if name not in METRICS:
        raise ValueError(f"Unknown metric {quoted(name)}. {suggestion(str(name), METRICS)}")
    if METRICS[name].needs_probabilities and loss.probability is None:
        raise ValueError(f"The loss {str(loss)!r} gives no probabilities, so it has no {name}.")
    return METRICS[name]
