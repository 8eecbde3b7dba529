"""Which rows turn the plane."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.inference.influences import Influence
from geolr_jax.plots import marks, style
from geolr_jax.plots.canvas import color_bar, finish, panel, require
from geolr_jax.plots.scenes import spaced
from geolr_jax.plots.windows import MOST_POINTS


def influence(result: Influence, *, named: int = 5, ax: Axes | None = None) -> Figure:
    """How far deleting each row turns the plane, against its leverage. The top are named."""
    require(result, Influence, "the result of geo.influence")
    ax, ranking, half = panel(ax, 6.4, 4.6), result.ranking, MOST_POINTS // 2
    rest = ranking[half:]
    rows = np.concatenate([ranking[:half], spaced(rest, half)])[::-1]
    dots = ax.scatter(
        result.leverage[rows],
        result.turn[rows],
        c=result.row_losses[rows],
        cmap="cividis_r",
        vmin=0,
        s=np.clip(4000 / rows.size, 18, 40),
        edgecolors="white",
        linewidths=0.3,
        rasterized=rows.size > marks.MOST_VECTORS,
    )
    color_bar(ax, dots, f"the row's {result.metric}, when it is left out")
    # The numbers stand in a column beside the points, where they cannot overlap.
    most = float(np.nanmax(result.leverage)) or 1.0
    ax.set_xlim(-0.04 * most, 1.3 * most)
    for rank, row in enumerate(ranking[:named]):
        ax.annotate(
            f"row {row}",
            (result.leverage[row], result.turn[row]),
            xytext=(0.84, 0.95 - rank * min(0.07, 0.9 / named)),
            textcoords="axes fraction",
            arrowprops={"arrowstyle": "-", "color": style.FAINT, "relpos": (0, 0.5), "shrinkB": 3},
            verticalalignment="center",
            fontsize="small",
        )
    ax.grid(color="0.94")
    ax.set_axisbelow(True)
    note = f"The {half:,} rows that turn it most, and some of the {rest.size:,} others."
    y = "turn of the plane (degrees)"
    return finish(ax, "leverage", y, note=note * (rows.size < ranking.size))
