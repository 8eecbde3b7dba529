"""`infer`, which chooses and computes the standard errors that are valid for a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from geolr_jax.fitting.designs import Design
from geolr_jax.fitting.likelihoods import Likelihood
from geolr_jax.fitting.refit import ELSEWHERE, require_optimum, training_batch
from geolr_jax.fitting.results import Fit
from geolr_jax.inference import covariances, validity
from geolr_jax.inference.estimates import Estimates
from geolr_jax.inference.intervals import require_level
from geolr_jax.inference.profiles import Profile
from geolr_jax.inference.results import Inference
from geolr_jax.inference.samples import Sample
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import require_choice
from geolr_jax.inputs.features import private
from geolr_jax.inputs.limits import require_room
from geolr_jax.probabilities import is_likelihood

ERRORS = ("auto", "model", "hc0", "hc1")
INFORMATION = ("expected", "observed")


def infer(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    errors: str = "auto",
    groups: Any = None,
    sample_weight: Any = None,
    weights_are: str = "sampling",
    offset: Any = None,
    row_data: Any = None,
    information: str = "expected",
    level: float = 0.95,
) -> Inference:
    """Standard errors, p-values and intervals. Takes the rows that `fit` was given.

    Args:
        errors: "model" trusts the likelihood; "hc0" and "hc1" are sandwiches, without and with a
            factor for small samples. By default "model" where that is valid, and else "hc1".
        groups: A label for each row, for clustered errors.
        weights_are: "sampling" if each row is one observation, whatever its `sample_weight`, or
            "repeats" if that counts its observations. The trials of `Soft.from_counts` always do.
        information: "expected", as in R's glm, or "observed". Log-loss has only one.
        level: Of the intervals, unless one is asked for at another.
    """
    require_choice("errors", errors := str(errors).lower(), ERRORS)
    require_choice("information", information, INFORMATION)
    require_level(level)
    batch = training_batch(fit, X, y, sample_weight, offset, row_data, may_diverge=True)
    sample = Sample.of(batch, weights_are, batch.data.of_all_rows("groups", groups))
    sample = replace(sample, data=sample.data.with_X(private(sample.data.features.values)))
    return Inference(_estimates(fit, batch, sample, errors, information), level, weights_are)


def _estimates(fit: Fit, batch: Batch, sample: Sample, errors: str, information: str) -> Estimates:
    one_objective = fit.classes.size == 2 or fit.loss.softmax
    modelled = (
        one_objective and not fit.recipe.row_data and is_likelihood(fit.loss, fit.classes.size)
    )
    errors = _errors(errors, modelled, sample)
    bare = Estimates(fit, errors, sample, validity.obstacle(fit, sample))
    polishes = not fit.loss.unit_normal and one_objective
    if bare.obstacle or not polishes:
        require_optimum(fit, batch)
    if bare.obstacle:
        return bare

    require_room(fit.coef.size, "Inference")
    rows = validity.overlapping(fit, sample)
    design = Design.of(
        rows.data.features.values, np.append(~fit._constant, fit.recipe.fit_intercept)
    )
    gamma = design.gamma(fit.plane)
    gamma = design.determined(gamma) if polishes and not fit.separation else gamma
    likelihood = Likelihood.of(design, rows.data, fit.loss, gamma, fit.recipe.firth)
    weights = design.rank * (len(gamma) - (fit.loss.only_differences and len(gamma) > 1))
    if not weights or rows.cluster_count == 1:
        return replace(bare, obstacle=validity.SEPARATED if fit.separation else validity.CONSTANT)
    if errors != "model" and rows.size <= weights:
        return replace(bare, obstacle=validity.TOO_FEW)
    if polishes:  # A p-value far in the tail needs more digits than a prediction does.
        move, value, *_ = likelihood.minimum(likelihood.zero)
        gain = fit.objective - value / likelihood.weight.sum()
        if gain > fit.recipe.tie(fit.objective) and not fit.separation:
            raise ValueError(ELSEWHERE)
        if batch.data.targets is not None and rows.data.targets is None and not fit.separation:
            _require_linear(fit, likelihood, value)
        w, b = design.plane(likelihood.moved(gamma, move))
        fit = replace(fit, coef=w.reshape(fit.coef.shape), intercept=b if len(b) > 1 else b[0])
        likelihood = replace(likelihood, scores=likelihood.scores_at(move))
    try:
        expected = modelled and information == "expected"
        found = covariances.covariance(fit, likelihood, rows, errors, expected)
    except covariances.Flat:
        return replace(bare, obstacle=validity.FLAT)
    except covariances.NotFinite:
        return replace(bare, obstacle=validity.NOT_FINITE)
    factor = covariances.small_sample_factor(rows, errors, weights)
    return replace(
        bare,
        fit=fit,
        covariance=replace(found, root=found.root * factor**0.5),
        few_groups=validity.rests_on_few_groups(design, found.terms, rows),
        profile=Profile(likelihood)
        if modelled and not (sample.is_weighted or sample.is_soft)
        else None,
    )


def _require_linear(fit: Fit, trials: Likelihood, least: float) -> None:
    """Refuse a loss whose optimum moves when each trial gets a row of its own."""
    if (trials(trials.zero)[0] - least) / trials.weight.sum() > fit.recipe.tie(fit.objective):
        raise ValueError(
            f"The loss {str(fit.loss)!r} is not linear in the target, so a row's shares do not "
            "stand for separate trials. Use geo.bootstrap."
        )


def _errors(errors: str, modelled: bool, sample: Sample) -> str:
    doubts = {
        "this loss is not a likelihood of all the classes": not modelled,
        "the rows have sampling or class weights": sample.is_weighted,
        "the targets are shares, and their trials are not counted": sample.is_soft,
        "the rows are clustered": sample.clusters is not None,
    }
    doubt = next((text for text, holds in doubts.items() if holds), None)
    if errors == "model" and doubt:
        raise ValueError(f"errors='model' is not valid, as {doubt}. Leave it out for a sandwich.")
    return errors if errors != "auto" else "hc1" if doubt else "model"
