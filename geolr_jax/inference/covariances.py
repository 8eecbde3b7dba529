"""The covariance of a fit's weights: the inverse information, or a sandwich around it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, null_space

from geolr_jax.diagnostics.null_spaces import NEGLIGIBLE
from geolr_jax.fitting.designs import Design
from geolr_jax.fitting.likelihoods import Likelihood
from geolr_jax.fitting.results import Fit
from geolr_jax.inference.samples import Sample
from geolr_jax.operators.row_blocks import RowBlocks

FLATTEST = 1e-13
BLOCK = 2**22  # This caps the rows × planes × root columns that are in memory at once.


class Flat(Exception):
    """The objective does not curve in some direction."""


class NotFinite(Exception):
    """The information matrix or the sandwich holds a NaN or an infinity."""


class Response(NamedTuple):
    """The influence function: a row moves γ by `bread` @ (slopes ⊗ features), times its weight."""

    bread: np.ndarray
    slopes: np.ndarray


@dataclass(frozen=True)
class Covariance:
    """The covariance of γ, which holds each plane's weights and then its score at `origin`.

    It is stored as a square root, so that no digits cancel in the errors of linear combinations.
    """

    root: np.ndarray  # (planes, d + 1, any)
    origin: np.ndarray
    null: np.ndarray

    def error(self, gradients: np.ndarray) -> np.ndarray:
        """Return delta-method standard errors for gradients of shape (..., planes, d + 1).

        The error is NaN for a function that the data do not identify.
        """
        errors = np.linalg.norm(np.tensordot(gradients, self.root, 2), axis=-1)
        return np.where(self.leaves_open(gradients).any(axis=-1), np.nan, errors)

    def row_errors(self, X: Any, slopes: np.ndarray) -> np.ndarray:
        """Return delta-method standard errors for functions of each row's scores.

        `slopes` holds their derivatives in the scores, with shape (rows, functions, planes).
        """
        n, roots, errors = X.shape[0], self.root.mT, np.empty(slopes.shape[:2])
        if not n:
            return errors
        for rows in np.array_split(np.arange(n), 1 + n * roots[..., 0].size // BLOCK):
            blocks = RowBlocks.of(X[rows], self.origin)
            moves = slopes[rows] @ blocks.times(roots).transpose(2, 0, 1)
            errors[rows] = np.linalg.norm(moves, axis=-1)
            if self.null.size:
                gradients = blocks.times(np.eye(roots.shape[-1])).T
                errors[rows[self.leaves_open(gradients)]] = np.nan
        return errors

    def leaves_open(self, gradients: np.ndarray) -> np.ndarray:
        along, terms = np.abs(gradients @ self.null), np.abs(gradients) @ np.abs(self.null)
        return along.sum(axis=-1) > NEGLIGIBLE * terms.sum(axis=-1)

    @property
    def terms(self) -> np.ndarray:
        """The (d + 1, d + 1) Jacobian of the weights and the intercept with respect to γ."""
        terms = np.eye(self.origin.size + 1)
        terms[-1, :-1] = -self.origin
        return terms

    @property
    def of_terms(self) -> np.ndarray:
        """The square root of the covariance of the user's weights and intercepts."""
        root = self.root.copy()
        root[:, -1] -= self.origin @ root[:, :-1]
        root[:, self.leaves_open(self.terms)] = np.nan
        return root


def covariance(
    fit: Fit, likelihood: Likelihood, sample: Sample, errors: str, expected: bool
) -> Covariance:
    """Return the covariance at θ = 0, which must be the likelihood's optimum."""
    design, planes = likelihood.design, len(likelihood.scores)
    if errors == "model":
        inner = _inverse_root(likelihood.information(likelihood.scores, expected))
        root = _in_gamma(likelihood, inner)
    else:
        if planes > 1 and not fit.loss.softmax:
            parts = [
                replace(likelihood, data=likelihood.data.against_the_rest(k), scores=scores[None])
                for k, scores in enumerate(likelihood.scores)
            ]
        else:
            parts = [likelihood]
        normals = np.atleast_2d(fit.coef)
        responses = [_response(fit, *each, expected) for each in zip(parts, normals, strict=False)]
        bread = block_diag(*(each.bread for each in responses))
        slopes = np.vstack([each.slopes for each in responses])
        # The slopes are rescaled so that their squares neither overflow nor underflow.
        size = np.abs(slopes).max() or 1
        values, vectors = _eigh(_meat(design, slopes / size, sample))
        root = size * bread @ (vectors * np.sqrt(values.clip(0)))
    return Covariance(root.reshape(planes, design.origin.size + 1, -1), design.origin, design.null)


def small_sample_factor(sample: Sample, errors: str, weights: int) -> float:
    """Return HC1's factor on the variance.

    It is n / (n − k), or with G clusters G / (G − 1) · (n − 1) / (n − k).
    """
    if errors != "hc1":
        return 1
    n, groups = sample.size, sample.cluster_count
    return (groups / (groups - 1) * (n - 1) if groups else n) / (n - weights)


def _meat(design: Design, slopes: np.ndarray, sample: Sample) -> np.ndarray:
    slopes = slopes * sample.factors
    if sample.clusters is None:
        return design.gram(slopes[:, None] * slopes * sample.counts)
    sums = np.hstack([design.pull_by_group(s * sample.counts, sample.clusters) for s in slopes])
    return sums.T @ sums


def _response(fit: Fit, part: Likelihood, w: np.ndarray, expected: bool) -> Response:
    if fit.loss.unit_normal and part.design.null.size:
        raise Flat
    if fit.loss.linear and fit.recipe.fit_intercept:
        return _between_means(part, w, fit.scale)
    slopes = part.losses_and_slopes(part.scores)[1]
    curvature = part.information(part.scores, expected)
    if not fit.loss.unit_normal:
        return Response(_in_gamma(part, _inverse(curvature)), slopes)
    # Restrict the Hessian of the Lagrangian to the tangent space of the unit sphere.
    stretch = fit.scale[:, None] * part.design.basis[:-1]
    outward, gradient = (fit.scale * w) @ stretch, part.design.pull(part.weight * slopes)[0]
    curvature -= (gradient @ outward) / (outward @ outward) * stretch.T @ stretch
    along = null_space(outward[None])
    return Response(
        _in_gamma(part, along @ _inverse(along.T @ curvature @ along) @ along.T), slopes
    )


def _between_means(part: Likelihood, w: np.ndarray, scale: np.ndarray) -> Response:
    """Return the influence function of a linear loss's plane.

    That plane depends only on the two class means, and each row moves the mean of its own class.
    """
    moving, (labels, targets, _) = part.design.basis.any(axis=1), part.data.known
    sides = np.array([1 - labels, labels], float) if targets is None else targets
    features = np.zeros_like(part.design.basis)  # [x − origin, 1] = features @ z
    features[moving] = np.linalg.inv(part.design.basis[moving]).T
    totals = sides @ part.weight
    means = part.design.pull(sides * part.weight) @ features[:-1].T / totals[:, None]
    length = np.linalg.norm((means[1] - means[0]) / scale)
    if not length:  # With equal means, every normal has the same objective.
        raise Flat
    turn = (np.diag(scale**-2) - np.outer(w, w)) / length
    breads = []
    for sign, mean, total in zip((-1, 1), means, totals, strict=True):
        shift = (features[:-1] - np.outer(mean, features[-1])) / total
        normal = sign * turn @ shift
        breads.append(np.vstack([normal, -means.mean(axis=0) @ normal - w @ shift / 2]))
    return Response(np.hstack(breads), sides)


def _in_gamma(likelihood: Likelihood, columns: np.ndarray) -> np.ndarray:
    basis = likelihood.design.basis
    moves = np.zeros((len(likelihood.scores), len(basis), columns.shape[1]))
    moves[likelihood.free] = basis @ columns.reshape(-1, basis.shape[1], columns.shape[1])
    return moves.reshape(-1, columns.shape[1])


def _inverse(curvature: np.ndarray) -> np.ndarray:
    root = _inverse_root(curvature)
    return root @ root.T


def _inverse_root(curvature: np.ndarray) -> np.ndarray:
    """Return R such that R Rᵀ is the inverse of the matrix."""
    values, vectors = _eigh(curvature)
    if not np.all(values > FLATTEST * values.max(initial=0)):
        raise Flat
    return vectors / np.sqrt(values)


def _eigh(matrix: np.ndarray) -> Any:
    if not np.isfinite(matrix).all():
        raise NotFinite
    return np.linalg.eigh(matrix)
