"""Figures, axes and legends. All text that may hold a user's words is set here, as plain text."""

import io
from collections.abc import Sequence
from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation
lazy from matplotlib import pyplot

from geolr_jax.inputs.checks import as_numbers, quoted

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
LONGEST_LEGEND = 24
LETTER = 0.072  # This is the width of a letter in a legend, in inches.


class Picture(Figure):
    """A figure that pyplot does not keep alive, but that a notebook or `show` displays."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png", dpi=100)

    def show(self, warn: bool = True) -> None:
        pyplot.figure(self)
        pyplot.show()


def picture(width: float, height: float) -> Picture:
    return Picture(figsize=(width, height), layout="constrained")


def rendered(figure: Figure, kind: str, **options: Any) -> bytes:
    figure.savefig(content := io.BytesIO(), format=kind, **options)
    return content.getvalue()


def panels(ax: Any, count: int, width: float = 6, height: float = 4.4) -> list[Axes]:
    """The axes given, or else `count` new ones side by side, each of this size."""
    if not count or (ax is not None and not np.size(ax)):
        raise ValueError("There is nothing to draw, or no axes to draw on.")
    axes = picture(count * width, height).subplots(1, count) if ax is None else ax
    for each in (found := np.ravel(axes).tolist()[:count]):
        if not isinstance(each, Axes):
            raise TypeError(f"ax must be Matplotlib axes, not {type(each).__name__}.")
        each.spines[["top", "right"]].set_visible(False)
    return found


def panel(ax: Axes | None, width: float = 6, height: float = 4.4) -> Axes:
    return panels(ax, 1, width, height)[0]


def key(label: str, **style: Any) -> Line2D:
    """An entry for a legend."""
    return Line2D([], [], label=label, **style)


def finish(ax: Axes, x: str, y: str, keys: Sequence[Artist] = (), note: str = "") -> Figure:
    """Name the axes, and add a legend that is headed by the note."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    inches = np.multiply(ax.get_position(original=True).size, figure.get_size_inches())
    if figure.get_layout_engine() and (cell := ax.get_subplotspec()):  # It will grow to its cell.
        inches[0] = (
            ax.figure.bbox.width / figure.dpi * len(cell.colspan) / cell.get_gridspec().ncols
        )
        inches[0] -= 0.7
    for axis, text, room in zip((ax.xaxis, ax.yaxis), (x, y), inches, strict=True):
        axis.set_label_text(fill(text, max(24, int(12 * room))), **PLAIN)
    if keys or note:
        # Only a layout engine makes room outside the axes.
        lines = ax.get_xlabel().count("\n") + 1
        below = ScaledTranslation(0, -0.28 - 0.17 * lines, figure.dpi_scale_trans)
        outside = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "bbox_transform": ax.transAxes + below,
        }
        if figure.get_layout_engine():
            # Without an anchor, axes of fixed aspect move, and the room is misjudged.
            ax.set_anchor("S")
            legend(ax, keys, note, inches[0], frameon=False, **outside)
        else:
            legend(ax, keys, note, inches[0] / 2, loc="best")
    return figure


def legend(
    owner: Axes | Figure, keys: Sequence[Artist], note: str, inches: float, **place: Any
) -> None:
    """Add a legend in as many columns as fit the width."""
    if (more := len(keys) - LONGEST_LEGEND) > 1:
        keys = [*keys[:LONGEST_LEGEND], key(f"and {more:,} more", linestyle="")]
    letters = max(20, int((inches - 0.5) / LETTER))
    labels = [fill(str(each.get_label()), letters) for each in keys]
    most = max(1, int(inches / (0.5 + LETTER * max(map(len, labels), default=0))))
    rows = ceil(len(keys) / most)
    drawn = owner.legend(
        keys,
        labels,
        title=fill(note, max(24, int(inches / LETTER))) or None,
        ncols=ceil(len(keys) / rows) if keys else 1,
        fontsize="small",
        title_fontsize="small",
        columnspacing=1.2,
        **place,
    )
    for text in (*drawn.get_texts(), drawn.get_title()):
        text.set(**PLAIN)


def color_bar(ax: Axes, shown: Any, title: str, **options: Any) -> None:
    """Add a colour bar, which is as tall as the axes if a layout engine makes room for it."""
    if ax.figure.figure.get_layout_engine():
        options["cax"] = ax.inset_axes((1.03, 0, 0.035, 1))
    bar = ax.figure.colorbar(shown, ax=ax, **options)
    bar.set_label(title, **PLAIN)
    bar.ax.tick_params(labelsize="small")


def as_limits(limits: Any, axes: int) -> np.ndarray:
    """Check the user's axis limits, and return them with shape (axes, 2)."""
    ends = np.atleast_2d(as_numbers(limits, "limits")).astype(float)
    if ends.shape != (axes, 2) or not np.all(np.isfinite(ends) & (ends[:, :1] < ends[:, 1:])):
        form = "(low, high)" if axes == 1 else "((left, right), (bottom, top))"
        raise ValueError(f"limits must be {form}, not {quoted(limits)}.")
    return ends


def percent(share: float, _: Any) -> str:
    """Format a tick as a percentage."""
    return f"{100 * share:g}%"


def require(result: Any, kinds: Any, wanted: str) -> None:
    if not isinstance(result, kinds):
        raise TypeError(f"Expected {wanted}, not {type(result).__name__}.")
