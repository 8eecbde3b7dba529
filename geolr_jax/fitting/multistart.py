"""Multistart for a smooth loss that is not convex. The starts are members of one batch.

Two starts are Fisher's discriminant, of all rows and of those that are not far out. The others are
fixed random directions, each taken both ways: a clump of outliers is then on the wrong side of one,
where a bounded loss gives it up.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geolr_jax.fitting.engine import Engine
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.quick import steps, walks
from geolr_jax.quick.matrices import solved
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.readings import Reading, at_margins
from geolr_jax.solvers import clouds, starts
from geolr_jax.solvers.descent import Walk, is_near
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
    objectives, flat = engine.objectives(each), thetas.reshape(each.size, -1)
    loose = objectives.frame.loose(take(engine.batch.penalty, each))
    objectives = replace(objectives, l2=objectives.l2 + Precision.of(flat).ridge * loose)
    values = np.full(each.size, np.inf)

    def goes_on(_: Objectives, walk: Walk, places: np.ndarray) -> np.ndarray:
        flat[places], values[places] = walk.point.theta, walk.point.value
        ended = is_near(walk.step.gap, walk.point.value, GOAL) | (walk.passes >= most)
        return ~(ended | _follow_another(thetas, values.reshape(shape)).ravel()[places])

    method, reading = steps.by_own_hessians(rough=False), Reading(hessian=True)
    point, hessians = objectives.at(flat.copy(), reading, False)
    walk = walks.begin(objectives, method, hessians, point)
    walk = walks.descend(objectives, method, walk, goes_on, reading, False)
    lowest = np.where(np.isnan(values), np.inf, values).reshape(shape).argmin(axis=1)
    chosen = np.arange(members.size), lowest
    return thetas[chosen], walk.passes.reshape(shape)[chosen]


def _follow_another(thetas: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Which starts are close to a lower one, and so on their way to the same optimum."""
    products = thetas @ thetas.mT
    squares = products.diagonal(0, 1, 2)[..., None]
    close = squares + squares.mT - 2 * products < starts.NEAR**2 * squares
    return np.any(close & (values[:, None] < values[..., None]), axis=2)


def _starts(engine: Engine, members: np.ndarray) -> np.ndarray:
    """Of the shape (members, starts, size)."""
    objectives, moments = (
        engine.objectives(members),
        take(engine.moments, engine.batch.sample[members]),
    )
    frame, pairs = take(objectives.frame, np.s_[:, None]), count(engine) // 2 - 1
    everything = _trimmed(objectives, moments._replace(square=np.inf + moments.square))
    bulk, going = everything, np.ones(members.size, bool)
    for _ in range(clouds.TRIMMINGS):
        before, after = bulk[0].spread, _trimmed(take(objectives, going), take(bulk[0], going))
        bulk = put(bulk, going, after)
        if not (going := np.any(bulk[0].spread < STEADY * before, axis=1)).any():
            break

    fishers = [
        FISHER_SPREAD * _fisher(objectives, *everything),
        BULK_SPREAD * _fisher(objectives, *bulk),
    ]
    random = np.random.default_rng(0).normal(size=(pairs, engine.size))
    random *= RANDOM_SPREAD / np.sqrt(engine.size)
    both_ways = np.broadcast_to([*random, *-random], (members.size, 2 * pairs, engine.size))
    ways = np.concatenate([np.stack(fishers, axis=1), both_ways], axis=1)
    probes = np.tile([0, *starts.PROBES], (members.size if objectives.loss.params else 1, 1))
    width = starts.width_by_slopes(at_margins(objectives.loss, probes)[1])
    ways = np.nan_to_num(ways * width[:, None, None], posinf=0, neginf=0) * (frame.gain > 0)
    return (frame.rest + ways).clip(frame.lower, frame.upper)


@dataclass(frozen=True)
class _Trimmed:
    """A pass for the rows' powers and their Gram matrix, with the far rows weighed down."""

    hessian = True  # It needs as much memory.

    def __call__(self, rows: Rows, mean: Any, spread: Any) -> Any:
        weight = rows.weight * clouds.nearness(rows, mean, spread)
        return *rows._replace(weight=weight).powers(2), rows.X.gram(weight)


def _trimmed(objectives: Objectives, about: Moments) -> tuple[Moments, np.ndarray]:
    """The moments and the covariance of the rows that lie near this mean, for this spread."""
    each = about.mean, about.spread
    *powers, gram = objectives.reader.sums(_Trimmed(), objectives.samples, each, rough=False)
    moments = Moments.of(*powers)
    outer = moments.mean[..., None] * moments.mean[:, None]
    return moments, gram[:, :-1, :-1] / moments.total[:, None, None] - outer


def _fisher(objectives: Objectives, moments: Moments, covariance: np.ndarray) -> np.ndarray:
    """As a θ whose scores have a spread of 1, and are 0 midway between the class means."""
    gain, center = objectives.frame.gain[:, :-1], objectives.frame.center
    negative, positive = (moments.class_means.swapaxes(0, 1) - center) * gain
    covariance = covariance * gain[..., None] * gain[:, None]
    diagonal = covariance.diagonal(0, 1, 2)
    added = np.where(diagonal > 0, clouds.SHRINKAGE * diagonal, 1)[..., None] * np.eye(
        gain.shape[1]
    )
    normal = solved(covariance + added, (positive - negative)[..., None])[..., 0]
    normal /= np.sqrt(np.vecdot(normal, np.matvec(covariance, normal)))[:, None]
    return np.column_stack([normal, -np.vecdot(normal, negative + positive) / 2])
