"""What training runs recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from geolr_jax.geometry import Plane
from geolr_jax.inputs.tabular import Tabular
from geolr_jax.trees import take


@dataclass(frozen=True, eq=False)
class Curves(Tabular):
    """Training curves, with an entry for the start and then one for each epoch.

    With a full batch, an epoch is one step. With several runs, their axes lead every field but
    `step`, and a run that has ended repeats its last entry.
    """

    step: np.ndarray
    objective: np.ndarray
    accuracy: np.ndarray
    validation_loss: Any  # None without held-out rows.
    validation_accuracy: Any

    @classmethod
    def joined(cls, parts: Sequence["Curves"], join: Callable[[list[Any]], Any]) -> Self:
        """Combine batches of runs: pad them to one length, and apply `join` to each field."""
        step = max(parts, key=len).step
        places = [np.arange(step.size).clip(max=len(part) - 1) for part in parts]

        def field(name: str) -> Any:
            if getattr(parts[0], name) is None:
                return None
            return join([getattr(p, name)[:, at] for p, at in zip(parts, places, strict=True)])

        return cls(step, **{each.name: field(each.name) for each in fields(cls)[1:]})

    def of_run(self, index: Any) -> Self:
        step, *others = vars(self).values()
        return type(self)(step, *take(others, index))

    def to_dict(self) -> dict[str, Any]:
        """A row for each run and epoch."""
        parts = {each.name: getattr(self, each.name) for each in fields(Curves)}
        shape = self.objective.shape
        return {n: np.broadcast_to(p, shape).ravel() for n, p in parts.items() if p is not None}

    def __len__(self) -> int:
        return len(self.step)


@dataclass(frozen=True, eq=False)
class Trajectory(Curves):
    coef: np.ndarray
    intercept: np.ndarray

    @property
    def plane(self) -> Plane:
        return Plane(self.coef, self.intercept)
