"""Class weights, offsets, penalty factors and bounds, through `fit`, `fit_many` and `train`."""

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import Objective
from scipy.special import expit
from support import simulate

import geolr_jax as geo

pytestmark = pytest.mark.quick

X, Y = simulate(256, 4, raw=False)
TABLE = pd.DataFrame(X, columns=list("abcd"))
RNG = np.random.default_rng(0)


def test_class_weights_multiply_sample_weights():
    counts = RNG.poisson(1, (2, 256))
    named = geo.fit(X, np.array(["no", "yes"])[Y], class_weight={"yes": 3}, sample_weight=counts[0])
    assert Objective(X, Y, sample_weight=counts[0] * (1 + 2 * Y)).violation(named.plane) < 1e-8
    fits = geo.fit_many(X, Y, class_weight="balanced", sample_weight=counts)
    for fit, weight in zip(fits, counts, strict=True):
        balanced = weight / np.bincount(Y, weight)[Y]
        assert Objective(X, Y, sample_weight=balanced).violation(fit.plane) < 1e-8


@pytest.mark.parametrize("level", [0, -700, 1e6])
def test_an_offset_is_a_known_part_of_the_plane(level):
    plain, known = geo.fit(X, Y), np.array([2.0, 0, -1, 0])
    fit = geo.fit(X, Y, offset=X @ known + level)
    assert_allclose(fit.coef + known, plain.coef, atol=1e-8)
    assert fit.intercept + level == pytest.approx(plain.intercept, abs=1e-7)
    with_offset = fit.predict_proba(X, offset=X @ known + level)[:, 1]
    assert_allclose(with_offset, expit(plain.decision_function(X)), atol=1e-7)


def test_an_offset_for_each_member():
    offsets = RNG.normal(size=(2, 256))
    for fit, offset in zip(geo.fit_many(X, Y, offset=offsets), offsets, strict=True):
        assert Objective(X, Y, offset=offset).violation(fit.plane) < 1e-8


def test_a_factor_of_zero_exempts_a_column():
    fit = geo.fit(TABLE, Y, l1=10, penalty_factor={"b": 0})
    assert_array_equal(fit.coef != 0, [False, True, False, False])
    assert Objective(X[:, [1]], Y).violation(geo.Plane(fit.coef[[1]], fit.intercept)) < 1e-8
    by_name = pd.Series([1, 1, 0, 1], list("dcba"))
    assert_array_equal(geo.fit(TABLE, Y, l1=10, penalty_factor=by_name).coef, fit.coef)


@pytest.mark.parametrize(
    "bounds",
    [
        ([None, 0.1, None, 0], [0.2, 0.1, np.inf, None]),
        [(None, 0.2), (0.1, 0.1), (None, None), (0, None)],
        {"a": (None, 0.2), "b": (0.1, 0.1), 3: (0, np.inf)},
    ],
)
@pytest.mark.parametrize("standardize", [False, True])
def test_bounds_are_met_exactly_in_the_columns_own_units(bounds, standardize):
    fit = geo.fit(TABLE, Y, bounds=bounds, standardize=standardize)
    assert fit.coef[[0, 1, 3]].tolist() == [0.2, 0.1, 0]
    box = np.array([[-np.inf, 0.1, -np.inf, 0], [0.2, 0.1, np.inf, np.inf]])
    assert Objective(X, Y, bounds=box).violation(fit.plane) < 1e-8


def test_a_constant_column_obeys_its_bounds():
    flat = np.c_[X[:, :3], np.full(256, 7.0)]
    fit = geo.fit(flat, Y, l2=0.1, bounds={3: (1, 2)})
    assert fit.coef[3] == 1
    assert fit.objective == pytest.approx(geo.fit(flat, Y, l2=0.1).objective + 0.05)


@pytest.mark.parametrize("scale_columns", [True, False])
def test_training_takes_them_all(scale_columns):
    options = {
        "l1": 0.01,
        "offset": RNG.normal(size=256),
        "penalty_factor": [1, 0, 20, 1],
        "bounds": (-0.4, 0.7),
        "class_weight": "balanced",
    }
    fit = geo.fit(X, Y, **options)
    run = geo.train(X, Y, optimizer=optax.lbfgs(), scale_columns=scale_columns, **options)
    assert run.objective == pytest.approx(fit.objective, rel=1e-9)
    assert run.coef[[0, 2, 3]].tolist() == [0.7, 0, -0.4]
    assert run.trajectory.coef.min() == -0.4


def test_large_batches_take_them_all():
    tall, y = simulate(6001, 30)
    options = {"offset": RNG.normal(size=6001), "penalty_factor": RNG.integers(0, 3, 30)}
    options["bounds"] = (-0.05, np.inf)
    fits = geo.fit_many(tall, y, l2=np.geomspace(1, 1e-5, 48), **options)
    for fit in fits:
        assert Objective(tall, y, l2=fit.l2, **options).violation(fit.plane) < 3e-6


def test_a_fit_is_matched_by_name_as_a_start():
    fit = geo.fit(TABLE, Y)
    assert geo.fit(TABLE[list("bcda")], Y, l2=1e-12, init=fit).steps == 1
