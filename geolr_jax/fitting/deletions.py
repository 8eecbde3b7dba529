"""Leave-one-out estimates: runs `solvers.deletion` over a fit's rows, block by block."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.drivers.engine import Engine
from geolr_jax.drivers.search import search
from geolr_jax.fitting import multiclass
from geolr_jax.fitting.chunks import solve_chunks
from geolr_jax.fitting.progress import Advance
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators.containers import is_sparse
from geolr_jax.problems.problem import Problem
from geolr_jax.solvers import deletion
from geolr_jax.solvers.outer_loop import MOST_DIRECT
from geolr_jax.solvers.state import Limits, State
from geolr_jax.threads import in_threads
from geolr_jax.trees import take

LARGEST_HESSIAN = 8192
MOST_WORK = 2**34  # Rows × stored cells, where each row needs a solve of its own.
WINDOW_CELLS = 2**21
# A one-step estimate is trusted below this leverage. The second applies with L1 or bounds.
MAX_LEVERAGE, MAX_LEVERAGE_NONSMOOTH = 1 - 1e-6, 0.5


class Deletions(NamedTuple):
    """The effect of deleting each row, with axes (rows, planes). Only `scores` is required."""

    scores: Any
    leverage: Any = None
    turn: Any = None
    w: Any = None
    b: Any = None

    @classmethod
    def joined(cls, parts: list["Deletions"]) -> "Deletions":
        """Join the results of one or more one-vs-rest problems. A single plane loses its axis."""

        def planes(*by_part: np.ndarray) -> np.ndarray:
            values = np.concatenate(by_part, axis=1) if by_part[1:] else by_part[0]
            return values[:, 0] if values.shape[1] == 1 else values

        def largest(*by_part: np.ndarray) -> np.ndarray:
            return np.fmax.reduce(by_part)

        by_field = zip((planes, largest, largest, planes, planes), *parts, strict=True)
        return cls(*(None if each[0] is None else join(*each) for join, *each in by_field))


class Deleter:
    """Deletes each row in turn from a binary or softmax batch with one sample.

    Use it within `own_settings()`.
    """

    def __init__(self, batch: Batch) -> None:
        """Each member's `start` must be its optimum."""
        assert batch.start is not None
        self.batch, plane, members = batch, batch.start, np.arange(len(batch))
        self.columns = _moving_columns(batch, plane)
        if self.columns is not None:
            batch = batch.on_columns(self.columns)
            plane = Plane(plane.w[..., self.columns], plane.b)
        self.engine = engine = Engine(batch, pad=True)
        self.direct = _is_direct(engine)
        self.state = engine.starting(members, plane)
        if not batch.loss.smooth:  # The rows' dual variables cannot be read off a plane.
            self.state = search(engine, members, plane, Limits())

    def run(self, member: int, detail: int, advance: Advance) -> Deletions:
        """One member's deletions. Only the first `detail` fields of `Deletions` are computed."""
        engine, batch, root = self.engine, self.batch, None
        if self.direct and not batch.loss.linear:
            root = jax.device_put(engine.bound(deletion.root, member, self.state)((), ()))
        has_breakpoints = bool(batch.penalty.l1[member]) or batch.options.bounds is not None
        cells = (
            engine.size * engine.scaling.planes * (8 if has_breakpoints or not self.direct else 1)
        )
        count = min(engine.padded_rows, max(8, WINDOW_CELLS // cells))
        planes, d = batch.data.planes, batch.data.coef_shape[-1]
        shapes = (planes,), (), (), (planes, d), (planes,)
        found = Deletions(*(np.zeros((engine.n, *shape)) for shape in shapes[:detail]))
        unsure, window = np.zeros(engine.n, bool), engine.bound(_window, member, self.state)

        def fill(first: int) -> None:
            start = min(first, engine.padded_rows - count)
            rows = np.s_[first : min(first + count, engine.n)]
            part = window((root, np.int64(start)), (count, has_breakpoints, detail))
            part, last_leverage = take(part, np.s_[first - start : rows.stop - start])
            limit = MAX_LEVERAGE_NONSMOOTH if has_breakpoints else MAX_LEVERAGE
            unsure[rows] = ~(last_leverage < limit)
            for whole, values in zip(found[:detail], part, strict=False):
                narrowed = whole is found.w and self.columns is not None
                whole[(rows, ..., self.columns) if narrowed else rows] = values
            advance(np.sum(~unsure[rows]))

        in_threads(fill, range(0, engine.n, count))
        if unsure.any():
            _refit(batch.take([member]), np.flatnonzero(unsure), found, advance)
        return found


def _window(
    problem: Problem,
    state: State,
    root: Any,
    start: Any,
    count: int,
    has_breakpoints: bool,
    detail: int,
) -> tuple[Any, Any]:
    scaling = problem.scaling
    deleted = deletion.without_each(problem, state, root, start, count, has_breakpoints)
    w, unit = (
        deleted.coefficients[..., :-1],
        scaling.by_plane(scaling.metric / scaling.gain)[:, :-1],
    )
    normal = scaling.by_plane(scaling.metric * state.theta)[:, :-1]
    turn = multiclass.turn(normal, w * jnp.nan_to_num(unit), problem.loss)
    b = deleted.coefficients[..., -1] - jnp.sum(w * problem.rows.X.origin, axis=-1)
    return (deleted.scores, deleted.leverage, turn, w, b)[:detail], deleted.last_leverage


def _refit(batch: Batch, rows: np.ndarray, found: Deletions, advance: Advance) -> None:
    """Refit without each of these rows, whose leverage is too high for a one-step estimate."""
    data, planes = batch.data, batch.data.planes

    def without(data: Dataset, chosen: np.ndarray) -> Dataset:
        return data.within(np.arange(data.labels.size) != rows[chosen, None])

    assert batch.start is not None
    fits = solve_chunks(batch.repeated_on(np.arange(rows.size)), without, advance)
    w, b, X = fits.coef.reshape(rows.size, planes, -1), fits.intercept, data.features.values[rows]
    products = [(X * plane).sum(axis=1) for plane in w.swapaxes(0, 1)]
    offset = 0 if data.offset is None else np.atleast_2d(data.offset[..., rows]).T
    found.scores[rows] = np.column_stack(products) + b.reshape(-1, planes) + offset
    if found.turn is not None:
        before, unit = batch.start.w.reshape(planes, -1), fits.scale[:, None]
        found.turn[rows] = multiclass.turn(before * unit, w * unit, batch.loss)
    if found.w is not None:
        found.w[rows], found.b[rows] = w, b.reshape(-1, planes)


def _moving_columns(batch: Batch, plane: Plane) -> np.ndarray | None:
    """The columns that L1 has not set to 0, padded to a multiple of 128, or None to keep all."""
    d = plane.w.shape[-1]
    if d * batch.data.planes <= MOST_DIRECT or batch.loss.linear or batch.function:
        return None
    moving = (plane.w.reshape(len(batch), -1, d) != 0).any(axis=(0, 1))
    moving |= (batch.penalty.l1.min() * batch.restrictions.factor == 0).any(axis=0)
    size = -(-(moving.sum() + 1) // 128) * 128
    return np.sort(np.argsort(~moving, kind="stable")[:size]) if size < d else None


def _is_direct(engine: Engine) -> bool:
    """Whether to factorise the Hessian. With few rows, a solve for each costs less."""
    X, planes = engine.batch.data.features.values, engine.scaling.planes
    if engine.batch.loss.linear or engine.size <= min(LARGEST_HESSIAN, max(2048, 8 * engine.n)):
        return True
    if engine.n * planes**2 * (16 * X.nnz if is_sparse(X) else X.size) > MOST_WORK:
        if engine.size <= LARGEST_HESSIAN:
            return True
        raise ValueError(
            f"Deleting each of {engine.n:,} rows takes at most {LARGEST_HESSIAN:,} weights that "
            f"are not 0, but this fit has {engine.size:,}. Use l1, or cross_validate."
        )
    return False
