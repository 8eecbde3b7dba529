"""One or two directions through a fit's weights, along which its objective can be drawn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.results import Fit
from geolr_jax.geometry import Plane
from geolr_jax.inputs.columns import position
from geolr_jax.plots import style
from geolr_jax.plots.scenes import padded


class Slice(NamedTuple):
    titles: list[str]
    planes: Callable[[np.ndarray], Plane]  # This maps coordinates of shape (count, axes) to planes.
    # This maps planes to the nearest coordinates in the slice.
    places: Callable[[Plane], np.ndarray]
    limits: np.ndarray  # (axes, 2)
    note: str = ""


def chosen(fit: Fit, tracks: list[Plane], X: Any, weights: Sequence[Any] | None) -> Slice:
    """Choose the slice to draw. It covers a fit with at most two degrees of freedom in full."""
    mean = np.asarray(X.mean(axis=0, dtype=float)).ravel()
    spread = _spread(X, mean) if fit.recipe.fit_intercept else _spread(X, 0 * mean)
    names, planes = fit.terms + fit.intercept_terms, np.size(fit.intercept)
    moves = fit.recipe.fit_intercept and not fit.loss.linear
    _, lower, upper = (
        np.append(side, [end] * planes)
        for side, end in zip(fit.recipe.restrictions, (0, -np.inf, np.inf), strict=True)
    )
    free = np.append(np.tile(~fit._constant, planes), [moves] * planes) & (lower < upper)
    free = np.flatnonzero(free)
    if not free.size:
        raise ValueError("The fit has no weight that can move.")
    visited = np.vstack([_flat(fit.plane), *(_flat(track, fit) for track in tracks)])
    visited = visited[np.isfinite(visited).all(axis=1)]
    sizes = np.append(np.tile(np.where(spread > 0, spread, 1), planes), np.ones(planes))

    if weights is not None:
        weights = [weights] if np.isscalar(weights) else weights
        axes = list(dict.fromkeys(position(name, names, len(names), "weights") for name in weights))
        if not (1 <= len(axes) <= 2 and np.isin(axes, free).all()):
            raise ValueError(f"weights must name one or two that the fit can move, not {weights}.")
    elif fit.loss.unit_normal and fit.coef.shape == (2,):
        return _by_angle(fit, _plane(visited, fit), mean, spread, moves)
    elif free.size > 2 and len(visited) > 2 and np.isinf(np.append(lower, upper)).all():
        return _along_track(fit, visited, sizes, mean * moves)
    else:
        importance = np.abs(visited[0] * sizes) * (np.arange(sizes.size) < fit.coef.size)
        axes = sorted(free[np.argsort(-importance[free], kind="stable")[:2]])
    titles = [f"{'weight of ' * int(i < fit.coef.size)}{style.short(names[i])}" for i in axes]
    ends = np.array([[min(0, *column), max(0, *column)] for column in visited[:, axes].T])
    ends = padded(ends + np.outer(1 / sizes[axes], [-0.5, 0.5]), 0.4)
    ends = ends.clip(lower[axes, None], upper[axes, None])

    def planes_at(places: np.ndarray) -> Plane:
        flat = np.tile(visited[0], (len(places), 1))
        flat[:, axes] = places
        return _plane(flat, fit)

    note = "All other weights are held at the fit's." * (free.size > len(axes))
    return Slice(titles, planes_at, lambda plane: _flat(plane, fit)[:, axes], ends, note)


def _by_angle(fit: Fit, visited: Plane, mean: np.ndarray, spread: np.ndarray, moves: bool) -> Slice:
    """Parametrise a 2-D plane by the angle of its unit normal and its distance from the mean."""

    def planes(places: np.ndarray) -> Plane:
        angle = np.radians(places[:, 0])
        w = np.column_stack([np.cos(angle), np.sin(angle)]) / fit.scale
        return Plane(w, places[:, 1] - w @ mean if moves else 0 * angle)

    def places(plane: Plane) -> np.ndarray:
        w, b = np.atleast_2d(plane.w), np.atleast_1d(plane.b)
        angle = np.degrees(np.arctan2(*(w * fit.scale).T[::-1]))
        angle = own + (angle - own + 180) % 360 - 180
        return np.column_stack([angle, w @ mean + b])[:, : 1 + moves]

    own = np.degrees(np.arctan2(*(fit.coef * fit.scale)[::-1]))
    reach = max(2 * np.max(spread / fit.scale), 1.15 * np.abs(visited.w @ mean + visited.b).max())
    first, second = map(style.short, fit.terms)
    titles = [
        f"angle of the normal (0° is {first}, 90° is {second})",
        "signed distance of the mean",
    ]
    limits = np.array([[own - 180, own + 180], [-reach, reach]])
    return Slice(titles[: 1 + moves], planes, places, limits[: 1 + moves])


def _along_track(fit: Fit, visited: np.ndarray, sizes: np.ndarray, mean: np.ndarray) -> Slice:
    """The two directions, on standardised columns, in which the tracks stray most from the fit."""

    def standardized(flat: np.ndarray) -> np.ndarray:
        w, b = _plane(flat - visited[0], fit)
        return _flat(Plane(w, b + w @ mean), fit) * sizes

    _, strength, directions = np.linalg.svd(standardized(visited), full_matrices=False)
    directions = directions[:2]

    def planes(places: np.ndarray) -> Plane:
        w, at_mean = _plane(places @ directions / sizes, fit)
        return Plane(fit.coef + w, fit.intercept + at_mean - w @ mean)

    def places(plane: Plane) -> np.ndarray:
        return standardized(_flat(plane, fit)) @ directions.T

    seen = standardized(visited) @ directions.T
    reach = 0.25 * np.ptp(seen, axis=0).max() or 1.0
    limits = np.column_stack([seen.min(axis=0) - reach, seen.max(axis=0) + reach])
    share = np.sum(strength[:2] ** 2) / np.sum(strength**2) if strength.any() else 1
    titles = [f"the track's {rank} direction, from the fit" for rank in ("main", "second")]
    return Slice(titles, planes, places, limits, f"This slice holds {share:.1%} of the track.")


def _spread(X: Any, center: np.ndarray) -> np.ndarray:
    some = X[:: max(1, X.shape[0] // 5000)].astype(float)
    if isinstance(some, np.ndarray):
        return np.sqrt(np.mean((some - center) ** 2, axis=0))
    return np.sqrt(np.abs((some**2).mean(axis=0) - 2 * center * some.mean(axis=0) + center**2))


def _flat(plane: Plane, like: Fit | None = None) -> np.ndarray:
    """For each plane, a row of its weights and then its intercepts."""
    w, b = like.plane if like else plane
    return np.hstack([np.reshape(plane.w, (-1, np.size(w))), np.reshape(plane.b, (-1, np.size(b)))])


def _plane(flat: np.ndarray, like: Fit) -> Plane:
    w, b = np.split(flat, [like.coef.size], axis=1)
    return Plane(w.reshape(-1, *like.coef.shape), b.reshape(-1, *np.shape(like.intercept)))
