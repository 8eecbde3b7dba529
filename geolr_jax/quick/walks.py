"""The descent loop of `solvers.descent` for a batch on the host. Members leave as they finish."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.problem import Point
from geolr_jax.quick.objectives import EXACT_NOISE, ROUGH_NOISE, Objectives
from geolr_jax.quick.readings import Reading
from geolr_jax.solvers.descent import Step, Walk, is_enough, reach, shortening
from geolr_jax.trees import put, take


class Method(NamedTuple):
    """As on the device, but for a batch of objectives."""

    propose: Callable[[Objectives, Any, Point, np.ndarray], Step]
    # From the change in θ and in the gradient, which are 0 where a step failed.
    learn: Callable[[Objectives, Any, np.ndarray, np.ndarray], Any] = lambda _, memory, s, y: memory


def begin(
    objectives: Objectives, method: Method, memory: Any, point: Point, target: Any = None
) -> Walk:
    step = method.propose(objectives, memory, point, point.theta if target is None else target)
    length = np.minimum(1, reach(point.theta) / np.sqrt(np.vecdot(step.direction, step.direction)))
    count = np.zeros(length.size, int)
    return Walk(point, memory, step._replace(products=None), length, step.gap, count + 1, count)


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

    if stayed := not accepted.all():
        trial, s[~accepted], y[~accepted] = put(trial, ~accepted, take(here, ~accepted)), 0, 0
        if reading.hessian:
            hessian[~accepted] = walk.memory[~accepted]
    memory = hessian if reading.hessian else method.learn(objectives, walk.memory, s, y)
    after = begin(objectives, method, memory, trial, here.theta + walk.step.direction)
    length, previous_gap = after.length, walk.step.gap
    if stayed:
        length = np.where(accepted, length, walk.length * shortening(rise, expected))
        previous_gap = np.where(accepted, previous_gap, walk.previous_gap)
    passes, moves = walk.passes + 1, walk.moves + accepted
    return Walk(trial, memory, after.step, length, previous_gap, passes, moves)
