"""A loss that the user writes: what is found out about it, what it compiles, and its optimum."""

import gc
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit
from support import simulate

import geolr_jax as geo
from geolr_jax import programs
from geolr_jax.drivers import pilots
from geolr_jax.solvers.hessians import solved

X, y = simulate(200, 4)
Z, SIGNS = (X - X.mean(0)) / X.std(0), 2 * y - 1
LBFGS = {"jac": True, "method": "L-BFGS-B", "options": {"ftol": 1e-14, "gtol": 1e-9}}


def lowest(loss_and_slope, rows, signs, l2, starts):
    """The best that SciPy's L-BFGS finds."""
    A = signs[:, None] * np.column_stack([rows, np.ones(len(rows))])
    ridge = np.append(np.full(rows.shape[1], l2), 0)

    def objective(theta):
        losses, slopes = loss_and_slope(A @ theta)
        return losses.mean() + ridge @ theta**2 / 2, slopes @ A / len(A) + ridge * theta

    return min(minimize(objective, start, **LBFGS).fun for start in starts)


@pytest.mark.quick
def test_log_loss_as_a_lambda_is_the_built_in_fit_and_promises_no_more():
    def mine(m):
        return jax.nn.softplus(-m)

    fit, built_in = geo.fit(X, y, mine), geo.fit(X, y)
    assert_allclose(fit.coef, built_in.coef, rtol=1e-10)
    assert (fit.steps, fit.loss.fn, fit.loss.convex) == (built_in.steps, mine, False)


def fitted(loss):
    return geo.fit(Z, y, loss).coef


def solved_purely(loss):
    return geo.solve(Z, SIGNS, loss).plane.w


@pytest.mark.parametrize("coef", [fitted, solved_purely])
@pytest.mark.parametrize("holder", [float, np.array, lambda value: np.full(3, value / 3)])
def test_a_loss_is_what_it_computes_now(coef, holder):
    """Doubling every margin halves the optimum."""
    loss = geo.MarginLoss(lambda m: jax.nn.softplus(-jnp.sum(scale * m)), convex=True)
    scale = holder(1.0)
    first = coef(loss)
    scale = holder(2.0)
    assert_allclose(coef(loss), first / 2, rtol=1e-3)


def test_so_are_its_slope_and_its_probability():
    @jax.custom_jvp
    def function(m):
        return m

    function.defjvps(lambda change, _, m: scale * change)
    scale, keys = 1.0, []
    loss = geo.MarginLoss(geo.losses.log.fn, probability=lambda s: jax.nn.sigmoid(scale * s))
    fit = geo.fit(Z, y, loss)
    for scale in (1.0, 2.0):
        assert_allclose(fit.predict_proba(Z)[:, 1], expit(scale * fit.decision_function(Z)))
        keys.append(programs.keyed_loss(geo.MarginLoss(function), np.float32))
    assert keys[0] != keys[1]


def test_an_equal_loss_or_optimiser_compiles_nothing(compilations):
    def run(rate):
        def step(gradient, state, params=None):
            return -rate * gradient, state

        geo.fit(Z, y, lambda m: jnp.log1p(3 * jax.nn.softplus(-m)), l2=0.1)
        optimizer = optax.GradientTransformation(lambda theta: (), step)
        with pytest.warns(geo.FitWarning, match="max_steps"):
            return geo.train(Z, y, optimizer=optimizer, max_steps=1).coef

    first, before = run(0.1), compilations()
    assert_array_equal(run(0.1), first)
    assert compilations() == before
    assert_allclose(run(0.2), 2 * first)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (lambda m: jax.nn.relu(1.25 - m), {"l1": 0.01}),
        (geo.MarginLoss(lambda m: jax.nn.sigmoid(-1.25 * m), unit_normal=True), {}),
        (lambda m: jax.nn.softplus(-1.25 * m), {"solver": "newton-cg"}),
    ],
    ids=["kink", "unit normal", "conjugate gradients"],
)
def test_the_outer_loop_compiles_nothing_for_another_shape(loss, options, compilations):
    geo.fit(Z, y, loss, **options)
    assert (before := compilations()) > 0
    assert geo.fit(Z[:170, :3], y[:170], loss, **options).status == "converged"
    assert compilations() == before


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="Memory maps are Linux's")
def test_programs_that_leave_the_cache_free_their_memory_maps(monkeypatch):
    monkeypatch.setattr(programs, "CACHE", programs.Cache(4 * programs.SMALL))
    counts = []
    for numbers in (range(2, 8), range(8, 22)):
        for k in numbers:
            geo.fit(Z, y, lambda m, k=k: jnp.log1p(k * jax.nn.softplus(-m)), l2=0.1)
        gc.collect()
        counts.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
    assert len(programs.CACHE.programs) == 4
    assert counts[1] - counts[0] < 15  # If kept, they would take at least two each.


def weighted_distance(m):
    return jnp.where(m <= 0.5, 1 - m, 1 / (4 * m))


def test_an_idle_branch_of_where_does_not_spoil_the_slope():
    def in_numpy(m):
        return np.where(m <= 0.5, 1 - m, 0.25 / m.clip(0.5)), -0.25 / m.clip(0.5) ** 2

    fit = geo.fit(Z, y, weighted_distance, l2=0.01)
    assert fit.objective == pytest.approx(lowest(in_numpy, Z, SIGNS, 0.01, [np.zeros(5)]), 1e-9)
    assert pickle.loads(pickle.dumps(fit)).loss.slope(0.0) == -1


def test_a_slope_that_is_nan_at_the_start_is_named():
    with pytest.raises(ValueError, match="NaN at margin 0"):
        geo.fit(Z, y, lambda m: jnp.sqrt(m**2) - m)


@pytest.mark.parametrize("l2", [0, 0.1])
def test_a_convex_loss_with_no_lower_bound(l2):
    """With unequal classes, the intercept alone lowers the mean of 1 − m at a steady rate."""
    labels, line = Z[:, 0] > 0.5, geo.MarginLoss(lambda m: 1 - m, convex=True)
    with pytest.warns(geo.FitWarning, match="unbounded"):
        assert geo.fit(Z, labels, line, l2=l2).status == "unbounded"
    found = geo.solve(Z, 2 * labels - 1, line, geo.Penalty(l2=l2))
    assert geo.Status.from_code(found.status) == "unbounded"


def test_a_ridge_holds_such_a_loss_without_an_intercept():
    fit = geo.fit(Z, y, lambda m: 1 - m, l2=0.1, fit_intercept=False)
    assert_allclose(fit.coef, SIGNS @ Z / len(Z) / 0.1)


IN_NUMPY = {
    "brier": lambda m: (expit(-m) ** 2, -2 * expit(-m) ** 2 * expit(m)),
    "sigmoid": lambda m: (expit(-m), -expit(m) * expit(-m)),
}


def with_a_clump(rng, n, d):
    """A tenth of the rows lie far out, and have one label."""
    rows = rng.normal(size=(n, d))
    signs = np.sign(rows @ rng.normal(size=d) * 2 + rng.logistic(size=n))
    rows[: n // 10] = rng.normal(size=d) * 6 + 0.3 * rng.normal(size=(n // 10, d))
    signs[: n // 10] = rng.choice([-1, 1])
    return rows, signs, 10 ** rng.uniform(-4, -2)


@pytest.mark.parametrize("name", IN_NUMPY)
def test_beside_a_clump_of_outliers_ten_random_starts_rarely_do_better(name):
    beaten = 0
    for rng in map(np.random.default_rng, range(1000, 1100)):
        rows, signs, l2 = with_a_clump(rng, 200, 4)
        best = lowest(IN_NUMPY[name], rows, signs, l2, rng.normal(size=(10, 5)))
        beaten += geo.fit(rows, signs, name, l2=l2).objective > best * (1 + 1e-8)
    assert beaten <= 1


def test_nor_do_they_for_squashed():
    def on_the_sphere(theta, rows, signs):
        length = np.linalg.norm(theta[:-1])
        normal = theta[:-1] / length
        losses, slopes = IN_NUMPY["sigmoid"](signs * (rows @ normal + theta[-1]))
        pull = slopes * signs / len(rows)
        tangent = pull @ rows - normal * (pull @ rows @ normal)
        return losses.mean(), np.append(tangent / length, pull.sum())

    beaten = 0
    for rng in map(np.random.default_rng, range(1000, 1100)):
        data = with_a_clump(rng, 200, 4)[:2]
        starts = rng.normal(size=(10, 5))
        best = min(minimize(on_the_sphere, start, data, **LBFGS).fun for start in starts)
        beaten += geo.fit(*data, "squashed").objective > best * (1 + 1e-8)
    assert beaten <= 1


@pytest.mark.parametrize("name", IN_NUMPY)
def test_a_pilot_loses_no_optimum_of_a_resample_or_of_a_part(name, monkeypatch):
    """The last member has only a third of the rows, which hold the whole clump."""
    for rng in map(np.random.default_rng, range(8)):
        rows, signs, l2 = with_a_clump(rng, 3000, 8)
        weight = np.vstack([rng.poisson(size=(11, 3000)), np.arange(3000) < 1000])
        found = []
        for least in (0, np.inf):
            monkeypatch.setattr(pilots, "LEAST_FLOPS", least)
            found.append(geo.fit_many(rows, signs, name, l2=l2, sample_weight=weight).objective)
        assert np.all(found[0] <= found[1] * (1 + 1e-8))


@pytest.mark.parametrize("q", [0.5, 0.7, 0.9])
def test_resamples_of_clean_rows_start_from_their_pilot_alone(q, monkeypatch):
    def generalised_cross_entropy(m, q):
        return (1 - jnp.exp(-q * jax.nn.softplus(-m))) / q

    monkeypatch.setattr(pilots, "own_best", None)
    loss = geo.MarginLoss(generalised_cross_entropy, params=([q],))
    weight = np.random.default_rng(0).poisson(size=(40, 3000))
    fits = geo.fit_many(*simulate(3000, 20, raw=False), loss, l2=1e-3, sample_weight=weight)
    assert np.all(fits.status == "converged")


@pytest.mark.parametrize("share", [0.5, 0.002])
def test_a_large_fit_with_even_classes_or_a_rare_one(share, monkeypatch):
    if share == 0.5:  # Its pilot has one optimum, so no start may run on all rows.
        monkeypatch.setattr(pilots, "own_best", None)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(50_000, 20))
    scores = rows[:, :4].sum(axis=1) + rng.logistic(size=len(rows))
    signs = np.where(scores > np.quantile(scores, 1 - share), 1, -1)
    best = lowest(IN_NUMPY["brier"], rows, signs, 1e-4, [np.zeros(21)])
    assert geo.fit(rows, signs, "brier", l2=1e-4).objective == pytest.approx(best, rel=1e-8)


@pytest.mark.parametrize("n", [4000, 20_000])
def test_a_bounded_loss_does_not_give_up_a_rare_class(n):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, 12))
    signs = np.where(2 * rows[:, :5].sum(axis=1) + rng.logistic(size=n) > 12, 1, -1)
    truth = np.r_[[2] * 5, [0] * 7, -12]
    fit = geo.fit(rows, signs, "sigmoid", l2=1e-5)
    assert fit.status == "converged"
    assert fit.objective < 1.01 * lowest(IN_NUMPY["sigmoid"], rows, signs, 1e-5, [truth])


@pytest.mark.parametrize(("n", "d"), [(6000, 12), (40_000, 25)])
def test_among_shallow_optima_a_fold_finds_what_its_rows_alone_do(n, d):
    rng, folds, grid = np.random.default_rng(0), np.arange(n) % 5, np.geomspace(1e-2, 1e-4, 5)
    rows = rng.normal(size=(n, d))
    labels = rows @ rng.normal(size=d) * 0.7 + rng.logistic(size=n) > 0
    far = rng.choice(n, 18)
    rows[far, :3], labels[far] = 40 * rows[far, :3], rng.random(18) < 0.5
    fits = geo.cross_validate(rows, labels, "brier", l2=grid, folds=folds).fits[0]
    alone = [geo.fit(rows[folds > 0], labels[folds > 0], "brier", l2=l2).coef for l2 in grid]
    assert_allclose(fits.coef, alone, atol=1e-6)
    masks = 0.5 * (folds != np.c_[:5]).repeat(5, axis=0)
    by_hand = geo.fit_many(rows, labels, "brier", l2=np.tile(grid, 5), sample_weight=masks)
    assert_allclose(by_hand.coef[:5], alone, atol=1e-6)


def test_a_member_whose_optimum_is_not_unique_keeps_nothing_of_the_pilot(monkeypatch):
    """Each member lacks a level. Only the first, without the reference level, is collinear."""
    rows, labels = simulate(12_000, 20, raw=False)
    level, own_best, restarted = np.arange(labels.size) % 5, pilots.own_best, []

    def spy(scaled, members, max_steps):
        restarted.extend(members)
        return own_best(scaled, members, max_steps)

    monkeypatch.setattr(pilots, "own_best", spy)
    rows = np.c_[rows, np.eye(5)[level, 1:]]
    counts = np.random.default_rng(0).poisson(9, (5, 12_000))
    weight = counts * (level != np.c_[:5])
    with pytest.warns(geo.FitWarning, match="collinear"):
        geo.fit_many(rows, labels, "brier", sample_weight=weight)
    assert restarted == [0]


def test_a_curvature_that_autodiff_loses_where_the_loss_is_flat():
    def in_numpy(m):
        return (1 - m).clip(0) ** 1.5, -1.5 * (1 - m).clip(0) ** 0.5

    best = lowest(in_numpy, Z, SIGNS, 0.01, [np.zeros(5)])
    for solver in ("auto", "newton", "newton-cg"):
        fit = geo.fit(Z, y, lambda m: jnp.maximum(1 - m, 0) ** 1.5, l2=0.01, solver=solver)
        assert (fit.status, fit.objective) == ("converged", pytest.approx(best, rel=1e-9))


@pytest.mark.quick
@pytest.mark.parametrize(
    "changes",
    [
        {"signs": y},
        {"signs": 0.8 * SIGNS},
        {"weight": np.resize([0.7, 0.7, -0.3], 200)},
        {"penalty": geo.Penalty(l2=-0.1)},
    ],
    ids=["signs of 0", "signs of 0.8", "negative weights", "negative ridge"],
)
def test_solve_marks_input_that_is_not_its_objective(changes):
    given = {"signs": SIGNS, "weight": np.ones(200), "penalty": geo.Penalty(l2=0.1)} | changes
    found = geo.solve(Z, loss=geo.losses.log, **given)
    assert geo.Status.from_code(found.status) == "invalid"
    assert np.isnan(found.plane.w).all()


def test_a_singular_matrix_spoils_only_its_own_member():
    found = solved(np.array([np.ones((2, 2)), 2 * np.eye(2)]), np.ones((2, 2, 1)))
    assert_array_equal(found[..., 0], [[np.nan, np.nan], [0.5, 0.5]])
