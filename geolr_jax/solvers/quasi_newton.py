"""Descent by a curvature that the batch shares, and the convergence tests that go with it.

A shared model can hide a direction in which a member is still far from its optimum. So the gap is
bounded either by the member's ridge alone, or by the Hessian of a subsample of its own rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.derivatives import Derivatives
from geolr_jax.problems.oracle import Oracle, trials
from geolr_jax.solvers import descent, newton
from geolr_jax.solvers.descent import Iterate, Method, is_near
from geolr_jax.solvers.exact_newton import MOST_CHECKS, NEAR, Outcome
from geolr_jax.solvers.hessians import HELD_CELLS, Hessians
from geolr_jax.solvers.state import FINEST_TOL, Limits
from geolr_jax.trees import put, take

FINEST_IN_FLOAT32 = 1e-13  # A gap that float32's noise still lets a step reach.
OVERSTATED = 4  # About how much a subsampled Hessian overstates the gap.
BRISK = 4  # A gap that falls by less in a step must be smaller still, to be trusted.
# A far row whose margin is still growing adds curvature that will not last. A subsample has no row
# beyond so many standard deviations, so while one of its margins grows, its step exceeds `SETTLED`.
FARTHEST, SETTLED = 30, 2e-4
FLATTEST = 1e-4  # The least share of the objective that an intercept's curvature is taken to be.
PROVABLE = 1e5  # The most by which a ridge's bound may exceed the gap, to be worth pursuing.
GRACE = 15  # Passes, before a member must keep the pace that ends within its plan.


class SampledHessians(NamedTuple):
    hessians: np.ndarray
    which: np.ndarray  # For each member.
    sound: np.ndarray  # For each member, whether its Hessian is well conditioned.


class Plan(NamedTuple):
    method: Method
    passes: int  # The most that are worth making.
    in_float32: bool
    by_ridge: np.ndarray  # For each member, whether its ridge may be the proof.
    by_sample: np.ndarray
    sampled: Callable[[np.ndarray, np.ndarray], SampledHessians]  # For these members, at their θ.
    polish: float = 1.0  # Times tol: how far to go on after a proof.


def solve(oracle: Oracle, iterate: Iterate, plan: Plan, limits: Limits) -> Outcome:
    """A member that passes no test stops where its own Hessian can take over."""
    tol, most = max(limits.tol, FINEST_TOL), min(plan.passes, limits.max_steps)

    def far(oracle: Oracle, iterate: Iterate, members: np.ndarray) -> np.ndarray:
        """Whether the next pass would not yet end the descent, if the gap falls as it last did."""
        gap, value, by_sample = iterate.step.gap, iterate.point.value, plan.by_sample[members]
        fall = np.minimum(gap / iterate.previous_gap, 1)
        bound = np.where(plan.by_ridge[members], _ridge_bound(oracle, iterate), np.inf)
        due = by_sample & _is_trusted(OVERSTATED * gap * fall, fall, value, tol)
        due |= is_near(2 * bound * fall, value, tol) | is_near(gap, value, FINEST_IN_FLOAT32)
        due |= ~by_sample & ~(bound < PROVABLE * gap) & is_near(gap * fall, value, NEAR / 10)
        lags = (iterate.passes > GRACE) & ~is_near(
            gap, value, 1e-10 ** (iterate.passes / plan.passes)
        )
        return ~(due & (iterate.moves > 0) | lags) & (iterate.passes < most - 1)

    wanted = Derivatives(value=not plan.in_float32)
    iterate = descent.descend(oracle, plan.method, iterate, trials(wanted, plan.in_float32), far)
    outcome = Outcome.of(oracle, iterate, np.zeros(plan.by_sample.size, bool))
    near = iterate.is_near(1e3 * tol + 1e-7) & (iterate.passes < most)
    members = np.flatnonzero((plan.by_ridge | plan.by_sample) & near)
    by_sample = oracle.samples[plan.by_sample]
    sampled = by_sample.size if oracle.loss.params else np.unique(by_sample).size
    count = 1 + 4 * oracle.l2.shape[1] ** 2 * sampled // HELD_CELLS
    for chunk in filter(len, np.array_split(members, count)):
        whole = oracle, iterate
        part, own = whole if chunk.size == near.size else take(whole, chunk)
        outcome = put(outcome, chunk, _checked(part, own, chunk, plan, tol, most))
    return outcome


def _checked(
    oracle: Oracle, iterate: Iterate, members: np.ndarray, plan: Plan, tol: float, most: int
) -> Outcome:
    """Go on in float64 until a convergence test passes."""
    by_ridge, by_sample = plan.by_ridge[members], plan.by_sample[members]
    proven, sampled = np.zeros(members.size, bool), None
    if by_sample.any():
        sampled = plan.sampled(members, oracle.feasible(iterate.ahead))
        by_sample = by_sample & sampled.sound
    last_by_sample = iterate.passes + MOST_CHECKS

    def unproven(oracle: Oracle, iterate: Iterate, places: np.ndarray) -> np.ndarray:
        gap, value = iterate.step.gap, iterate.point.value
        if np.isinf(value).all():  # There has been no pass yet.
            return (by_sample | by_ridge)[places] & (iterate.passes < most)
        bound = np.where(by_ridge[places], _ridge_bound(oracle, iterate), np.inf)
        holds = is_near(bound, value, tol)
        asked = (
            ~holds & by_sample[places] & _is_trusted(gap, gap / iterate.previous_gap, value, tol)
        )
        if sampled and asked.any():
            part, point = take((oracle, iterate.point), asked)
            matrices = Hessians.of(
                part, sampled.hessians, plan.in_float32, sampled.which[places[asked]]
            )
            step = newton.unconfined(part, matrices, point)
            settled = abs(step.direction).max(axis=1) <= SETTLED
            holds[asked] = is_near(step.gap, point.value, tol) & settled
        proven[places] = holds & np.isfinite(value)
        hopeful = by_sample[places] & (iterate.passes < last_by_sample[places]) | (
            bound < PROVABLE * gap
        )
        ended = holds & is_near(gap, value, max(tol * plan.polish, FINEST_TOL))
        return ~ended & hopeful & (iterate.passes < most)

    iterate = descent.descend(
        oracle, plan.method, iterate.without_value(), trials(Derivatives(), False), unproven
    )
    return Outcome.of(oracle, iterate, proven)


def _is_trusted(gap: np.ndarray, fall: np.ndarray, value: np.ndarray, tol: float) -> np.ndarray:
    return is_near(gap, value, np.where(BRISK * fall <= 1, tol, tol / 100))


def _ridge_bound(oracle: Oracle, iterate: Iterate) -> Any:
    """The gap if the rows added no curvature to the ridge's, and little to the intercepts'."""
    gradient, flattest = iterate.point.gradient, FLATTEST * abs(iterate.point.value)[:, None]
    least = np.where(oracle.scaling.metric > 0, oracle.l2, flattest)
    return np.vecdot(gradient, gradient / least) / 2
