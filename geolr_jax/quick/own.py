"""Newton's method on each member's own Hessians, and the proof that it has arrived.

Hessians are read only until the optimum is near, in float32 where that is quicker. The last one then
guides a pass or two in float64, which decide.
"""

from typing import Any, NamedTuple

import numpy as np

from geolr_jax.quick import hessians, walks
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.readings import Reading
from geolr_jax.solvers.descent import Walk, is_near
from geolr_jax.solvers.state import Limits
from geolr_jax.trees import put, take

NEAR, NEARER = 1e-5, 1e-10  # Gaps from which the last Hessian is trusted, at first and on a retry.
MOST_HESSIANS, MOST_ON_RETRY = 30, 6
MOST_CHECKS = 4
CONTRACTION = 30  # The least fall of the gap, by a Hessian that still holds.
SETTLED = 0.05  # The most that the next step may move any margin.


class Outcome(NamedTuple):
    theta: np.ndarray
    value: np.ndarray
    gap: np.ndarray
    passes: np.ndarray
    proven: np.ndarray

    @classmethod
    def of(cls, objectives: Objectives, walk: Walk, proven: np.ndarray) -> "Outcome":
        """The last step costs no pass, and gains digits."""
        gap = walk.step.gap
        return cls(walks.ahead(objectives, walk), walk.point.value - gap, gap, walk.passes, proven)


def approach(
    objectives: Objectives, theta: np.ndarray, goal: float, passes: Any, rough: bool
) -> Walk:
    """The walk's memory is the Hessian at its point."""
    method, reading = hessians.method(rough), Reading(hessian=True)
    point, hessian = objectives.at(theta, reading, rough)

    def goes_on(objectives: Objectives, walk: Walk, members: np.ndarray) -> np.ndarray:
        return ~is_near(walk.step.gap, walk.point.value, goal) & (walk.passes < passes[members])

    passes = np.broadcast_to(passes, len(theta))
    walk = walks.begin(objectives, method, hessian, point)
    return walks.descend(objectives, method, walk, goes_on, reading, rough)


def solve(
    objectives: Objectives, theta: np.ndarray, limits: Limits, rough: bool, borrowed: bool
) -> Outcome:
    """A `borrowed` start may have learnt from rows held out, so no trace of it may remain."""
    steps = np.full(len(theta), limits.max_steps)
    first, near = _attempt(
        objectives, theta, limits.tol, steps, NEAR, MOST_HESSIANS, rough, borrowed
    )
    if not (again := near & ~first.proven & (first.passes < steps)).any():
        return first
    objectives, theta, used, steps = take((objectives, first.theta, first.passes, steps), again)
    second, _ = _attempt(
        objectives, theta, limits.tol, steps - used, NEARER, MOST_ON_RETRY, False, borrowed
    )
    return put(first, again, second._replace(passes=second.passes + used))


def _attempt(
    objectives: Objectives,
    theta: np.ndarray,
    tol: float,
    steps: np.ndarray,
    goal: float,
    most: int,
    rough: bool,
    borrowed: bool,
) -> tuple[Outcome, np.ndarray]:
    """Also says who came near."""
    walk = approach(objectives, theta, goal, np.minimum(most, steps - 1), rough)
    near, before = (
        is_near(walk.step.gap, walk.point.value, goal) & (walk.passes < steps),
        walk.passes,
    )
    last = np.minimum(before + MOST_CHECKS, steps)

    def goes_on(objectives: Objectives, walk: Walk, members: np.ndarray) -> np.ndarray:
        contracts = CONTRACTION * walk.step.gap < walk.previous_gap
        pays = contracts & (walk.passes < last[members]) & ~_has_arrived(objectives, walk, tol)
        return near[members] & ((walk.passes == before[members]) | pays)

    if near.any():
        method = hessians.method(rough)
        walk = walks.descend(objectives, method, walks.unvalued(walk), goes_on, Reading(), False)
    proven = near & _has_arrived(objectives, walk, tol)
    outcome = Outcome.of(objectives, walk, proven)
    free = objectives.moving | True
    if objectives.cornered and not borrowed:
        free = ~objectives.corners.touch(outcome.theta)
    proven &= hessians.is_well_conditioned(objectives, walk.memory, free, rough)
    return outcome, near


def _has_arrived(objectives: Objectives, walk: Walk, tol: float) -> np.ndarray:
    """A small gap is not enough. Towards an optimum at infinity, each step still moves a margin."""
    value, step = walk.point.value, walk.step
    # No standardised value exceeds this, so it bounds the move without a pass.
    drift = np.sqrt(objectives.total / objectives.lightest) * abs(step.direction).sum(axis=1)
    width = np.sqrt(np.minimum(1, abs(value) / hessians.largest_curvature(walk.memory)))
    near = is_near(step.gap, value, max(tol, 1e-20)) & np.isfinite(value)
    return near & (drift <= SETTLED * width)
