"""A program for one problem, mapped over equal chunks of members on a few threads."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.operators.placements import Placement
from geolr_jax.problems.problem import Problem
from geolr_jax.programs import LARGE, compiled
from geolr_jax.trees import joined, take


def vmapped(program: Callable[..., Any], *arguments: Any) -> Any:
    """Map a program over its first arguments. Rows that the members share stay one array."""
    return compiled(getattr(program, "maps", LARGE), 0, 1, 4, 5)(_vmapped)(program, *arguments)


def _vmapped(
    program: Callable[..., Any], axes: Any, each: Any, shared: Any, static: Any, on: Placement
) -> Any:
    axes = Problem(axes, *[0] * (len(each[0]) - 1))  # type: ignore[arg-type]

    def on_device(subject: Problem, others: Any, shared: Any) -> Any:
        def run(one: Any, rest: Any) -> Any:
            return program(one, *rest, *shared, *static)

        if len(subject.rows.weight) > 1:
            return jax.vmap(run, (axes, 0))(subject, others)
        # Under vmap both sides of a branch would run, and loops take longer to compile.
        one = jax.tree.map(
            lambda axis, part: part if axis is None else take(part, 0),
            axes,
            subject,
            is_leaf=lambda axis: axis is None,
        )
        return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), run(one, take(others, 0)))

    return on.over_members(on_device, axes, 0, None)(each[0], each[1:], shared)


def in_chunks(run: Callable[[Any], Any], items: np.ndarray, width: int, on: Placement) -> Any:
    """Concatenate `run` over equal chunks. The last is filled up, so one program serves all."""
    count, width = items.size, width * on.lanes
    parts = np.pad(items, (0, -count % width), "edge").reshape(-1, width)
    results = on.each(lambda part: jax.device_get(run(part)), parts)
    return take(joined(results), np.s_[:count])
