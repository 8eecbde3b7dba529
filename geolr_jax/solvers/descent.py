"""The one descent loop: try a step, learn from it if it helped, shorten it if it did not.

Each iteration makes exactly one pass over the rows, so in a batch one member's line search
costs the others nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.geometry import norm
from geolr_jax.problems.problem import Point

SUFFICIENT_DECREASE = 1e-4


class Step(NamedTuple):
    direction: Any
    decrease: Any  # The fall in the objective, to first order.
    gap: Any  # The fall that the method's model expects: its estimate of the distance to go.
    products: Any = 0  # With the Hessian, to find this step.


class Method(NamedTuple):
    """A model of the curvature, as two pure functions of its memory."""

    propose: Callable[[Any, Point, Array], Step]  # Also given the last step's target.
    learn: Callable[[Any, Array, Array], Any]  # From the change in θ and in the gradient.
    radius: Callable[[Array], Array] = lambda theta: reach(theta)


class Iterate(NamedTuple):
    point: Point
    memory: Any
    step: Step
    length: Any  # The share of the step to try next.
    previous_gap: Any
    passes: Any
    moves: Any


def choose[T](condition: Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def is_near(gap: Any, value: Any, tol: Any) -> Any:
    """The stopping rule. A gap is a Newton decrement, so no rescaling of the columns changes it."""
    xp = value.__array_namespace__()
    return abs(gap) <= tol * xp.maximum(abs(value), xp.finfo(value.dtype).eps)


def is_enough(rise: Any, expected: Any, allowed: Any) -> Any:
    """Whether a step has gained a fair share of the fall `expected`, give or take `allowed`."""
    return rise <= allowed - SUFFICIENT_DECREASE * expected


def shortening(rise: Any, expected: Any) -> Any:
    """The share of a failed step to try next, from a parabola through what is known."""
    xp = rise.__array_namespace__()
    return xp.nan_to_num(expected / (2 * (rise + expected))).clip(0.1, 0.5)


def is_curved(s: Any, y: Any) -> Any:
    """Whether a change s in θ and y in the gradient show a curvature to learn from."""
    return (s * y).sum(-1) > 1e-10 * abs(s * y).sum(-1)


def reach(theta: Any) -> Any:
    """The longest step to try."""
    return 10 * (1 + (theta**2).sum(-1) ** 0.5)


def begin(method: Method, memory: Any, point: Point, target: Array | None = None) -> Iterate:
    step = method.propose(memory, point, point.theta if target is None else target)
    length = jnp.minimum(1, method.radius(point.theta) / norm(step.direction))
    return Iterate(point, memory, step, length, step.gap, jnp.int32(0), jnp.int32(0))


def descend(
    evaluate: Callable[[Array, Point], Point],
    method: Method,
    iterate: Iterate,
    keep_going: Callable[[Iterate], Array],
    noise: float,
    least_size: float = 0.0,
) -> Iterate:
    """Walk downhill, by `evaluate(θ, the point it comes from)`.

    `noise` is the rise that may be rounding error, relative to the objective plus `least_size`.
    """

    def once(iterate: Iterate) -> Iterate:
        here, expected = iterate.point, iterate.length * iterate.step.decrease
        trial = evaluate(here.theta + iterate.length * iterate.step.direction, here)
        rise = trial.value - here.value
        accepted = is_enough(rise, expected, noise * (jnp.abs(here.value) + least_size))
        accepted &= jnp.isfinite(trial.gradient).all()

        s, y = trial.theta - here.theta, trial.gradient - here.gradient
        memory = choose(
            accepted & is_curved(s, y), method.learn(iterate.memory, s, y), iterate.memory
        )
        after = begin(
            method, memory, choose(accepted, trial, here), here.theta + iterate.step.direction
        )
        return after._replace(
            length=jnp.where(accepted, after.length, iterate.length * shortening(rise, expected)),
            previous_gap=jnp.where(accepted, iterate.step.gap, iterate.previous_gap),
            passes=iterate.passes + 1,
            moves=iterate.moves + accepted,
        )

    return lax.while_loop(keep_going, once, iterate)
