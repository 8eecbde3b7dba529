"""From the rows' scores to their losses, and how those curve."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.losses import Loss
from geolr_jax.losses.definition import class_margins
from geolr_jax.problems.along_margin import along_margin
from geolr_jax.problems.row_data import as_keywords
from geolr_jax.problems.rows import Rows


class Scoring(NamedTuple):
    """Scores have the shape (rows,), or with several planes (classes, rows)."""

    loss: Loss
    rounding: Any = None  # A function of the loss, margins and `extra`. It is added to the loss.

    def losses(self, scores: Array, rows: Rows) -> Array:
        loss, labels, targets = self.loss.astype(scores.dtype), rows.labels, rows.targets
        losses = loss.of_rows(scores, labels, targets, as_keywords(rows.row_data, scores.dtype))
        if self.rounding is None:
            return losses
        rounding = jax.vmap(partial(self.rounding, along_margin(loss, 2)), (0, -2))
        added = rounding(class_margins(scores, labels, targets), rows.extra)
        return losses + jnp.sum(added if targets is None else targets * added, axis=0)

    def terms(self, scores: Array, rows: Rows) -> Array:
        """Each row's part of the sum of weighted losses. One without weight may hold anything."""
        counted = rows.weight > 0
        return jnp.where(counted, rows.weight * self.losses(jnp.where(counted, scores, 0), rows), 0)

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
