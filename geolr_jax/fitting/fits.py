"""`fit` and `fit_many`: from checked input, through a solver, to results."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.batch import Batch, take
from geolr_jax.fitting.engine import Engine
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.results import Fit, Fits, warn_about
from geolr_jax.fitting.search import search
from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss
from geolr_jax.solvers.state import Limits
from geolr_jax.solvers.status import Status

CANCELLATION = 1e-6  # A variance this small beside the square about the origin has lost digits.


def fit(X: Any, y: Any, loss: str | MarginLoss = "log", **options: Any) -> Fit:
    """The plane that minimises mean loss + l1 · ‖w‖₁ + (l2 / 2) · ‖w‖₂². See `Options`."""
    result = solve_batch(Batch.of(X, y, loss, Options.of("fit", options)))[0]
    warn_about(result.status)
    return result


def fit_many(X: Any, y: Any, loss: str | MarginLoss = "log", **options: Any) -> Fits:
    """Many fits in one call, with the options of `fit`.

    X, y, sample_weight, l1, l2 and the loss's parameters may each have a leading batch axis.
    Batch axes are paired member by member, never crossed.
    """
    fits = solve_batch(Batch.of(X, y, loss, Options.of("fit_many", options), stacked=True))
    warn_about(fits.status)
    return fits


def solve_batch(batch: Batch) -> Fits:
    with jax.enable_x64(True):
        engine = Engine(batch, pad=not batch.options.uses_optax)
        fits, moments = unsolved(engine), engine.moments
        solvable = moments.shares.all(axis=1)

        # A sample that lies far from the shared origin, for its spread, needs its own.
        remote = np.any(moments.spread**2 < CANCELLATION * moments.square, axis=1)
        remote &= solvable & engine.shared & (np.ptp(batch.sample) > 0)
        for sample in np.intersect1d(np.flatnonzero(remote), batch.sample):
            members = np.flatnonzero(batch.sample == sample)
            alone = solve_batch(_alone(batch.take(members), sample))
            for name in ("coef", "intercept", "objective", "status", "steps", "scale"):
                getattr(fits, name)[members] = getattr(alone, name)

        members = np.flatnonzero((solvable & ~remote)[batch.sample])
        if members.size:
            record(fits, members, *_solve(engine, members))
        return fits


def _solve(engine: Engine, members: np.ndarray) -> tuple[Any, ...]:
    require_direction(engine, members)
    options, start = engine.batch.options, take(engine.batch.start, members)
    if not options.uses_optax:
        state = search(engine, members, start, Limits(options.tol, options.max_steps))
        return engine.plane(members, state.theta), state.value, state.status, state.steps

    from geolr_jax.fitting.descending import Regime, descend

    plane, value, status, steps, optimum, _ = descend(engine, members, Regime())
    # Where no optimum exists, the result must not depend on when the optimiser stopped.
    none = np.isin(status, [Status.SEPARATED.code, Status.UNBOUNDED.code])
    plane.w[none], plane.b[none] = take(engine.plane(members, optimum.theta), none)
    return plane, np.where(none, optimum.value, value), status, steps


def _alone(batch: Batch, sample: int) -> Batch:
    """The members of one sample, with a second sample only if that is their ruler."""
    data = batch.data
    kept = list(dict.fromkeys([sample, data.ruler[sample]]))
    data = replace(
        data,
        signs=data.signs if data.signs.ndim == 1 else data.signs[sample % len(data.signs)],
        weight=data.weight[kept],
        ruler=np.full(len(kept), len(kept) - 1),
    )
    return replace(batch, data=data, sample=np.zeros(len(batch), int))


def require_direction(engine: Engine, members: np.ndarray) -> None:
    batch = engine.batch
    if batch.loss.unit_normal and not engine.frame.metric[batch.sample[members]].any(1).all():
        raise ValueError("Every column of X is constant, so there is no direction for a normal.")


def unsolved(engine: Engine) -> Fits:
    """Results as they stand for members with one class: every row is certainly of that class."""
    batch, frame = engine.batch, take(engine.frame, engine.batch.sample)
    size, free = len(batch), frame.gain[:, :-1] > 0
    standardized = free & batch.options.standardize
    return Fits(
        coef=np.zeros((size, engine.d)),
        intercept=np.where(engine.moments.shares[batch.sample, 1] > 0, np.inf, -np.inf),
        objective=np.full(size, np.nan),
        status=np.array(list(Status))[np.full(size, Status.ONE_CLASS.code)],
        steps=np.zeros(size, int),
        scale=np.divide(
            frame.metric[:, :-1], frame.gain[:, :-1], out=np.ones(free.shape), where=standardized
        ),
        l1=np.array(batch.penalty.l1),
        l2=np.array(batch.penalty.l2),
        loss=batch.loss,
        classes=batch.data.classes,
        feature_names=batch.data.features.names,
    )


def record(
    fits: Fits, members: np.ndarray, plane: Plane, value: Any, code: Any, steps: Any
) -> None:
    fits.coef[members], fits.intercept[members] = plane
    fits.objective[members], fits.steps[members] = value, steps
    fits.status[members] = np.array(list(Status))[code]
