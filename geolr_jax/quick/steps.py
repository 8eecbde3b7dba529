"""Newton's step for a batch: by each member's own Hessian, or by one that BFGS mends for each."""

from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.problem import Point
from geolr_jax.quick.matrices import Matrices, curve_upwards
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.walks import Method
from geolr_jax.solvers import newton, quadratic
from geolr_jax.solvers.descent import Step, is_curved
from geolr_jax.trees import put

MOST_MENDS = 10
MOST_FACES = 100  # A step that needs more has a singular Hessian, and ends the walk.


def by_own_hessians(rough: bool) -> Method:
    """The memory is the Hessians."""

    def propose(objectives: Objectives, hessians: np.ndarray, point: Point, guess: Any) -> Step:
        if not objectives.loss.convex:
            hessians = _convexified(objectives, hessians, point)
        return _step(objectives, Matrices.of(objectives, hessians, rough), point, guess)

    return Method(propose)


def _convexified(objectives: Objectives, hessians: np.ndarray, point: Point) -> np.ndarray:
    if not (bent := ~curve_upwards(objectives, hessians, objectives.moving)).any():
        return hessians
    free = objectives.corners.cell(point.theta, point.gradient).free & objectives.moving
    ridge = objectives.l2[bent, None] * np.eye(free.shape[1])
    return put(hessians, bent, newton.convexified(hessians[bent] + ridge, free[bent]) - ridge)


class Mends(NamedTuple):
    vectors: np.ndarray  # As in `Matrices`.
    learnt: np.ndarray

    @classmethod
    def empty(cls, theta: np.ndarray) -> "Mends":
        return cls(
            np.zeros((len(theta), 2 * MOST_MENDS, theta.shape[1])), np.zeros(len(theta), int)
        )


def by_mending(hessian: np.ndarray, rough: bool) -> Method:
    """Unlike L-BFGS it has a matrix, as a step among corners needs."""

    def matrices(objectives: Objectives, mends: Mends) -> Matrices:
        shared, used = Matrices.of(objectives, hessian[None], rough), 2 * mends.learnt.max()
        return shared._replace(mends=mends.vectors[:, :used]) if used else shared

    def propose(objectives: Objectives, mends: Mends, point: Point, guess: Any) -> Step:
        return _step(objectives, matrices(objectives, mends), point, guess)

    def learn(objectives: Objectives, mends: Mends, s: np.ndarray, y: np.ndarray) -> Mends:
        expected = matrices(objectives, mends).times(s)
        learns = is_curved(s, y) & is_curved(s, expected) & (mends.learnt < MOST_MENDS)
        for place, vector in enumerate(newton.bfgs_mends(expected, s, y)):
            mends.vectors[learns, 2 * mends.learnt[learns] + place] = vector[learns]
        return Mends(mends.vectors, mends.learnt + learns)

    return Method(propose, learn)


def _step(objectives: Objectives, matrices: Matrices, point: Point, guess: Any) -> Step:
    if not objectives.cornered:
        return unconfined(objectives, matrices, point)

    def solve(free: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return matrices.solve(vector[..., None], free)[..., 0], free.any(axis=1)

    model = quadratic.Quadratic(matrices.times, solve, MOST_FACES, shortenings=2)
    step = quadratic.step(model, point, objectives.corners, guess)
    return step._replace(gap=np.where(step.products < MOST_FACES, step.gap, np.nan), products=None)


def unconfined(objectives: Objectives, matrices: Matrices, point: Point) -> Step:
    """Within the cell that lies downhill, as if it had no walls. So it overstates the gap."""
    slope, free = point.gradient, None
    if objectives.cornered:
        cell = objectives.corners.cell(point.theta, point.gradient)
        slope, free = cell.free * (slope + cell.slope), cell.free
    direction = -matrices.solve(slope[..., None], free)[..., 0]
    decrease = -np.vecdot(slope, direction)
    return Step(objectives.centred(direction), decrease, decrease / 2, None)
