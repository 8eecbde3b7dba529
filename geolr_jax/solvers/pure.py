"""The default solver as one pure function, for use inside the caller's own transformations."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from geolr_jax.forks import require_unforked
from geolr_jax.geometry import Plane
from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.operators.dense import Dense
from geolr_jax.operators.origins import typical_row
from geolr_jax.penalties import Penalty
from geolr_jax.problems.jobs import Powers
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.passes import TracedOperator
from geolr_jax.problems.penalty_function import PenaltyFunction
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.row_data import RowData, as_keywords
from geolr_jax.problems.rows import SHARES_TOL, Moments, Rows
from geolr_jax.problems.scaling import Restrictions, Scaling
from geolr_jax.problems.shifts import identified
from geolr_jax.programs import HUGE, arguments_of, compiled, is_built_in, keyed, keyed_loss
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
    loss: Loss,
    penalty: Callable[[Array], Array] | None = None,
    weight: ArrayLike | None = None,
    *,
    row_data: Mapping[str, ArrayLike] | None = None,
    fit_intercept: bool = True,
    tol: ArrayLike = TOL,
    max_steps: ArrayLike = MAX_STEPS,
) -> Solution:
    """Minimise `objective`, in X's precision.

    A traced value cannot raise an error. So signs other than ±1, targets that are negative or do
    not sum to 1, or a negative weight or strength give the status `invalid` and a plane of NaN.

    Works under `jit`, `vmap` and `grad`. The plane and the objective can be differentiated with
    respect to X, the targets, the weights, the row data, the penalty and the loss's parameters.

    Args:
        signs: ±1, of the shape (n,). Or targets of the shape (n, K), one-hot or soft.
        penalty: A `Penalty`, or any smooth function of the normal.
    """
    require_unforked()
    if not isinstance(loss, Loss):
        raise TypeError(
            f"solve takes a Loss or a MarginLoss, such as geo.losses.log, not {loss!r}."
        )
    if hasattr(signs, "shares"):
        raise TypeError("solve takes soft targets as an array, such as the `.shares` of a Soft.")
    dtype = jnp.promote_types(jnp.result_type(X, float), jnp.float32)
    (n, d), given = np.shape(X), np.shape(signs)
    if given[:1] != (n,) or given[2:] or given[1:] == (1,):
        raise ValueError(
            f"X has {n} rows, so signs need the shape ({n},) or ({n}, K), not {given}."
        )
    classes = (given[1:] or (2,))[0]
    arrays = {k: jnp.asarray(x) for k, x in (row_data or {}).items()}
    if wrong := [name for name, x in arrays.items() if x.shape[:1] != (n,)]:
        raise ValueError(f"X has {n} rows, which must be the first axis of row_data[{wrong[0]!r}].")
    if classes > 2 and loss.softmax and loss.unit_normal:
        raise ValueError(f"The loss {str(loss)!r} keeps a unit normal, so it has no softmax=True.")

    function, own = None, RowData.of(arrays)
    if not (penalty is None or isinstance(penalty, Penalty)):
        if loss.linear or (classes > 2 and not loss.softmax):
            raise ValueError(
                f"The loss {str(loss)!r} sets each plane alone, so its penalty must be a Penalty."
            )
        coef = np.zeros((classes,) * (classes > 2) + (d,), dtype)
        fn, params = _hoisted(penalty, [coef], {})
        function = PenaltyFunction(keyed(fn, coef, *params, with_slope=True), coef.shape, params)
        penalty = None
    row, together = as_keywords(take(own, (..., 0)), dtype), classes if loss.softmax else 2
    if not is_built_in(loss.fn):
        arguments = arguments_of(loss, dtype, False, together)
        fn, params = _hoisted(loss.fn, arguments, row)
        loss = replace(loss, fn=fn, params=(*loss.params, *params))
    loss = keyed_loss(loss, dtype, classes=together, row=row)
    if own or not isinstance(loss, MarginLoss):  # Kinks are handled only at fixed margins.
        loss = replace(loss, smooth=True)
    inputs = X, signs, loss, penalty or Penalty(), function, weight, tol
    return _solve(inputs, own, max_steps, fit_intercept, dtype)


def _hoisted(fn: Any, arguments: list[Any], row: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    """The function with the traced values that it closes over as last arguments, and those values.

    Otherwise their gradient would be lost.
    """
    # A new function, or JAX would return what it computed when it was last traced.
    converted, hoisted = jax.closure_convert(lambda row, *rest: fn(*rest, **row), row, *arguments)
    if not hoisted:
        return fn, ()
    kinds = [jnp.result_type(value) for value in (*arguments, *hoisted)]

    def explicit(*values: Array, **row: Array) -> Array:
        cast = (jnp.asarray(value, kind) for value, kind in zip(values, kinds, strict=True))
        return converted(row, *cast).astype(jnp.result_type(values[0]))

    return explicit, tuple(hoisted)


@compiled(HUGE, 3, 4)
@numpy_promotion()
def _solve(
    inputs: Any, row_data: Any, max_steps: Array, fit_intercept: bool, dtype: Any
) -> Solution:
    floats = jax.tree.map(lambda x: jnp.asarray(x, dtype), inputs)
    X, given, loss, penalty, function, weight, tol = floats
    weight = jnp.ones(len(X), dtype) if weight is None else weight
    origin = lax.stop_gradient(typical_row(X, weight))
    rows = Rows(Dense(jnp.ravel(X), origin, len(X)), None, weight, row_data=row_data)
    if given.ndim == 1:
        usable = abs(given) == 1
    else:
        usable = (given.min(axis=1) >= 0) & (abs(given.sum(axis=1) - 1) <= SHARES_TOL)
        given = jnp.where(((weight == 0) & ~usable)[:, None], 1 / given.shape[1], given)
    valid = jnp.all((weight == 0) | (weight > 0) & usable) & (penalty.l1 >= 0) & (penalty.l2 >= 0)

    def solved(given: Array) -> Solution:
        own = rows._replace(labels=(given > 0).astype(jnp.int8))
        if given.ndim == 2:
            own = rows._replace(labels=given.argmax(axis=1), targets=given.T)
        limits = Limits(tol, max_steps)
        return _optimum(own, loss, penalty, function, fit_intercept, limits, valid)

    if given.ndim == 1 or given.shape[1] == 2 or loss.softmax:
        return solved(given)
    plane, value, status, steps = jax.vmap(solved)(jnp.stack([1 - given.T, given.T], axis=-1))
    status = jnp.where(status == Status.ONE_CLASS.code, Status.MISSING_CLASS.code, status)
    return Solution(
        plane, value.sum(), status[(status != Status.CONVERGED.code).argmax()], steps.max()
    )


def _optimum(
    rows: Rows,
    loss: Loss,
    penalty: Penalty,
    function: PenaltyFunction | None,
    fit_intercept: bool,
    limits: Limits,
    valid: Array,
) -> Solution:
    origin, job = rows.X.origin, Powers(max(2, rows.margins_shape[0]))
    powers = TracedOperator(rows).read(job, jnp.zeros(1, int), ((), None), in_float32=False)
    moments = Moments.of(*take(powers, 0))
    measured, unit = lax.stop_gradient(moments), jnp.ones_like(origin)
    scaling = Scaling.of(
        measured, origin, loss, fit_intercept, unit, Restrictions(), bool(function)
    )
    problem = Problem(rows, measured, scaling, loss, penalty, function)
    direct = scaling.gain.size <= max(
        outer_loop.MOST_DIRECT, min(rows.weight.size, outer_loop.LARGEST_HESSIAN)
    )
    state = _search(*lax.stop_gradient((problem, limits)), direct, valid)

    # A constant column may begin to vary, and the class means place a linear loss's plane.
    constant = (scaling.by_plane(scaling.gain) == 0).at[:, -1].set(False).ravel()
    scaling = scaling._replace(gain=scaling.gain + constant, metric=scaling.metric + constant)
    if loss.linear and fit_intercept:
        scaling = scaling._replace(center=moments.class_means.mean(axis=0))
    problem = problem._replace(scaling=scaling)
    theta, value = implicit.optimum(problem, state, direct)
    plane, status = scaling.plane(problem.feasible(theta), origin), state.status
    if scaling.planes > 1:
        plane, lacks = _reported(problem, plane, theta)
        status = jnp.where(
            lacks & (status == Status.CONVERGED.code), Status.MISSING_CLASS.code, status
        )
    plane, value = jax.tree.map(lambda part: jnp.where(valid, part, jnp.nan), (plane, value))
    return Solution(plane, value, status, state.steps)


def _reported(problem: Problem, plane: Plane, theta: Array) -> tuple[Plane, Array]:
    """Several planes as `fit` reports them, and whether a class lacks one."""
    present = jnp.ones(len(plane.b), bool) if problem.present is None else problem.present
    penalised = (problem.penalty.l1 + problem.penalty.l2 > 0) | bool(problem.function)
    ignores_shift: Any = problem.loss.shift_invariant
    if not problem.loss.drops_absent:  # What it did not declare shows in its slopes at the optimum.
        fixed, rows, at = lax.stop_gradient((problem, problem.rows.whole(), theta))
        slopes = jax.grad(fixed.mean_loss)(fixed.scores(at, rows), rows)
        eps = jnp.finfo(at.dtype).eps
        ignores_shift |= abs(slopes.sum(axis=0)).sum() <= eps**0.6 * abs(slopes).sum()
        pulls = abs(slopes).sum(axis=1)
        present = (fixed.moments.shares > 0) | (pulls > eps**0.5 * pulls.sum())
    shifted = identified(plane, penalised[None], ~penalised[None], present)
    w, b = jax.tree.map(partial(jnp.where, ignores_shift), shifted, plane)
    return Plane(w, jnp.where(present, b, -jnp.inf)), ~present.all()


def _search(problem: Problem, limits: Limits, direct: bool, valid: Array) -> State:
    oracle = problem.oracle()
    loss = problem.loss
    one_class = jnp.sum(problem.moments.shares > 0) < 2

    def advance(oracle: Oracle, state: State) -> State:
        state = outer_loop.advance(oracle, state, limits, direct)
        # Only an examination of the rows can settle a doubt, and that runs on the host.
        status = jnp.where(state.status == DOUBTED, Status.UNDECIDED.code, state.status)
        return state._replace(status=status)

    if loss.unit_normal or not loss.convex:
        state = take(starts.candidates(oracle, direct), 0)
        oracle = starts.for_each_start(oracle, len(state.theta))
    else:
        state = State.at(
            oracle.scaling.rest, oracle.scaling, oracle.operator.margins, loss, oracle.loose
        )
    status = jnp.where(one_class, Status.ONE_CLASS.code, state.status)
    state = state._replace(status=jnp.where(valid, status, Status.INVALID.code))
    state = repeat(advance, lambda _, state: state.status == RUNNING, oracle, state)
    if divergence.may_be_bottomless(loss):
        falls = valid & ~one_class & divergence.falls_for_ever(oracle, state.theta)
        state = state._replace(status=jnp.where(falls, Status.UNBOUNDED.code, state.status))
    return take(state, starts.best(state))
