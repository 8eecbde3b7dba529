"""A batch of objectives in standardised coordinates, as NumPy arrays with an axis of members."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from geolr_jax.losses import MarginLoss
from geolr_jax.problems.frames import Frame
from geolr_jax.problems.problem import Point
from geolr_jax.quick.readers import Reader
from geolr_jax.quick.readings import Reading
from geolr_jax.solvers.cells import Corners

EXACT_NOISE, ROUGH_NOISE = 64 * np.finfo(float).eps, 1e-6  # Of a sum, relatively.
ROUGH_RANGE = 1e10  # Spreads and total weights this far from 1 still fit float32 when squared.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objectives:
    reader: Reader = field(metadata={"static": True})
    cornered: bool = field(metadata={"static": True})  # Some member has L1 or bounds.
    samples: np.ndarray
    total: np.ndarray  # Of the weights.
    lightest: np.ndarray  # No row that has weight has less.
    frame: Frame
    loss: MarginLoss
    l1: np.ndarray  # On each coordinate.
    l2: np.ndarray

    @property
    def corners(self) -> Corners:
        return Corners(self.l1, self.frame.lower, self.frame.upper)

    @property
    def moving(self) -> np.ndarray:
        return self.frame.gain > 0

    @property
    def fit_float32(self) -> bool:
        sizes = np.append(self.frame.gain[self.moving], self.total)
        return bool(sizes.min() > 1 / ROUGH_RANGE and sizes.max() < ROUGH_RANGE)

    def penalty(self, theta: np.ndarray) -> np.ndarray:
        return np.vecdot(self.l1, abs(theta)) + np.vecdot(self.l2 * theta, theta) / 2

    def at(self, theta: np.ndarray, reading: Reading, rough: bool) -> tuple[Point, Any]:
        """The point, and if it was read the Hessian of the mean loss alone."""
        frame, total = self.frame, self.total
        each = self.loss, frame.coefficients(theta)
        value, sums, grams = self.reader.sums(reading, self.samples, each, rough)
        gradient = self.centred(frame.pull_back(sums) / total[:, None]) + self.l2 * theta
        if reading.value:
            value = value / total + self.penalty(theta)
        hessian = frame.hessian(grams, total) if reading.hessian else None
        return Point(theta, value, gradient), hessian

    def centred(self, vector: np.ndarray) -> np.ndarray:
        """Under softmax, without the part that moves all planes alike and so changes no margin."""
        if self.frame.planes == 1:
            return vector
        planes = self.frame.by_plane(vector)
        return (planes - planes.mean(axis=1, keepdims=True)).reshape(vector.shape)
