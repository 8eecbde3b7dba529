"""Weights and held-out losses along a grid of settings."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from geolr_jax.fitting.results import Fits
from geolr_jax.inputs.labels import rows_by_id
from geolr_jax.inputs.user_losses import parameters
from geolr_jax.plots import style
from geolr_jax.plots.canvas import finish, key, panel, require
from geolr_jax.studies.validation import Validation

MOST_FAINT = 2000


def path(result: Fits | Validation, *, named: int = 8, ax: Axes | None = None) -> Figure:
    """Each weight along a path. The `named` largest get a colour and a name.

    Given a cross-validation, it also marks the settings that it chose.
    """
    require(result, (Fits, Validation), "the result of geo.path or geo.cross_validate")
    fits = result.path if isinstance(result, Validation) else result
    if fits.objective.ndim != 1:
        raise ValueError(f"A path has one batch axis, not the shape {fits.objective.shape}.")
    ax = panel(ax, 6.4, 5)
    title, x, order = _settings(ax, fits)
    weights = (fits.coef * np.expand_dims(fits.scale, tuple(range(1, fits.coef.ndim - 1))))[order]
    weights = weights.reshape(len(fits), -1).T
    size = np.nan_to_num(np.abs(weights)).mean(axis=1)
    ranked = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]

    keys: list[Artist] = []
    names, looks = fits.terms, style.lines(style.series(rank + 1) for rank in range(named))
    for term, look in zip(ranked, looks, strict=False):
        look["marker"] = "o" * (x.size == 1)
        keys += ax.plot(x[order], weights[term], label=style.short(names[term]), **look)
    if (rest := ranked[named:]).size:
        lines = [np.column_stack([x[order], weights[term]]) for term in rest[:MOST_FAINT]]
        ax.add_collection(LineCollection(lines, color=style.FAINT, linewidth=0.6, zorder=1))
        keys.append(key(f"{len(lines):,} others", color=style.FAINT, linewidth=0.6))
    ax.axhline(0, color=style.INK, linewidth=0.6)
    keys += _choices(ax, result, x) if isinstance(result, Validation) else []
    _count_nonzeros(ax, fits, x, order)
    return finish(ax, title, weight_title(fits), keys)


def cross_validation(result: Validation, *, ax: Axes | None = None) -> Figure:
    """The held-out loss of each setting, from `cross_validate` or `leave_one_out`.

    Where each value of a loss's parameter has a grid of strengths, it gets a curve of its own.
    """
    require(result, Validation, "the result of geo.cross_validate or geo.leave_one_out")
    ax, fits = panel(ax, 6.4, 4.8), result.path
    runs = _runs(fits)
    title, x, order = _settings(ax, fits, runs)
    keys: list[Any] = []
    for number, run in enumerate(runs):
        own, name = run[np.argsort(x[run])], style.short(fits.loss)
        name += f"({parameters(fits[run[0]].loss)})" * (len(runs) > 1)
        color = style.series(number) if runs[1:] else style.color(fits.loss)
        look: Any = {"color": color, "marker": ".", "label": f"{name}, ± one standard error"}
        mean, error = result.mean[own], result.standard_error[own]
        keys.append(ax.errorbar(x[own], mean, error, elinewidth=0.6, **look))
    keys += _choices(ax, result, x)
    ax.grid(axis="y", color="0.92")
    if len(runs) == 1:
        _count_nonzeros(ax, fits, x, order)
    return finish(ax, title, f"held-out {result.metric}", keys)


def weight_title(fits: Any) -> str:
    return "weight per standard deviation" if fits.recipe.standardize else "weight"


def _runs(fits: Fits) -> list[np.ndarray]:
    """The members with each value of the loss's parameters, unless that leaves any alone."""
    values = np.column_stack([p.reshape(len(fits), -1) for p in fits.loss.params] or [0 * fits.l1])
    runs = rows_by_id(np.unique(values, axis=0, return_inverse=True)[1])
    return runs if min(map(len, runs)) > 1 else [np.arange(len(fits))]


def _settings(ax: Axes, fits: Fits, runs: Any = (...,)) -> tuple[str, np.ndarray, np.ndarray]:
    """Choose the x-axis, and return its title, its values and their order.

    It is the first setting that tells the members of each run apart, or else their indices.
    """
    for name, x in fits.settings().items():
        if all(np.unique(x[run]).size == x[run].size for run in runs) and (x.size > 1 or x.any()):
            if np.all(x > 0):
                ax.set_xscale("log")
            elif np.all(x >= 0):
                ax.set_xscale("symlog", linthresh=x[x > 0].min(), linscale=0.4)
            title = f"{name} strength" if name in ("l1", "l2") else f"the loss's {name}"
            return title, x, np.argsort(x)
    ax.locator_params(axis="x", integer=True)
    return "place in the grid", np.arange(len(fits)), np.arange(len(fits))


def _choices(ax: Axes, result: Validation, x: np.ndarray) -> list[Artist]:
    chosen = {"best": (result.best_index, "--"), "one_se": (result.one_se_index, ":")}
    return [
        ax.axvline(
            x[at], color=style.INK, linestyle=dashes, linewidth=1, label=f"{name}: {x[at]:.3g}"
        )
        for name, (at, dashes) in chosen.items()
    ]


def _count_nonzeros(ax: Axes, fits: Fits, x: np.ndarray, order: np.ndarray) -> None:
    if fits.l1.any():
        marked = order[np.unique(np.linspace(0, x.size - 1, 8).round().astype(int))]
        top = ax.secondary_xaxis("top", (np.asarray, np.asarray))  # Its default cannot be pickled.
        top.set_xticks(x[marked], [f"{count:,}" for count in fits.nonzeros[marked]])
        top.set_xticks([], minor=True)
        top.set_xlabel("weights that are not 0")
