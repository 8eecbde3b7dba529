"""How sure each weight is."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
    fit, color = result.fit, style.color(result.fit.loss)
    estimate, lower, upper = ((v * fit.scale).ravel() for v in (fit.coef, *result.interval(level)))
    with np.errstate(all="ignore"):
        sureness = np.nan_to_num(np.abs(fit.coef / result.se).ravel(), posinf=1e300)
    terms = np.sort(np.argsort(-sureness, kind="stable")[:most])
    estimate, ends, lines = (
        estimate[terms],
        np.array([lower, upper])[:, terms],
        np.arange(terms.size),
    )

    ax = panel(ax, 6.4, 1.6 + 0.24 * terms.size)
    finite = np.concatenate([[0], estimate, ends[np.isfinite(ends)]])
    limits = padded(np.array([finite.min(), finite.max() if np.ptp(finite) else 1]), 0.08)
    edges = padded(limits, -0.015)
    ax.hlines(lines, *ends.clip(*edges), color=color, linewidth=1.6)
    for end, edge, arrow in zip(ends, edges, "<>", strict=True):
        ax.plot(np.where(np.isinf(end), edge, np.nan), lines, arrow, color=color)
    sure = (ends[0] > 0) | (ends[1] < 0)
    keys = []
    for shown, face, text in ((sure, color, "excludes 0"), (~sure, "white", "includes 0")):
        look = {"marker": "o", "markersize": 5, "color": color, "markerfacecolor": face}
        ax.plot(estimate[shown], lines[shown], linestyle="", **look)  # type: ignore[arg-type]
        keys += [key(f"{100 * (level or result.level):g}% interval {text}", **look)] * bool(
            shown.any()
        )
    ax.axvline(0, color=style.INK, linewidth=0.8, zorder=1)
    names = fit.terms
    ax.set_yticks(lines, [style.short(names[term]) for term in terms], **PLAIN)
    ax.set(xlim=limits, ylim=(terms.size - 0.4, -0.6))
    ax.grid(axis="y", color="0.94")
    ax.set_axisbelow(True)
    notes = [f"The {terms.size} surest of {fit.coef.size:,} weights."] * (
        terms.size < fit.coef.size
    )
    notes += ["An arrow is an infinite end."] * bool(np.isinf(ends).any())
    return finish(ax, weight_title(fit), "", keys, " ".join(notes))
