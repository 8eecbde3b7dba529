"""Standard error, which may be None, as under pythonw, or closed, as in a daemon."""

import sys
from contextlib import suppress

UNUSABLE = (AttributeError, ValueError, OSError)  # A stream that is None, closed or broken.


def is_terminal() -> bool:
    with suppress(*UNUSABLE):
        return sys.stderr.isatty()
    return False


def write_line(text: str) -> None:
    """`print` would send the line to standard output if standard error were None."""
    with suppress(*UNUSABLE):
        sys.stderr.write(f"{text}\n")
