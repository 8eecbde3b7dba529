"""The default solver on a batch: a start for each member, then a descent, then the outer loop."""

from functools import partial

import jax
import numpy as np

from geolr_jax.drivers import general, smooth, whitening, working_sets
from geolr_jax.drivers.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.problems.derivatives import at_margins
from geolr_jax.solvers import divergence, starts
from geolr_jax.solvers.state import RELEASED, Limits, Precision, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.trees import put, take


def search(engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits) -> State:
    """Solve these members, from the given planes or else from the solver's own."""
    limits = Limits(np.float64(limits.tol), np.int64(limits.max_steps))
    state = _search(engine, members, start, limits)
    if not _loss_falls_for_ever(engine, members):
        return state
    width = engine.narrow_width(members.size, direct=False)
    falls = engine.map(divergence.falls_for_ever, members, (state.theta,), width=width)
    return state._replace(status=np.where(falls, Status.UNBOUNDED.code, state.status))


def _loss_falls_for_ever(engine: Engine, members: np.ndarray) -> bool:
    """Only then can a convex objective do so."""
    if not divergence.may_be_bottomless(loss := engine.batch.loss):
        return False
    margins = np.tile([0, divergence.FARTHEST], (members.size if loss.params else 1, 1))
    first, last = at_margins(take(loss, members), margins)[1].T
    return bool(np.any(last < -Precision.of(first).slack * abs(first)))


def _search(engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits) -> State:
    narrowed = working_sets.pay_off(engine, members)
    solve_in_waves = partial(working_sets.solve_in_waves, solve=_search_all_columns)
    if narrowed.all() or not narrowed.any():
        return (solve_in_waves if narrowed[0] else _search_all_columns)(
            engine, members, start, limits
        )
    state = engine.starting(members)
    for group, solve in ((narrowed, solve_in_waves), (~narrowed, _search_all_columns)):
        state = put(state, group, solve(engine, members[group], take(start, group), limits))
    return state


def _search_all_columns(
    engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits
) -> State:
    loss = engine.batch.loss
    if smooth.suits(engine):
        state = smooth.solve(engine, members, start, limits)
    else:
        state = engine.starting(members, start)
        if loss.unit_normal or (start is None and not loss.convex):
            return _best_of_several(engine, members, None if start is None else state, limits)
    if not (left := state.status == RUNNING).any():
        return state
    if loss.convex:
        return whitening.finish(engine, members, state, limits)
    finish = general.finish if start is None else _no_worse
    return put(state, left, finish(engine, members[left], take(state, left), limits))


def candidates(engine: Engine, members: np.ndarray) -> State:
    direct = general.starts_direct(engine)
    width = engine.narrow_width(members.size, direct)
    return engine.map(starts.candidates, members, static=(direct,), width=width)


def _no_worse(engine: Engine, members: np.ndarray, given: State, limits: Limits) -> State:
    """Descend from a start. Where no optimum exists, keep it if it beats the ridge's."""
    width = engine.narrow_width(members.size, general.starts_direct(engine))
    evaluated = engine.map(starts.evaluated, members, (given.theta[:, None],), width=width)
    given = take(evaluated, np.s_[:, 0])._replace(phase=np.full_like(given.phase, RELEASED))
    state = general.finish(engine, members, given, limits)
    worse = state.value > given.value
    return put(state, worse, take(state._replace(theta=given.theta, value=given.value), worse))


def _best_of_several(
    engine: Engine, members: np.ndarray, given: State | None, limits: Limits
) -> State:
    states = candidates(engine, members)
    if given is not None and not engine.batch.loss.linear:  # It competes only with infinity.
        states = jax.tree.map(lambda a, b: np.stack([a, b[:, -1]], 1), given, states)
    count = states.value.shape[1]
    flat = jax.tree.map(lambda leaf: leaf.reshape(members.size * count, *leaf.shape[2:]), states)

    def by_member(flat: State) -> State:
        return jax.tree.map(lambda leaf: leaf.reshape(members.size, count, *leaf.shape[1:]), flat)

    def contends(flat: State) -> np.ndarray:
        return starts.contending(by_member(flat)).ravel()

    flat = general.finish(engine, members.repeat(count), flat, limits, contends)
    states = by_member(flat)
    return take(states, (np.arange(members.size), starts.best(states)))
