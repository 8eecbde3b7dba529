"""An optax optimiser on a batch: short compiled runs, between which the host checks for the end.

When a member is checked depends on its problem alone, so it ends alike in any batch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from geolr_jax.drivers import search
from geolr_jax.drivers.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators.staging import staged
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.scaling import Scaling
from geolr_jax.solvers import optimizers
from geolr_jax.solvers.optimizers import Plan, Record, Training
from geolr_jax.solvers.state import MAX_STEPS, Limits, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.trees import put, take

CELLS_PER_CALL = 2**30  # Cells × members × epochs in one compiled call, so that Ctrl-C works.
EPOCHS = (100, 20, 4, 1)  # Per check, and per call. Each divides those before it.
NEVER = 2**31 - 1


class Regime(NamedTuple):
    """The settings that `train` and `sweep` can vary. `solver=` uses these defaults."""

    optimizer: Callable[[Any], Any]  # Builds the optimiser from a learning rate.
    rates: np.ndarray  # For each member of the batch.
    seeds: np.ndarray
    batch_size: int | None = None
    scale_columns: bool = True
    held_out: Dataset | None = None
    patience: int = NEVER
    record: bool = False
    advance: Callable[[float], None] = lambda runs: None

    @classmethod
    def of(cls, batch: Batch) -> "Regime":
        options, size = batch.options, len(batch)
        return cls(lambda rate: options.solver, np.zeros(size), np.full(size, options.seed))


class Descent(NamedTuple):
    plane: Plane  # The best plane that the optimiser visited.
    outcome: State  # The value, status and steps of that plane, and the optimum's flags.
    optimum: State  # What the default solver reaches from that plane.
    history: Any  # If recorded: the planes and the `Record` of every epoch.


@np.errstate(all="ignore")  # A run that overflows ends as `stalled`.
def descend(engine: Engine, members: np.ndarray, regime: Regime) -> Descent:
    batch, samples = engine.batch, engine.batch.sample[members]
    options, origin, scaling = batch.options, engine.origin[samples], take(engine.scaling, samples)
    if not regime.scale_columns:
        scaling = _unscaled(scaling, origin, batch.loss.linear)
    start = take(batch.start, members) or _default_start(engine, members, regime.seeds[members])
    share = members.size if members.size <= 16 else -(-members.size // engine.placement.workers)
    width, held_out = engine.wide_width(share), _held_out(regime, engine)
    per_check, per_call = (_epochs(engine, count) for count in (4, max(4, width)))
    plan = Plan(optimizers.keyed(regime.optimizer, engine.size), regime.batch_size, per_call)
    max_steps = np.int32(min(options.max_steps, NEVER))
    shared = held_out, max_steps, np.int32(regime.patience)

    def run(places: np.ndarray, training: Training, epochs: int) -> tuple[Training, Record]:
        each, counts = take((scaling, training), places), (*shared, np.int32(epochs))
        return engine.map(_run, members[places], each, counts, (plan,), width=width)

    theta = optimizers.retracted(batch.loss, scaling.coordinates(start, origin))
    training = optimizers.begin(theta, regime.rates[members], regime.seeds[members], plan)
    training, _ = run(np.arange(members.size), training, 1)
    records = [take(training.now, np.s_[:, None])]
    status, checked = np.full(members.size, RUNNING), np.full(members.size, np.inf)
    optimum, done = engine.starting(members), 0.0
    while (running := np.flatnonzero(status == RUNNING)).size:
        before, recent = training.best.value, []
        for _ in range(per_check // per_call):
            moved, record = run(running, training, per_call)
            training = put(training, running, moved)
            held = take(training.now, np.arange(members.size)[:, None].repeat(per_call, 1))
            recent.append(put(held, running, record))
        records += recent * regime.record

        # The test of optimality needs a Hessian, so it waits until progress has nearly stopped.
        values, best = np.hstack([record.value for record in recent]), training.best
        before = np.minimum(before, values[:, : -(-per_check * 3 // 4)].min(axis=1))
        slow = before - best.value <= 100 * options.tol * abs(best.value)
        ended = _ended(training, regime.patience, max_steps)
        due = (ended != RUNNING) | slow & (best.value < checked) & (regime.held_out is None)
        if (due := due & (status == RUNNING)).any():
            checked, plane = np.where(due, best.value, checked), scaling.plane(best.theta, origin)
            optimum = _optima(engine, members, due, plane, optimum)
            status = np.where(due, _verdict(best.value, optimum, ended, options.tol), status)
        progress = np.where(status == RUNNING, training.now.step / max_steps, 1).sum()
        regime.advance(progress - done)
        done = progress

    history = None
    if regime.record:
        whole: Record = jax.tree.map(lambda *leaves: np.concatenate(leaves, 1), *records)
        history = take(scaling, np.s_[:, None]).plane(whole.theta, origin[:, None]), whole
    outcome = optimum._replace(value=best.value, status=status, steps=training.now.step)
    return Descent(scaling.plane(best.theta, origin), outcome, optimum, history)


def _epochs(engine: Engine, members: int) -> int:
    X = engine.batch.data.features.values
    cells = (8 * X.nnz if engine.sparse else engine.n * engine.d) + 10 * engine.n
    room = CELLS_PER_CALL / (cells * engine.scaling.planes * members)
    return next((epochs for epochs in EPOCHS if epochs <= room), 1)


def _ended(training: Training, patience: int, max_steps: Any) -> np.ndarray:
    now = training.now
    return np.select(
        [~np.isfinite(now.value), training.since_best >= patience, now.step >= max_steps],
        [Status.STALLED.code, Status.EARLY_STOPPED.code, Status.MAX_STEPS.code],
        RUNNING,
    )


def _verdict(value: np.ndarray, optimum: State, ended: np.ndarray, tol: float) -> np.ndarray:
    near = abs(value - optimum.value) <= tol * abs(optimum.value)
    near &= optimum.status == Status.CONVERGED.code
    none_exists = np.isin(optimum.status, [Status.SEPARATED.code, Status.UNBOUNDED.code])
    none_exists &= ended != Status.EARLY_STOPPED.code
    return np.where(near | none_exists, optimum.status, ended)


def _optima(
    engine: Engine, members: np.ndarray, due: np.ndarray, plane: Plane, known: State
) -> State:
    """Update `known` with the optima that the default solver reaches from the `due` planes.

    A problem whose optimum does not depend on the start is solved only once.
    """
    loss, limits = engine.batch.loss, Limits(engine.batch.options.tol, MAX_STEPS)
    if not loss.convex or (loss.unit_normal and not loss.linear):
        return put(known, due, search.search(engine, members[due], take(plane, due), limits))
    if np.any(known.status != RUNNING):
        return known
    return _once_each(engine, members, partial(search.search, start=None, limits=limits))


def _once_each(engine: Engine, members: np.ndarray, solve: Callable[..., Any]) -> Any:
    """Call `solve(engine, members)` once for each distinct problem, and share the results."""
    batch = engine.batch.take(members)
    parts = jax.tree.leaves((batch.sample, batch.penalty, batch.loss))
    problems = np.hstack([part.reshape(members.size, -1) for part in parts])
    _, first, which = np.unique(problems, axis=0, return_index=True, return_inverse=True)
    engine = engine if first.size > 1 else engine.for_job(1)
    return take(solve(engine, members[first]), which.ravel())


def _run(problem: Problem, scaling: Scaling, *arguments: Any) -> Any:
    return optimizers.run(problem._replace(scaling=scaling), *arguments)


def _unscaled(scaling: Scaling, origin: np.ndarray, keep_center: bool) -> Scaling:
    """A scaling under which θ is (w, b) in the user's own units."""
    is_weight = np.tile(np.arange(origin.shape[-1] + 1) < origin.shape[-1], scaling.planes)
    gain = np.where(is_weight, 1, scaling.gain)
    unit = np.where(scaling.gain > 0, scaling.gain, 1)
    return scaling._replace(
        center=scaling.center if keep_center else -origin,
        gain=gain,
        metric=np.where(scaling.gain > 0, scaling.metric / unit, 1.0 * is_weight),
        lower=scaling.lower * unit,
        upper=scaling.upper * unit,
    )


def _default_start(engine: Engine, members: np.ndarray, seeds: np.ndarray) -> Plane:
    loss, theta = engine.batch.loss, engine.starting(members).theta
    if starts_at_random(engine.batch):
        lower, upper = engine.scaling.lower[0, :-1], engine.scaling.upper[0, :-1]
        random = np.array([np.random.default_rng(seed).normal(size=engine.d) for seed in seeds])
        theta[:, :-1] = np.select([upper == 0, lower == 0], [-abs(random), abs(random)], random)
    elif loss.unit_normal:
        finite = take(_once_each(engine, members, search.candidates), np.s_[:, :-1])
        theta = finite.theta[np.arange(members.size), finite.value.argmin(1)]
    return engine.plane(members, theta)


def starts_at_random(batch: Batch) -> bool:
    """Whether runs start at random, since for a linear loss the default start is the optimum."""
    return batch.start is None and batch.loss.unit_normal and batch.loss.linear


def _held_out(regime: Regime, engine: Engine) -> Rows | None:
    if (data := regime.held_out) is None:
        return None
    X = staged(data.features.values, engine.origin[0], data.labels.size, engine.placement)
    by_row = data.labels, data.weight[0].astype(float), data.offset, data.targets, data.row_data
    return Rows(X, *engine.placement.put(by_row))
