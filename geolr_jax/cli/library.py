"""The library, as the commands load it."""

from typing import Any

lazy import jax

import geolr_jax as geo
from geolr_jax.cli.output import note


def load() -> Any:
    """With its compiled programs kept for the next run, unless JAX is told otherwise."""
    _ = geo.fit  # Loads the solvers too, while another thread may be reading the file.
    if jax.config.jax_enable_compilation_cache and not jax.config.jax_compilation_cache_dir:
        try:
            geo.cache_programs()
        except OSError as error:
            note(f"Compiled programs are not kept for the next run: {error}")
    return geo
