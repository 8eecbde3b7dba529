"""How far each class lies from the plane."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from geolr_jax.fitting.results import Fit
from geolr_jax.geometry import Plane
from geolr_jax.plots import style
from geolr_jax.plots.canvas import finish, key, panel, percent, require
from geolr_jax.plots.scenes import Scene


def distances(
    fit: Fit | Plane,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """A histogram of signed distance for each class.

    With more than two, it is the distance to the edge of the class's own region: positive inside.
    A row with a soft label counts toward each class by its share.
    """
    require(fit, (Fit, Plane), "one fit or plane")
    scene, ax = Scene.of(fit, X, y, sample_weight, offset), panel(ax)
    members = [np.flatnonzero(scene.shares(label)) for label in range(len(scene.classes))]
    rows = np.concatenate(members)
    labels = np.arange(len(members)).repeat([each.size for each in members])
    model, values = scene.models[0], _distances(scene, rows, labels)
    low, high = replace(scene, labels=labels).extent(values[:, None])[0]
    low, high = min(low, 0), max(high, 0)
    width = (high - low) / np.clip(4 * scene.labels.size ** (1 / 3), 8, 80)
    # One edge lies at 0.
    edges = width * np.arange(np.floor(low / width), np.ceil(high / width) + 1)

    keys: list[Artist] = []
    for label, name in enumerate(scene.classes):
        if (own := labels == label).any():
            weight, color = (scene.weight * scene.shares(label))[rows[own]], style.series(label)
            weight = weight / weight.sum()
            shares = np.histogram(values[own].clip(low, high), edges, weights=weight)[0]
            text = f"{name}: {weight @ (scene.predictions[0][rows[own]] != label):.1%} wrong"
            look: dict[str, Any] = {"facecolor": to_rgba(color, 0.35), "edgecolor": color}
            keys.append(ax.stairs(shares, edges, fill=True, linewidth=1.2, label=text, **look))
    ax.axvline(0, **model.line)
    ax.yaxis.set_major_formatter(percent)
    far = np.unique(rows[(values < low) | (values > high)]).size
    what = "from the plane" if len(scene.classes) == 2 else "into the class's own region"
    return finish(
        ax,
        f"signed distance {what}{scene.units}",
        "share of the class",
        [*keys, key(model.name, **model.line)],
        f"The end bins include {far:,} farther out. " * bool(far) + scene.note * (offset is None),
    )


def _distances(scene: Scene, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The distance of each of these rows, taken as a member of the class beside it."""
    model = scene.models[0]
    scores, normals = model.scores(scene.points) + scene.offset, model.plane.w * scene.scale
    if not (normals.any() and np.isfinite(model.plane.b).all()):
        raise ValueError("The fit has no plane to measure from: it lacks a class, or any weight.")
    if scores.ndim == 1:
        return scores[rows] / np.linalg.norm(normals)
    values = np.empty(rows.size)
    for label, normal in enumerate(normals):
        own, lengths = labels == label, np.linalg.norm(normals - normal, axis=1)
        leads = scores[rows[own], label, None] - scores[rows[own]]
        values[own] = np.min(leads[:, lengths > 0] / lengths[lengths > 0], axis=1)
    return values
