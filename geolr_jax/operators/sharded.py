"""A matrix whose rows lie on several devices. Each sums over its own, and they add those up."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from geolr_jax.operators.blocks import Block, Matrix, Visit
from geolr_jax.operators.out_of_core import Divided
from geolr_jax.operators.placements import AXIS, Placement

COLLECTIVES: dict[Any, Any] = {jnp.add: lax.psum, jnp.maximum: lax.pmax}


class Shard(NamedTuple):
    """One device's range of rows.

    All shards are equally long, so a shorter range overlaps its neighbour or is padded.
    """

    first: Any  # The row at which it begins.
    start: Any  # It owns the rows from `start` to `end`, and ignores the overlap.
    end: Any

    def owns(self, rows: Array) -> Array:
        return (rows >= self.start) & (rows < self.end)


def shards_of(X: Any, placement: Placement) -> tuple[Shard, int]:
    """Each device's shard, and their common length. A process's rows stay on its own devices."""
    n = X.shape[0]
    counts = [len(list(own)) for _, own in groupby(placement.devices, lambda d: d.process_index)]
    spans = pairwise(X.edges if isinstance(X, Divided) else [0, n])
    starts = [
        low + (high - low) * np.arange(count) // count
        for (low, high), count in zip(spans, counts, strict=True)
    ]
    edges = np.concatenate([*starts, [n]])
    length = int(np.diff(edges).max())
    return Shard(np.minimum(edges[:-1], n - length), edges[:-1], edges[1:]), length


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sharded(Matrix):
    """Labels and weights are not sharded, so solvers see the rows as they do on one device."""

    local: Any  # The devices' matrices, with their arrays end to end.
    shards: Shard
    origin: Array
    length: int = field(metadata={"static": True})
    mesh: Mesh = field(metadata={"static": True})

    @classmethod
    def of(
        cls, X: Any, origin: Any, placement: Placement, make: Callable[[int, int], Any]
    ) -> "Sharded":
        """Shard X. `make(first, length)` must return the matrix of that range of rows."""
        (shards, length), mesh = shards_of(X, placement), placement.mesh
        own = [
            jax.device_put((replace(make(int(first), length), filled=None), shard), device)
            for at, (device, first) in enumerate(zip(placement.devices, shards.first, strict=True))
            if device.process_index == jax.process_index()
            for shard in [Shard(*(part[at : at + 1] for part in shards))]
        ]

        def joined(*arrays: Array) -> Array:
            shape = (mesh.size * len(arrays[0]), *arrays[0].shape[1:])
            sharding = NamedSharding(mesh, P(AXIS))
            return jax.make_array_from_single_device_arrays(shape, sharding, list(arrays))

        local, joined_shards = jax.tree.map(joined, *own)
        return cls(local, joined_shards, origin, length, mesh)

    def across[T](self, work: Callable[[Any, Shard], T], combine: Any = jnp.add) -> T:
        """Run `work(matrix, shard)` on each device, and reduce the results with `combine`."""

        def run(local: Any, shards: Shard) -> Any:
            found = work(replace(local, filled=self.length), Shard(*(x[0] for x in shards)))
            return COLLECTIVES[combine](found, AXIS)

        mapped = jax.shard_map(
            run, mesh=self.mesh, in_specs=P(AXIS), out_specs=P(), check_vma=False
        )
        return mapped(self.local, self.shards)

    def scan[T](self, visit: Visit[T], carry: T, n: int, combine: Any = jnp.add) -> T:
        def work(local: Matrix, shard: Shard) -> T:
            return local.scan(_within(shard, visit), carry, self.length)

        return self.across(work, combine)

    def scan_in_full[T](
        self,
        visit: Visit[T],
        carry: T,
        n: int,
        combine: Any = jnp.add,
        size: int | None = None,
        part: Any = (0, 1),
    ) -> T:
        def work(local: Matrix, shard: Shard) -> T:
            own_size = size and min(size, self.length)
            return local.scan_in_full(
                _within(shard, visit), carry, self.length, combine, own_size, part
            )

        return self.across(work, combine)

    def whole(self, n: int) -> "Whole":
        return Whole(self, n)

    def rows(self, start: Array | int, count: int) -> Block:
        raise NotImplementedError("Sharded rows are only summed over, scored or picked.")


def _within[T](shard: Shard, visit: Visit[T]) -> Visit[T]:
    def visit_own(start: Any, block: Any, own: Array, carry: T) -> T:
        start = shard.first + start
        return visit(start, block, own & shard.owns(start + jnp.arange(own.size)), carry)

    return visit_own


class Whole(NamedTuple):
    """All rows as one block, with only the operations that optax runs need."""

    matrix: Sharded
    n: int

    def times(self, coefficients: Array) -> Array:
        def work(local: Matrix, shard: Shard) -> Array:
            scores = local.whole(length).times(coefficients)
            scores = jnp.where(shard.owns(shard.first + jnp.arange(length)), scores, 0)
            zero = jnp.zeros((*scores.shape[:-1], self.n), scores.dtype)
            return lax.dynamic_update_slice_in_dim(zero, scores, shard.first, -1)

        length = self.matrix.length
        return self.matrix.across(work)

    def take(self, rows: Array) -> Any:
        def work(local: Matrix, shard: Shard) -> Any:
            picked = local.whole(length).take((rows - shard.first).clip(0, length - 1))
            return jax.tree.map(lambda x: jnp.where(shard.owns(rows)[:, None], x, 0), picked)

        length = self.matrix.length
        return self.matrix.across(work)
