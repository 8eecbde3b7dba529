"""The part of a flat scene that a picture shows, and the boundaries that cross it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from contourpy import contour_generator

from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene, padded, sample

MOST_POINTS = 2000
MOST_FAR = 50  # Of the rows beyond the window, so many are shown even where rows are sampled.
SIDE = 240  # Of the grid on which a curved boundary is traced.
SHAPES = (0.6, 0.85)  # A window's least and greatest height, over its width.
SLIVER = 4  # Rows that are so much wider one way than the other do not get one scale for both.


@dataclass(frozen=True)
class Window:
    limits: np.ndarray  # ((left, right), (bottom, top))
    aspect: float | None  # At which right angles look right, if the rows allow it.

    @classmethod
    def on(
        cls, scene: Scene, limits: Any = None, to_scale: bool = True, wide: bool = False
    ) -> "Window":
        scale = scene.scale[:2]
        if limits is None:
            ends = padded(scene.extent(scene.points), 0.1)
        else:
            ends = np.array(limits, float)
            if ends.shape != (2, 2) or not np.all(np.isfinite(ends) & (ends[:, :1] < ends[:, 1:])):
                raise ValueError(f"limits must be ((left, right), (bottom, top)), not {limits!r}.")
        width, height = np.ptp(ends, axis=1) / scale
        if not (to_scale and 1 / SLIVER <= height / width <= SLIVER):
            return cls(ends, None)
        if limits is None:
            wanted = np.array(
                [max(width, height / SHAPES[not wide]), max(height, width * SHAPES[0])]
            )
            ends = ends.mean(axis=1, keepdims=True) + np.outer(wanted * scale, [-0.5, 0.5])
        return cls(ends, scale[0] / scale[1])

    @property
    def size(self) -> np.ndarray:
        return np.ptp(self.limits, axis=1)

    @property
    def shape(self) -> float:
        """Its height over its width, as drawn."""
        return self.aspect * self.size[1] / self.size[0] if self.aspect else 0.78

    def beyond(self, points: np.ndarray) -> np.ndarray:
        return np.any((points < self.limits[:, 0]) | (points > self.limits[:, 1]), axis=-1)

    def held(self, points: np.ndarray) -> np.ndarray:
        """Points beyond the window, moved to just within its edge."""
        inner = padded(self.limits, -0.06)
        return np.where(self.beyond(points)[..., None], points.clip(*inner.T), points)

    def shown(
        self, scene: Scene, most: int = MOST_POINTS, beyond: bool = True
    ) -> tuple[np.ndarray, str]:
        """The rows to draw, with or without those beyond it, and a note if they are not all."""
        far, n = np.flatnonzero(self.beyond(scene.points)), scene.labels.size
        rows, some_far = sample(scene.labels, most), far[:: max(1, -(-far.size // MOST_FAR))]
        rows = np.union1d(rows, some_far) if beyond else np.setdiff1d(rows, far)
        return rows, f"{rows.size:,} of {n:,} rows are drawn." if rows.size < n else ""

    def arrow(self, model: Model, scene: Scene, line: np.ndarray) -> tuple[Any, Any]:
        """The ends of a straight plane's normal. Each model's stands lower than the one before."""
        low, high = line[np.argsort(line[:, 1], kind="stable")[[0, -1]]]
        rank = next((index for index, each in enumerate(scene.named) if each is model), 0)
        start = high + (0.13 + 0.09 * (rank % 8)) * (low - high)
        way = model.plane.w * scene.scale[:2] ** 2
        return start, start + way * 0.11 / np.linalg.norm(way / self.size)

    def ticks(self, count: int) -> np.ndarray:
        """So many along each axis."""
        return np.linspace(self.limits[:, 0], self.limits[:, 1], count, axis=1)

    def grid(self, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ticks along each axis, and all the points that they make, row by row."""
        xs, ys = self.ticks(side)
        return xs, ys, np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)

    def fields(self, model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On a grid: the score, or for each of several classes its lead over the others."""
        side = 2 if model.is_straight else SIDE  # Between its corners, a plane is known exactly.
        xs, ys, points = self.grid(side)
        scores = model.scores(points).reshape(len(points), -1).clip(-1e150, 1e150)
        if scores.shape[1] > 1:
            second, best = np.split(np.partition(scores, -2, axis=1)[:, -2:], 2, axis=1)
            scores = scores - np.where(scores == best, second, best)
        return xs, ys, scores.T.reshape(-1, side, side)

    def boundary(self, model: Model, level: float = 0) -> list[Any]:
        """Lines, each an array of points, along which the score has that level."""
        xs, ys, fields = self.fields(model)
        return [line for field in fields for line in contour_generator(xs, ys, field).lines(level)]
