"""One model of the curvature for a whole batch, and L-BFGS on top of it.

Folds, resamples and a sample of tall data have nearly the curvature of the whole. With that model a
step needs only the gradient, which for a batch is two matrix products with the shared X.
"""

from typing import Any, NamedTuple

import numpy as np

from geolr_jax.problems.oracle import FLOAT32_NOISE, Oracle, Point
from geolr_jax.solvers.descent import Method, Step, is_curved
from geolr_jax.solvers.hessians import inverse_factor

MEMORY = 20


class Preconditioner(NamedTuple):
    """The Hessian of one plane's mean loss, in a basis where it and any ridge are diagonal."""

    hessian: np.ndarray
    basis: np.ndarray
    stiffness: np.ndarray  # The Hessian in that basis.
    squares: np.ndarray  # Of the basis. They give a ridge in it.

    @classmethod
    def of(
        cls, hessian: np.ndarray, weakest: np.ndarray, strongest: np.ndarray
    ) -> "Preconditioner | None":
        """For ridges between these two, which are nearly multiples of each other."""
        l2 = np.sqrt(np.maximum(weakest, 1e-6 * strongest) * strongest)
        floor = 10 * FLOAT32_NOISE * hessian.diagonal().max()
        if (basis := inverse_factor(hessian + np.diag(l2 + floor))) is None:
            return None
        if np.any(strongest > 2 * weakest):
            basis = basis @ np.linalg.eigh(basis.T * l2 @ basis)[1]
        return cls(hessian, basis, (1 - l2 @ basis**2).clip(0), basis**2)


class Pairs(NamedTuple):
    """Each member's last changes in θ and in the gradient, scaled to s·y = 1, in a ring."""

    s: np.ndarray  # (members, MEMORY, size)
    y: np.ndarray
    inverse: np.ndarray  # Of the triangle of s_i · y_j, for pairs i no newer than j.
    learnt: np.ndarray
    scale: np.ndarray  # The loss's curvature, as a multiple of the preconditioner's.
    gamma: np.ndarray  # Of the whole inverse, so that the next step does not overshoot.

    @classmethod
    def empty(cls, theta: np.ndarray, scale: float) -> "Pairs":
        members, size = theta.shape
        s, y, inverse = (np.zeros((members, MEMORY, last)) for last in (size, size, MEMORY))
        return cls(s, y, inverse, np.zeros(members, int), np.full(members, scale), np.ones(members))

    def used(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        most = self.learnt.max()
        return self.s[:, :most], self.y[:, :most], self.inverse[:, :most, :most]

    def adding(self, s: np.ndarray, y: np.ndarray) -> "Pairs":
        """In place. A triangle's inverse loses its oldest pair just as the triangle does."""
        members, slot = np.arange(len(s)), self.learnt % MEMORY
        self.s[members, slot], self.y[members, slot] = s, y
        self.inverse[members, slot] = self.inverse[members, :, slot] = 0
        added = self._replace(learnt=self.learnt + 1)
        all_s, _, inverse = added.used()
        inverse[members, :, slot] = -(inverse @ (all_s @ y[..., None]))[..., 0]
        inverse[members, slot, slot] = 1
        return added


def method(preconditioner: Preconditioner | None, shares: Any = 1.0) -> Method:
    """Without a preconditioner, columns count as uncorrelated. `shares` scale the planes."""

    def precondition(oracle: Oracle, scale: np.ndarray, vector: np.ndarray) -> np.ndarray:
        vector, l2 = oracle.scaling.by_plane(vector), oracle.scaling.by_plane(oracle.l2)
        scale = scale[:, None, None] * shares
        if preconditioner is None:
            vector = vector / (scale + l2)
        else:
            curvature = scale * preconditioner.stiffness + _times(l2, preconditioner.squares)
            vector = _times(
                _times(vector, preconditioner.basis) / curvature, preconditioner.basis.T
            )
        return oracle.centred(vector.reshape(len(vector), -1) * oracle.moving)

    def propose(oracle: Oracle, pairs: Pairs, point: Point, _: np.ndarray) -> Step:
        """The two loops of L-BFGS, as matrix products."""
        (s, y, inverse), gradient = pairs.used(), point.gradient
        alphas = (inverse @ (s @ gradient[..., None])).mT
        r = precondition(oracle, pairs.scale, gradient - (alphas @ y)[:, 0]) * pairs.gamma[:, None]
        r += ((alphas - (y @ r[..., None]).mT) @ inverse @ s)[:, 0]
        decrease = np.vecdot(gradient, r)
        return Step(-r, decrease, decrease / 2)

    def learn(oracle: Oracle, pairs: Pairs, s: np.ndarray, y: np.ndarray, _: Any) -> Pairs:
        # A strong penalty shrinks the margins, and so scales the loss's curvature as a whole.
        planes = oracle.scaling.by_plane(s)
        modelled = planes if preconditioner is None else _times(planes, preconditioner.hessian)
        scale = np.vecdot(s, y - oracle.l2 * s) / np.sum(planes * modelled * shares, axis=(1, 2))
        scale = np.where(scale > 0, scale.clip(pairs.scale / 16, pairs.scale * 16), pairs.scale)
        gamma = np.vecdot(s, y) / np.vecdot(y, precondition(oracle, scale, y))
        curved, norm = is_curved(s, y)[:, None], np.vecdot(s, y)[:, None] ** -0.5
        s, y = (np.where(curved, norm * part, 0) for part in (s, y))
        return pairs.adding(s, y)._replace(scale=scale, gamma=np.where(gamma > 0, gamma, 1))

    return Method(propose, learn)


def _times(planes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """As one product, where NumPy would make one for each member."""
    return (planes.reshape(-1, len(matrix)) @ matrix).reshape(planes.shape)
