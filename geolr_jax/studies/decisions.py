"""Evaluation, threshold choice and calibration, from held-out predictions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from geolr_jax import losses
from geolr_jax.fitting import fits
from geolr_jax.fitting.refit import ELSEWHERE, batch_like, has_training_rows, spans_processes
from geolr_jax.fitting.results import Calibrated, Fit, Fits, joined
from geolr_jax.inference.evaluation import Evaluation
from geolr_jax.inference.metrics import Curve, Predictions, as_metric
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.soft import Soft
from geolr_jax.inputs.sources import Source
from geolr_jax.studies.aims import Aim
from geolr_jax.studies.cross_validation import CrossValidation, validated
from geolr_jax.studies.folds import as_folds
from geolr_jax.studies.grids import Grid
from geolr_jax.studies.validation import Validation
from geolr_jax.trees import take

FOLDS = 5
# This L2 strength on the summed loss is a prior of 5 log-odds per median deviation of the scores.
RIDGE = 0.04


class Given(NamedTuple):
    """Rows as the user passed them, in the order in which `batch_like` takes them."""

    X: Any
    y: Any
    sample_weight: Any
    offset: Any
    row_data: Any
    mesh: Any


def evaluate(
    model: Fit | Validation,
    X: Any,
    y: Any,
    *,
    threshold: float | Mapping[str, float] | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    mesh: Any = None,
) -> Evaluation:
    """The confusion matrix, metrics and curves of a fit on these rows.

    Given a cross-validation and its rows, they are those of its out-of-fold predictions.

    Args:
        threshold: In place of the fit's own. For a cross-validation, also an aim of
            `choose_threshold`, as {"cost_fn": 5}: each fold's is then chosen on the other folds.
    """
    fit, given = _fit_of(model), Given(X, y, sample_weight, offset, None, mesh)
    if not isinstance(threshold, Mapping):
        fit = fit if threshold is None else fit.with_threshold(threshold)
        return Evaluation(fit.classes, _predictions(fit, model, given)[0], fit.cutoff)
    if not isinstance(model, CrossValidation):
        raise TypeError("An aim as the threshold needs the result of cross_validate.")
    fit.require_two_classes()
    held_out, rows = _predictions(fit, model, given)
    return Evaluation(
        fit.classes, held_out, Aim(**threshold).cutoffs_by_fold(held_out, rows, model.folds)
    )


def choose_threshold(
    model: Fit | Validation,
    X: Any,
    y: Any,
    *,
    cost_fp: float | None = None,
    cost_fn: float | None = None,
    precision: float | None = None,
    recall: float | None = None,
    folds: Any = FOLDS,
    groups: Any = None,
    seed: int = 0,
    sample_weight: Any = None,
    offset: Any = None,
    row_data: Any = None,
    mesh: Any = None,
) -> Fit:
    """The fit with the threshold that does best on out-of-fold predictions of its rows.

    Args:
        model: A fit, which is cross-validated here, or a cross-validation, which gives its `best`.
        cost_fp, cost_fn: Of a false positive and a false negative. One that is left out is 1.
        precision, recall: In their place, a least value of one. The other is made the highest.
        folds, groups, seed, mesh: As for `cross_validate`. With `folds=None` the rows are held out
            already, and the fit's own predictions are used.
    """
    aim = Aim(cost_fp, cost_fn, precision, recall)
    _fit_of(model).require_two_classes()
    given = Given(X, y, sample_weight, offset, row_data, mesh)
    fit, rows = _held_out(model, given, folds, groups, seed)
    curve = Curve.of(rows.scores[0], rows.truth(1), rows.weight)
    if precision is not None and not aim.is_precise(curve).any():
        most = np.nanmax(curve.precision)
        raise ValueError(f"No threshold gives a precision of {precision}; the most is {most:.3g}.")
    return replace(fit, cutoff=aim.cutoff(curve))


def calibrate(
    model: Fit | Validation,
    X: Any,
    y: Any,
    *,
    folds: Any = None,
    groups: Any = None,
    seed: int = 0,
    sample_weight: Any = None,
    row_data: Any = None,
    mesh: Any = None,
) -> Calibrated:
    """Probabilities for any loss, from a logistic fit to its scores on held-out rows.

    With `folds`, or given a cross-validation, they are the fit's own rows, scored out of fold.
    """
    if _fit_of(model).recipe.has_offset:
        raise ValueError("A fit with an offset cannot be calibrated, as that would rescale it.")
    given = Given(X, y, sample_weight, None, row_data, mesh)
    fit, rows = _held_out(model, given, folds, groups, seed)
    scores, weight = rows.scores[0].reshape(rows.labels.size, -1), rows.weight / rows.weight.mean()
    spread = np.median(np.abs(scores - np.median(scores, axis=0))) or scores.std() or 1.0
    truth = rows.labels if rows.targets is None else Soft(rows.targets.T)
    link = fits.fit(scores, truth, sample_weight=weight, l2=RIDGE * spread**2 / weight.size)
    plane = np.atleast_2d(joined(*fit.plane))
    plane = link.coef @ plane
    parts: dict[str, Any] = {name: getattr(fit, name) for name in Fit.__dataclass_fields__} | {
        "coef": plane[..., :-1],
        "intercept": plane[..., -1] + link.intercept,
        "loss": replace(losses.log, name=f"{fit.loss}, calibrated"),
        "cutoff": float(link.decision_function([[fit.cutoff]])[0]) if fit.cutoff else 0.0,
    }
    return Calibrated(**parts, original=fit)


def _fit_of(model: Any) -> Fit:
    if not isinstance(model, Fit | Validation):
        hint = " For a batch, call geo.held_out_loss." * isinstance(model, Fits)
        raise TypeError(
            f"Expected one Fit or a cross-validation, not {type(model).__name__}.{hint}"
        )
    return model.best if isinstance(model, Validation) else model


def _predictions(fit: Fit, model: Any, rows: Given) -> tuple[Predictions, np.ndarray]:
    """Return the predictions and positions of scored rows of positive weight, over all repeats."""
    data = Dataset.like(fit, rows.X, rows.y, rows.offset, rows.sample_weight, True, rows.mesh)
    offset = None if data.offset is None else data.offset.T
    if isinstance(model, Validation):
        scores, used = model.out_of_fold.score, model.out_of_fold.scored
        if not np.array_equal(data.labels, model.labels):
            hint = " Pass its mesh too." * spans_processes(fit)
            raise ValueError(
                f"X and y must be the rows that were cross-validated, in their order.{hint}"
            )
    else:
        scores = fit.on_features().decision_function(data.features.values, offset=offset)
        used = np.ones(len(scores), bool)
    if not (used := used & (data.weight[0] > 0)).any():
        raise ValueError("sample_weight is zero for every row.")
    places, of_folds = np.nonzero(used)[-1], isinstance(model, Validation)
    labels, weight, targets = take((data.labels, data.weight[0], data.targets), (..., places))
    found = Predictions(fit.loss, scores[used][None], labels, 1.0 * weight, of_folds, targets)
    return found, places


def _held_out(
    model: Any, given: Given, folds: Any, groups: Any, seed: int
) -> tuple[Fit, Predictions]:
    fit = _fit_of(model)
    if given.mesh is None and spans_processes(fit):
        raise ValueError("The fit was made across processes. Pass its mesh too.")
    if (model is not fit or folds is None) and (groups is not None or seed):
        raise ValueError("groups and seed are for new folds, so they need a fit, and folds.")
    if model is not fit:
        if not (folds is None or np.array_equal(folds, FOLDS)):
            raise ValueError("A cross-validation has its folds already. Leave out folds.")
        if not _has_seen(fit, given):
            raise ValueError(ELSEWHERE)
    elif folds is None:
        if _has_seen(fit, given):
            raise ValueError(
                "The fit has seen these rows. Pass held-out ones, or folds=5 to refit."
            )
    elif isinstance(fit, Calibrated):
        raise ValueError("A calibrated fit cannot be refitted. Pass held-out rows, and folds=None.")
    else:
        if not has_training_rows(fit, batch := batch_like(fit, *given)):
            raise ValueError(f"{ELSEWHERE} For rows that are held out already, pass folds=None.")
        model = _cross_validated(batch, given.X, folds, groups, seed)
    rows = _predictions(fit, model, given)[0]
    # A fold that lacked a class scores it −∞, to which no link can be fitted.
    whole = np.isfinite(rows.scores[0].reshape(rows.labels.size, -1)).all(axis=1)
    rows = replace(rows.of_rows(whole), of_folds=False)
    if rows.present.size < fit.classes.size:
        raise ValueError("The held-out rows must include every class.")
    return fit, rows


def _cross_validated(batch: Batch, X: Any, folds: Any, groups: Any, seed: int) -> CrossValidation:
    """Cross-validate the batch's single problem. Each fold learns its own encoding from X."""
    data, options = batch.data, replace(batch.options, init=None, seed=seed)
    if data.encoding.is_learnt:
        data = replace(data, source=Source(X, options, stacked=False, known=data.encoding))
    grid = Grid.of(data, batch.given_loss, options, size=None, depth=None)
    split = as_folds(folds, data, np.random.default_rng(seed), groups)
    return validated(grid, split, as_metric(None, batch.loss), progress=None)


def _has_seen(fit: Fit, rows: Given) -> bool:
    while isinstance(fit, Calibrated):
        fit = fit.original
    return has_training_rows(fit, batch_like(fit, *rows))
