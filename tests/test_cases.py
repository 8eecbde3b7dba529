"""Small inputs on which established tools go wrong."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import geolr_jax as geo

REFUSALS = {
    "negative_weight": "sample_weight must not be negative",
    "class_with_zero_weight": "Only one class has positive weight",
    "single_class": "y has only one class",
    "missing_value": "missing value",
}
WARNINGS = {
    "complete_separation": "separated: complete separation",
    "quasi_separation": r"quasi-complete separation.* column 1 diverges to \+infinity",
    "dummy_trap": "Columns 2, 3, 4 are collinear",
}
OTHER_OUTCOMES = ("reordered_columns", "unseen_category", "class_missing_from_fold")


@pytest.fixture(scope="module")
def cases(shared):
    return {case["name"]: case for case in json.loads((shared / "cases.json").read_text())}


def fit_of(case, call=geo.fit, **changes):
    extra = case.get("extra", {})
    if "columns" in extra:
        X = pd.DataFrame(case["X"], columns=extra["columns"])
    else:
        X = np.array(case["X"], extra.get("dtype", float))
    X = sparse.csr_matrix(X) if extra.get("container") == "csr" else X
    options = case["settings"] | {"sample_weight": case.get("sample_weight")} | changes
    return call(X, case["y"], **options)


def assert_expected(fit, case):
    expect, penalised = case["expect"], case["settings"]["l1"] + case["settings"]["l2"] > 0
    assert fit.objective == pytest.approx(expect["objective"], rel=1e-9), case["name"]
    for name in ("coef", "intercept"):
        tolerance = 1e-4 if penalised else 1e-6
        assert getattr(fit, name) == pytest.approx(expect[name], tolerance, abs=0), case["name"]


def test_every_answer(cases):
    in_words = {name for name, case in cases.items() if "outcome" in case["expect"]}
    assert in_words == {*REFUSALS, *WARNINGS, *OTHER_OUTCOMES}
    for name in cases.keys() - in_words:
        fit = fit_of(cases[name])
        assert_expected(fit, cases[name])
        assert set(fit.classes.tolist()) == set(cases[name]["y"])


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals(cases, name):
    with pytest.raises(ValueError, match=REFUSALS[name]):
        fit_of(cases[name])


@pytest.mark.parametrize("name", WARNINGS)
def test_warnings(cases, name):
    with pytest.warns(geo.FitWarning, match=WARNINGS[name]):
        fit = fit_of(cases[name])
    if extra := cases[name].get("extra"):
        assert fit.objective == pytest.approx(extra["objective"], rel=1e-9)
        assert_allclose(fit.coef[:2], extra["identified_coef"], rtol=1e-6)


def test_balanced_class_weights(cases):
    case = cases["balanced_with_weights"]
    base = case["extra"]["base_sample_weight"]
    assert_expected(fit_of(case, sample_weight=base, class_weight="balanced"), case)


def test_predictions(cases):
    extra = cases["reordered_columns"]["extra"]
    swapped = pd.DataFrame(extra["X_new"], columns=extra["columns"]).iloc[:, ::-1]
    found = fit_of(cases["reordered_columns"]).predict_proba(swapped)[:, 1]
    assert_allclose(found, extra["proba"], rtol=1e-7)

    extra = cases["log_proba_far_rows"]["extra"]
    found = fit_of(cases["log_proba_far_rows"]).predict_log_proba(extra["X_new"])
    assert_allclose(found, extra["log_proba"], rtol=1e-6)

    extra = cases["unseen_category"]["extra"]
    with pytest.raises(ValueError, match="column 'site' has the level 'd'"):
        fit_of(cases["unseen_category"]).predict(
            pd.DataFrame(extra["X_new"], None, extra["columns"])
        )


def test_gradient_at_zero(cases):
    case = cases["gradient_at_zero"]
    X, signs, zero = np.array(case["X"]), 2 * np.array(case["y"]) - 1, geo.Plane(np.zeros(2))
    with jax.enable_x64(True):
        w, b = jax.grad(geo.objective)(zero, X, signs, geo.losses.log, geo.Penalty(l2=0.1))
        assert_allclose([*w, b], case["extra"]["gradient_at_zero"], rtol=1e-9)


def test_a_class_missing_from_a_fold(cases):
    with pytest.warns(geo.FitWarning, match="1 one_class"):
        cv = fit_of(cases["class_missing_from_fold"], geo.cross_validate, folds=5)
    assert np.isnan(cv.losses).sum() == 1
