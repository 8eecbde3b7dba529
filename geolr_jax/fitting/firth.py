"""Firth's correction: the log-likelihood plus half the log-determinant of the information.

That couples all rows, so it is no loss of the margin, and its members are solved one by one.
"""

from dataclasses import replace

import numpy as np

from geolr_jax.diagnostics.findings import Deferred
from geolr_jax.drivers.engine import Engine
from geolr_jax.fitting.designs import Design
from geolr_jax.fitting.likelihoods import Likelihood
from geolr_jax.fitting.results import Fits
from geolr_jax.solvers.status import Status
from geolr_jax.threads import single_threaded_blas
from geolr_jax.trees import take


def solve_into(fits: Fits, engine: Engine, members: np.ndarray) -> None:
    with single_threaded_blas():
        for member in members:
            _solve(fits, engine, member)


def _solve(fits: Fits, engine: Engine, member: int) -> None:
    batch = engine.batch
    data = batch.data.with_weight(batch.sample[member])
    present = np.flatnonzero(data.present)
    planes = present if data.planes > 1 else [0]
    offset = None if data.offset is None else np.atleast_2d(data.offset)[planes]
    labels, targets = np.searchsorted(present, data.labels), take(data.targets, present)
    data = replace(data, labels=labels, targets=targets, offset=offset)

    movable = np.append(~fits._constant[member], batch.options.fit_intercept)
    design, gamma = Design.of(data.features.values, movable), np.zeros((len(planes), movable.size))
    if offset is not None:
        gamma[:, -1] = -offset.mean(axis=1) * movable[-1]
        gamma -= gamma[0] * (data.planes > 1)
    likelihood = Likelihood.of(design, data, take(batch.loss, member), gamma, firth=True)
    found = likelihood.lowest(likelihood.zero, most_steps=batch.options.max_steps)
    if batch.start is not None:  # The user's start competes with the default starts.
        start = design.gamma(take(batch.start, member))[planes] * movable
        move = (start - start[0] * (data.planes > 1) - gamma)[likelihood.free]
        theta = design.pull(design.plain.times(move)).ravel()
        other = likelihood.minimum(theta, most_steps=batch.options.max_steps)
        found = other if other.reached and other.value < found.value else found

    w, b = design.plane(likelihood.moved(gamma, found.theta))
    place = (member, planes) if data.planes > 1 else [member]
    fits.coef[place], fits.intercept[place] = w, b
    fits.objective[member], fits.steps[member] = found.value / likelihood.weight.sum(), found.steps
    if found.reached:
        complete = present.size == data.classes.size
        fits.status[member] = Status.CONVERGED if complete else Status.MISSING_CLASS
    else:
        ran_out = found.steps >= batch.options.max_steps
        fits.status[member] = Status.MAX_STEPS if ran_out else Status.STALLED
    if design.null.size:
        fits._collinear[member] = Deferred.of(design.null[:-1].any(axis=1))
