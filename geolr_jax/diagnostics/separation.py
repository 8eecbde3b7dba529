"""Tests for separation: whether some direction raises margins and lowers none.

Once the objective has stopped falling, the gradients of the rows whose loss is not saturated
cancel, so no such direction can change their margins. The fit's own plane, projected onto the null
space of those margins, is usually the proof. If not, non-negative least squares decides, or a
linear programme where there are many weights.
"""

__lazy_modules__ = ["scipy", "scipy.optimize"]

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

from geolr_jax.diagnostics.null_spaces import NEGLIGIBLE, SMALL, Margins, null_parts, sparsest
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.losses import MarginLoss
from geolr_jax.operators.containers import densely
from geolr_jax.problems.rowwise import elementwise
from geolr_jax.solvers import divergence
from geolr_jax.trees import take


class _NeedsProgramme(Exception):
    pass


class RecessionCone(NamedTuple):
    """The directions in which bounds and penalties let the coefficients grow without limit."""

    rises: np.ndarray  # Whether each coefficient may go to +∞.
    falls: np.ndarray  # Whether it may go to −∞.

    @classmethod
    def of(cls, unpenalised: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> "RecessionCone":
        return cls(unpenalised & np.isinf(upper), unpenalised & np.isinf(lower))

    @property
    def movable(self) -> np.ndarray:
        return self.rises | self.falls

    @property
    def signs(self) -> np.ndarray:
        """+1 or −1 where a coefficient may move in only that direction, and 0 elsewhere."""
        return 1 * self.rises - self.falls

    def project(self, direction: np.ndarray) -> np.ndarray:
        """The direction, with 0 for each entry whose sign is not allowed."""
        return direction.clip(np.where(self.falls, -np.inf, 0), np.where(self.rises, np.inf, 0))


class SeparationTest:
    """The separation test for one member, from the farthest plane that its solver reached."""

    def __init__(self, batch: Batch, member: int, plane: Plane) -> None:
        data = batch.data.with_weight(batch.sample[member])
        fit_intercept = batch.options.fit_intercept
        factor, lower, upper = batch.restrictions_given(data.present)
        loose = factor * sum(take(batch.penalty, member)) == 0
        intercept = np.full((data.planes, 1), fit_intercept)
        cone = RecessionCone.of(loose, lower, upper)
        self.cone = RecessionCone(*(np.hstack([side, intercept]) for side in cone))

        margins, w = Margins.of(data, fit_intercept, self.cone.movable), np.atleast_2d(plane.w)
        theta = np.column_stack([w, plane.b + w @ margins.origin])
        scores = margins.Z @ theta.T + (0 if data.offset is None else np.atleast_2d(data.offset).T)
        leads, loss = np.append(0, margins.leads(scores)), take(batch.margin_loss, member)
        slopes = elementwise(MarginLoss.slope, leads, loss)
        self.unsaturated = divergence.is_unsaturated(slopes[1:], slopes[0])
        self.spreads = np.sqrt(((margins.Z**2).mean(axis=0) - margins.Z.mean(axis=0) ** 2).clip(0))
        self.margins = margins.equilibrated(self.unsaturated)
        self.theta = self.cone.project(theta * self.margins.sizes * self.margins.movable)

    def is_separated(self, programme: bool) -> bool | None:
        """Whether the rows are separated, or None if that needs a forbidden linear programme."""
        try:
            return self._separating_direction(programme) is not None
        except _NeedsProgramme:
            return None

    def direction(self) -> tuple[Plane, bool] | None:
        """A direction that raises every margin that can be raised, and whether that is all of them.

        It is None if the rows are not separated.
        """
        margins = self.margins
        if (way := self._separating_direction(programme=True)) is None:
            return None
        complete = way is self.theta or bool(np.all(margins.signs(way) > 0))
        if not (complete or self.cone.signs.any()):  # Its part that moves no margin is arbitrary.
            way = way - margins.null_parts(np.ones_like(self.unsaturated), way)[0]
        if len(way) > 1:  # Report it relative to the first class that is present.
            present = np.isin(range(len(way)), margins.own)[:, None]
            way = present * (way - way[margins.own.min()])
        if not (complete or self.cone.signs.any()):
            way = sparsest(way, margins.null_space(), self.spreads / margins.sizes)
        if not complete:
            way[np.abs(way) < NEGLIGIBLE * np.abs(way).max()] = 0
        way = (way[0] if len(way) == 1 else way) / margins.sizes
        return Plane(way[..., :-1], way[..., -1] - way[..., :-1] @ margins.origin), complete

    def _separating_direction(self, programme: bool) -> np.ndarray | None:
        margins = self.margins
        if np.all(margins.leads(margins.Z @ self.theta.T) > 0):
            return self.theta
        own, probe, fixed = margins.null_parts(self.unsaturated, self.theta)
        if not (free := margins.signs(probe) != 0).any():
            return None
        if np.array_equal(margins.signs(own := self.cone.project(own)), free):
            return own
        if margins.movable.sum() <= SMALL:
            return self._projection(fixed, free)
        if not programme:
            raise _NeedsProgramme
        return self._programme(fixed, free)

    def _projection(self, fixed: np.ndarray, free: np.ndarray) -> np.ndarray | None:
        """Project the sum of the margins not yet raised onto the directions that lower none."""
        margins, way = self.margins, np.zeros(self.cone.signs.shape)
        allowed, rows = self.cone.signs[margins.movable], margins.rows(free)
        normals = np.vstack([densely(rows), np.diag(allowed)[allowed != 0]])
        normals = null_parts(margins.rows(fixed), normals)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
        unraised = np.arange(len(normals)) < free.sum()
        # The last row keeps huge multipliers from building a direction out of rounding errors.
        matrix = np.vstack([normals.T, np.full(len(normals), NEGLIGIBLE)])
        while unraised.any():
            target = np.append(-(unraised @ normals), 0)
            projected = (unraised + nnls(matrix, target, maxiter=30 * len(normals))[0]) @ normals
            raised = normals @ projected > NEGLIGIBLE * max(np.linalg.norm(projected), 1)
            if not (raised & unraised).any():
                break
            way[margins.movable] += projected / np.abs(projected).max()
            unraised &= ~raised
        return way if way.any() else None

    def _programme(self, fixed: np.ndarray, free: np.ndarray) -> np.ndarray | None:
        """Raise as many free margins as possible by at least 1, and move no fixed one."""
        movable, count = self.margins.movable, free.sum()
        allowed, way = self.cone.signs[movable], np.zeros(movable.shape)
        ends = np.where(np.column_stack([allowed > 0, allowed < 0]), 0, [-np.inf, np.inf])
        result = linprog(
            np.append(0 * allowed, np.full(count, -1.0)),
            sparse.hstack([-sparse.csr_array(self.margins.rows(free)), sparse.eye_array(count)]),
            np.zeros(count),
            sparse.hstack([self.margins.rows(fixed), sparse.csr_array((fixed.sum(), count))]),
            np.zeros(fixed.sum()),
            np.vstack([ends, np.tile([0, 1], (count, 1))]),
        )
        if not result.success:
            raise RuntimeError(f"The linear programme for separation failed: {result.message}")
        way[movable] = result.x[: allowed.size]
        return way if result.fun < -0.5 else None
