"""Means over folds, paired differences, and which loss wins where."""

__lazy_modules__ = ["scipy.special"]

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from geolr_jax.fitting.results import count_statuses
from geolr_jax.inference.metrics import METRICS
from geolr_jax.studies.ablation.conditions import Condition, described, in_words
from geolr_jax.studies.folds import Fold, independent_folds, mean_and_error

RISK = 0.05
LABELS = ("loss", "penalty", "corruption", "level")
AVERAGED = (*METRICS, "angle", "norm", "nonzeros")

# These are one result row's records, one for each seed and fold.
type Trials = list[dict[str, Any]]


class Overlap(NamedTuple):
    """How much the folds of all seeds overlap, which widens the intervals."""

    independent: float
    distinct: int
    tested: float  # Rows per fold.
    trained: float

    @classmethod
    def of(cls, folds: list[Fold], trained: float) -> "Overlap":
        distinct = len({fold.test.tobytes() for fold in folds})
        tested = float(np.mean([fold.test.size for fold in folds]))
        return cls(independent_folds(folds), distinct, tested, trained)

    def interval(self, differences: np.ndarray, risk: float = RISK) -> tuple[float, float, float]:
        """The mean and its bounds, by the corrected resampled t-test of Nadeau and Bengio."""
        mean = differences.mean()
        if self.distinct < 2 or not np.isfinite(mean):
            return mean, np.nan, np.nan
        spread = differences.std(ddof=1)
        if spread < 1e-12 < abs(mean):  # A test fold cannot resolve less than one row.
            spread = 1 / self.tested
        error = spread * np.sqrt(1 / self.distinct + self.tested / self.trained)
        margin = stdtrit(self.distinct - 1, 1 - risk / 2) * error
        return mean, mean - margin, mean + margin


def _values(trials: Trials, name: str) -> np.ndarray:
    return np.array([trial[name] for trial in trials], float)


def number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def summary(trials: Trials, baseline: Trials | None, overlap: Overlap) -> dict[str, Any]:
    row = {name: trials[0][name] for name in LABELS}
    for name in AVERAGED:
        estimate = mean_and_error(_values(trials, name), overlap.independent)
        row[name], row[f"{name}_se"] = map(number, estimate)
    for name in METRICS:
        bounds = np.nan, np.nan, np.nan
        if baseline is not None and baseline is not trials:
            bounds = overlap.interval(_values(trials, name) - _values(baseline, name))
        keys = (f"{name}_diff{end}" for end in ("", "_low", "_high"))
        row |= dict(zip(keys, map(number, bounds), strict=True))
    row |= {name: number(np.median(_values(trials, name))) for name in ("strength", "width")}
    statuses = count_statuses([trial["status"] for trial in trials])
    return row | {"seconds": float(_values(trials, "seconds").mean()), "statuses": statuses}


def verdict(cells: list[Trials], metric: str, overlap: Overlap) -> dict[str, list[str]]:
    """Split the losses into best and worse, under one condition.

    A loss is worse if, with every penalty, it is significantly behind the best loss and penalty.
    """
    costs = [(t[0]["loss"], METRICS[metric].as_cost(_values(t, metric))) for t in cells]
    costs = [(loss, cost) for loss, cost in costs if np.isfinite(cost).all()]
    costs.sort(key=lambda cell: cell[1].mean())
    losses = list(dict.fromkeys(trials[0]["loss"] for trials in cells))
    losses = [loss for loss in losses if loss in dict(costs)]
    # This is Bonferroni's correction over all pairs of losses.
    risk = RISK / max(1, len(losses) * (len(losses) - 1) / 2)
    close = {loss for loss, cost in costs if not overlap.interval(cost - costs[0][1], risk)[1] > 0}
    return {
        "best": [loss for loss in losses if loss in close],
        "worse": [loss for loss in losses if loss not in close],
    }


def finding(verdicts: list[dict[str, Any]], metric: str) -> str:
    """A sentence for each different verdict."""

    def outcome(verdict: dict[str, Any]) -> tuple[Any, ...]:
        return len(verdict["best"]), verdict["best"], verdict["worse"]

    opening, sentences = f"By {METRICS[metric].title}, ", list[str]()
    for (count, best, worse), alike in groupby(sorted(verdicts, key=outcome), outcome):
        where = described([Condition.of(verdict) for verdict in alike])
        if count == 1 and worse:
            sentences.append(f"{best[0]} wins {where}.")
        elif count > 1:
            verb = "do" if len(worse) > 1 else "does"
            behind = f", but {in_words(worse)} {verb} worse" if worse else ""
            article = "The" if sentences else "the"
            sentences.append(f"{article} data cannot tell {in_words(best)} apart {where}{behind}.")
    return opening + (" ".join(sentences) or "there are no two losses to compare.")
