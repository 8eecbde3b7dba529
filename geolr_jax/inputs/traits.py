"""What a loss need not declare: its kinks and its convexity, read from its values on a grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from geolr_jax.losses import MarginLoss
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.problems import kinks
from geolr_jax.problems.derivatives import on_grid, without_traits
from geolr_jax.problems.kinks import Kinks
from geolr_jax.programs import BUILT_IN_FUNCTIONS, keyed_loss, unkeyed_loss
from geolr_jax.trees import joined, take

FAR = 2.0 ** np.arange(8, 41)
# Branches meet, and slopes are undefined, at round margins above all.
MARGINS = np.sort([*-FAR, *kinks.MARGINS, *np.arange(-8, 8.1, 0.25), *FAR])
AT_ONCE = 64  # Losses with different parameters.


class Traits(NamedTuple):
    """Of several losses: the most kinks of any, and whether all are convex."""

    kinks: int
    convex: bool
    undefined: frozenset[float]  # Margins within ±200 with a finite loss, but a slope of NaN.

    def __or__(self, other: "Traits") -> "Traits":
        convex = self.convex and other.convex
        return Traits(max(self.kinks, other.kinks), convex, self.undefined | other.undefined)


def examined(loss: MarginLoss) -> MarginLoss:
    """A batch's loss, keyed by what it computes, with the traits that hold for all members."""
    with on_float64_device():
        if loss.fn in BUILT_IN_FUNCTIONS and all(param.ndim == 1 for param in loss.params):
            return keyed_loss(loss, batched=True)
        loss, traits = _with_traits(loss)
        if traits.undefined:
            loss, traits = _in_forward_mode(loss, traits)
    if 0 in traits.undefined:
        raise ValueError(
            f"The slope of the loss {str(loss)!r} is NaN at margin 0, where a fit starts. Look for "
            "a root, a power or a quotient of something that is 0 there."
        )
    loss = replace(loss, convex=loss.convex or (traits.convex and not loss.unit_normal))
    return replace(loss, smooth=False, kinks=traits.kinks) if traits.kinks else loss


def _with_traits(loss: MarginLoss) -> tuple[MarginLoss, Traits]:
    loss = _keyed(loss)
    return loss, reduce(Traits.__or__, map(_traits, _distinct(loss)[0]))


def kinks_of(loss: MarginLoss, members: int) -> Kinks:
    """Those of each member of a batch whose loss has been examined."""
    parts, which = _distinct(loss)
    found = joined([_kinks(part) for part in parts])
    return take(found, np.s_[np.broadcast_to(which, members), : loss.kinks])


def _distinct(loss: MarginLoss) -> tuple[list["_Members"], np.ndarray]:
    """The losses that differ in a batch, a few at a time, and which of them each member has."""
    by_member = np.column_stack([p.reshape(len(p), -1) for p in loss.params] or [0])
    _, first, which = np.unique(by_member, axis=0, return_index=True, return_inverse=True)
    formula = without_traits(loss)
    parts = (take(formula, first[at : at + AT_ONCE]) for at in range(0, first.size, AT_ONCE))
    return [*map(_Members.of, parts)], which


def _keyed(loss: MarginLoss) -> MarginLoss:
    try:
        if jax.eval_shape(loss.fn, 0.0, *take(loss.params, 0)).shape == ():
            return keyed_loss(loss, batched=True)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"JAX cannot trace the loss {str(loss)!r}. Write it with jax.numpy, such as "
            "jnp.maximum and jnp.where, in place of NumPy, math, max and if."
        ) from error
    except IndexError:
        pass
    raise ValueError(
        f"The loss {str(loss)!r} must give one number for one margin. In fit_many and "
        "cross_validate, a parameter's first axis is the batch: pass a shared array as a[None]."
    )


class _Members(NamedTuple):
    """Some members' losses in a hashable form, so that they are examined only once."""

    tree: Any
    params: tuple[tuple[tuple[int, ...], bytes], ...]

    @classmethod
    def of(cls, loss: MarginLoss) -> "_Members":
        return cls(jax.tree.structure(loss), tuple((p.shape, p.tobytes()) for p in loss.params))

    @property
    def loss(self) -> MarginLoss:
        params = [np.frombuffer(data).reshape(shape) for shape, data in self.params]
        return self.tree.unflatten(params)

    @property
    def each(self) -> np.ndarray:
        """An array with an entry for each member."""
        return np.zeros(self.params[0][0][0] if self.params else 1)


@lru_cache(64)
@np.errstate(all="ignore")
def _traits(members: _Members) -> Traits:
    values, slopes, _ = on_grid(members.loss, MARGINS, members.each)
    undefined = np.any(np.isfinite(values) & np.isnan(slopes), axis=0) & (abs(MARGINS) <= 200)

    # The slope of a convex loss never falls by more than rounding error.
    noise = 1e-12 * (abs(slopes) + abs(slopes[:, MARGINS == 0]))
    convex = not np.any(slopes + noise < np.fmax.accumulate(slopes, axis=1))

    most = int(np.count_nonzero(_kinks(members).jumps, axis=1).max())
    return Traits(most, convex, frozenset(MARGINS[undefined].tolist()))


@lru_cache(64)
@np.errstate(all="ignore")
def _kinks(members: _Members) -> Kinks:
    return Kinks.of(members.loss, members.each)


def _in_forward_mode(loss: MarginLoss, traits: Traits) -> tuple[MarginLoss, Traits]:
    """If that defines more of its slopes."""
    given = unkeyed_loss(loss)
    try:
        forward, found = _with_traits(replace(given, fn=ForwardMode(given.fn), name=str(given)))
    except TypeError:  # A `custom_vjp` has no forward mode.
        return loss, traits
    return (forward, found) if found.undefined < traits.undefined else (loss, traits)


@dataclass(frozen=True)
class ForwardMode:
    """The same function, differentiated in forward mode.

    Reverse mode multiplies the slope of `jnp.where`'s idle branch by 0, which gives NaN if that
    slope is infinite. Forward mode selects the slope of the branch that was taken.
    """

    fn: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        def rule(primals: Any, tangents: Any) -> Any:
            moved = [i for i, change in enumerate(tangents) if not isinstance(change, SymbolicZero)]
            slopes = jax.jacfwd(self.fn, moved)(*primals)
            changes = (jnp.sum(slope * tangents[i]) for i, slope in zip(moved, slopes, strict=True))
            return (value := self.fn(*primals)), jnp.asarray(sum(changes), value.dtype)

        function = jax.custom_jvp(lambda *arguments: self.fn(*arguments))
        function.defjvp(rule, symbolic_zeros=True)
        return function(*arguments)
