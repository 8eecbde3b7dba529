"""Descent by a curvature that is not the members' own, and the proofs that they have arrived.

A borrowed model can hide a direction in which a member is still far from its optimum. So the gap is
bounded either by the member's ridge alone, or by a judge: a Hessian on some of its own rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.quick import steps, walks
from geolr_jax.quick.matrices import HELD_CELLS, Matrices
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.own import MOST_CHECKS, NEAR, Outcome
from geolr_jax.quick.readings import Reading
from geolr_jax.quick.walks import Method
from geolr_jax.solvers.descent import Walk, is_near
from geolr_jax.solvers.state import FINEST_TOL, Limits
from geolr_jax.trees import put, take

FINEST_ROUGH = 1e-13  # A gap that float32's noise still lets a step reach.
OVERSTATED = 4  # About how much a judge overstates the gap.
BRISK = 4  # A gap that falls by less in a step must be smaller still, to be trusted.
# A far row that is leaving lends curvature which will not last. A judge has no row beyond so many
# standard deviations, so while any of its rows is leaving, its step is longer than `SETTLED`.
FARTHEST, SETTLED = 30, 2e-4
FLATTEST = 1e-4  # The least share of the objective that an intercept's curvature is taken to be.
PROVABLE = 1e5  # The most by which a ridge's bound may exceed the gap, to be worth pursuing.
GRACE = 15  # Passes, before a member must keep the pace that ends within its plan.


class Judges(NamedTuple):
    hessians: np.ndarray
    which: np.ndarray  # For each member.
    sound: np.ndarray  # For each member, whether its judge is well conditioned.


class Plan(NamedTuple):
    method: Method
    passes: int  # The most that are worth making.
    rough: bool
    by_ridge: np.ndarray  # For each member, whether its ridge may be the proof.
    judged: np.ndarray
    judges: Callable[[np.ndarray, np.ndarray], Judges]  # For these members, at their θ.
    polish: float = 1.0  # Times tol: how far to go on after a proof.


def solve(objectives: Objectives, walk: Walk, plan: Plan, limits: Limits) -> Outcome:
    """Members that have no proof stop where their own Hessians can take over."""
    tol, most = max(limits.tol, FINEST_TOL), min(plan.passes, limits.max_steps)

    def far(objectives: Objectives, walk: Walk, members: np.ndarray) -> np.ndarray:
        """Whether the next pass would not yet end the walk, if the gap falls as it last did."""
        gap, value, judged = walk.step.gap, walk.point.value, plan.judged[members]
        fall = np.minimum(gap / walk.previous_gap, 1)
        bound = np.where(plan.by_ridge[members], _ridge_bound(objectives, walk), np.inf)
        due = judged & _is_trusted(OVERSTATED * gap * fall, fall, value, tol)
        due |= is_near(2 * bound * fall, value, tol) | is_near(gap, value, FINEST_ROUGH)
        due |= ~judged & ~(bound < PROVABLE * gap) & is_near(gap * fall, value, NEAR / 10)
        lags = (walk.passes > GRACE) & ~is_near(gap, value, 1e-10 ** (walk.passes / plan.passes))
        return ~(due & (walk.moves > 0) | lags) & (walk.passes < most - 1)

    reading = Reading(value=not plan.rough)
    walk = walks.descend(objectives, plan.method, walk, far, reading, plan.rough)
    outcome = Outcome.of(objectives, walk, np.zeros(plan.judged.size, bool))
    near = is_near(walk.step.gap, walk.point.value, 1e3 * tol + 1e-7) & (walk.passes < most)
    members = np.flatnonzero((plan.by_ridge | plan.judged) & near)
    judged = objectives.samples[plan.judged]
    judges = judged.size if objectives.loss.params else np.unique(judged).size
    count = 1 + 4 * objectives.l2.shape[1] ** 2 * judges // HELD_CELLS
    for chunk in filter(len, np.array_split(members, count)):
        whole = objectives, walk
        part, own_walk = whole if chunk.size == near.size else take(whole, chunk)
        outcome = put(outcome, chunk, _checked(part, own_walk, chunk, plan, tol, most))
    return outcome


def _checked(
    objectives: Objectives, walk: Walk, members: np.ndarray, plan: Plan, tol: float, most: int
) -> Outcome:
    """Passes in float64, until a proof holds."""
    by_ridge, judged = plan.by_ridge[members], plan.judged[members]
    proven, judges = np.zeros(members.size, bool), None
    if judged.any():
        judges = plan.judges(members, walks.ahead(objectives, walk))
        judged = judged & judges.sound
    last_judged = walk.passes + MOST_CHECKS

    def unproven(objectives: Objectives, walk: Walk, places: np.ndarray) -> np.ndarray:
        gap, value = walk.step.gap, walk.point.value
        if np.isinf(value).all():  # There has been no pass yet.
            return (judged | by_ridge)[places] & (walk.passes < most)
        bound = np.where(by_ridge[places], _ridge_bound(objectives, walk), np.inf)
        holds = is_near(bound, value, tol)
        asked = ~holds & judged[places] & _is_trusted(gap, gap / walk.previous_gap, value, tol)
        if judges and asked.any():
            part, point = take((objectives, walk.point), asked)
            matrices = Matrices.of(part, judges.hessians, plan.rough, judges.which[places[asked]])
            step = steps.unconfined(part, matrices, point)
            settled = abs(step.direction).max(axis=1) <= SETTLED
            holds[asked] = is_near(step.gap, point.value, tol) & settled
        proven[places] = holds & np.isfinite(value)
        hopeful = judged[places] & (walk.passes < last_judged[places]) | (bound < PROVABLE * gap)
        ended = holds & is_near(gap, value, max(tol * plan.polish, FINEST_TOL))
        return ~ended & hopeful & (walk.passes < most)

    walk = walks.descend(objectives, plan.method, walks.unvalued(walk), unproven, Reading(), False)
    return Outcome.of(objectives, walk, proven)


def _is_trusted(gap: np.ndarray, fall: np.ndarray, value: np.ndarray, tol: float) -> np.ndarray:
    return is_near(gap, value, np.where(BRISK * fall <= 1, tol, tol / 100))


def _ridge_bound(objectives: Objectives, walk: Walk) -> Any:
    """The gap if the rows added no curvature to the ridge's, and little to the intercepts'."""
    gradient, flattest = walk.point.gradient, FLATTEST * abs(walk.point.value)[:, None]
    least = np.where(objectives.frame.metric > 0, objectives.l2, flattest)
    return np.vecdot(gradient, gradient / least) / 2
