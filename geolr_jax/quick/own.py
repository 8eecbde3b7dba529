"""Newton's method on each member's own Hessians, and the proof that it has arrived.

Where Hessians are dear, they are read in float32 and only until the optimum is near. The last one
then guides a pass or two in float64, which decide.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.quick import steps, walks
from geolr_jax.quick.matrices import Matrices, curve_upwards, largest_curvature
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.readings import Reading
from geolr_jax.solvers.descent import Walk, is_near
from geolr_jax.solvers.state import FINEST_TOL, Limits
from geolr_jax.trees import put, take

NEAR = 1e-5  # The gap from which a rough Hessian is kept.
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
    def of(cls, objectives: Objectives, walk: Walk, proven: np.ndarray) -> "Outcome":
        """The last step costs no pass, and gains digits."""
        theta, gap = walks.ahead(objectives, walk), walk.step.gap
        proven = proven & np.isfinite(theta).all(axis=1)
        return cls(theta, walk.point.value - gap, gap, walk.passes, proven)


def descend(
    objectives: Objectives,
    theta: np.ndarray,
    done: Callable[[Objectives, Walk], np.ndarray],
    passes: Any,
    rough: bool,
) -> Walk:
    """With a new Hessian for every step. The walk's memory is the last."""
    method, reading = steps.by_own_hessians(rough), Reading(hessian=True)
    point, hessians = objectives.at(theta, reading, rough)
    passes = passes + np.zeros(len(theta), int)

    def goes_on(objectives: Objectives, walk: Walk, members: np.ndarray) -> np.ndarray:
        return ~done(objectives, walk) & (walk.passes < passes[members])

    walk = walks.begin(objectives, method, hessians, point)
    return walks.descend(objectives, method, walk, goes_on, reading, rough)


def within(goal: float) -> Callable[[Objectives, Walk], np.ndarray]:
    return lambda _, walk: is_near(walk.step.gap, walk.point.value, goal)


def solve(
    objectives: Objectives, theta: np.ndarray, limits: Limits, rough: int, borrowed: bool
) -> Outcome:
    """`rough` counts the attempts in float32.

    A `borrowed` start may have learnt from rows held out, so no trace of it may remain.
    """
    tol, most = max(limits.tol, FINEST_TOL), np.minimum(limits.max_steps, MOST_HESSIANS)

    def ends(objectives: Objectives, walk: Walk) -> np.ndarray:
        """At an optimum, or where the gap falls no faster than on the way to infinity."""
        if not (near := is_near(walk.step.gap, walk.point.value, max(tol, 1e-10))).any():
            return near
        slow = (CONTRACTION * walk.step.gap > walk.previous_gap) & (walk.moves > 1)
        slow &= is_near(walk.step.gap, walk.point.value, 1e-13)
        return _is_polished(walk, tol, rough=False) & _has_arrived(objectives, walk, tol) | slow

    if not rough:
        walk = descend(objectives, theta, ends, most, False)
        return _judged(objectives, walk, tol, False, borrowed)[0]
    walk = descend(objectives, theta, within(NEAR), most - 1, True)
    near = within(NEAR)(objectives, walk) & (walk.passes < limits.max_steps)
    outcome, sound = _judged(
        objectives, _checked(objectives, walk, near, limits), tol, True, borrowed
    )
    again = near & ~outcome.proven & (outcome.passes < limits.max_steps)
    for group, attempts in ((again & sound, rough - 1), (again & ~sound, 0)):
        if group.any():
            part, theta, used = take((objectives, outcome.theta, outcome.passes), group)
            left = limits._replace(
                max_steps=np.broadcast_to(limits.max_steps, group.size)[group] - used
            )
            found = solve(part, theta, left, attempts, borrowed)
            outcome = put(outcome, group, found._replace(passes=used + found.passes))
    return outcome


def _checked(objectives: Objectives, walk: Walk, near: np.ndarray, limits: Limits) -> Walk:
    """Passes in float64. Members that get none, or whose Hessian fails them, lose their value."""
    before, tol = walk.passes, max(limits.tol, FINEST_TOL)
    last = np.minimum(before + MOST_CHECKS, limits.max_steps)

    def is_done(objectives: Objectives, walk: Walk) -> np.ndarray:
        return _is_polished(walk, tol, rough=True) & _has_arrived(objectives, walk, tol)

    def goes_on(objectives: Objectives, walk: Walk, members: np.ndarray) -> np.ndarray:
        pays = (CONTRACTION * walk.step.gap < walk.previous_gap) & (walk.passes < last[members])
        return near[members] & (
            (walk.passes == before[members]) | pays & ~is_done(objectives, walk)
        )

    method = steps.by_own_hessians(rough=True)
    walk = walks.descend(objectives, method, walks.unvalued(walk), goes_on, Reading(), False)
    value = np.where(is_done(objectives, walk), walk.point.value, np.inf)
    return walk._replace(point=walk.point._replace(value=value))


def _judged(
    objectives: Objectives, walk: Walk, tol: float, rough: bool, borrowed: bool
) -> tuple[Outcome, np.ndarray]:
    """Also says whose Hessians are well conditioned."""
    outcome = Outcome.of(objectives, walk, _has_arrived(objectives, walk, tol))
    among = objectives.moving
    if objectives.cornered and not borrowed:
        among = among & ~objectives.corners.touch(outcome.theta)
    sound = Matrices.of(objectives, walk.memory, rough).are_well_conditioned(among, rough)
    if not objectives.loss.convex:  # A saddle is no optimum.
        sound &= curve_upwards(objectives, walk.memory, among)
    return outcome._replace(proven=outcome.proven & sound), sound


def _has_arrived(objectives: Objectives, walk: Walk, tol: float) -> np.ndarray:
    """A small gap is not enough. Towards an optimum at infinity, each step still moves a margin."""
    value, step = walk.point.value, walk.step
    # No standardised value exceeds this root, so it bounds the move without a pass.
    drift = np.sqrt(objectives.total / objectives.lightest) * abs(step.direction).sum(axis=1)
    width = np.sqrt(np.minimum(1, abs(value) / largest_curvature(walk.memory)))
    return is_near(step.gap, value, tol) & np.isfinite(value) & (drift <= SETTLED * width)


def _is_polished(walk: Walk, tol: float, rough: bool) -> np.ndarray:
    """An exact step squares the error in θ. A rough one cuts it about as the last one did."""
    error = abs(walk.step.direction).max(axis=1)
    rate = np.sqrt(np.fmin(walk.step.gap / walk.previous_gap, 1)) if rough else error
    return error * rate <= max(POLISH * tol, 1e-13) * (10 if rough else 1)
