"""Cross-validation over a grid: every fold and setting is a member of one batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geolr_jax.fitting.data import Data
from geolr_jax.fitting.inputs import listing
from geolr_jax.fitting.joining import agreed
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.results import Fits
from geolr_jax.fitting.slabs import solve_in_slabs
from geolr_jax.fitting.user_losses import as_loss
from geolr_jax.fitting.warning import warn_about
from geolr_jax.inference.metrics import as_metric
from geolr_jax.inference.out_of_fold import OutOfFold
from geolr_jax.losses import MarginLoss
from geolr_jax.matrices.remote import hosts_of
from geolr_jax.studies import held_out
from geolr_jax.studies.folds import Fold, as_folds, independent_folds, mean_and_error
from geolr_jax.studies.grids import Grid
from geolr_jax.studies.validation import Validation

UNSCORED = {"empty": "have no row to test on", "untrained": "lack a class to train on"}
NOTES = {name: f"{cause}, and are left out" for name, cause in UNSCORED.items()}
NOTES["one_class"] = "test on one class only"


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Validation):
    """Held-out losses by fold and setting. A fold that cannot be scored holds NaN."""

    fits: Fits  # (folds, L)
    losses: np.ndarray  # (folds, L)
    folds: list[Fold]
    flags: np.ndarray  # For each fold: "", "untrained", "empty" or "one_class".

    def predict_out_of_fold(self, X: Any, setting: int, *, offset: Any = None) -> OutOfFold:
        """`out_of_fold` at another place in the grid, given the same X again."""
        features, offset = self.fits._read(X, stacked=False, offset=offset)
        if features.values.shape[0] != (n := self.out_of_fold.scored.shape[-1]):
            raise ValueError(f"X must have the {n} rows that were cross-validated.")
        scored = _scored(self.flags)
        return held_out.out_of_fold(
            self.fits[:, setting], self.folds, scored, features.values, offset
        )

    def __repr__(self) -> str:
        counts = {"fold": len(self.folds), "setting": len(self.path)}
        design = " × ".join(f"{n} {name}{'s' * (n > 1)}" for name, n in counts.items())
        return self._printed(design, *_notes(self))


def cross_validate(
    X: Any,
    y: Any,
    loss: str | MarginLoss = "log",
    *,
    folds: Any = 5,
    repeats: int = 1,
    groups: Any = None,
    metric: str | None = None,
    grid_size: int | None = None,
    grid_depth: float | None = None,
    progress: bool | None = None,
    **options: Any,
) -> CrossValidation:
    """Score a grid of settings on held-out rows. Takes the grid of `path` and the options of `fit`.

    Args:
        folds: A count of stratified folds, a fold id for each row, or a scikit-learn splitter.
        repeats: How often to draw that count of folds.
        groups: A label for each row. A group is never split between training and testing.
        metric: "log_loss", "brier", or one of "accuracy", "balanced_accuracy" and "auc", which
            count as 1 minus their value. By default log-loss, or accuracy without probabilities.
    """
    settings, loss = Options.of("cross_validate", options), as_loss(loss)
    data, scoring = Data.of(X, y, settings, anywhere=True), as_metric(metric, loss)
    agreed(hosts_of(data.features.values), "metric", scoring.title)
    grid = Grid.of(data, loss, settings, grid_size, grid_depth)
    split = as_folds(folds, data, np.random.default_rng(settings.seed), groups, repeats)
    samples = [*split, Fold(test=np.zeros(0, int))]  # The last has all rows.

    def training(data: Data, chosen: np.ndarray) -> Data:
        return data.within(np.stack([samples[s].counts(data.labels.size) for s in chosen]))

    all_fits = solve_in_slabs(grid.on(len(samples), training), progress, training)
    all_fits = all_fits.reshape(len(samples), len(grid))
    fits, path = all_fits[:-1], all_fits[-1]
    untrained = fits.lacks_a_plane(path).any(axis=1)
    flags = np.array([_flag(fold, lost, data) for fold, lost in zip(split, untrained, strict=True)])
    losses = scoring.as_cost(held_out.measured(fits, split, _scored(flags), data, scoring))
    if np.isnan(losses).all():
        raise ValueError(
            f"No fold's {scoring.title} can be scored: each lacks a class, or tests on no rows."
        )
    mean, error = mean_and_error(losses, independent_folds(split))
    rows = data.features.values, data.offset
    best = held_out.out_of_fold(fits[:, np.nanargmin(mean)], split, _scored(flags), *rows)
    result = CrossValidation(
        path, scoring.cost_title, mean, error, best, data.labels, fits, losses, split, flags
    )
    warn_about(all_fits, *_notes(result))
    return result


def _flag(fold: Fold, untrained: bool, data: Data) -> str:
    if not fold.test.size:
        return "empty"
    if untrained:
        return "untrained"
    return "one_class" if fold.test.size > 1 and np.ptp(data.labels[fold.test]) == 0 else ""


def _notes(cv: CrossValidation) -> list[str]:
    flagged = {flag: np.flatnonzero(cv.flags == flag).tolist() for flag in NOTES}
    return [f"Folds {listing(folds)} {NOTES[flag]}." for flag, folds in flagged.items() if folds]


def _scored(flags: np.ndarray) -> np.ndarray:
    return ~np.isin(flags, list(UNSCORED))
