"""What commands print and write."""

import os
from contextlib import suppress
from pathlib import Path

from geolr_jax import stderr
lazy from geolr_jax.inputs.tabular import printable


def note(text: str) -> None:
    stderr.write_line("\n".join(map(printable, text.split("\n"))))


def require_apart(out: Path | None, *inputs: Path | None) -> None:
    """Before any work is done: the output has a place, and is none of the inputs."""
    if out is None:
        return
    if out.is_dir() or not out.parent.is_dir():
        raise ValueError(f"--out must be a file in a folder that exists, not {str(out)!r}.")
    for given in filter(None, inputs):
        with suppress(OSError):
            status = os.fstat(0) if str(given) == "-" else given.stat()
            if out.is_file() and os.path.samestat(status, out.stat()):
                raise ValueError(
                    f"The results would overwrite {str(given)!r}. Choose another --out."
                )
