"""`train`: an optax optimiser on one problem, with its trajectory kept."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optax

from geolr_jax.drivers.engine import Engine
from geolr_jax.fitting import multiclass
from geolr_jax.fitting.holdout import hold_out
from geolr_jax.fitting.optax_runs import NEVER, Regime, descend
from geolr_jax.fitting.results import Fit, Fits
from geolr_jax.fitting.solving import only, record, reported, require_direction, unsolved
from geolr_jax.fitting.trajectories import Trajectory
from geolr_jax.fitting.warning import warn_about
from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.options import Options, require_count
from geolr_jax.losses import Loss
from geolr_jax.problems.rows import is_right
from geolr_jax.trees import take

DEFAULT_OPTIMIZER = optax.adam(0.05)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Fit):
    """The best plane that the optimiser visited, and how it got there."""

    trajectory: Trajectory
    gap: float  # The objective, less that which the default solver reaches from this plane.


def train(
    X: Any,
    y: Any,
    loss: str | Loss = "log",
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
        validation: A share of the rows to hold out, or (X, y) followed by any offset and
            row_data. Training stops once their loss has not improved for `patience` epochs, and
            returns the plane that was best there.
        scale_columns: Descend in centred, standardised coordinates. This changes the path, never
            the objective. Turn it off to study plain gradient descent.
    """
    settings = replace(Options.of("train", options, refused=("solver",)), solver=optimizer)
    if not settings.uses_optax:
        raise TypeError(f"optimizer must be an optax optimiser, not {quoted(optimizer)}.")
    batch, regime = prepared(Batch.of(X, y, loss, settings), batch_size, validation, patience)
    fits, trajectories, gaps = run_batch(batch, regime._replace(scale_columns=scale_columns))
    run = Run(**vars(only(fits)), trajectory=trajectories.of_run(0), gap=float(gaps[0]))
    warn_about(run)
    return run


def prepared(batch: Batch, batch_size: Any, validation: Any, patience: Any) -> tuple[Batch, Regime]:
    """The batch without its validation rows, and the checked training settings."""
    require_count("patience", patience, 1)
    batch, held_out = hold_out(batch, validation)
    if batch_size is not None:
        require_count("batch_size", batch_size, 1)
        batch_size = int(batch_size) if batch_size < batch.data.labels.size else None
    return batch, Regime.of(batch)._replace(
        batch_size=batch_size,
        held_out=held_out,
        patience=patience if held_out else NEVER,
        record=True,
    )


def run_batch(batch: Batch, regime: Regime) -> tuple[Fits, Trajectory, np.ndarray]:
    """Each member's best plane, its trajectory, and its gap."""
    if multiclass.is_one_vs_rest(batch):
        return _run_each_class(batch, regime)
    with batch.placement.opened():
        engine, members = Engine(batch, pad=False), np.arange(len(batch))
        require_direction(engine, members)
        descent, fits = descend(engine, members, regime), unsolved(engine)
        record(fits, engine, members, descent.plane, descent.outcome)

    step, distinct = np.unique(descent.history[1].step.max(axis=0), return_index=True)
    planes, epochs = take(descent.history, np.s_[:, distinct])
    flat = Plane(*(part.reshape(-1, *part.shape[2:]) for part in planes))
    with np.errstate(all="ignore"):  # A run may have diverged.
        flat = reported(engine, members.repeat(step.size), flat)
    w, b = (new.reshape(old.shape) for new, old in zip(flat, planes, strict=True))
    tested: tuple[Any, Any] = (
        (epochs.held_out_loss, epochs.held_out_accuracy) if regime.held_out else (None, None)
    )
    trajectory = Trajectory(step, epochs.value, epochs.accuracy, *tested, coef=w, intercept=b)
    return fits, trajectory, np.maximum(descent.outcome.value - descent.optimum.value, 0)


def _run_each_class(batch: Batch, regime: Regime) -> tuple[Fits, Trajectory, np.ndarray]:
    """One run per class, against the rest."""
    data, held_out, runs = batch.data, regime.held_out, []
    for name in data.classes[~data.present].tolist():
        raise ValueError(f"The class {quoted(name)} has no row with positive weight to train on.")
    for label in range(data.classes.size):
        own = regime._replace(
            held_out=held_out and held_out.against_the_rest(label),
            advance=lambda runs: regime.advance(runs / data.planes),
        )
        runs.append(run_batch(multiclass.against_the_rest(batch, label), own))
    parts, trajectories, gaps = zip(*runs, strict=True)
    by_class = Trajectory.joined(trajectories, lambda curves: np.stack(curves, axis=2))
    trajectory = replace(
        by_class,
        objective=by_class.objective.sum(axis=2),
        accuracy=_accuracy(by_class.plane, data),
        validation_loss=np.sum(by_class.validation_loss, axis=2) if held_out else None,
        validation_accuracy=_accuracy(by_class.plane, held_out) if held_out else None,
    )
    return multiclass.joined(list(parts), data.classes), trajectory, np.sum(gaps, axis=0)


def _accuracy(planes: Plane, data: Dataset) -> np.ndarray:
    X, offset = data.features.values, 0 if data.offset is None else data.offset.T
    accuracy = np.empty(planes.b.shape[:-1])
    with np.errstate(all="ignore"):  # A row of weight 0 may overflow.
        for place in np.ndindex(accuracy.shape):
            predicted = (X @ planes.w[place].T + planes.b[place] + offset).argmax(1)
            right = is_right(predicted, data.labels, data.targets)
            accuracy[place] = np.average(right, weights=data.weight[0])
    return accuracy
