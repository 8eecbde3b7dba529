"""Batches: each member is the fit that it would be alone."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import log_objective, simulate, three_classes, violation

import geolr_jax as geo
from geolr_jax.drivers import member_chunks
from geolr_jax.operators import placements
from geolr_jax.solvers import outer_loop

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(1, (6, 200))
GRID = np.geomspace(0.1, 1e-4, 6)
MINE = geo.MarginLoss(lambda m: jnp.log1p(jax.nn.softplus(-m)))


def assert_members_match(fits, alone):
    assert len(fits) == len(alone)
    assert fits.status.tolist() == [fit.status for fit in alone]
    assert_allclose(fits.objective, [fit.objective for fit in alone], rtol=1e-9)
    assert_allclose(fits.coef, [fit.coef for fit in alone], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("loss", ["log", "distance", "squashed", MINE], ids=str)
@pytest.mark.parametrize("standardize", [False, True])
def test_resamples_and_strengths(data, loss, standardize):
    fits = geo.fit_many(*data, loss, sample_weight=COUNTS, l1=GRID, standardize=standardize)
    alone = [
        geo.fit(*data, loss, sample_weight=counts, l1=l1, standardize=standardize)
        for counts, l1 in zip(COUNTS, GRID, strict=True)
    ]
    assert_members_match(fits, alone)


def test_separate_problems_and_many_targets():
    X, y = map(np.stack, zip(*(simulate(200, 4, seed) for seed in range(6)), strict=True))
    X *= 10.0 ** np.arange(6)[:, None, None]
    assert_members_match(geo.fit_many(X, y), [geo.fit(*pair) for pair in zip(X, y, strict=True)])
    fits = geo.fit_many(X, y)
    assert_allclose(fits.decision_function(X)[3], fits[3].decision_function(X[3]))
    assert_members_match(geo.fit_many(X[0], y), [geo.fit(X[0], target) for target in y])


def test_a_batch_of_widths(data):
    widths, squashed = np.geomspace(0.2, 2, 6), geo.losses.squashed
    fits = geo.fit_many(*data, squashed.with_params(widths))
    assert_members_match(fits, [geo.fit(*data, squashed.with_params(width)) for width in widths])
    assert fits[2].loss.params == (widths[2],)


def test_a_kink_in_only_some_members(data):
    def blend(m, share):
        return share * jnp.maximum(1 - m, 0) + (1 - share) * jax.nn.softplus(-m)

    loss = geo.MarginLoss(blend, params=np.array([0.0, 1.0]), convex=True)
    alone = [geo.fit(*data, loss.with_params(share), l2=0.01) for share in (0, 1)]
    assert_members_match(geo.fit_many(*data, loss, l2=0.01), alone)


def test_an_optax_solver(data):
    fits = geo.fit_many(*data, sample_weight=COUNTS, l1=GRID, solver=optax.adam(0.05))
    assert_allclose(
        fits.objective, geo.fit_many(*data, sample_weight=COUNTS, l1=GRID).objective, 1e-9
    )


def ridge_optimum(X, y, l2):
    """By Newton's method."""
    Z, theta, ridge = (
        np.c_[X, np.ones(y.size)],
        np.zeros(X.shape[1] + 1),
        np.append(l2 + 0 * X[0], 0),
    )
    for _ in range(12):
        p = 1 / (1 + np.exp(-Z @ theta))
        hessian = Z.T * p * (1 - p) @ Z / y.size + np.diag(ridge)
        theta -= np.linalg.solve(hessian, Z.T @ (p - y) / y.size + ridge * theta)
    return geo.Plane(theta[:-1], theta[-1])


def test_probes_are_proven_optimal_without_hessians_of_their_own(monkeypatch):
    rng = np.random.default_rng(0)
    X = simulate(6000, 60, raw=False)[0] * np.geomspace(0.1, 3, 60)
    scores = rng.normal(size=(16, 60)) @ X.T * np.geomspace(0.01, 0.3, 16)[:, None]
    Y = scores + np.linspace(-4, 2, 16)[:, None] > rng.logistic(size=scores.shape)
    with monkeypatch.context() as patch:
        patch.setattr(outer_loop, "advance", None)
        fits = geo.fit_many(X, Y, l2=0.01)
    for fit, y in zip(fits, Y, strict=True):
        optimum = log_objective(ridge_optimum(X, y, 0.01), X, y, l2=0.01)
        assert log_objective(fit.plane, X, y, l2=0.01) == pytest.approx(optimum, rel=1e-10)
        assert fit.objective == pytest.approx(optimum, rel=1e-10)


def test_a_group_far_from_the_others_keeps_its_digits(data):
    X, y = data
    groups = np.arange(200) // 100 == np.arange(2)[:, None]
    X[groups[1], 0] += 1.8e9
    fits = geo.fit_many(X, y, sample_weight=groups)
    assert_members_match(fits, [geo.fit(X[rows], y[rows]) for rows in groups])


def test_bad_members_get_their_own_status_and_one_warning(data):
    X, y = data
    split = (X[:, 0] > np.median(X[:, 0])) == y
    with pytest.warns(geo.FitWarning, match="1 converged, 1 one_class, 1 separated") as caught:
        fits = geo.fit_many(X, y, sample_weight=np.array([y, split, np.ones(200)]))
    assert len(caught) == 1
    assert fits.status.tolist() == ["one_class", "separated", "converged"]
    assert fits[0].predict(X).all()
    assert violation(fits[2].plane, X, y) < 1e-9


@pytest.mark.parametrize("extreme", [1e20, 1e300])
def test_a_member_that_overflows_spoils_no_other(data, extreme):
    X, y = data
    spoiled = X.copy()
    spoiled[7, 2] = extreme
    weights = np.arange(200) != np.array([[-1], [7], [7]])
    for options in ({"X": np.stack([spoiled, X, X])}, {"X": spoiled}):
        with pytest.warns(geo.FitWarning, match="2 converged, 1 overflow"):
            fits = geo.fit_many(y=y, sample_weight=weights, **options)
        assert np.isnan(fits.coef[0]).all()
        assert violation(fits[1].plane, X, y, weight=weights[1]) < 1e-9


@pytest.mark.parametrize("solver", ["auto", "newton"])
def test_a_small_memory_budget_changes_nothing(data, solver, monkeypatch):
    whole = geo.fit_many(*data, sample_weight=COUNTS[:5], l2=0.1)
    monkeypatch.setattr(placements, "HOST_BUDGET", 400_000)
    monkeypatch.setattr(member_chunks, "HELD_CELLS", 200)
    fits = geo.fit_many(*data, sample_weight=COUNTS[:5], l2=0.1, solver=solver)
    assert_members_match(fits, whole)


def test_indexing_and_predicting(data):
    X, y = data
    fits = geo.fit_many(X, y, l2=GRID)
    assert isinstance(fits[-1], geo.Fit)
    assert fits[-1].status is geo.Status.CONVERGED
    assert_array_equal(fits[1:3].l2, GRID[1:3])
    assert_allclose(fits.predict_proba(X), [fit.predict_proba(X) for fit in fits])
    assert_allclose(fits.reshape(2, 3)[1, 0].signed_distance(X), fits.signed_distance(X)[3])


@pytest.mark.parametrize("penalty", ["l1", "l2", None])
def test_large_batches_on_a_shared_hessian(penalty):
    X, y = simulate(6001, 30)
    X[:, 0] = np.arange(6001) < 6  # A level that some resamples separate, or lack.
    y[:6] = [1, 1, 1, 1, 0, 0]
    counts = np.random.default_rng(0).poisson(1, (48, 6001))
    options = {penalty: np.geomspace(0.1, 1e-7, 48)} if penalty else {}
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
        fits = geo.fit_many(X, y, sample_weight=counts, **options)
    lopsided = (counts[:, :4].any(1) != counts[:, 4:6].any(1)) & (penalty is None)
    assert_array_equal(fits.status, np.where(lopsided, "separated", "converged"))
    for fit, weight in zip(fits[~lopsided], counts[~lopsided], strict=True):
        assert violation(fit.plane, X, y, fit.l1, fit.l2, weight) < 3e-6
        value = log_objective(fit.plane, X, y, fit.l1, fit.l2, weight)
        assert fit.objective == pytest.approx(value, rel=1e-10)
        alone = geo.fit(X, y, sample_weight=weight, l1=fit.l1, l2=fit.l2)
        assert value == pytest.approx(alone.objective, rel=1e-9)


@pytest.mark.parametrize("trouble", [None, "far row", "rare level", "near twins"])
def test_tall_data_is_fitted_in_few_passes_and_left_untouched(trouble):
    X, y = simulate(150_001, 40)
    X = X[1:]  # Borrowed memory may start anywhere in a cache line.
    y = y[1:]
    if trouble == "far row":
        X[777, 0], y[777] = 1e8, 1
    if trouble == "rare level":
        X[:, 2], y[:3] = np.arange(y.size) < 3, [1, 1, 0]
    if trouble == "near twins":  # Only the difference of two large columns tells anything.
        X[:, 2] *= 1e5
        X[:, 0] += X[:, 2]
    before = X.copy()
    fit = geo.fit(X, y, l2=1e-8)
    assert_array_equal(X, before)
    assert trouble or fit.steps <= 7
    exact = geo.fit(X, y, l2=1e-8, solver="newton")
    assert violation(exact.plane, X, y, l2=1e-8) < 1e-9
    assert log_objective(fit.plane, X, y, l2=1e-8) == pytest.approx(exact.objective, rel=1e-9)


@pytest.mark.parametrize("loss", ["log", "hinge", "squashed", "softmax"])
def test_a_row_without_weight_may_hold_a_value_whose_square_overflows(data, loss):
    (X, y), l1 = data, [0.001, 0.003, 0.01, 0.03]
    y, loss = (three_classes(200), "log") if loss == "softmax" else (y, loss)
    X[0] = 1e160
    fits = geo.fit_many(X, y, loss, l1=l1, sample_weight=np.arange(200) > 0)
    assert_allclose(fits.objective, geo.fit_many(X[1:], y[1:], loss, l1=l1).objective, rtol=1e-9)
