"""Columns collinear to seven digits or more, such as high powers, refitted in an orthogonal basis.

A Hessian squares their condition number, and so loses what sets them apart. A QR factorisation of
the rows does not.
"""

from dataclasses import replace

import numpy as np

from geolr_jax.drivers import general
from geolr_jax.drivers.engine import Engine
from geolr_jax.inputs.features import Features
from geolr_jax.operators.containers import densely
from geolr_jax.penalties import Penalty
from geolr_jax.solvers.state import APPROACH, Limits, State
from geolr_jax.trees import put, take

MOST_FILLED = 2**24  # Cells of a sparse X.
NOISE = 16 * np.finfo(float).eps  # Of the values. Less is rounding error, and must not be fitted.


def finish(engine: Engine, members: np.ndarray, state: State, limits: Limits) -> State:
    """`general.finish`, with a refit for each member whose Hessian runs out of digits."""
    # A change of basis keeps a ridge, but no other penalty or bound, and it fills a sparse X.
    batch, factor = engine.batch, engine.batch.restrictions.factor
    may_fill = not engine.sparse or engine.n * engine.d <= MOST_FILLED
    plain = (
        batch.options.bounds is None
        and batch.function is None
        and may_fill
        and engine.in_memory
        and np.all(factor == factor[0])
    )
    eligible = (batch.penalty.l1[members] == 0) & plain

    def is_due(state: State) -> np.ndarray:
        unfinished = (state.phase != APPROACH) & (state.steps < limits.max_steps)
        return eligible & state.blurred & unfinished

    state = general.finish(engine, members, state, limits, lambda state: ~is_due(state))
    for index in np.flatnonzero(is_due(state)):
        state = put(state, [index], _refit(engine, members[index], take(state, [index]), limits))
    return state


def _refit(engine: Engine, member: int, state: State, limits: Limits) -> State:
    """Solve one member anew. `state` and the result are batches of one."""
    batch, sample = engine.batch.take([member]), engine.batch.sample[member]
    data, scaling, d = batch.data.of_samples(sample), take(engine.scaling, sample), engine.d
    share = data.weight[0] / engine.moments.total[sample]
    X = densely(data.features.values)
    Z = np.where(share[:, None] > 0, X - engine.origin[sample], 0)
    Z = (Z - scaling.center) * scaling.gain[:d]
    root = np.sqrt(batch.penalty.l2 * scaling.factor[:d]) * scaling.metric[:d]

    # In this basis the rows and the ridge together are white, and the ridge is still diagonal.
    triangle = np.linalg.qr(np.vstack([np.sqrt(share)[:, None] * Z, np.diag(root)]), mode="r")
    _, sizes, axes = np.linalg.svd(triangle)
    magnitudes = 1 + np.abs(engine.origin[sample] + scaling.center) * scaling.gain[:d]
    real = sizes > NOISE * (np.abs(axes) @ magnitudes + sizes[0])
    basis = axes.T * np.divide(1, sizes, out=np.zeros(d), where=real)
    strengths = np.zeros(d)
    if root.any():
        _, strengths, axes = np.linalg.svd(root[:, None] * basis)
        basis, strengths[np.count_nonzero(root) :] = basis @ axes.T, 0

    white = Engine(
        replace(
            batch,
            data=replace(data, features=Features(Z @ basis, None)),
            sample=np.arange(1),
            job_size=1,
            penalty=Penalty(np.zeros(1), np.ones(1)),
            restrictions=batch.restrictions._replace(
                factor=np.tile(strengths**2, (data.planes, 1))
            ),
            options=replace(batch.options, standardize=False),
        )
    )
    only = np.arange(1)
    solved = general.finish(
        white,
        only,
        white.starting(only),
        limits._replace(max_steps=limits.max_steps - state.steps[0]),
    )

    def back(theta: np.ndarray) -> np.ndarray:
        w, b = white.plane(only, theta)
        return np.concatenate([w @ basis.T, b[..., None]], axis=-1).reshape(1, -1)

    return solved._replace(
        theta=back(solved.theta),
        other_theta=back(solved.other_theta),
        steps=state.steps + solved.steps,
        degenerate=state.degenerate,
    )
