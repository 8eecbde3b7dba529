"""The default solver as one pure function, for use inside the caller's own transformations."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from geolr_jax.forks import require_unforked
from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss
from geolr_jax.matrices.dense import Dense
from geolr_jax.matrices.origins import typical_row
from geolr_jax.penalties import Penalty
from geolr_jax.problems.frames import Frame, Restrictions
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows
from geolr_jax.solvers import implicit, rounds, starts
from geolr_jax.solvers.state import MAX_STEPS, TOL, Limits, State
from geolr_jax.solvers.status import DOUBTED, RUNNING, Status


class Solution(NamedTuple):
    """What `solve` returns, as JAX arrays: the plane, its objective, and how the search ended."""

    plane: Plane
    objective: Array
    status: Array  # A `Status.code`.
    steps: Array


def solve(
    X: ArrayLike,
    signs: ArrayLike,
    loss: MarginLoss,
    penalty: Penalty | None = None,
    weight: ArrayLike | None = None,
    *,
    fit_intercept: bool = True,
    tol: ArrayLike = TOL,
    max_steps: ArrayLike = MAX_STEPS,
) -> Solution:
    """Minimise `objective`, in X's precision, and check no value.

    Works under `jit`, `vmap` and `grad`. The plane and the objective can be differentiated with
    respect to X, the weights, the penalty and the loss's parameters.
    """
    require_unforked()
    if not isinstance(loss, MarginLoss):
        raise TypeError(f"solve takes a MarginLoss, such as geo.losses.log, not {loss!r}.")
    dtype = jnp.promote_types(jnp.result_type(X, float), jnp.float32)
    inputs = X, signs, _with_hoisted(loss, dtype), penalty or Penalty(), weight, tol
    return _solve(inputs, max_steps, fit_intercept, dtype)


def _with_hoisted(loss: MarginLoss, dtype: Any) -> MarginLoss:
    """Traced values that `fn` closes over become parameters, or their gradient would be lost."""
    params = loss.astype(dtype).params
    converted, hoisted = jax.closure_convert(loss.fn, jnp.zeros((), dtype), *params)
    if not hoisted:
        return loss
    kinds = [jnp.result_type(value) for value in (dtype, *params, *hoisted)]

    def fn(*values: Array) -> Array:
        cast = (jnp.asarray(value, kind) for value, kind in zip(values, kinds, strict=True))
        return converted(*cast).astype(jnp.result_type(values[0]))

    return replace(loss, fn=fn, params=(*params, *hoisted))


@partial(jax.jit, static_argnums=(2, 3))
def _solve(inputs: Any, max_steps: Array, fit_intercept: bool, dtype: Any) -> Solution:
    X, signs, loss, penalty, weight, tol = jax.tree.map(lambda x: jnp.asarray(x, dtype), inputs)
    weight = jnp.ones_like(signs) if weight is None else weight
    origin, labels = lax.stop_gradient(typical_row(X, weight)), (signs > 0).astype(jnp.int8)
    rows = Rows(Dense(jnp.ravel(X), origin, labels.size), labels, weight)
    moments = rows.moments()
    measured, unit = lax.stop_gradient(moments), jnp.ones_like(origin)
    frame = Frame.of(measured, origin, loss, fit_intercept, unit, Restrictions())
    problem = Problem(rows, measured, frame, loss, penalty)
    direct = frame.gain.size <= max(rounds.MOST_DIRECT, min(labels.size, rounds.LARGEST_HESSIAN))
    state = _search(*lax.stop_gradient((problem, Limits(tol, max_steps))), direct)

    # A constant column may begin to vary, and the class means place a linear loss's plane.
    constant = jnp.append(frame.gain[:-1] == 0, False)
    frame = frame._replace(gain=frame.gain + constant, metric=frame.metric + constant)
    if loss.linear and fit_intercept:
        frame = frame._replace(center=moments.class_means.mean(axis=0))
    problem = problem._replace(frame=frame)
    theta, value = implicit.optimum(problem, state, direct)
    return Solution(frame.plane(problem.feasible(theta), origin), value, state.status, state.steps)


def _search(problem: Problem, limits: Limits, direct: bool) -> State:
    loss, frame, one_class = problem.loss, problem.frame, jnp.any(problem.moments.shares == 0)

    def advance(state: State) -> State:
        state = rounds.advance(problem, state, limits, direct)
        # Only an examination of the rows can settle a doubt, and that runs on the host.
        status = jnp.where(state.status == DOUBTED, Status.UNDECIDED.code, state.status)
        return state._replace(status=status)

    def finish(state: State) -> State:
        state = state._replace(status=jnp.where(one_class, Status.ONE_CLASS.code, state.status))
        return lax.while_loop(lambda state: state.status == RUNNING, advance, state)

    if loss.unit_normal or not loss.convex:
        states = jax.vmap(finish)(starts.candidates(problem, direct))
        return jax.tree.map(lambda leaf: leaf[starts.best(states)], states)
    return finish(State.at(frame.rest, frame, problem.rows.weight.size, loss, problem.penalty))
