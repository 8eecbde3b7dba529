"""The objective as solvers see it: value, gradient and curvature, in standardised coordinates.

A solver moves θ = (a weight per standardised column, the score at the columns' means). The
penalty and the unit sphere stay in the user's units, so this scaling never changes an answer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from geolr_jax.geometry import Plane, norm
from geolr_jax.losses import MarginLoss
from geolr_jax.matrices.dense import Dense
from geolr_jax.objectives import weighted
from geolr_jax.penalties import Penalty


def dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=_precision())


def _precision() -> str | None:
    """A GPU keeps three digits of float32 unless asked. Asking a CPU makes X @ w 3× slower."""
    return None if jax.default_backend() == "cpu" else "highest"


class Moments(NamedTuple):
    """Weighted means of the rows, measured from the matrix's origin."""

    total: Any  # The sum of the weights.
    shares: Any  # (2,): of the negative and the positive class.
    class_means: Any  # (2, d)
    mean: Any  # (d,)
    square: Any  # (d,)

    @property
    def spread(self) -> Any:
        """Each column's standard deviation."""
        return (self.square - self.mean**2).clip(0) ** 0.5


class Rows(NamedTuple):
    X: Dense
    signs: Array
    weight: Array

    @property
    def dtype(self) -> DTypeLike:
        return self.X.origin.dtype

    def reduce(self, summarize: Any, initial: Any, dtype: Any = None, **how: Any) -> Any:
        return self.X.reduce(
            summarize, initial, self.signs, self.weight, dtype or self.dtype, **how
        )

    def gram(
        self, factor: Callable[[Array, Array], Array], dtype: DTypeLike | None = None
    ) -> Array:
        """Xᵀ diag(weight × factor) X, given `factor(block, signs)`."""

        def summarize(block: Array, signs: Array, weight: Array) -> Array:
            return dot(block.T * weighted(factor(block, signs), weight).astype(block.dtype), block)

        return self.reduce(summarize, jnp.zeros((self.X.origin.size + 1,) * 2, self.dtype), dtype)

    def moments(self) -> Moments:
        def summarize(block: Array, signs: Array, weight: Array) -> tuple[Array, ...]:
            squares = jnp.minimum(block**2, jnp.finfo(block.dtype).max)  # As 0 × ∞ is NaN.
            return (
                dot(weight * (signs < 0), block),
                dot(weight * (signs > 0), block),
                dot(weight, squares),
            )

        zero = jnp.zeros(self.X.origin.size + 1, self.dtype)
        *by_class, squares = self.reduce(summarize, (zero, zero, zero))
        sums = jnp.stack(by_class)
        sums, totals, total = sums[:, :-1], sums[:, -1], squares[-1]
        class_means = sums / jnp.where(totals > 0, totals, 1)[:, None]
        return Moments(
            total, totals / total, class_means, sums.sum(0) / total, squares[:-1] / total
        )


class Frame(NamedTuple):
    """The coordinates θ of one problem. Methods take NumPy or JAX arrays, and batches of them."""

    center: Any  # (d,): the point whose score is θ[-1], measured from the matrix's origin.
    gain: Any  # (d + 1,): θ × gain is in the columns' own units. A gain of 0 pins a weight at 0.
    metric: Any  # (d + 1,): θ × metric is the normal that is penalised, or held on the sphere.

    @classmethod
    def of(
        cls, moments: Moments, origin: Any, loss: MarginLoss, fit_intercept: bool, unit: Any
    ) -> "Frame":
        """`unit` is the length that counts as 1 in each column, for distances and penalties."""
        xp = moments.mean.__array_namespace__()
        if not fit_intercept:
            center = xp.zeros_like(moments.mean) - origin
        elif loss.linear:  # No intercept is optimal: the plane passes between the class means.
            center = moments.class_means.mean(axis=-2)
        else:
            center = moments.mean
        scale = xp.hypot(moments.spread, moments.mean - center)
        gain = (scale > 0) / xp.where(scale > 0, scale, 1)
        metric = gain * xp.where(unit > 0, unit, scale)
        none = xp.zeros_like(gain[..., :1])
        moves = fit_intercept and not loss.linear
        return cls(
            center, xp.concat([gain, none + moves], axis=-1), xp.concat([metric, none], axis=-1)
        )

    def coefficients(self, theta: Any) -> Any:
        """The vector that gives the scores when the matrix multiplies it."""
        scaled = theta * self.gain
        w = scaled[..., :-1]
        b = scaled[..., -1:] - (w * self.center).sum(-1, keepdims=True)
        return b.__array_namespace__().concat([w, b], axis=-1)

    def plane(self, theta: Any, origin: Any) -> Plane:
        scaled = theta * self.gain
        w = scaled[..., :-1] + 0.0  # Adding 0 turns −0 into 0.
        return Plane(w, scaled[..., -1] - (w * (self.center + origin)).sum(-1) + 0.0)

    def coordinates(self, plane: Plane, origin: Any) -> Any:
        xp = self.gain.__array_namespace__()
        at_center = plane.b + (plane.w * (self.center + origin)).sum(-1)
        scaled = xp.concat([plane.w + 0 * self.center, at_center[..., None]], axis=-1)
        return (self.gain > 0) * scaled / xp.where(self.gain > 0, self.gain, 1)


class Point(NamedTuple):
    theta: Array
    value: Array  # The whole objective.
    gradient: Array  # Of all but the L1 term, which solvers treat exactly.


class Problem(NamedTuple):
    rows: Rows
    moments: Moments
    frame: Frame
    loss: MarginLoss
    penalty: Penalty
    ridge: Any = 0.0  # A further L2 penalty, on θ's own weights.

    @property
    def l1(self) -> Array:
        """The L1 strength on each coordinate."""
        return self.penalty.l1 * self.frame.metric

    @property
    def l2(self) -> Array:
        """The L2 strength on each coordinate."""
        return self.penalty.l2 * self.frame.metric**2 + self.ridge * (self.frame.metric > 0)

    def feasible(self, theta: Array) -> Array:
        """θ, scaled to a unit normal if the loss asks for one."""
        if not self.loss.unit_normal:
            return theta
        length = norm(theta * self.frame.metric)
        return theta / jnp.where(length > 0, length, 1)

    def margins(self, theta: Array, block: Array, signs: Array) -> Array:
        # In this order a batch of θ makes one matrix product with a row of margins per member.
        coefficients = self.frame.coefficients(theta).astype(block.dtype)
        return signs * jax.lax.dot_general(
            coefficients, block, (((0,), (1,)), ((), ())), _precision()
        )

    def block_loss(self, theta: Array, block: Array, signs: Array, weight: Array) -> Array:
        """These rows' part of the mean loss."""
        margins = jnp.where(weight > 0, self.margins(theta, block, signs), 0)
        return jnp.sum(weight * self.loss.astype(block.dtype)(margins)) / self.moments.total

    def evaluate(self, theta: Array, dtype: DTypeLike | None = None) -> Point:
        """The objective and its gradient: one pass over the rows, in `dtype`."""
        theta = self.feasible(theta)
        value, gradient = self.rows.reduce(
            lambda *block: jax.value_and_grad(self.block_loss)(theta, *block),
            (jnp.zeros_like(theta[0]), jnp.zeros_like(theta)),
            dtype,
        )
        value += Penalty(self.l1, self.l2)(theta)
        return Point(theta, value, gradient + self.l2 * theta)

    def hessian(self, theta: Array, dtype: DTypeLike | None = None) -> Array:
        """The curvature of the mean loss alone."""
        matrix = self.rows.gram(
            lambda *rows: self.loss.curvature(self.margins(theta, *rows)), dtype
        )
        pull_back = jax.vmap(jax.linear_transpose(self.frame.coefficients, theta))
        (half,) = pull_back(matrix / self.moments.total)
        return pull_back(half.T)[0]

    def largest(self, measure: Any, *thetas: Array) -> Array:
        """The maxima, over the rows that have weight, of the arrays `measure(*margins)`."""

        def summarize(block: Array, signs: Array, weight: Array) -> Array:
            values = jnp.stack(measure(*(self.margins(t, block, signs) for t in thetas)))
            return jnp.max(jnp.where(weight > 0, values, -jnp.inf), axis=-1)

        count = len(jax.eval_shape(measure, *thetas))
        lowest = jnp.full(count, -jnp.inf, thetas[0].dtype)
        return self.rows.reduce(summarize, lowest, combine=jnp.maximum)
