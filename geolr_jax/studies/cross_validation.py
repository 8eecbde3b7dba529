"""Cross-validation over a grid: every fold and setting is a member of one batch."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Integral
from typing import Any

import numpy as np

from geolr_jax.fitting.chunks import solve_chunks
from geolr_jax.fitting.progress import progress_bar
from geolr_jax.fitting.results import Fits
from geolr_jax.fitting.warning import warn_about
from geolr_jax.inference.metrics import Metric, as_metric
from geolr_jax.inference.out_of_fold import OutOfFold
from geolr_jax.inputs.checks import listing
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.limits import MOST_FITS
from geolr_jax.inputs.options import Options, require_count
from geolr_jax.inputs.processes import agreed
from geolr_jax.inputs.user_losses import as_loss
from geolr_jax.losses import Loss
from geolr_jax.operators.out_of_core import hosts_of
from geolr_jax.studies import held_out
from geolr_jax.studies.fold_fits import Refits, by_encoding
from geolr_jax.studies.folds import Fold, as_folds, independent_folds, mean_and_error
from geolr_jax.studies.grids import Grid
from geolr_jax.studies.validation import Validation
from geolr_jax.trees import take

UNSCORED = {"empty": "have no row to test on", "untrained": "lack a class to train on"}
NOTES = {name: f"{cause}, and are left out" for name, cause in UNSCORED.items()}
NOTES["missing_class"] = "lack a class to train on, so log-loss leaves out its rows"
NOTES["one_class"] = "test on one class only"


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Validation):
    """Held-out losses by fold and setting. A fold that cannot be scored holds NaN."""

    fits: Fits  # (folds, L)
    losses: np.ndarray  # (folds, L)
    folds: list[Fold]
    flags: np.ndarray  # For each: "", "untrained", "empty", "missing_class" or "one_class".

    def predict_out_of_fold(self, X: Any, setting: int, *, offset: Any = None) -> OutOfFold:
        """`out_of_fold` at another place in the grid, given the same X again."""
        fits, n = self.fits[:, setting], self.out_of_fold.scored.shape[-1]
        features, offset = fits._read(X, stacked=False, offset=offset)
        if features.values.shape[0] != n:
            raise ValueError(f"X must have the {n} rows that were cross-validated.")
        rows = (
            (_scored(self.flags, folds), part.encoding.features(X).values)
            for folds, part in by_encoding(fits)
        )
        return held_out.out_of_fold(fits, self.folds, rows, offset)

    def __repr__(self) -> str:
        counts = {"fold": len(self.folds), "setting": len(self.path)}
        design = " × ".join(f"{n} {name}{'s' * (n > 1)}" for name, n in counts.items())
        return self._printed(design, *_notes(self))


def cross_validate(
    X: Any,
    y: Any,
    loss: str | Loss = "log",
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
    data, scoring = Dataset.of(X, y, settings, anywhere=True), as_metric(metric, loss)
    agreed(hosts_of(data.features.values), "metric", scoring.title)
    grid = Grid.of(data, loss, settings, grid_size, grid_depth)
    require_count("repeats", repeats, 1)
    count = min(int(folds), data.labels.size) if isinstance(folds, Integral) else 0
    if count * repeats * len(grid) > MOST_FITS:
        raise ValueError(f"folds × repeats × grid_size must be at most {MOST_FITS:,} fits.")
    split = as_folds(folds, data, np.random.default_rng(settings.seed), groups, repeats)
    return validated(grid, split, scoring, progress)


def validated(
    grid: Grid, folds: list[Fold], metric: Metric, progress: bool | None
) -> CrossValidation:
    data, samples = grid.settings.data, [*folds, Fold(test=np.zeros(0, int))]
    refits = Refits.of(data, folds).and_all_rows()
    all_fits = _solved(grid, samples, refits, progress)
    fits, path = all_fits[:-1], all_fits[-1]
    lacking = fits.lacks_a_plane(path).any(axis=1)
    planes = np.isfinite(fits.intercept).reshape(*fits.objective.shape, -1).sum(-1).min(-1)
    flags = np.array([_flag(*each, data) for each in zip(folds, lacking, planes, strict=True)])

    measures = (
        held_out.measured(fits, folds, _scored(flags, own), rows, metric) for own, rows in refits
    )
    losses = metric.as_cost(reduce(np.fmax, measures))
    if np.isnan(losses).all():
        raise ValueError(
            f"No fold's {metric.title} can be scored: each lacks a class, or tests on no rows."
        )
    mean, error = mean_and_error(losses, independent_folds(folds))
    matrices = ((_scored(flags, own), rows.features.values) for own, rows in refits)
    best = held_out.out_of_fold(fits[:, np.nanargmin(mean)], folds, matrices, data.offset)
    result = CrossValidation(
        path, metric.cost_title, mean, error, best, data.labels, fits, losses, folds, flags
    )
    warn_about(all_fits, *_notes(result))
    return result


def _solved(grid: Grid, samples: list[Fold], refits: Refits, progress: bool | None) -> Fits:
    """Return fits of shape (samples, settings). Samples that share an X are solved as one batch."""

    def training(numbers: np.ndarray, data: Dataset, chosen: np.ndarray) -> Dataset:
        return data.within(np.stack([samples[s].counts(data.labels.size) for s in numbers[chosen]]))

    parts = []
    with progress_bar(len(samples) * len(grid), "fits", progress) as advance:
        for numbers, data in refits:
            own = replace(grid, settings=replace(grid.settings, data=data, of_folds=True))
            sampler = partial(training, numbers)
            parts.append(solve_chunks(own.on(numbers.size, sampler), sampler, advance))
    fits = Fits.concatenate(parts).reshape(len(samples), len(grid))
    return refits.labelled(fits[refits.places])


def _flag(fold: Fold, lacks_a_plane: bool, planes: int, data: Dataset) -> str:
    if not fold.test.size:
        return "empty"
    if lacks_a_plane:
        return "missing_class" if planes >= 2 else "untrained"
    labels, targets = take((data.labels, data.targets), (..., fold.test))
    alike = not np.ptp(labels) and (targets is None or targets.any(axis=1).sum() == 1)
    return "one_class" if fold.test.size > 1 and alike else ""


def _notes(cv: CrossValidation) -> list[str]:
    flagged = {flag: np.flatnonzero(cv.flags == flag).tolist() for flag in NOTES}
    return [f"Folds {listing(folds)} {NOTES[flag]}." for flag, folds in flagged.items() if folds]


def _scored(flags: np.ndarray, among: np.ndarray) -> np.ndarray:
    """A mask of the folds with these numbers that can be scored."""
    return ~np.isin(flags, list(UNSCORED)) & np.isin(np.arange(flags.size), among)
