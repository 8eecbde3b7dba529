"""Multistart for a smooth loss that is not convex. The starts are members of one batch.

Three starts are Fisher's discriminant: of all rows, of those that are not far out, and as log-odds.
The others are fixed random directions, each taken both ways. A clump of outliers is then on the
wrong side of one, where a bounded loss gives it up.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.derivatives import Derivatives, at_margins
from geolr_jax.problems.oracle import Oracle, trials
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.solvers import descent, discriminants, newton_steps, starts
from geolr_jax.solvers.descent import Iterate
from geolr_jax.solvers.hessians import solved
from geolr_jax.solvers.state import Limits, Precision
from geolr_jax.trees import put, take, write

# The spread of a start's scores, in units of the loss's own width.
FISHER_SPREAD, BULK_SPREAD, RANDOM_SPREAD = 0.5, 2.0, 6.0
LEAST_VARIANCE = 0.05  # Of the scores within the classes, as a share of that of all.
STEADY = 0.95  # Trimming ends when no column's spread falls below this share of what it was.


class Runs(NamedTuple):
    """Where the starts ended. Each field has the axes (members, starts) first."""

    theta: np.ndarray
    value: np.ndarray
    passes: np.ndarray
    merged: np.ndarray  # It stopped near a lower one.

    @property
    def best(self) -> "Runs":
        """Each member's lowest."""
        return take(self, (np.arange(len(self.value)), self.value.argmin(axis=1)))

    def follow_another(self, radius: float) -> np.ndarray:
        """Which are within this share of their length of a lower one, and so share its optimum."""
        products = self.theta @ self.theta.mT
        squares = products.diagonal(0, 1, 2)[..., None]
        close = squares + squares.mT - 2 * products < radius**2 * squares
        rank = self.value.argsort(axis=1).argsort(axis=1)
        return np.any(close & (rank[:, None] < rank[..., None]), axis=2)


def count(pairs: int) -> int:
    """The number of starts that `explore` runs for each member."""
    return 3 + 2 * pairs


def explore(
    oracle: Oracle,
    pairs: int,
    limits: Limits,
    radius: float = starts.NEAR,
    in_float32: bool = False,
) -> Runs:
    """Descend from Fisher's planes and so many pairs of random ones, for each member."""
    thetas = _starts(oracle, pairs)
    shape = thetas.shape[:2]
    oracle = take(oracle, np.arange(len(thetas)).repeat(shape[1]))
    loose = oracle.scaling.is_loose(oracle.l1 + oracle.l2)
    oracle = replace(oracle, l2=oracle.l2 + Precision.of(thetas).ridge * loose)
    runs = Runs(thetas, np.full(shape, np.inf), np.zeros(shape, int), np.zeros(shape, bool))

    def goes_on(_: Oracle, iterate: Iterate, places: np.ndarray) -> np.ndarray:
        at, (theta, value, _gradient) = np.unravel_index(places, shape), iterate.point
        write(runs[:3], at, (theta, np.fmin(value, np.inf), iterate.passes))
        runs.merged[at] = runs.follow_another(radius)[at]
        ended = iterate.is_near(limits.tol) | (iterate.passes >= limits.max_steps)
        return ~(ended | runs.merged[at])

    method, wanted = newton_steps.by_own_hessians(oracle, in_float32), Derivatives(hessian=True)
    point, hessians = oracle.at(np.concatenate(thetas), wanted, in_float32)
    iterate = descent.begin(oracle, method, hessians, point)
    descent.descend(oracle, method, iterate, trials(wanted, in_float32), goes_on)
    return runs


def _starts(oracle: Oracle, pairs: int) -> np.ndarray:
    """The starting θ, of the shape (members, starts, size)."""
    (members, size), scaling = oracle.l2.shape, take(oracle.scaling, np.s_[:, None])
    anywhere = np.zeros((members, size - 1)), np.full((members, size - 1), np.inf)
    bulk = everything = _trimmed(oracle, *anywhere)
    going = np.ones(members, bool)
    for _ in range(discriminants.TRIMMINGS):
        mean, spread = bulk[0].mean, bulk[0].spread
        bulk = put(bulk, going, _trimmed(*take((oracle, mean, spread), going)))
        if not (going := np.any(bulk[0].spread < STEADY * spread, axis=1)).any():
            break

    of_all, of_bulk = _fisher(oracle, *everything), _fisher(oracle, *bulk)
    fishers = [FISHER_SPREAD * of_all, BULK_SPREAD * of_bulk, _log_odds(oracle, bulk[0], of_bulk)]
    random = np.random.default_rng(0).normal(size=(pairs, size)) * RANDOM_SPREAD / np.sqrt(size)
    both_ways = np.broadcast_to([*random, *-random], (members, 2 * pairs, size))
    ways = np.concatenate([np.stack(fishers, axis=1), both_ways], axis=1)
    probes = np.tile([0, *starts.PROBES], (members if oracle.loss.params else 1, 1))
    width = starts.width_by_slopes(at_margins(oracle.loss, probes)[1])
    ways = np.nan_to_num(ways * width[:, None, None], posinf=0, neginf=0) * (scaling.gain > 0)
    return (scaling.rest + ways).clip(scaling.lower, scaling.upper)


@dataclass(frozen=True)
class _Trimmed:
    """A pass for the rows' powers and their Gram matrix, with the far rows weighed down."""

    hessian = True  # It needs as much memory.

    def __call__(self, rows: Rows, mean: Any, spread: Any) -> Any:
        weight = rows.weight * discriminants.nearness(rows, mean, spread)
        return *rows._replace(weight=weight).powers(2), rows.X.gram(weight)


def _trimmed(oracle: Oracle, mean: Any, spread: Any) -> tuple[Moments, np.ndarray]:
    """The moments and the covariance of the rows that lie near this mean, for this spread."""
    each = mean, spread
    *powers, gram = oracle.operator.sums(_Trimmed(), oracle.samples, each, in_float32=False)
    moments = Moments.of(*powers)
    outer = moments.mean[..., None] * moments.mean[:, None]
    return moments, gram[:, :-1, :-1] / moments.total[:, None, None] - outer


def _fisher(oracle: Oracle, moments: Moments, covariance: np.ndarray) -> np.ndarray:
    """As a θ whose scores have a spread of 1, and are 0 midway between the class means."""
    gain, center = oracle.scaling.gain[:, :-1], oracle.scaling.center
    negative, positive = (moments.class_means.swapaxes(0, 1) - center) * gain
    covariance = covariance * gain[..., None] * gain[:, None]
    diagonal = covariance.diagonal(0, 1, 2)
    added = np.where(diagonal > 0, discriminants.SHRINKAGE * diagonal, 1)
    shrunk = covariance + added[..., None] * np.eye(gain.shape[1])
    normal = solved(shrunk, (positive - negative)[..., None])[..., 0]
    normal /= np.sqrt(np.vecdot(normal, np.matvec(covariance, normal)))[:, None]
    return np.column_stack([normal, -np.vecdot(normal, negative + positive) / 2])


def _log_odds(oracle: Oracle, moments: Moments, fisher: np.ndarray) -> np.ndarray:
    """Fisher's plane, scaled and moved to give the log-odds of two Gaussian classes.

    With a rare class, a bounded loss would give that class up from any flatter start.
    """
    (negative, positive), means = moments.shares.T, moments.class_means
    gap = np.vecdot(fisher[:, :-1] * oracle.scaling.gain[:, :-1], means[:, 1] - means[:, 0])
    within = np.maximum(1 - negative * positive * gap**2, LEAST_VARIANCE)
    theta = fisher * (gap / within)[:, None]
    theta[:, -1] += np.log(positive / negative)
    return theta
