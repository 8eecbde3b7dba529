"""What a loss need not declare: its kinks and its convexity, read from its values on a grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from geolr_jax.inputs import score_traits
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.score_traits import Lines, ProbeRows
from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.problems import kinks
from geolr_jax.problems.along_margin import along_margin, without_traits
from geolr_jax.problems.derivatives import on_grid
from geolr_jax.problems.kinks import Kinks
from geolr_jax.problems.row_data import RowData, as_keywords
from geolr_jax.programs import arguments_of, is_built_in, keyed_loss, unkeyed_loss
from geolr_jax.trees import joined, take

FAR = 2.0 ** np.arange(8, 41)
# Branches meet, and slopes are undefined, at round margins above all.
MARGINS = np.sort([*-FAR, *kinks.MARGINS, *np.arange(-8, 8.1, 0.25), *FAR])
AT_ONCE = 64  # Losses with different parameters.


class Traits(NamedTuple):
    """Of several losses: the most kinks of any, and what holds for all."""

    kinks: int
    undefined: frozenset[float]  # Margins within ±200 with a finite loss, but a slope of NaN.
    convex: bool
    shift_invariant: bool = True
    drops_absent: bool = True

    def __or__(self, other: "Traits") -> "Traits":
        flags = map(min, self[2:], other[2:])
        return Traits(max(self.kinks, other.kinks), self.undefined | other.undefined, *flags)


def examined(loss: Loss, data: Dataset, classes: int) -> tuple[Loss, RowData | None]:
    """A batch's loss, keyed by what it computes, with the traits that hold for all members.

    It also gives the row data of the rows that stand out. `classes` counts those in one fit.
    """
    with on_float64_device():
        loss, probes = _keyed(loss, data, classes), None
        if is_built_in(loss.fn) and data.row_data is None:
            return loss, None
        if data.row_data or not isinstance(loss, MarginLoss):
            with np.errstate(all="ignore"):
                probes = ProbeRows.of(take(loss, [-1]), data, classes)
        traits = _traits_of(loss, classes, probes)
        if traits.undefined:
            loss, traits = _in_forward_mode(loss, data, classes, probes, traits)
    if 0 in traits.undefined:
        row = "" if probes is None or probes.undefined is None else f" in row {probes.undefined}"
        raise ValueError(
            f"The loss {str(loss)!r} or its slope is NaN at margin 0{row}, where a fit starts. "
            "Look for a root, a logarithm, a power or a quotient of something that is 0 there."
        )
    loss = replace(loss, convex=loss.convex or (traits.convex and not loss.unit_normal))
    if not isinstance(loss, MarginLoss):
        loss = replace(
            loss, shift_invariant=traits.shift_invariant, drops_absent=traits.drops_absent
        )
    if traits.kinks:
        loss = replace(loss, smooth=False, kinks=traits.kinks)
    elif probes:  # Kinks are handled only at fixed margins. Others end a fit as `stalled`.
        loss = replace(loss, smooth=True)
    return loss, probes and probes.extremes


def _traits_of(loss: Loss, classes: int, probes: ProbeRows | None) -> Traits:
    parts = _distinct(loss)[0]
    if probes is None:
        return reduce(Traits.__or__, (_traits(part, classes > 2) for part in parts))
    known = _Members.of(probes.known)
    return reduce(Traits.__or__, (_sampled(part, classes, known) for part in parts))


def kinks_of(loss: Loss, members: int) -> Kinks:
    """Those of each member of a batch whose loss has been examined."""
    parts, which = _distinct(along_margin(loss, 2))
    found = joined([_kinks(part) for part in parts])
    return take(found, np.s_[np.broadcast_to(which, members), : loss.kinks])


def _distinct(loss: Loss) -> tuple[list["_Members"], np.ndarray]:
    """The losses that differ in a batch, a few at a time, and which of them each member has."""
    by_member = np.column_stack([p.reshape(len(p), -1) for p in loss.params] or [0])
    first = which = np.zeros(1, int)
    if len(by_member) > 1:
        _, first, which = np.unique(by_member, axis=0, return_index=True, return_inverse=True)
    formula = without_traits(loss)
    parts = (take(formula, first[at : at + AT_ONCE]) for at in range(0, first.size, AT_ONCE))
    return [*map(_Members.of, parts)], which


def _keyed(loss: Loss, data: Dataset, classes: int) -> Loss:
    first = (0,) * data.varying[1]
    row, found = as_keywords(take(data.row_data, (*first, ..., 0)), float), None
    if not (is_built_in(loss.fn) and any(p.ndim != 1 + loss.param_ndim for p in loss.params)):
        try:
            return keyed_loss(loss, batched=True, classes=classes, row=row)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"JAX cannot trace the loss {str(loss)!r}. Write it with jax.numpy, such as "
                "jnp.maximum and jnp.where, in place of NumPy, math, max and if."
            ) from error
        except (TypeError, ValueError, IndexError):
            found = _result(loss, classes, row)
            if getattr(found, "shape", None) == ():
                raise
    each = "margin" if isinstance(loss, MarginLoss) else "row"
    gives = f", not the shape {found.shape}" if isinstance(found, jax.ShapeDtypeStruct) else ""
    grids = (
        " A parameter's first axis is a grid in fit_many, path and cross_validate, where a shared "
        "array is passed as a[None]. Other calls take one value; give ablate a loss for each."
    )
    raise ValueError(
        f"The loss {str(loss)!r} must give one number for one {each}{gives}."
        + grids * bool(loss.params)
    )


def _result(loss: Loss, classes: int, row: dict[str, Any]) -> Any:
    """The shape of what it gives, or None if it indexes what is not there."""
    try:
        return jax.eval_shape(loss.fn, *arguments_of(loss, float, True, classes), **row)
    except IndexError:
        return None
    except (TypeError, ValueError) as error:
        if not isinstance(loss, MarginLoss):
            error.add_note(
                f"A Loss gets {classes} scores and a target of {classes} floats. For a loss of "
                "integer labels, pass lambda z, t: loss(z, t.argmax())."
            )
        raise


class _Members(NamedTuple):
    """Some members' losses in a hashable form, so that they are examined only once."""

    tree: Any
    leaves: tuple[tuple[tuple[int, ...], bytes], ...]

    @classmethod
    def of(cls, batch: Any) -> "_Members":
        leaves, tree = jax.tree.flatten(batch)
        return cls(tree, tuple((x.shape, np.asarray(x, float).tobytes()) for x in leaves))

    @property
    def batch(self) -> Any:
        return self.tree.unflatten([np.frombuffer(x).reshape(shape) for shape, x in self.leaves])

    @property
    def each(self) -> np.ndarray:
        """An array with an entry for each member."""
        return np.zeros(self.leaves[0][0][0] if self.leaves else 1)


@lru_cache(64)
@np.errstate(all="ignore")
def _traits(members: _Members, softmax: bool) -> Traits:
    values, slopes, _ = on_grid(members.batch, MARGINS, members.each)
    undefined = np.any(np.isfinite(values) & np.isnan(slopes), axis=0) & (abs(MARGINS) <= 200)

    # The slope of a convex loss never falls by more than rounding error.
    noise = 1e-12 * (abs(slopes) + abs(slopes[:, MARGINS == 0]))
    convex = not np.any(slopes + noise < np.fmax.accumulate(slopes, axis=1))
    # A softmax margin is concave in the scores, so a loss of it must also never rise.
    convex &= not (softmax and np.any(slopes > noise))

    most = int(np.count_nonzero(_kinks(members).jumps, axis=1).max())
    return Traits(most, frozenset(MARGINS[undefined].tolist()), convex)


@lru_cache(64)
@np.errstate(all="ignore")
def _sampled(members: _Members, classes: int, known: _Members) -> Traits:
    loss, lines = members.batch, Lines.of(members.each.size, classes, known.batch)
    values, slopes = lines.read(loss)
    most, is_binary = 0, classes == 2 and lines.rows.row_data is None
    if is_binary and score_traits.is_of_margins(loss, lines, values):
        most = _traits(_Members.of(without_traits(along_margin(loss, 2))), False).kinks
    return Traits(
        most,
        score_traits.undefined(lines, values, slopes),
        score_traits.is_convex(lines, slopes),
        score_traits.is_shift_invariant(slopes),
        score_traits.drops_absent(loss, lines),
    )


@lru_cache(64)
@np.errstate(all="ignore")
def _kinks(members: _Members) -> Kinks:
    return Kinks.of(members.batch, members.each)


def _in_forward_mode(
    loss: Loss, data: Dataset, classes: int, probes: ProbeRows | None, traits: Traits
) -> tuple[Loss, Traits]:
    """If that defines more of its slopes."""
    given = unkeyed_loss(loss)
    try:
        forward = replace(given, fn=ForwardMode(given.fn), name=str(given))
        found = _traits_of(forward := _keyed(forward, data, classes), classes, probes)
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

    def __call__(self, /, *arguments: Any, **row: Any) -> Any:
        def flat(*values: Any) -> Any:
            named = dict(zip(row, values[len(arguments) :], strict=True))
            return self.fn(*values[: len(arguments)], **named)

        def rule(primals: Any, tangents: Any) -> Any:
            moved = [i for i, change in enumerate(tangents) if not isinstance(change, SymbolicZero)]
            slopes = jax.jacfwd(flat, moved)(*primals)
            changes = (jnp.sum(slope * tangents[i]) for i, slope in zip(moved, slopes, strict=True))
            return (value := flat(*primals)), jnp.asarray(sum(changes), value.dtype)

        function = jax.custom_jvp(flat)
        function.defjvp(rule, symbolic_zeros=True)
        return function(*arguments, *row.values())
