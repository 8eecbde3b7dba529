"""Losses of all of a row's scores, the published losses, row data and the user's own penalty."""

import warnings
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from formulas import (
    PUBLISHED,
    Reference,
    against_the_rest,
    averaged,
    classes_of,
    cross_entropy,
    transitions,
)
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

import geolr_jax as geo
from geolr_jax.programs import CACHE

DATA = {classes: classes_of(150, 3, classes) for classes in (2, 3)}
ENTROPY = geo.Loss(optax.losses.softmax_cross_entropy, probability=jax.nn.softmax)
SQUARES = geo.Loss(lambda z, t: jnp.sum((z - t) ** 2))
HEATED = geo.Loss(lambda z, t, heat: optax.losses.softmax_cross_entropy(z / heat, t))
HEAT = np.random.default_rng(1).uniform(0.5, 2, 150)
both = pytest.mark.parametrize("classes", DATA)


def published(name, classes):
    return geo.losses.forward.with_params(transitions(classes)) if name == "forward" else name


def squares(z, t):
    return np.sum((z - t) ** 2, axis=1)


def heated(heat):
    return lambda z, t: cross_entropy(z / heat[:, None], t)


def fused(w):
    """For NumPy and JAX alike."""
    return 0.05 * ((w[..., 1:] - w[..., :-1]) ** 2).sum() + 0.02 * ((w - 0.3) ** 4).sum()


@both
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_loss_is_its_formula_and_reaches_scipys_optimum(name, classes):
    X, y, chances = DATA[classes]
    loss = published(name, classes)
    Reference(PUBLISHED[name], X, y, 0.005).check(geo.fit(X, y, loss, l2=0.005))
    soft = geo.fit(X, geo.Soft(chances), loss, l2=0.005)
    Reference(PUBLISHED[name], X, chances, 0.005).check(soft)
    if name != "modified_huber":
        scores = soft.decision_function(X)
        expected = softmax(scores if classes > 2 else np.outer(scores, [0, 1]), axis=1)
        np.testing.assert_allclose(soft.predict_proba(X), expected)


@pytest.mark.quick
def test_published_losses_meet_at_their_limits():
    X, y, _ = DATA[2]
    ends = geo.fit_many(X, y, geo.losses.gce.with_params([0, 1e-9, 1]), l2=0.02)
    expected = [geo.fit(X, y, loss, l2=0.02).coef for loss in ("log", "log", "sigmoid")]
    np.testing.assert_allclose(ends.coef, expected, rtol=1e-6)
    separated = geo.fit(X, X[:, 0] > 0, "smoothed")
    assert separated.status == "converged"


def sparsemax(z, t):
    ordered = -np.sort(-z, axis=1)
    threshold = np.max((ordered.cumsum(axis=1) - 1) / np.arange(1, z.shape[1] + 1), axis=1)
    p = np.maximum(z - threshold[:, None], 0)
    return np.sum((p - t) * z - p**2 / 2, axis=1) + 0.5


OPTAX = {
    "cross-entropy": (ENTROPY, cross_entropy),
    "poly": (
        geo.Loss(optax.losses.poly_loss_cross_entropy),
        averaged(lambda p: -np.log(p) + 2 * (1 - p)),
    ),
    "sparsemax": (
        geo.Loss(lambda z, t: optax.losses.multiclass_sparsemax_loss(z[None], t.argmax()[None])[0]),
        sparsemax,
    ),
    "squares, which feel a shift": (SQUARES, squares),
}


@both
@pytest.mark.parametrize("name", OPTAX)
def test_a_loss_of_all_scores_reaches_scipys_optimum(name, classes):
    (X, y, _), (loss, formula) = DATA[classes], OPTAX[name]
    for l2 in (0, 0.02):
        fit = geo.fit(X, y, loss, l2=l2)
        Reference(formula, X, y, l2).check(fit)
    assert fit.coef.shape == ((3,) if classes == 2 else (3, 3))


@both
def test_cross_entropy_is_log_in_every_respect(classes):
    X, y, _ = DATA[classes]
    for options in ({}, {"l1": 0.02}, {"bounds": (-0.2, 0.3)}, {"firth": True}):
        ours, log = (geo.fit(X, y, loss, **options) for loss in (ENTROPY, "log"))
        np.testing.assert_allclose(ours.coef, log.coef, atol=1e-7)
        np.testing.assert_allclose(
            ours.predict_log_proba(99 * X), log.predict_log_proba(99 * X), atol=1e-4
        )
    fits = [geo.fit(X, y, loss) for loss in (ENTROPY, "log")]
    np.testing.assert_allclose(*(geo.infer(fit, X, y).se for fit in fits), atol=1e-8)
    np.testing.assert_allclose(*(geo.influence(fit, X, y).turn for fit in fits), atol=1e-6)
    with pytest.warns(geo.FitWarning, match="separated"):
        geo.fit(X, np.digitize(X[:, 0], [0, 1][: classes - 1]), ENTROPY)


def test_a_loss_that_feels_a_shift_is_least_squares_for_each_class():
    X, y, _ = DATA[3]
    Z, T = np.column_stack([X, np.ones(150)]), np.eye(3)[y]
    fit, expected = geo.fit(X, y, SQUARES), np.linalg.lstsq(Z, T)[0]
    np.testing.assert_allclose(np.vstack([fit.coef.T, fit.intercept]), expected, atol=1e-9)
    residuals, pulls = T - Z @ expected, np.linalg.pinv(Z)
    sandwich = np.sqrt(residuals.T**2 @ pulls.T**2)[:, :-1]
    np.testing.assert_allclose(geo.infer(fit, X, y, errors="hc0").se, sandwich)
    without_first = np.linalg.lstsq(Z[1:], T[1:])[0][:-1].T
    np.testing.assert_allclose(geo.influence(fit, X, y).change.w[0], without_first - fit.coef)


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
def test_a_class_without_rows_is_dropped_only_if_the_loss_allows():
    X, y, _ = DATA[3]
    weight = y != 1
    dropped = geo.fit(X, y, ENTROPY, l2=0.02, sample_weight=weight)
    assert dropped.status == "missing_class"
    assert dropped.intercept[1] == -np.inf
    for loss, formula in ((SQUARES, squares), ("smoothed", PUBLISHED["smoothed"])):
        fit = geo.fit(X, y, loss, l2=0.02, sample_weight=weight)
        Reference(formula, X, y, 0.02, weight=weight).check(fit)


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
def test_separation_is_not_claimed_from_margins_that_the_loss_does_not_follow():
    """Three sectors: the largest score is always right, but no plane cuts one sector off."""
    angles = np.linspace(0.05, 2 * np.pi - 0.05, 60)
    X = np.vstack([r * np.column_stack([np.cos(angles), np.sin(angles)]) for r in (0.05, 1)])
    y = np.tile((angles * 3 / (2 * np.pi)).astype(int), 2)
    each = geo.Loss(lambda z, t: optax.losses.sigmoid_binary_cross_entropy(z, t).sum())
    Reference(against_the_rest(lambda m: np.logaddexp(0, -m)), X, y).check(geo.fit(X, y, each))
    assert geo.fit(X[60:], y[60:], each).status == "unbounded"


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
def test_a_loss_with_kinks_reaches_its_optimum_or_says_that_it_did_not():
    crammer_singer = geo.Loss(lambda z, t: jnp.max(z + 1 - t) - z @ t)
    X, y, _ = DATA[2]
    fit = geo.fit(X, y, crammer_singer, l2=0.02)
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.objective, geo.fit(X, y, "hinge", l2=0.02).objective, rtol=1e-9)

    X, y, _ = DATA[3]
    fit, T = geo.fit(X, y, crammer_singer, l2=0.02), np.eye(3)[y]

    def slack(flat):  # The quadratic programme: weights, intercepts, and a loss for each row.
        scores = X @ flat[:9].reshape(3, 3).T + flat[9:12]
        return (flat[12:, None] - (scores + 1 - T - (scores * T).sum(1, keepdims=True))).ravel()

    least = minimize(
        lambda flat: flat[12:].mean() + 0.01 * flat[:9] @ flat[:9],
        np.append(np.zeros(12), np.ones(150)),
        constraints={"type": "ineq", "fun": slack},
        method="SLSQP",
        tol=1e-12,
    ).fun
    assert fit.objective < 1.01 * least
    assert fit.status != "converged" or fit.objective < (1 + 1e-8) * least


def test_a_grid_of_a_parameter_is_tuned_and_compiles_nothing_for_new_values():
    X, y, _ = DATA[3]
    cv = geo.cross_validate(X, y, geo.losses.gce.with_params([0.2, 0.5, 0.8]), l2=0.02, folds=3)
    train = cv.folds[0].counts(150)
    for q, fit in zip((0.2, 0.5, 0.8), cv.fits[0], strict=True):
        Reference(averaged(lambda p, q=q: (1 - p**q) / q), X[train], y[train], 0.02).check(fit)
    assert f"params[0]={cv.best.loss.params[0]:.3g}" in repr(cv)
    programs = set(CACHE.programs)
    geo.cross_validate(X, y, geo.losses.gce.with_params([0.1, 0.4, 0.6]), l2=0.02, folds=3)
    assert set(CACHE.programs) <= programs


def test_each_value_of_a_parameter_gets_a_whole_automatic_grid():
    X, y, _ = DATA[2]
    crossed = geo.path(X, y, geo.losses.smoothed.with_params([0.1, 0.5]), l1="auto", grid_size=3)
    for own, epsilon in ((np.s_[:3], 0.1), (np.s_[3:], 0.5)):
        alone = geo.path(X, y, geo.losses.smoothed.with_params(epsilon), l1="auto", grid_size=3)
        np.testing.assert_allclose(crossed.l1[own], alone.l1)
        np.testing.assert_allclose(crossed.coef[own], alone.coef, atol=1e-8)


def test_forward_takes_its_matrix_as_one_value_and_a_stack_as_a_grid():
    (X, y, _), T = DATA[3], transitions(3)
    single = geo.fit(X, y, geo.losses.forward.with_params(T), l2=0.02)
    along = geo.path(X, y, geo.losses.forward.with_params(T), l2=[0.1, 0.02])
    np.testing.assert_allclose(along.coef[1], single.coef, atol=1e-7)
    grid = geo.fit_many(X, y, geo.losses.forward.with_params([T, np.eye(3)]), l2=0.02)
    np.testing.assert_allclose(grid.coef, [single.coef, geo.fit(X, y, l2=0.02).coef], atol=1e-7)


def blobs(n, d, classes, noise):
    rng = np.random.default_rng(0)
    y = np.arange(n) % classes
    X = rng.normal(size=(classes, d))[y] * 3.5 / d**0.5 + rng.normal(size=(n, d))
    return X, y, np.where(rng.random(n) < noise, rng.integers(classes, size=n), y)


def test_one_vs_rest_says_when_it_collapses_and_softmax_repairs_it():
    X, y, noisy = blobs(1500, 12, 10, noise=0.5)
    with pytest.warns(geo.FitWarning, match="collapsed.*softmax=True"):
        alone = geo.fit(X, noisy, "sigmoid", l2=0.003)
    assert len(alone.collapsed) > 5
    assert "collapsed" in repr(alone)
    together = geo.fit(X, noisy, replace(geo.losses.sigmoid, softmax=True), l2=0.003)
    assert not together.collapsed
    assert np.mean(together.predict(X) == y) > 0.85 > 0.5 > np.mean(alone.predict(X) == y)
    assert not geo.fit(X, y, "brier", l2=10).collapsed  # Under a strong ridge, rows still pull.


@pytest.mark.parametrize(("n", "container"), [(1500, sparse.csr_array), (12_000, np.array)])
def test_many_classes_under_a_bounded_loss_are_as_good_as_scipys(n, container):
    X, _, y = blobs(n, 40, 10, noise=0.3)
    T, fit = np.eye(10)[y], geo.fit(container(X), y, "gce", l2=0.01)

    def value_and_gradient(flat):
        w, b = flat[:-10].reshape(10, 40), flat[-10:]
        p = softmax(X @ w.T + b, axis=1)
        own = p[np.arange(n), y] ** 0.7
        slopes = own[:, None] * (p - T) / n
        value = np.mean(1 - own) / 0.7 + 0.005 * np.sum(w**2)
        return value, np.append(slopes.T @ X + 0.01 * w, slopes.sum(axis=0))

    found = minimize(value_and_gradient, np.zeros(410), jac=True, method="L-BFGS-B", tol=1e-15)
    assert fit.status == "converged"
    np.testing.assert_allclose(value_and_gradient(np.append(*fit.plane))[0], found.fun, rtol=1e-8)


def test_a_kinked_loss_of_the_softmax_margin_is_solved_exactly():
    X, y, _ = DATA[3]
    fit = geo.fit(X[:60], y[:60], replace(geo.losses.hinge, softmax=True), l2=0.05)

    def slack(flat):
        logs = log_softmax(X[:60] @ flat[:9].reshape(3, 3).T + flat[9:12], axis=1)
        own = logs[np.arange(60), y[:60]]
        return np.append(flat[12:], flat[12:] - 1 + own - np.log(-np.expm1(own)))

    least = minimize(
        lambda flat: flat[12:].mean() + 0.025 * flat[:9] @ flat[:9],
        np.append(np.zeros(12), np.full(60, 2)),
        constraints={"type": "ineq", "fun": slack},
        method="SLSQP",
        tol=1e-13,
    ).fun
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.objective, least, rtol=1e-8)


@both
def test_row_data_reaches_the_loss(classes):
    X, y, chances = DATA[classes]
    fit = geo.fit(X, y, HEATED, l2=0.02, row_data={"heat": HEAT})
    Reference(heated(HEAT), X, y, 0.02).check(fit)

    trust, who = np.array([1.0, 0.2, 0.6]), np.arange(150) % 3

    def distilled(z, t, teacher, who):
        own = jnp.asarray(trust)[who]
        return -(own * t + (1 - own) * teacher) @ jax.nn.log_softmax(z)

    fit = geo.fit(X, y, geo.Loss(distilled), row_data={"who": who, "teacher": chances})
    mixed = trust[who, None] * np.eye(classes)[y] + (1 - trust[who, None]) * chances
    Reference(cross_entropy, X, mixed).check(fit)


def test_row_data_follows_folds_resamples_groups_and_permutations():
    """A margin of m / heat is that of the row x / heat, so each has a twin without row data."""
    (X, y, _), options = DATA[2], {"l2": 0.02, "fit_intercept": False}
    mine = options | {
        "loss": lambda m, heat: jax.nn.softplus(-m / heat),
        "row_data": {"heat": HEAT},
    }
    for call, more in {
        geo.cross_validate: {"folds": 3},
        geo.bootstrap: {"resamples": 3},
        geo.fit_many: {"groups": np.arange(150) % 4 // 2},
    }.items():
        ours, twin = call(X, y, **mine, **more), call(X / HEAT[:, None], y, **options, **more)
        ours, twin = (getattr(each, "fits", each) for each in (ours, twin))
        np.testing.assert_allclose(ours.coef, twin.coef, atol=1e-7)

    test = geo.permutation_test(X, y, **mine, resamples=2)
    order = test.order(1)
    twin = geo.fit(X / HEAT[order, None], y[order], **options)
    np.testing.assert_allclose(test.fits[1].coef, twin.coef, atol=1e-7)
    many = geo.fit_many(X, [y, y[order]], **mine)
    np.testing.assert_allclose(many[0].coef, test.fit.coef, atol=1e-7)

    ours, twin = test.fit, geo.fit(X / HEAT[:, None], y, **options)
    changes = geo.influence(ours, X, y, row_data=mine["row_data"]).change.w
    np.testing.assert_allclose(
        changes, geo.influence(twin, X / HEAT[:, None], y).change.w, atol=1e-7
    )
    with pytest.raises(ValueError, match="had row_data, so pass these rows' 'heat'"):
        geo.influence(ours, X, y)


def test_row_data_follows_corruptions_and_goes_only_to_the_losses_that_take_it():
    """Rows that cost nothing are rows without weight, wherever their flipped copies go."""
    (X, y, _), cost = DATA[2], 1.0 + np.arange(150) % 3
    study = {"penalties": ["none"], "corruptions": {"flip": 0.2}, "folds": 2}
    losses = {"log": "log", "mine": lambda m, cost: cost * jax.nn.softplus(-m)}
    ours = geo.ablate(X, y, losses, row_data={"cost": cost}, **study)
    twin = geo.ablate(X, y, ["log"], sample_weight=cost, **study)
    flipped = ours.fits["mine", "none", "flip", 0.2].coef
    np.testing.assert_allclose(flipped, twin.fits["log", "none", "flip", 0.2].coef, atol=1e-7)
    with pytest.raises(ValueError, match="No loss takes 'price'"):
        geo.ablate(X, y, ["log"], row_data={"price": cost}, **study)


def test_a_shift_is_felt_wherever_it_hides():
    """In rows whose data is not extreme, or in one class of many."""
    (X, y, _), source = DATA[3], np.arange(150) % 3

    def by_source(z, t, source):
        return ENTROPY.fn(z, t) + (source == 1) * SQUARES.fn(z, t)

    def formula(z, t):
        return cross_entropy(z, t) + (source == 1) * squares(z, t)

    Reference(formula, X, y).check(geo.fit(X, y, geo.Loss(by_source), row_data={"source": source}))

    y = np.arange(150) % 40
    fit = geo.fit(X, y, geo.Loss(lambda z, t: ENTROPY.fn(z, t) + t[37] * (z[37] - 1) ** 2), l2=0.1)
    formula = Reference(
        lambda z, t: cross_entropy(z, t) + t[:, 37] * (z[:, 37] - 1) ** 2, X, y, 0.1
    )
    np.testing.assert_allclose(formula(fit.plane), fit.objective)


def test_a_loss_may_take_the_logarithm_of_shares_that_are_all_positive():
    X, _, chances = DATA[3]
    logits = geo.Loss(lambda z, t: jnp.sum((z - jnp.log(t)) ** 2))
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(150)]), np.log(chances))[0]
    np.testing.assert_allclose(geo.fit(X, geo.Soft(chances), logits).coef, expected[:-1].T)


def test_a_loss_that_fails_in_float32_is_kept_in_float64():
    (X, y, _), (loss, formula) = classes_of(1000, 10, 5), OPTAX["sparsemax"]
    Reference(formula, X, y, 0.01).check(geo.fit(X, y, loss, l2=0.01))


@pytest.mark.parametrize(("n", "options"), [(9000, {"l2": 1e-4}), (400, {"l1": 2e-3})])
def test_a_bounded_loss_does_as_well_on_rare_classes_as_from_log_loss(n, options):
    rng, shares = np.random.default_rng(0), 0.5 ** np.arange(8)
    y = np.append(np.arange(8).repeat(3), rng.choice(8, n, p=shares / shares.sum()))
    X = rng.normal(size=(8, 12))[y] * 1.4 + rng.normal(size=(y.size, 12))
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
        from_log = geo.fit(X, y, "mae", init=geo.fit(X, y, **options), **options)
        assert geo.fit(X, y, "mae", **options).objective < from_log.objective * (1 + 1e-8)


def test_conjugate_gradients_descend_where_a_lasso_meets_negative_curvature():
    X, _, y = blobs(300, 12, 10, noise=0.3)
    fit = geo.fit(X, y, "sce", l1=1e-3, solver="newton-cg")
    p = softmax(fit.decision_function(X), axis=1)
    slopes = (p - np.eye(10)[y]) * (0.1 + 4 * p[np.arange(300), y])[:, None]
    gradient, zero = slopes.T @ X / 300, fit.coef == 0
    np.testing.assert_allclose(gradient[~zero], -1e-3 * np.sign(fit.coef[~zero]), atol=1e-6)
    assert np.all(abs(gradient[zero]) <= 1e-3 + 1e-6)


@pytest.mark.parametrize("loss", ["log", "poly"])
def test_an_automatic_lasso_starts_above_the_pull_of_a_penalty_function(loss):
    X, y, _ = DATA[2]
    found = geo.path(
        X, y, loss, l1="auto", grid_size=2, penalty=lambda w: 50 * jnp.sum((w - 1) ** 2)
    )
    assert found.nonzeros.tolist() == [0, 3]
    assert 100 < found.l1[0] < 105


def test_one_smoothed_row_rules_out_separation():
    X, smoothing = DATA[2][0][:, :1], 0.2 * (np.arange(150) == 7)

    def mine(m, share):
        return (1 - share) * jax.nn.softplus(-m) + share * jax.nn.softplus(m)

    y = 1 * (X[:, 0] > 0)
    fit = geo.fit(X, y, mine, row_data={"share": smoothing})
    positive = abs(y - smoothing)
    Reference(cross_entropy, X, np.column_stack([1 - positive, positive])).check(fit)


@both
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"solver": "newton-cg"}])
def test_a_penalty_function_sees_the_weights_in_the_users_units(classes, options):
    X, y, _ = DATA[classes]
    Reference(cross_entropy, X, y, 0, fused).check(geo.fit(X, y, penalty=fused, **options))


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("log", {"l1": 0.02, "l2": 0.01}),
        ("hinge", {}),
        ("brier", {}),
    ],
)
@both
def test_a_ridge_as_a_function_is_l2(classes, loss, options):
    X, y, _ = DATA[classes]
    ours = geo.fit(X, y, loss, penalty=lambda w: 0.01 * jnp.linalg.norm(w) ** 2, **options)
    twin = geo.fit(X, y, loss, **options | {"l2": 0.02 + options.get("l2", 0)})
    assert ours.status == "converged"
    np.testing.assert_allclose(ours.objective, twin.objective, rtol=1e-9)
    np.testing.assert_allclose(ours.coef, twin.coef, atol=1e-4)


def test_an_optimiser_takes_soft_labels_row_data_and_a_penalty_function():
    X, _, chances = DATA[3]
    options = {"row_data": {"heat": HEAT}, "penalty": fused, "solver": optax.lbfgs()}
    fit = geo.fit(X, geo.Soft(chances), HEATED, **options)
    Reference(heated(HEAT), X, chances, 0, fused).check(fit)


def test_a_penalty_function_moves_a_constant_column_and_holds_separated_rows():
    X, y, _ = DATA[2]
    X = X * [1, 0, 1]
    fit = geo.fit(X, X[:, 0] > 0, penalty=fused)
    Reference(cross_entropy, X, 1 * (X[:, 0] > 0), 0, fused).check(fit)
    assert fit.coef[1] > 0.1
    with pytest.warns(geo.FitWarning, match="unbounded"):
        geo.fit(DATA[2][0], DATA[2][0].sum(axis=1) > 0, penalty=lambda w: jnp.sum(jnp.diff(w) ** 2))

    bent = geo.fit(DATA[2][0], y, penalty=lambda w: 0.01 * jnp.log1p(25 * w**2).sum())
    assert bent.local
    Reference(cross_entropy, DATA[2][0], y, 0, lambda w: 0.01 * np.log1p(25 * w**2).sum()).check(
        bent
    )


def test_a_penalty_function_follows_studies_and_influence():
    X, y, _ = DATA[3]

    def ridge(w):
        return 0.01 * jnp.sum(w**2)

    for call, more in {geo.cross_validate: {"folds": 3}, geo.bootstrap: {"resamples": 20}}.items():
        ours, twin = call(X, y, penalty=ridge, **more), call(X, y, l2=0.02, **more)
        np.testing.assert_allclose(ours.fits.coef, twin.fits.coef, atol=1e-7)
    ours, twin = (geo.influence(each.fit, X, y).change.w for each in (ours, twin))
    np.testing.assert_allclose(ours, twin, atol=1e-7)
    assert np.isnan(geo.infer(geo.fit(X, y, penalty=ridge), X, y).p).all()


def test_probabilities_other_than_softmaxs():
    X, y, _ = DATA[3]
    fit = geo.fit(X, y, replace(SQUARES, probability=jax.nn.sigmoid))
    expected = expit(fit.decision_function(X))
    np.testing.assert_allclose(fit.predict_proba(X), expected / expected.sum(1, keepdims=True))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": geo.Loss(optax.losses.l2_loss)}, r"one number for one row, not the shape \(3,\)"),
        ({"loss": geo.Loss(lambda m: m)}, "use geo.MarginLoss"),
        ({"loss": optax.losses.softmax_cross_entropy}, "also takes 'labels'.*use geo.Loss"),
        ({"loss": geo.Loss(lambda z, t: np.log(z) @ t)}, "JAX cannot trace"),
        ({"loss": geo.Loss(lambda z, t: -jnp.log(z) @ t)}, "NaN at margin 0"),
        ({"loss": replace(ENTROPY, probability=jnp.sum)}, "3 scores to as many probabilities"),
        ({"loss": geo.Loss(optax.losses.softmax_cross_entropy_with_integer_labels)}, "t.argmax"),
        ({"loss": geo.Loss(optax.losses.poly_loss_cross_entropy, params=(1,))}, "by position"),
        ({"loss": geo.losses.smoothed.with_params([0.1, 0.2, 0.7])}, "Other calls take one value"),
        ({"loss": HEATED, "row_data": {"heat": 1.0 * (np.arange(150) != 17)}}, "in row 17"),
        ({"loss": HEATED, "row_data": {"heat": np.full(150, 2**55)}}, "cannot keep exact"),
        ({"loss": HEATED}, "also takes 'heat'"),
        ({"loss": HEATED, "row_data": {"heat": HEAT[1:]}}, r"row_data\['heat'\] has length 149"),
        ({"loss": HEATED, "row_data": {"heat": HEAT, "haet": HEAT}}, "does not take 'haet'"),
        ({"loss": HEATED, "row_data": {"heat": HEAT * np.nan}}, "missing value in row 0"),
        ({"loss": HEATED, "row_data": HEAT}, "row_data must be a dict"),
        ({"row_data": {"heat": HEAT}}, "'log' does not take 'heat'"),
        ({"loss": "forward"}, "needs a 3 × 3 matrix"),
        ({"loss": geo.losses.forward.with_params(transitions(3).T)}, "must sum to 1"),
        ({"loss": geo.losses.gce.with_params(1.5)}, "q of the loss 'gce' must be between 0 and 1"),
        ({"loss": geo.losses.focal.with_params(-1)}, "γ of the loss 'focal' must be at least 0"),
        ({"penalty": "l2"}, "pass l1= or l2="),
        ({"penalty": geo.Penalty(0.1)}, "pass l1= or l2="),
        ({"penalty": jnp.square}, "penalty must give one number"),
        ({"penalty": lambda w: abs(w).sum()}, "kink at weights of 0"),
        ({"penalty": lambda w: w @ jnp.ones(4)}, r"fails on weights of the shape \(3, 3\)"),
        ({"penalty": lambda w: np.sum(np.exp(w))}, "JAX cannot trace the penalty"),
        ({"penalty": lambda w: jnp.var(w), "loss": "hinge"}, "ties the classes' weights"),
        ({"penalty": fused, "loss": "distance"}, "no penalty function"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        geo.fit(*DATA[3][:2], **options)
