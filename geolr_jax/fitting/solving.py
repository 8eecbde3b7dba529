"""From a batch, through a solver, to results."""

__lazy_modules__ = ["geolr_jax.fitting.optax_runs"]

import numpy as np

from geolr_jax.drivers.engine import Engine
from geolr_jax.drivers.search import search
from geolr_jax.fitting import firth, multiclass
from geolr_jax.fitting.diagnosis import diagnose
from geolr_jax.fitting.optax_runs import Regime, descend
from geolr_jax.fitting.results import COMMON, Fit, Fits
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.features import OutOfRange
from geolr_jax.solvers import collapse
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import Status
from geolr_jax.trees import take

CANCELLATION = 1e-6  # A variance below this share of the mean square has lost digits.


def only(fits: Fits) -> Fit:
    """The batch's only member, with its diagnoses computed so that it holds no rows."""
    fit = fits[0]
    _ = fit.separation, fit.collinear
    return fit


def solve_batch(batch: Batch, lenient: bool = False) -> Fits:
    """Solve every member. If `lenient`, unusable rows give a status instead of an error."""
    batch = batch.class_weighted()
    parts = [_solve_problem(part, lenient) for part in multiclass.problems_in(batch)]
    fits = multiclass.joined(parts, batch.data.classes) if parts[1:] else parts[0]
    for pair, members in multiclass.pairs_in(fits, batch):
        binary = _solve_problem(multiclass.between(batch.take(members), pair), lenient)
        multiclass.write_pair(fits, members, pair, binary)
    return fits


def _solve_problem(batch: Batch, lenient: bool) -> Fits:
    """Solve a batch whose members are binary fits, or softmax fits."""
    with batch.placement.opened():
        engine = Engine(batch, lenient=lenient)
        fits, moments = unsolved(engine), engine.moments
        solvable = np.count_nonzero(moments.shares, axis=1) > 1

        # A sample that lies far from the shared origin, relative to its spread, needs its own.
        needs_origin = np.any(moments.spread**2 < CANCELLATION * moments.square, axis=1)
        needs_origin &= solvable & engine.shared & (np.ptp(batch.sample) > 0)
        needs_origin |= engine.out_of_range
        no_normal = solvable & ~needs_origin & ~_has_direction(engine)
        if lenient or not no_normal[batch.sample].all():
            fits.status[no_normal[batch.sample]] = Status.NO_DIRECTION
            fits.coef[no_normal[batch.sample]] = fits.intercept[no_normal[batch.sample]] = np.nan
            solvable &= ~no_normal
        for sample in np.intersect1d(np.flatnonzero(needs_origin), batch.sample):
            members = np.flatnonzero(batch.sample == sample)
            try:
                alone = solve_batch(batch.take(members).alone(sample))
            except OutOfRange:
                if not lenient:
                    raise
                fits.status[members] = Status.OVERFLOW
                fits.coef[members] = fits.intercept[members] = np.nan
                continue
            for name in vars(fits).keys() - {*COMMON, "loss"}:
                getattr(fits, name)[members] = getattr(alone, name)

        members = np.flatnonzero((solvable & ~needs_origin)[batch.sample])
        if batch.options.firth:
            firth.solve_into(fits, engine, members)
        elif members.size:
            record(fits, engine, members, *_solve(engine, members))
        return fits


def _solve(engine: Engine, members: np.ndarray) -> tuple[Plane, State]:
    require_direction(engine, members)
    options, start = engine.batch.options, take(engine.batch.start, members)
    if not options.uses_optax:
        state = search(engine, members, start, Limits(options.tol, options.max_steps))
        return engine.plane(members, state.theta), state

    descent = descend(engine, members, Regime.of(engine.batch))
    plane, optimum, state = descent.plane, descent.optimum, descent.outcome
    # Where no optimum exists, the result must not depend on when the optimiser stopped.
    none = np.isin(state.status, [Status.SEPARATED.code, Status.UNBOUNDED.code])
    plane.w[none], plane.b[none] = take(engine.plane(members, optimum.theta), none)
    return plane, state._replace(value=np.where(none, optimum.value, state.value))


def _has_direction(engine: Engine) -> np.ndarray:
    """For each sample, whether the normal can have the length that the loss asks for."""
    movable = (engine.scaling.metric > 0) & (engine.scaling.lower < engine.scaling.upper)
    return movable.any(axis=1) | (not engine.batch.loss.unit_normal)


def require_direction(engine: Engine, members: np.ndarray) -> None:
    if not _has_direction(engine)[engine.batch.sample[members]].all():
        raise ValueError(
            "Every column of X is constant, or held at 0 by bounds, so there is no direction for "
            "a normal."
        )


def unsolved(engine: Engine) -> Fits:
    """Initial results, which are final for a member with one class: it always predicts that."""
    batch, scaling = engine.batch, engine.scalings(engine.batch.sample)
    size, present = len(batch), engine.moments.shares[batch.sample] > 0
    gain, metric = scaling.gain[:, : engine.d], scaling.metric[:, : engine.d]
    certain = np.where(present[:, 1], np.inf, -np.inf)
    standardized = (metric > 0) & batch.options.standardize
    return Fits(
        coef=np.zeros((size, *batch.data.coef_shape)),
        intercept=certain if scaling.planes == 1 else np.where(present, 0, -np.inf),
        objective=np.full(size, np.nan),
        status=np.array(list(Status))[np.full(size, Status.ONE_CLASS.code)],
        steps=np.zeros(size, int),
        scale=np.divide(metric, gain, out=np.ones(gain.shape), where=standardized),
        l1=np.array(batch.penalty.l1),
        l2=np.array(batch.penalty.l2),
        loss=batch.given_loss,
        classes=batch.data.classes,
        encoding=batch.data.encoding,
        recipe=batch.recipe,
        device=str(engine.placement),
        _hardware=engine.placement.hardware,
        _constant=gain == 0,
        _collapsed=np.zeros((size, batch.data.planes), bool),
        _has_loose=(batch.penalty.l1 + batch.penalty.l2) * batch.restrictions.factor.min() == 0,
        _collinear=np.full(size, None),
        _separation=np.full(size, None),
    )


def record(fits: Fits, engine: Engine, members: np.ndarray, plane: Plane, state: State) -> None:
    fits.coef[members], fits.intercept[members] = reported(engine, members, plane)
    fits.objective[members], fits.steps[members] = state.value, state.steps
    lacking = ~engine.present[engine.batch.sample[members]].all(axis=1)
    lacking &= state.status == Status.CONVERGED.code
    code = np.where(lacking, Status.MISSING_CLASS.code, state.status)
    fits.status[members] = np.array(list(Status))[code]
    fits._separation[members], fits._collinear[members] = diagnose(engine, members, state)
    if engine.batch.of_one_class and not engine.batch.loss.convex:
        fits._collapsed[members, 0] = engine.run(collapse.gives_up, members, state.theta)


def reported(engine: Engine, members: np.ndarray, plane: Plane) -> Plane:
    """The planes as reported: identified, and exactly on any bound that rounding has missed."""
    batch, w = engine.batch.take(members), plane.w
    if batch.options.bounds is not None:
        for bound in batch.restrictions[1:]:
            bound = bound.reshape(batch.data.coef_shape)
            w = np.where(np.isclose(w, bound, rtol=1e-13, atol=0), bound, w)
    return multiclass.identified(Plane(w, plane.b), batch, engine.present[batch.sample])
