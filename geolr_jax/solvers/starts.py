"""Where a fit starts. With local optima about, it starts from several planes.

Arrays of starts have the axes (members, starts) first.
"""

from typing import Any

import jax
import numpy as np

from geolr_jax.losses import MarginLoss
from geolr_jax.operators.blocks import inner
from geolr_jax.problems.derivatives import losses_at, on_grid
from geolr_jax.problems.jobs import OfBlock
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.scaling import Scaling
from geolr_jax.solvers.discriminants import (
    LEAST_VARIANCE,
    Discriminant,
    log_odds_of_classes,
    of_all_and_near_rows,
)
from geolr_jax.solvers.divergence import PROBES
from geolr_jax.solvers.outer_loop import NARROWING
from geolr_jax.solvers.state import Precision, State
from geolr_jax.solvers.status import Status
from geolr_jax.trees import choose, repeat, take

# For a free normal: the spread of a start's scores, in units of the loss's own width.
FISHER_SPREAD, BULK_SPREAD, RANDOM_SPREAD = 0.5, 2.0, 6.0
SINGLE_COLUMNS = 2
SHORTLIST = 64  # Columns whose loss is measured, to choose those.
# For a unit normal: each start's first width, as a share of its scores' spread. Wide ones see past
# local optima, and narrow ones keep the intercept from running away when a class is rare.
FIRST_WIDTHS = (0.5, 0.5, 0.125, 0.5, 0.25, 0.25)
FAR = 64  # Widths. Beyond them a sigmoid is constant to rounding.
SHIFTS = (*np.linspace(-4, 4, 17), -FAR, FAR)  # Of the intercept, in spreads of the scores.
LEVELS = 3  # Of width, each narrower than the last.
NEAR = 0.05  # Of the leader's length: a start this close is on its way to the same optimum.
SETTLING = 1e-6  # Of the objective: a start with this gap will not overtake.


def candidates(oracle: Oracle, direct: bool) -> State:
    """Fits to run in the outer loop, of which `best` picks one once they have all ended."""
    if not oracle.loss.unit_normal:
        return evaluated(oracle, of_free_normal(oracle, 0, direct))
    if not oracle.loss.linear:
        return _of_unit_normal(oracle, direct)
    gradient = oracle.evaluate(0 * oracle.l2).gradient
    state = evaluated(oracle, linear_optimum(oracle.scaling, oracle.l1, gradient)[:, None])
    return state._replace(status=0 * state.status + Status.CONVERGED.code)


def evaluated(oracle: Oracle, thetas: Any, blur: Any = 1.0) -> State:
    each = for_each_start(oracle, thetas.shape[1])
    point = each.evaluate(thetas.reshape(-1, thetas.shape[-1]))
    state = State.at(point.theta, each.scaling, each.operator.margins, each.loss, each.loose)
    state = by_member(state._replace(value=point.value), len(thetas))
    return state._replace(blur=state.blur * blur)


def for_each_start(oracle: Oracle, count: int) -> Oracle:
    """The batch in which each member appears so many times in a row."""
    return take(oracle, np.arange(len(oracle.l2)).repeat(count))


def by_member[T](flat: T, members: int) -> T:
    return jax.tree.map(lambda x: x.reshape(members, len(x) // members, *x.shape[1:]), flat)


def flattened[T](starts: T) -> T:
    return jax.tree.map(lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]), starts)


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


def of_free_normal(oracle: Oracle, pairs: int, direct: bool = True) -> Any:
    """Three starts from Fisher's discriminant, and so many fixed random directions, both ways.

    A clump of outliers is then on the wrong side of one, where a bounded loss gives it up.
    """
    xp, (members, size) = oracle.l2.__array_namespace__(), oracle.l2.shape
    if oracle.scaling.planes == 1:
        everything, bulk = of_all_and_near_rows(oracle, direct)
        of_all, of_bulk = (
            each.through_midpoint(each.fisher / each.spread(each.fisher)[:, None])
            for each in (everything, bulk)
        )
        fishers = [FISHER_SPREAD * of_all, BULK_SPREAD * of_bulk, _log_odds(bulk, of_bulk)]
    else:
        of_all, of_bulk = log_odds_of_classes(oracle)
        fishers = [0 * of_all, FISHER_SPREAD * of_all, of_bulk]
    random = np.random.default_rng(0).normal(size=(pairs, size)) * RANDOM_SPREAD
    random /= np.sqrt(size / oracle.scaling.planes)
    both_ways = xp.asarray(np.tile(np.vstack([random, -random]), (members, 1, 1)), of_all.dtype)
    ways = xp.concat([xp.stack(fishers, axis=1), both_ways], axis=1)
    ways = xp.nan_to_num(ways * _own_width(oracle)[:, None, None], posinf=0, neginf=0)
    scaling = take(oracle.scaling, np.s_[:, None])
    return (scaling.rest + ways * (scaling.gain > 0)).clip(scaling.lower, scaling.upper)


def _log_odds(discriminant: Discriminant, fisher: Any) -> Any:
    """Fisher's plane, scaled and moved to give the log-odds of two Gaussian classes.

    With a rare class, a bounded loss would give that class up from any flatter start.
    """
    xp, (negative, positive) = fisher.__array_namespace__(), discriminant.shares.T
    gap = inner(fisher, discriminant.gap)
    within = xp.maximum(1 - negative * positive * gap**2, LEAST_VARIANCE)
    return _shifted(fisher * (gap / within)[:, None], xp.log(positive / negative))


def _own_width(oracle: Oracle) -> Any:
    """The margin by which the loss's slope has changed by a fifth."""
    slopes = on_grid(oracle.margin_loss, PROBES, oracle.total)[1]
    xp, at_zero = slopes.__array_namespace__(), slopes[:, :1]
    changed = abs(slopes[:, 1:] - at_zero) > abs(at_zero) / 5
    first = xp.asarray(PROBES[1:], slopes.dtype)[changed.argmax(-1)]
    return xp.where(changed.any(-1) & ~changed[:, 0], first, 1)


def _shifted(theta: Any, shift: Any) -> Any:
    xp, size = theta.__array_namespace__(), theta.shape[-1]
    return theta + xp.where(xp.arange(size) == size - 1, shift[..., None], 0)


def _inverse(values: Any) -> Any:
    return values.__array_namespace__().where(values > 0, 1 / values, 0)


def linear_optimum(scaling: Scaling, l1: Any, gradient: Any) -> Any:
    """Straight downhill, shrunk by L1. If L1 leaves nothing, along the best column."""
    xp, per_unit = gradient.__array_namespace__(), _inverse(scaling.metric)
    pull = -gradient * per_unit
    up = xp.where((per_unit > 0) & (scaling.upper > 0), pull, -xp.inf)
    down = xp.where((per_unit > 0) & (scaling.lower < 0), -pull, -xp.inf)
    worth = xp.maximum(up, down) - l1 * per_unit
    is_best = xp.arange(pull.shape[-1]) == xp.argmax(worth, axis=-1, keepdims=True)
    size = xp.where(worth.max(axis=-1, keepdims=True) > 0, worth.clip(0), is_best)
    return xp.where(up >= down, size, -size) * per_unit


def _of_unit_normal(oracle: Oracle, direct: bool) -> State:
    """Six planes, and last the limit of an infinite intercept, which needs no descent."""
    xp, scaling, count = oracle.l2.__array_namespace__(), oracle.scaling, len(FIRST_WIDTHS)
    (everything, bulk), width = of_all_and_near_rows(oracle, direct), _own_width(oracle)
    columns = _best_columns(oracle, bulk)
    of_distance = everything.gap * _inverse(scaling.metric) ** 2
    normals = xp.stack([everything.fisher, bulk.fisher, bulk.fisher, of_distance, *columns])
    normals = normals.clip(scaling.lower, scaling.upper)
    normals = xp.where((normals != 0).any(axis=-1, keepdims=True), normals, columns[0])
    thetas = oracle.feasible(bulk.through_midpoint(normals))

    spreads = bulk.spread(thetas)
    spreads = xp.where(spreads > 0, spreads, width).T
    blurs = xp.asarray(FIRST_WIDTHS, width.dtype) * spreads / width[:, None]
    given = flattened((thetas.swapaxes(0, 1), spreads, blurs))
    thetas, blurs = by_member(_placed(for_each_start(oracle, count), *given), len(width))

    along = choose(oracle.l1.any(axis=1), thetas[:, -SINGLE_COLUMNS], thetas[:, 0])
    (reach,) = oracle.largest(_size, None, along)
    majority = xp.where(everything.shares[:, 1] > everything.shares[:, 0], 1, -1)
    limit = _shifted(along, majority * (reach + FAR * width))
    thetas = xp.concat([thetas, limit[:, None]], axis=1)
    states = evaluated(oracle, thetas, xp.concat([blurs, xp.ones_like(blurs[:, :1])], axis=1))
    is_limit = xp.arange(count + 1) == count
    return states._replace(
        status=xp.where(is_limit, Status.UNBOUNDED.code, states.status),
        value=xp.where(is_limit & ~oracle.moving[:, -1:], xp.inf, states.value),
    )


def _size(_: None, margins: Any) -> Any:
    return [abs(margins)]


def _best_columns(oracle: Oracle, discriminant: Discriminant) -> Any:
    """The axes, either way round, with the least loss: (axes, members, size)."""
    xp, scaling, size = oracle.l2.__array_namespace__(), oracle.scaling, oracle.l2.shape[1]
    rises, falls = (scaling.metric > 0) & xp.stack([scaling.upper > 0, scaling.lower < 0])
    merit = xp.where(rises | falls, abs(discriminant.gap), -1)
    listed = xp.argsort(-merit, axis=1, stable=True)[:, : min(size - 1, SHORTLIST)]
    axes = (listed.T[..., None] == xp.arange(size)) * _inverse(scaling.metric)
    axes = xp.concat([axes, -axes])
    allowed = xp.concat([xp.take_along_axis(way, listed, axis=1) for way in (rises, falls)], axis=1)
    losses = xp.where(allowed, _total_losses(oracle, discriminant.through_midpoint(axes)), xp.inf)
    chosen = xp.argsort(losses, axis=1, stable=True)[:, :SINGLE_COLUMNS]
    chosen = xp.where(xp.take_along_axis(allowed, chosen, axis=1), chosen, chosen[:, :1])
    return xp.take_along_axis(axes, chosen.T[..., None], axis=0)


def _placed(oracle: Oracle, theta: Any, spread: Any, blur: Any) -> tuple[Any, Any]:
    """The best intercept on a grid, and a blur narrow enough for it to beat an infinite one.

    Descent from there cannot collapse to that limit, as it otherwise does when a class is rare.
    """
    xp = theta.__array_namespace__()

    def narrowed(fixed: Any, now: Any) -> Any:
        (oracle, theta, unit), blur, level = fixed, now[1] / NARROWING, now[3] + 1
        shifts = xp.asarray(SHIFTS, theta.dtype)
        losses = _total_losses(oracle, _shifted(theta, shifts[:, None] * unit) / blur[:, None])
        finite, limits = losses[:, :-2], losses[:, -2:]
        beats = (finite.min(axis=1) < 0.99 * limits.min(axis=1)) | (unit == 0)
        return shifts[finite.argmin(axis=1)] * unit, blur, ~beats & (level < LEVELS), level

    fixed = oracle, theta, spread * oracle.scaling.gain[:, -1]
    start = 0 * blur, blur * NARROWING, oracle.samples >= 0, 0 * oracle.samples
    shift, blur, *_ = repeat(narrowed, lambda _, now: now[2], fixed, start)
    return _shifted(theta, shift), blur


def _total_losses(oracle: Oracle, thetas: Any) -> Any:
    """For θ of the shape (planes, members, size): (members, planes). It only ranks starts."""
    coefficients = oracle.scaling.coefficients(thetas).swapaxes(0, 1)
    return oracle.read(_TOTAL_LOSSES, oracle.margin_loss, coefficients, oracle.total)[0]


def _rough_losses(rows: Rows, loss: MarginLoss, coefficients: Any, total: Any) -> Any:
    """In float32. The planes go end to end, so that their number changes no program."""
    margins = rows.margins(rows.X.times(coefficients).swapaxes(0, 1)).swapaxes(0, 1)
    xp, (members, planes) = margins.__array_namespace__(), margins.shape[:2]
    share = (rows.margin_weights / total[:, None, None]).astype(xp.float32).reshape(members, 1, -1)
    losses = losses_at(loss, margins.astype(xp.float32).reshape(members, -1))
    return [inner(losses.reshape(members, planes, -1), share)]


_TOTAL_LOSSES = OfBlock(_rough_losses)
