"""Newton's step on a dense Hessian, with L1 and bounds, and three ways to keep that Hessian."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.operators.blocks import dot, inner
from geolr_jax.problems.oracle import Oracle, Point
from geolr_jax.solvers import active_set
from geolr_jax.solvers.descent import Method, Step, is_curved
from geolr_jax.solvers.factoring import for_each_member
from geolr_jax.solvers.hessians import Hessians, curve_upwards
from geolr_jax.trees import choose, put

FLOOR = 0.5  # On a plateau, eigenvalues near 0 are noise, and would send a random start far away.
MOST_UPDATES = 10
MOST_FACES = 100  # A step that needs more may have a singular Hessian.


def step(oracle: Oracle, matrices: Hessians, point: Point, guess: Any, most_faces: int) -> Step:
    """The minimum of the quadratic model, or the best point that so many solves reach."""
    if not oracle.has_breakpoints:
        return unconfined(oracle, matrices, point)

    def solve(free: Any, vector: Any) -> tuple[Any, Any]:
        return matrices.solve(vector[..., None], free)[..., 0], free.any(axis=1)

    model = active_set.Quadratic(matrices.times, solve, most_faces, shortenings=2)
    return active_set.step(model, point, oracle.breakpoints, guess)


def unconfined(oracle: Oracle, matrices: Hessians, point: Point) -> Step:
    """The step in the orthant that lies downhill, ignoring its bounds. It overstates the gap."""
    slope, free = point.gradient, None
    if oracle.has_breakpoints:
        orthant = oracle.breakpoints.orthant(point.theta, point.gradient)
        slope, free = orthant.pseudo_gradient(slope), orthant.free
    direction = -matrices.solve(slope[..., None], free)[..., 0]
    decrease = -inner(slope, direction)
    return Step(direction, decrease, decrease / 2)


def _quick_step(oracle: Oracle, matrices: Hessians, point: Point, guess: Any) -> Step:
    """A gap of NaN ends the descent, and so leaves a hard member to the outer loop."""
    found = step(oracle, matrices, point, guess, MOST_FACES)
    if not oracle.has_breakpoints:
        return found._replace(direction=oracle.centred(found.direction))
    return found._replace(gap=np.where(found.products < MOST_FACES, found.gap, np.nan))


def by_own_hessians(oracle: Oracle, in_float32: bool) -> Method:
    """The memory is the Hessians of the mean loss, which every pass reads anew."""

    def propose(oracle: Oracle, hessians: np.ndarray, point: Point, guess: Any) -> Step:
        if not oracle.loss.convex:
            hessians = _convexified_where_bent(oracle, hessians, point)
        return _quick_step(oracle, Hessians.of(oracle, hessians, in_float32), point, guess)

    return Method(propose, may_stretch=not oracle.has_breakpoints)


def _convexified_where_bent(oracle: Oracle, hessians: np.ndarray, point: Point) -> np.ndarray:
    if not (bent := ~curve_upwards(oracle, hessians, oracle.moving)).any():
        return hessians
    free = oracle.breakpoints.orthant(point.theta, point.gradient).free & oracle.moving
    ridge = oracle.l2[bent, None] * np.eye(free.shape[1])
    return put(hessians, bent, convexified(hessians[bent] + ridge, free[bent], FLOOR) - ridge)


def _updated(_: Oracle, matrices: Hessians, s: Any, y: Any, accepted: Any) -> Hessians:
    gained, lost = (v[..., None] * v[:, None] for v in _bfgs_terms(matrices.times(s), s, y))
    updated = matrices._replace(hessians=matrices.hessians + gained - lost)
    return choose(accepted & is_curved(s, y), updated, matrices)


def _thorough_step(oracle: Oracle, matrices: Hessians, point: Point, guess: Any) -> Step:
    return step(oracle, matrices, point, guess, most_faces=20 + 3 * guess.shape[1])


BY_OWN_BFGS = Method(_thorough_step, _updated)
"""The memory is each member's own `Hessians`, which BFGS updates keep current for a few steps."""


class BfgsUpdates(NamedTuple):
    vectors: np.ndarray  # As `Hessians.updates`.
    learnt: np.ndarray

    @classmethod
    def empty(cls, theta: np.ndarray) -> "BfgsUpdates":
        members, size = theta.shape
        return cls(np.zeros((members, 2 * MOST_UPDATES, size)), np.zeros(members, int))


def by_shared_bfgs(hessian: np.ndarray, in_float32: bool) -> Method:
    """The memory is updates to one shared Hessian. Unlike L-BFGS, it gives `step` a matrix."""

    def matrices(oracle: Oracle, updates: BfgsUpdates) -> Hessians:
        shared, used = Hessians.of(oracle, hessian[None], in_float32), 2 * updates.learnt.max()
        return shared._replace(updates=updates.vectors[:, :used]) if used else shared

    def propose(oracle: Oracle, updates: BfgsUpdates, point: Point, guess: Any) -> Step:
        return _quick_step(oracle, matrices(oracle, updates), point, guess)

    def learn(oracle: Oracle, updates: BfgsUpdates, s: Any, y: Any, _: Any) -> BfgsUpdates:
        expected = matrices(oracle, updates).times(s)
        learns = is_curved(s, y) & is_curved(s, expected) & (updates.learnt < MOST_UPDATES)
        for place, vector in enumerate(_bfgs_terms(expected, s, y)):
            updates.vectors[learns, 2 * updates.learnt[learns] + place] = vector[learns]
        return BfgsUpdates(updates.vectors, updates.learnt + learns)

    return Method(propose, learn)


def _bfgs_terms(expected: Any, s: Any, y: Any) -> list[Any]:
    """What a Hessian gains and loses, squared, to give y for s where it gave `expected`."""
    return [v / inner(s, v)[:, None] ** 0.5 for v in (y, expected)]


def convexified(hessians: Any, free: Any, floor: float = 0.0) -> Any:
    """The Hessians with their negative curvature mirrored, so that steps run away from saddles.

    Coordinates that are held at 0 or a bound are left out: at an optimum they alone may curve
    downwards, and mirroring them with the others would spoil Newton's convergence.
    No eigenvalue is left below `floor` times the size of the most negative one.
    """
    xp = hessians.__array_namespace__()
    size = abs(xp.linalg.diagonal(hessians)) ** 0.5
    scale, itself = size[..., None] * size[:, None], xp.eye(size.shape[-1], dtype=bool)
    scaled = hessians / scale
    coupled = (free[..., None] & free[:, None] | itself) & xp.isfinite(scaled)
    return scale * for_each_member(partial(_absolute, floor=floor), xp.where(coupled, scaled, 0))


def _absolute(matrix: Any, floor: Any) -> Any:
    xp = matrix.__array_namespace__()
    values, vectors = xp.linalg.eigh(matrix)
    values = xp.maximum(abs(values), -floor * values[..., :1])
    return dot(vectors * values[..., None, :], vectors.mT)
