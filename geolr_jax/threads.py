"""Small programs and factorisations leave cores idle, so a few run at once."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from geolr_jax.settings import own_settings

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
WORKERS = min(_CORES or 1, 8)

_this_thread, _limiting = threading.local(), threading.RLock()
_holders: set[object] = set()
_limits: dict[bool, Any] = {}


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(WORKERS, "geolr", lambda: setattr(_this_thread, "works", True))


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):  # A fork copies the pool, but not its threads.
    os.register_at_fork(after_in_child=_start_pool)


def in_threads(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """`work` on each item. Within a worker they run one by one, as the others are busy."""
    items = list(items)
    if len(items) == 1 or hasattr(_this_thread, "works"):
        return [work(item) for item in items]
    device, errors = jax.config.jax_default_device, np.geterr()

    def in_context(item: Any) -> Any:
        # Both hold for one thread only.
        with own_settings(device), np.errstate(**errors):
            return work(item)

    return list(_pool.map(in_context, items))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """While our threads run, NumPy's own would spin and take their cores.

    The limit holds for the whole process, and the number of threads changes how a product rounds.
    So it is lifted only when no thread is left within it.
    """
    token = object()
    try:
        with _limiting:
            _holders.add(token)
            if (with_scipy := "scipy.linalg" in sys.modules) not in _limits:
                _limits[with_scipy] = _blas(with_scipy).limit(limits=1)
                # threadpoolctl heeds no other thread until one of this thread's blocks has ended.
                with _blas(with_scipy).limit(limits=1):
                    pass
        yield
    finally:
        with _limiting:
            _holders.discard(token)
            while _limits and not _holders:
                with _limits.popitem()[1]:  # Leaving it restores the limits that it found.
                    pass


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    """Finding the libraries is slow. SciPy brings a second one."""
    return ThreadpoolController().select(user_api="blas")
