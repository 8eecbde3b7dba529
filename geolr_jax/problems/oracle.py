"""A batch of objectives in standardised coordinates, as NumPy arrays with an axis of members."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from geolr_jax.losses import MarginLoss
from geolr_jax.problems.derivatives import Derivatives
from geolr_jax.problems.orthants import Breakpoints
from geolr_jax.problems.passes import Operator
from geolr_jax.problems.problem import Point, Trial
from geolr_jax.problems.scaling import Scaling

FLOAT64_NOISE, FLOAT32_NOISE = 64 * np.finfo(float).eps, 1e-6  # Of a sum, relatively.
FLOAT32_RANGE = 1e10  # Spreads and total weights this far from 1 still fit float32 when squared.


def trials(wanted: Derivatives, in_float32: bool) -> Callable[["Oracle", Any], Trial]:
    """The `evaluate` of a descent loop."""
    return partial(Oracle.trial, wanted=wanted, in_float32=in_float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Oracle:
    """Gives the values and derivatives of a batch of objectives. It alone knows the loss."""

    operator: Operator = field(metadata={"static": True})
    has_breakpoints: bool = field(metadata={"static": True})  # Some member has L1 or bounds.
    samples: np.ndarray
    total: np.ndarray  # Of the weights.
    lightest: np.ndarray  # No row that has weight has less.
    scaling: Scaling
    loss: MarginLoss
    l1: np.ndarray  # On each coordinate.
    l2: np.ndarray

    @property
    def breakpoints(self) -> Breakpoints:
        return Breakpoints(self.l1, self.scaling.lower, self.scaling.upper)

    @property
    def moving(self) -> np.ndarray:
        return self.scaling.gain > 0

    @property
    def fit_float32(self) -> bool:
        sizes = np.append(self.scaling.gain[self.moving], self.total)
        return bool(sizes.min() > 1 / FLOAT32_RANGE and sizes.max() < FLOAT32_RANGE)

    def penalty(self, theta: np.ndarray) -> np.ndarray:
        return np.vecdot(self.l1, abs(theta)) + np.vecdot(self.l2 * theta, theta) / 2

    def at(self, theta: np.ndarray, wanted: Derivatives, in_float32: bool) -> tuple[Point, Any]:
        """The point, and if it was read the Hessian of the mean loss alone."""
        scaling, total = self.scaling, self.total
        each = self.loss, scaling.coefficients(theta)
        value, sums, grams = self.operator.sums(wanted, self.samples, each, in_float32)
        gradient = self.centred(scaling.pull_back(sums) / total[:, None]) + self.l2 * theta
        if wanted.value:
            value = value / total + self.penalty(theta)
        hessian = scaling.hessian(grams, total) if wanted.hessian else None
        return Point(theta, value, gradient), hessian

    def trial(self, iterate: Any, wanted: Derivatives, in_float32: bool) -> Trial:
        """A pass at the point that the iterate would try next."""
        here = iterate.point
        point, hessian = self.at(self.feasible(iterate.ahead), wanted, in_float32)
        if not wanted.value:  # The trapezoid rule then gives it from the gradients.
            rise = np.vecdot(here.gradient + point.gradient, point.theta - here.theta) / 2
            rise += np.vecdot(self.l1, abs(point.theta) - abs(here.theta))
            point = point._replace(value=here.value + rise)
        noise = FLOAT32_NOISE if in_float32 else FLOAT64_NOISE
        return Trial(point, noise * abs(here.value), hessian)

    def feasible(self, theta: np.ndarray) -> np.ndarray:
        return theta.clip(self.scaling.lower, self.scaling.upper) if self.has_breakpoints else theta

    def centred(self, vector: np.ndarray) -> np.ndarray:
        """Under softmax, without the part that moves all planes alike and so changes no margin."""
        if self.scaling.planes == 1:
            return vector
        planes = self.scaling.by_plane(vector)
        return (planes - planes.mean(axis=1, keepdims=True)).reshape(vector.shape)
