"""Turns the solver's flags into diagnoses. Only the rows of flagged members are examined."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from geolr_jax.diagnostics import out_of_core
from geolr_jax.diagnostics.findings import Deferred, Separation
from geolr_jax.diagnostics.null_spaces import Margins
from geolr_jax.diagnostics.separation import SeparationTest
from geolr_jax.drivers.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.features import private
from geolr_jax.operators.out_of_core import hosts_of
from geolr_jax.solvers.state import State
from geolr_jax.solvers.status import Status
from geolr_jax.trees import take


def diagnose(engine: Engine, members: np.ndarray, state: State) -> tuple[np.ndarray, np.ndarray]:
    """Each member's separation and collinear columns, as a `Deferred` or else None."""
    separations, collinear = np.full((2, members.size), None)
    separated = state.status == Status.SEPARATED.code
    flagged = np.flatnonzero(separated | state.degenerate)
    if not flagged.size:
        return separations, collinear

    batch = _kept(engine.batch.take(members[flagged]), copy=len(engine.batch) > 1)
    farthest = np.where(separated[:, None], state.other_theta, state.theta)
    planes = [engine.plane(members[flagged], theta[flagged]) for theta in (farthest, state.theta)]
    samples: Any = engine.batch.sample[members[flagged]]
    scaling, origin = take((engine.scaling, engine.origin), samples)
    unridged = batch.penalty.l2[:, None] * scaling.factor == 0
    moving = (state.theta[flagged] != 0) | (batch.penalty.l1[:, None] * scaling.factor == 0)
    open_to = scaling.by_plane(
        unridged & moving & (scaling.gain > 0) & (scaling.lower < scaling.upper)
    )
    may_move = scaling.loose(batch.penalty) | (scaling.metric == 0)
    for index, place in enumerate(flagged):
        if engine.in_memory:
            find_separation = partial(_separation, batch, index, take(planes, index))
            find_columns = partial(_collinear, batch, index)
        else:
            where = batch, index, origin[index], take(scaling, index)
            ends = may_move[index], farthest[place], state.theta[place]
            find_separation = partial(_on_own_sample, out_of_core.separation, *where, *ends)
            find_columns = partial(_on_own_sample, out_of_core.collinear, *where)
        if separated[place]:
            separations[place] = Deferred(find_separation)
        if state.degenerate[place] or separated[place]:  # The tiny ridge hides flatness.
            collinear[place] = Deferred(partial(find_columns, open_to[index].any(0)))
    if hosts_of(batch.data.features.values).many:  # All processes must take part, so do it now.
        for finding in filter(None, [*separations, *collinear]):
            finding()
    return separations, collinear


def _on_own_sample(find: Callable[..., Any], batch: Batch, member: int, *arguments: Any) -> Any:
    return find(batch.data.of_samples(batch.sample[member]), *arguments)


def _kept(batch: Batch, copy: bool) -> Batch:
    """The batch with only the samples that it uses. `copy` guards against later changes to X."""
    samples, sample = np.unique(batch.sample, return_inverse=True)
    data = replace(batch.data.of_samples(samples), source=None)
    data = data.reweighted(data.weight > 0)  # Diagnoses depend only on which rows have weight.
    if copy and not data.varying[0]:
        data = data.with_X(private(data.features.values))
    options = replace(batch.options, sample_weight=None, offset=None, row_data=None, init=None)
    return replace(batch, data=data, sample=sample, options=options, start=None)


def _separation(batch: Batch, member: int, planes: list[Plane]) -> Separation | None:
    """The separation found from the solver's farthest plane, or else from the one it returned."""
    found = next(
        filter(None, (SeparationTest(batch, member, plane).direction() for plane in planes)), None
    )
    return found and Separation.along(*found, batch.data.features.names)


def _collinear(batch: Batch, member: int, among: np.ndarray) -> np.ndarray:
    """A mask of the features that depend linearly on others.

    `among` marks the candidates, with the intercept last.
    """
    if not among.any():
        return among[:-1]
    data = batch.data.with_weight(batch.sample[member])
    # This gives one margin for each row.
    data = replace(data, offset=None, targets=None).against_the_rest(data.labels[0])
    margins = Margins.of(data, batch.options.fit_intercept, among[None]).equilibrated()
    if not margins.movable.any():
        return margins.movable[0, :-1]
    return margins.null_parts(np.ones(data.labels.size, bool))[0][0, :-1] != 0
