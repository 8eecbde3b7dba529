"""Large fits reach the optimum without the outer loop, or are left to it."""

import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import Objective
from scipy import sparse
from support import is_separated, simulate
from threadpoolctl import threadpool_info

import geolr_jax as geo
from geolr_jax.solvers import outer_loop
from geolr_jax.threads import single_threaded_blas

RNG = np.random.default_rng(0)
TALL = simulate(120_001, 36)
MEDIUM = simulate(3001, 40)


@pytest.fixture
def without_outer_loop(monkeypatch):
    monkeypatch.setattr(outer_loop, "advance", None)


def assert_optimal(fit, X, y, loss="log", **options):
    """A slope of 3e-6 in standard deviations is worth about 1e-10 of the objective."""
    objective = Objective(X, y, loss, **options)
    assert fit.status == "converged"
    assert objective.violation(fit.plane) < 3e-6
    assert fit.objective == pytest.approx(objective(fit.plane), rel=1e-10)


@pytest.mark.parametrize("layout", ["C", "F", "F, shifted", "float32", "strided"])
def test_a_tall_X_in_any_layout(layout, without_outer_loop):
    X, y = TALL
    if layout == "F, shifted":  # It starts elsewhere in a cache line.
        X = np.r_[0, 0, 0, X.ravel("F")][3:].reshape(X.shape, order="F")
    X = {"F": np.asfortranarray, "float32": np.float32, "strided": np.fliplr}.get(
        layout, np.asarray
    )(X)
    assert_optimal(geo.fit(X, y, l2=1e-6), X, y, l2=1e-6)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_X_is_not_copied(order):
    X, y = np.asarray(TALL[0], order=order), TALL[1]
    geo.fit(X, y, l2=1e-6)
    tracemalloc.start()
    geo.fit(X, y, l2=1e-6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * X.nbytes


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1": 1e-3},
        {"l2": 1e-3, "bounds": (0, 0.5)},
        {"l2": 1e-3, "fit_intercept": False},
        {"l2": 1e-3, "penalty_factor": np.arange(36) % 3},
        {"l2": 1e-4, "offset": np.sin(np.arange(120_001))},
        {"l2": 1e-4, "loss": "probit"},
        {"l2": 1e-4, "loss": "squared_hinge"},
    ],
    ids=lambda options: " ".join(options),
)
def test_options_on_tall_data(options, without_outer_loop):
    assert_optimal(geo.fit(*TALL, **options), *TALL, **options)


def test_a_few_heavy_rows_that_no_sample_meets():
    weight = np.where(np.arange(120_001) % 9000 == 7, 1e9, 1.0)
    fit, exact = (
        geo.fit(*TALL, l2=1e-9, sample_weight=weight, solver=solver)
        for solver in ("auto", "newton")
    )
    objective = Objective(*TALL, l2=1e-9, sample_weight=weight)
    assert objective(fit.plane) == pytest.approx(objective(exact.plane), rel=1e-9)


@pytest.mark.parametrize(("far", "weight", "tol"), [(1e9, 0.01, 1e-10), (1e7, 1, 1e-6)])
@pytest.mark.parametrize("penalty", [{"l1": 1e-4}, {"l2": 1e-3}], ids=["l1", "l2"])
def test_a_far_row_that_is_leaving_hides_no_column(far, weight, tol, penalty):
    """The row is on its right side, so the optimum is that of the others."""
    X, y = simulate(400_000, 24, raw=False)
    weights = np.ones(y.size)
    row = np.random.default_rng(0).integers(20)  # The subsamples hold it, of the first 20.
    weights[row] = 0
    optimum = geo.fit(X, y, sample_weight=weights, **penalty).objective
    X[row, 0], y[row], weights[row] = far, 1, weight
    fit = geo.fit(X, y, sample_weight=weights, tol=tol, **penalty)
    assert fit.objective == pytest.approx(optimum, rel=1e-5)


def test_many_classes_need_little_memory():
    X, y = simulate(30_000, 2, raw=False)[0], RNG.integers(30, size=30_000)
    tracemalloc.start()
    fit = geo.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * y.size * 30**2 / 2  # Half of all rows' curvatures.
    assert_optimal(fit, X, y)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.quick
def test_folds_along_a_path(penalty, kind, without_outer_loop):
    (X, y), folds, grid = MEDIUM, np.arange(3001) % 3, np.geomspace(1, 1e-5, 40)
    X = X * (RNG.random(X.shape) < 0.4)
    fits = geo.cross_validate(kind(X), y, folds=folds, **{penalty: grid}).fits
    for fold, at in np.ndindex(3, 14):
        options = {penalty: grid[3 * at], "sample_weight": folds != fold}
        assert_optimal(fits[fold, 3 * at], X, y, **options)


def test_a_parameter_for_each_member(without_outer_loop):
    smoothed = geo.MarginLoss(lambda m, c: jnp.sqrt(c + m**2) - m, convex=True)
    for (X, y), count in ((simulate(200, 4), 3), (MEDIUM, 150)):
        shapes = np.geomspace(0.5, 4, count)
        fits = geo.fit_many(X, y, smoothed.with_params(shapes), l2=0.01)
        for fit, c in zip(fits, shapes, strict=True):
            m = (2 * y - 1) * fit.decision_function(X)
            pull = (2 * y - 1) * (m / np.sqrt(c + m**2) - 1) / y.size
            assert abs(((X - X.mean(0)).T @ pull + 0.01 * fit.coef) / X.std(0)).max() < 3e-6


@pytest.mark.parametrize("l2", [0, 1e-4])
@pytest.mark.quick
def test_softmax_with_a_rare_class(l2, without_outer_loop):
    X = simulate(20_000, 30, raw=False)[0]
    y = np.argmax(X[:, :5] + [0, 0, 0, 0, -4] + RNG.gumbel(size=(len(X), 5)), axis=1)
    assert_optimal(geo.fit(X, y, l2=l2), X, y, l2=l2)


@pytest.mark.parametrize("decay", [0, 0.9], ids=["even", "like embeddings"])
def test_hundreds_of_columns(decay, without_outer_loop):
    rotation = np.linalg.qr(RNG.standard_normal((300, 300)))[0]
    X = (RNG.standard_normal((15_000, 300)) / np.arange(1, 301) ** decay) @ rotation
    y = X[:, 0] / X[:, 0].std() > RNG.logistic(size=len(X))
    assert_optimal(geo.fit(X, y, l2=1e-6), X, y, l2=1e-6)


def test_a_wide_lasso_path(without_outer_loop):
    X, y = simulate(90, 1500, raw=False)
    for fit in geo.path(X, y, grid_size=20):
        assert_optimal(fit, X, y, l1=fit.l1)


@pytest.mark.parametrize("loss", ["log", "probit", "exponential"])
def test_no_separated_member_is_called_converged(loss):
    X = RNG.standard_t(2, (300, 14, 2))
    y = X[..., 0] > RNG.logistic(size=(300, 14))
    y[:, :2] = [False, True]
    weight = 10.0 ** RNG.uniform(-3, 0, y.shape)
    with pytest.warns(geo.FitWarning):
        fits = geo.fit_many(X, y, loss, sample_weight=weight)
    assert_array_equal(fits.status == "separated", list(map(is_separated, X, y, strict=True)))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_columns_and_weights_beyond_float32(scale, without_outer_loop):
    X, y = TALL
    fit = geo.fit(X * scale, y, sample_weight=np.full(y.size, scale**2))
    assert_allclose(fit.coef * scale, geo.fit(X, y).coef, rtol=1e-5, atol=1e-9)


def test_a_lasso_learns_nothing_from_held_out_rows():
    """The training rows lack the reference level, so their optimum is not unique."""
    X, y = simulate(12_000, 45, raw=False)
    level = np.arange(y.size) % 5
    X, test, scores = np.c_[X, np.eye(5)[level, 1:]], level == 0, []
    for share in (0.05, 0.95):
        y[test] = np.random.default_rng(0).random(test.sum()) < share
        with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
            cv = geo.cross_validate(X, y, folds=level, l1=np.geomspace(1e-3, 1e-5, 4))
        scores.append(cv.fits[0].decision_function(X[test]))
    assert_allclose(*scores, atol=1e-4)


def test_fits_on_many_threads_leave_blas_as_it_was():
    alone = geo.fit(*MEDIUM).coef
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for fit in pool.map(lambda _: geo.fit(*MEDIUM), range(12)):
            assert_allclose(fit.coef, alone, rtol=1e-9)
    assert threadpool_info() == before


def test_the_blas_limit_outlasts_the_thread_that_set_it():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    first = single_threaded_blas()
    with ThreadPoolExecutor(1) as other:
        before = threads()
        other.submit(first.__enter__).result()
        with single_threaded_blas():
            other.submit(first.__exit__, None, None, None).result()
            assert threads() == {1}
        assert threads() == before
