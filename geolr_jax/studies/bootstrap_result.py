"""Percentile intervals from the fits of resamples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geolr_jax.fitting.results import Fit, Fits, count_statuses, describe, joined
from geolr_jax.inference.intervals import Interval, require_level
from geolr_jax.inputs.tabular import Tabular, text_table
from geolr_jax.probabilities import log_probabilities
from geolr_jax.solvers.status import Status
from geolr_jax.studies.resamples import Resampler
from geolr_jax.trees import take

BLOCK = 2**22  # This caps the predictions that are in memory at once.


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Tabular):
    """Errors and percentile intervals from the fits of resamples.

    A resample counts wherever it gives an estimate, whatever its status.
    """

    fit: Fit  # On the rows as they are.
    fits: Fits  # (resamples,)
    level: float
    _drawn: str
    # If a resample makes such a column constant, it is 0 and does not affect the intercept.
    _mostly_zero: np.ndarray
    _resampler: Resampler

    def counts(self, resample: int) -> np.ndarray:
        """How often each row was drawn for `fits[resample]`."""
        number = range(len(self.fits))[resample]  # Wraps a negative one, and checks the range.
        return np.atleast_2d(np.asarray(self._resampler.counts(np.array([number])), int)[0]).sum(0)

    @property
    def statuses(self) -> dict[str, int]:
        return count_statuses(self.fits.status)

    @property
    def failed(self) -> int:
        """How many resamples did not converge."""
        return int(np.sum(self.fits.status != Status.CONVERGED))

    @property
    def se(self) -> np.ndarray:
        """The standard deviation of each coefficient. Infinite if it diverges in some resample."""
        return self._deviations[..., :-1]

    @property
    def kept(self) -> np.ndarray:
        """For each coefficient, the share of resamples in which it is not 0."""
        with np.errstate(invalid="ignore"):
            return np.sum(self.fits.coef[self._usable] != 0, axis=0) / self._usable.sum()

    def interval(self, level: float | None = None) -> Interval:
        """For each coefficient. An end is infinite where separated resamples diverge there."""
        return take(self._intervals(level), np.s_[..., :-1])

    def intercept_interval(self, level: float | None = None) -> Interval:
        return Interval(*(end[..., -1][()] for end in self._intervals(level)))

    def score_interval(self, X: Any, level: float | None = None, **how: Any) -> Interval:
        """For `decision_function(X, **how)`."""
        return self._predicted(X, level, how, lambda scores: scores)

    def probability_interval(self, X: Any, level: float | None = None, **how: Any) -> Interval:
        """For `predict_proba(X, **how)`."""
        loss, classes = self.fit.loss, self.fit.classes.size
        return self._predicted(X, level, how, lambda s: np.exp(log_probabilities(loss, s, classes)))

    @cached_property
    def _usable(self) -> np.ndarray:
        return ~self.fits.lacks_a_plane(self.fit)

    @cached_property
    def _estimates(self) -> np.ndarray:
        """Each resample's coefficients and intercept, with NaN for those it does not identify."""
        fits, fit = self.fits, self.fit
        unpenalised = (fit.l1 + fit.l2) * fit.recipe.restrictions.factor.min(axis=0) == 0
        silent = fits._constant & ~fit._constant & unpenalised
        absorbed = np.any(silent & ~self._mostly_zero, axis=1)
        if unpenalised.any() and not fit.collinear:
            for member in np.flatnonzero(fits._collinear):
                collinear = fits._collinear[member]() & unpenalised
                silent[member] |= collinear
                absorbed[member] |= collinear.any()
        silent = np.column_stack([silent, absorbed])
        estimates = joined(*fits.plane)
        estimates = np.where(silent[:, None] if fit.coef.ndim > 1 else silent, np.nan, estimates)
        return np.where(self._usable & np.isfinite(estimates.T), estimates.T, np.nan).T

    @cached_property
    def _deviations(self) -> np.ndarray:
        """The standard deviations over resamples.

        A separated fit's finite weights stand in for infinite ones, so they measure no spread.
        """
        estimates, fit, status = self._estimates, self.fit, self.fits.status
        deviations = np.ma.masked_invalid(estimates).std(axis=0, ddof=1).filled(np.nan)
        loose = (fit.l1 + fit.l2) * fit.recipe.restrictions.factor == 0
        loose = joined(loose.reshape(fit.coef.shape), np.full(np.shape(fit.intercept), True))
        for member in np.flatnonzero(np.isin(status, [Status.SEPARATED, Status.UNDECIDED])):
            at_risk = loose & (deviations > 0) & np.isfinite(deviations + estimates[member])
            if at_risk.any() and (way := self.fits[member].separation):
                deviations[at_risk & (joined(*way.plane) != 0)] = np.inf
            else:  # It is not known which of them diverge.
                deviations[at_risk] = np.nan
        return deviations

    def _intervals(self, level: float | None) -> Interval:
        estimates, tails = self._estimates, self._tails(level)
        flat = estimates.reshape(len(estimates), -1)
        ends, known = np.full((2, flat.shape[1]), np.nan), ~np.isnan(flat).all(axis=0)
        ends[:, known] = np.nanquantile(flat[:, known], tails, axis=0)

        # An endpoint that falls on a diverging weight of a separated fit is really infinite.
        order, counts = np.argsort(flat, axis=0), np.sum(~np.isnan(flat), axis=0)
        for end, tail, side, outward in zip(ends, tails, (-1, 1), (np.floor, np.ceil), strict=True):
            members = order[outward(tail * (counts - 1)).astype(int), np.arange(counts.size)]
            for member in np.unique(members[self.fits.status[members] == Status.SEPARATED]):
                if way := self.fits[member].separation:
                    outwards = np.sign(joined(*way.plane)).ravel() == side
                    end[known & (members == member) & outwards] = side * np.inf
        return Interval(*ends.reshape(2, *estimates.shape[1:]))

    def _predicted(self, X: Any, level: float | None, how: Any, transform: Any) -> Interval:
        if not self._usable.any():
            raise ValueError("No resample has every class, so there is no interval.")
        (features, _), offset = self.fit._read(X, False, **how)
        fits, tails = self.fits[self._usable].on_features(), self._tails(level)
        n = features.shape[0]
        ends = []
        for rows in np.array_split(np.arange(n), max(1, min(n, n * fits.intercept.size // BLOCK))):
            own = offset[..., rows].T if np.ndim(offset) else offset
            values = transform(fits.decision_function(features[rows], offset=own))
            with np.errstate(invalid="ignore"):  # A class without rows scores −∞.
                ends.append(np.quantile(values, tails, axis=0))
        return Interval(*np.concatenate(ends, axis=1))

    def _tails(self, level: float | None) -> tuple[float, float]:
        require_level(level := self.level if level is None else level)
        return (1 - level) / 2, (1 + level) / 2

    @property
    def notes(self) -> list[str]:
        """What the intervals make of resamples that went wrong."""
        notes = []
        if lost := np.sum(~self._usable):
            notes.append(f"{lost:,} resamples lack a class or a plane, and are left out.")
        if counted := np.sum(self._usable & (self.fits.status != Status.CONVERGED)):
            notes.append(f"{counted:,} that did not converge count with the planes that they gave.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """A row for each coefficient, and then for each intercept."""
        lower, upper = self._intervals(None)
        columns = {
            "estimate": joined(*self.fit.plane),
            "se": self._deviations,
            "lower": lower,
            "upper": upper,
            "kept": joined(self.kept, np.nan * self.fit.intercept),
            "resamples": np.sum(~np.isnan(self._estimates), axis=0),
        }
        terms = self.fit.terms + self.fit.intercept_terms
        return {"term": terms} | {n: np.append(c[..., :-1], c[..., -1]) for n, c in columns.items()}

    def __repr__(self) -> str:
        columns = self.to_dict()
        if not self.fit.l1:
            del columns["kept"]
        heading = (
            f"Bootstrap({len(self.fits):,} resamples of {self._drawn}: {describe(self.statuses)})\n"
            f"Percentile intervals at {100 * self.level:g}%:"
        )
        return "\n".join([heading, text_table(columns, most=60), *self.notes])
