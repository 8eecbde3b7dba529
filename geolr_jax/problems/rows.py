"""Labelled, weighted rows, and sums over them."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from geolr_jax.objectives import weighted

T = TypeVar("T")


class Moments(NamedTuple):
    """Weighted means of the rows, measured from the matrix's origin."""

    total: Any  # The sum of the weights.
    shares: Any  # (classes,)
    class_means: Any  # (classes, d)
    mean: Any  # (d,)
    square: Any  # (d,)
    offset: Any  # (planes,)

    @property
    def spread(self) -> Any:
        """Each column's standard deviation."""
        return (self.square - self.mean**2).clip(0) ** 0.5


class Rows(NamedTuple):
    X: Any  # A `Matrix`, or one of its blocks.
    labels: Any  # Each row's class, counted from 0. Of two, 1 is positive.
    weight: Any
    offset: Any = None  # Added to the scores, and shaped like them: (rows,) or (classes, rows).
    multipliers: Any = None  # For a loss with kinks.

    @property
    def signs(self) -> Array:
        return (2 * self.labels - 1).astype(self.weight.dtype)

    def take(self, rows: Array) -> "Rows":
        return Rows(self.X.take(rows), *jax.tree.map(lambda x: x[..., rows], self[1:]))

    def whole(self) -> "Rows":
        """All rows as one block."""
        weight = self.weight.astype(self.X.origin.dtype)
        return self._replace(X=self.X.whole(weight.size), weight=weight)

    def window(self, start: Array, count: int) -> "Rows":
        """These rows as one block, in full."""
        return self._part(start, self.X.rows(start, count), jnp.ones(count, bool), None)

    def reduce(
        self,
        summarize: Callable[["Rows"], T],
        initial: T,
        dtype: DTypeLike | None = None,
        combine: Callable[[Array, Array], Array] = jnp.add,
        in_full: bool = False,
    ) -> T:
        """Combine `summarize(block of rows)`, computed in `dtype`. Gram matrices need `in_full`."""

        def include(start: Array, block: Any, own: Array, total: T) -> T:
            part = summarize(self._part(start, block, own, dtype))
            return jax.tree.map(lambda a, b: combine(a, b.astype(a.dtype)), total, part)

        scan = self.X.scan_in_full if in_full else self.X.scan
        return scan(include, initial, self.weight.size)

    def map(self, per_row: Callable[["Rows"], Array], shape: tuple[int, ...] = ()) -> Array:
        """`per_row(block of rows)` for all rows, which lie on the axis after `shape`."""

        def write(start: Array, block: Any, own: Array, values: Array) -> Array:
            part = per_row(self._part(start, block, jnp.ones_like(own), None))
            return lax.dynamic_update_slice_in_dim(values, part, start, -1)

        n = self.weight.size
        return self.X.scan(write, jnp.zeros((*shape, n), self.X.origin.dtype), n)

    def _part(self, start: Array, block: Any, own: Array, dtype: DTypeLike | None) -> "Rows":
        dtype = dtype or self.X.origin.dtype
        labels, weight, *others = jax.tree.map(
            lambda x: lax.dynamic_slice_in_dim(x, start, own.size, -1), self[1:]
        )
        weight, others = jax.tree.map(
            lambda x: x.astype(dtype), (jnp.where(own, weight, 0), others)
        )
        return Rows(block.astype(dtype), labels, weight, *others)

    def moments(self, classes: int = 2) -> Moments:
        def summarize(rows: Rows) -> tuple[Array, Array]:
            by_class = rows.weight * (rows.labels == jnp.arange(classes)[:, None])
            return rows.X.pull(by_class), rows.X.squared().pull(rows.weight)

        zero = jnp.zeros((classes, self.X.origin.size + 1), self.X.origin.dtype)
        sums, squares = self.reduce(summarize, (zero, zero[0]))
        sums, totals, total = sums[:, :-1], sums[:, -1], squares[-1]
        offset = jnp.zeros(1 if classes == 2 else classes, total.dtype)
        if self.offset is not None:
            offset += weighted(self.offset, self.weight).sum(-1) / total
        class_means = sums / jnp.where(totals > 0, totals, 1)[:, None]
        return Moments(
            total, totals / total, class_means, sums.sum(0) / total, squares[:-1] / total, offset
        )
