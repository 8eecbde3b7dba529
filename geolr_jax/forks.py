"""Whether this process was forked after JAX had started.

A fork copies JAX's thread pools but not their threads, so any work given to them waits for ever.
"""

import os
import sys
from pathlib import Path

FORKED_WITHOUT_EXEC = 0x40  # Linux's flag PF_FORKNOEXEC.


def _jax_has_started() -> bool:
    """JAX has no public way to ask that does not also start it."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _is_fork_without_jax_threads() -> bool:
    """Linux can tell of a fork that happened before this module was imported."""
    own = Path("/proc/self")
    try:
        flags = int((own / "stat").read_bytes().rpartition(b")")[2].split()[6])
        names = (path.read_bytes() for path in own.glob("task/*/comm"))
        # XLA gives the threads of all its pools this prefix.
        return bool(flags & FORKED_WITHOUT_EXEC) and not any(n.startswith(b"tf_") for n in names)
    except OSError:
        return False


_lost_threads = _jax_has_started() and _is_fork_without_jax_threads()


def _note_fork() -> None:
    global _lost_threads
    _lost_threads = _jax_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def is_forked() -> bool:
    return _lost_threads


def require_unforked() -> None:
    """Call it before any work that JAX compiles or runs."""
    if is_forked():
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            "workers with multiprocessing.get_context('spawn') or 'forkserver', or with joblib's "
            "default backend, or fork before the first use of JAX."
        )
