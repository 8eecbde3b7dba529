"""The summed loss of one sample, with Firth's penalty if asked, as a function of a move θ."""

__lazy_modules__ = ["scipy.optimize"]

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from geolr_jax.fitting import derivatives
from geolr_jax.fitting.derivatives import by_row
from geolr_jax.fitting.designs import Design
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.losses import Loss

ROUNDS, STEPS = 60, 25
FLATTEST = 1e-15  # Eigenvalues are raised to at least this share of the largest.
HIGH_LEVERAGE = 0.02
SURE = 15  # An unpenalised fit with a larger score than this may be diverging.
CELLS = 2**22


class Minimum(NamedTuple):
    theta: np.ndarray
    value: float
    gradient: np.ndarray
    steps: int
    reached: bool


@dataclass(frozen=True)
class Likelihood:
    """The objective in θ. Under softmax, the first plane is fixed and θ holds the others, flat."""

    design: Design
    loss: Loss
    data: Dataset
    weight: np.ndarray
    scores: np.ndarray  # (planes, rows), at θ = 0.
    firth: bool = False

    @classmethod
    def of(
        cls, design: Design, data: Dataset, loss: Loss, gamma: np.ndarray, firth: bool
    ) -> "Likelihood":
        scores = design.plain.times(gamma)
        scores = scores if data.offset is None else scores + data.offset
        return cls(design, loss, data, data.weight[0].astype(float), scores, firth)

    @property
    def free(self) -> slice:
        """The planes that move."""
        return slice(int(len(self.scores) > 1 and self.loss.shift_invariant), None)

    @property
    def zero(self) -> np.ndarray:
        return np.zeros(len(self.scores[self.free]) * self.design.rank)

    def moved(self, gamma: np.ndarray, theta: np.ndarray) -> np.ndarray:
        gamma = gamma.copy()
        gamma[self.free] += self._by_plane(theta) @ self.design.basis.T
        return gamma

    def scores_at(self, theta: np.ndarray) -> np.ndarray:
        scores = self.scores.copy()
        scores[self.free] += self.design.times(self._by_plane(theta))
        return scores

    def losses_and_slopes(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = by_row(derivatives.losses_and_slopes, self.loss, self.data, scores)
        return found[0], found[1:][self.free]

    def information(self, scores: np.ndarray, expected: bool) -> np.ndarray:
        what = derivatives.expected if expected else derivatives.observed
        bends = by_row(what, self.loss, self.data, scores).reshape(len(scores), len(scores), -1)
        return self.design.gram(self.weight * bends[self.free, self.free])

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and its gradient."""
        losses, slopes = self.losses_and_slopes(scores := self.scores_at(theta))
        value = self.weight @ losses
        if self.firth:
            values, root = _inverse_root(self.information(scores, expected=True))
            leverages = self._leverages(root)
            bends = by_row(derivatives.information_slopes, self.loss, self.data, scores, *leverages)
            value -= (np.log(values).sum() + len(slopes) * self.design.log_volume) / 2
            slopes = slopes - bends[self.free] / 2
        return value, self.design.pull(self.weight * slopes).ravel()

    def minimum(self, theta: np.ndarray, within: Any = None, most_steps: float = np.inf) -> Minimum:
        """A local minimum from θ, restricted to the span of the columns of `within` if given.

        L-BFGS runs in coordinates in which the information is the identity, and restarts as the
        information changes.
        """
        within, steps = np.eye(theta.size) if within is None else within, 0
        value, gradient = self(theta)
        for _ in range(ROUNDS):
            information = self.information(self.scores_at(theta), expected=self.firth)
            ways = within @ _inverse_root(within.T @ information @ within)[1]
            gain = np.sum((pull := gradient @ ways) ** 2)
            # Without Firth's penalty that is the Hessian, so its last step doubles the digits.
            close = 1e-15 * (abs(value) + theta.size) + (0 if self.firth else 1e-7)
            if gain <= close:
                return Minimum(theta - ways @ pull, value - gain / 2, gradient, steps + 1, True)
            if steps >= most_steps:
                break

            def scaled(move: np.ndarray, theta: Any = theta, ways: Any = ways * gain**0.5) -> Any:
                value, gradient = self(theta + ways @ move)
                return value, gradient @ ways

            limits = {"maxiter": min(STEPS, most_steps - steps), "ftol": 1e-16}
            limits["gtol"] = 0.3 * (close * gain / pull.size) ** 0.5
            found = minimize(scaled, 0 * pull, jac=True, method="L-BFGS-B", options=limits)
            if not found.fun < value:  # Only rounding is left to gain, or else it has stalled.
                return Minimum(theta, value, gradient, steps, gain <= 1e5 * close)
            theta, steps = theta + ways @ found.x * gain**0.5, steps + found.nit
            value, gradient = self(theta)
        return Minimum(theta, value, gradient, steps, False)

    def lowest(self, rest: np.ndarray, within: Any = None, most_steps: float = np.inf) -> Minimum:
        """The best of several minima under Firth's penalty. `rest` is the θ with the least scores.

        The penalty rewards a plane that passes near an outlying row, so there can be a minimum for
        each length of the normal. They are sought along the line from `rest` to the unpenalised
        fit.
        """
        way = replace(self, firth=False).minimum(rest, within, 2 * STEPS).theta - rest
        if not self.is_delicate and np.abs(self.scores_at(rest + way)).max() < SURE:
            return self.minimum(rest + way, within, most_steps)
        longest = max(2, np.abs(self.design.times(self._by_plane(way))).max())
        shares = np.append(0, np.geomspace(0.5 / longest, 1, int(2 * np.log2(longest)) + 3))
        values = np.array([np.inf, *(self(rest + share * way)[0] for share in shares), np.inf])
        dips = (values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])
        dips[0] = True
        found = [self.minimum(rest + share * way, within, most_steps) for share in shares[dips]]
        return min(found, key=lambda each: (not each.reached, each.value))

    @cached_property
    def is_delicate(self) -> bool:
        """Whether some row has a high leverage."""
        gram = self.design.gram(self.weight[None, None])
        root = np.kron(np.eye(len(self.scores[self.free]), 1), _inverse_root(gram)[1])
        return bool(np.max(self.weight * self._leverages(root)) > HIGH_LEVERAGE)

    def _by_plane(self, theta: np.ndarray) -> np.ndarray:
        return theta.reshape(*theta.shape[:-1], len(self.scores[self.free]), self.design.rank)

    def _leverages(self, root: np.ndarray) -> np.ndarray:
        """zᵀ (root rootᵀ) z for each pair of planes and each row."""
        planes, n = self.scores.shape
        leverages = np.zeros((planes, planes, n))
        for part in np.array_split(root.T, min(len(root), 1 + len(root) * planes * n // CELLS)):
            moves = self.design.times(self._by_plane(part))
            leverages[self.free, self.free] += np.einsum("rkn,rln->kln", moves, moves)
        return leverages.reshape(-1, n)


def _inverse_root(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix's eigenvalues, and a factor R such that R Rᵀ is its inverse."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(np.abs(values), FLATTEST * values.max(initial=1e-200))
    return values, vectors / np.sqrt(values)
