"""The objective over a slice of planes, with the optimiser's track on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.fitting.refit import batch_like, has_training_rows, objectives_at
from geolr_jax.fitting.results import Fit
from geolr_jax.fitting.training import Run
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.plots import slices, style
from geolr_jax.plots.canvas import as_limits, color_bar, finish, key, panel
from geolr_jax.plots.curves import sound_steps
from geolr_jax.plots.models import by_name, lines_of, with_status
from geolr_jax.plots.windows import Window
from geolr_jax.trees import take

# Work is rows × planes, plus a tenth of that per column. Above this limit the grid is coarser.
MOST_WORK = 2**28
MOST_CELLS = 2**22  # This caps the weights that are in memory at once.
ELSEWHERE = (
    "The fit was made on other rows, weights, offsets or row data, so it need not be lowest here."
)
START: dict[str, Any] = {"marker": "X", "color": style.INK, "linestyle": "", "zorder": 3}


def landscape(
    runs: Any,
    X: Any,
    y: Any,
    *,
    weights: Sequence[Any] | None = None,
    limits: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    row_data: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """The objective of the first fit on these rows, and the track of each that has one.

    It includes all of that fit's penalties.

    Args:
        runs: A fit or a run of `train`; or a list, or a dict of them by name.
        weights: One or two terms to vary, such as ("age", "intercept"). By default all, if there
            are just two degrees of freedom; else the tracks' main directions, or the largest two.
        limits: (low, high) for each of the directions.
        sample_weight, offset, row_data: Those of these rows, as the fit had them.
    """
    named = by_name(runs, Fit, "fits or runs")
    fit, *others = named.values()
    if any(other.terms != fit.terms for other in others):
        raise ValueError("The runs must have the same features.")
    if not np.isfinite(fit.objective):
        raise ValueError(f"The fit's status is {fit.status.value!r}, so it has no objective.")
    batch = batch_like(fit, X, y, sample_weight, offset, row_data)
    if fit.recipe.firth:
        raise ValueError("Firth's penalty is no loss of the margin, and has no landscape here.")
    tracks = [_before_divergence(run) for run in named.values() if isinstance(run, Run)]
    cut = slices.chosen(fit, tracks, batch.data.features.values, weights)
    limits = cut.limits if limits is None else as_limits(limits, len(cut.limits))

    ax = panel(ax, 6.4, 5.4 if len(limits) == 2 else 4.4)
    work = batch.data.labels.size + batch.data.features.values.size / 10
    count = np.clip(MOST_WORK / work / batch.data.planes, 15**2, 81**2 if len(limits) == 2 else 720)
    ticks = Window(limits, None).ticks(int(count ** (1 / len(limits))))
    places = np.stack(np.meshgrid(*ticks), axis=-1)
    parts = np.array_split(places.reshape(-1, len(ticks)), 1 + count * fit.coef.size // MOST_CELLS)
    values = np.concatenate([_objectives(batch, cut.planes(part)) for part in parts])
    if not np.isfinite(values).any():
        raise ValueError("The objective is not finite anywhere within these limits and the bounds.")
    title = f"objective of {style.short(fit.loss)}"
    if len(ticks) == 2:
        _contours(
            ax, ticks[0], ticks[1], np.ma.masked_invalid(values.reshape(places.shape[:2])), title
        )
        ax.set(xlim=limits[0], ylim=limits[1])
    else:
        ax.plot(ticks[0], values, color=style.color(fit.loss), linewidth=4, alpha=0.4)
        ax.set(xlim=limits[0])

    def drawn_at(planes: Plane) -> np.ndarray:
        at = cut.places(planes)
        return at if len(ticks) == 2 else np.column_stack([at, _objectives(batch, cut.planes(at))])

    keys: list[Artist] = []
    note = "" if has_training_rows(fit, batch) else ELSEWHERE
    for index, ((name, run), look) in enumerate(zip(named.items(), lines_of(named), strict=True)):
        end: Any = look | {
            "marker": "*",
            "markersize": 14,
            "markeredgecolor": "white",
            "linestyle": "",
        }
        ax.plot(*drawn_at(run.plane).T, zorder=4, **end)
        if isinstance(run, Run):
            track = _unwrapped(drawn_at(_before_divergence(run)), np.ptp(limits[0]))
            look |= {"linewidth": 1.4, "marker": style.marker(index + 1), "markersize": 4.5}
            look["markerfacecolor"] = "white" if index % 2 else look["color"]
            ax.plot(*track.T, markevery=_thinning(len(track)), **look)
            ax.plot(*track[0], **START)
        keys.append(key(with_status(name, run), **(look if isinstance(run, Run) else end)))
    if tracks:
        best = {"marker": "*", "markersize": 10, "color": style.INK, "linestyle": ""}
        keys += [key("start", **START), key("best plane", **best)]
    y_title = cut.titles[1] if len(ticks) == 2 else title
    return finish(ax, cut.titles[0], y_title, keys, f"{cut.note} {note}".strip())


def _before_divergence(run: Run) -> Plane:
    return take(run.trajectory.plane, slice(0, max(2, sound_steps(run))))


def _objectives(batch: Batch, planes: Plane) -> np.ndarray:
    """Return the objective of each plane, or NaN for a plane outside the bounds."""
    _, lower, upper = batch.restrictions
    w = planes.w.reshape(-1, *lower.shape)
    with np.errstate(all="ignore"):
        values = objectives_at(batch, planes)
    return np.where(np.all((w >= lower) & (w <= upper), axis=(1, 2)), values, np.nan)


def _contours(ax: Axes, xs: np.ndarray, ys: np.ndarray, values: Any, title: str) -> None:
    """Levels crowd toward the least value, where a fit is decided."""
    levels = np.unique(np.quantile(values.compressed(), np.linspace(0, 1, 13) ** 2))
    if levels.size > 1:
        tints = colormaps["Greys"](np.linspace(0, 0.55, levels.size - 1))
        color_bar(ax, ax.contourf(xs, ys, values, levels, colors=tints), title, format="{x:.3g}")
        ax.contour(xs, ys, values, levels[1:-1], colors="0.55", linewidths=0.4, linestyles="-")


def _thinning(count: int) -> list[int]:
    """The steps that get a mark: all at first, and then ever fewer."""
    return np.unique(np.geomspace(1, count, 40).astype(int) - 1).tolist()


def _unwrapped(track: np.ndarray, width: float) -> np.ndarray:
    """Break a track where it wraps around the picture, as an angle can."""
    return np.insert(track, 1 + np.flatnonzero(abs(np.diff(track[:, 0])) > 0.9 * width), np.nan, 0)
