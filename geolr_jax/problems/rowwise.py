"""A JAX function that treats each row alone, applied to a batch in NumPy or JAX arrays.

For NumPy, all members' rows go end to end, padded to one of a few lengths. So a function compiles
once or twice, whatever the numbers of rows and members.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.losses import MarginLoss
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.programs import SMALL, compiled, keyed, keyed_loss
from geolr_jax.trees import as_batch, take

type Shapes = tuple[tuple[int, ...], ...]

# The lengths that are compiled, and the most values for which each is used. One takes 0.1 s to
# compile, so a user's loss, which may serve a single job, gets fewer than a built-in one.
LENGTHS = {2**11: 2**15, 2**15: math.inf}
BUILT_IN_LENGTHS = {2**10: 3 * 2**10, 2**12: 3 * 2**12, 2**14: 3 * 2**14, 2**16: math.inf}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Lines:
    """Several arrays as the lines of one, since passing an array costs as much as 1,000 rows."""

    values: Any
    shapes: Shapes = field(metadata={"static": True})  # Of the arrays, without their last axis.


def _split(lines: Any, shapes: Shapes) -> list[Any]:
    parts = zip(_places(shapes), shapes, strict=True)
    return [lines[own].reshape(shape + lines.shape[1:]) for own, shape in parts]


@lru_cache(256)
def _places(shapes: Shapes) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(map(math.prod, shapes), initial=0))]


def rowwise(
    function: Callable[..., Any], each: Any, arrays: list[Any], like: Any, lengths: Any = LENGTHS
) -> list[Any]:
    """`function(each, *arrays)` for every member. It must be hashable, and return several arrays.

    All have the axes (members, ..., rows), and one that the members share may have a first axis of
    1. `like` has the shape (members, rows), and the type to compute in.
    """
    (members, n), count = like.shape, like.size
    if not isinstance(like, np.ndarray):
        arrays = [jnp.broadcast_to(array, (members, *array.shape[1:])) for array in arrays]
        # Otherwise XLA fuses the slicing of a block into the loss, which then runs at half speed.
        arrays = jax.lax.optimization_barrier(
            [x if x.dtype.kind in "iu" else x.astype(like.dtype) for x in arrays]
        )
        return jax.vmap(function)(each, *arrays)

    leaves = jax.tree.leaves(each)
    varies = members > 1 and any(np.any(leaf != leaf[0]) for leaf in leaves)
    if varies:  # A further line says whose each row is.
        length = next(length for length in (*LENGTHS, members) if length >= members)
        arrays = [*arrays, np.arange(members)[:, None]]
    if leaves:
        each = take(each, np.arange(length) % members if varies else 0)
    size = next(length for length, most in lengths.items() if count <= most)
    shapes = tuple(array.shape[1:-1] for array in arrays)
    lines = np.empty((_places(shapes)[-1].stop, count + -count % size or size), like.dtype)
    lines[:, count:], used = 0, lines[:, :count].reshape(len(lines), members, n)
    for place, array in zip(_split(used, shapes), arrays, strict=True):
        place[...] = array.transpose(*range(1, array.ndim - 1), 0, -1)

    parts = (lines[:, start : start + size] for start in range(0, count or 1, size))
    first, *others = (_packed(function, shapes, varies, each, part) for part in parts)
    whole = np.hstack([p.values for p in (first, *others)]) if others else np.asarray(first.values)
    found = _split(whole[:, :count].reshape(len(whole), members, n), first.shapes)
    return [array.transpose(-2, *range(array.ndim - 2), -1) for array in found]


@compiled(SMALL, 0, 1, 2)
def _packed(function: Any, shapes: Shapes, varies: bool, each: Any, lines: Any) -> _Lines:
    def of_row(*arrays: Any) -> Any:
        own = take(each, arrays[-1].astype(int))
        return take(function(own, *(array[..., None] for array in arrays[:-1])), (..., 0))

    arrays = _split(lines, shapes)
    found = jax.vmap(of_row, -1, -1)(*arrays) if varies else function(each, *arrays)
    flat = jnp.concatenate([array.reshape(-1, lines.shape[1]) for array in found])
    return _Lines(flat, tuple(array.shape[:-1] for array in found))


@dataclass(frozen=True)
class _OfValues:
    function: Callable[..., Any]

    def __call__(self, arguments: Any, values: Any) -> Any:
        return [self.function(*arguments, values)]


def elementwise(
    function: Callable[..., Any], values: np.ndarray, loss: MarginLoss | None = None
) -> np.ndarray:
    """`function(value)`, or `function(loss, value)`, for each value in float64."""
    with on_float64_device():
        line = np.asarray(values, float).reshape(1, -1)
        arguments = as_batch([keyed_loss(loss)] if loss else [])
        function = _OfValues(function if loss else keyed(function, np.zeros(1)))
        return rowwise(function, arguments, [line], line)[0].reshape(np.shape(values)).copy()


@dataclass(frozen=True)
class _OfLines:
    function: Callable[..., Any]

    def __call__(self, _: None, values: Any) -> Any:
        return [jax.vmap(self.function, -1, -1)(values)]


def by_lines(function: Callable[..., Any], values: np.ndarray) -> np.ndarray:
    """`function(line)` for each line along the last axis, in float64."""
    with on_float64_device():
        lines = np.asarray(values, float).reshape(1, -1, values.shape[-1]).mT
        function = _OfLines(keyed(function, np.zeros(values.shape[-1])))
        found = np.moveaxis(rowwise(function, None, [lines], lines[:, 0])[0][0], -1, 0)
        return found.reshape(*values.shape[:-1], *found.shape[1:]).copy()
