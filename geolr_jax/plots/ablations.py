"""An ablation as dot plots for up to two conditions, and as curves over levels for more."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from geolr_jax.inference.metrics import METRICS
from geolr_jax.studies.ablation.conditions import CLEAN, KINDS, Condition
from geolr_jax.studies.ablation.result import Ablation

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLORS = {"distance": "#D55E00", "squashed": "#009E73", "log": "#0072B2"}
OTHER_COLORS = ("#CC79A7", "#E69F00", "#56B4E9", "#000000")
CLEAN_DOT: dict[str, Any] = {"marker": "o"}
CORRUPTED_DOT: dict[str, Any] = {"marker": "D", "markerfacecolor": "white", "markersize": 5}
DASHES = {"none": "-", "l1": "--", "l2": ":"}
TURN = "turn of the plane (degrees)"


def ablation(result: Ablation) -> Figure:
    """Held-out scores with standard errors, and how far corruption turned each plane."""
    cells = list(dict.fromkeys((row["loss"], row["penalty"]) for row in result.rows))
    others = dict.fromkeys(loss for loss, _ in cells if loss not in COLORS)
    colors = COLORS | {loss: OTHER_COLORS[i % len(OTHER_COLORS)] for i, loss in enumerate(others)}
    figure, legend = (_dots if len(result.conditions) <= 2 else _curves)(result, cells, colors)
    folds = result.settings["folds"] * len(result.settings["seeds"])
    drawn = figure.legend(
        list(legend.values()),
        list(legend),
        title=f"Mean ± standard error over {folds} folds",
        loc="outside upper center",
        ncols=min(len(legend), len(figure.axes)),
        frameon=False,
    )
    for text in drawn.get_texts():
        text.set_parse_math(False)
    return figure


def _label(loss: str, penalty: str) -> str:
    return loss if penalty == "none" else f"{loss} + {penalty.upper()}"


def _curves(result: Ablation, cells: list[Any], colors: dict[str, str]) -> tuple[Figure, Any]:
    kinds = list(dict.fromkeys(each.corruption for each in result.conditions[1:]))
    metric, legend = result.settings["metric"], {}
    figure = Figure(figsize=(1.5 + 3.2 * len(kinds), 7), layout="constrained")
    axes = figure.subplots(2, len(kinds), sharex="col", sharey="row", squeeze=False)
    for panels, kind in zip(axes.T, kinds, strict=True):
        for (ax, name), (loss, penalty) in product(
            zip(panels, (metric, "angle"), strict=True), cells
        ):
            rows = [row for row in result.rows if (row["loss"], row["penalty"]) == (loss, penalty)]
            rows = [row for row in rows if row["corruption"] in (CLEAN.corruption, kind)]
            points = [[row[key] for row in rows] for key in ("level", name, f"{name}_se")]
            style = {"color": colors[loss], "linestyle": DASHES[penalty], "marker": "."}
            ax.errorbar(*np.array(points, float), elinewidth=0.6, **style)
            legend[_label(loss, penalty)] = Line2D([], [], **style)  # type: ignore[arg-type]
            ax.grid(color="0.9")
            ax.spines[["top", "right"]].set_visible(False)
        panels[1].set_xlabel(KINDS[kind].title)
        panels[1].xaxis.set_major_formatter(PercentFormatter(1))
    axes[0, 0].set_ylabel(f"held-out {METRICS[metric].title}")
    axes[1, 0].set(ylabel=TURN, ylim=(0, None))
    return figure, legend


def _dots(result: Ablation, cells: list[Any], colors: dict[str, str]) -> tuple[Figure, Any]:
    styles = dict(zip(result.conditions, (CLEAN_DOT, CORRUPTED_DOT), strict=False))
    names = ("accuracy", "balanced_accuracy", "auc", result.settings["metric"])
    panels = {name: f"held-out {METRICS[name].title}" for name in names}
    if paired := len(styles) > 1:
        panels["angle"] = TURN

    figure = Figure(
        figsize=(1.5 + 2.6 * len(panels), 1.5 + 0.42 * len(cells)), layout="constrained"
    )
    axes = figure.subplots(1, len(panels), sharey=True)
    for ax, (name, title) in zip(axes, panels.items(), strict=True):
        for row in result.rows:
            if row[name] is not None:
                line = cells.index((row["loss"], row["penalty"]))
                line_offset = -0.14 if Condition.of(row) == CLEAN else 0.14
                ax.errorbar(
                    row[name],
                    line + line_offset * (paired and name != "angle"),
                    xerr=row[f"{name}_se"],
                    color=colors[row["loss"]],
                    **styles[Condition.of(row)],
                )
        for line in range(0, len(cells), 2):
            ax.axhspan(line - 0.5, line + 0.5, color="0.95", zorder=0)
        ax.set_xlabel(title)
        ax.grid(axis="x", color="0.87")
        ax.set_axisbelow(True)
        ax.tick_params(axis="y", length=0)
        ax.spines[["top", "right", "left"]].set_visible(False)
        if name == "angle":
            ax.set_xlim(left=0)

    axes[0].set_yticks(range(len(cells)), [_label(*cell) for cell in cells], parse_math=False)
    axes[0].set_ylim(len(cells) - 0.5, -0.5)
    marks = {
        f"trained {key}": Line2D([], [], color="0.25", **style) for key, style in styles.items()
    }
    return figure, marks
