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
from geolr_jax.operators.dense import Dense
from geolr_jax.operators.origins import typical_row
from geolr_jax.penalties import Penalty
from geolr_jax.problems.jobs import Powers
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.passes import TracedOperator
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.problems.scaling import Restrictions, Scaling
from geolr_jax.programs import BUILT_IN_FUNCTIONS, HUGE, compiled, keyed_loss
from geolr_jax.settings import numpy_promotion
from geolr_jax.solvers import divergence, implicit, outer_loop, starts
from geolr_jax.solvers.state import MAX_STEPS, TOL, Limits, State
from geolr_jax.solvers.status import DOUBTED, RUNNING, Status
from geolr_jax.trees import repeat, take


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
    """Minimise `objective`, in X's precision.

    A traced value cannot raise an error. So signs other than ±1, or a negative weight or strength,
    give the status `invalid` and a plane of NaN.

    Works under `jit`, `vmap` and `grad`. The plane and the objective can be differentiated with
    respect to X, the weights, the penalty and the loss's parameters.
    """
    require_unforked()
    if not isinstance(loss, MarginLoss):
        raise TypeError(f"solve takes a MarginLoss, such as geo.losses.log, not {loss!r}.")
    dtype = jnp.promote_types(jnp.result_type(X, float), jnp.float32)
    loss = keyed_loss(_with_hoisted(loss, dtype), dtype)
    inputs = X, signs, loss, penalty or Penalty(), weight, tol
    return _solve(inputs, max_steps, fit_intercept, dtype)


def _with_hoisted(loss: MarginLoss, dtype: Any) -> MarginLoss:
    """Traced values that `fn` closes over become parameters, or their gradient would be lost."""
    if loss.fn in BUILT_IN_FUNCTIONS:
        return loss
    params = loss.astype(dtype).params
    # A new function, or JAX would return what the loss computed when it was last traced.
    converted, hoisted = jax.closure_convert(partial(loss.fn), jnp.zeros((), dtype), *params)
    if not hoisted:
        return loss
    kinds = [jnp.result_type(value) for value in (dtype, *params, *hoisted)]

    def fn(*values: Array) -> Array:
        cast = (jnp.asarray(value, kind) for value, kind in zip(values, kinds, strict=True))
        return converted(*cast).astype(jnp.result_type(values[0]))

    return replace(loss, fn=fn, params=(*params, *hoisted))


@compiled(HUGE, 2, 3)
@numpy_promotion()
def _solve(inputs: Any, max_steps: Array, fit_intercept: bool, dtype: Any) -> Solution:
    X, signs, loss, penalty, weight, tol = jax.tree.map(lambda x: jnp.asarray(x, dtype), inputs)
    weight = jnp.ones_like(signs) if weight is None else weight
    origin, labels = lax.stop_gradient(typical_row(X, weight)), (signs > 0).astype(jnp.int8)
    rows = Rows(Dense(jnp.ravel(X), origin, labels.size), labels, weight)
    powers = TracedOperator(rows).read(Powers(2), jnp.zeros(1, int), ((), None), in_float32=False)
    moments = Moments.of(*take(powers, 0))
    measured, unit = lax.stop_gradient(moments), jnp.ones_like(origin)
    scaling = Scaling.of(measured, origin, loss, fit_intercept, unit, Restrictions())
    problem = Problem(rows, measured, scaling, loss, penalty)
    direct = scaling.gain.size <= max(
        outer_loop.MOST_DIRECT, min(labels.size, outer_loop.LARGEST_HESSIAN)
    )
    valid = jnp.all((weight == 0) | (weight > 0) & (abs(signs) == 1))
    valid &= (penalty.l1 >= 0) & (penalty.l2 >= 0)
    state = _search(*lax.stop_gradient((problem, Limits(tol, max_steps))), direct, valid)

    # A constant column may begin to vary, and the class means place a linear loss's plane.
    constant = jnp.append(scaling.gain[:-1] == 0, False)
    scaling = scaling._replace(gain=scaling.gain + constant, metric=scaling.metric + constant)
    if loss.linear and fit_intercept:
        scaling = scaling._replace(center=moments.class_means.mean(axis=0))
    problem = problem._replace(scaling=scaling)
    theta, value = implicit.optimum(problem, state, direct)
    found = scaling.plane(problem.feasible(theta), origin), value
    plane, value = jax.tree.map(lambda part: jnp.where(valid, part, jnp.nan), found)
    return Solution(plane, value, state.status, state.steps)


def _search(problem: Problem, limits: Limits, direct: bool, valid: Array) -> State:
    oracle, loss, one_class = problem.oracle(), problem.loss, jnp.any(problem.moments.shares == 0)

    def advance(oracle: Oracle, state: State) -> State:
        state = outer_loop.advance(oracle, state, limits, direct)
        # Only an examination of the rows can settle a doubt, and that runs on the host.
        status = jnp.where(state.status == DOUBTED, Status.UNDECIDED.code, state.status)
        return state._replace(status=status)

    if loss.unit_normal or not loss.convex:
        state = take(starts.candidates(oracle, direct), 0)
        oracle = starts.for_each_start(oracle, len(state.theta))
    else:
        state = State.at(oracle.scaling.rest, oracle.scaling, oracle.operator.n, loss, oracle.loose)
    status = jnp.where(one_class, Status.ONE_CLASS.code, state.status)
    state = state._replace(status=jnp.where(valid, status, Status.INVALID.code))
    state = repeat(advance, lambda _, state: state.status == RUNNING, oracle, state)
    if divergence.may_be_bottomless(loss):
        falls = valid & ~one_class & divergence.falls_for_ever(oracle, state.theta)
        state = state._replace(status=jnp.where(falls, Status.UNBOUNDED.code, state.status))
    return take(state, starts.best(state))
