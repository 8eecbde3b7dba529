"""What a pass computes on a block of rows, and how the blocks' results are combined."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np

from geolr_jax.problems.rows import Rows
from geolr_jax.threads import WORKERS

SUM, MAX, JOIN = "sum", "max", "join"


class Job(Protocol):
    """A hashable function of a block's rows, which gives arrays with an axis of members first."""

    @property
    def combine(self) -> str:
        """With JOIN, the arrays have the rows on their last axis."""

    @property
    def hessian(self) -> bool:
        """Whether it forms Gram matrices."""

    @property
    def __call__(self) -> Callable[..., Any]: ...


@dataclass(frozen=True)
class OfBlock:
    """A job from a plain function."""

    function: Callable[..., Any]
    combine: str = SUM
    hessian: bool = False

    def __call__(self, rows: Rows, *each: Any) -> Any:
        return self.function(rows, *each)


@dataclass(frozen=True)
class Powers:
    """A job for the sums from which `Moments` are made."""

    classes: int
    combine, hessian = SUM, False

    def __call__(self, rows: Rows) -> Any:
        return rows.powers(self.classes)


def combined(job: Job, parts: list[Any]) -> list[Any]:
    """Results of one shape, in float64. None stays None."""
    ufunc = np.maximum if job.combine == MAX else np.add
    return [
        None if first is None else reduce(ufunc, others, np.asarray(first, float))
        for first, *others in zip(*parts, strict=True)
    ]


def over_blocks(job: Job, summarize: Callable[[Any], Any], blocks: list[Any], each: Any) -> Any:
    """Combine the blocks' results. `each` maps over workers, which keep one running total each."""

    def total(own: list[Any]) -> Any:
        return reduce(lambda *parts: combined(job, [*parts]), map(summarize, own))

    if len(blocks) == 1:
        return combined(job, [summarize(blocks[0])])
    if job.combine == JOIN:
        return [np.concatenate(parts, -1) for parts in zip(*each(summarize, blocks), strict=True)]
    shares = [blocks[at::WORKERS] for at in range(min(WORKERS, len(blocks)))]
    return combined(job, each(total, shares))
