"""A batch of objectives in standardised coordinates.

All its arrays have the members on their first axis. They are NumPy's, or JAX's within a program.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.losses.definition import class_margins
from geolr_jax.operators.blocks import inner
from geolr_jax.penalties import Penalty
from geolr_jax.problems.along_margin import along_margin
from geolr_jax.problems.derivatives import Derivatives, of_rows
from geolr_jax.problems.jobs import JOIN, MAX, Job, OfBlock
from geolr_jax.problems.kinks import Kinks
from geolr_jax.problems.orthants import Breakpoints
from geolr_jax.problems.passes import Operator
from geolr_jax.problems.penalty_function import PenaltyFunction
from geolr_jax.problems.row_data import RowData
from geolr_jax.problems.rows import Rows, without_absent
from geolr_jax.problems.scaling import Scaling
from geolr_jax.problems.scoring import Scoring

NOISE = 64  # Of a sum, in units in the last place.
FLOAT32_NOISE = 1e-6  # Of a sum of float32 blocks, relatively.
FLOAT32_RANGE = 1e10  # Spreads and total weights this far from 1 still fit float32 when squared.


class Point(NamedTuple):
    theta: Any
    value: Any  # The whole objective.
    gradient: Any  # Of all but the L1 term, which solvers treat exactly.


class Trial(NamedTuple):
    """What a pass finds at the point that a line search tries."""

    point: Point
    noise: Any  # The rise in the objective that may be rounding error.
    hessian: Any = None


def trials(wanted: Derivatives, in_float32: bool) -> Callable[["Oracle", Any], Trial]:
    """The `evaluate` of a descent loop."""
    return partial(Oracle.trial, wanted=wanted, in_float32=in_float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Oracle:
    """Gives the values and derivatives of a batch of objectives. It alone knows the loss."""

    operator: Operator = field(metadata={"static": True})
    has_breakpoints: bool = field(metadata={"static": True})  # Some member has L1 or bounds.
    samples: Any
    total: Any  # Of the weights.
    lightest: Any  # No row that has weight has less.
    scaling: Scaling
    loss: Loss
    l1: Any  # On each coordinate.
    l2: Any
    function: PenaltyFunction | None = None
    extremes: RowData | None = None  # As in `along_margin`.
    present: Any = None  # With several planes, which classes have one.
    kinks: Kinks | None = None
    rounding: Any = None  # As in `Scoring`.
    extra: Any = None  # For the rounding: (members, ..., margins, rows).

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.loss, self.rounding)

    @property
    def margin_loss(self) -> MarginLoss:
        return along_margin(self.loss, max(2, self.scaling.planes), self.extremes)

    @property
    def is_of_margins(self) -> bool:
        """Whether `margin_loss` is the loss itself. Only such a loss is ever treated as kinked."""
        return self.margin_loss is self.loss or not self.loss.smooth

    @property
    def may_be_indefinite(self) -> bool:
        """Whether a Hessian may curve downwards. In many dimensions, convexity is only sampled."""
        return not (self.loss.convex and self.is_of_margins and self.function is None)

    @property
    def falls_as_margins_rise(self) -> bool:
        """Whether the objective falls along any loose direction that raises all margins."""
        return self.function is None and (self.scaling.planes == 1 or self.loss.shift_invariant)

    @property
    def shifts(self) -> np.ndarray | None:
        """With several planes, the columns in which moving all of them alike gains nothing."""
        if self.scaling.planes == 1 or not self.loss.shift_invariant:
            return None
        size = self.l2.shape[-1] // self.scaling.planes
        return (np.arange(size) == size - 1) | (self.function is None)

    @property
    def breakpoints(self) -> Breakpoints:
        return Breakpoints(self.l1, self.scaling.lower, self.scaling.upper)

    @property
    def moving(self) -> Any:
        return self.scaling.gain > 0

    @property
    def loose(self) -> Any:
        """The weights that neither a penalty nor bounds keep from running to infinity."""
        return self.scaling.is_loose(self.l1 + self.l2)

    @property
    def fit_float32(self) -> bool:
        sizes = np.append(self.scaling.gain[self.moving], self.total)
        return bool(sizes.min() > 1 / FLOAT32_RANGE and sizes.max() < FLOAT32_RANGE)

    def with_ridge(self, ridge: Any) -> "Oracle":
        """With a further L2 penalty on the loose weights."""
        return replace(self, l2=self.l2 + ridge * self.loose)

    def penalty(self, theta: Any) -> Any:
        value = Penalty(self.l1, self.l2)(theta)
        if self.function is None:
            return value
        return value + self.function.value_and_gradient(self.scaling.gain, theta)[0]

    def coefficients(self, theta: Any) -> Any:
        return without_absent(self.scaling.coefficients(theta), self.present)

    def feasible(self, theta: Any) -> Any:
        free = not (self.has_breakpoints or self.loss.unit_normal)
        return theta if free else self.scaling.feasible(theta, self.loss.unit_normal)

    def centred(self, vector: Any) -> Any:
        """Without the part that `shifts` all planes alike."""
        if (shifts := self.shifts) is None:
            return vector
        planes = self.scaling.by_plane(vector)
        return (planes - shifts * planes.mean(axis=1, keepdims=True)).reshape(vector.shape)

    def read(self, job: Job, *each: Any, extra: Any = None, in_float32: bool = False) -> Any:
        """One pass of `job(rows, *each)`."""
        extra = self.extra if extra is None else extra
        return self.operator.read(job, self.samples, (each, extra), in_float32)

    def at(self, theta: Any, wanted: Derivatives, in_float32: bool = False) -> tuple[Point, Any]:
        """The point, and if it was read the Hessian of all but the L2 term."""
        scaling, total, each = self.scaling, self.total, (self.scoring, self.coefficients(theta))
        value, sums, grams = self.read(wanted, *each, in_float32=in_float32)
        gradient = scaling.pull_back(sums) / total[:, None]
        gradient = (self.centred(gradient) if in_float32 else gradient) + self.l2 * theta
        if wanted.value:
            value = value / total + Penalty(self.l1, self.l2)(theta)
        hessian = scaling.hessian(grams, total) if wanted.hessian else None
        if (function := self.function) is not None:
            added, slope = function.value_and_gradient(scaling.gain, theta)
            value, gradient = value + added if wanted.value else None, gradient + slope
            hessian = hessian + function.hessian(scaling.gain, theta) if wanted.hessian else None
        return Point(theta, value, gradient), hessian

    def evaluate(self, theta: Any) -> Point:
        return self.at(self.feasible(theta), Derivatives())[0]

    def trial(self, iterate: Any, wanted: Derivatives, in_float32: bool) -> Trial:
        """A pass at the point that the iterate would try next."""
        here = iterate.point
        point, hessian = self.at(self.feasible(iterate.ahead), wanted, in_float32)
        if not wanted.value:  # The trapezoid rule then gives it from the gradients.
            rise = inner(here.gradient + point.gradient, point.theta - here.theta) / 2
            rise += inner(self.l1, abs(point.theta) - abs(here.theta))
            point = point._replace(value=here.value + rise)
        noise = FLOAT32_NOISE if in_float32 else NOISE * np.finfo(here.value.dtype).eps
        # A rounded kink is a difference of terms that do not shrink with the objective.
        return Trial(point, noise * (abs(here.value) + (not self.loss.smooth)), hessian)

    def margins(self, theta: Any, *directions: Any) -> list[Any]:
        """The margins' weights, their values at θ, and for one plane their gains by direction.

        Each has one line for a member. A soft target gives its row a margin for every class.
        """
        ways = map(self.scaling.coefficients, directions)
        found = self.read(_MARGINS, self.loss, self.coefficients(theta), *ways)
        return [part.reshape(len(part), -1) for part in found]

    @property
    def multipliers(self) -> Any:
        """The rounding's, shaped like `margins`."""
        return None if self.extra is None else self.extra.reshape(len(self.extra), -1)

    def largest(self, measure: Callable[..., Any], each: Any, theta: Any, *directions: Any) -> Any:
        """The maxima, over rows and rivals, of `measure(each, leads at θ, *gains by direction)`."""
        ways = map(self.scaling.coefficients, directions)
        return self.read(OfBlock(_Largest(measure), MAX), each, self.coefficients(theta), *ways)


def _margins(rows: Rows, loss: Loss, coefficients: Any, *ways: Any) -> Any:
    if (scores := rows.scores(coefficients)).ndim > 2:
        return rows.margin_weights, *of_rows(_class_margins, Scoring(loss), rows, scores)
    return rows.margin_weights, *map(rows.margins, (scores, *map(rows.X.times, ways)))


def _class_margins(_: Scoring, scores: Any, rows: Rows) -> Any:
    margins = class_margins(scores, rows.labels, rows.targets)
    return [jnp.where(rows.margin_weights > 0, margins, 0)]


_MARGINS = OfBlock(_margins, JOIN)


@dataclass(frozen=True)
class _Largest:
    measure: Callable[..., Any]

    def __call__(self, rows: Rows, each: Any, coefficients: Any, *ways: Any) -> Any:
        leads, rivals = rows.leads(rows.scores(coefficients))
        xp, gains = leads.__array_namespace__(), (rows.leads(rows.X.times(way))[0] for way in ways)
        found = self.measure(each, leads, *gains)
        return [xp.where(rivals, x, -xp.inf).max((-2, -1), initial=-xp.inf) for x in found]
