"""The descent loop of `solvers.descent` for a batch on the host. Members leave as they finish."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.derivatives import Derivatives
from geolr_jax.problems.oracle import FLOAT32_NOISE, FLOAT64_NOISE, Oracle
from geolr_jax.problems.problem import Point
from geolr_jax.solvers.descent import Iterate, Step, is_enough, reach, shortening
from geolr_jax.trees import put, take

STRETCH = 3  # A step grows by this times the square of the share of slope that the last one left.


class Method(NamedTuple):
    """As on the device, but for a batch of objectives."""

    propose: Callable[[Oracle, Any, Point, np.ndarray], Step]
    # From the change in θ and in the gradient.
    learn: Callable[[Oracle, Any, np.ndarray, np.ndarray], Any] = lambda _, memory, s, y: memory


def begin(oracle: Oracle, method: Method, memory: Any, point: Point) -> Iterate:
    step = method.propose(oracle, memory, point, point.theta)
    count = np.zeros(len(point.theta), int)
    length = np.minimum(1, reach(point.theta) / _norm(step.direction))
    return Iterate(point, memory, step, length, step.gap, count + 1, count)


def descend(
    oracle: Oracle,
    method: Method,
    iterate: Iterate,
    goes_on: Callable[[Oracle, Iterate, np.ndarray], np.ndarray],
    wanted: Derivatives,
    in_float32: bool,
) -> Iterate:
    """While `goes_on(objectives, walk, members)`. A Hessian that is read replaces the memory."""
    whole, members = iterate, np.arange(iterate.length.size)
    while True:
        going = goes_on(oracle, iterate, members) & np.isfinite(iterate.step.gap)
        if not going.all():
            whole = iterate if members.size == whole.length.size else put(whole, members, iterate)
            if not going.any():
                return whole
            oracle, iterate, members = take((oracle, iterate, members), going)
        iterate = _iterate(oracle, method, iterate, wanted, in_float32)


def unvalued(iterate: Iterate) -> Iterate:
    """The walk, about to change its precision. Values of two precisions cannot be compared."""
    return iterate._replace(point=iterate.point._replace(value=iterate.point.value + np.inf))


def ahead(oracle: Oracle, iterate: Iterate) -> np.ndarray:
    """θ after the step that the walk would try next."""
    theta = iterate.point.theta + iterate.length[:, None] * iterate.step.direction
    scaling = oracle.scaling
    return theta.clip(scaling.lower, scaling.upper) if oracle.has_breakpoints else theta


def _iterate(
    oracle: Oracle, method: Method, iterate: Iterate, wanted: Derivatives, in_float32: bool
) -> Iterate:
    here, expected = iterate.point, iterate.length * iterate.step.decrease
    trial, hessian = oracle.at(ahead(oracle, iterate), wanted, in_float32)
    s, y = trial.theta - here.theta, trial.gradient - here.gradient
    if not wanted.value:  # Then the trapezoid rule follows it.
        rise = np.vecdot(here.gradient + y / 2, s)
        rise += np.vecdot(oracle.l1, abs(trial.theta) - abs(here.theta))
        trial = trial._replace(value=here.value + rise)
    rise, noise = trial.value - here.value, FLOAT32_NOISE if in_float32 else FLOAT64_NOISE
    accepted = is_enough(rise, expected, noise * abs(here.value)) & np.isfinite(y.sum(axis=1))

    # A step that failed still tells how the objective curves, and how far a step can be trusted.
    memory = hessian if wanted.hessian else method.learn(oracle, iterate.memory, s, y)
    longest, previous_gap = np.where(iterate.length < 1, 2 * _norm(s), np.inf), iterate.step.gap
    if not accepted.all():
        trial = put(trial, ~accepted, take(here, ~accepted))
        if wanted.hessian:
            memory[~accepted] = iterate.memory[~accepted]
        tried = iterate.length * _norm(iterate.step.direction)
        longest = np.where(accepted, longest, tried * shortening(rise, expected))
        previous_gap = np.where(accepted, previous_gap, iterate.previous_gap)
    step = method.propose(oracle, memory, trial, here.theta + iterate.step.direction)
    stretch: Any = 1.0
    if wanted.hessian and not oracle.has_breakpoints:
        # Where curvature fades, as in a loss's tail, Newton's steps fall short again and again.
        left = (np.vecdot(trial.gradient, s) / np.vecdot(here.gradient, s)).clip(0, 0.4)
        stretch = np.where(accepted & (iterate.length >= 1), 1 + STRETCH * left**2, 1)
    length = np.minimum(stretch, np.minimum(longest, reach(trial.theta)) / _norm(step.direction))
    return Iterate(
        trial, memory, step, length, previous_gap, iterate.passes + 1, iterate.moves + accepted
    )


def _norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))
