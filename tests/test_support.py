"""The manual's table of options: each changes what a call returns, or is refused as it says."""

import dataclasses
import inspect
import re
import warnings
from functools import cache
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from support import simulate

import geolr_jax as geo
from geolr_jax.inputs.options import Options

X, Y = simulate(200, 4)
X[:, 3] = np.arange(200) % 3
GAPS = np.where(np.arange(X.size).reshape(X.shape) % 23 == 0, np.nan, X)
SGD = optax.sgd(0.5)
FORWARD = geo.losses.forward.with_params(((0.9, 0.1), (0.2, 0.8)))
SMOOTHING = geo.Loss(lambda z, t: optax.losses.softmax_cross_entropy(z, 0.1 + 0.8 * t))
CHANGES = {
    "l1": 0.03,
    "l2": 0.03,
    "penalty": lambda w: 0.03 * (w**2).sum(),
    "firth": True,
    "fit_intercept": False,
    "sample_weight": 1 + np.arange(200) % 4,
    "class_weight": {1: 3},
    "positive": 0,
    "offset": np.sin(np.arange(200)),
    "row_data": {"heat": 1 + np.arange(200) % 4},
    "penalty_factor": [9, 0.1, 1, 1],
    "bounds": {0: (None, 0)},
    "categorical": [3],
    "unseen": "reference",
    "impute": True,
    "degree": 2,
    "interactions": [(0, 1)],
    "standardize": True,
    "init": geo.Plane(np.array([-9.0, 2, 0, 1]), 1.0),
    "solver": "newton-cg",
    "tol": 0.0,
    "max_steps": 1,
    "seed": 1,
    "dtype": "float32",
    "device": "cpu:1",
    "mesh": jax.devices("cpu")[:2],
}
NEED_A_PENALTY = ("penalty_factor", "standardize")
UNSEEDED = (
    "fit",
    "fit_many",
    "path",
    "leave_one_out",
    "GeoClassifier",
)  # Nothing in them is random.
WITH_FOLDS = ("cross_validate", "ablate")
TRAINING = {"max_steps": 40, "batch_size": 100}
CALLS = {  # Each with what keeps it small, and the fits in its result.
    "fit": ({}, lambda fit: fit),
    "fit_many": ({}, lambda fits: fits),
    "path": ({"l2": [1e-3]}, lambda fits: fits),
    "cross_validate": ({"folds": 2}, lambda cv: cv.fits),
    "leave_one_out": ({}, lambda loo: loo.path),
    "bootstrap": ({"resamples": 2}, lambda boot: boot.fits),
    "permutation_test": ({"resamples": 2}, lambda test: test.fits),
    "train": (TRAINING | {"optimizer": SGD}, lambda run: run),
    "sweep": (TRAINING | {"optimizer": optax.sgd, "learning_rate": 0.5}, lambda sweep: sweep.fits),
    "ablate": (
        {"losses": ["log"], "penalties": ["l2"], "corruptions": "none", "folds": 2},
        lambda ablation: ablation,
    ),
    "GeoClassifier": ({"l2": 0.0}, lambda model: model.fit_),
    "GeoClassifierCV": ({"l2": 0.0, "cv": 2}, lambda model: model.cv_.fits),
}


def heated(m, heat=1.0):
    return jax.nn.softplus(-m / heat)


def refusals():
    """For each option, the calls and losses that the table names."""
    page = (Path(__file__).resolve().parents[1] / "docs/fitting.md").read_text("utf-8")
    rows = page.partition("| refused by |\n")[2].partition("\n\n")[0].splitlines()[1:]
    cells = [[re.findall(r"`(\w+)`", cell) for cell in row.split("|")] for row in rows]
    return {option: set(row[-2]) for row in cells for option in row[1]}


REFUSED = refusals()


def outcome(call, X=X, y=Y, **options):
    small, fits_in = CALLS[call]
    options = small | options | ({"loss": FORWARD} if options.get("loss") == "forward" else {})
    if call == "ablate" and "loss" in options:
        options["losses"] = [options.pop("loss")]
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
        if call.startswith("Geo"):
            by_row = {name: options.pop(name, None) for name in ("sample_weight", "row_data")}
            found = fits_in(getattr(geo, call)(**options).fit(X, y, **by_row))
        else:
            found = fits_in(getattr(geo, call)(X, y, **options))
    if call == "ablate":
        return [outcome_of(fits) for fits in found.fits.values()]
    return outcome_of(found)


def outcome_of(fits):
    numbers = (fits.coef, fits.intercept, fits.steps, fits.status)
    return [np.asarray(part).tolist() for part in numbers], fits.device, fits.encoding


def numbers_in(outcome):
    return [each[0] for each in outcome] if isinstance(outcome, list) else outcome[0]


@cache
def usual(call, **options):
    return outcome(call, **options)


def check(call, option, refused, **base):
    if option in NEED_A_PENALTY and call != "ablate":
        base |= {"l1": 0.01}
    if option == "row_data":
        base = {"loss": heated} | base
    value = 0.5 if option == "tol" and "optimizer" in CALLS[call][0] else CHANGES[option]
    if refused:
        with pytest.raises((TypeError, ValueError), match=option):
            outcome(call, **base | {option: value})
    elif option == "impute":
        with pytest.raises(ValueError, match="missing value"):
            outcome(call, GAPS, **base)
        filled = np.where(np.isnan(GAPS), np.nanmedian(GAPS, axis=0), GAPS)
        imputed, by_hand = outcome(call, GAPS, impute=True), outcome(call, filled)
        # Folds take medians of their own, which test_folds.py checks.
        assert (numbers_in(imputed) == numbers_in(by_hand)) == (call not in WITH_FOLDS)
    else:
        same = outcome(call, **base | {option: value}) == usual(call, **base)
        assert same == (option == "seed" and call in UNSEEDED)


def test_the_table_and_these_tests_cover_every_option_and_call():
    assert set(REFUSED) == set(CHANGES) == {field.name for field in dataclasses.fields(Options)}
    functions = {name: f for name in geo.__all__ if inspect.isfunction(f := getattr(geo, name))}
    fitting = {
        name for name, f in functions.items() if "options" in inspect.signature(f).parameters
    }
    assert fitting == {call for call in CALLS if call in functions}


@pytest.mark.parametrize("option", CHANGES)
@pytest.mark.parametrize("call", CALLS)
def test_a_call_heeds_an_option_or_refuses_it(call, option):
    if (call, option) == ("leave_one_out", "max_steps"):  # Heeded, and so there is no optimum.
        return check(call, option, refused=True)
    check(call, option, bool({call, call.removesuffix("CV")} & REFUSED[option]))


@pytest.mark.parametrize(
    "option", ["l1", "l2", "penalty", "firth", "offset", "bounds", "class_weight"]
)
@pytest.mark.parametrize("loss", geo.losses.BUILT_IN)
def test_a_loss_heeds_an_option_or_refuses_it(loss, option):
    check("fit", option, loss in REFUSED[option], loss=loss)


@pytest.mark.parametrize("call", CALLS)
def test_a_call_takes_a_loss_of_all_scores_and_soft_labels(call):
    """Smoothing the labels in the loss, or beforehand, is the same problem."""
    weak = (
        {"penalties": ["none"]} if call == "ablate" else {"l2": [0.01] if call == "path" else 0.01}
    )
    plain, by_loss, by_labels = (
        jax.tree.leaves(numbers_in(outcome(call, **weak, **given)))[:4]  # The first weights.
        for given in ({}, {"loss": SMOOTHING}, {"y": geo.Soft(0.1 + 0.8 * Y)})
    )
    np.testing.assert_allclose(by_loss, by_labels, rtol=1e-6)
    assert not np.allclose(by_loss, plain, rtol=0.01)
