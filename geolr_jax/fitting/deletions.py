"""Runs `solvers.deletion` over a fit's rows, a window of them at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.fitting import classes
from geolr_jax.fitting.batch import Batch, take
from geolr_jax.fitting.engine import Engine
from geolr_jax.fitting.features import is_sparse
from geolr_jax.fitting.progress import Advance
from geolr_jax.fitting.search import search
from geolr_jax.geometry import Plane
from geolr_jax.problems.problem import Problem
from geolr_jax.solvers import deletion
from geolr_jax.solvers.rounds import MOST_DIRECT
from geolr_jax.solvers.state import RELEASED, Limits, State

LARGEST_HESSIAN = 8192
MOST_WORK = 2**34  # Rows × stored cells, where each row needs a solve of its own.
WINDOW_CELLS = 2**21


class Deletions(NamedTuple):
    """Of each row, and then each plane. All but `scores` may be left out."""

    scores: np.ndarray
    leverage: Any = None
    turn: Any = None
    w: Any = None
    b: Any = None

    @classmethod
    def joined(cls, parts: list["Deletions"]) -> "Deletions":
        """Of each class against the rest, or of one problem. A single plane loses its axis."""

        def planes(*by_part: np.ndarray) -> np.ndarray:
            values = np.concatenate(by_part, axis=1)
            return values[:, 0] if values.shape[1] == 1 else values

        def largest(*by_part: np.ndarray) -> np.ndarray:
            return np.fmax.reduce(by_part)

        by_field = zip((planes, largest, largest, planes, planes), *parts, strict=True)
        return cls(*(None if each[0] is None else join(*each) for join, *each in by_field))


class Deleter:
    """For a batch of one sample, of two classes or softmax. Use it under `enable_x64`."""

    def __init__(self, batch: Batch) -> None:
        """Each member's `start` is its optimum."""
        plane, members = batch.start, np.arange(len(batch))
        assert plane is not None
        self.d, self.columns = plane.w.shape[-1], _moving_columns(batch, plane)
        if self.columns is not None:
            batch, plane = (
                batch.on_columns(self.columns),
                plane._replace(w=plane.w[..., self.columns]),
            )
        self.engine = engine = Engine(batch)
        self.direct = _is_direct(engine)
        state = engine.starting(members, plane)
        if not batch.loss.smooth:  # A plane does not tell the rows' multipliers.
            state = search(engine, members, plane, Limits())
        self.state = state._replace(phase=np.full_like(state.phase, RELEASED))

    def run(self, member: int, detail: int, advance: Advance) -> Deletions:
        """`detail` is how many of the fields of `Deletions` are wanted."""
        engine, members = self.engine, np.array([member])
        each, root = (take(self.state, members),), None
        if self.direct and not engine.batch.loss.linear:
            root = jax.device_put(engine.map(deletion.root, members, each, width=1)[0])
        cells = engine.size * engine.frame.planes * (1 if self.direct else 8)
        count = min(engine.padded_rows, max(8, WINDOW_CELLS // cells))
        parts = []
        for first in range(0, engine.n, count):
            start, wanted = min(first, engine.padded_rows - count), min(count, engine.n - first)
            shared = root, np.int64(start)
            part = engine.map(_window, members, each, shared, (count, detail), width=1)
            parts.append(take(part, np.s_[0, first - start : first - start + wanted]))
            advance(wanted)
        found = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
        if not self.direct and np.isnan(found.scores).any():
            raise ValueError(
                f"With {engine.size:,} weights the Hessian is too ill-conditioned to invert for "
                "each row. Raise l2, set standardize=True, or use cross_validate."
            )
        if found.w is None or self.columns is None:
            return found
        w = np.zeros((*found.w.shape[:-1], self.d))
        w[..., self.columns] = found.w
        return found._replace(w=w)


def _window(
    problem: Problem, state: State, root: Any, start: Any, count: int, detail: int
) -> Deletions:
    frame = problem.frame
    coefficients, scores, leverage = deletion.without_each(problem, state, root, start, count)
    w, unit = coefficients[..., :-1], frame.by_plane(frame.metric / frame.gain)[:, :-1]
    normal = frame.by_plane(frame.metric * state.theta)[:, :-1]
    turn = classes.turn(normal, w * jnp.nan_to_num(unit), problem.loss.softmax)
    b = coefficients[..., -1] - jnp.sum(w * problem.rows.X.origin, axis=-1)
    return Deletions(*(scores, leverage, turn, w, b)[:detail])


def _moving_columns(batch: Batch, plane: Plane) -> np.ndarray | None:
    """Of many columns under L1, those that it has not set to 0, and a few that make up a size."""
    d = plane.w.shape[-1]
    if d * batch.data.planes <= MOST_DIRECT or batch.loss.linear:
        return None
    moving = (plane.w.reshape(len(batch), -1, d) != 0).any(axis=(0, 1))
    moving |= (batch.penalty.l1.min() * batch.restrictions.factor == 0).any(axis=0)
    size = -(-(moving.sum() + 1) // 128) * 128
    return np.sort(np.argsort(~moving, kind="stable")[:size]) if size < d else None


def _is_direct(engine: Engine) -> bool:
    """Whether to factorise the Hessian. With few rows, a solve for each costs less."""
    X, planes = engine.batch.data.features.values, engine.frame.planes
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
