"""Losses against the margin."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.inputs.checks import as_numbers, quoted
from geolr_jax.inputs.user_losses import (
    as_losses,
    keywords_taken,
    parameters,
    require_arguments,
    require_taken,
)
from geolr_jax.losses import Loss, MarginLoss, forward
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.plots import style
from geolr_jax.plots.canvas import as_limits, finish, panel, require
from geolr_jax.problems.derivatives import losses_and_slopes
from geolr_jax.problems.row_data import RowData
from geolr_jax.problems.rows import Rows
from geolr_jax.programs import keyed_loss
from geolr_jax.trees import as_batch


def losses(
    losses: Any = ("distance", "squashed", "log"),
    *,
    limits: Any = (-3, 3),
    pull: bool = False,
    row_data: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each loss against the margin, beside the count of errors that it stands in for.

    A loss of all scores is drawn for two classes, with a curve for each if they differ.

    Args:
        losses: One, a list, or a dict by name.
        pull: Draw minus the slope instead: how hard a row at that margin pulls on the plane.
        row_data: One row's values, by name. Each loss gets those that it takes.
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
    margins, rows = np.linspace(limits[0], limits[1], 601), shared_out(row_data, chosen)
    curves: list[tuple[str, str, np.ndarray]] = []
    for name, loss, row in zip(names, chosen, rows, strict=True):
        values, slopes = at_margins(loss, margins, row)
        negative, positive = -slopes if pull else values
        if np.allclose(negative, positive, rtol=1e-9, atol=1e-12, equal_nan=True):
            sides = {name: positive}
        else:
            sides = {f"{name}, positive rows": positive, f"{name}, negative rows": negative}
        curves += [(label, style.color(loss), curve) for label, curve in sides.items()]
    labels, colors, values = zip(*curves, strict=True)

    ax = panel(ax)
    ax.axvspan(limits[0], 0, color="0.95", zorder=0)
    ax.axhline(0, color=style.FAINT, linewidth=0.6, zorder=1)
    keys = [
        ax.plot(margins, curve, label=name, **look)[0]
        for name, curve, look in zip(labels, values, style.lines(colors), strict=True)
    ]
    if not pull:
        steps = [limits[0], 0, 0, limits[1]], [1, 1, 0, 0]
        keys += ax.plot(*steps, color=style.INK, linewidth=1, linestyle=":", label="0-1 loss")
    # A steep loss leaves the frame, so that the others keep their shape.
    heights = np.ma.masked_invalid(values).max(axis=1).filled(1)
    ax.set(
        xlim=limits, ylim=(None, min(ax.get_ylim()[1], 1.5 * max(np.ptp(limits) / 2, min(heights))))
    )
    x = "margin (a row is wrong where it is negative)"
    notes = ["For two classes."] * any(not isinstance(loss, MarginLoss) for loss in chosen)
    for name, value in (row_data or {}).items():
        notes.append(f"At {style.short(name)} = {style.short(value)}.")
    return finish(ax, x, "pull on the plane" if pull else "loss", keys, " ".join(notes))


def shared_out(row_data: Any, losses: list[Loss]) -> list[dict[str, Any]]:
    """For each loss, the row data that it takes. Refuse any that none takes."""
    row_data = {} if row_data is None else row_data
    require(row_data, Mapping, "a dict as row_data")
    require_taken(row_data, losses)
    return [{name: row_data[name] for name in keywords_taken(loss, row_data)} for loss in losses]


def at_margins(
    loss: Loss, margins: np.ndarray, row_data: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The loss and its slope along the margin, for a negative row and for a positive one."""
    if loss.fn is forward.fn and list(map(np.shape, loss.params)) != [(2, 2)]:
        raise ValueError(
            "The loss 'forward' has a curve against the margin only for two classes. Pass "
            "geo.losses.forward.with_params(T), with a 2 × 2 matrix T."
        )
    require_arguments(loss, list(row_data))
    row = {name: as_numbers(value, "row_data") for name, value in row_data.items()}
    labels, signs = np.arange(2).repeat(margins.size), np.array([[-1], [1]])
    repeated = {name: np.broadcast_to(x, (labels.size, *x.shape)) for name, x in row.items()}
    rows = Rows(None, labels, np.ones(labels.size), row_data=RowData.of(repeated))
    try:
        with on_float64_device():
            given = keyed_loss(loss, row=row), rows, (signs * margins).ravel()
            values, slopes = np.reshape(losses_and_slopes(*as_batch(given)), (2, 2, margins.size))
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"To be drawn against the margin, the loss {quoted(str(loss))} must give one number "
            "for one row of two classes: no grid of parameters, and only one row's row_data."
        ) from error
    return values, signs * slopes
