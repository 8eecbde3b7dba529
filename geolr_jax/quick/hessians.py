"""Steps by a matrix for each member: the curvature of its mean loss, to which its ridge is added."""

from functools import cache, partial
from typing import Any

import numpy as np

from geolr_jax.problems.problem import Point
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.walks import Method
from geolr_jax.solvers import newton, quadratic
from geolr_jax.solvers.descent import Step, is_curved
from geolr_jax.threads import WORKERS, in_threads
from geolr_jax.trees import joined, take

DAMPING = {True: 1e-6, False: 1e-13}  # Of the diagonal, by whether it was read in float32.
MOST_INFLATION = {True: 3e4, False: 1e8}  # Of the inverse. Well short of 1 / damping.
PROBES = 3
CACHED = 2**19  # Cells of the matrices that are worked on together.
FEW = 24  # Coordinates. With more, it pays to cut out those that are free.


def method(rough: bool) -> Method:
    return Method(partial(step, rough=rough))


def learning(rough: bool) -> Method:
    """With BFGS updates."""

    def learn(objectives: Objectives, hessian: np.ndarray, s: np.ndarray, y: np.ndarray) -> Any:
        expected = (hessian @ s[..., None])[..., 0] + objectives.l2 * s
        kept = ~(is_curved(s, y) & is_curved(s, expected))[:, None]
        return newton.bfgs(hessian, *(np.where(kept, 1, part) for part in (expected, s, y)))

    return method(rough)._replace(learn=learn)


def step(
    objectives: Objectives, hessian: np.ndarray, point: Point, guess: Any, rough: bool
) -> Step:
    if (count := min(len(hessian), hessian.size // CACHED)) > 1:
        parts = np.array_split(np.arange(len(hessian)), min(len(hessian), count + -count % WORKERS))
        arguments = objectives, hessian, point, guess
        return joined(
            in_threads(lambda at: _step(*take(arguments, np.s_[at[0] : at[-1] + 1]), rough), parts)
        )
    return _step(objectives, hessian, point, guess, rough)


def _step(
    objectives: Objectives, hessian: np.ndarray, point: Point, guess: Any, rough: bool
) -> Step:
    matrix = _completed(objectives, hessian, rough)
    if not objectives.cornered:
        direction = -np.linalg.solve(matrix, point.gradient[..., None])[..., 0]
        decrease = -np.vecdot(point.gradient, direction)
        return Step(objectives.centred(direction), decrease, decrease / 2, None)

    def times(vectors: np.ndarray) -> np.ndarray:
        flat = vectors.reshape(-1, *point.theta.shape).swapaxes(0, 1)
        return (flat @ matrix).swapaxes(0, 1).reshape(vectors.shape)

    def solve(free: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, int]:
        return _on_faces(matrix, free, vector[..., None])[..., 0], 0

    model = quadratic.Quadratic(times, solve, 20 + 3 * guess.shape[1], shortenings=2)
    return quadratic.step(model, point, objectives.corners, guess)._replace(products=None)


def is_well_conditioned(
    objectives: Objectives, hessian: np.ndarray, free: np.ndarray, rough: bool
) -> np.ndarray:
    """Whether every free direction has a fair share of curvature, which rounding cannot explain."""
    root = (np.sqrt(_sizes(objectives, hessian)) * (free & objectives.moving))[..., None]
    matrix, probes = _completed(objectives, hessian, rough), root * _probes(free.shape[1])
    solved = np.linalg.solve(matrix, probes) if free.all() else _on_faces(matrix, free, probes)
    return np.sum((root * solved) ** 2, axis=1).max(axis=1) < MOST_INFLATION[rough] ** 2


def largest_curvature(hessian: np.ndarray) -> np.ndarray:
    return hessian.diagonal(0, 1, 2).max(axis=1)


def _sizes(objectives: Objectives, hessian: np.ndarray) -> np.ndarray:
    """The columns are standardised, so each could have the largest curvature that any has."""
    return largest_curvature(hessian)[:, None] + objectives.l2 + 1e-300


def _completed(objectives: Objectives, hessian: np.ndarray, rough: bool) -> np.ndarray:
    """With the ridge and damping, and stiff along directions that no step may take."""
    matrix, planes = hessian.copy(), objectives.frame.planes
    if planes > 1:
        alike = np.tile(np.eye(matrix.shape[1] // planes), (planes, planes))
        matrix += largest_curvature(hessian)[:, None, None] / planes * alike
    added = objectives.l2 + DAMPING[rough] * _sizes(objectives, hessian) + ~objectives.moving
    matrix.reshape(len(matrix), -1)[:, :: matrix.shape[1] + 1] += added
    return matrix


def _on_faces(matrix: np.ndarray, free: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """matrix⁻¹ vectors, among the coordinates that are free."""
    if free.shape[1] <= FEW:
        on_face = np.where(free[:, None] & free[..., None], matrix, np.eye(free.shape[1]))
        return np.linalg.solve(on_face, vectors)
    from scipy.linalg.lapack import dposv

    solved = np.zeros(vectors.shape)
    for member in np.flatnonzero(free.any(axis=1)):
        (kept,) = free[member].nonzero()
        face = matrix[member].take(kept, axis=0).take(kept, axis=1)
        _, found, failed = dposv(face.T, vectors[member, kept], lower=True, overwrite_a=True)
        solved[member, kept] = np.nan if failed else found
    return solved


@cache
def _probes(size: int) -> np.ndarray:
    """Fixed vectors, of which some has a fair part along any given direction."""
    return np.random.default_rng(0).standard_normal((size, PROBES))
