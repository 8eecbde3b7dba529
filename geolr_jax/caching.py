"""Compiled programs kept on disk, so that a later process need not compile them again."""

import hashlib
import os
import platform
import re
import stat
import warnings
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_path

MOST_BYTES = 2**29
DAMAGED = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def cache_programs(folder: str | os.PathLike[str] | None = None) -> Path:
    """Keep what JAX compiles in this process, for geolr_jax or not, and return the folder used.

    It lies in `folder`, by default the user's cache folder, and holds at most 512 MB.
    """
    base = user_cache_path("geolr_jax") if folder is None else Path(folder).expanduser().absolute()
    own = base / f"jax-{jax.__version__}-{jaxlib.__version__}-{_processor()}"
    for each in (base, own):
        each.mkdir(0o700, parents=True, exist_ok=True)
        _require_private(each)
    compilation_cache.reset_cache()  # JAX looks for a cache only when it first compiles.
    compilation_cache.set_cache_dir(str(own))
    jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _replace_damaged_entries(own)
    return own


def _require_private(folder: Path) -> None:
    status = folder.stat()
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if hasattr(os, "getuid") and (shared or status.st_uid != os.getuid()):
        raise PermissionError(
            f"Others can write to {str(folder)!r}, and so could run code through a cache there. "
            "Choose a folder of your own."
        )


def _processor() -> str:
    """A program is compiled for one processor's features, and a home folder may serve several."""
    described = Path("/proc/cpuinfo")
    text = described.read_text() if described.exists() else ""
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)[:1]
    identity = [platform.machine(), *(features or [platform.processor()])]
    return hashlib.sha256(str(identity).encode()).hexdigest()[:12]


def _replace_damaged_entries(folder: Path) -> None:
    """JAX warns of an entry that was cut short, but writes a new one only if it is gone."""
    show = warnings.showwarning

    def remove_or_show(message: Any, *others: Any, **named: Any) -> None:
        if not (damaged := DAMAGED.match(str(message))):
            return show(message, *others, **named)
        for entry in folder.glob(f"{damaged[1]}-*-cache"):
            entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", DAMAGED.pattern)
    warnings.showwarning = remove_or_show
