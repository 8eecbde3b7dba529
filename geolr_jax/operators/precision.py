"""Which devices have float64, on which every fit's accuracy rests."""

__lazy_modules__ = ["jax"]

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

from geolr_jax.forks import require_unforked
from geolr_jax.settings import own_settings

# They are known by name, since a trial would not do: Apple's GPUs may abort the process, and a TPU
# silently imitates float64 with pairs of float32.
WITHOUT_FLOAT64 = ("metal", "mps", "tpu")


def has_float64(device: Any) -> bool:
    """Whether a device, or the platform with this name, supports float64."""
    return getattr(device, "platform", device).lower() not in WITHOUT_FLOAT64


def require_float64(devices: Iterable[Any]) -> None:
    for device in devices:
        if not has_float64(device):
            raise ValueError(
                f"A {device.platform} device has no float64, which geolr_jax needs even with "
                "dtype='float32'. Pass device='cpu' with X as a NumPy array, or set "
                "JAX_PLATFORMS=cpu."
            )


@contextmanager
def on_float64_device() -> Iterator[None]:
    """A float64 context on JAX's default device, or on the CPU if that lacks float64.

    It is for programs that have no placement.
    """
    require_unforked()
    # Named as a placement names it, or JAX would compile the same program again.
    device = jax.config.jax_default_device or jax.local_devices()[0]
    if not has_float64(device):
        device = jax.local_devices(backend="cpu")[0]
    with own_settings(device):
        yield
