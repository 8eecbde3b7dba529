"""The default solver on a batch: a start for each member, then rounds for those still running."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.batch import Batch, take
from geolr_jax.fitting.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.solvers import anchored, rounds, starts
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import RUNNING

ANCHOR_FLOPS = 2e8  # Of one round of Hessians. Below this, borrowing one saves nothing.
ANCHOR_ROWS_PER_COLUMN = 200
ANCHOR_TOL = 1e-4
ALIKE = 2.0  # The most that a column's spread may differ from the anchor's, as a factor.


def search(engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits) -> State:
    """Solve these members, from the given planes or else from the solver's own."""
    batch, limits = engine.batch, Limits(np.float64(limits.tol), np.int64(limits.max_steps))
    loss, penalty = batch.loss, take(batch.penalty, members)
    theta = np.zeros((members.size, engine.d + 1))
    if start is not None:
        theta = engine.coordinates(members, start)
    state = State.at(theta, loss, penalty)
    if loss.unit_normal or (start is None and not loss.convex):
        return _best_of_several(engine, members, None if start is None else state, limits)
    if start is None and _gains_from_anchor(engine, members.size):
        state = _from_anchor(engine, members, state, limits)
    return _finish(engine, members, state, limits)


def candidates(engine: Engine, members: np.ndarray) -> State:
    return engine.map(starts.candidates, members, width=engine.narrow_width(members.size))


def _finish(
    engine: Engine,
    members: np.ndarray,
    state: State,
    limits: Limits,
    goes_on: Callable[[State], Any] = lambda state: True,
) -> State:
    """Run rounds. Finished members leave the batch, so a slow one holds up no other."""
    state = jax.tree.map(np.array, state)
    width = engine.narrow_width(members.size)
    while (running := np.flatnonzero((state.status == RUNNING) & goes_on(state))).size:
        moved = engine.map(
            rounds.advance, members[running], (take(state, running),), (limits,), width=width
        )
        for whole, part in zip(state, moved, strict=True):
            whole[running] = part
    return state


def _best_of_several(
    engine: Engine, members: np.ndarray, given: State | None, limits: Limits
) -> State:
    states = candidates(engine, members)
    if given is not None and not engine.batch.loss.linear:  # It competes only with infinity.
        states = jax.tree.map(lambda a, b: np.stack([a, b[:, -1]], 1), given, states)
    count = states.value.shape[1]
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), states)

    def by_member(flat: State) -> State:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, count, *leaf.shape[1:]), flat)

    def contends(flat: State) -> np.ndarray:
        return starts.contending(by_member(flat)).ravel()

    states = by_member(_finish(engine, members.repeat(count), flat, limits, contends))
    return take(states, (np.arange(members.size), starts.best(states)))


def _gains_from_anchor(engine: Engine, count: int) -> bool:
    batch, n, p = engine.batch, engine.n, engine.d + 1
    eligible = batch.options.solver == "auto" and batch.loss.convex and batch.loss.smooth
    shares_work = n * count >= 4 * _anchor_rows(engine)
    return eligible and engine.shared and shares_work and n * p * p * count >= ANCHOR_FLOPS


def _anchor_rows(engine: Engine) -> int:
    return min(engine.n, max(ANCHOR_ROWS_PER_COLUMN * engine.d, engine.n // 20, 4096))


def _from_anchor(engine: Engine, members: np.ndarray, state: State, limits: Limits) -> State:
    batch = engine.batch.take(members)
    pooled, only = Engine(_pooled(batch, _anchor_rows(engine)), pad=False), np.arange(1)
    fit = State.at(np.zeros_like(state.theta[:1]), batch.loss, pooled.batch.penalty)
    same_labels = batch.data.signs.ndim == 1
    if same_labels:  # With other labels, only the Hessian at θ = 0 is common to all.
        fit = _finish(pooled, only, fit, limits, lambda fit: fit.gap >= ANCHOR_TOL * abs(fit.value))
    typical_l2 = np.median(batch.penalty.l2)
    anchor = take(pooled.map(anchored.anchor_at, only, (fit.theta,), (typical_l2,), width=1), 0)
    if not same_labels:
        anchor = anchor._replace(gradient=np.zeros_like(anchor.gradient))

    gain, own_gain = pooled.frame.gain, engine.frame.gain[batch.sample]
    alike = np.all((own_gain <= ALIKE * gain) & (gain <= ALIKE * own_gain), axis=1) & same_labels
    for param in jax.tree.leaves(batch.loss):
        alike &= np.all(param == param[0])
    state = state._replace(theta=engine.coordinates(members, pooled.plane(only, fit.theta)))
    lasso = bool(batch.penalty.l1.any())
    width = engine.wide_width(members.size, matrices=8 * lasso)
    # A chunk waits for its slowest member, and like penalties need a like number of passes.
    order = np.lexsort(batch.penalty)
    each = take((state, alike), order)
    moved = engine.map(
        anchored.advance, members[order], each, (anchor, limits), (lasso,), width=width
    )
    return take(moved, np.argsort(order))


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
    data = replace(
        data.reweighted(weight[None] if weight.any() else np.ones((1, count))),
        features=data.features._replace(values=data.features.values[rows]),
        signs=np.atleast_2d(data.signs)[0, rows],
    )
    weakest = jax.tree.map(lambda strength: strength.min(keepdims=True), batch.penalty)
    return replace(batch.take([0]), data=data, sample=np.arange(1), penalty=weakest)
