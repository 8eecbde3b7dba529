"""Batches as pytrees whose arrays all have a leading axis of members."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax


def take(tree: Any, index: Any) -> Any:
    """Index every array of a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def as_batch(tree: Any, xp: Any = np) -> Any:
    """One member as a batch of one."""
    return jax.tree.map(lambda leaf: xp.asarray(leaf)[None], tree)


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
    if isinstance(condition, np.ndarray) and condition.all() == condition.any():
        return if_true if condition.any() else if_false

    def pick(a: Any, b: Any) -> Any:
        shape = condition.shape + (1,) * (max(np.ndim(a), np.ndim(b)) - condition.ndim)
        return condition.__array_namespace__().where(condition.reshape(shape), a, b)

    return jax.tree.map(pick, if_true, if_false)


def joined(parts: list[Any]) -> Any:
    """Batches, one after another."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts) if parts[1:] else parts[0]


def repeat[T](
    body: Callable[[Any, T], T], goes_on: Callable[[Any, T], Any], fixed: Any, carry: T
) -> T:
    """Replace `carry` by `body(fixed, carry)`, for each member while `goes_on(fixed, carry)`.

    In NumPy, a member leaves the batch when it is done. In JAX it stands still.
    """
    if not isinstance(jax.tree.leaves(carry)[0], np.ndarray):

        def step(now: tuple[Any, T]) -> tuple[Any, T]:
            going, moved = now[0], body(fixed, now[1])
            moved = moved if going.size == 1 else choose(going, moved, now[1])
            return going & goes_on(fixed, moved), moved

        return lax.while_loop(lambda now: now[0].any(), step, (goes_on(fixed, carry), carry))[1]

    whole, places = carry, None
    while True:
        if not (going := goes_on(fixed, carry)).all():
            whole = carry if places is None else put(whole, places, carry)
            if not going.any():
                return whole
            places = np.flatnonzero(going) if places is None else places[going]
            fixed, carry = take((fixed, carry), going)
        carry = body(fixed, carry)


def only_where[T](needed: Any, compute: Callable[[Any], T], fixed: Any, otherwise: T) -> T:
    """`compute(fixed)` for the members that need it. Unlike `cond`, it saves work under `vmap`."""

    def once(fixed: Any, now: tuple[Any, T]) -> tuple[Any, T]:
        return ~now[0], compute(fixed)

    return repeat(once, lambda _, now: now[0], fixed, (needed, otherwise))[1]
