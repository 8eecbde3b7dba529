"""A loss is one scalar function of the margin, with a few traits that solvers may rely on."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from geolr_jax import special

TRAITS = ("convex", "smooth", "unit_normal", "linear", "softmax")
MOST_KINKS = 8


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
        kinks: If not, at most how many jumps it has. Each costs time, so fitting calls count them.
        unit_normal: Hold ‖w‖ at 1, so that margins are distances.
        linear: The loss is a straight line, so the intercept is set by definition.
        softmax: With several classes, fit them together. A row's margin is then its own class's
            score less the log-sum-exp of the others'. Otherwise each class is set against the rest.
        probability: P(positive) as a function of the score, if the loss gives one.
        log_probability: Its logarithm, where that must stay finite far from the plane.
    """

    fn: Callable[..., Array] = field(metadata={"static": True})
    _: KW_ONLY
    params: tuple[Any, ...] = ()
    name: str | None = _static(None)
    convex: bool = _static(False)
    smooth: bool = _static(True)
    kinks: int = _static(MOST_KINKS)
    unit_normal: bool = _static(False)
    linear: bool = _static(False)
    softmax: bool = _static(False)
    probability: Callable[[Array], Array] | None = _static(None)
    log_probability: Callable[[Array], Array] | None = _static(None)

    def __call__(self, margin: ArrayLike) -> Array:
        return jnp.vectorize(lambda m: self.fn(m, *self.params))(margin)

    def __str__(self) -> str:
        return self.name or getattr(self.fn, "__name__", "loss").strip("<>")

    def slope(self, margin: ArrayLike) -> Array:
        return jnp.vectorize(jax.grad(self))(margin)

    def curvature(self, margin: ArrayLike) -> Array:
        return jnp.vectorize(jax.jacfwd(self.slope))(margin)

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


# Plain functions, unlike lambdas and JAX's wrappers, let a fit be pickled.
def _raw_distance(m: Array) -> Array:
    return -m


def _squashed_distance(m: Array, width: ArrayLike = 1.0) -> Array:
    return special.sigmoid(-m / width)


def _log_loss(m: Array) -> Array:
    return special.softplus(-m)


def _probit(m: Array) -> Array:
    return -special.log_normal_cdf(m)


def _hinge(m: Array) -> Array:
    return jax.nn.relu(1 - m)


def _squared_hinge(m: Array) -> Array:
    return _hinge(m) ** 2


def _exponential(m: Array) -> Array:
    return jnp.exp(-m)


def _squared(m: Array) -> Array:
    return (1 - m) ** 2


def _brier(m: Array) -> Array:
    return special.sigmoid(-m) ** 2


@dataclass(frozen=True)
class Link:
    """log P(positive) from the score: minus a likelihood's loss of `stretch` × the score."""

    name: str
    stretch: float = 1.0

    def __call__(self, score: Array) -> Array:
        return -{"logit": _log_loss, "probit": _probit}[self.name](self.stretch * score)

    @property
    def traits(self) -> dict[str, Any]:
        return {"probability": _Exponential(self), "log_probability": self}


@dataclass(frozen=True)
class _Exponential:
    link: Link

    def __call__(self, score: Array) -> Array:
        return jnp.exp(self.link(score))


distance = MarginLoss(_raw_distance, name="distance", convex=True, unit_normal=True, linear=True)
"""−m: the raw sum of signed distances. One far point can outvote all others."""

squashed = MarginLoss(_squashed_distance, params=(1.0,), name="squashed", unit_normal=True)
"""σ(−m / width): a far point counts at most 1. Not convex."""

log = MarginLoss(_log_loss, name="log", convex=True, softmax=True, **Link("logit").traits)
"""log(1 + e^−m): logistic regression."""

sigmoid = MarginLoss(_squashed_distance, name="sigmoid")
"""σ(−m): `squashed` with a free width. Not convex, and rarely bounded without a penalty."""

probit = MarginLoss(_probit, name="probit", convex=True, **Link("probit").traits)
"""−log Φ(m)"""

hinge = MarginLoss(_hinge, name="hinge", convex=True, smooth=False, kinks=1)
"""max(0, 1 − m): the linear support vector machine."""

squared_hinge = MarginLoss(_squared_hinge, name="squared_hinge", convex=True)
"""max(0, 1 − m)²"""

exponential = MarginLoss(_exponential, name="exponential", convex=True, **Link("logit", 2.0).traits)
"""e^−m: the least tolerant of wrong labels."""

squared = MarginLoss(_squared, name="squared", convex=True)
"""(1 − m)²: the linear probability model."""

brier = MarginLoss(_brier, name="brier", **Link("logit").traits)
"""σ(−m)²: squared error on the sigmoid. Not convex."""

BUILT_IN = {str(loss): loss for loss in list(globals().values()) if isinstance(loss, MarginLoss)}
