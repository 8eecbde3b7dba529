"""Multistart for a smooth loss that is not convex. The starts are members of one batch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from geolr_jax import losses
from geolr_jax.problems.derivatives import Derivatives
from geolr_jax.problems.oracle import Oracle, trials
from geolr_jax.solvers import descent, newton, starts
from geolr_jax.solvers.descent import Iterate, Method
from geolr_jax.solvers.state import Limits, Precision
from geolr_jax.trees import take, write


def log_loss(row_data: Any) -> losses.Loss:
    """It gives no class up, so its optimum is a safe start. It ignores any row data."""
    return losses.log if row_data is None else replace(losses.log, fn=_log)


def _log(m: Any, /, **row: Any) -> Any:
    return losses.log.fn(m)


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
    by_gradients: tuple[Method, Callable[[Any], Any]] | None = None,
) -> Runs:
    """Descend from Fisher's planes and so many pairs of random ones, for each member.

    The steps are Newton's, unless `by_gradients` gives another method and its empty memory.
    """
    thetas = starts.of_free_normal(oracle, pairs)
    if oracle.scaling.planes > 1:
        convex = replace(oracle, loss=log_loss(oracle.extremes))
        runs = _descend(convex, thetas[:, 1:2], limits, 0, in_float32, by_gradients)
        thetas[:, 1] = runs.theta[:, 0]
    return _descend(oracle, thetas, limits, radius, in_float32, by_gradients)


def _descend(
    oracle: Oracle, thetas: Any, limits: Limits, radius: float, in_float32: bool, by_gradients: Any
) -> Runs:
    shape = thetas.shape[:2]
    oracle = starts.for_each_start(oracle, shape[1]).with_ridge(Precision.of(thetas).ridge)
    runs = Runs(thetas, np.full(shape, np.inf), np.zeros(shape, int), np.zeros(shape, bool))

    def goes_on(_: Oracle, iterate: Iterate, places: np.ndarray) -> np.ndarray:
        at, (theta, value, _gradient) = np.unravel_index(places, shape), iterate.point
        write(runs[:3], at, (theta, np.fmin(value, np.inf), iterate.passes))
        runs.merged[at] = runs.follow_another(radius)[at]
        ended = iterate.is_near(limits.tol) | (iterate.passes >= limits.max_steps)
        return ~(ended | runs.merged[at])

    method, remember = by_gradients or (newton.by_own_hessians(oracle, in_float32), None)
    wanted = Derivatives(hessian=remember is None)
    flat = oracle.feasible(oracle.centred(np.concatenate(thetas)))
    point, hessians = oracle.at(flat, wanted, in_float32)
    iterate = descent.begin(oracle, method, remember(flat) if remember else hessians, point)
    descent.descend(oracle, method, iterate, trials(wanted, in_float32), goes_on)
    return runs
