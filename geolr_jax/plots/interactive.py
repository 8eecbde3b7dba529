"""Pictures to move by hand: a threshold, the steps of training, an outlier."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from geolr_jax.fitting.fits import fit_many
from geolr_jax.fitting.results import Fit
from geolr_jax.fitting.training import Run
from geolr_jax.fitting.warning import FitWarning
from geolr_jax.geometry import Plane
from geolr_jax.inputs.checks import as_numbers, quoted
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.user_losses import as_losses
from geolr_jax.plots import sliders, style, views
from geolr_jax.plots.canvas import require
from geolr_jax.plots.curves import sound_steps
from geolr_jax.plots.margins import shared_out
from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene
from geolr_jax.plots.sliders import State
from geolr_jax.plots.windows import Window
from geolr_jax.trees import take

THRESHOLDS = np.arange(1, 20) / 20
SIDE = 60
STATES = 60
OUTLIER_EXAMPLE = (
    np.array([[1, 1, 1, 1, 1, -1, -1, -1, -1, -1, 52], [1, 2, 3, 4, -1, 1, 2, 3, -1, -2, 0]]).T,
    np.array(["positive"] * 5 + ["negative"] * 6),
)


def surface(fit: Fit, X: Any, y: Any, *, limits: Any = None) -> go.Figure:
    """The probability as a surface over the view of `plane`, the rows on it, and a threshold."""
    require(fit, Fit, "one fit")
    if fit.classes.size > 2:
        raise ValueError("A threshold needs two classes. For more, draw their regions with plane.")
    scene = views.flat(Scene.of(fit, X, y))
    model, window = scene.models[0], Window.on(scene, limits, to_scale=False)
    chance, (xs, ys, grid) = model.probabilities(scene.points)[:, 1], window.grid(SIDE)
    rows, note = window.shown(scene, sliders.MOST_POINTS, beyond=False)
    title = sliders.text_in_3d(f"P({scene.classes[1]})")
    sheet = {"type": "surface", "showscale": False, "hoverinfo": "skip"}
    hill = sheet | {"x": xs, "y": ys, "z": model.probabilities(grid)[:, 1].reshape(SIDE, SIDE)}
    hill |= {"colorscale": [style.series(0), "white", style.series(1)], "cmin": 0, "cmax": 1}
    spread = window.spread(scene.points[rows], scene.labels[rows])
    dots = sliders.classes(scene, np.column_stack([spread, chance[rows]]), rows, 5)

    def state(threshold: float, score: float) -> State:
        level = sheet | dict(zip("xy", window.limits.tolist(), strict=True))
        level |= {"z": [[threshold] * 2] * 2, "colorscale": ["gray"] * 2, "opacity": 0.25}
        cut = sliders.joined(window.boundary(model, score))
        line = sliders.coordinates(np.column_stack([cut, np.full(len(cut), threshold)]))
        line |= {"mode": "lines", "name": "boundary", "line": {"color": model.color, "width": 8}}
        called, positive = chance > threshold, scene.shares(1)
        counts = (
            f"false positives {scene.count(called * (1 - positive))}, "
            f"false negatives {scene.count(~called * positive)}, of {scene.total}"
        )
        return State(f"{threshold:g}", f"Above {threshold:g}: {counts}", [level, line])

    kept = float(f"{fit.threshold:.4g}")
    thresholds = np.union1d(THRESHOLDS, np.clip(kept, 1e-4, 0.9999))
    states = list(map(state, thresholds.tolist(), model.scores_at(thresholds), strict=True))
    own = int(np.abs(thresholds - kept).argmin())
    box = sliders.axes(scene, window, sliders.text_in_3d)
    box |= {"zaxis": {"title_text": title, "range": [-0.02, 1.02]}}
    box |= {"aspectratio": {"x": 1.3, "y": 1.3, "z": 0.8}, "camera": _camera(model, window)}
    layout = {"scene": box, "margin": {"l": 30, "r": 0, "t": 70}} | sliders.subtitle(scene, note)
    still = [hill | {"opacity": 0.55}, *dots]
    return sliders.with_slider(still, states, "threshold ", own, layout)


def _camera(model: Model, window: Window) -> dict[str, Any]:
    """Place the camera below the surface's rise and to one side, where its S shape shows."""
    rise = model.plane.w[:2] * window.size
    angle = np.arctan2(rise[1], rise[0]) + np.radians(230)
    eye = {"x": 2.3 * np.cos(angle), "y": 2.3 * np.sin(angle), "z": 0.8}
    return {"eye": eye, "center": {"z": -0.25}}


def moving_plane(run: Run, X: Any, y: Any, *, limits: Any = None) -> go.Figure:
    """The plane at each step of training, in the view of the run's best plane."""
    require(run, Run, "a run of geo.train")
    path = run.trajectory
    finite = np.flatnonzero(np.isfinite(path.objective[: sound_steps(run)]))
    shown = finite[np.unique(np.geomspace(1, finite.size, STATES).round().astype(int)) - 1]
    planes = list(map(Plane, *take(path.plane, shown), strict=True))
    scene = views.flat(Scene.of(run, X, y).with_resamples(planes))
    window = Window.on(scene, limits)
    rows, note = window.shown(scene, sliders.MOST_POINTS, beyond=False)
    states = [
        State(
            str(path.step[at]),
            f"Step {path.step[at]:,}: objective {path.objective[at]:.5g}, "
            f"accuracy {path.accuracy[at]:.3f}",
            [sliders.plane(model, scene, window, model.name)],
        )
        for at, model in zip(shown, scene.resamples, strict=True)
    ]
    best = scene.models[0].styled(color=style.FAINT, linestyle=":")
    still = sliders.classes(scene, window.spread(scene.points[rows], scene.labels[rows]), rows, 10)
    still.append(sliders.plane(best, scene, window, "the best plane"))
    return sliders.with_player(still, states, "step ", sliders.flat_layout(scene, window, note))


def moving_outlier(
    X: Any = None,
    y: Any = None,
    losses: Sequence[Any] = ("distance", "squashed", "log"),
    *,
    row: int = -1,
    to: Any = None,
    row_data: Any = None,
    **options: Any,
) -> go.Figure:
    """Each loss's plane, refitted as one row is dragged away. Takes the options of `fit`.

    Args:
        X, y: Two numeric columns, and labels. By default, the eleven points of the manual.
        row, to: The row starts amid its class, and ends at `to`: by default, where it is.
        row_data: Each loss gets those of its arrays that it takes.
    """
    if X is None:
        (X, y), options = OUTLIER_EXAMPLE, {"fit_intercept": False} | options
    data = Dataset.of(X, y, Options())
    if data.encoding.width != 2 or data.encoding.levels:
        raise ValueError("To drag a row, X must have two numeric columns.")
    if not -data.labels.size <= row < data.labels.size:
        raise ValueError(f"X has {data.labels.size} rows, so there is no row {row}.")
    points, names = data.features.values @ np.eye(2), data.features.names
    others = np.arange(len(points)) != row % len(points)
    start = np.median(points[data.labels == data.labels[row]], axis=0)
    if (end := points[row] if to is None else as_numbers(to, "to")).shape != (2,):
        raise ValueError(f"to must be a point, (x, y), not {quoted(to)}.")
    count = STATES // 2 + 1
    stack = np.repeat(points[None], count, axis=0)
    stack[:, row] = start + np.outer(np.linspace(0, 1, count) ** 2, end - start)
    # A first axis on each parameter keeps an array whole, as `fit` does.
    chosen = [loss.with_params(*(x[None] for x in loss.params)) for loss in as_losses(losses)]
    # The legend reports each fit's status.
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        batches = [
            fit_many(Features(stack, names), y, loss, row_data=own, **options)
            for loss, own in zip(chosen, shared_out(row_data, chosen), strict=True)
        ]
    scenes = [
        Scene.of([fits[at] for fits in batches], Features(stack[at], names), y)
        for at in range(count)
    ]
    last, window = scenes[-1], Window.on(scenes[-1], wide=True)

    def state(scene: Scene, statuses: np.ndarray) -> State:
        at = scene.points[row]
        where = style.place(at)
        outlier = sliders.coordinates(window.held(at)[None])
        outlier |= {"mode": "markers+text", "name": "the outlier", "textposition": "top left"}
        outlier |= {"text": f"{'far out, ' * bool(window.beyond(at))}at {where}"}
        outlier["marker"] = sliders.dot(scene, scene.labels[row], np.array([row]), 17) | {
            "line_width": 2
        }
        planes = []
        for model, wrong, status in zip(scene.models, scene.wrong, statuses, strict=True):
            name = f"{model.name}: {scene.count(wrong)} wrong"
            name += f" ({status})" * (status != "converged")
            planes.append(sliders.plane(model, scene, window, name))
        title = f"The outlier is at {where}. Arrows point to the positive side."
        return State(f"{np.linalg.norm(at - start):.3g}", title, [outlier, *planes])

    rows, note = window.shown(last, sliders.MOST_POINTS)
    rows = rows[others[rows]]
    still = sliders.classes(last, window.spread(points[rows], last.labels[rows]), rows, 11)
    layout = sliders.flat_layout(last, window, note)
    states = list(map(state, scenes, np.transpose([fits.status for fits in batches]), strict=True))
    return sliders.with_slider(still, states, "dragged by ", 0, layout | {"margin_r": 240})
