"""Batches as pytrees whose arrays all have a leading axis of members."""

from typing import Any

import jax
import numpy as np


def take(tree: Any, index: Any) -> Any:
    """Index every array of a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def as_view(index: np.ndarray) -> Any:
    """A run of numbers as a slice, which copies nothing."""
    return np.s_[index[0] : index[-1] + 1] if np.all(np.diff(index) == 1) else index


def put(tree: Any, index: Any, part: Any) -> Any:
    """A copy of a pytree, with `part` at that index of every array."""
    tree = jax.tree.map(np.array, tree)
    write(tree, index, part)
    return tree


def write(tree: Any, index: Any, part: Any) -> None:
    """The same in place."""
    jax.tree.map(lambda leaf, values: leaf.__setitem__(index, values), tree, part)


def choose[T](condition: Any, if_true: T, if_false: T) -> T:
    """`where` for pytrees, member by member."""
    if isinstance(condition, np.ndarray) and condition.all():
        return if_true

    def pick(a: Any, b: Any) -> Any:
        shape = condition.shape + (1,) * (max(np.ndim(a), np.ndim(b)) - condition.ndim)
        return condition.__array_namespace__().where(condition.reshape(shape), a, b)

    return jax.tree.map(pick, if_true, if_false)


def joined(parts: list[Any]) -> Any:
    """Batches, one after another."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts) if parts[1:] else parts[0]


def summed(parts: list[Any]) -> list[Any]:
    """Of tuples of arrays, in float64. None stays None."""
    return [
        None if first is None else sum(others, np.asarray(first, float))
        for first, *others in zip(*parts, strict=True)
    ]
