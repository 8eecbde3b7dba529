"""The result of `infer`: estimates, intervals, and tests of the model as a whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from geolr_jax.fitting.results import Fit
from geolr_jax.inference import printing, validity
from geolr_jax.inference.effects import MarginalEffects, log_slopes, marginal_effects
from geolr_jax.inference.estimates import Estimates
from geolr_jax.inference.intervals import Interval, Test
from geolr_jax.inference.sentences import sentences
from geolr_jax.inputs.tabular import Page, Paged
from geolr_jax.probabilities import log_probabilities
from geolr_jax.trees import take


def _of_weights(name: str) -> Any:
    return property(lambda self: getattr(self._estimates, name)[..., :-1])


def _of_intercept(name: str) -> Any:
    return property(lambda self: getattr(self._estimates, name)[..., -1][()])


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Paged):
    """Errors, tests and intervals for a fit. `se`, `z` and `p` are shaped like `coef`.

    Where one is not valid it is NaN; see `reasons`. A measure or a test that is not valid is None.
    """

    _estimates: Estimates
    level: float
    weights_are: str

    coef, intercept = _of_weights("estimate"), _of_intercept("estimate")
    se, intercept_se = _of_weights("se"), _of_intercept("se")
    z, intercept_z = _of_weights("z"), _of_intercept("z")
    p, intercept_p = _of_weights("p"), _of_intercept("p")

    @property
    def fit(self) -> Fit:
        return self._estimates.fit

    @property
    def errors(self) -> str:
        return self._estimates.errors

    @property
    def observations(self) -> int:
        return self._estimates.sample.size

    @property
    def reference_levels(self) -> dict[str, Any]:
        return self._estimates.reference_levels

    @property
    def reasons(self) -> dict[str, str]:
        """For each term without a p-value: why, and what to use."""
        found = self._estimates
        whys = found.reasons(missing=np.isnan(found.p))
        return {term: why for term, why in zip(found.terms, whys, strict=True) if why}

    @property
    def covariance(self) -> np.ndarray:
        """Of the terms, in the order of the table."""
        found = self._estimates
        root = found.required_covariance().of_terms.reshape(*found.estimate.shape, -1)
        root = found.in_table_order(np.moveaxis(root, -1, 0))
        return root.T @ root

    def interval(self, level: float | None = None, method: str | None = None) -> Interval:
        """For each weight, by "wald" or "profile". The default is Wald's, but for Firth's fit."""
        return take(self._estimates.intervals(self._level(level), method), np.s_[..., :-1])

    def intercept_interval(self, level: float | None = None, method: str | None = None) -> Interval:
        ends = self._estimates.intervals(self._level(level), method)
        return Interval(*(end[..., -1][()] for end in ends))

    @property
    def odds_ratio(self) -> np.ndarray:
        return self._estimates.as_odds(self.coef)

    def odds_ratio_interval(
        self, level: float | None = None, method: str | None = None
    ) -> Interval:
        return Interval(*map(self._estimates.as_odds, self.interval(level, method)))

    def to_dict(self, method: str | None = None) -> dict[str, Any]:
        """A row for each weight, and then for each intercept."""
        found = self._estimates
        lower, upper = found.intervals(self.level, method)
        columns = {"coef": found.estimate, "se": found.se, "z": found.z, "p": found.p}
        columns |= {"lower": lower, "upper": upper}
        if found.has_odds:
            columns["odds_ratio"] = found.as_odds(found.estimate)
            columns |= {"odds_lower": found.as_odds(lower), "odds_upper": found.as_odds(upper)}
        columns = {name: found.in_table_order(values) for name, values in columns.items()}
        whys = found.reasons(missing=np.isnan(found.p) | np.isnan(lower) | np.isnan(upper))
        notes = [validity.NAMES.get(why, "") for why in whys]
        return {"term": found.terms} | columns | {"note": notes}

    @cached_property
    def log_likelihood(self) -> float | None:
        """Without Firth's penalty."""
        profile = self._estimates.profile
        if profile is None or self.fit.separation:
            return None
        rows = profile.likelihood
        return float(-rows.weight @ rows.losses_and_slopes(rows.scores)[0])

    @cached_property
    def null_log_likelihood(self) -> float | None:
        """With every weight at 0."""
        return None if self.log_likelihood is None or self.fit.recipe.firth else -self._null_value

    @property
    def aic(self) -> float | None:
        return self._criterion(2)

    @property
    def bic(self) -> float | None:
        return self._criterion(np.log(self.observations))

    @property
    def pseudo_r2(self) -> float | None:
        """McFadden's."""
        full, null = self.log_likelihood, self.null_log_likelihood
        return None if full is None or null is None else 1 - full / null

    @property
    def lr_test(self) -> Test | None:
        """That every weight is 0."""
        profile, sample = self._estimates.profile, self._estimates.sample
        if profile is None or self.fit.separation or sample.clusters is not None:
            return None
        likelihood = profile.likelihood
        intercepts = self.fit.recipe.fit_intercept * len(likelihood.scores[likelihood.free])
        df = likelihood.zero.size - intercepts
        return Test.of(2 * (self._null_value - profile.least), df) if df else None

    @property
    def wald_test(self) -> Test | None:
        """The same, from the covariance."""
        tested = self._estimates.shown[..., :-1] & ~self.fit._constant
        if self.fit.loss.unit_normal or not tested.any() or np.isnan(z := self.z[tested]).any():
            return None
        root = self._estimates.required_covariance().root[:, :-1].reshape(*tested.shape, -1)[tested]
        solved, _, rank, _ = np.linalg.lstsq(root / self.se[tested, None], z, rcond=1e-7)
        return Test.of(solved @ solved, z.size) if rank == z.size else None

    def score_interval(self, X: Any, level: float | None = None, **how: Any) -> Interval:
        """For `decision_function(X, **how)`."""
        scores, planes = self.fit.decision_function(X, **how), np.size(self.fit.intercept)
        slopes = np.broadcast_to(np.eye(planes), (len(scores), planes, planes))
        errors = self._row_errors(X, how, slopes).reshape(scores.shape)
        return Interval.around(scores, errors, self._level(level))

    def probability_interval(self, X: Any, level: float | None = None, **how: Any) -> Interval:
        """For `predict_proba(X, **how)`. It is made for the score, or else for the log-odds."""
        loss, classes = self.fit.loss, self.fit.classes.size
        if classes == 2:
            ends = [log_probabilities(loss, end, 2) for end in self.score_interval(X, level, **how)]
            return Interval(*np.sort(np.exp(ends), axis=0))
        scores = self.fit.decision_function(X, **how)
        logs = log_probabilities(loss, scores, classes)
        others = np.where(np.eye(classes, dtype=bool), -np.inf, logs[:, None])
        rest = np.logaddexp.reduce(others, axis=-1)
        slopes = np.eye(classes) - np.exp(others - rest[..., None])
        errors = self._row_errors(X, how, slopes * log_slopes(loss, scores, classes)[:, None])
        return Interval(*expit(Interval.around(logs - rest, errors, self._level(level))))

    def marginal_effects(self, level: float | None = None) -> MarginalEffects:
        """Each column's average effect on the probability, through all features that it enters."""
        return marginal_effects(self._estimates, self._level(level))

    def sentences(self) -> list[str]:
        """For each column or level: its direction, and its size in odds and in probability."""
        return sentences(self._estimates, self.level)

    def _page(self) -> Page:
        heading = printing.heading(self._estimates, self.level, self.weights_are)
        columns = {n: c for n, c in self.to_dict().items() if n not in ("odds_lower", "odds_upper")}
        footer = printing.measures(self.log_likelihood, self.aic, self.bic, self.pseudo_r2)
        if self.errors == "model":
            footer += printing.overall_test("Likelihood-ratio", self.lr_test)
        else:
            footer += printing.overall_test("Wald", self.wald_test)
        footer += printing.notes(self._estimates, columns)
        return Page(heading, printing.legible(columns), footer)

    def _level(self, level: float | None) -> float:
        return self.level if level is None else level

    @cached_property
    def _null_value(self) -> float:
        profile, sample = self._estimates.profile, self._estimates.sample
        assert profile is not None
        return profile.null_value(sample.data.offset, self.fit.recipe.fit_intercept)

    def _criterion(self, price: float) -> float | None:
        profile = self._estimates.profile
        if self.log_likelihood is None or profile is None or self.fit.recipe.firth:
            return None
        return float(price * profile.likelihood.zero.size - 2 * self.log_likelihood)

    def _row_errors(self, X: Any, how: dict[str, Any], slopes: np.ndarray) -> np.ndarray:
        covariance = self._estimates.required_covariance()
        return covariance.row_errors(self.fit._read(X, False, **how)[0].in_memory().values, slopes)
