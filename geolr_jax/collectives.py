"""JAX's processes: how they meet, and what they exchange."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from geolr_jax.forks import is_forked, require_unforked
from geolr_jax.messages import decoded, encoded
from geolr_jax.settings import own_settings
from geolr_jax.stderr import UNUSABLE

LEAVING = -1  # In place of a message's size.
PATIENCE = 30  # Seconds without a sign of life, after which a process counts as dead.


def connect(*arguments: Any, **named: Any) -> Mesh:
    """Join the job's other processes, and return a mesh of all their devices.

    It takes the arguments of `jax.distributed.initialize`, which needs none under Slurm. From here
    on, a process that fails or ends early ends the others, which would wait for it.
    """
    waits: Any = {"heartbeat_timeout_seconds": PATIENCE}
    jax.distributed.initialize(*arguments, **waits | named)
    _never_keep_others_waiting()
    return Mesh(jax.devices(), ("rows",))


@cache
def _never_keep_others_waiting() -> None:
    """At exit JAX waits for the other processes, which may be waiting for this one."""
    report = sys.excepthook

    def report_and_leave(*error: Any) -> None:
        try:
            report(*error)
            for stream in (sys.stdout, sys.stderr):
                with suppress(*UNUSABLE):
                    stream.flush()
        finally:
            os._exit(1)

    sys.excepthook = report_and_leave
    atexit.register(_say_farewell)


def _say_farewell() -> None:
    """Every call begins with `gathered`, so this meets either that or another farewell."""
    if jax.distributed.is_initialized() and jax.process_count() > 1 and not is_forked():
        _across(np.array([LEAVING]), jnp.asarray)


def devices_of(mesh: Any) -> tuple[Any, ...]:
    """Those of a mesh or a list, process by process."""
    devices = np.ravel(getattr(mesh, "devices", mesh)).tolist()
    if not devices or not all(isinstance(device, jax.Device) for device in devices):
        raise TypeError(f"mesh must be a jax.sharding.Mesh or a list of devices, not {mesh!r}.")
    if len(set(devices)) < len(devices):
        raise ValueError("mesh lists a device twice.")
    return tuple(sorted(devices, key=lambda device: device.process_index))


def rank_in(mesh: Any) -> int | None:
    """This process's number, if the mesh spans several."""
    processes = {device.process_index for device in devices_of(mesh)}
    if processes != {jax.process_index()} and len(processes) < jax.process_count():
        raise ValueError("mesh must hold devices of this process alone, or of every process.")
    if len(processes) == 1:
        return None
    _never_keep_others_waiting()
    return jax.process_index()


def gathered(value: Any) -> list[Any]:
    """Each process's value. If one cannot be sent, every process raises a TypeError."""
    try:
        content = encoded((value, None))
    except TypeError as error:
        content = encoded((None, str(error)))
    message = np.frombuffer(content, np.uint8)
    sizes = _across(np.array([message.size]), jnp.asarray)
    if sizes.min() == LEAVING:
        atexit.unregister(_say_farewell)
        raise RuntimeError(f"Process {sizes.argmin()} has ended before this call.")
    padded = np.pad(message, (0, (1 << int(sizes.max()).bit_length()) - message.size))
    received = [decoded(line.tobytes()) for line in _across(padded, jnp.asarray)]
    for rank, (_, refusal) in enumerate(received):
        if refusal is not None:
            raise TypeError(f"In process {rank}: {refusal}")
    return [value for value, _ in received]


def total(values: Any) -> np.ndarray:
    return _across(np.asarray(values), _sum)


def _sum(lines: Any) -> Any:
    return lines.sum(axis=0)


def _across(values: np.ndarray, combine: Callable[[Any], Any]) -> np.ndarray:
    """`combine` of an array with each process's values as a line."""
    require_unforked()
    apart, program = _collective(combine)
    with own_settings():
        return np.array(program(jax.make_array_from_process_local_data(apart, values[None])))


@cache
def _collective(combine: Callable[[Any], Any]) -> tuple[NamedSharding, Any]:
    firsts = [jax.local_devices(rank)[0] for rank in range(jax.process_count())]
    mesh = Mesh(firsts, ("hosts",))
    return NamedSharding(mesh, P("hosts")), jax.jit(combine, out_shardings=NamedSharding(mesh, P()))
