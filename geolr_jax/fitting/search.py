"""The default solver on a batch: a start for each member, then rounds for those still running."""

import jax
import numpy as np

from geolr_jax.fitting import anchoring
from geolr_jax.fitting.batch import take
from geolr_jax.fitting.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.solvers import starts
from geolr_jax.solvers.state import Limits, State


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
    if start is None and anchoring.pays_off(engine, members.size):
        state = anchoring.descend(engine, members, state, limits)
    return engine.finish(members, state, limits)


def candidates(engine: Engine, members: np.ndarray) -> State:
    return engine.map(starts.candidates, members, width=engine.narrow_width(members.size))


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

    states = by_member(engine.finish(members.repeat(count), flat, limits, contends))
    return take(states, (np.arange(members.size), starts.best(states)))
