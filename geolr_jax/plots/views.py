"""Projects a scene of any dimension onto two axes."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.sparse.linalg import LinearOperator, eigsh

from geolr_jax.geometry import Plane
from geolr_jax.inputs.checks import LARGEST_VALUE
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.plots.models import Model
from geolr_jax.plots.scenes import Scene, sample, titles_of
from geolr_jax.probabilities import predicted

MOST_ROWS = 5000  # At most this many rows are used to find the direction of most variance.
APART = 1e-9  # Normals closer than this, in radians, are one direction.


def flat(scene: Scene) -> Scene:
    """Return the scene as it is if it has two columns, and otherwise its projection."""
    return scene if scene.points.shape[1] == 2 else projected(scene)


def projected(scene: Scene) -> Scene:
    """Project onto the first normal, and the direction of most variance orthogonal to it.

    That is sought among the normals of the named models, if they differ. So two planes, or
    three classes, are seen edge on, and every point is on its true side.
    """
    richest = max(scene.models, key=lambda model: len(model.encoding.terms))
    X, names = richest.features(scene.points), titles_of(richest.encoding)
    if X.shape[1] < 2:
        raise ValueError("There is only one feature, so draw it with one_feature.")
    if not max(float(X.max()), -float(X.min())) <= LARGEST_VALUE:
        raise ValueError(
            f"X has a value beyond ±{LARGEST_VALUE:g}, so its variance overflows and it cannot be "
            "projected. Drop or rescale such values."
        )
    scale = np.pad(scene.scale, (0, max(0, X.shape[1] - scene.scale.size)), constant_values=1)
    scale, planes = scale[: X.shape[1]], [_on_features(model, richest) for model in scene.models]
    mean = np.asarray(X.mean(axis=0, dtype=float)).ravel()
    some = sample(scene.labels, MOST_ROWS)
    rows = _Standardized(X[some], mean, scale)

    normals = [_normals(plane) * scale for plane in planes]
    first = normals[0][0] if len(scene.classes) == 2 and normals[0].any() else None
    span = _basis(np.vstack(normals[: len(scene.named)]))
    if len(span) > 2:
        span = rows.most_telling(normals[: len(scene.named)], first)
    across = rows.widest(span, None) if first is None else first / _length(first)
    up = rows.widest(span, across)
    axes = np.stack([across, up])

    # The first coordinate is 0 on the first plane.
    start = np.zeros(2)
    if first is not None and np.isfinite(at_mean := mean @ planes[0].w + planes[0].b):
        start[0] = at_mean / _length(first)
    points = X @ (axes / scale).T + (start - axes / scale @ mean)
    covariances = np.array([rows.covariance_times(axis) for axis in axes])
    models, guess = [], np.linalg.lstsq(covariances @ axes.T, covariances)[0].T
    for model, (w, b) in zip(scene.models, planes, strict=True):
        seen = w * scale @ axes.T
        # The part of a score outside the view is estimated from the two axes by least squares.
        seen = seen + (w * scale - seen @ axes) @ guess
        plane = Plane(seen, b + w @ mean - seen @ start)
        models.append(model._replace(plane=plane, encoding=Encoding(None, 2)))

    titles = [rows.described(axis, names) for axis in axes]
    if first is not None:
        plane_name = "the plane" if len(scene.named) == 1 else scene.models[0].name
        titles[0] = f"signed distance from {plane_name}{scene.units}"
    count, seen_rows, all_rows = len(scene.classes), points[some], scene.points[some]
    agree = min(
        np.mean(
            predicted(seen.scores(seen_rows), count) == predicted(whole.scores(all_rows), count)
        )
        for seen, whole in zip(models, scene.models, strict=True)
    )
    rough = f" Boundaries are approximate: at worst, {1 - agree:.1%} of rows are drawn across one."
    note = (scene.note + rough * bool(agree < 1)).strip()
    return replace(scene, points=points, titles=titles, scale=np.ones(2), models=models, note=note)


class _Standardized:
    """(X − mean) / scale, which is never formed, so that a sparse X stays sparse."""

    def __init__(self, X: Any, mean: np.ndarray, scale: np.ndarray) -> None:
        self.X, self.mean, self.scale = X.astype(float), mean, scale

    def covariance_times(self, direction: np.ndarray) -> np.ndarray:
        along = self.X @ (direction / self.scale)
        along = along - along.mean()
        return (self.X.T @ along - self.mean * along.sum()) / self.scale / along.size

    def widest(self, span: np.ndarray, taken: np.ndarray | None) -> np.ndarray:
        """Find the direction of most variance orthogonal to `taken`, in the span if possible."""
        has_room = len(span) > (taken is not None)

        def allowed(direction: np.ndarray) -> np.ndarray:
            direction = direction @ span.T @ span if has_room else direction
            return direction if taken is None else direction - (direction @ taken) * taken

        start = allowed(np.random.default_rng(0).normal(size=self.mean.size))
        # The shift keeps the answer among the allowed directions where no row varies along them.
        shift = np.linalg.norm(allowed(self.covariance_times(start))) / np.linalg.norm(start) or 1

        def times(direction: np.ndarray) -> np.ndarray:
            return allowed(self.covariance_times(allowed(direction)) / shift + direction)

        operator = LinearOperator((start.size, start.size), times, dtype=float)
        direction = allowed(eigsh(operator, 1, v0=start, tol=1e-8)[1][:, 0])
        return direction / np.linalg.norm(direction) * np.sign(max(direction, key=abs))

    def most_telling(self, normals: list[np.ndarray], first: np.ndarray | None) -> np.ndarray:
        """Return the two directions that best predict these models' scores, including `first`."""
        normals = [own / (np.abs(own).max() or 1) for own in normals]
        sizes = [np.sqrt(sum(w @ self.covariance_times(w) for w in own)) or 1 for own in normals]
        every = np.vstack([own / size for own, size in zip(normals, sizes, strict=True)])
        if first is not None:
            first = first / _length(first)
            along = self.covariance_times(first)
            if variance := first @ along:
                every -= np.outer(every @ along / variance, first)
        ways = np.linalg.eigh(every @ np.transpose(list(map(self.covariance_times, every))))[1]
        ways = ways.T[::-1] @ every
        return _basis(np.vstack([ways[1] if first is None else first, ways[0]]))

    def described(self, direction: np.ndarray, names: list[str]) -> str:
        """Name a direction by the features that account for most of the variance along it."""
        shares = np.abs(direction * self.covariance_times(direction))
        top = np.argsort(-shares, kind="stable")[:2]
        top = top[shares[top] >= shares[top[0]] / 4]
        return f"direction led by {' and '.join(names[index] for index in top)}"


def _on_features(model: Model, richest: Model) -> Plane:
    own, full = model.encoding, richest.encoding
    if own.terms and (own.terms, own.centers) != (full.terms, full.centers):
        raise ValueError(
            f"{model.name!r} and {richest.name!r} have different product features, so they share "
            "no view. Draw each on its own."
        )
    w, b = model.plane
    missing = np.zeros((*w.shape[:-1], len(full.terms) - len(own.terms)))
    return Plane(np.concatenate([w, missing], axis=-1), b)


def _normals(plane: Plane) -> np.ndarray:
    """Return a plane's normals. With several classes, centre those that can be predicted.

    Only the differences between those classes affect a prediction.
    """
    if plane.w.ndim == 1:
        return plane.w[None]
    present = plane.w[np.isfinite(plane.b)]
    return present - present.mean(axis=0) if np.ptp(present, axis=0).any() else 0 * present


def _basis(normals: np.ndarray) -> np.ndarray:
    normals = normals[normals.any(axis=1)]
    if not normals.size:
        return normals
    return orth((normals / _length(normals)[:, None]).T, APART).T


def _length(vectors: np.ndarray) -> np.ndarray:
    """Return the norms along the last axis, without the overflow or underflow of squaring."""
    return np.hypot.reduce(vectors, axis=-1)
