"""Training curves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.fitting.training import Run
from geolr_jax.inputs.checks import quoted, suggestion
from geolr_jax.plots import style
from geolr_jax.plots.canvas import finish, key, panel, panels, require
from geolr_jax.plots.models import by_name, lines_of, with_status
from geolr_jax.studies.sweeps import Sweep

TITLES = {
    "objective": "objective",
    "accuracy": "accuracy",
    "gap": "relative gap to the optimum",
    "norm": "length of the normal",
}
HELD_OUT = {"objective": "validation_loss", "accuracy": "validation_accuracy"}
SMALLEST_GAP = 1e-12  # A smaller gap is only rounding error.


def training(
    runs: Any, *, show: str | Sequence[str] = ("objective", "accuracy"), ax: Any = None
) -> Figure:
    """Curves over the steps of `train`. Those of held-out rows are thin.

    Args:
        runs: One, a list, or a dict of them by name.
        show: A panel for each of "objective", "accuracy", "gap" and "norm".
        ax: Axes for each panel. Fewer get the first panels.
    """
    named = by_name(runs, Run, "runs of geo.train")
    show = [show] if isinstance(show, str) else show
    for name in show:
        if name not in TITLES:
            raise ValueError(f"There is no curve {quoted(name)}. {suggestion(str(name), TITLES)}")
    for each, curve in zip(panels(ax, len(show), 5, 4.2), show, strict=False):
        keys: list[Artist] = []
        for (name, run), look in zip(named.items(), lines_of(named), strict=True):
            step, name = run.trajectory.step[: sound_steps(run) + 1], with_status(name, run)
            keys += each.plot(step, _curve(run, curve, step.size), label=name, **look)
            if (held_out := getattr(run.trajectory, HELD_OUT.get(curve, ""), None)) is not None:
                keys += each.plot(
                    step, held_out[: step.size], label=f"{name}, held out", **_thin(look)
                )
        _over_steps(each, curve == "gap")
        figure = finish(each, "step", TITLES[curve], keys)
    return figure


def sweep(result: Sweep, *, ax: Axes | None = None) -> Figure:
    """How each optimiser nears the optimum at its best learning rate, and faintly at the others.

    A curve is the median over seeds of the best plane so far.
    """
    require(result, Sweep, "the result of geo.sweep")
    ax, step = panel(ax, 6.4, 5), result.curves.step
    best_so_far = np.fmin.accumulate(result.curves.objective, axis=-1)
    gaps = np.median(_gap(best_so_far, (result.fits.objective - result.gap)[..., None]), axis=2)
    keys: list[Artist] = []
    for index, (name, curves) in enumerate(zip(result.optimizers, gaps, strict=True)):
        best, color = result.best_rates[index], style.series(index + 1)
        ax.plot(step, curves.T, color=color, linewidth=0.6, alpha=min(0.3, 2 / len(curves)))
        ignores_rate = len(curves) > 1 and np.all(curves == curves[0])
        label = style.short(name) + f" at {result.learning_rates[best]:.3g}" * (not ignores_rate)
        keys += ax.plot(step, curves[best], color=color, linewidth=2, label=label, zorder=3)
    _over_steps(ax, logarithmic=True)
    if result.learning_rates.size > 1:
        keys.append(key("other learning rates", color=style.FAINT, linewidth=0.8))
    return finish(ax, "step", TITLES["gap"], keys)


def sound_steps(run: Run) -> int:
    """Count the steps before a run diverges for good. Later ones would dwarf the rest."""
    objective = run.trajectory.objective
    return 1 + int(
        np.flatnonzero(objective <= objective[0] + 10 * abs(objective[0])).max(initial=0)
    )


def _curve(run: Run, name: str, steps: int) -> np.ndarray:
    trajectory = replace(run.trajectory.of_run(slice(steps)), step=run.trajectory.step[:steps])
    if name == "gap":
        return _gap(trajectory.objective, run.objective - run.gap)
    if name == "norm":
        return np.linalg.norm((trajectory.coef * run.scale).reshape(len(trajectory), -1), axis=1)
    return getattr(trajectory, name)


def _gap(objective: np.ndarray, optimum: Any) -> np.ndarray:
    return ((objective - optimum) / np.where(optimum == 0, 1, np.abs(optimum))).clip(SMALLEST_GAP)


def _thin(look: dict[str, Any]) -> dict[str, Any]:
    return look | {"linewidth": 0.8, "alpha": 0.8}


def _over_steps(ax: Axes, logarithmic: bool) -> None:
    """Scale the step axis to give the most room to the first steps, where most happens."""
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlim=(0, None), yscale="log" if logarithmic else "linear")
    ax.grid(color="0.92")
