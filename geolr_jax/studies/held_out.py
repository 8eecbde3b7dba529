"""Batches of fits, scored on held-out rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from geolr_jax.fitting.results import Fits
from geolr_jax.inference.metrics import Metric, Predictions, as_metric, share
from geolr_jax.inference.out_of_fold import OutOfFold
from geolr_jax.inputs.checks import listing
from geolr_jax.inputs.columns import is_table
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.indexes import index_of, require_aligned
from geolr_jax.inputs.labels import as_targets
from geolr_jax.operators.out_of_core import OutOfCore, hosts_of, parts, within
from geolr_jax.studies.fold_fits import by_encoding
from geolr_jax.studies.folds import Fold
from geolr_jax.threads import in_threads, single_threaded_blas
from geolr_jax.trees import take


def held_out_loss(
    fits: Fits,
    X: Any,
    y: Any,
    *,
    metric: str | None = None,
    sample_weight: Any = None,
    offset: Any = None,
) -> np.ndarray:
    """Each member's loss on these rows, shaped like the batch. Lower is better.

    Args:
        y: Labels for all members; or (targets, rows) or a table, for the batch's first axis.
        metric: As for `cross_validate`.
    """
    if not isinstance(fits, Fits):
        raise TypeError(f"Expected a batch of fits, not {type(fits).__name__}. See geo.evaluate.")
    fits.recipe.require_offset(offset)
    require_aligned(index_of(X), y=y, sample_weight=sample_weight, offset=offset)
    y = _in_order(fits, *as_targets(y, X)) if is_table(y) else y
    scoring = as_metric(metric, fits.loss)
    targets = y if np.ndim(y) == 2 else [y]
    if len(targets) not in (1, len(fits)):
        raise ValueError(f"y has {len(targets)} targets, but the batch's first axis {len(fits)}.")

    def measure(planes: Fits, features: Any, target: int) -> np.ndarray:
        rows = Dataset.like(planes, features, targets[target], offset, sample_weight, anywhere=True)
        if not rows.weight.any():
            raise ValueError("sample_weight is zero for every row.")
        return scoring.measure(Predictions.of(planes, rows))

    found = np.empty(fits.objective.size)
    for members, part in by_encoding(fits.reshape(-1)):
        features, planes = part.encoding.features(X), part.on_features()
        own = members * len(targets) // found.size
        jobs = [(planes[own == each], features, each) for each in np.unique(own).tolist()]
        with single_threaded_blas():
            found[members] = np.concatenate(in_threads(lambda job: measure(*job), jobs))
    return scoring.as_cost(found.reshape(fits.objective.shape))


def _in_order(fits: Fits, names: np.ndarray, targets: Any) -> Any:
    """Reorder a table's targets to match the fits' target names, if they have any."""
    if (wanted := getattr(fits, "names", None)) is None:
        return targets
    if lacking := set(wanted.tolist()) - set(known := names.tolist()):
        raise ValueError(f"y lacks the targets {listing(sorted(lacking))}.")
    return targets[list(map(known.index, wanted.tolist()))]


def measured(
    fits: Fits, folds: list[Fold], scored: np.ndarray, data: Dataset, metric: Metric
) -> np.ndarray:
    """Return the metric for each fold and setting, with NaN for a fold that is not `scored`."""
    values = np.full(fits.objective.shape, np.nan)

    def measure(fold: int) -> np.ndarray:
        rows = data.of_rows(folds[fold].test)
        return metric.measure(Predictions.of(fits[fold], rows, of_folds=True))

    if not scored.any():
        return values
    if not isinstance(data.features.values, OutOfCore):
        with single_threaded_blas():
            values[scored] = in_threads(measure, np.flatnonzero(scored))
    elif metric.pools == "ranks":
        values[scored] = _setting_by_setting(fits, folds, scored, data, metric)
    else:
        values[scored] = _in_one_pass(fits, folds, scored, data, metric)
    return values


def _in_one_pass(
    fits: Fits, folds: list[Fold], scored: np.ndarray, data: Dataset, metric: Metric
) -> np.ndarray:
    """Accumulate a metric that is a weighted mean, in one pass over blocks of rows."""
    X, (count, settings) = data.features.values, fits.objective.shape
    sums = np.zeros((count, data.classes.size, 1 + settings))
    for fold, rows, scores in _scores(fits, folds, scored, X, data.offset):
        block = _predictions(fits, scores, data, rows)
        for label in block.present:
            own = np.flatnonzero(truth := block.truth(label))
            weight, labels = block.weight[own] * truth[own], np.full(own.size, label)
            of_class = Predictions(fits.loss, scores[:, own], labels, weight, True)
            if not np.isnan(mean := metric.measure(of_class)).all():
                sums[fold, label] += weight.sum(dtype=float) * np.append(1, mean)
    sums = hosts_of(X).total(sums)[scored]
    if metric.pools == "classes":
        sums /= np.where(sums[..., :1] > 0, sums[..., :1], 1)
    return share(sums[..., 1:].sum(axis=1), sums[..., :1].sum(axis=1))


def _predictions(fits: Fits, scores: np.ndarray, data: Dataset, rows: np.ndarray) -> Predictions:
    labels, weight, targets = take((data.labels, data.weight[0], data.targets), (..., rows))
    return Predictions(fits.loss, scores, labels, weight, True, targets)


def _setting_by_setting(
    fits: Fits, folds: list[Fold], scored: np.ndarray, data: Dataset, metric: Metric
) -> np.ndarray:
    """Compute a rank metric in one pass per setting, since it needs all of a fold's scores."""

    def measure(setting: int) -> Iterator[float]:
        found = _test_scores(fits[:, setting], folds, scored, data.features.values, data.offset)
        for fold in np.flatnonzero(scored).tolist():
            yield metric.measure(_predictions(fits, found[fold][None], data, folds[fold].test))[0]

    return np.transpose([list(measure(setting)) for setting in range(fits.objective.shape[1])])


def out_of_fold(
    fits: Fits, folds: list[Fold], rows: Iterable[tuple[np.ndarray, Any]], offset: Any
) -> OutOfFold:
    """Collect one setting's out-of-fold scores. `rows` pairs each mask of folds with their X.

    A fold that tests a row again begins a new repeat.
    """
    by_fold: dict[int, np.ndarray] = {}
    for scored, X in rows:
        by_fold |= _test_scores(fits, folds, scored, X, offset)
    repeats: list[np.ndarray] = []
    tested = np.ones(X.shape[0], bool)
    for fold, (test, _) in enumerate(folds):
        if tested[test].any():
            tested[:] = False
            repeats.append(np.full((tested.size, *fits.intercept.shape[1:]), np.nan))
        tested[test] = True
        if fold in by_fold:
            repeats[-1][test] = by_fold[fold]
    return OutOfFold(np.stack(repeats) if repeats[1:] else repeats[0], fits.loss, fits.classes)


def _test_scores(
    fits: Fits, folds: list[Fold], scored: np.ndarray, X: Any, offset: Any
) -> dict[int, np.ndarray]:
    """Return the scores of each scored fold's test rows, for one setting."""
    shape, chosen = fits.intercept.shape[1:], np.flatnonzero(scored).tolist()
    found = {fold: np.zeros((folds[fold].test.size, *shape)) for fold in chosen}
    for fold, rows, scores in _scores(fits, folds, scored, X, offset):
        found[fold][within(folds[fold].test, slice(rows[0], rows[-1] + 1))] = scores
    return {fold: hosts_of(X).total(own) for fold, own in found.items()}


def _scores(
    fits: Fits, folds: list[Fold], scored: np.ndarray, X: Any, offset: Any
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield a fold, a block of its test rows and their scores, in one pass over the local rows."""
    by_fold = {int(fold): fits[fold].on_features() for fold in np.flatnonzero(scored)}
    for stretch, cells in parts(X):
        for fold, own in by_fold.items():
            if (rows := folds[fold].test[within(folds[fold].test, stretch)]).size:
                known = offset[..., rows].T if np.ndim(offset) else None
                yield fold, rows, own.decision_function(cells[rows - stretch.start], offset=known)
