"""Labelled, weighted rows, and sums over them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Moments(NamedTuple):
    """Weighted means of the rows, measured from the matrix's origin."""

    total: Any  # The sum of the weights.
    shares: Any  # (classes,)
    class_means: Any  # (classes, d)
    mean: Any  # (d,)
    square: Any  # (d,)
    offset: Any  # (planes,)

    @classmethod
    def of(cls, sums: Any, squares: Any, offsets: Any) -> "Moments":
        """From `Rows.powers`."""
        sums, totals, total = sums[..., :-1], sums[..., -1], squares[..., -1:]
        class_means = sums / (totals + (totals == 0))[..., None]
        means = sums.sum(-2) / total, squares[..., :-1] / total, offsets / total
        return cls(total[..., 0], totals / total, class_means, *means)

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
        return self._part(start, self.X.rows(start, count), jnp.ones(count, bool))

    def blank(self) -> "Rows":
        """A block from which to tell the shapes of sums."""
        return self._part(0, self.X.blank(), jnp.ones(1, bool))

    def reduce[T](
        self,
        summarize: Callable[["Rows"], T],
        initial: T,
        combine: Callable[[Array, Array], Array] = jnp.add,
        in_full: bool = False,
    ) -> T:
        """Combine `summarize(block of rows)`. Gram matrices need `in_full`."""

        def include(start: Array, block: Any, own: Array, total: T) -> T:
            part = summarize(self._part(start, block, own))
            return jax.tree.map(lambda a, b: combine(a, b.astype(a.dtype)), total, part)

        scan = self.X.scan_in_full if in_full else self.X.scan
        return scan(include, initial, self.weight.size, combine)

    def map(self, per_row: Callable[["Rows"], Array], shape: tuple[int, ...] = ()) -> Array:
        """`per_row(block of rows)` for all rows, which lie on the axis after `shape`."""

        def write(start: Array, block: Any, own: Array, values: Array) -> Array:
            part = per_row(self._part(start, block, own))
            part = jnp.where(own, part, lax.dynamic_slice_in_dim(values, start, own.size, -1))
            return lax.dynamic_update_slice_in_dim(values, part, start, -1)

        n = self.weight.size
        return self.X.scan(write, jnp.zeros((*shape, n), self.X.origin.dtype), n)

    def _part(self, start: Any, block: Any, own: Array) -> "Rows":
        dtype = self.X.origin.dtype
        labels, weight, *others = jax.tree.map(
            lambda x: lax.dynamic_slice_in_dim(x, start, own.size, -1), self[1:]
        )
        weight, others = jax.tree.map(
            lambda x: x.astype(dtype), (jnp.where(own, weight, 0), others)
        )
        return Rows(block.astype(dtype), labels, weight, *others)

    def powers(self, classes: int) -> tuple[Any, Any, Any]:
        """Of a block: its sums by class, of squares, and of the offset. Weights may be a batch."""
        xp, weight = self.weight.__array_namespace__(), self.weight[..., None, :]
        by_class = weight * (self.labels[..., None, :] == xp.arange(classes)[:, None])
        offsets = xp.zeros((*weight.shape[:-2], 1 if classes == 2 else classes), weight.dtype)
        if self.offset is not None:
            offset = self.offset[..., None, :] if classes == 2 else self.offset
            offsets += xp.where(weight > 0, weight * offset, 0).sum(-1)
        return self.X.pull(by_class), self.X.squared().pull(self.weight), offsets

    def moments(self) -> Moments:
        """Of two classes."""
        zero = jnp.zeros((2, self.X.origin.size + 1), self.X.origin.dtype)
        return Moments.of(*self.reduce(lambda rows: rows.powers(2), (zero, zero[0], zero[:1, 0])))
