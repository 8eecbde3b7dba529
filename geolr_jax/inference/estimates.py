"""Each weight's estimate, error, p-value and interval, or the reason why it has none."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geolr_jax.fitting.progress import progress_bar
from geolr_jax.fitting.results import Fit, joined
from geolr_jax.inference import validity
from geolr_jax.inference.covariances import Covariance
from geolr_jax.inference.intervals import Interval, critical, two_sided
from geolr_jax.inference.profiles import Profile
from geolr_jax.inference.samples import Sample
from geolr_jax.inputs.checks import require_choice
from geolr_jax.probabilities import is_logistic
from geolr_jax.threads import single_threaded_blas

METHODS = ("wald", "profile")


def has_baseline(fit: Fit) -> bool:
    """Whether the first class's plane is held at 0, as in softmax without a penalty."""
    is_penalised = fit.l1 + fit.l2 or fit.recipe.penalty
    return fit.classes.size > 2 and fit.loss.only_differences and not is_penalised


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """The last axis of each array holds a plane's weights, and then its intercept."""

    fit: Fit
    errors: str
    sample: Sample
    obstacle: str  # Why no weight has a p-value, or "".
    covariance: Covariance | None = None
    profile: Profile | None = None
    few_groups: Any = False

    @property
    def reference_levels(self) -> dict[str, Any]:
        encoding = self.fit.encoding
        levels = encoding.levels.items()
        return {encoding.column_names[c]: own[0] for c, own in levels if c != encoding.complete}

    @cached_property
    def shown(self) -> np.ndarray:
        """A mask of the estimated terms. It omits an absent intercept and softmax's baseline."""
        shown = np.ones(joined(*self.fit.plane).shape, bool)
        shown[..., -1] = self.fit.recipe.fit_intercept
        if has_baseline(self.fit):
            shown[0] = False
        return shown

    @property
    def terms(self) -> list[str]:
        names = np.array(self.fit.terms + self.fit.intercept_terms, object)
        return names[np.append(self.shown[..., :-1], self.shown[..., -1])].tolist()

    def in_table_order(self, values: np.ndarray) -> np.ndarray:
        weights, intercepts = self.shown.copy(), self.shown.copy()
        weights[..., -1] = intercepts[..., :-1] = False
        return np.concatenate([values[..., weights], values[..., intercepts]], axis=-1)

    @cached_property
    def _spread(self) -> np.ndarray:
        if self.covariance is None:
            return np.full(self.shown.shape, np.nan)
        return np.linalg.norm(self.covariance.of_terms, axis=-1).reshape(self.shown.shape)

    @cached_property
    def why(self) -> np.ndarray:
        """Each term's reason for having no error, or "" if it has one."""
        fit, why = self.fit, np.full(self.shown.shape, self.obstacle, object)
        if self.obstacle == validity.SEPARATED or not self.obstacle:
            estimate = np.abs(joined(*fit.plane))
            why[..., self.few_groups] = validity.FEW_GROUPS
            why[self._spread <= 1e-9 * estimate] = validity.NO_SPREAD
            diverges = joined(*fit.separation.plane) != 0 if fit.separation else False
            unknown = np.isnan(self._spread)
            why[unknown] = validity.SEPARATED if fit.status == "separated" else validity.COLLINEAR
            collinear = np.append(fit._collinear(), False) if fit._collinear else False
            why[unknown & collinear & ~np.asarray(diverges)] = validity.COLLINEAR
            why[..., :-1][..., fit._constant] = validity.CONSTANT
        return why

    def reasons(self, missing: np.ndarray) -> np.ndarray:
        """Return `why` in table order. Any other missing value is put down to a failed profile."""
        failed = (self.why == "") & missing
        return self.in_table_order(np.where(failed, validity.NO_PROFILE, self.why))

    @cached_property
    def estimate(self) -> np.ndarray:
        """The weights and intercepts, with NaN for those that the data do not identify."""
        arbitrary = np.isin(self.why, [validity.SEPARATED, validity.COLLINEAR]) & self.shown
        return np.where(arbitrary, np.nan, joined(*self.fit.plane))

    @property
    def se(self) -> np.ndarray:
        return np.where((self.why == "") & self.shown, self._spread, np.nan)

    @property
    def z(self) -> np.ndarray:
        return self.estimate / self.se

    @cached_property
    def p(self) -> np.ndarray:
        if self.method(None) == "wald":
            return two_sided(self.z)
        rises = self._profiled(lambda profile, term, value: profile.rise(term, -value))
        return two_sided(np.sqrt(rises))

    def method(self, method: str | None) -> str:
        if method is None:
            return "profile" if self.fit.recipe.firth and self.errors == "model" else "wald"
        require_choice("method", method, METHODS)
        if method == "profile" and self.errors != "model":
            raise ValueError("Profile intervals trust the likelihood, so they need errors='model'.")
        return method

    def intervals(self, level: float, method: str | None) -> Interval:
        if self.method(method) == "wald":
            return Interval.around(self.estimate, self.se, level)
        z = critical(level)
        if z not in self._reaches:
            self._reaches[z] = [
                self._profiled(
                    lambda profile, term, value, end=end: profile.reach(term, value, end)
                )
                for end in (-z, z)
            ]
        return Interval(*(self.estimate + reach for reach in self._reaches[z]))

    @cached_property
    def _reaches(self) -> dict[float, list[np.ndarray]]:
        return {}

    def _profiled(self, measure: Any) -> np.ndarray:
        estimate = np.atleast_2d(self.estimate)
        found = np.full(estimate.shape, np.nan)
        places = np.argwhere(~np.isnan(np.atleast_2d(self.se)))
        with single_threaded_blas(), progress_bar(len(places), "profiles", None) as advance:
            for plane, place in places:
                advance(1)
                gradient = self.required_covariance().terms[place]
                term = np.outer(np.arange(len(found)) == plane, gradient)
                found[plane, place] = measure(self.profile, term, estimate[plane, place])
        return found.reshape(self.estimate.shape)

    @cached_property
    def has_odds(self) -> bool:
        return is_logistic(self.fit.loss) and (self.fit.classes.size == 2 or has_baseline(self.fit))

    def as_odds(self, logs: np.ndarray) -> np.ndarray:
        if not self.has_odds:
            raise ValueError("These weights are not log-odds. Use marginal_effects or sentences.")
        with np.errstate(over="ignore"):
            return np.exp(logs)

    def required_covariance(self) -> Covariance:
        if self.covariance is None:
            raise ValueError(self.obstacle)
        return self.covariance
