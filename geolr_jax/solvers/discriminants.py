"""Fisher's discriminant, of all rows or without the far ones."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from geolr_jax.operators.blocks import dot, inner
from geolr_jax.problems.curvature import Curvature
from geolr_jax.problems.jobs import JOIN, OfBlock
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.solvers import conjugate_gradients
from geolr_jax.solvers.factoring import for_each_member
from geolr_jax.solvers.hessians import LARGEST, Hessians
from geolr_jax.trees import repeat

TRIMMINGS = 6  # Each makes the spread that far rows cause several times smaller.
STEADY = 0.95  # Trimming ends when no column's spread falls below this share of what it was.
FAR = 2.0  # Spreads per column, as a root mean square. Beyond it a row's weight fades.
SHRINKAGE = 0.01
LEAST_VARIANCE = 0.05  # Of the scores within the classes, as a share of that of all.


class Discriminant(NamedTuple):
    """In standardised columns. The vectors are shaped like θ, with an intercept of 0."""

    covariance: Curvature
    shares: Any  # Of the two classes.
    midpoint: Any  # Of their means.
    gap: Any  # Between those.
    fisher: Any  # The normal of Fisher's discriminant, a little shrunk.

    def spread(self, normals: Any) -> Any:
        """Of the scores."""
        return inner(normals, self.covariance.times(normals)) ** 0.5

    def through_midpoint(self, normals: Any) -> Any:
        """The θ of the planes with these normals that pass midway between the class means."""
        xp, intercepts = normals.__array_namespace__(), -inner(normals, self.midpoint)
        return xp.concat([normals[..., :-1], intercepts[..., None]], axis=-1)


def of_all_and_near_rows(oracle: Oracle, direct: bool) -> tuple[Discriminant, Discriminant]:
    """For two classes."""
    everything, bulk = (_of(oracle, *rows, direct) for rows in _all_and_near(oracle))
    return everything, bulk


def log_odds_of_classes(oracle: Oracle) -> list[Any]:
    """The θ of linear discriminant analysis with several classes, of all rows and of near ones."""
    return [_log_odds(oracle, *rows) for rows in _all_and_near(oracle)]


def _all_and_near(oracle: Oracle) -> list[tuple[Moments, Any]]:
    """The moments, and what counted as near. Far rows are weighed down, several times over."""
    xp, anywhere = oracle.l2.__array_namespace__(), 0 * oracle.scaling.center
    powers = OfBlock(_NearPowers(max(2, oracle.scaling.planes)))

    def trim(oracle: Oracle, now: Any) -> Any:
        near, count = (now[0].mean, now[0].spread), now[2]
        return Moments.of(*oracle.read(powers, *near)), near, count + 1

    def shrinks(_: Oracle, now: Any) -> Any:
        moments, (_, spread), count = now
        return (moments.spread < STEADY * spread).any(axis=1) & (count < TRIMMINGS)

    everywhere = anywhere, anywhere + xp.inf
    moments = Moments.of(*oracle.read(powers, *everywhere))
    start = moments, everywhere, 0 * oracle.samples
    bulk, near, _ = repeat(trim, shrinks, oracle, start)
    return [(moments, everywhere), (bulk, near)]


def _log_odds(oracle: Oracle, moments: Moments, near: Any) -> Any:
    """Class k scores aₖ·(x − mean) − aₖ·gapₖ / 2 + log shareₖ, where aₖ = within⁻¹ gapₖ.

    The covariance within classes is that of all rows less a term of rank K, so Woodbury's identity
    gives its inverse.
    """
    xp, scaling, shares = oracle.l2.__array_namespace__(), oracle.scaling, moments.shares[..., None]
    gain = scaling.by_plane(scaling.gain).max(axis=1)
    gain = gain * (xp.arange(gain.shape[1]) < gain.shape[1] - 1)

    def standardised(points: Any) -> Any:
        points = points - moments.mean[:, None]
        return xp.concat([points, 0 * points[..., :1]], axis=-1) * gain[:, None]

    gaps = standardised(moments.class_means) * (shares > 0)
    if gain.shape[1] <= LARGEST:
        about_mean = scaling._replace(center=moments.mean, gain=gain)
        covariance = about_mean.hessian(oracle.read(_GRAM, *near)[0], moments.total)
        fisher = Hessians.damped(covariance, SHRINKAGE).solve(gaps.mT).mT
        between = (1 - LEAST_VARIANCE) * dot(gaps, fisher.mT) * shares.mT
        within = xp.eye(scaling.planes, dtype=gaps.dtype) - xp.nan_to_num(between)
        normals = for_each_member(xp.linalg.solve, within, fisher)
    else:
        normals = gaps / xp.sqrt(inner(gaps, gaps).max(axis=1))[:, None, None]
    intercepts = inner(normals, standardised(scaling.center[:, None]) - gaps / 2)[..., None]
    intercepts += xp.log(xp.where(shares > 0, shares, 1))
    return xp.concat([normals[..., :-1], intercepts], axis=-1).reshape(oracle.l2.shape)


def _of(oracle: Oracle, moments: Moments, near: Any, direct: bool) -> Discriminant:
    xp, scaling = oracle.l2.__array_namespace__(), oracle.scaling
    gain = scaling.gain * (xp.arange(scaling.gain.shape[1]) < scaling.center.shape[1])
    means = (moments.class_means - scaling.center[:, None]).swapaxes(0, 1)
    negative, positive = xp.concat([means, 0 * means[..., :1]], axis=-1) * gain
    gap, about_mean = positive - negative, scaling._replace(center=moments.mean, gain=gain)
    if direct:
        matrices = about_mean.hessian(oracle.read(_GRAM, *near)[0], moments.total)
        covariance = Curvature.of(matrices)
        fisher = Hessians.damped(matrices, SHRINKAGE).solve(gap[..., None])[..., 0]
    else:
        centred = replace(oracle, scaling=about_mean, total=moments.total)
        covariance = Curvature.weighted(centred, *oracle.read(_WEIGHTS, *near))
        fisher, _ = conjugate_gradients.solve(covariance.damped(SHRINKAGE), gap, 1e-6)
    midpoint = (negative + positive) / 2 * (scaling.gain[:, -1:] > 0)
    return Discriminant(covariance, moments.shares, midpoint, gap, fisher)


def _faded(rows: Rows, mean: Any, spread: Any) -> Any:
    """The weights, which fall as the square of the distance for rows far from the mean."""
    xp = mean.__array_namespace__()
    precision = xp.where(spread > 0, 1 / spread**2, 0) / spread.shape[-1]
    constant = (mean**2 * precision).sum(-1, keepdims=True)
    # Multiplied out, so that a batch shares its products with X.
    squares = rows.X.squared().times(xp.concat([precision, 0 * constant], axis=-1))
    squares += rows.X.times(xp.concat([-2 * mean * precision, constant], axis=-1))
    return rows.weight / xp.maximum(xp.nan_to_num(squares) / FAR**2, 1)


@dataclass(frozen=True)
class _NearPowers:
    classes: int

    def __call__(self, rows: Rows, *near: Any) -> Any:
        return rows._replace(weight=_faded(rows, *near)).powers(self.classes)


_GRAM = OfBlock(lambda rows, *near: [rows.X.gram(_faded(rows, *near))], hessian=True)
_WEIGHTS = OfBlock(lambda rows, *near: [_faded(rows, *near)], JOIN)
