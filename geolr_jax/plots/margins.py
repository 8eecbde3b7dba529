"""Losses against the margin."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.inputs.user_losses import as_losses, parameters
from geolr_jax.losses import MarginLoss
from geolr_jax.plots import style
from geolr_jax.plots.canvas import as_limits, finish, panel
from geolr_jax.problems.rowwise import elementwise


def losses(
    losses: Any = ("distance", "squashed", "log"),
    *,
    limits: Any = (-3, 3),
    pull: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Each loss against the margin, beside the count of errors that it stands in for.

    Args:
        losses: One, a list, or a dict by name.
        pull: Draw minus the slope instead: how hard a row at that margin pulls on the plane.
    """
    chosen = as_losses(losses.values() if isinstance(losses, Mapping) else losses)
    if not chosen:
        raise ValueError("There is nothing to draw.")
    limits = as_limits(limits, 1)[0]
    names = [style.short(name) for name in (losses if isinstance(losses, Mapping) else chosen)]
    names = [
        f"{name}, {parameters(loss)}".strip(", ") if names.count(name) > 1 else name
        for name, loss in zip(names, chosen, strict=True)
    ]
    ax, margins = panel(ax), np.linspace(limits[0], limits[1], 601)
    measure, sign = (MarginLoss.slope, -1) if pull else (MarginLoss.__call__, 1)
    curves = np.array([sign * elementwise(measure, margins, loss) for loss in chosen])
    looks = style.lines(map(style.color, chosen))

    ax.axvspan(limits[0], 0, color="0.95", zorder=0)
    ax.axhline(0, color=style.FAINT, linewidth=0.6, zorder=1)
    keys = [
        ax.plot(margins, curve, label=name, **look)[0]
        for name, curve, look in zip(names, curves, looks, strict=True)
    ]
    if not pull:
        steps = [limits[0], 0, 0, limits[1]], [1, 1, 0, 0]
        keys += ax.plot(*steps, color=style.INK, linewidth=1, linestyle=":", label="0-1 loss")
    # A steep loss leaves the frame, so that the others keep their shape.
    heights = np.ma.masked_invalid(curves).max(axis=1).filled(1)
    ax.set(
        xlim=limits, ylim=(None, min(ax.get_ylim()[1], 1.5 * max(np.ptp(limits) / 2, min(heights))))
    )
    x = "margin (a row is wrong where it is negative)"
    return finish(ax, x, "pull on the plane" if pull else "loss", keys)
