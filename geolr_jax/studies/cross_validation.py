"""Cross-validation over a grid: every fold and setting is a member of one batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.fitting.batch import Batch
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.fits import solve_batch
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.results import Fit, Fits, log_probability, predicted
from geolr_jax.fitting.user_losses import as_loss
from geolr_jax.fitting.warning import warn_about
from geolr_jax.inference.metrics import mean_and_error
from geolr_jax.losses import MarginLoss
from geolr_jax.studies.folds import Folds, as_folds


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Held-out losses of L settings. A fold that cannot be scored holds NaN and is left out."""

    fits: Fits  # (folds, L)
    losses: np.ndarray  # (folds, L). Lower is better.
    metric: str  # "log-loss", or "error rate" for a loss that gives no probabilities.
    path: Fits  # (L,): on all rows.

    @property
    def mean(self) -> np.ndarray:
        return mean_and_error(self.losses)[0]

    @property
    def standard_error(self) -> np.ndarray:
        return mean_and_error(self.losses)[1]

    @property
    def best(self) -> Fit:
        """The fit, on all rows, of the setting with the lowest mean loss."""
        return self.path[np.argmin(self.mean)]

    @property
    def one_se(self) -> Fit:
        """The most penalised fit, by l1 and then l2, within a standard error of the best."""
        mean, best = self.mean, np.argmin(self.mean)
        close = mean <= mean[best] + np.nan_to_num(self.standard_error[best])
        return self.path[np.lexsort((-mean, self.path.l2, self.path.l1, close))[-1]]

    def __repr__(self) -> str:
        best = np.argmin(self.mean)
        return (
            f"CrossValidation({len(self.losses)} folds × {len(self.path)} settings, best at "
            f"l1={self.path.l1[best]:.3g}, l2={self.path.l2[best]:.3g}: "
            f"{self.metric} {self.mean[best]:.4f} ± {self.standard_error[best]:.4f})"
        )


def cross_validate(
    X: Any, y: Any, loss: str | MarginLoss = "log", *, folds: Any = 5, **options: Any
) -> CrossValidation:
    """Score a grid of settings on held-out rows. Takes the options of `fit`.

    The grid is l1, l2 and the loss's parameters, each a value or an array of L, paired.
    `folds` is a count of stratified folds, a fold id for each row, or a scikit-learn splitter.
    """
    settings, loss = Options.of("cross_validate", options), as_loss(loss)
    data = Data.of(X, y, settings)
    grid = Batch.over(data, loss, settings, stacked=True)
    split = as_folds(folds, data, np.random.default_rng(settings.seed))
    masks = np.vstack([split.train, np.ones(data.labels.size, bool)])
    if not np.all(masks[:, data.weight[0] > 0].any(axis=1)):
        raise ValueError("A training fold has no row with positive weight.")

    fits = solve_batch(grid.repeated_on(data.within(masks), np.arange(len(masks))))
    warn_about(fits)
    fits = fits.reshape(len(masks), len(grid))
    losses = _held_out_losses(fits[:-1], data, split)
    if np.isnan(losses).all():
        raise ValueError(
            "No fold can be scored: each lacks a class to train on, or tests on no rows."
        )
    metric = "error rate" if loss.probability is None else "log-loss"
    return CrossValidation(fits[:-1], losses, metric, fits[-1])


def _held_out_losses(fits: Fits, data: Data, folds: Folds) -> np.ndarray:
    losses = np.full(fits.objective.shape, np.nan)
    for fold, test in enumerate(folds.test & (data.weight[0] > 0)):
        if test.any() and np.isfinite(fits.intercept[fold]).all():  # It trained on every class.
            rows = data.of_rows(test)
            by_row = _losses(fits[fold].on_features(), rows)
            losses[fold] = np.average(by_row, axis=1, weights=rows.weight[0])
    return losses


def _losses(fits: Fits, rows: Data) -> np.ndarray:
    X, offset = rows.features.values, None if rows.offset is None else rows.offset.T
    if fits.loss.probability is not None and rows.planes > 1:
        return -fits.predict_log_proba(X, offset=offset)[:, np.arange(X.shape[0]), rows.labels]
    scores = fits.decision_function(X, offset=offset)
    if fits.loss.probability is None:
        return predicted(scores, rows.classes.size) != rows.labels
    return -log_probability(fits.loss, scores, rows.signs)
