"""The library, as the commands load it."""

import sys
from typing import Any


def load() -> Any:
    """With its compiled programs kept for the next run, unless JAX is told otherwise."""
    import jax

    import geolr_jax as geo
    import geolr_jax.fitting.fits

    if jax.config.jax_enable_compilation_cache and not jax.config.jax_compilation_cache_dir:
        try:
            geo.cache_programs()
        except OSError as error:
            print(f"Compiled programs are not kept for the next run: {error}", file=sys.stderr)
    return geo
