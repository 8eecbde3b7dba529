"""A program for one problem, mapped over equal chunks of members on a few threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.fitting.batch import take
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows

WORKERS = min(os.cpu_count() or 1, 4)


def _vmapped(program: Callable[..., Any], axes: Any, each: Any, shared: Any, static: Any) -> Any:
    """Map a program over its first arguments. Rows that the members share stay one array."""
    subject, *others = each
    if not isinstance(subject, Rows):
        axes = Problem(axes, *[0] * (len(subject) - 1))  # type: ignore[arg-type]

    def run(one: Any, rest: Any) -> Any:
        return program(one, *rest, *shared, *static)

    if len((subject if isinstance(subject, Rows) else subject.rows).weight) > 1:
        return jax.vmap(run, (axes, 0))(subject, others)
    # Under vmap both sides of a branch would run, and loops take longer to compile.
    one = jax.tree.map(
        lambda axis, part: part if axis is None else take(part, 0),
        axes,
        subject,
        is_leaf=lambda axis: axis is None,
    )
    return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), run(one, take(others, 0)))


vmapped = jax.jit(_vmapped, static_argnums=(0, 1, 4))
# Where jax still has its older CPU code generator, that compiles sooner and runs a little slower.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None
vmapped_sooner = jax.jit(_vmapped, static_argnums=(0, 1, 4), compiler_options=_OLDER)


def in_chunks(run: Callable[[np.ndarray], Any], items: np.ndarray, width: int) -> Any:
    """Concatenate `run` over equal chunks. The last is filled up, so one program serves all."""
    count = items.size
    parts = np.pad(items, (0, -count % width), "edge").reshape(-1, width)
    results = in_threads(lambda part: jax.device_get(run(part)), parts)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *results)


def elementwise(function: Callable[[jax.Array], Any], values: np.ndarray) -> np.ndarray:
    """A JAX function of each value, in float64. It is called on blocks of a few sizes only."""
    size = 2**8 if values.size <= 2**8 else 2**12 if values.size <= 2**14 else 2**16
    blocks = np.pad(values.ravel(), (0, -values.size % size if values.size else size))
    with jax.enable_x64(True):
        results = [function(jax.device_put(block)) for block in blocks.reshape(-1, size)]
    return np.concatenate(results)[: values.size].reshape(values.shape)


def in_threads(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Small programs and factorisations leave cores idle, so a few run at once."""
    items = list(items)
    if len(items) == 1:
        return [work(items[0])]
    device = jax.config.jax_default_device

    def in_context(item: Any) -> Any:
        with jax.enable_x64(True), jax.default_device(device):  # Both hold for one thread only.
            return work(item)

    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(in_context, items))
