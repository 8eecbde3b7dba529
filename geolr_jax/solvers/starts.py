"""Where a unit-normal fit starts. It has local optima, so it starts from several planes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve

from geolr_jax.losses import MarginLoss
from geolr_jax.objectives import weighted
from geolr_jax.problems import Problem, dot
from geolr_jax.solvers.descent import choose
from geolr_jax.solvers.rounds import State
from geolr_jax.solvers.status import Status

SINGLE_COLUMNS = 2
FIRST_WIDTH = 0.5  # Of the scores' spread. Any wider, and the intercept tends to run away.
FAR = 64  # Widths. Beyond them a sigmoid is constant to rounding.


def candidates(problem: Problem) -> State:
    """A batch of fits, of which `best` picks one once they have all ended."""
    if problem.loss.linear:
        state = _evaluated(problem, _linear_optimum(problem)[None])
        return state._replace(status=jnp.full_like(state.status, Status.CONVERGED.code))

    frame, moments = problem.frame, problem.moments
    standard = frame.gain[:-1]
    covariance, robust, columns = _survey(problem)
    difference = (moments.class_means[1] - moments.class_means[0]) * standard
    shrunk = covariance + 0.01 * jnp.eye(standard.size, dtype=standard.dtype)
    normals = jnp.stack(
        [
            solve(shrunk, difference, assume_a="pos"),  # Fisher's discriminant.
            robust,
            difference * _inverse(frame.metric[:-1]) ** 2,  # The plane of `distance`.
            *columns,
        ]
    )
    normals = jnp.where(jnp.any(normals != 0, axis=1, keepdims=True), normals, columns[0])
    midpoint = (moments.class_means.mean(0) - frame.center) * standard
    thetas = jnp.column_stack([normals, -dot(normals, midpoint) * frame.gain[-1]])
    thetas = jax.vmap(problem.feasible)(thetas)

    width = own_width(problem.loss, thetas.dtype)
    spreads = jnp.sqrt(jnp.sum(dot(thetas[:, :-1], covariance) * thetas[:, :-1], axis=1))
    blur = jnp.where(spreads > 0, FIRST_WIDTH * spreads / width, 1)
    limit = _beyond_every_row(problem, choose(problem.penalty.l1 > 0, thetas[3], thetas[0]), width)
    states = _evaluated(problem, jnp.vstack([thetas, limit]), jnp.append(blur, 1))
    return states._replace(
        status=states.status.at[-1].set(Status.UNBOUNDED.code),
        value=states.value.at[-1].add(jnp.where(frame.gain[-1] > 0, 0, jnp.inf)),
    )


def best(states: State) -> Any:
    """The index, on the last axis, of the lowest fit. A plane must clearly beat infinity."""
    xp = states.value.__array_namespace__()
    handicap = 1e-8 if states.value.dtype == xp.float64 else 1e-5
    favour = 1 - (states.status == Status.UNBOUNDED.code) * handicap * xp.sign(states.value)
    return xp.argmin(xp.where(xp.isnan(states.value), xp.inf, states.value * favour), axis=-1)


def own_width(loss: MarginLoss, dtype: Any) -> Array:
    """The margin, as a power of 2, by which a loss's slope has changed by a fifth."""
    probes = 2.0 ** jnp.arange(-40, 41, dtype=dtype)
    at_zero = loss.slope(jnp.zeros((), dtype))
    changed = jnp.abs(loss.slope(probes) - at_zero) > jnp.abs(at_zero) / 5
    return jnp.where(changed.any() & ~changed[0], probes[jnp.argmax(changed)], 1)


def _inverse(values: Array) -> Array:
    return jnp.where(values > 0, 1 / values, 0)


def _linear_optimum(problem: Problem) -> Array:
    """Straight downhill, shrunk by L1. If L1 leaves nothing, along the steepest column."""
    per_unit = _inverse(problem.frame.metric)
    pull = -problem.evaluate(jnp.zeros_like(per_unit)).gradient * per_unit
    shrunk = jnp.sign(pull) * jnp.maximum(jnp.abs(pull) - problem.penalty.l1, 0)
    steepest = jnp.arange(pull.size) == jnp.argmax(jnp.where(per_unit > 0, jnp.abs(pull), -1))
    column = steepest * jnp.where(pull < 0, -per_unit, per_unit)
    return jnp.where(jnp.any(shrunk != 0), shrunk * per_unit, column)


def _survey(problem: Problem) -> tuple[Array, Array, Array]:
    """The standardised covariance, a normal that no far row can turn, and the best columns."""
    frame, moments = problem.frame, problem.moments
    standard, per_unit = frame.gain[:-1], _inverse(frame.metric[:-1])
    midpoint = frame.gain[-1] * (moments.class_means.mean(0) - frame.center) * standard

    def summarize(block: Array, signs: Array, weight: Array) -> tuple[Array, ...]:
        z = jnp.where(weight[:, None] > 0, (block[:, :-1] - frame.center) * standard, 0)
        share = weight / moments.total
        balanced = share / jnp.where(signs > 0, moments.shares[1], -moments.shares[0])
        margins = signs[:, None] * (z - midpoint) * per_unit
        alone = [weighted(problem.loss(way * margins), share[:, None]).sum(0) for way in (1, -1)]
        return dot(z.T * share, z), dot(balanced, jnp.clip(z, -1, 1)), jnp.stack(alone)

    d, zero = standard.size, jnp.zeros_like(standard)
    initial = (jnp.outer(zero, zero), zero, jnp.stack([zero, zero]))
    covariance, robust, alone = problem.rows.reduce(summarize, initial)
    _, chosen = lax.top_k(jnp.where(standard > 0, -alone, -jnp.inf).ravel(), SINGLE_COLUMNS)
    way = jnp.where(chosen < d, 1, -1)[:, None]
    return covariance, robust, way * jax.nn.one_hot(chosen % d, d, dtype=standard.dtype)


def _beyond_every_row(problem: Problem, theta: Array, width: Array) -> Array:
    """The limit of an infinite intercept: a plane with every row far on the majority's side."""
    (reach,) = problem.largest(lambda margin: (jnp.abs(margin),), theta)
    majority = jnp.where(problem.moments.shares[1] > problem.moments.shares[0], 1, -1)
    return theta.at[-1].add(majority * (reach + FAR * width))


def _evaluated(problem: Problem, thetas: Array, blur: Array | float = 1.0) -> State:
    points = jax.vmap(problem.evaluate)(thetas)
    state = State.at(points.theta, problem.loss, problem.penalty, blur)
    return state._replace(value=points.value)
