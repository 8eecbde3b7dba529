"""Each weight's estimate, error, p-value and interval, or the reason why it has none."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geolr_jax.fitting.inputs import require_choice
from geolr_jax.fitting.probabilities import is_logistic
from geolr_jax.fitting.progress import progress_bar
from geolr_jax.fitting.results import Fit, joined
from geolr_jax.fitting.tabular import Tabular
from geolr_jax.inference import validity
from geolr_jax.inference.covariances import Covariance
from geolr_jax.inference.intervals import Interval, critical, two_sided
from geolr_jax.inference.profiles import Profile
from geolr_jax.inference.samples import Sample
from geolr_jax.threads import single_threaded_blas
from geolr_jax.trees import take

METHODS = ("wald", "profile")


def _of_weights(name: str) -> Any:
    return property(lambda self: getattr(self, name)[..., :-1])


def _of_intercept(name: str) -> Any:
    return property(lambda self: getattr(self, name)[..., -1][()])


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Tabular):
    """`se`, `z` and `p` are shaped like `coef`. What is not valid is NaN; see `reasons`."""

    fit: Fit
    level: float
    errors: str
    weights_are: str
    _sample: Sample
    _modelled: bool  # The loss is a likelihood.
    _obstacle: str
    _covariance: Covariance | None = None
    _profile: Profile | None = None
    _few_groups: Any = False

    coef, intercept = _of_weights("_estimate"), _of_intercept("_estimate")
    se, intercept_se = _of_weights("_se"), _of_intercept("_se")
    z, intercept_z = _of_weights("_z"), _of_intercept("_z")
    p, intercept_p = _of_weights("_p"), _of_intercept("_p")

    @property
    def observations(self) -> int:
        return self._sample.size

    @property
    def reference_levels(self) -> dict[str, Any]:
        encoding = self.fit.encoding
        levels = encoding.levels.items()
        return {encoding.column_names[c]: own[0] for c, own in levels if c != encoding.complete}

    @property
    def reasons(self) -> dict[str, str]:
        """For each term without a p-value: why, and what to use."""
        whys = np.where((self._why == "") & np.isnan(self._p), validity.NO_PROFILE, self._why)
        return {term: why for term, why in zip(self._terms, self._rows(whys), strict=True) if why}

    @property
    def covariance(self) -> np.ndarray:
        """Of the terms, in the order of the table."""
        root = self._required().of_terms.reshape(*self._estimate.shape, -1)
        root = self._rows(np.moveaxis(root, -1, 0))
        return root.T @ root

    def interval(self, level: float | None = None, method: str | None = None) -> Interval:
        """For each weight, by "wald" or "profile". The default is Wald's, but for Firth's fit."""
        return take(self._intervals(level, method), np.s_[..., :-1])

    def intercept_interval(self, level: float | None = None, method: str | None = None) -> Interval:
        return Interval(*(end[..., -1][()] for end in self._intervals(level, method)))

    @property
    def odds_ratio(self) -> np.ndarray:
        return self._as_odds(self.coef)

    def odds_ratio_interval(
        self, level: float | None = None, method: str | None = None
    ) -> Interval:
        return Interval(*map(self._as_odds, self.interval(level, method)))

    def to_dict(self, method: str | None = None) -> dict[str, Any]:
        """A row for each weight, and then for each intercept."""
        lower, upper = self._intervals(None, method)
        columns = {"coef": self._estimate, "se": self._se, "z": self._z, "p": self._p}
        columns |= {"lower": lower, "upper": upper}
        if self._has_odds:
            columns["odds_ratio"] = self._as_odds(self._estimate)
            columns |= {"odds_lower": self._as_odds(lower), "odds_upper": self._as_odds(upper)}
        failed = (self._why == "") & (np.isnan(self._p) | np.isnan(lower) | np.isnan(upper))
        whys = self._rows(np.where(failed, validity.NO_PROFILE, self._why))
        notes = [validity.NAMES.get(why, "") for why in whys]
        return (
            {"term": self._terms} | {n: self._rows(c) for n, c in columns.items()} | {"note": notes}
        )

    @cached_property
    def _shown(self) -> np.ndarray:
        """The terms that were estimated: not a missing intercept, nor softmax's first class."""
        shown = np.ones(joined(*self.fit.plane).shape, bool)
        shown[..., -1] = self.fit.recipe.fit_intercept
        if self._has_baseline:
            shown[0] = False
        return shown

    @property
    def _has_baseline(self) -> bool:
        return self.fit.classes.size > 2 and self.fit.loss.softmax and not self.fit.l1 + self.fit.l2

    @property
    def _terms(self) -> list[str]:
        names = np.array(self.fit.terms + self.fit.intercept_terms, object)
        return names[np.append(self._shown[..., :-1], self._shown[..., -1])].tolist()

    def _rows(self, values: np.ndarray) -> np.ndarray:
        """In the order of the table."""
        weights, intercepts = self._shown.copy(), self._shown.copy()
        weights[..., -1] = intercepts[..., :-1] = False
        return np.concatenate([values[..., weights], values[..., intercepts]], axis=-1)

    @cached_property
    def _spread(self) -> np.ndarray:
        if self._covariance is None:
            return np.full(self._shown.shape, np.nan)
        return np.linalg.norm(self._covariance.of_terms, axis=-1).reshape(self._shown.shape)

    @cached_property
    def _why(self) -> np.ndarray:
        fit, why = self.fit, np.full(self._shown.shape, self._obstacle, object)
        if self._obstacle == validity.SEPARATED or not self._obstacle:
            estimate = np.abs(joined(*fit.plane))
            why[..., self._few_groups] = validity.FEW_GROUPS
            why[self._spread <= 1e-9 * estimate] = validity.NO_SPREAD
            diverges = joined(*fit.separation.plane) != 0 if fit.separation else False
            unknown = np.isnan(self._spread)
            why[unknown] = validity.SEPARATED if fit.status == "separated" else validity.COLLINEAR
            collinear = np.append(fit._collinear(), False) if fit._collinear else False
            why[unknown & collinear & ~np.asarray(diverges)] = validity.COLLINEAR
            why[..., :-1][..., fit._constant] = validity.CONSTANT
        return why

    @cached_property
    def _estimate(self) -> np.ndarray:
        """A weight that the rows leave open is arbitrary, and so is not given."""
        arbitrary = np.isin(self._why, [validity.SEPARATED, validity.COLLINEAR]) & self._shown
        return np.where(arbitrary, np.nan, joined(*self.fit.plane))

    @property
    def _se(self) -> np.ndarray:
        return np.where((self._why == "") & self._shown, self._spread, np.nan)

    @property
    def _z(self) -> np.ndarray:
        return self._estimate / self._se

    @cached_property
    def _p(self) -> np.ndarray:
        if self._method(None) == "wald":
            return two_sided(self._z)
        rises = self._profiled(lambda profile, term, value: profile.rise(term, -value))
        return two_sided(np.sqrt(rises))

    def _method(self, method: str | None) -> str:
        if method is None:
            return "profile" if self.fit.recipe.firth and self.errors == "model" else "wald"
        require_choice("method", method, METHODS)
        if method == "profile" and self.errors != "model":
            raise ValueError("Profile intervals trust the likelihood, so they need errors='model'.")
        return method

    def _level(self, level: float | None) -> float:
        return self.level if level is None else level

    def _intervals(self, level: float | None, method: str | None) -> Interval:
        if self._method(method) == "wald":
            return Interval.around(self._estimate, self._se, self._level(level))
        z = critical(self._level(level))
        if z not in self._reaches:
            self._reaches[z] = [
                self._profiled(
                    lambda profile, term, value, end=end: profile.reach(term, value, end)
                )
                for end in (-z, z)
            ]
        return Interval(*(self._estimate + reach for reach in self._reaches[z]))

    @cached_property
    def _reaches(self) -> dict[float, list[np.ndarray]]:
        return {}

    def _profiled(self, measure: Any) -> np.ndarray:
        estimate = np.atleast_2d(self._estimate)
        found = np.full(estimate.shape, np.nan)
        places = np.argwhere(~np.isnan(np.atleast_2d(self._se)))
        with single_threaded_blas(), progress_bar(len(places), "profiles", None) as advance:
            for plane, place in places:
                advance(1)
                term = np.outer(np.arange(len(found)) == plane, self._required().terms[place])
                found[plane, place] = measure(self._profile, term, estimate[plane, place])
        return found.reshape(self._estimate.shape)

    @cached_property
    def _has_odds(self) -> bool:
        return is_logistic(self.fit.loss) and (self.fit.classes.size == 2 or self._has_baseline)

    def _as_odds(self, logs: np.ndarray) -> np.ndarray:
        if not self._has_odds:
            raise ValueError("These weights are not log-odds. Use marginal_effects or sentences.")
        with np.errstate(over="ignore"):
            return np.exp(logs)

    def _required(self) -> Covariance:
        if self._covariance is None:
            raise ValueError(self._obstacle)
        return self._covariance
