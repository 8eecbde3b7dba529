"""Plotly figures with a slider. Every state is in the figure, so none needs a server."""

from html import escape
from textwrap import wrap
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from matplotlib.colors import to_hex

from geolr_jax.plots import style
from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene
from geolr_jax.plots.windows import Window

SYMBOLS = ("square", "circle", "diamond", "cross", "x")  # These symbols also exist in 3-D plots.
DASHES = dict(zip(style.DASHES, ("solid", "dash", "dot", "dashdot"), strict=True))
MOST_POINTS = 1500

type Trace = dict[str, Any]


class State(NamedTuple):
    label: str
    title: str
    traces: list[Trace]  # The same kinds, with the same keys, in every state.


def text(words: str) -> str:
    """Escape text, in which Plotly would read tags, TeX between dollars, and % templates."""
    return escape(words, quote=False).replace("$", "&#36;").replace("%", "&#37;")


def text_in_3d(words: str) -> str:
    """Break each tag with an invisible space, as in 3-D Plotly reads tags but no entities."""
    return "<br>".join(wrap(words.replace("<", "<\u200b"), 30))


def with_slider(
    still: list[Trace], states: list[State], prefix: str, first: int, layout: dict[str, Any]
) -> go.Figure:
    moving = list(range(len(still), len(still) + len(states[0].traces)))
    figure = go.Figure([*still, *states[first].traces], layout)
    steps = [
        {"method": "update", "args": [_changes(states, state), {"title.text": state.title}, moving]}
        | {"label": state.label}
        for state in states
    ]
    return figure.update_layout(
        template="simple_white",
        title={"text": states[first].title, "font_size": 15},
        sliders=[{"steps": steps, "active": first, "currentvalue_prefix": prefix, "pad_t": 50}],
        height=700,
        margin_b=130,
        uirevision="kept",  # A new state leaves the reader's zoom and camera as they are.
    )


def with_player(
    still: list[Trace], states: list[State], prefix: str, layout: dict[str, Any]
) -> go.Figure:
    """Build the slider's states as animation frames, which a button plays."""
    figure = with_slider(still, states, prefix, 0, layout)
    moving = list(range(len(still), len(figure.data)))
    figure.frames = [
        {"name": s.label, "data": s.traces, "traces": moving, "layout": {"title_text": s.title}}
        for s in states
    ]

    def go_to(frames: Any, milliseconds: int) -> dict[str, Any]:
        how = {"frame": {"duration": milliseconds}, "transition": {"duration": 0}}
        return {"method": "animate", "args": [frames, how | {"mode": "immediate"}]}

    steps = [{"label": state.label} | go_to([state.label], 0) for state in states]
    figure.layout.sliders[0].steps = steps
    figure.layout.sliders[0].update(x=0.17, len=0.83)
    buttons = [{"label": "Play"} | go_to(None, 120), {"label": "Pause"} | go_to([None], 0)]
    place = {"x": 0, "y": 0, "xanchor": "left", "yanchor": "top", "pad_t": 70, "direction": "left"}
    return figure.update_layout(updatemenus=[{"type": "buttons", "buttons": buttons} | place])


def _changes(states: list[State], state: State) -> dict[str, list[Any]]:
    keys = {key for trace in states[0].traces for key in trace} & {"x", "y", "z", "name", "text"}
    return {key: [trace.get(key) for trace in state.traces] for key in sorted(keys)}


def coordinates(points: np.ndarray) -> Trace:
    """A row of NaN is a gap in a line."""
    lists = np.where(np.isfinite(points), points, None).T.tolist()  # type: ignore[call-overload]
    return {"type": "scatter3d" if len(lists) == 3 else "scatter"} | dict(
        zip("xyz", lists, strict=False)
    )


def dot(scene: Scene, label: int, rows: np.ndarray, size: float) -> dict[str, Any]:
    """The marker of these rows. Plotly has no pies, so soft labels mix the classes' colours."""
    color = style.series(label) if scene.targets is None else list(map(to_hex, scene.colors(rows)))
    return {"color": color, "symbol": SYMBOLS[label % len(SYMBOLS)], "size": size, "line_width": 0}


def classes(scene: Scene, points: np.ndarray, rows: np.ndarray, size: float) -> list[Trace]:
    """A trace for each class, of these rows, which lie at these points."""
    size *= 1 if rows.size < 200 else 0.6
    prefix = "" if scene.targets is None else "likeliest: "
    return [
        coordinates(points[own := scene.labels[rows] == label])
        | {"mode": "markers", "name": prefix + text(name)}
        | {"marker": dot(scene, label, rows[own], size)}
        | {"text": [_described(scene, row) for row in rows[own]]}
        for label, name in enumerate(scene.classes)
    ]


def _described(scene: Scene, row: int) -> str:
    if scene.targets is None:
        return f"row {row}"
    shares = zip(scene.classes, scene.targets[:, row], strict=True)
    return f"row {row}" + "".join(f"<br>{text(name)}: {x:.3g}" for name, x in shares if x)


def joined(lines: list[Any]) -> np.ndarray:
    return np.vstack([np.zeros((0, 2)), *(np.vstack([line, [np.nan] * 2]) for line in lines)])


def plane(model: Model, scene: Scene, window: Window, name: str) -> Trace:
    """Trace a boundary, with an arrow along its normal if it is straight."""
    lines = window.boundary(model)
    if lines and model.is_straight:
        start, tip = window.arrow(model, scene, lines[0])
        way = (tip - start) / window.size
        barbs = tip - window.size * (0.25 * way + np.outer([0.12, -0.12], way[::-1] * [1, -1]))
        lines += [np.array([start, tip]), np.array([barbs[0], tip, barbs[1]])]
    look = {"color": model.color, "dash": DASHES[model.line["linestyle"]], "width": 3}
    return coordinates(joined(lines)) | {"mode": "lines", "name": text(name), "line": look}


def axes(scene: Scene, window: Window, as_text: Any = text) -> dict[str, Any]:
    x, y = (
        {"title_text": as_text(title), "range": ends.tolist()}
        for title, ends in zip(scene.titles, window.limits, strict=True)
    )
    return {"xaxis": x, "yaxis": y}


def flat_layout(scene: Scene, window: Window, note: str) -> dict[str, Any]:
    layout = axes(scene, window)
    if window.aspect:
        layout["xaxis"] |= {"constrain": "domain"}
        layout["yaxis"] |= {"constrain": "domain", "scaleanchor": "x", "scaleratio": window.aspect}
    return layout | subtitle(scene, note)


def subtitle(scene: Scene, note: str) -> dict[str, Any]:
    notes = [
        scene.note,
        note,
        "Colours are mixed by each row's shares." * (scene.targets is not None),
    ]
    return {"title_subtitle_text": " ".join(filter(None, notes)) or None}
