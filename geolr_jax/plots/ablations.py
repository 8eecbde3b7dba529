"""An ablation as dot plots: a line per loss and penalty, a panel per measure."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from geolr_jax.studies.ablation_result import TITLES, Ablation

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLORS = {"distance": "#D55E00", "squashed": "#009E73", "log": "#0072B2"}
OTHER_COLORS = ("#CC79A7", "#E69F00", "#56B4E9", "#000000")
STYLES: dict[str, dict[str, Any]] = {
    "clean": {"marker": "o"},
    "outliers": {"marker": "D", "markerfacecolor": "white", "markersize": 5},
}


def ablation(result: Ablation) -> Figure:
    """Held-out scores with standard errors, and how far the outliers turned each plane."""
    cells = list(dict.fromkeys((row["loss"], row["penalty"]) for row in result.rows))
    others = dict.fromkeys(loss for loss, _ in cells if loss not in COLORS)
    colors = COLORS | {loss: OTHER_COLORS[i % len(OTHER_COLORS)] for i, loss in enumerate(others)}
    share = result.settings["outliers"]
    panels = {name: f"held-out {title}" for name, title in TITLES.items()}
    if share:
        panels["angle"] = "turn of the plane (degrees)"

    figure = Figure(
        figsize=(1.5 + 2.6 * len(panels), 1.5 + 0.42 * len(cells)), layout="constrained"
    )
    axes = figure.subplots(1, len(panels), sharey=True)
    for ax, (name, title) in zip(axes, panels.items(), strict=True):
        for row in result.rows:
            if row[name] is not None:
                line = cells.index((row["loss"], row["penalty"]))
                line_offset = 0.14 if row["training"] == "outliers" else -0.14
                ax.errorbar(
                    row[name],
                    line + line_offset * (bool(share) and name != "angle"),
                    xerr=row[f"{name}_se"],
                    color=colors[row["loss"]],
                    **STYLES[row["training"]],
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

    labels = [loss if kind == "none" else f"{loss} + {kind.upper()}" for loss, kind in cells]
    axes[0].set_yticks(range(len(cells)), labels, parse_math=False)
    axes[0].set_ylim(len(cells) - 0.5, -0.5)
    legend = {"clean": "trained on clean rows"}
    if share:
        legend["outliers"] = f"with {100 * share:g}% outliers added"
    figure.legend(
        [Line2D([], [], color="0.25", **STYLES[condition]) for condition in legend],
        list(legend.values()),
        title=f"Mean ± standard error over {result.settings['folds']} folds",
        loc="outside upper center",
        ncols=2,
        frameon=False,
    )
    return figure
