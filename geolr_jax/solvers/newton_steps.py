"""Newton's step for a batch in NumPy: by own Hessians, or by BFGS updates of a shared one."""

from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.problem import Point
from geolr_jax.solvers import active_set, newton
from geolr_jax.solvers.descent import Method, Step, is_curved
from geolr_jax.solvers.hessians import Hessians, curve_upwards
from geolr_jax.trees import put

FLOOR = 0.5  # On a plateau, eigenvalues near 0 are noise, and would send a random start far away.
MOST_UPDATES = 10
MOST_FACES = 100  # A step that needs more has a singular Hessian, and ends the descent.


def by_own_hessians(oracle: Oracle, in_float32: bool) -> Method:
    """The memory is the Hessians."""

    def propose(oracle: Oracle, hessians: np.ndarray, point: Point, guess: Any) -> Step:
        if not oracle.loss.convex:
            hessians = _convexified(oracle, hessians, point)
        return _step(oracle, Hessians.of(oracle, hessians, in_float32), point, guess)

    return Method(propose, may_stretch=not oracle.has_breakpoints)


def _convexified(oracle: Oracle, hessians: np.ndarray, point: Point) -> np.ndarray:
    if not (bent := ~curve_upwards(oracle, hessians, oracle.moving)).any():
        return hessians
    free = oracle.breakpoints.orthant(point.theta, point.gradient).free & oracle.moving
    ridge = oracle.l2[bent, None] * np.eye(free.shape[1])
    convex = newton.convexified(hessians[bent] + ridge, free[bent], FLOOR)
    return put(hessians, bent, convex - ridge)


class BfgsUpdates(NamedTuple):
    vectors: np.ndarray  # As `Hessians.updates`.
    learnt: np.ndarray

    @classmethod
    def empty(cls, theta: np.ndarray) -> "BfgsUpdates":
        return cls(
            np.zeros((len(theta), 2 * MOST_UPDATES, theta.shape[1])), np.zeros(len(theta), int)
        )


def by_bfgs(hessian: np.ndarray, in_float32: bool) -> Method:
    """Unlike L-BFGS it gives a matrix, which the active-set step needs."""

    def matrices(oracle: Oracle, updates: BfgsUpdates) -> Hessians:
        shared, used = Hessians.of(oracle, hessian[None], in_float32), 2 * updates.learnt.max()
        return shared._replace(updates=updates.vectors[:, :used]) if used else shared

    def propose(oracle: Oracle, updates: BfgsUpdates, point: Point, guess: Any) -> Step:
        return _step(oracle, matrices(oracle, updates), point, guess)

    def learn(oracle: Oracle, updates: BfgsUpdates, s: Any, y: Any, _: Any) -> BfgsUpdates:
        expected = matrices(oracle, updates).times(s)
        learns = is_curved(s, y) & is_curved(s, expected) & (updates.learnt < MOST_UPDATES)
        for place, vector in enumerate(newton.bfgs_terms(expected, s, y)):
            updates.vectors[learns, 2 * updates.learnt[learns] + place] = vector[learns]
        return BfgsUpdates(updates.vectors, updates.learnt + learns)

    return Method(propose, learn)


def _step(oracle: Oracle, matrices: Hessians, point: Point, guess: Any) -> Step:
    if not oracle.has_breakpoints:
        return unconfined(oracle, matrices, point)

    def solve(free: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return matrices.solve(vector[..., None], free)[..., 0], free.any(axis=1)

    model = active_set.Quadratic(matrices.times, solve, MOST_FACES, shortenings=2)
    step = active_set.step(model, point, oracle.breakpoints, guess)
    return step._replace(gap=np.where(step.products < MOST_FACES, step.gap, np.nan), products=None)


def unconfined(oracle: Oracle, matrices: Hessians, point: Point) -> Step:
    """The step in the orthant that lies downhill, ignoring its bounds. It overstates the gap."""
    slope, free = point.gradient, None
    if oracle.has_breakpoints:
        orthant = oracle.breakpoints.orthant(point.theta, point.gradient)
        slope, free = orthant.free * (slope + orthant.slope), orthant.free
    direction = -matrices.solve(slope[..., None], free)[..., 0]
    decrease = -np.vecdot(slope, direction)
    return Step(oracle.centred(direction), decrease, decrease / 2, None)
