"""One fit's objective, with its gradient and curvature."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from geolr_jax.geometry import norm
from geolr_jax.losses import MarginLoss
from geolr_jax.operators.blocks import dot
from geolr_jax.penalties import Penalty
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.problems.scaling import Scaling
from geolr_jax.problems.scoring import Scoring


class Point(NamedTuple):
    theta: Any
    value: Any  # The whole objective.
    gradient: Any  # Of all but the L1 term, which solvers treat exactly.


class Trial(NamedTuple):
    """What a pass finds at the point that a line search tries."""

    point: Point
    noise: Any  # The rise in the objective that may be rounding error.
    hessian: Any = None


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
    scaling: Scaling
    loss: MarginLoss
    penalty: Penalty
    ridge: Any = 0.0  # A further L2 penalty, on the weights that nothing else keeps finite.
    rounding: Any = None  # A function of margins and multipliers that is added to the loss.

    @property
    def l1(self) -> Array:
        """The L1 strength on each coordinate."""
        return self.scaling.strengths(self.penalty).l1

    @property
    def l2(self) -> Array:
        """The L2 strength on each coordinate."""
        return self.scaling.strengths(self.penalty).l2 + self.ridge * self.scaling.loose(
            self.penalty
        )

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.loss, self.moments.shares > 0, self.moments.total, self.rounding)

    def feasible(self, theta: Array) -> Array:
        """θ within its bounds, and scaled to a unit normal if the loss asks for one."""
        theta = jnp.where(theta < self.scaling.lower, self.scaling.lower, theta)
        theta = jnp.where(theta > self.scaling.upper, self.scaling.upper, theta)
        if not self.loss.unit_normal:
            return theta
        length = norm(theta * self.scaling.metric)
        return theta / jnp.where(length > 0, length, 1)

    def products(self, theta: Array, rows: Rows) -> Array:
        """The scores without the offset."""
        return rows.X.times(self.scaling.coefficients(theta))

    def scores(self, theta: Array, rows: Rows) -> Array:
        products = self.products(theta, rows)
        return products if rows.offset is None else products + rows.offset

    def evaluate(self, theta: Array) -> Point:
        """The objective and its gradient: one pass over the rows."""
        theta = self.feasible(theta)

        def summarize(rows: Rows) -> tuple[Array, Array]:
            scores = self.scores(theta, rows)
            value, slopes = jax.value_and_grad(self.scoring.mean_loss)(scores, rows)
            return value, rows.X.pull(slopes)

        value, sums = self.rows.reduce(summarize, (jnp.zeros_like(theta[0]), self._zero))
        value += Penalty(self.l1, self.l2)(theta)
        return Point(theta, value, self.scaling.pull_back(sums) + self.l2 * theta)

    def hessian(self, theta: Array) -> Array:
        """The curvature of the mean loss alone."""

        def summarize(rows: Rows) -> Array:
            scores = self.scores(theta, rows)
            return self.scoring.by_class(lambda bends, _: rows.X.gram(bends), scores, rows)

        *classes, p = self._zero.shape
        zero = jnp.zeros((*classes, *classes, p, p), theta.dtype)
        return self.scaling.hessian(self.rows.reduce(summarize, zero, in_full=True))

    def curvature(self, theta: Array) -> Curvature:
        """The same, at the cost of a pass over the rows for each product."""
        scores = self.rows.map(partial(self.scores, theta), self._zero.shape[:-1])
        scored = self.rows._replace(offset=scores)

        def times(vector: Array) -> Array:
            def summarize(rows: Rows) -> Array:
                return rows.X.pull(
                    self.scoring.bend(rows.offset, rows, self.products(vector, rows))
                )

            return self.scaling.pull_back(scored.reduce(summarize, self._zero))

        def powers(rows: Rows) -> tuple[Array, Array]:
            own = jnp.abs(self.scoring.by_class(lambda bends, k: bends[k], rows.offset, rows))
            return rows.X.pull(own), rows.X.squared().pull(own)

        sums, squares = scored.reduce(powers, (self._zero, self._zero))
        center = jnp.append(self.scaling.center, 0)
        about_center = squares - 2 * center * sums + center**2 * sums[..., -1:]
        return Curvature(times, about_center.ravel().clip(0) * self.scaling.gain**2)

    @property
    def _zero(self) -> Array:
        return jnp.zeros_like(self.scaling.coefficients(self.scaling.gain))

    def largest(self, measure: Any, theta: Array, *directions: Array) -> Any:
        """The maxima, over rows and rivals, of `measure(leads at θ, gains by direction)`."""

        def summarize(rows: Rows) -> Any:
            leads, rivals = leads_of(self.scores(theta, rows), rows)
            gains = jax.vmap(lambda way: leads_of(self.products(way, rows), rows)[0])(ways)
            return jax.tree.map(
                lambda values: jnp.where(rivals, values, -jnp.inf).max((-2, -1)),
                measure(leads, gains),
            )

        leads_of = self.scoring.leads
        ways = jnp.array(directions, theta.dtype).reshape(len(directions), theta.size)
        shapes = jax.eval_shape(lambda: summarize(self.rows.blank()))
        lowest = jax.tree.map(lambda like: jnp.full(like.shape, -jnp.inf, theta.dtype), shapes)
        return self.rows.reduce(summarize, lowest, combine=jnp.maximum)
