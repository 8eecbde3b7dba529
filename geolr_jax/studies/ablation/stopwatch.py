"""Times fits without compilation, which would otherwise be charged to whichever ran first."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jax import monitoring


@contextmanager
def stopwatch() -> Iterator[Callable[[], float]]:
    """Yields a function that gives the seconds so far."""
    start, spans = time.time(), []

    def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    def seconds() -> float:
        total, reached = time.time() - start, start
        for begin, end in sorted(spans):  # They nest, and threads overlap.
            total -= max(0, end - max(begin, reached))
            reached = max(reached, end)
        return total

    monitoring.register_event_time_span_listener(listen)
    try:
        yield seconds
    finally:
        monitoring.unregister_event_time_span_listener(listen)
