"""Progress on standard error: a bar on a terminal, and a line per stage elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count


@contextmanager
def progress_bar(stages: int, show: bool | None) -> Iterator[Callable[[str], None]]:
    """Yields a function that announces the next stage. `None` shows a bar or nothing."""
    done = count()
    if show is False or not (show or sys.stderr.isatty()):
        yield lambda stage: None
    elif not sys.stderr.isatty():
        yield lambda stage: print(f"[{next(done) + 1}/{stages}] {stage}", file=sys.stderr)
    else:
        from rich import progress
        from rich.console import Console

        with progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
        ) as bar:
            task = bar.add_task("", total=stages)
            yield lambda stage: bar.update(task, description=stage, completed=next(done))
