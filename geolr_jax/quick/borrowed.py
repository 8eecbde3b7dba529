"""Descent by a curvature that is not the members' own, and the proofs that they have arrived.

A borrowed model can hide a direction in which a member is still far from its optimum. So the gap is
bounded either by the member's ridge alone, or by a judge: a Hessian on some of its own rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.quick import hessians, walks
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.own import NEAR, Outcome
from geolr_jax.quick.readings import Reading
from geolr_jax.quick.walks import Method
from geolr_jax.solvers.descent import Walk, is_near
from geolr_jax.solvers.state import Limits
from geolr_jax.trees import put, take

FINEST_ROUGH = 1e-13  # A gap that float32's noise still lets a step reach.
OVERSTATED = 4  # About how much a judge overstates the gap.
CONTRACTION = 4  # A gap that falls more slowly may belong to a far row that is leaving.
FLATTEST = 1e-4  # The least share of the objective that an intercept's curvature is taken to be.
PROVABLE = 1e5  # The most by which a ridge's bound may exceed the gap, to be worth pursuing.
MOST_CHECKS = 3


class Plan(NamedTuple):
    method: Method
    passes: int  # The most that are worth making.
    rough: bool
    by_ridge: np.ndarray  # For each member, whether its ridge may be the proof.
    judge: Callable[[np.ndarray, np.ndarray], np.ndarray] | None  # Hessians for members at θ.
    judged: np.ndarray


def solve(objectives: Objectives, walk: Walk, plan: Plan, limits: Limits) -> Outcome:
    """Members that have no proof stop where their own Hessians can take over."""
    tol, most = max(limits.tol, 1e-20), min(plan.passes, limits.max_steps)
    provable = plan.by_ridge | plan.judged

    def far(objectives: Objectives, walk: Walk, members: np.ndarray) -> np.ndarray:
        """Whether the next pass would not yet end the walk, if the gap falls as it last did."""
        gap, value = walk.step.gap, walk.point.value
        fall, by_ridge = np.minimum(gap / walk.previous_gap, 1), plan.by_ridge[members]
        bound = np.where(by_ridge, _ridge_bound(objectives, walk), np.inf)
        aimless = ~plan.judged[members] & ~(bound < PROVABLE * gap)
        due = plan.judged[members] & _is_trusted(OVERSTATED * gap * fall, fall, value, tol)
        due |= is_near(2 * bound * fall, value, tol) | is_near(gap, value, FINEST_ROUGH)
        due |= aimless & is_near(gap * fall, value, NEAR / 10)
        return ~(due & (walk.moves > 0)) & (walk.passes < most - 1)

    walk = walks.descend(objectives, plan.method, walk, far, Reading(value=False), plan.rough)
    outcome = Outcome.of(objectives, walk, np.zeros(provable.size, bool))
    members = np.flatnonzero(provable & is_near(walk.step.gap, walk.point.value, 1e3 * tol + 1e-9))
    if not members.size:
        return outcome
    if members.size < provable.size:
        objectives, walk = take((objectives, walk), members)
    return put(outcome, members, _checked(objectives, walk, members, plan, tol, most))


def _checked(
    objectives: Objectives, walk: Walk, members: np.ndarray, plan: Plan, tol: float, most: int
) -> Outcome:
    """Passes in float64, until a proof holds."""
    by_ridge, judged, before = plan.by_ridge[members], plan.judged[members], walk.passes
    proven = np.zeros(members.size, bool)
    last = np.where(judged, np.minimum(before + MOST_CHECKS, most), most)
    judge: Any = plan.judge and plan.judge(members, walks.ahead(objectives, walk))

    def unproven(objectives: Objectives, walk: Walk, places: np.ndarray) -> np.ndarray:
        gap, value = walk.step.gap, walk.point.value
        if not np.isfinite(value).any():
            return walk.passes == before[places]
        bound, fall = _ridge_bound(objectives, walk), gap / walk.previous_gap
        holds = by_ridge[places] & is_near(bound, value, tol)
        asked = ~holds & judged[places] & _is_trusted(gap, fall, value, tol)
        if asked.any():
            holds[asked] = _is_judged_near(
                *take((objectives, walk.point), asked), judge[places[asked]], tol, plan.rough
            )
        proven[places] = holds & np.isfinite(value)
        hopeful = judged[places] | (bound < PROVABLE * gap)
        return ~holds & hopeful & (walk.passes < last[places])

    walk = walks.descend(objectives, plan.method, walks.unvalued(walk), unproven, Reading(), False)
    return Outcome.of(objectives, walk, proven)


def _is_trusted(gap: np.ndarray, fall: np.ndarray, value: np.ndarray, tol: float) -> np.ndarray:
    return is_near(gap, value, np.where(CONTRACTION * fall <= 1, tol, tol / 100))


def _is_judged_near(
    objectives: Objectives, point: Any, hessian: np.ndarray, tol: float, rough: bool
) -> np.ndarray:
    gap = hessians.step(objectives, hessian, point, point.theta, rough).gap
    everywhere = np.ones(point.theta.shape, bool)
    sound = hessians.is_well_conditioned(objectives, hessian, everywhere, rough)
    return is_near(gap, point.value, tol) & sound


def _ridge_bound(objectives: Objectives, walk: Walk) -> np.ndarray:
    """The gap if the rows added no curvature to the ridge's, and little to the intercepts'."""
    point = walk.point
    least = np.where(
        objectives.frame.metric > 0, objectives.l2, FLATTEST * abs(point.value)[:, None]
    )
    return np.vecdot(point.gradient, point.gradient / least) / 2
