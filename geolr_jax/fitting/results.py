"""Fitted planes, in the user's units and labels. They hold no rows."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.inputs import as_features
from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss
from geolr_jax.solvers.status import Status


class FitWarning(UserWarning):
    """A fit ended with a status other than "converged"."""


ADVICE = {
    Status.SEPARATED: "the classes can be separated, so no finite plane is optimal. Set l2 > 0",
    Status.UNBOUNDED: "the objective is lowest at infinity. Try a penalty, or a narrower loss",
    Status.MAX_STEPS: "the steps ran out before the optimum. Raise max_steps",
    Status.STALLED: "no step lowers the objective. Check that the loss is smooth and finite, "
    "or lower the learning rate",
    Status.ONE_CLASS: "only one class has positive weight",
}

_COMMON = ("classes", "feature_names")


@dataclass(frozen=True, eq=False, repr=False)
class _Planes:
    """What one fit and a batch share. In a batch, its axes lead every array and every result."""

    coef: np.ndarray
    intercept: Any
    objective: Any
    status: Any
    steps: Any
    scale: np.ndarray  # The length that counted as 1 in each column, for distances and penalties.
    l1: Any
    l2: Any
    loss: MarginLoss
    classes: np.ndarray  # Negative, then positive.
    feature_names: tuple[str, ...] | None

    @property
    def plane(self) -> Plane:
        return Plane(self.coef, self.intercept)

    def decision_function(self, X: Any) -> np.ndarray:
        """The score w·x + b of each row. A table's columns are matched by name.

        A batch also takes an X for each member.
        """
        features = as_features(X, names=self.feature_names, stacked=self.coef.ndim == 2)
        found, expected = features.values.shape[-1], self.coef.shape[-1]
        if found != expected:
            raise ValueError(f"X has {found} columns, but the fit has {expected}.")
        with np.errstate(all="ignore"):
            X = features.values
            products = self.coef @ X.T if X.ndim == 2 else (X @ self.coef[..., None])[..., 0]
        if not np.isfinite(products).all():
            features.require_usable()
        return products + np.expand_dims(self.intercept, -1)

    def signed_distance(self, X: Any) -> np.ndarray:
        """Each row's distance from the plane, in the columns' own units."""
        length = np.linalg.norm(self.coef, axis=-1, keepdims=True)
        return self.decision_function(X) / np.where(length > 0, length, 1)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[(self.decision_function(X) > 0).astype(int)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column per class, in the order of `classes`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        if self.loss.probability is None:
            raise ValueError(
                f"The loss {str(self.loss)!r} gives no probabilities. "
                "Use decision_function or signed_distance."
            )
        scores = self.decision_function(X)[..., None]
        return log_probability(self.loss, scores, np.array([-1, 1]))


@dataclass(frozen=True, eq=False, repr=False)
class Fit(_Planes):
    """One fitted plane."""

    def __repr__(self) -> str:
        coef = np.array2string(self.coef, precision=4, threshold=12, separator=", ")
        return (
            f"{type(self).__name__}(loss={str(self.loss)!r}, status={self.status.value!r}, "
            f"objective={self.objective:.8g}, coef={coef}, intercept={self.intercept:.6g})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Fits(_Planes):
    """A batch of fitted planes. Index it like an array; a single member is a `Fit`."""

    def __len__(self) -> int:
        return len(self.objective)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        shape = self.objective.shape
        chosen = np.arange(self.objective.size).reshape(shape)[index]
        return self._gather(chosen)

    def reshape(self, *shape: int) -> "Fits":
        return self._gather(np.arange(self.objective.size).reshape(shape))

    def _gather(self, chosen: np.ndarray) -> Any:
        place = np.unravel_index(chosen, self.objective.shape)
        parts = {
            name: part if name in _COMMON else jax.tree.map(lambda leaf: leaf[place], part)
            for name, part in vars(self).items()
        }
        if chosen.ndim:
            return Fits(**parts)
        parts["status"] = Status(parts["status"])
        return Fit(**parts)

    def __repr__(self) -> str:
        counts = describe(count_statuses(self.status))
        return f"Fits(loss={str(self.loss)!r}, shape={self.objective.shape}, {counts})"


def log_probability(loss: MarginLoss, scores: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The log probability of the class with that sign."""
    with jax.enable_x64(True), np.errstate(divide="ignore"):
        if loss.log_probability is not None:
            return np.array(loss.log_probability(jax.device_put(signs * scores)))
        assert loss.probability is not None
        positive = np.asarray(loss.probability(jax.device_put(scores)))
        return np.where(signs > 0, np.log(positive), np.log1p(-positive))


def count_statuses(status: Any) -> dict[str, int]:
    names, counts = np.unique(status, return_counts=True)
    return dict(zip(names.tolist(), counts.tolist(), strict=True))


def describe(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def warn_about(status: Any) -> None:
    """Warn the caller of a public function, once, of every status that needs attention."""
    counts = count_statuses(status)
    advice = [f"{name}: {ADVICE[Status(name)]}." for name in counts if name in ADVICE]
    if advice:
        lead = f"Of {np.size(status)} fits, {describe(counts)}." if np.ndim(status) else "Status"
        warnings.warn(" ".join([lead, *advice]), FitWarning, stacklevel=3)
