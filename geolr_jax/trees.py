"""Batches as pytrees whose arrays all have a leading axis of members."""

from typing import Any

import jax
import numpy as np


def take(tree: Any, index: Any) -> Any:
    """Index every array of a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Any, index: Any, part: Any) -> Any:
    """A copy of a pytree, with `part` at that index of every array."""

    def written(leaf: np.ndarray, values: np.ndarray) -> np.ndarray:
        leaf = leaf.copy()
        leaf[index] = values
        return leaf

    return jax.tree.map(written, tree, part)


def joined(parts: list[Any]) -> Any:
    """Batches, one after another."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts) if parts[1:] else parts[0]


def summed(parts: list[Any]) -> Any:
    """In float64."""
    return jax.tree.map(lambda first, *others: sum(others, np.asarray(first, float)), *parts)
