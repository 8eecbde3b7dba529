"""Tell a finite optimum from one at infinity, where the objective stops falling just the same.

Without a penalty there may be no optimum, so such a fit has up to three phases. It APPROACHes
under a tiny ridge, and is then RELEASED. If the margins settle, it has converged. If they keep
moving although the objective has stopped, it RETURNs to the ridge's optimum, a well-defined plane.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from geolr_jax.problems import Problem
from geolr_jax.solvers.descent import choose
from geolr_jax.solvers.state import APPROACH, RELEASED, RETURN, Precision, State
from geolr_jax.solvers.status import RUNNING, Status

SETTLED = 1e-3  # A Newton step that moves no margin m by more than this × (1 + |m|).
PATIENCE = 4  # Rounds for which margins may move while the objective does not.
SATURATED = 1e-2  # A row whose slope is this share of that at margin 0 has little left to say.


def ridge(state: State) -> Array:
    return jnp.where(state.phase == RELEASED, 0, Precision.of(state.theta).ridge)


class Evidence(NamedTuple):
    """What the rows' margins say at the start of a round."""

    settled: Array  # The exact Newton step hardly moves them.
    escaped: Array  # Some have run so far that the Hessian has lost sight of their direction.
    split: Array  # All are positive.
    sacrifices: Array  # Rows on the wrong side are being pushed further out.


def examine(problem: Problem, theta: Array, step: Array, flat_part: Array) -> Evidence:
    slope = problem.loss.slope
    at_zero, far = slope(jnp.array([0, 10], theta.dtype))

    def effects(margin: Array, by_step: Array, by_flat: Array) -> tuple[Array, ...]:
        size, heard = 1 + jnp.abs(margin), jnp.abs(slope(margin)) > SATURATED * jnp.abs(at_zero)
        return (
            jnp.abs(by_step) / size,
            jnp.abs(by_flat) / size,
            heard * jnp.abs(by_flat),
            -margin,
            (margin < 0) * -jnp.minimum(by_step, by_flat) / size,
        )

    drift, unseen, felt, violation, worsening = problem.largest(effects, theta, step, flat_part)
    insatiable = far < 0  # Unlike a hinge, the loss always prefers a larger margin.
    return Evidence(
        settled=drift <= SETTLED,
        # Nearly collinear columns give a flat part too, but it moves every row, not only far ones.
        escaped=insatiable & (unseen > 0.1) & (felt < 0.01),
        split=insatiable & (violation < 0),
        sacrifices=worsening > SETTLED,
    )


def judge(problem: Problem, state: State, evidence: Evidence, flat: Array) -> State:
    """End the fit or change its phase. `flat` says that the objective has stopped falling."""
    doubts = jnp.where(flat & ~evidence.settled, state.doubts + 1, 0)
    restless = doubts >= PATIENCE
    unpenalised = (problem.penalty.l1 == 0) & (problem.penalty.l2 == 0)
    diverges = unpenalised & (state.phase == RELEASED)
    diverges &= evidence.split | restless | flat & evidence.escaped

    # Under a penalty only the intercept can run away, and only for a loss that is not convex.
    may_end = ~diverges & (state.phase != APPROACH)
    runaway = restless & (not problem.loss.convex)
    status = jnp.where(runaway, Status.UNBOUNDED.code, state.diagnosis)
    ended = may_end & (flat & evidence.settled | runaway)
    state = state._replace(status=jnp.where(ended, status, RUNNING), doubts=doubts)

    separated = evidence.split | problem.loss.convex | ~evidence.sacrifices
    diagnosis = jnp.where(separated, Status.SEPARATED.code, Status.UNBOUNDED.code)
    returning = state._replace(
        theta=state.ridge_theta,
        phase=jnp.int32(RETURN),
        diagnosis=diagnosis.astype(jnp.int32),
        doubts=jnp.int32(0),
    )
    return choose(diverges, returning, state)


def release(state: State, arrived: Array) -> State:
    """End the approach, once it has arrived near the ridge's optimum."""
    released = state._replace(phase=jnp.int32(RELEASED), ridge_theta=state.theta)
    return choose(arrived & (state.phase == APPROACH), released, state)
