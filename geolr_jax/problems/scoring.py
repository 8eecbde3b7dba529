"""From the rows' scores to their margins, their losses, and how those curve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.losses import MarginLoss
from geolr_jax.problems.rows import Rows


class Scoring(NamedTuple):
    """Scores have the shape (rows,), or under softmax (classes, rows)."""

    loss: MarginLoss
    rounding: Any = None  # A function of the loss, margins and `row_data`. It is added to the loss.

    def margins(self, scores: Array, rows: Rows) -> Array:
        """The lead, or the soft minimum of several. 0 in a row without weight."""
        leads, rivals = rows.leads(scores)
        leads = jnp.where(rivals, leads, 0)
        if scores.ndim == 1:
            return leads[0]
        return -jax.nn.logsumexp(-leads, axis=0, where=rivals | (rows.weight == 0))

    def losses(self, margins: Array, rows: Rows) -> Array:
        loss, rounding = self.loss.astype(margins.dtype), self.rounding
        return loss(margins) + (0 if rounding is None else rounding(loss, margins, rows.row_data))

    def terms(self, scores: Array, rows: Rows) -> Array:
        """Each row's part of the sum of weighted losses."""
        return rows.weight * self.losses(self.margins(scores, rows), rows)

    def total(self, scores: Array, rows: Rows) -> Array:
        return jnp.sum(self.terms(scores, rows))

    def bend(self, scores: Array, rows: Rows, change: Array) -> Array:
        """How the rows' slopes respond to a change in their scores."""
        slopes = jax.grad(lambda at: self.total(at, rows))
        response = jax.jvp(slopes, (scores,), (change,))[1]
        # Where a loss such as max(1 − m, 0)^1.5 is flat, autodiff multiplies ∞ by 0.
        return jnp.where(jnp.isnan(response), 0, response)

    def by_class(self, use: Callable[[Array, Any], Array], scores: Array, rows: Rows) -> Array:
        """`use(bends, k)` for a unit change in each class k's scores."""
        if scores.ndim == 1:
            return use(self.bend(scores, rows, jnp.ones_like(scores)), ...)
        zero = jnp.zeros_like(scores)
        classes = jnp.arange(len(scores))
        return lax.map(lambda k: use(self.bend(scores, rows, zero.at[k].set(1)), k), classes)

    def bends(self, scores: Array, rows: Rows) -> Array:
        """The curvature of each row's part of the loss: (rows,) or (classes, classes, rows)."""
        return self.by_class(lambda bends, _: bends, scores, rows)
