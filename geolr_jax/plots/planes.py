"""Planes among their points."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geolr_jax.geometry import Plane
from geolr_jax.plots import marks, sigmoids, views
from geolr_jax.plots.canvas import finish, key, panel, require
from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene
from geolr_jax.plots.windows import MOST_POINTS, Window
from geolr_jax.studies.bootstrap_result import Bootstrap

SKEWED = "The axes have different scales, so right angles look skewed."


def plane(
    fits: Any,
    X: Any,
    y: Any,
    *,
    distances: bool | None = None,
    shading: bool | None = None,
    limits: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """The points and the planes. With more than two columns this is `projection`.

    Args:
        fits: A fit or a `Plane`; or a list, a batch, or a dict of them by name.
        distances: Draw each row's distance to the first plane. By default, for one and few rows.
        shading: Show the first's probabilities, or its classes' regions. By default, if alone.
        limits: ((left, right), (bottom, top)). By default, all rows but those far out.
        offset: The rows' own, which counts toward who is right.
    """
    return draw(Scene.of(fits, X, y, offset=offset), distances, shading, limits, ax)


def projection(
    fits: Any,
    X: Any,
    y: Any,
    *,
    distances: bool | None = None,
    shading: bool | None = None,
    limits: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """`plane`, seen along the normal and the widest direction left. Products count as columns."""
    return draw(
        views.projected(Scene.of(fits, X, y, offset=offset)), distances, shading, limits, ax
    )


def fan(
    result: Bootstrap,
    X: Any,
    y: Any,
    *,
    count: int = 100,
    limits: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """The fit's plane, and behind it those of the first `count` resamples."""
    require(result, Bootstrap, "the result of geo.bootstrap")
    usable = result.fits[~result.fits.lacks_a_plane(result.fit)][:count]
    scene = Scene.of(result.fit, X, y).with_resamples(list(map(Plane, *usable.plane, strict=True)))
    return draw(scene, False, False, limits, ax)


def draw(
    scene: Scene,
    distances: bool | None = None,
    shading: bool | None = None,
    limits: Any = None,
    ax: Axes | None = None,
    most_points: int = MOST_POINTS,
) -> Figure:
    if scene.points.shape[1] == 1:
        return sigmoids.draw(scene, None, limits, ax)
    scene = views.flat(scene)
    first, alone = scene.models[0], len(scene.models) == 1
    # Where the normal runs along an axis, right angles look right at any scale.
    skewable = any(map(_is_slanted, scene.named))
    window = Window.on(scene, limits, to_scale=skewable or not first.is_straight)
    shading = alone if shading is None else shading
    width = 5 if shading and first.gives_probabilities and len(scene.classes) == 2 else 5.7
    ax = panel(ax, 6.4, 1.35 + width * min(window.shape, 1.2))
    rows, sampled = window.shown(scene, most_points)

    keys = marks.points(ax, scene, window, rows, cases=alone)
    if shading:
        marks.shading(ax, first, scene, window)
    if distances or (distances is None and alone and rows.size <= marks.FEW_ROWS):
        if first.is_straight and first.plane.w.any():
            marks.distances(ax, first, scene, rows[~window.beyond(scene.points[rows])])
        elif distances:
            raise ValueError("Distances are drawn only to a straight plane between two classes.")
    for model, wrong in zip(scene.named, scene.wrong, strict=True):
        keys += _plane(ax, model, scene, window, "" if alone else f": {scene.count(wrong)} wrong")
    for model in scene.resamples:
        marks.boundary(ax, model, window, **marks.RESAMPLE)
    keys += marks.resamples_key(scene)

    ax.set(xlim=window.limits[0], ylim=window.limits[1], aspect=window.aspect or "auto")
    notes = [scene.note, sampled, SKEWED * (skewable and window.aspect is None)]
    return finish(ax, scene.titles[0], scene.titles[1], keys, " ".join(filter(None, notes)))


def _plane(ax: Axes, model: Model, scene: Scene, window: Window, errors: str) -> list[Artist]:
    lines = marks.boundary(ax, model, window)
    if lines and model.is_straight:
        marks.normal(ax, model, scene, window, lines[0])
    absent = "" if lines else " (out of view)" if model.plane.w.any() else " (all weights are 0)"
    keys: list[Artist] = [key(f"{model.name}{errors}{absent}", **model.line)]
    return keys + ([marks.margins(ax, model, window)] if model.has_margin else [])


def _is_slanted(model: Model) -> bool:
    sizes = np.abs(model.plane.w)
    return model.is_straight and sizes.min() > 1e-12 * sizes.max()
