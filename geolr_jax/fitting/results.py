"""Fitted planes, in the user's units and labels. They hold no rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from geolr_jax import trees
from geolr_jax.diagnostics.findings import Separation, named
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Recipe
from geolr_jax.inputs.checks import as_offset, listing, quoted
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.indexes import index_of, require_aligned
from geolr_jax.inputs.tabular import Tabular
from geolr_jax.losses import Loss
from geolr_jax.operators.placements import Hardware
from geolr_jax.probabilities import log_probabilities, predicted, score_at, threshold_at
from geolr_jax.solvers.status import Status
from geolr_jax.trees import take

# The fields that all members of a batch share.
COMMON = ("classes", "encoding", "recipe", "device", "_hardware")


@dataclass(frozen=True, eq=False, repr=False)
class _Planes:
    """The fields and methods of both `Fit` and `Fits`. A batch's axes lead every array."""

    coef: np.ndarray  # (d,), or with more than two classes (classes, d).
    intercept: Any
    objective: Any
    status: Any
    steps: Any
    scale: np.ndarray  # The length that counted as 1 in each column, for distances and penalties.
    l1: Any
    l2: Any
    loss: Loss
    classes: np.ndarray  # With two classes, the negative one comes first.
    encoding: Encoding
    recipe: Recipe
    device: str  # A description of where it ran, such as "cpu".
    _hardware: Hardware
    _constant: np.ndarray
    _collapsed: np.ndarray  # For each plane.
    _has_loose: Any  # Some weight has no penalty.
    _collinear: Any  # This and `_separation` hold a `Deferred` or None for each member.
    _separation: Any
    cutoff = 0.0

    @property
    def plane(self) -> Plane:
        return Plane(self.coef, self.intercept)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.encoding.names

    @property
    def nonzeros(self) -> Any:
        """How many weights are not 0."""
        return np.count_nonzero(self.coef.reshape(*np.shape(self.objective), -1), axis=-1)

    @property
    def terms(self) -> list[str]:
        """A name for each weight of one fit, in the order of `coef.ravel()`."""
        names = self.feature_names or self.encoding.column_names
        return [f"{name}{plane}" for plane in self._plane_names for name in names]

    @property
    def intercept_terms(self) -> list[str]:
        return [f"intercept{plane}" for plane in self._plane_names]

    @property
    def _plane_names(self) -> list[str]:
        return [f" ({label})" for label in self.classes] if self.classes.size > 2 else [""]

    @property
    def local(self) -> bool:
        """Whether an optimum is only known to be local, as the problem is not convex."""
        on_sphere = self.loss.unit_normal and not self.loss.linear
        return not self.loss.convex or on_sphere or self.recipe.firth

    def decision_function(
        self, X: Any, *, offset: Any = None, unseen: str | None = None
    ) -> np.ndarray:
        """The score w·x + b of each row; with more than two classes, a column for each.

        A table's columns are matched by name. A batch also takes an X for each member. `offset`
        is added to the scores, and a fit that had one needs it. `unseen` overrides the fit's rule
        for new categories. Every other prediction takes the same arguments.
        """
        features, offset = self._read(X, np.ndim(self.objective) == 1, offset, unseen)
        if not np.isfinite(products := self._products(features.values)).all():
            features.require_usable()
        scores = products + np.expand_dims(self.intercept, -1) + offset
        return scores.swapaxes(-1, -2) if self.classes.size > 2 else scores

    def signed_distance(self, X: Any, **how: Any) -> np.ndarray:
        """Each row's distance from the plane, in the features' own units."""
        length = np.expand_dims(self._length, -2 if self.classes.size > 2 else -1)
        return self.decision_function(X, **how) / length

    def predict(self, X: Any, **how: Any) -> np.ndarray:
        scores = self.decision_function(X, **how)
        return self.classes[predicted(scores, self.classes.size, self.cutoff)]

    def predict_proba(self, X: Any, **how: Any) -> np.ndarray:
        """One column per class, in the order of `classes`."""
        return np.exp(self.predict_log_proba(X, **how))

    def predict_log_proba(self, X: Any, **how: Any) -> np.ndarray:
        return log_probabilities(self.loss, self.decision_function(X, **how), self.classes.size)

    def on_features(self) -> Self:
        """The same planes, for an X that is already encoded."""
        return replace(self, encoding=Encoding(self.feature_names, self.coef.shape[-1]))

    @property
    def _length(self) -> np.ndarray:
        length = np.linalg.norm(self.coef, axis=-1)
        return np.where(length > 0, length, 1)

    def _read(
        self, X: Any, stacked: bool, offset: Any = None, unseen: str | None = None
    ) -> tuple[Features, Any]:
        self.recipe.require_offset(offset)
        require_aligned(index_of(X), offset=offset)
        features = self.encoding.features(X, stacked, unseen)
        offset = as_offset(offset, features.values.shape[-2], self.classes.size, stacked)
        return features, 0 if offset is None else offset

    def _products(self, X: Any) -> np.ndarray:
        """X times the weights, with the axes of `intercept` and then an axis of rows."""
        with np.errstate(all="ignore"):
            if X.ndim == 3:
                products = (X @ self.coef.reshape(len(self.coef), -1, X.shape[-1]).mT).mT
                return products if self.classes.size > 2 else products[:, 0]
            planes = self.coef.reshape(-1, X.shape[-1])
            products = planes @ X.T if isinstance(X, np.ndarray) else (X @ planes.T).T
            return products.reshape(*self.coef.shape[:-1], -1)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(_Planes):
    """One fitted model. Columns are given by name, or else by position."""

    cutoff: float = field(default=0.0, kw_only=True)  # A higher score is predicted positive.
    target: str | None = field(default=None, kw_only=True)  # The labels' column, in a file.
    na: tuple[str, ...] = field(default=(), kw_only=True)  # That file's own missing marks.

    @property
    def threshold(self) -> float | None:
        """The probability at the cutoff, or for a loss that gives none the cutoff itself."""
        return None if self.classes.size > 2 else threshold_at(self.loss, self.cutoff)

    def with_threshold(self, threshold: float) -> Self:
        """The same fit, which predicts the positive class above this `threshold`."""
        self.require_two_classes()
        if not isinstance(threshold, Real) or np.isnan(threshold := float(threshold)):
            raise ValueError(f"A threshold is a number, not {quoted(threshold)}.")
        if self.loss.probability is None:
            return replace(self, cutoff=threshold)
        if not 0 < threshold < 1:
            raise ValueError(f"The threshold must be between 0 and 1, not {threshold}.")
        return replace(self, cutoff=score_at(self.loss, threshold))

    def require_two_classes(self) -> None:
        if self.classes.size > 2:
            raise ValueError(f"A threshold needs two classes, but the fit has {self.classes.size}.")

    @property
    def separation(self) -> Separation | None:
        """Why no finite optimum exists, or None."""
        found = self._separation and self._separation()
        return found and replace(found, references=self.encoding.references_along(found.direction))

    @property
    def collinear(self) -> tuple[Any, ...]:
        """Columns that depend linearly on each other, where no L2 penalty settles their weights."""
        return named(self._collinear(), self.feature_names) if self._collinear else ()

    @property
    def collapsed(self) -> tuple[Any, ...]:
        """Classes whose one-vs-rest plane has given them up: it says "never this class"."""
        return tuple(self.classes[np.flatnonzero(self._collapsed)].tolist())

    @property
    def constant(self) -> tuple[Any, ...]:
        """Columns that the intercept makes redundant, or that are all 0."""
        unused = np.isin(np.arange(self._constant.size), self.encoding.unused)
        return named(self._constant & ~unused, self.feature_names)

    def __repr__(self) -> str:
        coef, intercept = (
            " ".join(
                np.array2string(np.asarray(x), precision=4, threshold=12, separator=", ").split()
            )
            for x in self.plane
        )
        local = " (a local optimum)" * (self.local and self.status == Status.CONVERGED)
        extras = ", firth=True" * self.recipe.firth
        extras += f", collapsed=({listing(self.collapsed)})" if self.collapsed else ""
        extras += f", threshold={self.threshold:.4g}" if self.cutoff else ""
        return (
            f"{type(self).__name__}(loss={str(self.loss)!r}, status={self.status.value!r}{local}, "
            f"objective={self.objective:.8g}, coef={coef}, intercept={intercept}{extras})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Calibrated(Fit):
    """A fit's plane, rescaled and shifted so that its scores are log-odds on held-out rows."""

    original: Fit  # The uncalibrated fit, whose objective, status and settings this one repeats.


@dataclass(frozen=True, eq=False, repr=False)
class Fits(_Planes, Tabular):
    """A batch of fitted planes. Index it like an array; a single member is a `Fit`."""

    @staticmethod
    def concatenate(parts: Sequence["Fits"]) -> "Fits":
        """Join batches from the same call along their first axis."""
        each = [{k: v for k, v in vars(part).items() if k not in COMMON} for part in parts]
        return replace(parts[0], **trees.joined(each))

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

    def lacks_a_plane(self, whole: _Planes) -> np.ndarray:
        """For each member, whether it lacks a plane for some class that `whole` has one for."""
        lost = ~np.isfinite(self.intercept) & np.isfinite(whole.intercept)
        return lost.reshape(*self.objective.shape, -1).any(axis=-1)

    def settings(self) -> dict[str, np.ndarray]:
        """Each member's strengths, and those of the loss's parameters that are single numbers."""
        params = {f"params[{index}]": param for index, param in enumerate(self.loss.params)}
        settings = {"l1": self.l1, "l2": self.l2} | params
        return {name: v.ravel() for name, v in settings.items() if v.size == self.objective.size}

    def overview(self) -> dict[str, np.ndarray]:
        """The settings that vary, and how each member ended."""
        varying = {name: values for name, values in self.settings().items() if np.ptp(values)}
        names = "nonzeros", "objective", "status"
        return varying | {name: getattr(self, name).ravel() for name in names}

    def to_dict(self) -> dict[str, Any]:
        """A row for each member, with the last batch axis running fastest."""
        size = self.objective.size
        names = self.intercept_terms + [f"coef[{term}]" for term in self.terms]
        values = np.hstack([self.intercept.reshape(size, -1), self.coef.reshape(size, -1)])
        ending = self.settings() | self.overview() | {"steps": self.steps.ravel()}
        return ending | dict(zip(names, values.T, strict=True))

    def _gather(self, chosen: np.ndarray) -> Any:
        place = np.unravel_index(chosen, self.objective.shape)
        parts = {each.name: getattr(self, each.name) for each in fields(Fits)}
        parts |= take({name: part for name, part in parts.items() if name not in COMMON}, place)
        if chosen.ndim:
            return Fits(**parts)
        parts["status"] = Status(parts["status"])
        return Fit(**parts)

    def __repr__(self) -> str:
        shape, counts = self.objective.shape, describe(count_statuses(self.status))
        return f"{type(self).__name__}(loss={str(self.loss)!r}, shape={shape}, {counts})"


def joined(w: np.ndarray, b: Any) -> np.ndarray:
    """Each plane's weights and then its intercept."""
    return np.append(w, np.expand_dims(b, -1), axis=-1)


def count_statuses(status: Any) -> dict[str, int]:
    names, counts = np.unique(status, return_counts=True)
    return dict(zip(names.tolist(), counts.tolist(), strict=True))


def describe(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())
