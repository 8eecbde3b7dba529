"""The default solver on a batch: a start for each member, then a descent, then the outer loop."""

from functools import partial

import jax
import numpy as np

from geolr_jax.drivers import general, smooth, whitening, working_sets
from geolr_jax.drivers.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.solvers import divergence, multistart, starts
from geolr_jax.solvers.state import RELEASED, Limits, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.trees import choose, put, take


def search(engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits) -> State:
    """Solve these members, from the given planes or else from the solver's own."""
    limits = Limits(np.float64(limits.tol), np.int64(limits.max_steps))
    state = _search(engine, members, start, limits)
    if start is None and engine.scaling.planes > 1 and not engine.batch.loss.convex:
        state = _or_from_log_loss(engine, members, state, limits)
    if not divergence.may_be_bottomless(engine.batch.loss):
        return state
    falls = engine.run(divergence.falls_for_ever, members, state.theta)
    return state._replace(status=np.where(falls, Status.UNBOUNDED.code, state.status))


def _or_from_log_loss(engine: Engine, members: np.ndarray, state: State, limits: Limits) -> State:
    """Where the descent loop's multistart does not serve all members, try its safest start too."""
    served = engine.present[engine.batch.sample[members]].all(axis=1) & smooth.suits(engine)
    if served.all() and not engine.batch.has_breakpoints:
        return state
    log = engine.for_loss(multistart.log_loss(engine.batch.extremes))
    start = engine.plane(members, _search(log, members, None, limits).theta)
    other = _search(engine, members, start, limits)
    return choose(other.value < state.value, other, state)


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
    # Choosing among planes holds about as much as so many fits.
    return engine.run(starts.candidates, members, direct=direct, starts=64)


def _no_worse(engine: Engine, members: np.ndarray, given: State, limits: Limits) -> State:
    """Descend from a start. Where no optimum exists, keep it if it beats the ridge's."""
    evaluated = engine.run(starts.evaluated, members, given.theta[:, None])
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

    def contends(flat: State) -> np.ndarray:
        return starts.contending(starts.by_member(flat, members.size)).ravel()

    each = members.repeat(states.value.shape[1])
    flat = general.finish(engine, each, starts.flattened(states), limits, contends)
    states = starts.by_member(flat, members.size)
    return take(states, (np.arange(members.size), starts.best(states)))
