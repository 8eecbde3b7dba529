"""Real data, against fits made with R."""

import json

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import is_separated, log_objective

import geolr_jax as geo


@pytest.fixture(scope="module")
def entries(shared):
    return {
        entry["name"]: entry for entry in json.loads((shared / "data/reference.json").read_text())
    }


def rows_of(entry, shared):
    table = pd.read_csv(shared / "data" / entry["file"], sep=entry["delimiter"])
    labels = table[entry["target"]].astype(str) == str(entry["positive"])
    return table[entry["features"]].to_numpy(float), labels.to_numpy(int)


@pytest.mark.parametrize(
    ("prefix", "count"), [("saheart", 7), ("spambase", 6), ("adult_numeric", 2)]
)
def test_default_fits(entries, shared, prefix, count):
    chosen = [e for name, e in entries.items() if name.startswith(prefix) and e["model"] == "logit"]
    assert len(chosen) == count
    for entry in chosen:
        X, y = rows_of(entry, shared)
        l1, l2 = entry["l1"], entry["l2"]
        fit = geo.fit(X, y, l1=l1, l2=l2)
        for value in (fit.objective, log_objective(fit.plane, X, y, l1, l2)):
            assert value == pytest.approx(entry["objective"], rel=1e-9), entry["name"]
        coef = np.array([entry["coef"][name] for name in entry["features"]])
        assert abs(fit.coef - coef).max() <= (1e-4 if l1 or l2 else 1e-6) * abs(coef).max()
        assert_array_equal(fit.coef == 0, coef == 0)


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
@pytest.mark.parametrize("name", ["saheart_logit", "saheart_lasso_0.1", "saheart_lasso_0.01"])
def test_training(entries, shared, optimizer, name):
    entry = entries[name]
    X, y = rows_of(entry, shared)
    run = geo.train(X, y, optimizer=optimizer, l1=entry["l1"])
    assert log_objective(run.plane, X, y, entry["l1"]) == pytest.approx(entry["objective"], 1e-6)
    assert np.count_nonzero(run.coef) == entry["nonzero"]


def test_separated_resamples_of_spambase(entries, shared):
    X, y = rows_of(entries["spambase_logit"], shared)
    counts = np.random.default_rng(0).poisson(0.8, (16, y.size))
    expected = [is_separated(X[row > 0], y[row > 0]) for row in counts]
    assert 0 < sum(expected) < 16
    with pytest.warns(geo.FitWarning):
        fits = geo.fit_many(X, y, sample_weight=counts)
    assert_array_equal(fits.status, np.where(expected, "separated", "converged"))


def test_inputs_on_which_other_tools_go_wrong(shared):
    cases = [
        case
        for case in json.loads((shared / "cases.json").read_text())
        if case["settings"]["loss"] == "log" and "objective" in case["expect"]
    ]
    assert cases
    for case in cases:
        X = np.array(case["X"], case.get("extra", {}).get("dtype"))
        fit = geo.fit(X, case["y"], sample_weight=case.get("sample_weight"), **case["settings"])
        for name, value in case["expect"].items():
            assert getattr(fit, name) == pytest.approx(value, rel=1e-7, abs=0), case["name"]
