"""The one descent loop: a backtracking line search along the steps that a curvature model proposes.

`update` knows no loss and reads no rows. It takes a batch in NumPy or JAX arrays, with the members
on the first axis. Each iteration makes exactly one pass over the rows, so one member's line search
costs the others nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.operators.blocks import inner
from geolr_jax.problems.oracle import Oracle, Point, Trial
from geolr_jax.trees import choose, repeat

SUFFICIENT_DECREASE = 1e-4  # Armijo's constant.
STRETCH = 3  # A step grows by this times the square of the share of slope that the last one left.


class Step(NamedTuple):
    direction: Any
    decrease: Any  # The fall in the objective, to first order.
    gap: Any  # The fall that the model expects, which estimates the distance to the optimum.
    products: Any = None  # How many products with the Hessian it took to find this step.


def norm(vectors: Any) -> Any:
    return inner(vectors, vectors) ** 0.5


class Method(NamedTuple):
    """A model of the curvature, as functions of the oracle and of the model's own memory."""

    # (oracle, memory, point, where the last step aimed) -> the next step
    propose: Callable[[Any, Any, Point, Any], Step]
    # (oracle, memory, change in θ, change in the gradient, whether it was accepted) -> memory
    learn: Callable[..., Any] = lambda oracle, memory, *_: memory
    radius: Callable[[Any], Any] = lambda theta: 10 * (1 + norm(theta))  # Of the longest step.
    may_stretch: bool = False  # Whether a step may be longer than the model says.


class Iterate(NamedTuple):
    point: Point
    memory: Any
    step: Step
    length: Any  # The share of the step to try next.
    previous_gap: Any
    passes: Any
    moves: Any  # Steps that were accepted.

    @property
    def ahead(self) -> Any:
        """The θ to try next."""
        return self.point.theta + self.length[..., None] * self.step.direction

    def is_near(self, tol: Any) -> Any:
        return is_near(self.step.gap, self.point.value, tol)

    def without_value(self) -> "Iterate":
        """For a change of precision, since values of two precisions cannot be compared."""
        return self._replace(point=self.point._replace(value=self.point.value + np.inf))


def is_near(gap: Any, value: Any, tol: Any) -> Any:
    """The stopping rule. A gap is a Newton decrement, so no rescaling of the columns changes it."""
    xp = value.__array_namespace__()
    return abs(gap) <= tol * xp.maximum(abs(value), xp.finfo(value.dtype).eps)


def is_curved(s: Any, y: Any) -> Any:
    """Whether a change s in θ and y in the gradient show a curvature to learn from."""
    return inner(s, y) > 1e-10 * inner(abs(s), abs(y))


def begin(oracle: Oracle, method: Method, memory: Any, point: Point, passes: int = 1) -> Iterate:
    xp = point.theta.__array_namespace__()
    step = method.propose(oracle, memory, point, point.theta)
    length = xp.minimum(1, method.radius(point.theta) / norm(step.direction))
    zero = xp.zeros(length.shape, xp.int32)
    return Iterate(point, memory, step, length, step.gap, zero + passes, zero)


def update(oracle: Oracle, method: Method, iterate: Iterate, trial: Trial) -> Iterate:
    """Move to the trial point if it is low enough, and otherwise shorten the step."""
    here, length, direction = iterate.point, iterate.length, iterate.step.direction
    xp, expected = here.theta.__array_namespace__(), length * iterate.step.decrease
    s, y = trial.point.theta - here.theta, trial.point.gradient - here.gradient
    rise = trial.point.value - here.value
    accepted = (rise <= trial.noise - SUFFICIENT_DECREASE * expected) & xp.isfinite(y.sum(-1))

    point, gap = choose(accepted, (trial.point, iterate.step.gap), (here, iterate.previous_gap))
    if trial.hessian is None:
        memory = method.learn(oracle, iterate.memory, s, y, accepted)
    else:
        memory = choose(accepted, trial.hessian, iterate.memory)
    step = method.propose(oracle, memory, point, here.theta + direction)

    # After a shortened step, the next is at most twice as long. After a failed one, it ends at the
    # minimum of the parabola through what is known.
    shortening = xp.fmin(xp.fmax(expected / (2 * (rise + expected)), 0.1), 0.5)
    trusted = xp.where(accepted, xp.where(length < 1, 2, xp.inf), shortening)
    longest = xp.fmin(trusted * length * norm(direction), method.radius(point.theta))
    most = 1.0
    if method.may_stretch and trial.hessian is not None:
        # Where curvature fades, as in a loss's tail, Newton's steps fall short again and again.
        left = (inner(point.gradient, s) / inner(here.gradient, s)).clip(0, 0.4)
        most = xp.where(accepted & (length >= 1), 1 + STRETCH * left**2, 1)
    length = xp.fmin(most, longest / norm(step.direction))
    return Iterate(point, memory, step, length, gap, iterate.passes + 1, iterate.moves + accepted)


def descend(
    oracle: Oracle,
    method: Method,
    iterate: Iterate,
    evaluate: Callable[[Any, Iterate], Trial],
    goes_on: Callable[[Any, Iterate, Any], Any],
) -> Iterate:
    """Update by `evaluate(oracle, iterate)` while `goes_on(oracle, iterate, members)`.

    Members may leave the batch as they finish, and `members` numbers those that remain.
    """

    def advance(fixed: Any, iterate: Iterate) -> Iterate:
        return update(fixed[0], method, iterate, evaluate(fixed[0], iterate))

    def is_going(fixed: Any, iterate: Iterate) -> Any:
        return goes_on(fixed[0], iterate, fixed[1]) & (abs(iterate.step.gap) < np.inf)

    return repeat(advance, is_going, (oracle, np.arange(iterate.length.size)), iterate)
