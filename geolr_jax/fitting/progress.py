"""Progress on standard error: a bar on a terminal, and lines elsewhere."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from geolr_jax import stderr

type Advance = Callable[..., None]  # Takes the amount newly done, and perhaps what comes next.

QUICK = 1.0  # Seconds. A shorter call shows no bar.
LINE_EVERY = 5.0


@contextmanager
def progress_bar(total: int, text: str, show: bool | None) -> Iterator[Advance]:
    """`show=None` shows the progress of a long call, on a terminal or in a notebook."""
    if show is not False and stderr.is_terminal():
        with _bar(total, text) as advance:
            yield advance
    elif show or (show is None and "ipykernel" in sys.modules):
        yield _lines(total, text, eager=bool(show))
    else:
        yield lambda amount, stage=None: None


def _lines(total: int, text: str, eager: bool) -> Advance:
    done, last = 0.0, time.monotonic()

    def advance(amount: float, stage: str | None = None) -> None:
        nonlocal done, last
        done += amount
        if (eager and (stage or done >= total - 1e-6)) or time.monotonic() > last + LINE_EVERY:
            stderr.write_line(f"[{int(done + 1e-6):,}/{total:,}] {stage or text}")
            last = time.monotonic()

    return advance


@contextmanager
def _bar(total: int, text: str) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task, delay = bar.add_task(text, total=total), threading.Timer(QUICK, bar.start)
    delay.start()
    try:
        yield lambda amount, stage=None: bar.update(task, advance=amount, description=stage)
    finally:
        delay.cancel()
        delay.join()
        bar.stop()
