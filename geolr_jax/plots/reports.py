"""An ablation as one HTML page, which has no script and loads nothing."""

import json
import warnings
from base64 import b64encode
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from geolr_jax.files import write_atomically
from geolr_jax.inference.metrics import METRICS
from geolr_jax.inputs.tabular import printable
from geolr_jax.inputs.user_losses import as_loss
from geolr_jax.losses import BUILT_IN, Loss, MarginLoss
from geolr_jax.plots import ablations, margins, planes, style
from geolr_jax.plots.canvas import PLAIN, picture, rendered, require
from geolr_jax.plots.scenes import Scene
from geolr_jax.studies.ablation import printing
from geolr_jax.studies.ablation.conditions import CLEAN, Condition
from geolr_jax.studies.ablation.result import Ablation

MOST_POINTS = 1000
MOST_LISTED = 200  # This caps the listed values of a setting, such as the features' names.
PAGES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Image(NamedTuple):
    description: str
    data: str

    @classmethod
    def of(cls, figure: Figure, description: str) -> Image:
        """An SVG whose words are set by the browser, which has fonts for every script."""
        with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            drawn = rendered(figure, "svg", dpi=130, metadata={"Date": None, "Creator": None})
        return cls(description, b64encode(drawn).decode())


def report(
    result: Ablation, X: Any = None, y: Any = None, *, out: str | PathLike[str] | None = None
) -> str:
    """The finding, the tables, the pictures and the settings.

    Args:
        X, y: The ablation's rows. With them, the page also shows each loss's plane among about
            1,000 of them. A loaded result has no planes.
        out: A file to write the page to.
    """
    require(result, Ablation, "the result of geo.ablate")
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y, or neither.")
    if X is not None and not result.fits:
        raise ValueError("A loaded ablation has no planes to draw. Leave out X and y.")
    settings = result.settings
    losses, reasons = _with_curves(result)
    page = PAGES.get_template("report.html").render(
        result=result,
        printable=printable,
        metric=METRICS[settings["metric"]].title,
        scores=Image.of(ablations.ablation(result), "Held-out scores of each loss and penalty"),
        tables={
            each: printing.columns(result.rows, result.settings, each) for each in result.conditions
        },
        colors={name: style.color(name) for name in settings["losses"]},
        notes=printing.footer(
            result.rows, result.settings, by_condition=len(result.conditions) <= 2
        ),
        planes={} if X is None else _planes(result, X, y),
        curves=losses and Image.of(margins.losses(losses), "Each loss against the margin"),
        no_curves=reasons,
        settings={name: _shown(value) for name, value in settings.items() if name != "command"},
    )
    if out is not None:
        write_atomically(Path(out), page.encode())
    return page


def _with_curves(result: Ablation) -> tuple[dict[str, Loss], dict[str, str]]:
    """The losses that can be drawn against the margin, and for each other one the reason."""
    fits = {name: fit for (name, *_), fit in result.fits.items()}
    losses, reasons = {}, {}
    for name, saved in result.settings["losses"].items():
        fit = fits.get(name)
        loss = BUILT_IN.get(name) if fit is None else fit.loss
        if loss is None:
            reasons[name] = "the result has no fit of it, and a file holds no code"
        elif fit is not None and fit.recipe.row_data:
            reasons[name] = "it takes row data, so each row has its own"
        elif len(result.settings["classes"]) > 2 and not isinstance(loss, MarginLoss):
            reasons[name] = "it depends on every class's score, and not on one margin"
        else:
            try:
                loss = as_loss(loss.with_params(*saved["params"])) if fit is None else loss
                margins.at_margins(loss, np.zeros(1), {})
                losses[name] = loss
            except KeyError, TypeError, ValueError:
                reasons[name] = "its parameters give no single one"
    return losses, reasons


def _planes(result: Ablation, X: Any, y: Any) -> dict[str, list[Image]]:
    """For each kind of corruption at its highest level, a picture of each loss."""
    drawn = {Condition(*key[2:]) for key in result.fits}
    worst = {each.corruption: each for each in result.conditions[1:] if each in drawn}
    return {
        str(condition): [
            _turn(result, cell, condition, X, y)
            for cell in _best_cells(result)
            if (*cell, *condition) in result.fits
        ]
        for condition in worst.values() or [CLEAN]
    }


def _best_cells(result: Ablation) -> list[tuple[str, str]]:
    """Each loss, with the penalty that does best on clean rows."""
    name = result.settings["metric"]

    def cost(row: dict[str, Any]) -> Any:
        return 0 if row[name] is None else METRICS[name].as_cost(row[name])

    rows = sorted((row for row in result.rows if Condition.of(row) == CLEAN), key=cost)
    best = {row["loss"]: row["penalty"] for row in reversed(rows)}
    return [(loss, best[loss]) for loss in result.settings["losses"] if loss in best]


def _turn(result: Ablation, cell: tuple[str, str], condition: Condition, X: Any, y: Any) -> Image:
    names = {
        each: f"the {'clean' if each == CLEAN else 'corrupted'} fit" for each in (CLEAN, condition)
    }
    scene = Scene.of({name: result.fits[(*cell, *each)] for each, name in names.items()}, X, y)
    scene = replace(scene, models=[m.styled(color=style.color(cell[0])) for m in scene.models])
    ax = picture(4.6, 5.2).subplots()
    ax.set_title(title := ablations.label(*cell), **PLAIN)
    figure = planes.draw(scene, False, False, None, ax, MOST_POINTS)
    return Image.of(figure, f"The planes of {title} among the rows")


def _shown(value: Any) -> str:
    if isinstance(value, list) and len(value) > MOST_LISTED:
        return f"{_shown(value[:MOST_LISTED])} and {len(value) - MOST_LISTED:,} more"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
