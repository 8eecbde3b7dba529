"""With one feature: the score is a line, and the probability a sigmoid of it."""

from numbers import Real
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.inputs.checks import quoted
from geolr_jax.plots import marks, style
from geolr_jax.plots.canvas import as_limits, finish, key, panel
from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene, padded
from geolr_jax.plots.windows import Window
from geolr_jax.probabilities import log_probability

HEIGHT = (-0.2, 1.2)
BINS, BINNED_FROM = 12, 120


def one_feature(
    fits: Any,
    X: Any,
    y: Any,
    *,
    threshold: float | None = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """The labels, each fit's probability, and the least-squares line through the same rows.

    The first fit also shows its score, and where its probability reaches the threshold: by
    default its own.
    """
    if not (threshold is None or (isinstance(threshold, Real) and 0 < float(threshold) < 1)):
        raise ValueError(f"threshold must be between 0 and 1, not {quoted(threshold)}.")
    scene = Scene.of(fits, X, y, sample_weight)
    if (count := scene.points.shape[1]) > 1:
        raise ValueError(f"X has {count} features, not one. Draw it with plane.")
    return draw(scene, threshold, None, ax)


def draw(scene: Scene, threshold: float | None, limits: Any, ax: Axes | None) -> Figure:
    ax, first = panel(ax, 6.4, 5), scene.models[0]
    ends = padded(scene.extent(scene.points), 0.1) if limits is None else as_limits(limits, 1)
    window = Window(np.vstack([ends, HEIGHT]), None)
    grid = window.ticks(801)[0]
    ax.set(xlim=window.limits[0], ylim=HEIGHT, yticks=np.linspace(0, 1, 5))
    if len(scene.classes) > 2:
        return _several_classes(ax, scene, window, grid)

    keys, note = _labels(ax, scene, window, scene.shares(1))
    keys += _shares(ax, scene)
    for level in (0, 1):
        ax.axhline(level, color=style.FAINT, linewidth=0.6, zorder=0)
    for model in scene.named:
        if model.gives_probabilities:
            keys += ax.plot(grid, _heights(model, grid), label=model.name, zorder=4, **model.line)
    for model in scene.resamples:
        ax.plot(grid, _heights(model, grid), color=model.color, **marks.RESAMPLE)
    keys += marks.resamples_key(scene) or _least_squares(ax, scene, grid)
    scored = [model for model in scene.named if not model.gives_probabilities]
    scored = [first] * (first.gives_probabilities and not scene.resamples) + scored
    keys += _scores(ax, scored, grid) + _threshold(ax, first, grid, threshold)
    return finish(ax, scene.titles[0], f"P({scene.classes[1]})", keys, note)


def _several_classes(ax: Axes, scene: Scene, window: Window, grid: np.ndarray) -> Figure:
    """Draw a curve for each class, above a line of its rows."""
    keys, note = _labels(ax, scene, window, -0.03 - 0.14 * scene.labels / (len(scene.classes) - 1))
    for index, model in enumerate(scene.models):
        look = {} if index < len(scene.named) else marks.RESAMPLE
        curves = ax.plot(grid, _heights(model, grid), linestyle=model.line["linestyle"])
        for label, curve in enumerate(curves):
            curve.set(color=style.series(label), **look)
    keys += [key(model.name, **model.styled(color=style.INK).line) for model in scene.named]
    if not all(model.gives_probabilities for model in scene.named):
        _score_axis(ax)
    return finish(ax, scene.titles[0], "probability", keys + marks.resamples_key(scene), note)


def _labels(ax: Axes, scene: Scene, window: Window, heights: Any) -> tuple[list[Artist], str]:
    flat = scene.at(np.column_stack([scene.points[:, 0], heights]))
    rows, note = window.shown(flat)
    return marks.points(ax, flat, window, rows, cases=False), f"{scene.note} {note}".strip()


def _shares(ax: Axes, scene: Scene) -> list[Artist]:
    """Where rows are too many to judge by eye: the share of positives in bins of equal count."""
    x, weight = scene.points[:, 0], scene.weight
    if x.size < BINNED_FROM:
        return []
    bins = np.searchsorted(np.quantile(x, np.arange(1, BINS) / BINS), x)
    totals, *sums = (np.bincount(bins, weight * each) for each in (1.0, x, scene.shares(1)))
    means = np.array(sums)[:, totals > 0] / totals[totals > 0]
    return [*ax.plot(*means, "+", color=style.INK, zorder=5, label="share among nearby rows")]


def _least_squares(ax: Axes, scene: Scene, grid: np.ndarray) -> list[Artist]:
    x, weight = scene.points[:, 0], np.sqrt(scene.weight, dtype=float)
    if not np.ptp(x):
        return []
    line = np.polynomial.Polynomial.fit(x, scene.shares(1), 1, w=weight)
    return [*ax.plot(grid, line(grid), color=style.color("squared"), label="least squares")]


def _on_axis(score: Any) -> Any:
    """A score, on the probability's axis. At this scale it is the logistic curve's tangent."""
    return 0.5 + score / 4


def _off_axis(height: Any) -> Any:
    return 4 * height - 2


def _score_heights(model: Model, grid: np.ndarray) -> np.ndarray:
    return _on_axis(model.scores(grid[:, None]) + model.cutoff)


def _heights(model: Model, grid: np.ndarray) -> np.ndarray:
    """Return the probabilities on the grid, or else the scores, of each class if several."""
    if not model.gives_probabilities:
        return _score_heights(model, grid)
    probabilities = model.probabilities(grid[:, None])
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def _score_axis(ax: Axes) -> None:
    ax.secondary_yaxis("right", (_off_axis, _on_axis)).set_ylabel("score")


def _scores(ax: Axes, models: list[Model], grid: np.ndarray) -> list[Artist]:
    keys: list[Artist] = []
    for model in models:
        thin = model.styled(linewidth=1, linestyle="--")
        look = (thin if model.gives_probabilities else model).line
        keys += ax.plot(grid, _score_heights(model, grid), label=f"score of {model.name}", **look)
    if models:
        _score_axis(ax)
    return keys


def _threshold(ax: Axes, model: Model, grid: np.ndarray, threshold: float | None) -> list[Artist]:
    if threshold is not None and not model.gives_probabilities:
        raise ValueError(f"{quoted(model.name)} gives no probabilities to set a threshold on.")
    level = 0 if threshold is None else model.scores_at([threshold])[0]
    height, shown = _on_axis(model.cutoff), model.cutoff
    if model.loss is not None and model.gives_probabilities:
        height = shown = np.exp(
            log_probability(model.loss, np.add([level], model.cutoff), np.ones(1))
        )[0]
    excess = model.scores(grid[:, None]).clip(-1e150, 1e150) - level
    before = np.flatnonzero(np.diff(excess > 0))
    share = excess[before] / (excess[before] - excess[before + 1])
    places = grid[before] + share * (grid[1] - grid[0])
    look: dict[str, Any] = {"color": style.INK, "linestyle": ":", "linewidth": 1}
    ax.axhline(height, **look)
    ax.vlines(places, HEIGHT[0], height, **look)
    where = f", at {', '.join(f'{place:.4g}' for place in places[:3])}" * bool(places.size)
    return [key(f"threshold {shown:.3g}{where}", **look)]
