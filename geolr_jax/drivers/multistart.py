"""Multistart for a smooth loss that is not convex. The starts are members of one batch.

Two starts are Fisher's discriminant, of all rows and of those that are not far out. The others are
fixed random directions, each taken both ways: a clump of outliers is then on the wrong side of one,
where a bounded loss gives it up.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geolr_jax.drivers.engine import Engine
from geolr_jax.problems.derivatives import Derivatives, at_margins
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.solvers import discriminants, host_loop, newton_steps, starts
from geolr_jax.solvers.descent import Iterate, is_near
from geolr_jax.solvers.hessians import solved
from geolr_jax.solvers.state import Precision
from geolr_jax.trees import put, take

MOST_PAIRS, PAIR_FLOPS = 6, 2**22  # Of random starts. Larger problems get fewer, down to one pair.
# The spread of a start's scores, in the loss's own width.
FISHER_SPREAD, BULK_SPREAD, RANDOM_SPREAD = 0.5, 2.0, 6.0
MOST_PASSES = 40
GOAL = 1e-7  # The gap at which the starts are ranked.
STEADY = 0.95  # Trimming ends when no column's spread falls below this share of what it was.


def count(engine: Engine) -> int:
    """Of the starts of each member."""
    return 2 + 2 * int(np.clip(PAIR_FLOPS // (engine.n * engine.size**2), 1, MOST_PAIRS))


def best(engine: Engine, members: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """For each member, where its best start is after at most so many passes, and their number."""
    thetas = _starts(engine, members)
    shape, each = thetas.shape[:2], members.repeat(thetas.shape[1])
    oracle, flat = engine.oracle(each), thetas.reshape(each.size, -1)
    loose = oracle.scaling.loose(take(engine.batch.penalty, each))
    oracle = replace(oracle, l2=oracle.l2 + Precision.of(flat).ridge * loose)
    values = np.full(each.size, np.inf)

    def goes_on(_: Oracle, iterate: Iterate, places: np.ndarray) -> np.ndarray:
        flat[places], values[places] = iterate.point.theta, iterate.point.value
        ended = is_near(iterate.step.gap, iterate.point.value, GOAL) | (iterate.passes >= most)
        return ~(ended | _follow_another(thetas, values.reshape(shape)).ravel()[places])

    method, wanted = newton_steps.by_own_hessians(in_float32=False), Derivatives(hessian=True)
    point, hessians = oracle.at(flat.copy(), wanted, False)
    iterate = host_loop.begin(oracle, method, hessians, point)
    iterate = host_loop.descend(oracle, method, iterate, goes_on, wanted, False)
    lowest = np.where(np.isnan(values), np.inf, values).reshape(shape).argmin(axis=1)
    chosen = np.arange(members.size), lowest
    return thetas[chosen], iterate.passes.reshape(shape)[chosen]


def _follow_another(thetas: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Which starts are close to a lower one, and so on their way to the same optimum."""
    products = thetas @ thetas.mT
    squares = products.diagonal(0, 1, 2)[..., None]
    close = squares + squares.mT - 2 * products < starts.NEAR**2 * squares
    return np.any(close & (values[:, None] < values[..., None]), axis=2)


def _starts(engine: Engine, members: np.ndarray) -> np.ndarray:
    """Of the shape (members, starts, size)."""
    oracle, moments = (
        engine.oracle(members),
        take(engine.moments, engine.batch.sample[members]),
    )
    scaling, pairs = take(oracle.scaling, np.s_[:, None]), count(engine) // 2 - 1
    everything = _trimmed(oracle, moments._replace(square=np.inf + moments.square))
    bulk, going = everything, np.ones(members.size, bool)
    for _ in range(discriminants.TRIMMINGS):
        before, after = bulk[0].spread, _trimmed(take(oracle, going), take(bulk[0], going))
        bulk = put(bulk, going, after)
        if not (going := np.any(bulk[0].spread < STEADY * before, axis=1)).any():
            break

    fishers = [
        FISHER_SPREAD * _fisher(oracle, *everything),
        BULK_SPREAD * _fisher(oracle, *bulk),
    ]
    random = np.random.default_rng(0).normal(size=(pairs, engine.size))
    random *= RANDOM_SPREAD / np.sqrt(engine.size)
    both_ways = np.broadcast_to([*random, *-random], (members.size, 2 * pairs, engine.size))
    ways = np.concatenate([np.stack(fishers, axis=1), both_ways], axis=1)
    probes = np.tile([0, *starts.PROBES], (members.size if oracle.loss.params else 1, 1))
    width = starts.width_by_slopes(at_margins(oracle.loss, probes)[1])
    ways = np.nan_to_num(ways * width[:, None, None], posinf=0, neginf=0) * (scaling.gain > 0)
    return (scaling.rest + ways).clip(scaling.lower, scaling.upper)


@dataclass(frozen=True)
class _Trimmed:
    """A pass for the rows' powers and their Gram matrix, with the far rows weighed down."""

    hessian = True  # It needs as much memory.

    def __call__(self, rows: Rows, mean: Any, spread: Any) -> Any:
        weight = rows.weight * discriminants.nearness(rows, mean, spread)
        return *rows._replace(weight=weight).powers(2), rows.X.gram(weight)


def _trimmed(oracle: Oracle, about: Moments) -> tuple[Moments, np.ndarray]:
    """The moments and the covariance of the rows that lie near this mean, for this spread."""
    each = about.mean, about.spread
    *powers, gram = oracle.operator.sums(_Trimmed(), oracle.samples, each, in_float32=False)
    moments = Moments.of(*powers)
    outer = moments.mean[..., None] * moments.mean[:, None]
    return moments, gram[:, :-1, :-1] / moments.total[:, None, None] - outer


def _fisher(oracle: Oracle, moments: Moments, covariance: np.ndarray) -> np.ndarray:
    """As a θ whose scores have a spread of 1, and are 0 midway between the class means."""
    gain, center = oracle.scaling.gain[:, :-1], oracle.scaling.center
    negative, positive = (moments.class_means.swapaxes(0, 1) - center) * gain
    covariance = covariance * gain[..., None] * gain[:, None]
    diagonal = covariance.diagonal(0, 1, 2)
    added = np.where(diagonal > 0, discriminants.SHRINKAGE * diagonal, 1)[..., None] * np.eye(
        gain.shape[1]
    )
    normal = solved(covariance + added, (positive - negative)[..., None])[..., 0]
    normal /= np.sqrt(np.vecdot(normal, np.matvec(covariance, normal)))[:, None]
    return np.column_stack([normal, -np.vecdot(normal, negative + positive) / 2])
