"""Where a fit starts. With local optima about, it starts from several planes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.losses import MarginLoss
from geolr_jax.operators.blocks import dot
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows
from geolr_jax.solvers.discriminants import Discriminant, of_all_rows, of_near_rows
from geolr_jax.solvers.outer_loop import NARROWING
from geolr_jax.solvers.state import Precision, State
from geolr_jax.solvers.status import Status
from geolr_jax.trees import choose

PROBES = [2.0**power for power in range(-40, 41)]
SINGLE_COLUMNS = 2
SHORTLIST = 64  # Columns whose loss is measured, to choose those.
# Each start's first width, as a share of its scores' spread. Wide ones see past local optima, and
# narrow ones keep the intercept from running away when a class is rare.
FIRST_WIDTHS = (0.5, 0.5, 0.125, 0.5, 0.25, 0.25)
NEAR = 0.05  # Of the leader's length: a start this close is on its way to the same optimum.
SETTLING = 1e-6  # Of the objective: a start with this gap will not overtake.
FAR = 64  # Widths. Beyond them a sigmoid is constant to rounding.


def candidates(problem: Problem, direct: bool) -> State:
    """A batch of fits, of which `best` picks one once they have all ended."""
    if not problem.loss.unit_normal:
        return evaluated(problem, _free_starts(problem, direct))
    if problem.loss.linear:
        gradient = problem.evaluate(jnp.zeros_like(problem.scaling.gain)).gradient
        state = evaluated(problem, linear_optimum(problem, gradient)[None])
        return state._replace(status=jnp.full_like(state.status, Status.CONVERGED.code))

    everything, bulk = of_all_rows(problem, direct), of_near_rows(problem, direct)
    per_unit = _inverse(problem.scaling.metric[:-1])
    columns = _best_columns(problem, bulk)
    of_distance = everything.gap * per_unit**2
    normals = jnp.vstack([everything.fisher, bulk.fisher, bulk.fisher, of_distance, columns])
    normals = normals.clip(problem.scaling.lower[:-1], problem.scaling.upper[:-1])
    normals = jnp.where(jnp.any(normals != 0, axis=1, keepdims=True), normals, columns[0])
    intercepts = -dot(normals, bulk.midpoint) * problem.scaling.gain[-1]
    thetas = jax.vmap(problem.feasible)(jnp.column_stack([normals, intercepts]))

    width = own_width(problem.loss, thetas.dtype)
    spreads = jax.vmap(bulk.spread)(thetas[:, :-1])
    spreads = jnp.where(spreads > 0, spreads, width)
    blurs = jnp.array(FIRST_WIDTHS, thetas.dtype) * spreads / width
    thetas, blur = jax.vmap(partial(_placed, problem))(thetas, spreads, blurs)
    limit = _beyond_every_row(
        problem, choose(problem.penalty.l1 > 0, thetas[-SINGLE_COLUMNS], thetas[0]), width
    )
    states = evaluated(problem, jnp.vstack([thetas, limit]), jnp.append(blur, 1))
    return states._replace(
        status=states.status.at[-1].set(Status.UNBOUNDED.code),
        value=states.value.at[-1].add(jnp.where(problem.scaling.gain[-1] > 0, 0, jnp.inf)),
    )


def best(states: State) -> Any:
    """The index, on the last axis, of the lowest fit. A plane must clearly beat infinity."""
    xp = states.value.__array_namespace__()
    handicap = Precision.of(states.value).tie
    favour = 1 - (states.status == Status.UNBOUNDED.code) * handicap * xp.sign(states.value)
    return xp.argmin(xp.where(xp.isnan(states.value), xp.inf, states.value * favour), axis=-1)


def contending(states: State) -> Any:
    """Which fits could still be the best: not those that settle behind the leader, or follow it."""
    xp = states.value.__array_namespace__()
    leader = best(states)[..., None]
    lead = xp.take_along_axis(states.theta, leader[..., None], axis=-2)
    follows = xp.linalg.norm(states.theta - lead, axis=-1) < NEAR * xp.linalg.norm(lead, axis=-1)
    settles = states.gap < SETTLING * abs(states.value)
    leads = xp.arange(states.value.shape[-1]) == leader
    return leads | xp.isinf(states.value) | ~(follows | settles)


def own_width(loss: MarginLoss, dtype: Any) -> Array:
    return width_by_slopes(loss.slope(jnp.array([0, *PROBES], dtype)))


def width_by_slopes(slopes: Any) -> Any:
    """The margin by which a loss's slope has changed by a fifth, from those at 0 and `PROBES`."""
    xp, at_zero = slopes.__array_namespace__(), slopes[..., :1]
    changed = abs(slopes[..., 1:] - at_zero) > abs(at_zero) / 5
    first = xp.asarray(PROBES, slopes.dtype)[changed.argmax(-1)]
    return xp.where(changed.any(-1) & ~changed[..., 0], first, 1)


def _total_loss(problem: Problem, margins: Array, weight: Array) -> Array:
    """Roughly, in float32: it only ranks starts."""
    losses = problem.loss.astype(jnp.float32)(margins.astype(jnp.float32))
    share = (weight / problem.moments.total).astype(losses.dtype)
    return dot(jnp.where(weight > 0, losses, 0), share)


def _inverse(values: Array) -> Array:
    return jnp.where(values > 0, 1 / values, 0)


def _free_starts(problem: Problem, direct: bool) -> Array:
    """Rest, from where far rows pull as hard as under log-loss, and a plane that ignores them."""
    bulk, rest = of_near_rows(problem, direct), problem.scaling.rest
    theta = jnp.append(bulk.fisher, -dot(bulk.fisher, bulk.midpoint) * problem.scaling.gain[-1])
    theta *= 2 * own_width(problem.loss, theta.dtype) * _inverse(bulk.spread(bulk.fisher))
    return jnp.stack([rest, rest + theta])


def linear_optimum(problem: Problem, gradient: Array) -> Array:
    """Straight downhill, shrunk by L1. If L1 leaves nothing, along the best column."""
    scaling, per_unit = problem.scaling, _inverse(problem.scaling.metric)
    pull = -gradient * per_unit
    up = jnp.where((per_unit > 0) & (scaling.upper > 0), pull, -jnp.inf)
    down = jnp.where((per_unit > 0) & (scaling.lower < 0), -pull, -jnp.inf)
    worth = jnp.maximum(up, down) - problem.penalty.l1 * scaling.factor
    size = jnp.where(worth.max() > 0, worth.clip(0), jnp.arange(pull.size) == jnp.argmax(worth))
    return jnp.where(up >= down, size, -size) * per_unit


def _best_columns(problem: Problem, discriminant: Discriminant) -> Array:
    """The axes, either way round, with the least loss."""
    scaling, per_unit = problem.scaling, _inverse(problem.scaling.metric[:-1])
    d = per_unit.size
    rises, falls = (
        (per_unit > 0) & (scaling.upper[:-1] > 0),
        (per_unit > 0) & (scaling.lower[:-1] < 0),
    )
    _, listed = lax.top_k(
        jnp.where(rises | falls, jnp.abs(discriminant.gap), -1), min(d, SHORTLIST)
    )
    axes = jax.nn.one_hot(listed, d, dtype=per_unit.dtype)
    thetas = jnp.column_stack([axes, -discriminant.midpoint[listed]]) * per_unit[listed, None]

    def summarize(rows: Rows) -> Array:
        margins = rows.signs * jax.vmap(problem.scores, (0, None))(thetas, rows)
        return jnp.stack([_total_loss(problem, way * margins, rows.weight) for way in (1, -1)])

    losses = problem.rows.reduce(summarize, jnp.zeros((2, listed.size), per_unit.dtype))
    allowed = jnp.stack([rises, falls])[:, listed].ravel()
    _, chosen = lax.top_k(jnp.where(allowed, -losses.ravel(), -jnp.inf), SINGLE_COLUMNS)
    return jnp.vstack([axes, -axes])[jnp.where(allowed[chosen], chosen, chosen[0])]


def _placed(problem: Problem, theta: Array, spread: Array, blur: Array) -> tuple[Array, Array]:
    """The best intercept on a grid, and a blur narrow enough for it to beat an infinite one.

    Descent from there cannot collapse to that limit, as it otherwise does when a class is rare.
    """
    blurs = blur / NARROWING ** jnp.arange(3, dtype=theta.dtype)
    finite = jnp.linspace(-4, 4, 17, dtype=theta.dtype)
    shifts = jnp.append(finite, jnp.array([-FAR, FAR])) * spread * problem.scaling.gain[-1]

    def summarize(rows: Rows) -> Array:
        margins = rows.signs * (problem.scores(theta, rows) + shifts[:, None])
        return _total_loss(problem, margins / blurs[:, None, None], rows.weight)

    losses = problem.rows.reduce(summarize, jnp.zeros((blurs.size, shifts.size), theta.dtype))
    losses, limits = losses[:, :-2], losses[:, -2:]
    beats = (losses.min(1) < 0.99 * limits.min(1)) | (problem.scaling.gain[-1] == 0)
    level = jnp.argmax(beats.at[-1].set(True))
    return theta.at[-1].add(shifts[jnp.argmin(losses[level])]), blurs[level]


def _beyond_every_row(problem: Problem, theta: Array, width: Array) -> Array:
    """The limit of an infinite intercept: a plane with every row far on the majority's side."""
    reach = problem.largest(lambda margins, _: jnp.abs(margins), theta)
    majority = jnp.where(problem.moments.shares[1] > problem.moments.shares[0], 1, -1)
    return theta.at[-1].add(majority * (reach + FAR * width))


def evaluated(problem: Problem, thetas: Array, blur: Array | float = 1.0) -> State:
    points = jax.vmap(problem.evaluate)(thetas)
    state = State.at(
        points.theta, problem.scaling, problem.rows.weight.size, problem.loss, problem.penalty, blur
    )
    return state._replace(value=points.value)
