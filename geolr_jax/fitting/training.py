"""`train`: an optax optimiser on one problem, with its trajectory kept."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import optax

from geolr_jax.fitting import classes
from geolr_jax.fitting.batch import Batch, take
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.descending import NEVER, Regime, descend
from geolr_jax.fitting.engine import Engine
from geolr_jax.fitting.fits import only, record, reported, require_direction, unsolved
from geolr_jax.fitting.holdout import hold_out
from geolr_jax.fitting.options import Options, require_count
from geolr_jax.fitting.results import Fit, Fits
from geolr_jax.fitting.warning import warn_about
from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss

DEFAULT_OPTIMIZER = optax.adam(0.05)


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The start, and then one entry per epoch. With a full batch, an epoch is one step."""

    step: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    objective: np.ndarray
    accuracy: np.ndarray
    validation_loss: np.ndarray | None
    validation_accuracy: np.ndarray | None

    @property
    def plane(self) -> Plane:
        return Plane(self.coef, self.intercept)

    def __len__(self) -> int:
        return len(self.step)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Fit):
    """The best plane that the optimiser visited, and how it got there."""

    trajectory: Trajectory
    gap: float  # The objective, less that which the default solver reaches from this plane.


def train(
    X: Any,
    y: Any,
    loss: str | MarginLoss = "log",
    *,
    optimizer: optax.GradientTransformation = DEFAULT_OPTIMIZER,
    batch_size: int | None = None,
    validation: float | tuple[Any, ...] | None = None,
    patience: int = 20,
    scale_columns: bool = True,
    **options: Any,
) -> Run:
    """Train a plane with an optax optimiser. Takes the options of `fit`, except `solver`.

    Args:
        optimizer: Any optax optimiser, with any schedule.
        batch_size: Rows per step, shuffled in each epoch. By default, all of them.
        validation: A share of the rows to hold out, or (X, y), or (X, y, offset). Training stops
            once their loss has not improved for `patience` epochs, and returns the plane that was
            best there.
        scale_columns: Descend in centred, standardised coordinates. This changes the path, never
            the objective. Turn it off to study plain gradient descent.
    """
    settings = replace(Options.of("train", options, refused=("solver",)), solver=optimizer)
    if not settings.uses_optax:
        raise TypeError(f"optimizer must be an optax optimiser, not {optimizer!r}.")
    require_count("patience", patience, 1)
    batch, held_out = hold_out(Batch.of(X, y, loss, settings), validation)
    if batch_size is not None:
        require_count("batch_size", batch_size, 1)
        batch_size = int(batch_size) if batch_size < batch.data.labels.size else None
    regime = Regime(batch_size, scale_columns, held_out, patience if held_out else NEVER, True)

    train_batch = _train_each_class if classes.is_one_vs_rest(batch) else _train
    fits, trajectory, gap = train_batch(batch, regime)
    run = Run(**vars(only(fits)), trajectory=trajectory, gap=gap)
    warn_about(run)
    return run


def _train(batch: Batch, regime: Regime) -> tuple[Fits, Trajectory, float]:
    with jax.enable_x64(True):
        engine, member = Engine(batch, pad=False), np.arange(1)
        require_direction(engine, member)
        descent, fits = descend(engine, member, regime), unsolved(engine)
        record(fits, engine, member, descent.plane, descent.outcome)

    _, distinct = np.unique(descent.history[1].step[0], return_index=True)
    planes, epochs = take(descent.history, (0, distinct))
    planes = reported(engine, np.zeros(distinct.size, int), planes)
    tested = (epochs.held_out_loss, epochs.held_out_accuracy) if regime.held_out else (None, None)
    trajectory = Trajectory(epochs.step, planes.w, planes.b, epochs.value, epochs.accuracy, *tested)
    return fits, trajectory, max(float(descent.outcome.value[0] - descent.optimum.value[0]), 0.0)


def _train_each_class(batch: Batch, regime: Regime) -> tuple[Fits, Trajectory, float]:
    """One run per class, against the rest. One that ends early stays where it is."""
    data, held_out, runs = batch.data, regime.held_out, []
    for label, name in enumerate(data.classes.tolist()):
        if not data.weight[0, data.labels == label].any():
            raise ValueError(f"The class {name!r} has no row with positive weight to train on.")
        own = regime._replace(held_out=held_out and held_out.against_the_rest(label))
        runs.append(_train(classes.against_the_rest(batch, label), own))
    parts, trajectories, gaps = zip(*runs, strict=True)
    step = max(trajectories, key=len).step

    def stacked(name: str) -> np.ndarray:
        held = (getattr(t, name)[np.arange(step.size).clip(max=len(t) - 1)] for t in trajectories)
        return np.stack(list(held), axis=1)

    planes = Plane(stacked("coef"), stacked("intercept"))
    trajectory = Trajectory(
        step,
        *planes,
        stacked("objective").sum(axis=1),
        _accuracy(planes, data),
        stacked("validation_loss").sum(axis=1) if held_out else None,
        _accuracy(planes, held_out) if held_out else None,
    )
    return classes.joined(list(parts), data.classes), trajectory, sum(gaps)


def _accuracy(planes: Plane, data: Data) -> np.ndarray:
    X, offset = data.features.values, 0 if data.offset is None else data.offset.T
    with np.errstate(all="ignore"):  # A row of weight 0 may overflow.
        right = (
            (X @ w.T + b + offset).argmax(1) == data.labels for w, b in zip(*planes, strict=True)
        )
        return np.array([np.average(rows, weights=data.weight[0]) for rows in right])
