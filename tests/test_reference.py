"""Real data, against fits made with R."""

import json
import warnings
from functools import cache

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import Objective
from sklearn.datasets import load_svmlight_file
from support import is_separated, log_objective

import geolr_jax as geo

FILES = ["study_hours", "titanic", "saheart", "endometrial", "spambase", "default", "anes96"]
FILES += ["leukemia", "agaricus", "adult", "bank", "heart_scale", "sms"]


@pytest.fixture(scope="module")
def entries(shared):
    return {
        entry["name"]: entry for entry in json.loads((shared / "data/reference.json").read_text())
    }


@cache
def read(path, delimiter):
    return load_svmlight_file(path) if "libsvm" in path.name else pd.read_csv(path, sep=delimiter)


def rows_of(entry, shared):
    """A table with its text as it is, or a sparse matrix, and labels from 0."""
    table = read(shared / "data" / entry["file"], entry["delimiter"])
    if entry["format"] == "libsvm":
        return table[0], (table[1] == entry["positive"]).astype(int)
    table = table.dropna(subset=[*entry["features"], entry["target"]])
    labels = table[entry["target"]]
    if entry["positive"] is not None:
        labels = labels.astype(str) == str(entry["positive"])
    return table[entry["features"]], labels.to_numpy(int)


def expected_plane(entry, names):
    if entry["model"] != "multinomial":
        return geo.Plane(np.array([entry["coef"][name] for name in names]), entry["intercept"])
    zero = dict.fromkeys(names, 0)  # The baseline class is not listed.
    coef = [[entry["coef"].get(k, zero)[name] for name in names] for k in entry["classes"]]
    return geo.Plane(
        np.array(coef), np.array([entry["intercept"].get(k, 0) for k in entry["classes"]])
    )


def test_every_file_is_covered(entries):
    assert {entry["file"].split(".")[0] for entry in entries.values()} == set(FILES)


@pytest.mark.parametrize("file", FILES)
def test_default_fits(entries, shared, file):
    fitted = (e for e in entries.values() if e["model"] in ("logit", "probit", "multinomial"))
    chosen = [entry for entry in fitted if entry["file"].startswith(f"{file}.")]
    assert chosen
    for entry in chosen:
        X, y = rows_of(entry, shared)
        settings = ("probit" if entry["model"] == "probit" else "log", entry["l1"], entry["l2"])
        fit = geo.fit(X, y, settings[0], l1=entry["l1"], l2=entry["l2"])
        objective = Objective(fit.encoding.features(X).values, y, *settings)
        for value in (fit.objective, objective(fit.plane)):
            assert value == pytest.approx(entry["objective"], rel=1e-9), entry["name"]
        if entry["coef_unique"]:
            w, b = expected_plane(entry, fit.feature_names or entry["features"])
            tolerance = 1e-4 if entry["l1"] or entry["l2"] else 1e-6
            assert abs(fit.coef - w).max() <= tolerance * abs(w).max(), entry["name"]
            assert np.max(abs(fit.intercept - b)) <= tolerance * np.max(np.abs(b)), entry["name"]
            assert not fit.coef[w == 0].any(), entry["name"]


def test_separation(entries, shared):
    chosen = [entry for entry in entries.values() if entry["model"] == "separation"]
    assert chosen
    for entry in chosen:
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = geo.fit(*rows_of(entry, shared))
        assert (fit.status == "separated") == entry["separated"] == len(caught)
        direction = fit.separation.direction if fit.separation else 0 * fit.coef
        ways = zip(fit.feature_names, direction, strict=True)
        assert {name: f"{way * np.inf:+}" for name, way in ways if way} == entry["infinite"]


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
@pytest.mark.parametrize("name", ["saheart_logit", "saheart_lasso_0.1", "saheart_lasso_0.01"])
def test_training(entries, shared, optimizer, name):
    entry = entries[name]
    X, y = rows_of(entry, shared)
    run = geo.train(X, y, optimizer=optimizer, l1=entry["l1"])
    assert log_objective(run.plane, X.to_numpy(), y, entry["l1"]) == pytest.approx(
        entry["objective"], 1e-6
    )
    assert np.count_nonzero(run.coef) == entry["nonzero"]


def test_separated_resamples_of_spambase(entries, shared):
    X, y = rows_of(entries["spambase_logit"], shared)
    counts = np.random.default_rng(0).poisson(0.8, (16, y.size))
    expected = [is_separated(X.to_numpy()[row > 0], y[row > 0]) for row in counts]
    assert 0 < sum(expected) < 16
    with pytest.warns(geo.FitWarning):
        fits = geo.fit_many(X, y, sample_weight=counts)
    assert_array_equal(fits.status, np.where(expected, "separated", "converged"))


def by_term(entry, field, names):
    return [*(entry[field][name] for name in names), entry[f"intercept_{field}"]]


def assert_profile(found, entry, names):
    ends = [entry["profile_ci95"][name] for name in (*names, "(Intercept)")]
    table = found.to_pandas(method="profile")
    assert_allclose(table[["lower", "upper"]], ends, 1e-5, err_msg=entry["name"])


def test_errors_and_p_values(entries, shared):
    chosen = [entry for entry in entries.values() if "se_hc0" in entry]
    assert len(chosen) == 17
    for entry in chosen:
        X, y = rows_of(entry, shared)
        fit = geo.fit(X, y, "probit" if entry["model"] == "probit" else "log")
        names, found = fit.feature_names or entry["features"], geo.infer(fit, X, y)
        table, name = found.to_dict(), entry["name"]
        for field in ("se", "z"):
            assert_allclose(table[field], by_term(entry, field, names), 1e-5, err_msg=name)
        p = np.array(by_term(entry, "p", names))
        assert_allclose(np.log(table["p"][p > 1e-300]), np.log(p[p > 1e-300]), 1e-5, err_msg=name)
        measures = found.log_likelihood, found.null_log_likelihood, found.aic, found.bic
        assert_allclose(measures, [entry[key] for key in ("loglik", "loglik_null", "aic", "bic")])
        observed = {"information": "observed"}
        variants = {"se_hc0": {"errors": "hc0"}, "se_hc1": {"errors": "hc1"}}
        variants |= {"se_observed": observed, "se_hc0_observed": observed | {"errors": "hc0"}}
        for field in variants.keys() & entry.keys():
            errors = geo.infer(fit, X, y, **variants[field]).to_dict()["se"]
            assert_allclose(errors, by_term(entry, field, names), 1e-5, err_msg=name)
        if "profile_ci95" in entry:
            assert_profile(found, entry, names)


def test_errors_of_softmax(entries, shared):
    X, y = rows_of(entry := entries["anes96_multinomial"], shared)
    found, classes = geo.infer(geo.fit(X, y), X, y), entry["classes"][1:]
    assert_allclose(found.se[1:], [[entry["se"][k][name] for name in X] for k in classes], 1e-5)
    assert_allclose(found.intercept_se[1:], [entry["intercept_se"][k] for k in classes], 1e-5)
    assert_allclose([found.log_likelihood, found.aic], [entry["loglik"], entry["aic"]])


def test_firth(entries, shared):
    X, y = rows_of(entry := entries["endometrial_firth"], shared)
    fit = geo.fit(X, y, firth=True)
    assert_allclose(np.append(*fit.plane), np.append(*expected_plane(entry, X)), 1e-5)
    assert -y.size * fit.objective == pytest.approx(entry["penalized_loglik"], 1e-9)
    found = geo.infer(fit, X, y)
    assert_allclose(found.to_dict()["se"], by_term(entry, "se", X), 1e-5)
    p = [entry["p_penalized_lr"][name] for name in (*X, "(Intercept)")]
    assert_allclose(np.log(found.to_dict()["p"]), np.log(p), 1e-5)
    assert found.log_likelihood == pytest.approx(entry["loglik"], 1e-7)
    assert_profile(found, entry, X)
