"""Confidence intervals of the weights."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.fitting.results import Fit
from geolr_jax.inference.estimates import has_baseline
from geolr_jax.inference.intervals import Interval
from geolr_jax.inference.results import Inference
from geolr_jax.plots import style
from geolr_jax.plots.canvas import PLAIN, finish, key, panel, require
from geolr_jax.plots.grids import weight_title
from geolr_jax.plots.scenes import padded
from geolr_jax.studies.bootstrap_result import Bootstrap


def bootstrap(
    result: Bootstrap, *, level: float | None = None, most: int = 30, ax: Axes | None = None
) -> Figure:
    """Each weight with its percentile interval. Of more than `most`, those that are surest."""
    require(result, Bootstrap, "the result of geo.bootstrap")
    ends = result.interval(level)
    return _draw(result.fit, result.fit.coef, result.se, ends, level or result.level, most, ax)


def inference(
    result: Inference, *, level: float | None = None, most: int = 30, ax: Axes | None = None
) -> Figure:
    """Each weight with its interval from `geo.infer`. Of more than `most`, the surest."""
    require(result, Inference, "the result of geo.infer")
    if np.isnan(result.se).all():
        raise ValueError(next(iter(result.reasons.values())))
    ends = result.interval(level)
    return _draw(result.fit, result.coef, result.se, ends, level or result.level, most, ax)


def _draw(
    fit: Fit, coef: np.ndarray, se: np.ndarray, interval: Interval, level: float, most: int, ax: Any
) -> Figure:
    color = style.color(fit.loss)
    estimate, lower, upper = ((v * fit.scale).ravel() for v in (coef, *interval))
    with np.errstate(all="ignore"):
        sureness = np.nan_to_num(np.abs(coef / se).ravel(), posinf=1e300)
    ranked = np.argsort(-sureness, kind="stable")
    if has_baseline(fit):
        ranked = ranked[ranked >= coef.shape[-1]]
    terms = np.sort(ranked[:most])
    estimate, ends = estimate[terms], np.array([lower, upper])[:, terms]
    lines = np.arange(terms.size)

    ax = panel(ax, 6.4, 1.6 + 0.24 * terms.size)
    finite = np.concatenate([[0], estimate[np.isfinite(estimate)], ends[np.isfinite(ends)]])
    limits = padded(np.array([finite.min(), finite.max() if np.ptp(finite) else 1]), 0.08)
    edges = padded(limits, -0.015)
    ax.hlines(lines, *ends.clip(*edges), color=color, linewidth=1.6)
    for end, edge, arrow in zip(ends, edges, "<>", strict=True):
        ax.plot(np.where(np.isinf(end), edge, np.nan), lines, arrow, color=color)
    sure = (ends[0] > 0) | (ends[1] < 0)
    unsure = (ends[0] <= 0) & (ends[1] >= 0)
    keys = []
    for shown, face, text in ((sure, color, "excludes 0"), (unsure, "white", "includes 0")):
        look = {"marker": "o", "markersize": 5, "color": color, "markerfacecolor": face}
        ax.plot(estimate[shown], lines[shown], linestyle="", **look)
        keys += [key(f"{100 * level:g}% interval {text}", **look)] * bool(shown.any())
    ax.axvline(0, color=style.INK, linewidth=0.8, zorder=1)
    names = fit.terms
    ax.set_yticks(lines, [style.short(names[term]) for term in terms], **PLAIN)
    ax.set(xlim=limits, ylim=(terms.size - 0.4, -0.6))
    ax.grid(axis="y", color="0.94")
    ax.set_axisbelow(True)
    notes = [f"The {terms.size} surest of {ranked.size:,} weights."] * (terms.size < ranked.size)
    notes += ["An empty line has no interval."] * bool(np.isnan(ends).any())
    notes += ["An arrow is an infinite end."] * bool(np.isinf(ends).any())
    return finish(ax, weight_title(fit), "", keys, " ".join(notes))
