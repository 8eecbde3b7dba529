"""`train`: an optax optimiser on one problem, with its trajectory kept."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import jax
import numpy as np
import optax

from geolr_jax.fitting.batch import Batch, take
from geolr_jax.fitting.descending import NEVER, Regime, descend
from geolr_jax.fitting.engine import Engine
from geolr_jax.fitting.fits import record, require_direction, unsolved
from geolr_jax.fitting.inputs import as_features, listing
from geolr_jax.fitting.options import Options, require_count
from geolr_jax.fitting.results import Fit, warn_about
from geolr_jax.fitting.splits import stratified_order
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
    validation: float | tuple[Any, Any] | None = None,
    patience: int = 20,
    scale_columns: bool = True,
    **options: Any,
) -> Run:
    """Train a plane with an optax optimiser. Takes the options of `fit`, except `solver`.

    Args:
        optimizer: Any optax optimiser, with any schedule.
        batch_size: Rows per step, shuffled in each epoch. By default, all of them.
        validation: A share of the rows to hold out, or a pair (X, y). Training stops once their
            loss has not improved for `patience` epochs, and returns the plane that was best there.
        scale_columns: Descend in centred, standardised coordinates. This changes the path, never
            the objective. Turn it off to study plain gradient descent.
    """
    settings = replace(Options.of("train", options, refused=("solver",)), solver=optimizer)
    if not settings.uses_optax:
        raise TypeError(f"optimizer must be an optax optimiser, not {optimizer!r}.")
    require_count("patience", patience, 1)
    batch, held_out = _hold_out(Batch.of(X, y, loss, settings), validation)
    if batch_size is not None:
        require_count("batch_size", batch_size, 1)
        batch_size = int(batch_size) if batch_size < batch.data.signs.size else None
    regime = Regime(batch_size, scale_columns, held_out, patience if held_out else NEVER, True)

    with jax.enable_x64(True):
        engine, only = Engine(batch, pad=False), np.arange(1)
        require_direction(engine, only)
        descent = descend(engine, only, regime)
    fits = unsolved(engine)
    record(fits, only, descent.plane, descent.value, descent.status, descent.steps)

    _, distinct = np.unique(descent.history[1].step[0], return_index=True)
    planes, epochs = take(descent.history, (0, distinct))
    scores = (epochs.held_out_loss, epochs.held_out_accuracy) if held_out else (None, None)
    trajectory = Trajectory(epochs.step, planes.w, planes.b, epochs.value, epochs.accuracy, *scores)
    gap = max(float(descent.value[0] - descent.optimum.value[0]), 0.0)
    run = Run(**vars(fits[0]), trajectory=trajectory, gap=gap)
    warn_about(run.status)
    return run


def _hold_out(batch: Batch, validation: Any) -> tuple[Batch, Any]:
    """The batch to train on, and the held-out X, signs and weights."""
    data = batch.data
    if validation is None:
        return batch, None
    if isinstance(validation, tuple | list) and len(validation) == 2:
        features = as_features(validation[0], names=data.features.names)
        features.require_usable()
        X, labels = features.values, np.asarray(validation[1])
        if X.shape != (labels.size, data.features.values.shape[1]) or labels.shape != (len(X),):
            raise ValueError("validation must have the columns of X, and one label per row.")
        if not labels.size or not np.isin(labels, data.classes).all():
            raise ValueError(f"validation's labels must be {listing(data.classes.tolist())}.")
        return batch, (X, np.where(labels == data.classes[1], 1, -1), np.ones(len(X)))
    if not (isinstance(validation, Real) and 0 < float(validation) < 1):
        raise ValueError("validation must be a share between 0 and 1, or a pair (X, y).")

    data.features.require_usable()
    places = stratified_order(data.signs, np.random.default_rng(batch.options.seed))
    held = np.floor((places + 1) * float(validation)) > np.floor(places * float(validation))
    X, signs, weight = data.features.values, data.signs, data.weight[0]
    if not weight[held].any() or np.unique(signs[~held & (weight > 0)]).size < 2:
        raise ValueError(f"There are too few rows to hold out a share of {validation}.")
    features = data.features._replace(values=X[~held])
    kept = replace(data, features=features, signs=signs[~held], weight=weight[None, ~held])
    return replace(batch, data=kept), (X[held], signs[held], weight[held])
