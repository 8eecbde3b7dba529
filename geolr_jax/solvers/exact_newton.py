"""Newton's method on each member's own Hessians, and the proof that it has arrived.

Where Hessians are dear, they are read in float32 and only until the optimum is near. The last one
then guides a pass or two in float64, which decide.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.derivatives import Derivatives
from geolr_jax.problems.oracle import Oracle, trials
from geolr_jax.solvers import descent, newton
from geolr_jax.solvers.descent import Iterate, is_near
from geolr_jax.solvers.hessians import Hessians, curve_upwards, largest_curvature
from geolr_jax.solvers.state import FINEST_TOL, Limits
from geolr_jax.trees import put, take

NEAR = 1e-5  # Below this gap, the last Hessian in float32 serves for the remaining steps.
MOST_HESSIANS = 30
MOST_CHECKS = 4
CONTRACTION = 30  # The least fall of the gap near an optimum, by a Hessian that still holds.
SETTLED = 0.05  # The most that the next step may move any margin.
POLISH = 10  # Times tol: the error in θ that the last step may be expected to leave.


class Outcome(NamedTuple):
    theta: np.ndarray
    value: np.ndarray
    gap: np.ndarray
    passes: np.ndarray
    proven: np.ndarray

    @classmethod
    def of(cls, oracle: Oracle, iterate: Iterate, proven: np.ndarray) -> "Outcome":
        """The last step costs no pass, and gains digits."""
        theta, gap = oracle.feasible(iterate.ahead), iterate.step.gap
        proven = proven & np.isfinite(theta).all(axis=1)
        return cls(theta, iterate.point.value - gap, gap, iterate.passes, proven)


def descend(
    oracle: Oracle,
    theta: np.ndarray,
    done: Callable[[Oracle, Iterate], np.ndarray],
    passes: Any,
    in_float32: bool,
) -> Iterate:
    """Descend with a new Hessian for every step. The iterate's memory is the last of them."""
    method, wanted = newton.by_own_hessians(oracle, in_float32), Derivatives(hessian=True)
    point, hessians = oracle.at(theta, wanted, in_float32)
    passes = passes + np.zeros(len(theta), int)

    def goes_on(oracle: Oracle, iterate: Iterate, members: np.ndarray) -> np.ndarray:
        return ~done(oracle, iterate) & (iterate.passes < passes[members])

    iterate = descent.begin(oracle, method, hessians, point)
    return descent.descend(oracle, method, iterate, trials(wanted, in_float32), goes_on)


def within(goal: float) -> Callable[[Oracle, Iterate], np.ndarray]:
    return lambda _, iterate: iterate.is_near(goal)


def solve(
    oracle: Oracle, theta: np.ndarray, limits: Limits, in_float32: int, pooled: bool
) -> Outcome:
    """Try `in_float32` times with Hessians in float32, and then in float64.

    A `pooled` start has seen held-out rows, so the optimum must be unique to be accepted.
    """
    tol, most = max(limits.tol, FINEST_TOL), np.minimum(limits.max_steps, MOST_HESSIANS)

    def ends(oracle: Oracle, iterate: Iterate) -> np.ndarray:
        """At an optimum, or where the gap falls no faster than on the way to infinity."""
        if not (near := iterate.is_near(max(tol, 1e-10))).any():
            return near
        slow = (CONTRACTION * iterate.step.gap > iterate.previous_gap) & (iterate.moves > 1)
        slow &= iterate.is_near(1e-13)
        polished = _is_polished(iterate, tol, in_float32=False)
        return polished & _has_arrived(oracle, iterate, tol) | slow

    if not in_float32:
        iterate = descend(oracle, theta, ends, most, False)
        return _tested(oracle, iterate, tol, False, pooled)[0]
    iterate = descend(oracle, theta, within(NEAR), most - 1, True)
    near = within(NEAR)(oracle, iterate) & (iterate.passes < limits.max_steps)
    outcome, sound = _tested(oracle, _checked(oracle, iterate, near, limits), tol, True, pooled)
    again = near & ~outcome.proven & (outcome.passes < limits.max_steps)
    for group, attempts in ((again & sound, in_float32 - 1), (again & ~sound, 0)):
        if group.any():
            part, theta, used = take((oracle, outcome.theta, outcome.passes), group)
            left = limits._replace(
                max_steps=np.broadcast_to(limits.max_steps, group.size)[group] - used
            )
            found = solve(part, theta, left, attempts, pooled)
            outcome = put(outcome, group, found._replace(passes=used + found.passes))
    return outcome


def _checked(oracle: Oracle, iterate: Iterate, near: np.ndarray, limits: Limits) -> Iterate:
    """Finish in float64. A member that does not converge there gets an infinite value."""
    before, tol = iterate.passes, max(limits.tol, FINEST_TOL)
    last = np.minimum(before + MOST_CHECKS, limits.max_steps)

    def is_done(oracle: Oracle, iterate: Iterate) -> np.ndarray:
        return _is_polished(iterate, tol, in_float32=True) & _has_arrived(oracle, iterate, tol)

    def goes_on(oracle: Oracle, iterate: Iterate, members: np.ndarray) -> np.ndarray:
        pays = (CONTRACTION * iterate.step.gap < iterate.previous_gap) & (
            iterate.passes < last[members]
        )
        return near[members] & (
            (iterate.passes == before[members]) | pays & ~is_done(oracle, iterate)
        )

    method = newton.by_own_hessians(oracle, in_float32=True)
    iterate = descent.descend(
        oracle, method, iterate.without_value(), trials(Derivatives(), False), goes_on
    )
    value = np.where(is_done(oracle, iterate), iterate.point.value, np.inf)
    return iterate._replace(point=iterate.point._replace(value=value))


def _tested(
    oracle: Oracle, iterate: Iterate, tol: float, in_float32: bool, pooled: bool
) -> tuple[Outcome, np.ndarray]:
    """The outcome of the convergence test, and which Hessians are well conditioned."""
    outcome = Outcome.of(oracle, iterate, _has_arrived(oracle, iterate, tol))
    among = oracle.moving
    if oracle.has_breakpoints and not pooled:
        among = among & ~oracle.breakpoints.touch(outcome.theta)
    sound = Hessians.of(oracle, iterate.memory, in_float32).are_well_conditioned(among, in_float32)
    if oracle.may_be_indefinite:  # A saddle is no optimum.
        sound &= curve_upwards(oracle, iterate.memory, among)
    return outcome._replace(proven=outcome.proven & sound), sound


def _has_arrived(oracle: Oracle, iterate: Iterate, tol: float) -> np.ndarray:
    """A small gap is not enough. Towards an optimum at infinity, each step still moves a margin."""
    value, step = iterate.point.value, iterate.step
    # No standardised value exceeds this root, so it bounds the move without a pass.
    drift = np.sqrt(oracle.total / oracle.lightest) * abs(step.direction).sum(axis=1)
    width = np.sqrt(np.minimum(1, abs(value) / largest_curvature(iterate.memory)))
    return is_near(step.gap, value, tol) & np.isfinite(value) & (drift <= SETTLED * width)


def _is_polished(iterate: Iterate, tol: float, in_float32: bool) -> np.ndarray:
    """An exact step squares the error in θ. One in float32 cuts it as the last step did."""
    error = abs(iterate.step.direction).max(axis=1)
    rate = np.sqrt(np.fmin(iterate.step.gap / iterate.previous_gap, 1)) if in_float32 else error
    return error * rate <= max(POLISH * tol, 1e-13) * (10 if in_float32 else 1)
