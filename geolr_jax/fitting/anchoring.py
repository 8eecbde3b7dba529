"""Sets up the fast path: fits the anchor, and decides which members may borrow from it."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting import methods
from geolr_jax.fitting.batch import Batch, put, take
from geolr_jax.fitting.engine import Engine
from geolr_jax.solvers import anchored
from geolr_jax.solvers.state import Limits, State

ANCHOR_FLOPS = 2e8  # Of one round of Hessians. Below this, borrowing one saves nothing.
ANCHOR_ROWS_PER_COLUMN = 200
ANCHOR_TOL = 1e-4
MOST_COLUMNS = 2048
ALIKE = 2.0  # The most that a column's spread may differ from the anchor's, as a factor.


def pays_off(engine: Engine, count: int) -> bool:
    batch, n, p = engine.batch, engine.n, engine.d + 1
    eligible = batch.options.solver == "auto" and batch.loss.convex and batch.loss.smooth
    eligible &= not engine.sparse and engine.size == p <= MOST_COLUMNS
    shares_work = n * count >= 4 * _anchor_rows(engine)
    return eligible and engine.shared and shares_work and n * p * p * count >= ANCHOR_FLOPS


def descend(engine: Engine, members: np.ndarray, state: State, limits: Limits) -> State:
    """Take the members as far as the anchor's Hessian can."""
    batch = engine.batch.take(members)
    pooled, only = Engine(_pooled(batch, _anchor_rows(engine)), pad=False), np.arange(1)
    fit = pooled.starting(only)
    same_labels = not any(batch.data.varying)
    if same_labels:  # With other labels, only the Hessian at θ = 0 is common to all.
        rough = limits._replace(tol=np.float64(ANCHOR_TOL / 100))
        fit = methods.finish(
            pooled, only, fit, rough, lambda fit: fit.gap >= ANCHOR_TOL * abs(fit.value)
        )
    typical_l2 = np.median(batch.penalty.l2)
    anchor = take(pooled.map(anchored.anchor_at, only, (fit.theta,), (typical_l2,), width=1), 0)
    if not same_labels:
        anchor = anchor._replace(gradient=np.zeros_like(anchor.gradient))

    gain, own_gain = pooled.frame.gain, engine.frame.gain[batch.sample]
    alike = np.all((own_gain <= ALIKE * gain) & (gain <= ALIKE * own_gain), axis=1) & same_labels
    for param in jax.tree.leaves(batch.loss):
        alike &= np.all(param == param[0])
    borrowed = state._replace(theta=engine.coordinates(members, pooled.plane(only, fit.theta)))

    # A chunk waits for its slowest member, and like penalties need a like number of passes.
    order = np.lexsort(batch.penalty)
    if same_labels:  # Or else the anchor's plane is 0, and has learnt nothing.
        order = order[_covered(engine, members, anchor)[order]]
    if not order.size:
        return state
    cornered = bool(batch.penalty.l1.any()) or batch.options.bounds is not None
    width = engine.wide_width(members.size, matrices=8 * cornered)
    each = take((borrowed, alike), order)
    moved = engine.map(
        anchored.advance, members[order], each, (anchor, limits), (cornered,), width=width
    )
    return put(state, order, moved)


def _covered(engine: Engine, members: np.ndarray, anchor: anchored.Anchor) -> np.ndarray:
    """For each member, whether its own rows fix every direction that the anchor's do."""
    batch = engine.batch.take(members)
    _, first, sample = np.unique(batch.sample, return_index=True, return_inverse=True)
    if first.size == 1:  # The anchor's rows are then some of its own.
        return np.ones(members.size, bool)
    shared, width = (anchor, batch.penalty.l2.min()), engine.narrow_width(first.size)
    return engine.map(anchored.covers, members[first], (), shared, width=width)[sample]


def _anchor_rows(engine: Engine) -> int:
    return min(engine.n, max(ANCHOR_ROWS_PER_COLUMN * engine.d, engine.n // 20, 4096))


def _pooled(batch: Batch, count: int) -> Batch:
    """One fit on `count` of the batch's rows, weighted as its members weigh them on average.

    It has the weakest penalty, hence the least curvature, so its Hessian overstates their gaps.
    """
    data = batch.data
    n = data.weight.shape[1]
    rows: Any = slice(None)
    if count < n:  # One from each stretch, at a random place, since data can be periodic.
        edges = np.arange(count + 1) * n // count
        rows = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    samples = np.unique(batch.sample)
    weight = data.weight[:, rows][samples[:: -(-samples.size // 256)]]
    weight = (weight / np.maximum(weight.sum(1, keepdims=True, dtype=float), 1e-300)).sum(0)
    data = data.of_samples(0).of_rows(rows)
    data = data.reweighted(weight[None] if weight.any() else np.ones((1, count)))
    weakest = jax.tree.map(lambda strength: strength.min(keepdims=True), batch.penalty)
    return replace(batch.take([0]), data=data, sample=np.arange(1), penalty=weakest, job_size=1)
