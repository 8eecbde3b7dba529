"""An ablation as dot plots for up to two conditions, and as curves over levels for more."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.inference.metrics import METRICS
from geolr_jax.plots import style
from geolr_jax.plots.canvas import PLAIN, finish, key, legend, panels, percent, picture, require
from geolr_jax.studies.ablation.conditions import CLEAN, KINDS, Condition
from geolr_jax.studies.ablation.result import Ablation

CLEAN_DOT: dict[str, Any] = {"marker": "o"}
CORRUPTED_DOT: dict[str, Any] = {"marker": "D", "markerfacecolor": "white", "markersize": 5}
DASHES = {"none": "-", "l1": "--", "l2": ":"}

type Cells = list[tuple[str, str]]  # Each cell is a loss and a penalty.
type Drawn = tuple[list[Axes], list[Artist]]  # The panels, and the legend's keys.


def ablation(result: Ablation | Mapping[str, Ablation], *, ax: Any = None) -> Figure:
    """Held-out scores with standard errors, and how far corruption turned each plane.

    Args:
        result: Or a dict of them by data set. Each then gets a panel of scores for each corruption.
        ax: Axes for each panel. Fewer get the first panels, which show the result's own metric.
    """
    results = list(result.values()) if isinstance(result, Mapping) else [result]
    for each in results:
        require(each, Ablation, "the result of geo.ablate")
    cells = list(dict.fromkeys((row["loss"], row["penalty"]) for r in results for row in r.rows))
    if isinstance(result, Mapping):
        axes, keys = _side_by_side(result, cells, ax)
    else:
        axes, keys = (_dots if len(result.conditions) <= 2 else _curves)(result, cells, ax)
    folds = sorted({each.settings["folds"] * len(each.settings["seeds"]) for each in results})
    note, last = f"Mean ± standard error over {' or '.join(map(str, folds))} folds", axes[-1]
    if ax is not None and not isinstance(result, Mapping):
        return finish(last, last.get_xlabel(), last.get_ylabel(), keys, note)
    figure = last.get_figure(root=True)
    assert figure is not None
    place = "outside upper center" if figure.get_layout_engine() else "upper center"
    legend(figure, keys, note, figure.get_figwidth(), loc=place, frameon=False)
    return figure


def label(loss: str, penalty: str) -> str:
    return style.short(loss) + ("" if penalty == "none" else f" + {penalty.upper()}")


def _title(name: str) -> str:
    return "turn of the plane (degrees)" if name == "angle" else f"held-out {METRICS[name].title}"


def _side_by_side(results: Mapping[str, Ablation], cells: Cells, given: Any) -> Drawn:
    shown = [(name, each, kind) for name, each in results.items() for kind in _kinds(each)]
    if not all(map(_kinds, results.values())):
        raise ValueError("Side by side, each ablation needs a corruption.")
    axes, looks = panels(given, len(shown), 3.5, 3.3), _looks(cells)
    for ax, (name, result, kind) in zip(axes, shown, strict=False):
        _curve_panel(ax, result, result.settings["metric"], kind, looks)
        ax.set_title(style.short(name), **PLAIN)
    return axes, [key(label(*cell), **look) for cell, look in looks.items()]


def _curves(result: Ablation, cells: Cells, given: Any) -> Drawn:
    kinds, looks = _kinds(result), _looks(cells)
    if given is None:
        figure = picture(1.5 + 3.2 * len(kinds), 7)
        given = figure.subplots(2, len(kinds), sharex="col", sharey="row")
    axes, names = panels(given, 2 * len(kinds)), (result.settings["metric"], "angle")
    for ax, (name, kind) in zip(axes, product(names, kinds), strict=False):
        _curve_panel(ax, result, name, kind, looks)
    for ax in axes[len(kinds) :]:
        ax.set_ylim(bottom=0)
    return axes, [key(label(*cell), **look) for cell, look in looks.items()]


def _kinds(result: Ablation) -> list[str]:
    return list(dict.fromkeys(each.corruption for each in result.conditions[1:]))


def _looks(cells: Cells) -> dict[Any, Any]:
    """Style each cell. Each loss also has its own marker, for printing without colour."""
    losses = list(dict.fromkeys(loss for loss, _ in cells))
    return {
        (loss, penalty): {
            "color": style.color(loss),
            "linestyle": DASHES[penalty],
            "marker": style.marker(losses.index(loss)),
            "markersize": 4,
        }
        for loss, penalty in cells
    }


def _curve_panel(ax: Axes, result: Ablation, name: str, kind: str, looks: dict[Any, Any]) -> None:
    of_kind = [row for row in result.rows if row["corruption"] in (CLEAN.corruption, kind)]
    for cell, look in looks.items():
        rows = [row for row in of_kind if (row["loss"], row["penalty"]) == cell]
        points = [[row[part] for row in rows] for part in ("level", name, f"{name}_se")]
        ax.errorbar(*np.array(points, float), elinewidth=0.6, **look)
    ax.grid(color="0.9")
    ax.set(xlabel=KINDS[kind].title, ylabel=_title(name) if kind == _kinds(result)[0] else "")
    levels = np.unique([row["level"] for row in of_kind])
    if np.all(np.diff(levels) > levels[-1] / 6):  # Closer levels would have colliding labels.
        ax.set_xticks(levels)
    ax.xaxis.set_major_formatter(percent)
    ax.tick_params(labelbottom=True)


def _dots(result: Ablation, cells: Cells, given: Any) -> Drawn:
    looks = dict(zip(result.conditions, (CLEAN_DOT, CORRUPTED_DOT), strict=False))
    names = list(dict.fromkeys([result.settings["metric"], "accuracy", "balanced_accuracy", "auc"]))
    paired = len(looks) > 1
    names += ["angle"] * paired
    if given is None:
        figure = picture(1.5 + 2.6 * len(names), 1.5 + 0.42 * len(cells))
        given = figure.subplots(1, len(names), sharey=True)
    axes = panels(given, len(names))
    for ax, name in zip(axes, names, strict=False):
        for row in result.rows:
            if row[name] is not None:
                line = cells.index((row["loss"], row["penalty"]))
                line_offset = -0.14 if Condition.of(row) == CLEAN else 0.14
                ax.errorbar(
                    row[name],
                    line + line_offset * (paired and name != "angle"),
                    xerr=row[f"{name}_se"],
                    color=style.color(row["loss"]),
                    **looks[Condition.of(row)],
                )
        for line in range(0, len(cells), 2):
            ax.axhspan(line - 0.5, line + 0.5, color="0.95", zorder=0)
        ax.set_yticks(range(len(cells)), [label(*cell) for cell in cells], **PLAIN)
        ax.set(xlabel=_title(name), ylim=(len(cells) - 0.5, -0.5), axisbelow=True)
        ax.grid(axis="x", color="0.87")
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        if name == "angle":
            ax.set_xlim(left=0)
    return axes, [key(f"trained {each}", color=style.INK, **look) for each, look in looks.items()]
