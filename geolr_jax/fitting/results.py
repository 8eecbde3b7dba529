"""Fitted planes, in the user's units and labels. They hold no rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.encoding import Encoding
from geolr_jax.fitting.features import is_sparse
from geolr_jax.fitting.findings import Separation, named
from geolr_jax.fitting.inputs import as_offset
from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss
from geolr_jax.solvers.status import Status

COMMON = ("classes", "encoding")  # To all members of a batch.


@dataclass(frozen=True, eq=False, repr=False)
class _Planes:
    """What one fit and a batch share. In a batch, its axes lead every array and every result."""

    coef: np.ndarray  # (d,), or with more than two classes (classes, d).
    intercept: Any
    objective: Any
    status: Any
    steps: Any
    scale: np.ndarray  # The length that counted as 1 in each column, for distances and penalties.
    l1: Any
    l2: Any
    loss: MarginLoss
    classes: np.ndarray  # Of two, the negative and then the positive.
    encoding: Encoding
    _constant: np.ndarray
    _has_loose: Any  # Some weight has no penalty.
    _collinear: Any  # Each a `Deferred`, or None.
    _separation: Any

    @property
    def plane(self) -> Plane:
        return Plane(self.coef, self.intercept)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.encoding.names

    @property
    def local(self) -> bool:
        """Whether an optimum is only known to be local, as the problem is not convex."""
        return not self.loss.convex or (self.loss.unit_normal and not self.loss.linear)

    def decision_function(
        self, X: Any, *, offset: Any = None, unseen: str | None = None
    ) -> np.ndarray:
        """The score w·x + b of each row; with more than two classes, a column for each.

        A table's columns are matched by name. A batch also takes an X for each member. `offset`
        is added to the scores, and `unseen` overrides the fit's rule for new categories. Every
        other prediction takes the same arguments.
        """
        stacked = np.ndim(self.objective) == 1
        features = self.encoding.features(X, stacked, unseen)
        offset = as_offset(offset, features.values.shape[-2], self.classes.size, stacked)
        if not np.isfinite(products := self._products(features.values)).all():
            features.require_usable()
        scores = products + np.expand_dims(self.intercept, -1) + (0 if offset is None else offset)
        return scores.swapaxes(-1, -2) if self.classes.size > 2 else scores

    def signed_distance(self, X: Any, **how: Any) -> np.ndarray:
        """Each row's distance from the plane, in the features' own units."""
        length = np.linalg.norm(self.coef, axis=-1)
        length = length[..., None, :] if self.classes.size > 2 else length[..., None]
        return self.decision_function(X, **how) / np.where(length > 0, length, 1)

    def predict(self, X: Any, **how: Any) -> np.ndarray:
        return self.classes[predicted(self.decision_function(X, **how), self.classes.size)]

    def predict_proba(self, X: Any, **how: Any) -> np.ndarray:
        """One column per class, in the order of `classes`."""
        return np.exp(self.predict_log_proba(X, **how))

    def predict_log_proba(self, X: Any, **how: Any) -> np.ndarray:
        if self.loss.probability is None:
            raise ValueError(
                f"The loss {str(self.loss)!r} gives no probabilities. "
                "Use decision_function or signed_distance."
            )
        scores = self.decision_function(X, **how)
        if self.classes.size == 2:
            return log_probability(self.loss, scores[..., None], np.array([-1, 1]))
        return _normalized(scores if self.loss.softmax else log_probability(self.loss, scores, 1))

    def _products(self, X: Any) -> np.ndarray:
        """Shaped like `intercept`, and then one for each row."""
        with np.errstate(all="ignore"):
            if X.ndim == 3:
                products = self.coef.reshape(len(self.coef), -1, X.shape[-1]) @ X.swapaxes(1, 2)
                return products if self.classes.size > 2 else products[:, 0]
            planes = self.coef.reshape(-1, X.shape[-1])
            products = (X @ planes.T).T if is_sparse(X) else planes @ X.T
            return products.reshape(*self.coef.shape[:-1], -1)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(_Planes):
    """One fitted model. Columns are given by name, or else by position."""

    @property
    def separation(self) -> Separation | None:
        """Why no finite optimum exists, or None."""
        return self._separation and self._separation()

    @property
    def collinear(self) -> tuple[Any, ...]:
        """Columns that depend linearly on each other, where no L2 penalty settles their weights."""
        return named(self._collinear(), self.feature_names) if self._collinear else ()

    @property
    def constant(self) -> tuple[Any, ...]:
        """Columns that the intercept makes redundant, or that are all 0."""
        return named(self._constant, self.feature_names)

    def __repr__(self) -> str:
        coef, intercept = (
            " ".join(
                np.array2string(np.asarray(x), precision=4, threshold=12, separator=", ").split()
            )
            for x in self.plane
        )
        local = " (a local optimum)" * (self.local and self.status == Status.CONVERGED)
        return (
            f"{type(self).__name__}(loss={str(self.loss)!r}, status={self.status.value!r}{local}, "
            f"objective={self.objective:.8g}, coef={coef}, intercept={intercept})"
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

    def on_features(self) -> "Fits":
        """The same planes, for an X that is already encoded."""
        return replace(self, encoding=Encoding(self.feature_names, self.coef.shape[-1]))

    def _gather(self, chosen: np.ndarray) -> Any:
        place = np.unravel_index(chosen, self.objective.shape)
        parts = {
            name: part if name in COMMON else jax.tree.map(lambda leaf: leaf[place], part)
            for name, part in vars(self).items()
        }
        if chosen.ndim:
            return Fits(**parts)
        parts["status"] = Status(parts["status"])
        return Fit(**parts)

    def __repr__(self) -> str:
        counts = describe(count_statuses(self.status))
        return f"Fits(loss={str(self.loss)!r}, shape={self.objective.shape}, {counts})"


def predicted(scores: np.ndarray, classes: int) -> np.ndarray:
    return scores.argmax(axis=-1) if classes > 2 else (scores > 0).astype(int)


def _normalized(logs: np.ndarray) -> np.ndarray:
    """Log-softmax, with all the digits of a probability near 1."""
    logs = logs - logs.max(axis=-1, keepdims=True)
    others = np.exp(logs)
    np.put_along_axis(others, logs.argmax(axis=-1)[..., None], 0, axis=-1)
    return logs - np.log1p(others.sum(axis=-1, keepdims=True))


def log_probability(loss: MarginLoss, scores: np.ndarray, signs: Any) -> np.ndarray:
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
