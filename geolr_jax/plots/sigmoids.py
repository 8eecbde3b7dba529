"""With one feature: the score is a line, and the probability a sigmoid of it."""

from numbers import Real
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.plots import marks, style
from geolr_jax.plots.canvas import PLAIN, finish, key, panel
from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene, padded
from geolr_jax.plots.windows import Window

RESAMPLE: dict[str, Any] = {"linewidth": 0.6, "alpha": 0.2, "zorder": 2}
HEIGHT = (-0.2, 1.2)
BINS, BINNED_FROM = 12, 120


def one_feature(
    fits: Any,
    X: Any,
    y: Any,
    *,
    threshold: float = 0.5,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """The labels, each fit's probability, and the least-squares line through the same rows.

    The first fit also shows its score, and where its probability reaches the threshold.
    """
    if not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
        raise ValueError(f"threshold must be between 0 and 1, not {threshold!r}.")
    scene = Scene.of(fits, X, y, sample_weight)
    if (count := scene.points.shape[1]) > 1:
        raise ValueError(f"X has {count} features, not one. Draw it with plane.")
    return draw(scene, threshold, ax)


def draw(scene: Scene, threshold: float, ax: Axes | None) -> Figure:
    ax, first = panel(ax, 6.4, 5), scene.models[0]
    window = Window(np.array([padded(scene.extent(scene.points)[0], 0.1), HEIGHT]), None)
    grid = window.ticks(801)[0]
    ax.set(xlim=window.limits[0], ylim=HEIGHT, yticks=np.linspace(0, 1, 5))
    if (classes := len(scene.classes)) > 2:
        keys, note = _labels(ax, scene, window, -0.03 - 0.14 * scene.labels / (classes - 1))
        for index, model in enumerate(scene.models):
            look = {} if index < len(scene.named) else RESAMPLE
            curves = ax.plot(
                grid, model.probabilities(grid[:, None]), linestyle=model.line["linestyle"]
            )
            for label, curve in enumerate(curves):
                curve.set(color=style.series(label), **look)
        keys += [key(m.name, **m.styled(color=style.INK).line) for m in scene.named]
        return finish(ax, scene.titles[0], "probability", keys, note)

    keys, note = _labels(ax, scene, window, scene.labels)
    keys += _shares(ax, scene)
    for level in (0, 1):
        ax.axhline(level, color=style.FAINT, linewidth=0.6, zorder=0)
    for model in scene.named:
        if model.gives_probabilities:
            keys += ax.plot(grid, _height(model, grid), label=model.name, zorder=4, **model.line)
    if resamples := scene.resamples:
        for model in resamples:
            ax.plot(grid, _height(model, grid), color=model.color, **RESAMPLE)
        keys.append(key(f"{len(resamples):,} resamples", color=first.color, linewidth=0.6))
    else:
        keys += _least_squares(ax, scene, grid)
    scored = [m for m in scene.named if not m.gives_probabilities or (m is first and not resamples)]
    keys += _scores(ax, scored, grid) + _threshold(ax, first, grid, threshold)
    return finish(ax, scene.titles[0], f"P({scene.classes[1]})", keys, note)


def _labels(ax: Axes, scene: Scene, window: Window, heights: Any) -> tuple[list[Artist], str]:
    flat = scene.at(np.column_stack([scene.points[:, 0], heights]))
    rows, note = window.shown(flat)
    return marks.points(ax, flat, window, rows, cases=False), note


def _shares(ax: Axes, scene: Scene) -> list[Artist]:
    """Where rows are too many to judge by eye: the share of positives in bins of equal count."""
    x, weight = scene.points[:, 0], scene.weight
    if x.size < BINNED_FROM:
        return []
    bins = np.searchsorted(np.quantile(x, np.arange(1, BINS) / BINS), x)
    totals, *sums = (np.bincount(bins, weight * each) for each in (1.0, x, scene.labels))
    means = np.array(sums)[:, totals > 0] / totals[totals > 0]
    return [*ax.plot(*means, "+", color=style.INK, zorder=5, label="share among nearby rows")]


def _least_squares(ax: Axes, scene: Scene, grid: np.ndarray) -> list[Artist]:
    x, weight = scene.points[:, 0], np.sqrt(scene.weight, dtype=float)
    if not np.ptp(x):
        return []
    line = np.polynomial.Polynomial.fit(x, scene.labels, 1, w=weight)
    return [*ax.plot(grid, line(grid), color=style.color("squared"), label="least squares")]


def _on_axis(score: Any) -> Any:
    """A score, on the probability's axis. At this scale it is the logistic curve's tangent."""
    return 0.5 + score / 4


def _off_axis(height: Any) -> Any:
    return 4 * height - 2


def _height(model: Model, grid: np.ndarray) -> np.ndarray:
    if model.gives_probabilities:
        return model.probabilities(grid[:, None])[:, 1]
    return _on_axis(model.scores(grid[:, None]))


def _scores(ax: Axes, models: list[Model], grid: np.ndarray) -> list[Artist]:
    keys: list[Artist] = []
    for model in models:
        thin = model.styled(linewidth=1, linestyle="--")
        look = (thin if model.gives_probabilities else model).line
        height = _on_axis(model.scores(grid[:, None]))
        keys += ax.plot(grid, height, label=f"score of {model.name}", **look)
    if models:
        right = ax.secondary_yaxis("right", (_off_axis, _on_axis))
        right.set_ylabel("score", **PLAIN)
    return keys


def _threshold(ax: Axes, model: Model, grid: np.ndarray, threshold: float) -> list[Artist]:
    if not model.gives_probabilities and threshold != 0.5:
        raise ValueError(f"{model.name!r} gives no probabilities to set a threshold on.")
    level = model.scores_at(threshold) if model.gives_probabilities else 0
    excess = model.scores(grid[:, None]).clip(-1e150, 1e150) - level
    before = np.flatnonzero(np.diff(excess > 0))
    share = excess[before] / (excess[before] - excess[before + 1])
    places = grid[before] + share * (grid[1] - grid[0])
    look: dict[str, Any] = {"color": style.INK, "linestyle": ":", "linewidth": 1}
    ax.axhline(threshold, **look)
    ax.vlines(places, HEIGHT[0], threshold, **look)
    where = f", at {', '.join(f'{place:.4g}' for place in places[:3])}" * bool(places.size)
    return [key(f"threshold {threshold if model.gives_probabilities else 0:g}{where}", **look)]
