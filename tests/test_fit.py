"""Single fits with a free normal."""

import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.special import expit, log_expit
from sklearn.datasets import load_breast_cancer
from support import log_objective, margins, simulate, violation

import geolr_jax as geo


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.1), (0.05, 0), (0.05, 0.1)])
@pytest.mark.quick
def test_reaches_the_optimum(data, l1, l2):
    fit = geo.fit(*data, l1=l1, l2=l2)
    assert fit.status == "converged"
    assert violation(fit.plane, *data, l1, l2) < 1e-9
    assert fit.objective == pytest.approx(log_objective(fit.plane, *data, l1, l2), rel=1e-13)
    assert (fit.coef == 0).any() == (l1 > 0)


def test_the_intercept_is_not_penalised(data):
    X, y = data
    fit = geo.fit(X, y, l1=100)
    assert not fit.coef.any()
    assert expit(fit.intercept) == pytest.approx(y.mean(), rel=1e-9)


def test_without_an_intercept_a_constant_column_stands_in(data):
    X, y = data
    fit = geo.fit(X[:, :3], y)
    through_origin = geo.fit(np.c_[X[:, :3], np.full(200, 2)], y, fit_intercept=False)
    assert through_origin.intercept == 0
    assert_allclose(through_origin.coef, [*fit.coef, fit.intercept / 2], rtol=1e-8)


def test_standardize_penalises_standard_deviations(data):
    X, y = data
    fit = geo.fit(X, y, l1=0.02, l2=0.1, standardize=True)
    assert_allclose(fit.scale, X.std(0))
    assert (
        violation(geo.Plane(fit.coef * X.std(0), fit.intercept), X / X.std(0), y, 0.02, 0.1) < 1e-9
    )


@pytest.mark.parametrize("far", [1e3, 1e8])
def test_a_far_row_on_its_right_side_is_no_separation(data, far):
    X, y = data
    plain = geo.fit(X, y)
    fit = geo.fit(np.r_[X, [[far * np.sign(plain.coef[0]), 0, 0, 0]]], np.r_[y, 1])
    assert fit.status == "converged"
    assert_allclose(fit.coef, plain.coef, rtol=1e-5)


def test_rare_events(data):
    X, y = data
    weight = np.where(y, 1e-6, 1)
    assert violation(geo.fit(X, y, sample_weight=weight).plane, X, y, weight=weight) < 1e-14


def separated_cases():
    X, y = simulate(200, 4)
    flag = (np.arange(200) < 20) & (y == 1)
    return {
        "breast cancer": load_breast_cancer(return_X_y=True),
        "complete": (X, (X[:, 0] - X[:, 3] / 100 > 0).astype(int)),
        "rare level": (np.c_[X[:, :3], flag], y),
        "reference level": (np.c_[X[:, :3], ~flag], y),
    }


@pytest.mark.parametrize("case", separated_cases())
def test_separated_data_gets_the_optimum_of_a_tiny_ridge(case):
    X, y = separated_cases()[case]
    with pytest.warns(geo.FitWarning, match="separated"):
        fit = geo.fit(X, y)
    assert fit.status == "separated"
    standardized = geo.Plane(fit.coef * X.std(0), fit.intercept)
    assert violation(standardized, X / X.std(0), y, l2=1e-8) < 1e-11
    assert fit.objective == pytest.approx(log_objective(fit.plane, X, y), rel=1e-8)
    assert geo.fit(X, y, l2=1e-6).status == "converged"


def test_an_optax_solver_returns_the_same_separating_plane():
    X, y = separated_cases()["complete"]
    with pytest.warns(geo.FitWarning, match="separated"):
        fits = [geo.fit(X, y, solver=solver) for solver in ("auto", optax.lbfgs())]
    assert_allclose(fits[1].coef, fits[0].coef, rtol=1e-5)


def test_too_few_steps_are_reported(data):
    with pytest.warns(geo.FitWarning, match="max_steps"):
        fit = geo.fit(*data, max_steps=2)
    assert (fit.status, fit.steps) == ("max_steps", 2)
    assert fit.objective == pytest.approx(log_objective(fit.plane, *data))


def test_init_changes_the_work_but_not_the_answer(data):
    fit = geo.fit(*data, l2=0.1)
    assert geo.fit(*data, l2=0.1, init=fit).steps < fit.steps
    far = geo.fit(*data, l2=0.1, init=geo.Plane(np.full(4, 1e9), 1e12))
    assert_allclose(far.coef, fit.coef, rtol=1e-8)


def test_a_loss_in_one_line(data):
    mine = geo.MarginLoss(lambda m: jnp.log1p(jax.nn.softplus(-m)), name="mine")
    fit = geo.fit(*data, mine, l1=0.02)
    assert fit.status == "converged"
    assert violation(fit.plane, *data, 0.02, slope=lambda m: -expit(-m) / (1 - log_expit(m))) < 1e-9
    with pytest.raises(ValueError, match="'mine' gives no probabilities"):
        fit.predict_proba(data[0])


def test_the_squared_loss_is_least_squares_even_on_separated_data():
    X, y = separated_cases()["complete"]
    fit = geo.fit(X, y, lambda m: (1 - m) ** 2)
    expected = np.linalg.lstsq(np.c_[X, np.ones(200)], 2 * y - 1)[0]
    assert_allclose([*fit.coef, fit.intercept], expected, rtol=1e-8)


def hinge(m):
    return jnp.maximum(0, 1 - m)


@pytest.mark.parametrize("l1", [0, 0.05])
@pytest.mark.parametrize("separable", [False, True])
def test_an_undeclared_kink_reaches_the_optimum_of_a_linear_programme(data, l1, separable):
    X, y = separated_cases()["complete"] if separable else data
    rows = (2 * y - 1)[:, None] * np.c_[X, np.ones(200)]
    costs = np.r_[[l1] * 4, 0, [l1] * 4, 0, np.full(200, 1 / 200)]
    optimum = linprog(costs, -np.c_[rows, -rows, np.eye(200)], -np.ones(200)).fun
    fit = geo.fit(X, y, hinge, l1=l1)
    assert fit.status == "converged"
    value = np.maximum(0, 1 - margins(fit.plane, X, y)).mean() + l1 * abs(fit.coef).sum()
    assert_allclose([value, fit.objective], optimum, rtol=1e-9, atol=1e-12)


def test_a_bounded_loss_is_not_trapped_by_far_outliers():
    X, y = simulate(200, 4, raw=False)
    clean = geo.fit(X, y)
    X[:10], y[:10] = 100 * X[:10], 1 - clean.predict(X[:10])
    fit = geo.fit(X, y, lambda m: jax.nn.sigmoid(-m) ** 2, l2=1e-3)
    at_clean = np.mean(expit(-margins(clean.plane, X, y)) ** 2) + 1e-3 / 2 * clean.coef @ clean.coef
    assert fit.objective <= at_clean


def test_a_bounded_loss_without_a_penalty_is_unbounded(data):
    with pytest.warns(geo.FitWarning, match="unbounded"):
        fit = geo.fit(*data, lambda m: jax.nn.sigmoid(-m))
    assert np.mean(margins(fit.plane, *data) < 0) < 0.25


@pytest.mark.parametrize("labels", [(False, True), (-1, 1), ("kept", "left"), (2.0, 10.0)])
def test_any_two_labels(data, labels):
    X, y = data
    plain, fit = geo.fit(X, y), geo.fit(X, np.array(labels)[y].tolist())
    assert fit.classes.tolist() == list(labels)
    assert_array_equal(fit.coef, plain.coef)
    assert_array_equal(fit.predict(X), np.array(labels)[plain.predict(X)])
    swapped = geo.fit(X, np.array(labels)[y], positive=labels[0])
    assert_allclose(swapped.coef, -plain.coef)
    assert_array_equal(swapped.predict(X), fit.predict(X))


@pytest.mark.quick
def test_predictions(data):
    X, y = data
    fit, far = geo.fit(X, y), X * np.geomspace(1, 1e4, 200)[:, None]
    scores = far @ fit.coef + fit.intercept
    assert_allclose(fit.decision_function(far), scores, rtol=1e-12)
    assert_allclose(fit.signed_distance(far), scores / np.linalg.norm(fit.coef), rtol=1e-12)
    both = np.c_[-scores, scores]
    assert_allclose(fit.predict_log_proba(far), log_expit(both), rtol=1e-10, atol=1e-300)
    assert_allclose(fit.predict_proba(far), expit(both), rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_tables_are_matched_by_name(data, frame):
    X, y = data
    table = frame(dict(zip("abcd", X.T, strict=True)))
    fit = geo.fit(table, y)
    assert_array_equal(fit.coef, geo.fit(X, y).coef)
    assert_allclose(fit.decision_function(table[list("dcba")]), fit.decision_function(X))
    with pytest.raises(ValueError, match="no column 'd'"):
        fit.predict(table[list("abc")])


def test_a_fit_can_be_pickled(data):
    fit = geo.fit(*data)
    assert_array_equal(
        pickle.loads(pickle.dumps(fit)).predict_proba(data[0]), fit.predict_proba(data[0])
    )


def test_float32_input_is_fitted_in_float64(data):
    X, y = data[0].astype(np.float32), data[1]
    fit = geo.fit(jnp.asarray(X), jnp.asarray(y))
    assert (type(fit.coef), fit.coef.dtype) == (np.ndarray, np.float64)
    assert violation(fit.plane, X.astype(float), y) < 1e-9
    assert not jax.config.jax_enable_x64


def test_new_values_and_nearby_row_counts_compile_nothing(compilations):
    X, y = simulate(250, 6)
    loss = geo.MarginLoss(lambda m: jax.nn.softplus(-m), convex=True)  # New, so it compiles once.
    for solver in ("auto", "newton"):
        geo.fit(X, y, loss, solver=solver)
        before, again = compilations(), partial(geo.fit, loss=loss, solver=solver)
        again(X[:140], y[:140], l1=0.1, l2=0.2, sample_weight=np.arange(140), standardize=True)
        again(X, y, tol=1e-4, max_steps=50, seed=3, fit_intercept=False)
        assert 0 < before == compilations()
