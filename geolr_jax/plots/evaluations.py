"""How well predictions match labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from geolr_jax.inference.evaluation import Evaluation
from geolr_jax.inference.metrics import share
from geolr_jax.plots import style
from geolr_jax.plots.canvas import PLAIN, color_bar, finish, key, panel, require
from geolr_jax.plots.models import by_name, lines_of

MOST_STEPS = 2000
MOST_WRITTEN = 12  # With more classes than this, a cell has no room for its number.
IDEAL: dict[str, Any] = {"color": style.FAINT, "linestyle": ":", "zorder": 1}


def confusion(result: Evaluation, *, ax: Axes | None = None) -> Figure:
    """The confusion matrix, shaded by the share of each true class."""
    require(result, Evaluation, "the result of geo.evaluate")
    ax, counts = panel(ax, 5.6, 4.6), result.confusion
    shares = share(counts, counts.sum(axis=1, keepdims=True))
    tints = LinearSegmentedColormap.from_list("tints", ["white", style.color(result.loss)])
    image = ax.imshow(shares, tints, vmin=0, vmax=1, alpha=0.6, aspect="auto")
    color_bar(ax, image, "share of the true class")
    if len(counts) <= MOST_WRITTEN:
        for (true, called), count in np.ndenumerate(counts):
            text = f"{count:,.4g}" if count % 1 else f"{count:,.0f}"
            ax.text(called, true, text, ha="center", va="center", size=min(14, 70 / len(counts)))
    names = [style.short(label) for label in result.classes.tolist()]
    crowded = sum(map(len, names)) > 40
    ax.set_xticks(range(len(names)), names, rotation=90 * crowded, **PLAIN)
    ax.set_yticks(range(len(names)), names, **PLAIN)
    return finish(ax, "predicted", "true")


def roc(results: Any, *, ax: Axes | None = None) -> Figure:
    """ROC curves of one evaluation, or of a list or dict. A dot marks what `predict` does."""
    ax, keys = _square(ax), list[Artist]()
    for name, result, label, look in _lines(results):
        curve, place = result.curve(label), result.classes.tolist().index(label)
        x, y = _thinned(curve.false_positive_rate, curve.recall)
        keys += ax.plot(x, y, label=f"{name}: AUC {curve.auc:.3f}", **look)
        others = np.delete(result.confusion, place, axis=0)
        at = share(others[:, place].sum(), others.sum()), result.by_class["recall"][place]
        ax.plot(*at, "o", color=look["color"], zorder=3)
    keys += ax.plot([0, 1], [0, 1], label="chance", **IDEAL)
    return finish(ax, "false positive rate", "recall (true positive rate)", [*keys, _decision()])


def precision_recall(results: Any, *, ax: Axes | None = None) -> Figure:
    """Precision against recall, of one evaluation or a list or dict. A dot marks `predict`."""
    ax, keys = _square(ax), list[Artist]()
    for name, result, label, look in _lines(results):
        curve, place = result.curve(label), result.classes.tolist().index(label)
        x, y = _thinned(curve.recall, np.append(curve.precision[1], curve.precision[1:]))
        text = f"{name}: average precision {curve.average_precision:.3f}"
        keys += ax.plot(x, y, drawstyle="steps-pre", label=text, **look)
        at = (result.by_class[measure][place] for measure in ("recall", "precision"))
        ax.plot(*at, "o", color=look["color"], zorder=3)
        ax.axhline(curve.precision[-1], **IDEAL)
    return finish(ax, "recall", "precision", [*keys, key("chance", **IDEAL), _decision()])


def calibration(results: Any, *, bins: int = 10, ax: Axes | None = None) -> Figure:
    """The observed share against the predicted probability, in bins of about equal weight."""
    ax, keys = _square(ax), list[Artist]()
    for name, result, label, look in _lines(results):
        predicted, observed, _ = result.calibration(label, bins)
        keys += ax.plot(predicted, observed, marker="o", label=name, **look)
    keys += ax.plot([0, 1], [0, 1], label="calibrated", **IDEAL)
    return finish(ax, "predicted probability", "observed share", keys)


def _lines(results: Any) -> Iterator[tuple[str, Evaluation, Any, dict[str, Any]]]:
    """Yield a line for each evaluation, or with several classes for each of its classes."""
    named = by_name(results, Evaluation, "results of geo.evaluate")
    for (name, result), look in zip(named.items(), lines_of(named), strict=True):
        if result.classes.size == 2:
            yield name, result, result.judged[0], look
            continue
        for label in result.judged:
            color = style.series(result.classes.tolist().index(label))
            own = f"{name}, " * (len(named) > 1) + style.short(label)
            yield own, result, label, look | {"color": color}


def _square(ax: Axes | None) -> Axes:
    ax = panel(ax, 5.2, 5.6)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect=1)
    ax.grid(color="0.94")
    return ax


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thin a curve evenly along its length, so that a steep start keeps its shape."""
    length = np.append(0, np.nan_to_num(np.hypot(np.diff(x), np.diff(y))).cumsum())
    kept = np.searchsorted(length, np.linspace(0, length[-1], MOST_STEPS)).clip(max=x.size - 1)
    return (x, y) if x.size <= MOST_STEPS else (x[kept], y[kept])


def _decision() -> Artist:
    return key("its predictions", marker="o", color=style.INK, linestyle="")
