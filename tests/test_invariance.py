"""Changes to the data change a fit only as the mathematics says."""

import warnings

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optimality import Objective
from scipy import sparse
from support import simulate

import geolr_jax as geo

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**16)
losses = st.sampled_from(["log", "probit", "hinge"])
strengths = st.sampled_from([0, 1e-4, 0.03])


def four(low, high):
    return st.lists(st.floats(low, high), min_size=4, max_size=4).map(np.array)


@quick
@given(seeds, losses, strengths, strengths, four(-9, 12), four(-1e5, 1e5))
def test_shifting_and_rescaling_columns(seed, loss, l1, l2, powers, shifts):
    X, y = simulate(200, 4, seed, raw=False)
    options = {"l1": l1, "l2": l2 + 1e-3 * (loss == "hinge"), "standardize": True}
    plain = geo.fit(X, y, loss, **options)
    moved = geo.fit((X + shifts) * 10**powers, y, loss, **options)
    assert moved.objective == pytest.approx(plain.objective, rel=1e-9)
    assert_allclose(moved.coef * 10**powers, plain.coef, atol=1e-6)
    assert_array_equal(moved.coef == 0, plain.coef == 0)


@quick
@given(seeds, losses, strengths, st.permutations(range(4)))
def test_permuting_rows_and_columns_and_swapping_labels(seed, loss, l1, columns):
    X, y = simulate(200, 4, seed)
    rows = np.random.default_rng(seed).permutation(200)
    plain = geo.fit(X, y, loss, l1=l1, l2=1e-3)
    moved = geo.fit(X[rows][:, columns], 1 - y[rows], loss, l1=l1, l2=1e-3)
    assert moved.objective == pytest.approx(plain.objective, rel=1e-9)
    assert_allclose(moved.coef, -plain.coef[columns], atol=1e-6)


@quick
@given(seeds, losses, strengths, st.floats(-100, 100))
def test_weights_equal_repeated_rows_at_any_scale(seed, loss, l1, power):
    X, y = simulate(200, 4, seed)
    counts = np.random.default_rng(seed).poisson(0.9, 200)
    options = {"l1": l1, "l2": 1e-3, "standardize": True}
    repeated = geo.fit(X.repeat(counts, 0), y.repeat(counts), loss, **options)
    X[counts == 0] = 1e300
    weighted = geo.fit(X, y, loss, sample_weight=counts * 10**power, **options)
    assert_allclose(weighted.coef, repeated.coef, atol=1e-6)


@settings(quick, max_examples=100)
@given(seeds, losses, strengths, strengths, four(-6, 6), st.integers(1, 60), st.floats(0, 6))
def test_converged_is_never_reported_away_from_the_optimum(seed, loss, l1, l2, powers, steps, rare):
    X, y = simulate(200, 4, seed, raw=False)
    X[:, 0], X[0] = np.exp(X[:, 0]), 3000 * X[0]
    X *= 10**powers
    options = {"l1": l1, "l2": l2, "sample_weight": np.where(y, 10**-rare, 1)}
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
        hurried = geo.fit(X, y, loss, max_steps=steps, **options)
    best, objective = geo.fit(X, y, loss, **options), Objective(X, y, loss, **options)
    assert objective.violation(best.plane) < 1e-5 * best.objective**0.5
    assert hurried.objective == pytest.approx(objective(hurried.plane), rel=1e-8)
    assert hurried.status in ("converged", "max_steps")
    if hurried.status == "converged":
        assert hurried.objective == pytest.approx(best.objective, rel=1e-9)


def test_calls_leave_arrays_and_settings_as_they_were(data):
    X, y = data
    untidy = sparse.csr_matrix((X.ravel(), np.tile([3, 1, 1, 0], 200), np.arange(0, 801, 4)))
    options = {
        "sample_weight": np.arange(200.0),
        "penalty_factor": np.ones(4),
        "bounds": (np.full(4, -1.0), np.ones(4)),
        "init": geo.Plane(np.full(4, 2.0), np.array(0.0)),
    }
    arrays = [X, y, untidy.data, untidy.indices, *jax.tree.leaves(options)]
    for array in arrays:
        array.flags.writeable = False
    config, errors = dict(jax.config.values), np.geterr()
    for matrix in (X, untidy):
        geo.fit(matrix, y, l2=0.1, class_weight="balanced", **options).predict_proba(matrix)
    assert (jax.config.values, np.geterr()) == (config, errors)
    assert untidy.nnz == 800
