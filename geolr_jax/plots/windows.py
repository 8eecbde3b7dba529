"""The part of a flat scene that a picture shows, and the boundaries that cross it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from contourpy import contour_generator

from geolr_jax.plots.canvas import as_limits
from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene, padded, sample, spaced

MOST_POINTS = 2000
MOST_FAR = 50  # This many rows beyond the window are shown even when rows are sampled.
SIDE = 240  # A curved boundary is traced on a grid with this many points a side.
GOLDEN = 1j * np.pi * (3 - 5**0.5)  # The golden angle packs points evenly in a spiral.
SHAPES = (0.55, 0.9)  # A window's least and greatest height, over its width.
SLIVERS = (0.25, 2.5)  # Rows of a shape beyond these do not get one scale on both axes.


@dataclass(frozen=True)
class Window:
    limits: np.ndarray  # ((left, right), (bottom, top))
    aspect: float | None  # This makes right angles look right, if the rows allow it.

    @classmethod
    def on(
        cls, scene: Scene, limits: Any = None, to_scale: bool = True, wide: bool = False
    ) -> Window:
        scale = scene.scale[:2]
        ends = padded(scene.extent(scene.points), 0.1) if limits is None else as_limits(limits, 2)
        width, height = np.ptp(ends, axis=1) / scale
        if not (to_scale and SLIVERS[0] <= height / width <= SLIVERS[1]):
            return cls(ends, None)
        if limits is None:
            flattest, tallest = SHAPES[0], SHAPES[0] if wide else SHAPES[1]
            wanted = np.array([max(width, height / tallest), max(height, width * flattest)])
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
        rows, some_far = sample(scene.labels, most), spaced(far, MOST_FAR)
        rows = np.union1d(rows, some_far) if beyond else np.setdiff1d(rows, far)
        notes = [f"{rows.size:,} of {n:,} rows are drawn."] * (rows.size < n)
        if len(np.unique(scene.points[rows], axis=0)) < rows.size:
            notes.append("Rows that coincide are spread out.")
        return rows, " ".join(notes)

    def arrow(self, model: Model, scene: Scene, line: np.ndarray) -> tuple[Any, Any]:
        """The ends of a straight plane's normal. Each model's stands lower than the one before."""
        low, high = line[np.argsort(line[:, 1], kind="stable")[[0, -1]]]
        rank = next((index for index, each in enumerate(scene.named) if each is model), 0)
        way = model.plane.w * scene.scale[:2] ** 2
        way = way * 0.11 / np.linalg.norm(way / self.size)
        starts = high + np.outer(np.roll(0.13 + 0.09 * np.arange(9), -rank), low - high)
        start = starts[self.beyond(starts + way).argmin()]
        return start, start + way

    def ticks(self, count: int) -> np.ndarray:
        """Return `count` evenly spaced ticks along each axis."""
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
        if len(fields) > 1:  # An edge belongs to the first of its two classes, so it is drawn once.
            first = np.argsort(-fields, axis=0)[:2].min(axis=0)
            fields = np.ma.masked_where(first != np.arange(len(fields))[:, None, None], fields)
        return [line for field in fields for line in contour_generator(xs, ys, field).lines(level)]

    def spread(self, points: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """Clamp points to the window, and spread coincident ones in a spiral, by case."""
        points = self.held(points)
        cells = np.round((points - self.limits[:, 0]) / self.size, 6)
        _, group, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
        order = np.lexsort((cases, group))
        rank = np.empty(len(points))
        rank[order] = np.arange(len(points)) - (counts.cumsum() - counts).repeat(counts)
        turn = min(0.009, 0.06 / counts.max(initial=1) ** 0.5) * rank**0.5 * np.exp(GOLDEN * rank)
        return points + np.column_stack([turn.real, turn.imag]) * self.size
