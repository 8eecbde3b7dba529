"""Average marginal effects: one of the user's columns changes, and all its features with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.inference import printing, validity
from geolr_jax.inference.estimates import Estimates
from geolr_jax.inference.intervals import Interval, two_sided
from geolr_jax.inputs.categories import level_name
from geolr_jax.inputs.tabular import Page, Paged
from geolr_jax.losses import Loss
from geolr_jax.operators.containers import densely, is_sparse
from geolr_jax.operators.row_blocks import RowBlocks
from geolr_jax.probabilities import has_link, log_probabilities
from geolr_jax.problems.rowwise import elementwise

NUDGE = 1e-4  # A central difference over this step in a score is accurate to about nine digits.

type Move = dict[int, Any]  # This maps a feature's index to its change in each row.


class Change(NamedTuple):
    """A step of 1 in a numeric column, or from a category's first level to another."""

    column: int
    level: Any
    start: Move  # This moves the observed rows to where the step begins.
    step: Move

    @property
    def feature(self) -> int:
        """The first feature that the step moves, which for a numeric column is its own."""
        return next(iter(self.step))


@dataclass(frozen=True, eq=False, repr=False)
class MarginalEffects(Paged):
    """On P(positive). With several classes, on each one's, as a leading axis."""

    terms: list[str]
    effect: np.ndarray
    se: np.ndarray
    level: float
    classes: np.ndarray
    notes: list[str]

    @property
    def z(self) -> np.ndarray:
        return self.effect / self.se

    @property
    def p(self) -> np.ndarray:
        return two_sided(self.z)

    def interval(self, level: float | None = None) -> Interval:
        return Interval.around(self.effect, self.se, self.level if level is None else level)

    def to_dict(self) -> dict[str, Any]:
        classes = self.classes[1:] if self.classes.size == 2 else self.classes
        names = {"term": self.terms * classes.size, "class": classes.repeat(len(self.terms))}
        columns = {"effect": self.effect, "se": self.se, "z": self.z, "p": self.p}
        return names | {n: c.ravel() for n, c in (columns | self.interval()._asdict()).items()}

    def _page(self) -> Page:
        heading = (
            f"Average marginal effects on the probability, with {100 * self.level:g}% intervals"
        )
        return Page([heading], printing.legible(self.to_dict()), self.notes)


class Effects:
    """Computes effects as means over the sample, with the fit's row weights."""

    def __init__(self, estimates: Estimates) -> None:
        self.fit, self.covariance, data = estimates.fit, estimates.covariance, estimates.sample.data
        X, self.share = data.features.values, data.weight[0] / data.weight.sum()
        self.X, self.w = X.tocsc() if is_sparse(X) else X, np.atleast_2d(self.fit.coef)
        offset = None if data.offset is None else data.offset.T
        scores = self.fit.on_features().decision_function(X, offset=offset)
        self.scores = scores.reshape(len(scores), -1)
        self.blocks = self.covariance and RowBlocks.of(X, self.covariance.origin)
        self.products: dict[int, list[int]] = {}
        for index, term in enumerate(self.fit.encoding.terms):
            for factor in set(term):
                self.products.setdefault(factor, []).append(index)

    def values(self, feature: int) -> np.ndarray:
        column = self.X[:, [feature]]
        return densely(column)[:, 0].astype(float)

    def changes(self) -> Iterator[Change]:
        encoding = self.fit.encoding
        for column, features in enumerate(encoding.features_of):
            if column not in encoding.levels:
                yield Change(column, None, {}, self._slopes(features[0]))
                continue
            # No product has two factors of one category, so features are linear in its levels.
            slopes = [self._slopes(feature) for feature in features]
            start = {
                index: -self.values(feature) * slope
                for feature, own in zip(features, slopes, strict=True)
                for index, slope in own.items()
            }
            first = slopes.pop(0) if column == encoding.complete else {}
            for level, own in zip(encoding.levels[column][1:], slopes, strict=True):
                yield Change(column, level, _sum(start, first, 1), _sum(own, first, -1))

    def name(self, change: Change) -> str:
        column = self.fit.encoding.column_names[change.column]
        return column if change.level is None else f"{column}[{level_name(change.level)}]"

    def shift(self, move: Move) -> np.ndarray:
        """Return the change in the scores when the features change by `move`."""
        parts = (np.outer(change, self.w[:, index]) for index, change in move.items())
        return sum(parts, np.zeros(self.scores.shape))

    def of(self, change: Change, span: float = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each class's effect on probability and on log-probability, and the first's error.

        For a numeric column they are slopes, or the rates over a span from each row's value.
        """
        ends = 0.0, 1.0
        if change.level is None:
            nudge = NUDGE / (np.abs(self.shift(change.step)).max() or 1)
            ends = (0.0, span) if span else (-nudge, nudge)
        before, after = (self._means(_sum(change.start, change.step, end)) for end in ends)
        chance, log, gradient = ((b - a) / np.ptp(ends) for a, b in zip(before, after, strict=True))
        error = self.covariance.error(gradient) if self.covariance else np.nan * chance
        return chance, log, np.where(error > 0, error, np.nan)

    def _slopes(self, feature: int) -> Move:
        """Return the derivative of every feature with respect to this one."""
        encoding, slopes = self.fit.encoding, {feature: np.ones(self.share.size)}
        for index in self.products.get(feature, ()):
            others = list(term := encoding.terms[index])
            others.remove(feature)
            factors = [self.values(other) - encoding.centers.get(other, 0) for other in others]
            slopes[encoding.inputs + index] = term.count(feature) * np.prod(factors, axis=0)
        return slopes

    def _means(self, move: Move) -> tuple[Any, Any, Any]:
        scores, classes = self.scores + self.shift(move), self.fit.classes.size
        logs = log_probabilities(self.fit.loss, scores[:, 0] if classes == 2 else scores, classes)
        chances, gradient = np.exp(logs), np.zeros(0)
        if self.blocks:
            own = np.array([[-1], [1]]) if classes == 2 else np.eye(classes) - chances[:, None]
            slopes = own * (chances[:, 1:, None] if classes == 2 else chances[..., None])
            slopes = slopes * log_slopes(self.fit.loss, scores, classes)[:, None]
            slopes = slopes.transpose(1, 2, 0) * self.share
            gradient = self.blocks.pull(slopes)
            for index, change in move.items():
                gradient[..., index] += slopes @ change
        return self.share @ chances, self.share @ logs, gradient


def marginal_effects(estimates: Estimates, level: float) -> MarginalEffects:
    fit = estimates.fit
    effects, names, found = Effects(estimates), [], []
    for change in effects.changes():
        names.append(effects.name(change))
        chance, _, error = effects.of(change)
        if arbitrary(estimates, change):
            chance = np.full_like(chance, np.nan)
        if np.any(estimates.why[..., list(change.step)] == validity.FEW_GROUPS):
            error = np.full_like(error, np.nan)
        found.append([chance, error])
    effect, se = np.transpose(found, (1, 2, 0))[:, 1 if fit.classes.size == 2 else slice(None)]
    notes = printing.references(estimates) + printing.reasons(estimates)
    return MarginalEffects(names, effect, se, level, fit.classes, notes)


def arbitrary(estimates: Estimates, change: Change) -> str:
    """Return the reason why the data do not identify this effect, or "" if they do."""
    features, covariance = list(change.step), estimates.covariance
    why = estimates.why[..., features][np.isnan(estimates.estimate[..., features])]
    if not why.size:
        return ""
    if covariance and not estimates.fit.separation:  # The levels' difference may be known.
        step = np.zeros(covariance.origin.size + 1)
        step[features] = [np.mean(slope) for slope in change.step.values()]
        return why[0] if covariance.leaves_open(step) else ""
    return why[0]


def log_slopes(loss: Loss, scores: np.ndarray, classes: int) -> np.ndarray:
    """Return the derivative of the log inverse link, before the probabilities are normalised."""
    if not has_link(loss):
        raise ValueError(
            f"The probabilities of the loss {str(loss)!r} are not softmax's, so it has no effects."
        )
    if classes > 2 and loss.softmax:
        return np.ones_like(scores)
    link: Any = loss.log_probability or (lambda score: jnp.log(loss.probability(score)))  # type: ignore[misc]
    return elementwise(jnp.vectorize(jax.grad(link)), scores)


def _sum(first: Move, second: Move, times: float) -> Move:
    return first | {index: first.get(index, 0) + times * step for index, step in second.items()}
