"""An optax optimiser on a batch: short compiled runs, between which the host checks for the end."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from geolr_jax.fitting import search
from geolr_jax.fitting.batch import take
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.engine import Engine, on_device
from geolr_jax.geometry import Plane
from geolr_jax.problems.frames import Frame
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows
from geolr_jax.solvers import optimizers
from geolr_jax.solvers.optimizers import Plan, Record
from geolr_jax.solvers.state import MAX_STEPS, Limits, State
from geolr_jax.solvers.status import RUNNING, Status

CELLS_PER_CALL = 2**28  # Cells × members × epochs in one compiled call, so that Ctrl-C is heard.
MOST_EPOCHS = 100
NEVER = 2**31 - 1


class Regime(NamedTuple):
    """What `train` can vary, and `solver=` leaves at these defaults."""

    batch_size: int | None = None
    scale_columns: bool = True
    held_out: Data | None = None
    patience: int = NEVER
    record: bool = False


class Descent(NamedTuple):
    plane: Plane  # The optimiser's best.
    outcome: State  # The value, status and steps of that plane, and the optimum's flags.
    optimum: State  # Where the default solver gets to from that plane.
    history: Any  # If recorded: the planes and the `Record` of every epoch.


def descend(engine: Engine, members: np.ndarray, regime: Regime) -> Descent:
    width = engine.wide_width(members.size)
    parts = []
    for part in np.array_split(np.arange(members.size), -(-members.size // width)):
        parts.append(_descend_chunk(engine, members[part], regime, width))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def _descend_chunk(engine: Engine, members: np.ndarray, regime: Regime, width: int) -> Descent:
    options, samples = engine.batch.options, engine.batch.sample[members]
    origin, frame = engine.origin[samples], take(engine.frame, samples)
    if not regime.scale_columns:
        frame = _unscaled(frame, origin, engine.batch.loss.linear)
    start = take(engine.batch.start, members) or _default_start(engine, members)
    theta = frame.coordinates(start, origin)
    held_out = _held_out(regime, origin[0])
    cells = engine.batch.data.features.values.nnz * 8 if engine.sparse else engine.n * engine.d
    cells = (cells + 10 * engine.n) * frame.planes * width
    epochs = int(np.clip(CELLS_PER_CALL / cells, 1, MOST_EPOCHS))
    plan = Plan(options.solver, regime.batch_size, epochs)
    limits = (np.int32(min(options.max_steps, NEVER)), np.int32(regime.patience))

    launch = partial(engine.map, members=members, static=(plan,), width=width)
    training = launch(_begin, each=(frame, theta), shared=(held_out, np.int64(options.seed)))
    records = [jax.tree.map(lambda leaf: leaf[:, None], training.now)]
    status, steps = np.full(members.size, RUNNING), np.zeros(members.size, int)
    checked = np.full(members.size, np.inf)
    while (running := status == RUNNING).any():
        before = training.best.value
        training, recent = launch(_run, each=(frame, training), shared=(held_out, *limits))
        records += [recent] * regime.record
        best, now = training.best, training.now
        steps[running] = now.step[running]
        ended = np.select(
            [
                ~np.isfinite(now.value),
                training.since_best >= regime.patience,
                now.step >= limits[0],
            ],
            [Status.STALLED.code, Status.EARLY_STOPPED.code, Status.MAX_STEPS.code],
            RUNNING,
        )
        # The test of optimality needs a Hessian, so it waits until progress has nearly stopped.
        before = np.minimum(before, recent.value[:, : -(-epochs * 3 // 4)].min(1))
        slow = before - best.value <= 100 * options.tol * abs(best.value)
        due = (ended != RUNNING) | slow & (best.value < checked) & (regime.held_out is None)
        if (running & due).any():
            checked, plane = best.value, frame.plane(best.theta, origin)
            optimum = search.search(engine, members, plane, Limits(options.tol, MAX_STEPS))
            near = abs(best.value - optimum.value) <= options.tol * abs(optimum.value)
            near &= optimum.status == Status.CONVERGED.code
            none_exists = np.isin(optimum.status, [Status.SEPARATED.code, Status.UNBOUNDED.code])
            none_exists &= ended != Status.EARLY_STOPPED.code
            verdict = np.where(near | none_exists, optimum.status, ended)
            status = np.where(running & due, verdict, status)

    history = None
    if regime.record:
        record: Record = jax.tree.map(lambda *leaves: np.concatenate(leaves, 1), *records)
        history = take(frame, np.s_[:, None]).plane(record.theta, origin[:, None]), record
    outcome = optimum._replace(value=best.value, status=status, steps=steps)
    return Descent(plane, outcome, optimum, history)


def _begin(problem: Problem, frame: Frame, *arguments: Any) -> Any:
    return optimizers.begin(problem._replace(frame=frame), *arguments)


def _run(problem: Problem, frame: Frame, *arguments: Any) -> Any:
    return optimizers.run(problem._replace(frame=frame), *arguments)


def _unscaled(frame: Frame, origin: np.ndarray, keep_center: bool) -> Frame:
    """The user's own coordinates, (w, b)."""
    is_weight = np.tile(np.arange(origin.shape[-1] + 1) < origin.shape[-1], frame.planes)
    gain = np.where(is_weight, 1, frame.gain)
    unit = np.where(frame.gain > 0, frame.gain, 1)
    return frame._replace(
        center=frame.center if keep_center else -origin,
        gain=gain,
        metric=np.where(frame.gain > 0, frame.metric / unit, 1.0 * is_weight),
        lower=frame.lower * unit,
        upper=frame.upper * unit,
    )


def _default_start(engine: Engine, members: np.ndarray) -> Plane:
    loss, state = engine.batch.loss, engine.starting(members)
    theta = state.theta
    if loss.unit_normal and loss.linear:  # Its only candidate is the answer itself.
        upper = engine.frame.upper[0, :-1]
        random = np.random.default_rng(engine.batch.options.seed).normal(size=engine.d)
        theta[:, :-1] = np.where(engine.frame.lower[0, :-1] == 0, abs(random), random)
        theta[:, :-1] = np.where(upper == 0, -abs(random), theta[:, :-1])
    elif loss.unit_normal:
        finite = take(search.candidates(engine, members), np.s_[:, :-1])
        theta = finite.theta[np.arange(members.size), finite.value.argmin(1)]
    return engine.plane(members, theta)


def _held_out(regime: Regime, origin: np.ndarray) -> Rows | None:
    if (data := regime.held_out) is None:
        return None
    X = on_device(data.features.values, origin, data.labels.size)
    return Rows(X, *jax.device_put((data.labels, data.weight[0].astype(float), data.offset)))
