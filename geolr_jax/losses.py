"""A loss is one scalar function of the margin, with a few traits that solvers may rely on."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike


def _static(default: Any) -> Any:
    return field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MarginLoss:
    """The loss `fn(margin, *params)` of one point. Its derivatives come from `jax.grad`.

    Attributes:
        params: Traced, so they can be batched, differentiated and changed without compiling.
        convex: A promise that opens the fastest solver. Without it an optimum is local.
        smooth: Whether the slope is continuous.
        unit_normal: Hold ‖w‖ at 1, so that margins are distances.
        linear: The loss is a straight line, so the intercept is set by definition.
        probability: P(positive) as a function of the score, if the loss gives one.
        log_probability: Its logarithm, where that must stay finite far from the plane.
    """

    fn: Callable[..., Array] = field(metadata={"static": True})
    _: KW_ONLY
    params: tuple[Any, ...] = ()
    name: str | None = _static(None)
    convex: bool = _static(False)
    smooth: bool = _static(True)
    unit_normal: bool = _static(False)
    linear: bool = _static(False)
    probability: Callable[[Array], Array] | None = _static(None)
    log_probability: Callable[[Array], Array] | None = _static(None)

    def __call__(self, margin: ArrayLike) -> Array:
        return jnp.vectorize(lambda m: self.fn(m, *self.params))(margin)

    def __str__(self) -> str:
        return self.name or getattr(self.fn, "__name__", "loss").strip("<>")

    def slope(self, margin: ArrayLike) -> Array:
        return jnp.vectorize(jax.grad(self))(margin)

    def curvature(self, margin: ArrayLike) -> Array:
        return jnp.vectorize(jax.grad(self.slope))(margin)

    def with_params(self, *params: ArrayLike) -> "MarginLoss":
        """The same loss with other parameters, such as `squashed.with_params(0.5)`."""
        return replace(self, params=params)

    def astype(self, dtype: DTypeLike) -> "MarginLoss":
        return jax.tree.map(lambda param: jnp.asarray(param, dtype), self)

    def widened(self, width: ArrayLike) -> "MarginLoss":
        """The loss of margin / width."""
        return replace(self, fn=_Widened(self.fn), params=(width, *self.params), name=str(self))


@dataclass(frozen=True)
class _Widened:
    """Unlike a closure, equal whenever `fn` is, so that compiled programs are reused."""

    fn: Callable[..., Array]

    def __call__(self, margin: Array, width: Array, *params: Any) -> Array:
        return self.fn(margin / width, *params)


@jax.custom_jvp
def _sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    """log(1 + e^x), without overflow."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


# Autodiff gives σ(1 − σ), which rounds to 0 in one tail, and is misled by the kinks of max and abs.
_sigmoid.defjvps(lambda dx, value, x: dx * value * _sigmoid(-x))
_softplus.defjvps(lambda dx, value, x: dx * _sigmoid(x))


# Plain functions, unlike lambdas and JAX's wrappers, let a fit be pickled.
def _raw_distance(m: Array) -> Array:
    return -m


def _squashed_distance(m: Array, width: Array) -> Array:
    return _sigmoid(-m / width)


def _log_loss(m: Array) -> Array:
    return _softplus(-m)


def _probability(score: Array) -> Array:
    return _sigmoid(score)


def _log_probability(score: Array) -> Array:
    return jax.nn.log_sigmoid(score)


distance = MarginLoss(_raw_distance, name="distance", convex=True, unit_normal=True, linear=True)
"""−m: the raw sum of signed distances. One far point can outvote all others."""

squashed = MarginLoss(_squashed_distance, params=(1.0,), name="squashed", unit_normal=True)
"""σ(−m / width): a far point counts at most 1. Not convex."""

log = MarginLoss(
    _log_loss,
    name="log",
    convex=True,
    probability=_probability,
    log_probability=_log_probability,
)
"""log(1 + e^−m): logistic regression."""

BUILT_IN = {str(loss): loss for loss in (distance, squashed, log)}
