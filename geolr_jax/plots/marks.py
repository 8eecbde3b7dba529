"""The parts of a picture of planes: points, boundaries, distances and shading."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.ticker import FixedFormatter
from matplotlib.transforms import IdentityTransform

from geolr_jax.plots import style
from geolr_jax.plots.canvas import PLAIN, color_bar, key
from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene
from geolr_jax.plots.windows import Window

PROBABILITIES = (0.1, 0.25, 0.5, 0.75, 0.9)
SIDES = LinearSegmentedColormap.from_list("sides", [style.series(0), "white", style.series(1)])
MOST_VECTORS = 300  # More points are saved as pixels, which keeps a PDF or SVG small.
MOST_NAMED = 3
RESAMPLE: dict[str, Any] = {"linewidth": 0.6, "alpha": 0.2, "zorder": 2}
FEW_ROWS = 150  # With this many rows or fewer, there is room for distances and coordinates.


def _diameter(count: int) -> float:
    """That of a dot among so many, in points."""
    return float(np.clip(38 / count**0.36, 2.6, 8))


def dots(ax: Axes, points: np.ndarray, label: int, count: int, wrong: bool = False) -> Any:
    """Draw one class's rows, out of `count` in all, and return their style for a legend."""
    color, size = style.series(label), _diameter(count)
    look: dict[str, Any] = {"marker": style.marker(label), "linestyle": "", "color": color}
    look |= {"markerfacecolor": "white"} if wrong else {"markeredgecolor": "white"}
    ax.plot(
        *points.T,
        **look,
        markersize=size * (1.1 if wrong else 1),
        markeredgewidth=size / (5 if wrong else 20),
        alpha=1 if wrong or count < 300 else 0.75,
        zorder=3 + wrong / 2,
        rasterized=count > MOST_VECTORS,
    )
    return look | {"markersize": 7 - wrong, "markeredgewidth": 1.4 if wrong else 0.4}


def points(ax: Axes, scene: Scene, window: Window, rows: np.ndarray, cases: bool) -> list[Artist]:
    """With `cases`, those that the first model gets wrong are hollow. Counts are of all rows."""
    if scene.targets is not None:
        return _pies(ax, scene, window, rows, cases) + _far_points(ax, scene, window, rows)
    keys: list[Artist] = []
    wrong, two = (scene.wrong[0] > 0) & cases, len(scene.classes) == 2
    places = window.spread(scene.points[rows], 2 * scene.labels[rows].astype(int) - wrong[rows])
    for label, name in enumerate(scene.classes):
        own = scene.labels == label
        for is_wrong in (False, True) if cases else (False,):
            case = own & (wrong == is_wrong)
            look = dots(ax, places[case[rows]], label, rows.size, is_wrong)
            if cases and two:
                keys.append(
                    key(f"{name}, {('right', 'wrong')[is_wrong]}: {scene.count(case)}", **look)
                )
            elif not is_wrong:
                keys.append(key(name, **look))
    if cases and not two:
        hollow = {"marker": "o", "markerfacecolor": "white", "linestyle": "", "color": style.INK}
        keys.append(key(f"wrong: {scene.count(wrong)}", **hollow))
    return keys + _far_points(ax, scene, window, rows)


def _pies(ax: Axes, scene: Scene, window: Window, rows: np.ndarray, cases: bool) -> list[Artist]:
    """Draw each row as a pie of its shares, whose area grows with its weight."""
    places, weight = window.spread(scene.points[rows], scene.labels[rows]), scene.weight[rows]
    radii = 0.7 * _diameter(rows.size) * np.sqrt((weight / weight.mean()).clip(0.25, 4))
    shares = scene.shares_of(rows)
    ends = shares.cumsum(axis=1)
    # Wedges go row by row, so that no class lies on top of the others where pies overlap.
    pie, label = wedge = np.nonzero(shares)
    angles = 2 * np.pi * np.linspace((ends - shares)[wedge], ends[wedge], 25, axis=1)
    arcs = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    wedges = PolyCollection(
        list(np.pad(arcs, ((0, 0), (1, 0), (0, 0)))),
        sizes=radii[pie] ** 2,
        offsets=places[pie],
        offset_transform=ax.transData,
        transform=IdentityTransform(),
        facecolors=list(map(style.series, label)),
        linewidths=0,
        zorder=3,
        rasterized=rows.size > MOST_VECTORS,
    )
    ax.add_collection(wedges, autolim=False)
    keys: list[Artist] = [
        key(f"share of {name}", marker="o", linestyle="", color=style.series(index))
        for index, name in enumerate(scene.classes)
    ]
    errors = f"wrong: {scene.count(scene.wrong[0])} of {scene.total}"
    return keys + [key(errors, linestyle="")] * cases


def _far_points(ax: Axes, scene: Scene, window: Window, rows: np.ndarray) -> list[Artist]:
    """Draw an arrow toward each row beyond the window. A few also get their coordinates."""
    beyond = window.beyond(scene.points)
    far = scene.points[rows[beyond[rows]]]
    if not far.size:
        return []
    held = window.held(far)
    way = (far - held) / window.size
    way *= 0.055 * window.size / np.abs(way).max(axis=1, keepdims=True)
    exact: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1}
    ax.quiver(*held.T, *way.T, **exact, color=style.INK, width=0.004, zorder=2.9)
    if beyond.sum() > MOST_NAMED or rows.size > FEW_ROWS:
        arrow = {"marker": ">", "markersize": 4, "linestyle": "", "color": style.INK}
        return [key(f"beyond the frame: {beyond.sum():,}", **arrow)]
    for point, at in zip(far, held, strict=True):
        right, top = at > window.limits.mean(axis=1)
        ax.annotate(
            f"at {style.place(point)}",
            at,
            xytext=(12 if right else -12, -8 if top else 8),
            textcoords="offset points",
            horizontalalignment="right" if right else "left",
            verticalalignment="top" if top else "bottom",
            fontsize="small",
            **PLAIN,
        )
    return []


def boundary(ax: Axes, model: Model, window: Window, **look: Any) -> list[Any]:
    lines = window.boundary(model)
    ax.add_collection(LineCollection(lines, **({"zorder": 4} | model.line | look)))
    return lines


def resamples_key(scene: Scene) -> list[Artist]:
    count, color = len(scene.resamples), scene.models[0].color
    return [key(f"{count:,} resamples", color=color, linewidth=0.6)] if count else []


def margins(ax: Axes, model: Model, window: Window) -> Artist:
    look: dict[str, Any] = {"color": model.color, "linestyle": (0, (4, 3)), "linewidth": 0.9}
    ax.add_collection(
        LineCollection(
            [line for side in (-1, 1) for line in window.boundary(model, side - model.cutoff)],
            **look,
        )
    )
    return key(f"margin of {model.name}", **look)


def normal(ax: Axes, model: Model, scene: Scene, window: Window, line: np.ndarray) -> None:
    start, tip = window.arrow(model, scene, line)
    arrow = {"arrowstyle": "-|>", "color": model.color, "linewidth": 1.8, "shrinkA": 0}
    drawn = ax.annotate("", tip, start, arrowprops=arrow, zorder=5, annotation_clip=False)
    drawn.set_in_layout(False)


def distances(ax: Axes, model: Model, scene: Scene, rows: np.ndarray) -> None:
    """Draw a segment from each row to the nearest point of the plane."""
    at, way = scene.points[rows], model.plane.w * scene.scale[:2] ** 2
    feet = at - np.outer(model.scores(at), way / (way @ model.plane.w))
    colors, widths = scene.colors(rows), 0.7 + 0.6 * scene.wrong[0][rows]
    lines = list(np.stack([at, feet], axis=1))
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=widths, alpha=0.6, zorder=2))


def shading(ax: Axes, model: Model, scene: Scene, window: Window) -> None:
    """Bands of probability where there are two classes and a link, and else each class's region."""
    xs, ys, fields = window.fields(model)
    if len(fields) == 1 and model.gives_probabilities:
        with suppress(ValueError):  # A user's link may not span these.
            levels = model.scores_at(PROBABILITIES)
            colors = SIDES(np.linspace(0, 1, levels.size + 1), alpha=0.26)
            bands = ax.contourf(xs, ys, fields[0], levels, colors=colors, extend="both", zorder=0)
            names = FixedFormatter(list(map(str, PROBABILITIES)))
            color_bar(ax, bands, f"P({scene.classes[1]})", ticks=levels, format=names)
            return
    for label, lead in enumerate(fields if len(fields) > 1 else (-fields[0], fields[0])):
        if lead.max() > 0:
            tint = [to_rgba(style.series(label), 0.14)]
            ax.contourf(xs, ys, lead, [0, lead.max()], colors=tint, zorder=0)
