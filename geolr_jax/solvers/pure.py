"""The default solver as one pure function, for use inside the caller's own transformations."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss
from geolr_jax.matrices.dense import Dense
from geolr_jax.matrices.origins import typical_row
from geolr_jax.penalties import Penalty
from geolr_jax.problems.frames import Frame, Restrictions
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows
from geolr_jax.solvers import divergence, rounds, starts
from geolr_jax.solvers.descent import choose
from geolr_jax.solvers.state import MAX_STEPS, TOL, Limits, State
from geolr_jax.solvers.status import DOUBTED, RUNNING, Status


class Solution(NamedTuple):
    plane: Plane
    objective: Array
    status: Array  # A `Status.code`.
    steps: Array


@partial(jax.jit, static_argnames="fit_intercept")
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
    """Minimise `objective`. Works under `jit` and `vmap`, in X's precision, and checks nothing."""
    dtype = jnp.promote_types(jnp.result_type(X, float), jnp.float32)
    X, signs, loss, penalty, weight, tol = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, dtype), (X, signs, loss, penalty or Penalty(), weight, tol)
    )
    weight = jnp.ones_like(signs) if weight is None else weight
    origin = typical_row(X, weight)
    labels = jnp.greater(signs, 0).astype(jnp.int8)
    rows = Rows(Dense(jnp.ravel(X), origin, labels.size), labels, weight)
    moments = rows.moments()
    frame = Frame.of(moments, origin, loss, fit_intercept, jnp.ones_like(origin), Restrictions())
    problem = Problem(rows, moments, frame, loss, penalty)
    one_class = jnp.any(moments.shares == 0)

    direct = frame.gain.size <= max(rounds.MOST_DIRECT, min(labels.size, rounds.LARGEST_HESSIAN))

    def advance(state: State) -> State:
        state = rounds.advance(problem, state, Limits(tol, max_steps), direct)
        # Nothing here can settle a doubt, and nearly all are borne out.
        return choose(state.status == DOUBTED, divergence.returning(state), state)

    def finish(state: State) -> State:
        state = state._replace(status=jnp.where(one_class, Status.ONE_CLASS.code, state.status))
        return lax.while_loop(lambda state: state.status == RUNNING, advance, state)

    if loss.unit_normal or not loss.convex:
        states = jax.vmap(finish)(starts.candidates(problem, direct))
        state = jax.tree.map(lambda leaf: leaf[starts.best(states)], states)
    else:
        state = finish(State.at(frame.rest, frame, labels.size, loss, penalty))
    return Solution(frame.plane(state.theta, origin), state.value, state.status, state.steps)
