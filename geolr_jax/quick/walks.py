"""The descent loop of `solvers.descent` for a batch on the host. Members leave as they finish."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.problem import Point
from geolr_jax.quick.objectives import EXACT_NOISE, ROUGH_NOISE, Objectives
from geolr_jax.quick.readings import Reading
from geolr_jax.solvers.descent import Step, Walk, is_enough, reach, shortening
from geolr_jax.trees import put, take

STRETCH = 3  # A step grows by this times the square of the share of slope that the last one left.


class Method(NamedTuple):
    """As on the device, but for a batch of objectives."""

    propose: Callable[[Objectives, Any, Point, np.ndarray], Step]
    # From the change in θ and in the gradient.
    learn: Callable[[Objectives, Any, np.ndarray, np.ndarray], Any] = lambda _, memory, s, y: memory


def begin(objectives: Objectives, method: Method, memory: Any, point: Point) -> Walk:
    step = method.propose(objectives, memory, point, point.theta)
    count = np.zeros(len(point.theta), int)
    length = np.minimum(1, reach(point.theta) / _norm(step.direction))
    return Walk(point, memory, step, length, step.gap, count + 1, count)


def descend(
    objectives: Objectives,
    method: Method,
    walk: Walk,
    goes_on: Callable[[Objectives, Walk, np.ndarray], np.ndarray],
    reading: Reading,
    rough: bool,
) -> Walk:
    """While `goes_on(objectives, walk, members)`. A Hessian that is read replaces the memory."""
    whole, members = walk, np.arange(walk.length.size)
    while True:
        going = goes_on(objectives, walk, members) & np.isfinite(walk.step.gap)
        if not going.all():
            whole = walk if members.size == whole.length.size else put(whole, members, walk)
            if not going.any():
                return whole
            objectives, walk, members = take((objectives, walk, members), going)
        walk = _iterate(objectives, method, walk, reading, rough)


def unvalued(walk: Walk) -> Walk:
    """The walk, about to change its precision. Values of two precisions cannot be compared."""
    return walk._replace(point=walk.point._replace(value=walk.point.value + np.inf))


def ahead(objectives: Objectives, walk: Walk) -> np.ndarray:
    """θ after the step that the walk would try next."""
    theta = walk.point.theta + walk.length[:, None] * walk.step.direction
    frame = objectives.frame
    return theta.clip(frame.lower, frame.upper) if objectives.cornered else theta


def _iterate(
    objectives: Objectives, method: Method, walk: Walk, reading: Reading, rough: bool
) -> Walk:
    here, expected = walk.point, walk.length * walk.step.decrease
    trial, hessian = objectives.at(ahead(objectives, walk), reading, rough)
    s, y = trial.theta - here.theta, trial.gradient - here.gradient
    if not reading.value:  # Then the trapezoid rule follows it.
        rise = np.vecdot(here.gradient + y / 2, s)
        rise += np.vecdot(objectives.l1, abs(trial.theta) - abs(here.theta))
        trial = trial._replace(value=here.value + rise)
    rise, noise = trial.value - here.value, ROUGH_NOISE if rough else EXACT_NOISE
    accepted = is_enough(rise, expected, noise * abs(here.value)) & np.isfinite(y.sum(axis=1))

    # A step that failed still tells how the objective curves, and how far a step can be trusted.
    memory = hessian if reading.hessian else method.learn(objectives, walk.memory, s, y)
    longest, previous_gap = np.where(walk.length < 1, 2 * _norm(s), np.inf), walk.step.gap
    if not accepted.all():
        trial = put(trial, ~accepted, take(here, ~accepted))
        if reading.hessian:
            memory[~accepted] = walk.memory[~accepted]
        tried = walk.length * _norm(walk.step.direction)
        longest = np.where(accepted, longest, tried * shortening(rise, expected))
        previous_gap = np.where(accepted, previous_gap, walk.previous_gap)
    step = method.propose(objectives, memory, trial, here.theta + walk.step.direction)
    stretch: Any = 1.0
    if reading.hessian and not objectives.cornered:
        # Where curvature fades, as in a loss's tail, Newton's steps fall short again and again.
        left = (np.vecdot(trial.gradient, s) / np.vecdot(here.gradient, s)).clip(0, 0.4)
        stretch = np.where(accepted & (walk.length >= 1), 1 + STRETCH * left**2, 1)
    length = np.minimum(stretch, np.minimum(longest, reach(trial.theta)) / _norm(step.direction))
    return Walk(trial, memory, step, length, previous_gap, walk.passes + 1, walk.moves + accepted)


def _norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))
