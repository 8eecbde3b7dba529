"""`Loss`, a function of a row's scores and target, and `MarginLoss`, its symmetric case.

Below the interface, the rows lie on the last axis. Scores have the shape (classes, rows), or with
two classes (rows,). Soft `targets` have the shape (classes, rows), and are None for hard labels.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from geolr_jax import special
from geolr_jax.losses.links import OF_SURPRISE

TRAITS = ("convex", "smooth", "unit_normal", "linear", "softmax", "shift_invariant")
MOST_KINKS = 8


def _static(default: Any) -> Any:
    return field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loss:
    """The loss `fn(scores, target, *params, **row)` of one row, differentiated by `jax.grad`.

    `scores` and `target` have the shape (classes,), and the target is one-hot or soft. Two classes
    share one plane, whose score s appears as (−s/2, s/2). `row` holds the row's `row_data`.

    Attributes:
        params: Traced, so they can be batched, differentiated and changed without compiling.
        convex: A promise that it is convex in the scores. Without it an optimum is local.
        probability: The classes' probabilities as a function of the scores, if the loss gives any.
        shift_invariant: Adding a number to all scores changes nothing. Fitting calls find this out.
    """

    fn: Callable[..., Array] = field(metadata={"static": True})
    _: KW_ONLY
    params: tuple[Any, ...] = ()
    name: str | None = _static(None)
    convex: bool = _static(False)
    probability: Callable[[Array], Array] | None = _static(None)
    shift_invariant: bool = _static(False)
    # The rest is for the built-in losses, and for what fitting calls find out.
    log_probability: Callable[[Array], Array] | None = _static(None)
    smooth: bool = _static(True)
    kinks: int = _static(MOST_KINKS)
    drops_absent: bool = _static(False)  # A class without rows may have the score −∞.
    param_ndim: int = _static(0)  # Of one value of a parameter. In a batch, a further axis varies.

    unit_normal = linear = False
    softmax = True  # Several classes are fitted together.

    def __call__(self, scores: ArrayLike, target: ArrayLike, /, **row: Any) -> Array:
        of_row = jnp.vectorize(
            lambda z, t: self.fn(z, t, *self.params, **row), signature="(k),(k)->()"
        )
        return of_row(scores, target)

    def __str__(self) -> str:
        return self.name or getattr(self.fn, "__name__", "loss").strip("<>")

    @property
    def only_differences(self) -> bool:
        """Whether, with several classes, only the differences between their planes matter."""
        return self.softmax and self.shift_invariant

    def of_rows(self, scores: Array, labels: Any, targets: Any, row: Mapping[str, Any]) -> Array:
        """Each row's loss."""
        if scores.ndim == 1:
            scores = jnp.stack([-scores, scores]) / 2
        if targets is None:
            targets = labels == jnp.arange(len(scores))[:, None]
        of_row = jax.vmap(lambda z, t, row: self.fn(z, t, *self.params, **row), -1)
        losses = of_row(scores, targets.astype(scores.dtype), row)
        if losses.ndim != 1:
            raise ValueError(f"The loss {str(self)!r} must give one number for one row.")
        return losses.astype(scores.dtype)

    def with_params(self, *params: ArrayLike) -> Self:
        """The same loss with other parameters, such as `squashed.with_params(0.5)`."""
        arrays = (np.array(x, float) if isinstance(x, list | tuple) else x for x in params)
        return replace(self, params=tuple(arrays))

    def astype(self, dtype: DTypeLike) -> Self:
        return jax.tree.map(lambda param: jnp.asarray(param, dtype), self)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MarginLoss(Loss):
    """The loss `fn(margin, *params, **row)` of one row. A soft target averages it over the classes.

    Attributes:
        params: Traced, so they can be batched, differentiated and changed without compiling.
        convex: A promise that opens the fastest solver. Without it an optimum is local.
        smooth: Whether the slope is continuous.
        kinks: If not, at most how many jumps it has. Each costs time, so fitting calls count them.
        unit_normal: Hold ‖w‖ at 1, so that margins are distances.
        linear: The loss is a straight line, so the intercept is set by definition.
        softmax: With several classes, fit them together. A row's margin is then its own class's
            score less the log-sum-exp of the others'. Otherwise each class is set against the rest.
        probability: P(positive) as a function of the score, if the loss gives one.
        log_probability: Its logarithm, where that must stay finite far from the plane.
    """

    _: KW_ONLY
    unit_normal: bool = _static(False)
    linear: bool = _static(False)
    softmax: bool = _static(False)
    shift_invariant: bool = _static(True)
    drops_absent: bool = _static(True)

    def __call__(self, margin: ArrayLike, /, **row: Any) -> Array:  # type: ignore[override]
        return jnp.vectorize(lambda m: self.fn(m, *self.params, **row))(margin)

    def of_rows(self, scores: Array, labels: Any, targets: Any, row: Mapping[str, Any]) -> Array:
        if scores.ndim > 1 and not self.softmax:
            targets = labels == jnp.arange(len(scores))[:, None] if targets is None else targets
            sides = jnp.stack([1 - targets, targets], axis=1).astype(scores.dtype)
            return jax.vmap(self.of_rows, (0, None, 0, None))(scores, None, sides, row).sum(axis=0)

        def at(values: Array, fn: Callable[..., Array] = self.fn) -> Array:
            loss = replace(self, fn=fn)
            return (
                jax.vmap(lambda x, row: loss(x, **row), -1, -1)(values, row)
                if row
                else loss(values)
            )

        if targets is not None and id(self.fn) in OF_SURPRISE:
            return _mean_by_surprise(partial(at, fn=OF_SURPRISE[id(self.fn)]), scores, targets)
        margins = class_margins(scores, labels, targets)
        if targets is None:
            return at(margins)[0]
        # A class with no share counts for nothing, even where its loss would overflow.
        overflows = ~jnp.isfinite(at(jnp.full_like(margins[:1], -1e30)))
        margins = jnp.where((targets == 0) & (margins < -30) & overflows, 0, margins)
        return jnp.sum(targets * at(margins), axis=0)

    def slope(self, margin: ArrayLike) -> Array:
        return jnp.vectorize(jax.grad(self))(margin)

    def curvature(self, margin: ArrayLike) -> Array:
        return jnp.vectorize(jax.jacfwd(self.slope))(margin)

    def widened(self, width: ArrayLike) -> "MarginLoss":
        """The loss of margin / width."""
        return replace(self, fn=_Widened(self.fn), params=(width, *self.params), name=str(self))


def class_margins(scores: Array, labels: Any, targets: Any) -> Array:
    """A class's score less the log-sum-exp of the others', which is the log-odds of its softmax.

    The result has a line for each row's own class, or with soft targets one for every class.
    """
    if scores.ndim == 1:
        signs = 2 * labels - 1 if targets is None else jnp.array([[-1], [1]])
        return jnp.atleast_2d(signs.astype(scores.dtype) * scores)
    classes = jnp.arange(len(scores))[:, None]
    own = classes == (labels if targets is None else scores.argmax(axis=0))
    score, rivals = jnp.where(own, scores, 0).sum(axis=0), jnp.where(own, -jnp.inf, scores)
    top = jax.lax.stop_gradient(rivals.max(axis=0))
    odds = jnp.exp(rivals - top)
    margin = (score - top - jnp.log(total := odds.sum(axis=0)))[None]
    if targets is None:
        return margin
    # Measured against the leading class, which is every other's rival, nothing can overflow.
    return jnp.where(own, margin, scores - score - jnp.log1p((total - odds) * jnp.exp(top - score)))


def _mean_by_surprise(loss: Callable[[Array], Array], scores: Array, targets: Array) -> Array:
    """The mean over the classes of a loss of −log softmax."""
    if scores.ndim > 1:
        return jnp.sum(targets * loss(-jax.nn.log_softmax(scores, axis=0)), axis=0)
    # The likelier class's surprise gives the other's. XLA fuses two lines better than a stack.
    size = jnp.where(positive := scores >= 0, scores, -scores)
    least, (of_negative, of_positive) = special.softplus(-size), targets
    likelier = jnp.where(positive, of_positive, of_negative)
    return likelier * loss(least) + jnp.where(positive, of_negative, of_positive) * loss(
        least + size
    )


@dataclass(frozen=True)
class _Widened:
    """Unlike a closure, equal whenever `fn` is, so that compiled programs are reused."""

    fn: Callable[..., Array]

    def __call__(self, margin: Array, width: Array, /, *params: Any, **row: Any) -> Array:
        return self.fn(margin / width, *params, **row)
