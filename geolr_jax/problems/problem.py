"""One fit's objective, with its gradient and curvature."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from geolr_jax.geometry import norm
from geolr_jax.losses import MarginLoss
from geolr_jax.matrices.blocks import dot
from geolr_jax.penalties import Penalty
from geolr_jax.problems.frames import Frame
from geolr_jax.problems.rows import Moments, Rows


class Point(NamedTuple):
    theta: Array
    value: Array  # The whole objective.
    gradient: Array  # Of all but the L1 term, which solvers treat exactly.


class Curvature(NamedTuple):
    """A Hessian, which need never be formed."""

    times: Callable[[Array], Array]
    diagonal: Array  # With every row's curvature taken as positive.

    @classmethod
    def of(cls, matrix: Array) -> "Curvature":
        return cls(partial(dot, b=matrix), jnp.diagonal(matrix))

    def plus(self, diagonal: Array) -> "Curvature":
        return Curvature(lambda v: self.times(v) + diagonal * v, self.diagonal + jnp.abs(diagonal))


class Problem(NamedTuple):
    rows: Rows
    moments: Moments
    frame: Frame
    loss: MarginLoss
    penalty: Penalty
    ridge: Any = 0.0  # A further L2 penalty, on θ's own loose weights.
    rounding: Any = None  # A function of margins and multipliers that is added to the loss.

    @property
    def l1(self) -> Array:
        """The L1 strength on each coordinate."""
        return self.penalty.l1 * self.frame.factor * self.frame.metric

    @property
    def l2(self) -> Array:
        """The L2 strength on each coordinate."""
        own = self.penalty.l2 * self.frame.factor * self.frame.metric**2
        return own + self.ridge * self.frame.loose(self.penalty)

    def feasible(self, theta: Array) -> Array:
        """θ within its bounds, and scaled to a unit normal if the loss asks for one."""
        theta = jnp.where(theta < self.frame.lower, self.frame.lower, theta)
        theta = jnp.where(theta > self.frame.upper, self.frame.upper, theta)
        if not self.loss.unit_normal:
            return theta
        length = norm(theta * self.frame.metric)
        return theta / jnp.where(length > 0, length, 1)

    def products(self, theta: Array, rows: Rows) -> Array:
        """The scores without the offset."""
        return rows.X.times(self.frame.coefficients(theta))

    def scores(self, theta: Array, rows: Rows) -> Array:
        products = self.products(theta, rows)
        return products if rows.offset is None else products + rows.offset

    def leads(self, scores: Array, rows: Rows) -> tuple[Array, Array]:
        """How far each row's own class is ahead of each rival, and where there is such a rival."""
        if self.frame.planes == 1:
            return (rows.signs * scores)[None], (rows.weight > 0)[None]
        own = rows.labels == jnp.arange(len(scores))[:, None]
        rivals = ~own & (self.moments.shares > 0)[:, None] & (rows.weight > 0)
        return jnp.sum(jnp.where(own, scores, 0), axis=0) - scores, rivals

    def margins(self, scores: Array, rows: Rows) -> Array:
        """The lead, or the soft minimum of several. 0 in a row without weight."""
        leads, rivals = self.leads(scores, rows)
        leads = jnp.where(rivals, leads, 0)
        if self.frame.planes == 1:
            return leads[0]
        return -jax.nn.logsumexp(-leads, axis=0, where=rivals | (rows.weight == 0))

    def losses(self, margins: Array, rows: Rows) -> Array:
        losses = self.loss.astype(margins.dtype)(margins)
        return (
            losses if self.rounding is None else losses + self.rounding(margins, rows.multipliers)
        )

    def mean_loss(self, scores: Array, rows: Rows) -> Array:
        """These rows' part of it."""
        losses = self.losses(self.margins(scores, rows), rows)
        return jnp.sum(rows.weight * losses) / self.moments.total

    def evaluate(self, theta: Array, dtype: DTypeLike | None = None) -> Point:
        """The objective and its gradient: one pass over the rows, in `dtype`."""
        theta = self.feasible(theta)

        def summarize(rows: Rows) -> tuple[Array, Array]:
            value, slopes = jax.value_and_grad(self.mean_loss)(self.scores(theta, rows), rows)
            return value, rows.X.pull(slopes)

        value, sums = self.rows.reduce(summarize, (jnp.zeros_like(theta[0]), self._zero), dtype)
        value += Penalty(self.l1, self.l2)(theta)
        return Point(theta, value, self._pull_back(sums) + self.l2 * theta)

    def hessian(self, theta: Array, dtype: DTypeLike | None = None) -> Array:
        """The curvature of the mean loss alone."""

        def summarize(rows: Rows) -> Array:
            return self._by_class(
                lambda bends, _: rows.X.gram(bends), self.scores(theta, rows), rows
            )

        *classes, p = self._zero.shape
        zero = jnp.zeros((*classes, *classes, p, p), theta.dtype)
        grams = self.rows.reduce(summarize, zero, dtype, in_full=True)
        half = jax.vmap(self._pull_back)(
            jnp.moveaxis(grams, -2, len(classes)).reshape(-1, *classes, p)
        )
        return jax.vmap(self._pull_back)(half.T.reshape(-1, *classes, p))

    def curvature(self, theta: Array) -> Curvature:
        """The same, at the cost of a pass over the rows for each product."""
        scores = self.rows.map(partial(self.scores, theta), self._zero.shape[:-1])
        scored = self.rows._replace(offset=scores)

        def times(vector: Array) -> Array:
            def summarize(rows: Rows) -> Array:
                return rows.X.pull(self._bend(rows.offset, rows, self.products(vector, rows)))

            return self._pull_back(scored.reduce(summarize, self._zero))

        def powers(rows: Rows) -> tuple[Array, Array]:
            own = jnp.abs(self._by_class(lambda bends, k: bends[k], rows.offset, rows))
            return rows.X.pull(own), rows.X.squared().pull(own)

        sums, squares = scored.reduce(powers, (self._zero, self._zero))
        center = jnp.append(self.frame.center, 0)
        about_center = squares - 2 * center * sums + center**2 * sums[..., -1:]
        return Curvature(times, about_center.ravel().clip(0) * self.frame.gain**2)

    def bends(self, scores: Array, rows: Rows) -> Array:
        """(planes, planes, rows): the curvature of each row's part of the loss, in its scores."""
        planes = self.frame.planes
        return self._by_class(lambda bends, _: bends, scores, rows).reshape(planes, planes, -1)

    def _bend(self, scores: Array, rows: Rows, change: Array) -> Array:
        """How the rows' slopes respond to a change in their scores."""
        return jax.jvp(lambda at: jax.grad(self.mean_loss)(at, rows), (scores,), (change,))[1]

    def _by_class(self, use: Callable[[Array, Any], Array], scores: Array, rows: Rows) -> Array:
        """`use(bends, k)` for a unit change in each class k's scores."""
        if self.frame.planes == 1:
            return use(self._bend(scores, rows, jnp.ones_like(scores)), ...)
        zero = jnp.zeros_like(scores)
        classes = jnp.arange(len(scores))
        return lax.map(lambda k: use(self._bend(scores, rows, zero.at[k].set(1)), k), classes)

    @property
    def _zero(self) -> Array:
        return jnp.zeros_like(self.frame.coefficients(self.frame.gain))

    def _pull_back(self, sums: Array) -> Array:
        """A gradient in the matrix's coefficients, as one in θ."""
        return jax.linear_transpose(self.frame.coefficients, self.frame.gain)(sums)[0]

    def largest(self, measure: Any, theta: Array, *directions: Array) -> Any:
        """The maxima, over rows and rivals, of `measure(leads at θ, gains by direction)`."""

        def summarize(rows: Rows) -> Any:
            leads, rivals = self.leads(self.scores(theta, rows), rows)
            gains = jax.vmap(lambda way: self.leads(self.products(way, rows), rows)[0])(ways)
            return jax.tree.map(
                lambda values: jnp.where(rivals, values, -jnp.inf).max((-2, -1)),
                measure(leads, gains),
            )

        ways = jnp.array(directions, theta.dtype).reshape(len(directions), theta.size)
        shapes = jax.eval_shape(lambda: summarize(self.rows.whole()))
        lowest = jax.tree.map(lambda like: jnp.full(like.shape, -jnp.inf, theta.dtype), shapes)
        return self.rows.reduce(summarize, lowest, combine=jnp.maximum)
