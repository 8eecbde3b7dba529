"""Which devices run a job, and whether they share out its rows or its members."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from geolr_jax.collectives import devices_of
from geolr_jax.forks import require_unforked
from geolr_jax.hosts import Hosts
from geolr_jax.operators.out_of_core import OutOfCore, Resident
from geolr_jax.operators.precision import require_float64
from geolr_jax.settings import own_settings
from geolr_jax.threads import WORKERS, in_threads, single_threaded_blas

AXIS = "shards"
HOST_BUDGET = 2**28  # Bytes.
# A chunk gets 1/16 of the free memory, since several run at once and their sizes are estimates.
SHARE_OF_FREE = 16
MOST_COPIED = 2**25  # Entries of the largest X that is copied whole to each device.
LEAD = 256  # About how many times a CPU's work an accelerator does in the same time.


class Hardware(NamedTuple):
    """What a refit must know about where a fit ran. Unlike devices, it can be pickled."""

    default_cpu: bool  # It ran on the first CPU device alone, which `device="cpu"` selects.
    many_processes: bool


@dataclass(frozen=True)
class Placement:
    devices: tuple[Any, ...]
    budget: int = HOST_BUDGET  # Bytes, for a chunk of work on one device.
    workers: int = WORKERS
    by_members: bool = False

    def __post_init__(self) -> None:
        """Refuse to run in a forked process. `opened` builds a placement, so it checks too."""
        require_unforked()

    @classmethod
    def of(cls, device: Any, mesh: Any, X: Any) -> "Placement":
        """The requested devices, or else those that hold X, or else JAX's default device."""
        if mesh is not None:
            devices = devices_of(mesh)
        elif device is None and isinstance(X, Resident):
            shards = sorted(X.array.addressable_shards, key=lambda s: s.index[0].start or 0)
            devices = tuple(shard.device for shard in shards)
        else:
            devices = (as_device(jax.config.jax_default_device if device is None else device),)
        require_float64(devices)
        own = [device for device in devices if device.process_index == jax.process_index()]
        # All processes must cut their work into the same chunks.
        offers = Hosts.of(mesh).gathered((min(map(_budget, own)), WORKERS))
        return cls(devices, *map(min, zip(*offers, strict=True)))

    def for_job(self, X: Any, members: int) -> "Placement":
        """The placement that shards members instead of rows, if X is stacked or small enough.

        The devices then need not communicate at all.
        """
        whole = not isinstance(X, OutOfCore) or (
            isinstance(X, Resident) and len(X.array.devices()) < 2
        )
        small = whole and members >= len(self.devices) and X.size <= MOST_COPIED
        return replace(self, by_members=len(self.devices) > 1 and (X.ndim == 3 or small))

    @property
    def in_this_process(self) -> "Placement":
        own = (device for device in self.devices if device.process_index == jax.process_index())
        return replace(self, devices=tuple(own))

    @property
    def first(self) -> "Placement":
        return replace(self, devices=self.in_this_process.devices[:1], by_members=False)

    @property
    def accelerated(self) -> bool:
        return self.devices[0].platform != "cpu"

    @property
    def is_host(self) -> bool:
        """Whether it is a single CPU, so that NumPy can do the work just as well."""
        return len(self.devices) == 1 and not self.accelerated

    @property
    def processes(self) -> int:
        return len({device.process_index for device in self.devices})

    @property
    def hardware(self) -> Hardware:
        first = self.devices[0]
        default_cpu = self.is_host and first == first.client.local_devices()[0]
        return Hardware(default_cpu, many_processes=self.processes > 1)

    @property
    def by_rows(self) -> bool:
        return len(self.devices) > 1 and not self.by_members

    @property
    def lanes(self) -> int:
        """How many chunks of members run in parallel in one call."""
        return len(self.devices) if self.by_members else 1

    @property
    def pace(self) -> int:
        return LEAD if self.accelerated else 1

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.devices, (AXIS,))

    @contextmanager
    def opened(self) -> Iterator[None]:
        """A context with float64 on and these devices as the default. Every fit runs in it."""
        with own_settings(self.first.devices[0]), single_threaded_blas():
            yield

    def put(self, tree: Any, by_member: bool = False) -> Any:
        """Copy arrays to every device, or if `by_member` shard them along their first axis."""
        if len(self.devices) == 1:
            return jax.device_put(tree, self.devices[0])
        sharding = NamedSharding(self.mesh, P(AXIS) if by_member else P())
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        # `device_put` would broadcast the data, to check that all processes agree.
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree
        )

    def over_members(self, function: Callable[..., Any], *axes: Any) -> Callable[..., Any]:
        """Wrap a function for tracing, so that it runs on each device's share of the members.

        As for `vmap`, `axes` marks the arguments that have a member axis.
        """
        if self.accelerated:  # TF32 keeps three digits, in a user's loss or optimiser too.
            function = jax.default_matmul_precision("highest")(function)
        if not self.by_members:
            return function
        specs = jax.tree.map(
            lambda axis: P() if axis is None else P(AXIS), axes, is_leaf=lambda axis: axis is None
        )
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=specs, out_specs=P(AXIS), check_vma=False
        )

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Map `work` over the items, on threads unless the rows are sharded.

        Devices that exchange sums must all reach them in the same order.
        """
        return list(map(work, items)) if self.by_rows else in_threads(work, items)

    def __str__(self) -> str:
        first, count = self.devices[0], len(self.devices)
        model = f" ({first.device_kind})" * (first.device_kind != first.platform)
        if count == 1:
            number = first.client.local_devices().index(first)
            return first.platform + f":{number}" * (number > 0) + model
        kind, processes = first.platform + model, self.processes
        shared = "members" if self.by_members else "rows"
        return f"{count} × {kind}{f' in {processes} processes' * (processes > 1)}, by {shared}"


def as_device(asked: Any) -> Any:
    """A JAX device from itself or a name such as "cpu", "gpu" or "gpu:1". None means the first."""
    if isinstance(asked, jax.Device):
        return asked
    if asked is None:
        return jax.local_devices()[0]
    kind, _, number = str(asked).strip().lower().partition(":")
    try:
        if kind and (not number or number.isdecimal()):
            return jax.local_devices(backend=kind)[int(number or 0)]
    except (RuntimeError, IndexError):
        pass
    found = ", ".join(f"{d.platform}:{at}" for at, d in enumerate(jax.local_devices()))
    lacks = kind in ("gpu", "cuda") and jax.default_backend() == "cpu"
    hint = " An NVIDIA GPU needs its driver, and `pip install geolr-jax[cuda]`." * lacks
    raise ValueError(f"There is no device {str(asked)[:80]!r}. JAX has {found}.{hint}")


def _budget(device: Any) -> int:
    """The bytes that a chunk of work may use on the device.

    It is a power of two, so that small changes in free memory compile nothing new.
    """
    stats = (device.platform != "cpu" and device.memory_stats()) or {}
    if (limit := stats.get("bytes_limit") or 0) <= 0:  # Not every allocator knows one.
        return HOST_BUDGET
    free = limit - (stats.get("bytes_in_use") or 0)
    return 1 << max(free // SHARE_OF_FREE, 2**20).bit_length() >> 1
