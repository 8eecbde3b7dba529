"""Labelled, weighted rows, and sums over them."""

from typing import Any, NamedTuple

import jax
from jax import Array, lax

ABSENT = -1e30  # The intercept of a class without rows. Its probability is then exactly 0.
SHARES_TOL = 1e-3  # On the sum of a soft target, which is often kept in float16 or four decimals.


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
    targets: Any = None  # Soft ones: (classes, rows). A label is then the likeliest class.
    row_data: Any = None  # The user's `RowData`.
    extra: Any = None  # A solver's own values for each row, such as the multipliers of a kink.

    @property
    def signs(self) -> Any:
        return (2 * self.labels - 1).astype(self.weight.dtype)

    @property
    def margin_weights(self) -> Any:
        """The weight of each line of `class_margins`."""
        weight = self.weight[..., None, :]
        return weight if self.targets is None else weight * self.targets.astype(weight.dtype)

    @property
    def margins_shape(self) -> tuple[int, int]:
        """How many margins each row has, and the rows."""
        return 1 if self.targets is None else self.targets.shape[-2], self.labels.shape[-1]

    def margins(self, scores: Any) -> Any:
        """For one plane, `class_margins` of a batch. They are 0 where they have no weight."""
        xp, scores = scores.__array_namespace__(), scores[..., None, :]
        both = (
            self.signs[..., None, :] if self.targets is None else xp.asarray([[-1], [1]], xp.int8)
        )
        return xp.where(self.margin_weights > 0, both * scores, 0)

    def scores(self, coefficients: Any) -> Any:
        products = self.X.times(coefficients)
        return products if self.offset is None else products + self.offset

    def leads(self, scores: Any) -> tuple[Any, Any]:
        """How far each row's own class is ahead of each rival, and where there is such a rival.

        A rival with a share in a soft target would like to be ahead too.
        """
        xp, counted = scores.__array_namespace__(), self.weight[..., None, :] > 0
        if one_plane := scores.ndim == self.weight.ndim:
            leads, rivals = (self.signs * scores)[..., None, :], counted
        else:
            own = self.labels[..., None, :] == xp.arange(scores.shape[-2])[:, None]
            leads = xp.sum(xp.where(own, scores, 0), axis=-2, keepdims=True) - scores
            rivals = counted & ~own & ~(scores <= ABSENT / 2)
        if self.targets is None:
            return leads, rivals
        shared = self.targets > 0
        shared = rivals & (shared.all(axis=-2, keepdims=True) if one_plane else shared)
        return xp.concat([leads, -leads], axis=-2), xp.concat([rivals, shared], axis=-2)

    def take(self, rows: Array) -> "Rows":
        return Rows(self.X.take(rows), *jax.tree.map(lambda x: x[..., rows], self[1:]))

    def whole(self) -> "Rows":
        """All rows as one block."""
        weight = self.weight.astype(self.X.origin.dtype)
        return self._replace(X=self.X.whole(weight.size), weight=weight)

    def window(self, start: Array, count: int) -> "Rows":
        """These rows as one block, in full."""
        dtype, part = self.X.origin.dtype, self.part(start, count, self.X.rows(start, count))
        return part._replace(weight=part.weight.astype(dtype))

    def part(self, start: Any, count: int, block: Any) -> "Rows":
        """These rows, given their block of X."""
        sliced = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, count, -1), self[1:])
        return Rows(block, *sliced)

    def powers(self, classes: int) -> tuple[Any, Any, Any]:
        """Of a block: its sums by class, of squares, and of the offset. Weights may be a batch."""
        xp, weight = self.weight.__array_namespace__(), self.weight[..., None, :]
        by_class = self.margin_weights
        if self.targets is None:
            by_class = weight * (self.labels[..., None, :] == xp.arange(classes)[:, None])
        offsets = xp.zeros((*weight.shape[:-2], 1 if classes == 2 else classes), weight.dtype)
        if self.offset is not None:
            offset = self.offset[..., None, :] if classes == 2 else self.offset
            offsets += xp.where(weight > 0, weight * offset, 0).sum(-1)
        return self.X.pull(by_class), self.X.squared().pull(self.weight), offsets


def without_absent(coefficients: Any, present: Any) -> Any:
    """Under softmax, a class without rows is no row's rival."""
    if present is None:
        return coefficients
    xp, size = coefficients.__array_namespace__(), coefficients.shape[-1]
    return xp.where(~present[..., None] & (xp.arange(size) == size - 1), ABSENT, coefficients)


def is_right(predicted: Any, labels: Any, targets: Any) -> Any:
    """For each row, whether the predicted class is right, or else its share in a soft target."""
    if targets is None:
        return predicted == labels
    return targets[predicted.astype(int), predicted.__array_namespace__().arange(labels.size)]
