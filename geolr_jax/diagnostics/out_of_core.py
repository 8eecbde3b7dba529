"""Separation and collinearity of out-of-core rows, found by passes over blocks of them."""

from typing import Any

import numpy as np

from geolr_jax.diagnostics.findings import Separation
from geolr_jax.diagnostics.null_spaces import SMALL, null_parts_of_gram, sparsest
from geolr_jax.diagnostics.separation import RecessionCone
from geolr_jax.geometry import Plane
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators.out_of_core import array_of, hosts_of, parts
from geolr_jax.problems.scaling import Scaling
from geolr_jax.settings import own_settings
from geolr_jax.solvers.models import probe

# An entry below this share of a direction's largest may be only an effect of the tiny ridge.
FAINT = 1e-4
SLACK = 1e-6  # A margin may fall by this share of the largest rise, as rounding error.


def separation(
    data: Dataset, origin: np.ndarray, scaling: Scaling, may_move: np.ndarray, far: Any, near: Any
) -> Separation | None:
    """One sample's separation, if θ `far` or the step to it from θ `near` proves one."""
    cone = RecessionCone.of(may_move, scaling.lower, scaling.upper)
    ways = scaling.coefficients(cone.project(np.stack([far, far - near])))
    ways = ways.reshape(2, scaling.planes, -1)
    if scaling.planes > 1:
        ways -= ways[:, :1]
    gain = scaling.by_plane(scaling.gain)
    if np.all(np.isinf([scaling.lower, scaling.upper])):
        ways = _on_few_columns(data, origin, scaling, ways, scaling.by_plane(may_move).all(axis=0))
    sizes = abs(ways[1]) / np.where(gain > 0, gain, 1)
    ways = np.stack([ways[0], ways[1] * (sizes > FAINT * sizes.max()), ways[1]])

    least, most = _extreme_gains(data, origin, ways)
    for way, fall, rise in zip(ways, least, most, strict=True):
        if rise > 0 and fall >= -SLACK * rise:
            way = way[0] if scaling.planes == 1 else way
            plane = Plane(way[..., :-1], way[..., -1] - way[..., :-1] @ origin)
            return Separation.along(plane, fall > SLACK * rise, data.features.names)
    return None


def _on_few_columns(
    data: Dataset, origin: np.ndarray, scaling: Scaling, ways: np.ndarray, among: np.ndarray
) -> np.ndarray:
    """The sparsest directions with the same margins, so no column is blamed for collinearity."""
    gain = scaling.gain[: origin.size]
    if not 0 < (among := among[:-1] & (gain > 0)).sum() <= SMALL:
        return ways
    null = null_parts_of_gram(_gram(data, origin, scaling, among), np.eye(among.sum()))
    columns, ways = np.flatnonzero(among), ways.copy()
    before = ways[..., columns]
    flat = (before / gain[among]).reshape(-1, columns.size)
    after = sparsest(flat, null, np.ones(columns.size)).reshape(before.shape) * gain[among]
    ways[..., columns], ways[..., -1] = (
        after,
        ways[..., -1] + (before - after) @ scaling.center[among],
    )
    return ways


def _extreme_gains(data: Dataset, origin: np.ndarray, ways: np.ndarray) -> Any:
    """The least and the greatest change that each direction makes to any margin."""
    X, used = data.features.values, data.weight[0] > 0
    present = data.present
    ends = [np.full((2, len(ways)), -np.inf)]
    for rows, cells in parts(X):
        with own_settings():
            centred = array_of(cells) - origin
            scores = np.asarray(centred @ ways[..., :-1].mT) + ways[:, None, :, -1]
        scores = scores if data.planes > 1 else np.concatenate([0 * scores, scores], axis=-1)
        own = data.labels[rows, None] == np.arange(present.size)
        leads, rivals = scores[:, own][..., None] - scores, ~own & present & used[rows, None]
        gains = leads[:, rivals]
        if data.targets is not None:
            gains = np.hstack([gains, -leads[:, rivals & (data.targets[:, rows].T > 0)]])
        ends.append(np.max([-gains, gains], axis=-1, initial=-np.inf))
    fall, rise = np.max(hosts_of(X).gathered(np.max(ends, axis=0)), axis=0)
    return -fall, rise


def collinear(data: Dataset, origin: np.ndarray, scaling: Scaling, among: np.ndarray) -> np.ndarray:
    """A mask of one sample's features that depend linearly on others.

    `among` marks the candidates, with the intercept last.
    """
    if not (among := among[:-1]).any():
        return among
    found = np.zeros(among.size, bool)
    gram = _gram(data, origin, scaling, among)
    found[among] = null_parts_of_gram(gram, probe(len(gram))[None])[0] != 0
    return found


def _gram(data: Dataset, origin: np.ndarray, scaling: Scaling, among: np.ndarray) -> np.ndarray:
    """The Gram matrix of the standardised columns `among`, over the rows with positive weight."""
    X, used, gram = data.features.values, data.weight[0] > 0, np.zeros((among.sum(),) * 2)
    for rows, cells in parts(X):
        with own_settings():
            centred = (array_of(cells) - origin - scaling.center) * used[rows, None]
            Z = (centred * scaling.gain[: origin.size])[:, among]
            gram += np.asarray(Z.T @ Z)
    return hosts_of(X).total(gram)
