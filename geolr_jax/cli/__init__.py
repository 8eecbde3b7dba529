"""The `geolr` command. Commands import the library when they run, so help needs no JAX."""

import gc
import io
import os
import sys
import warnings

import typer

from geolr_jax.cli.ablate import ablate
from geolr_jax.cli.bootstrap import bootstrap
from geolr_jax.cli.cv import cv
from geolr_jax.cli.evaluate import evaluate
from geolr_jax.cli.fit import fit
from geolr_jax.cli.options import flattened
from geolr_jax.cli.output import note
from geolr_jax.cli.predict import predict

LONGEST = 1000  # Letters in an error.

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (fit, predict, evaluate, cv, bootstrap, ablate):
    app.command()(flattened(command))


@app.callback()
def geolr() -> None:
    """Logistic regression as geometry. Results go to standard output, notes to standard error."""


def _complain(message: str) -> None:
    """Libraries quote a bad value whole, so a long message loses its middle."""
    line = " ".join(message.splitlines())
    if len(line) > LONGEST:
        line = f"{line[: LONGEST // 2]}…{line[-LONGEST // 2 :]}"
    note(f"geolr: {line}")


def main() -> None:
    """A user's mistake gets one line and a non-zero exit."""
    if sys.stderr is None:  # Or the next file to open would get its descriptor, and XLA's logs.
        os.open(os.devnull, os.O_WRONLY)
    warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "geolr", standalone_mode=False))
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (ValueError, OSError, MemoryError) as error:
        _complain(str(error) or "Out of memory.")
        sys.exit(1)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer has no public class for a usage error.
            raise
        _complain(error.format_message())
        sys.exit(2)
    finally:
        gc.freeze()  # Or the interpreter would spend its last moments collecting JAX's objects.
