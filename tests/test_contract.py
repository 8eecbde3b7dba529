"""Every loss, penalty, solver and kind of matrix, judged by NumPy."""

import warnings

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import LOSSES, UNIT_NORMAL, Objective
from scipy import sparse
from support import simulate

import geolr_jax as geo

X, Y = simulate(256, 4, raw=False)
X = X * (abs(X) > 0.4) * [1, 3, 0.5, 1] + [0, 0, 0, 5]
RNG = np.random.default_rng(0)
PENALTIES = {"none": {}, "l1": {"l1": 0.03}, "l2": {"l2": 0.02}, "both": {"l1": 0.03, "l2": 0.02}}
MATRICES = {"dense": X, "sparse": sparse.csr_array(X)}
SOLVERS = {"auto": "auto", "newton": "newton", "newton-cg": "newton-cg", "adam": optax.adam(0.03)}
CONVEX = ("distance", "log", "probit", "hinge", "squared_hinge", "exponential", "squared")


def test_it_covers_every_built_in_loss():
    assert set(LOSSES) == set(map(str, geo.losses.LADDER))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("loss", LOSSES)
def test_contract(loss, matrix, solver, penalty):
    options = PENALTIES[penalty]
    if loss in UNIT_NORMAL and "l2" in options:
        with pytest.raises(ValueError, match="unit normal"):
            geo.fit(MATRICES[matrix], Y, loss, solver=SOLVERS[solver], **options)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = geo.fit(MATRICES[matrix], Y, loss, solver=SOLVERS[solver], **options)
    objective = Objective(X, Y, loss, **options)
    assert fit.objective == pytest.approx(objective(fit.plane), rel=1e-10)
    assert fit.local == (loss not in CONVEX)
    assert [w.category for w in caught] == [geo.FitWarning] * (fit.status != "converged")

    if (loss, penalty) == ("sigmoid", "none"):
        assert fit.status == "unbounded"
    elif (loss, solver) == ("hinge", "adam"):  # A fixed learning rate circles a kink.
        assert fit.status == "max_steps"
        assert 0 < fit.objective / geo.fit(X, Y, loss, **options).objective - 1 < 1e-3
    else:
        assert fit.status == "converged"
        # A gap of 1e-10 allows a slope of 1e-5. Newton's last step leaves far less.
        assert objective.violation(fit.plane) < (3e-5 if solver == "adam" else 1e-7)
        if loss in CONVEX:
            best = geo.fit(X, Y, loss, **options)
            assert fit.objective == pytest.approx(best.objective, rel=1e-9)
            assert_array_equal(fit.coef == 0, best.coef == 0)


@pytest.mark.parametrize("solver", ["auto", "newton", "newton-cg"])
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("loss", LOSSES)
def test_weights_factors_and_bounds_together(loss, matrix, solver):
    lower, upper = np.array([[-np.inf, -np.inf, 0, -0.01], [1.5, 0, np.inf, 1]])
    options = {"l1": 0.01, "l2": 0.002, "penalty_factor": np.array([1, 0.3, 2, 1])}
    if loss in UNIT_NORMAL:
        options["l2"], upper[0], lower[3], upper[3] = 0, np.inf, 0, np.inf
    options |= {"sample_weight": np.arange(256) % 3, "bounds": (lower, upper)}
    fit = geo.fit(MATRICES[matrix], Y, loss, solver=solver, **options)
    objective = Objective(X, Y, loss, **options)
    assert fit.objective == pytest.approx(objective(fit.plane), rel=1e-10)
    assert objective.violation(fit.plane) < 1e-7
    assert np.any((fit.coef == lower) | (fit.coef == upper))


@pytest.mark.parametrize("loss", ["squashed", "sigmoid", "brier"])
@pytest.mark.parametrize("size", [0.01, 1, 1e4])
def test_a_loss_that_is_not_convex_never_ends_worse_than_its_start(loss, size):
    good = geo.fit(X, Y)
    for w, b in [good.plane, (RNG.normal(size=4), 1)]:
        length = np.linalg.norm(w) if loss in UNIT_NORMAL else 1 / size
        start = geo.Plane(w / length, b / length)
        with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
            fit = geo.fit(X, Y, loss, init=start)
        assert fit.objective <= Objective(X, Y, loss)(start) * (1 + 1e-14)
        assert ("a local optimum" in repr(fit)) == (fit.status == "converged")


def test_a_start_on_the_wrong_side_is_no_proof_of_an_unbounded_loss():
    w, b = geo.fit(X, Y).plane
    fit = geo.fit(X, Y, "brier", init=geo.Plane(-w, -b))
    assert fit.objective == pytest.approx(geo.fit(X, Y, "brier").objective)


@pytest.mark.parametrize(
    ("loss", "l1", "l2"), [("log", 0, 1e-3), ("log", 0.02, 0), ("hinge", 0, 1)]
)
def test_wide_data(loss, l1, l2):
    wide, y = simulate(40, 3000)
    fit = geo.fit(wide, y, loss, l1=l1, l2=l2)
    assert Objective(wide, y, loss, l1, l2).violation(fit.plane) < 1e-7
    assert (np.count_nonzero(fit.coef) < 40) == (l1 > 0)


def test_a_wide_path_in_one_batch():
    wide, y = simulate(40, 3000)
    weights, grid = RNG.poisson(1, (2, 40)).repeat(2, axis=0), np.tile([2, 0.1], 2)
    fits = geo.fit_many(wide, y, l1=grid, sample_weight=weights)
    for fit, weight in zip(fits, weights, strict=True):
        assert Objective(wide, y, l1=fit.l1, sample_weight=weight).violation(fit.plane) < 1e-7


def test_sparse_data_far_too_large_to_make_dense():
    n, d = 30_000, 300_000  # 72 GB if dense.
    places = (d * RNG.random((n, 8)) ** 6).astype(int)
    huge = sparse.coo_array(
        (np.ones(places.size), (np.arange(n).repeat(8), places.ravel())), (n, d)
    )
    y = huge @ np.cos(np.arange(d)) > RNG.logistic(size=n)
    fit = geo.fit(huge, y, l2=1e-4)
    residuals = (fit.predict_proba(huge)[:, 1] - y) / n
    assert abs(huge.T @ residuals + 1e-4 * fit.coef).max() < 1e-10
    assert abs(residuals.sum()) < 1e-10


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_a_timestamp_in_a_sparse_matrix_keeps_its_digits(kind):
    stamped = X * [1, 1, 1, 600] + [0, 0, 0, 1.8e9]
    fit = geo.fit(kind(stamped), Y, standardize=True, l2=0.02)
    dense = geo.fit(X, Y, standardize=True, l2=0.02)
    assert_allclose(fit.coef * [1, 1, 1, 600], dense.coef, rtol=1e-7)
    assert_allclose(fit.predict_proba(kind(stamped)), dense.predict_proba(X), atol=1e-7)


def test_sparse_batches_and_minibatches():
    weights = RNG.poisson(1, (3, 256))
    fits = geo.fit_many(MATRICES["sparse"], Y, l1=0.01, sample_weight=weights)
    for fit, weight in zip(fits, weights, strict=True):
        assert Objective(X, Y, l1=0.01, sample_weight=weight).violation(fit.plane) < 1e-7
    with pytest.warns(geo.FitWarning, match="max_steps"):
        runs = [geo.train(each, Y, batch_size=50, max_steps=30) for each in MATRICES.values()]
    assert_allclose(runs[0].trajectory.coef, runs[1].trajectory.coef, atol=1e-9)
