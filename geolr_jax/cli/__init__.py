"""The `geolr` command. Commands import the library when they run, so help needs no JAX."""

import sys

import typer

from geolr_jax.cli.ablate import ablate

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(ablate)


@app.callback()
def geolr() -> None:
    """Logistic regression as geometry."""


def main() -> None:
    """A user's mistake gets one line and a non-zero exit."""
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"geolr: {error}")
