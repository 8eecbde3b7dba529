"""`distance` and `squashed`, which keep the normal on the sphere."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import OUTLIER_X, OUTLIER_Y, margins, squashed_slope, violation

import geolr_jax as geo


@pytest.mark.parametrize(
    ("loss", "w", "digits", "wrong"),
    [
        ("distance", (-0.99, 0.14), 2, 10),
        ("squashed", (0.98, 0.19), 2, 1),
        ("log", (-0.044, 0.257), 3, 4),
    ],
)
def test_the_outlier_example(loss, w, digits, wrong):
    fit = geo.fit(OUTLIER_X, OUTLIER_Y, loss, fit_intercept=False)
    assert_allclose(fit.coef.round(digits), w)
    assert np.sum(fit.predict(OUTLIER_X) != OUTLIER_Y) == wrong


@pytest.mark.parametrize(("factor", "standardize", "wrong"), [(1, True, 4), (0.01, False, 10)])
def test_squashing_depends_on_the_units(factor, standardize, wrong):
    X = OUTLIER_X * factor
    fit = geo.fit(X, OUTLIER_Y, "squashed", fit_intercept=False, standardize=standardize)
    assert np.sum(fit.predict(X) != OUTLIER_Y) == wrong
    assert np.linalg.norm(fit.coef * fit.scale) == pytest.approx(1)


@pytest.mark.parametrize("l1", [0, 0.3, 1e3])
def test_distance_joins_the_class_means(data, l1):
    X, y = data
    negative, positive = X[y == 0].mean(0), X[y == 1].mean(0)
    half = (positive - negative) / 2
    w = np.sign(half) * np.maximum(abs(half) - l1, 0)
    w = w if w.any() else half * (abs(half) == abs(half).max())
    fit = geo.fit(X, y, "distance", l1=l1)
    assert_allclose(fit.coef, w / np.linalg.norm(w), rtol=1e-10)
    assert fit.decision_function([(negative + positive) / 2]) == pytest.approx(0, abs=1e-10)
    assert fit.objective == pytest.approx(
        l1 * abs(fit.coef).sum() - margins(fit.plane, X, y).mean()
    )


@pytest.mark.parametrize("l1", [0, 0.05])
def test_squashed_is_stationary_on_the_sphere(data, l1):
    fit = geo.fit(*data, "squashed", l1=l1)
    assert np.linalg.norm(fit.coef) == pytest.approx(1, abs=1e-12)
    assert violation(fit.plane, *data, l1, slope=squashed_slope, on_sphere=True) < 1e-8
    assert (fit.coef == 0).any() == (l1 > 0)


def two_columns(kind):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1000, 2))
    y = 4 * X[:, 0] + X[:, 1] > rng.logistic(size=1000) + 8 * (kind == "rare class")
    if kind == "far outliers":
        X[:40], y[:40] = X[:40] * 1000, ~y[:40]
    else:
        X *= [20, 60]
    return X, y


@pytest.mark.parametrize("kind", ["raw columns", "rare class", "far outliers"])
def test_squashed_is_as_good_as_an_exhaustive_search(kind):
    X, y = two_columns(kind)
    best = np.inf
    for angle in np.linspace(0, 2 * np.pi, 360):
        scores = X @ [np.cos(angle), np.sin(angle)]
        cuts = np.quantile(scores, np.linspace(0, 1, 200))[:, None]
        best = min(best, expit((2 * y - 1) * (cuts - scores)).mean(1).min())
    fit = geo.fit(X, y, "squashed")
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(expit(-margins(fit.plane, X, y)).mean(), rel=1e-10)
    assert fit.objective <= best


def test_squashed_is_unbounded_when_no_plane_beats_the_majority(data):
    X, y = data[0] / data[0].std(0), np.arange(200) % 20 == 0
    with pytest.warns(geo.FitWarning, match="unbounded"):
        fit = geo.fit(X, y, "squashed")
    assert fit.objective == pytest.approx(0.05, rel=1e-12)
    assert not fit.predict(X).any()


def test_running_out_of_steps_reports_the_true_objective(data):
    with pytest.warns(geo.FitWarning, match="max_steps"):
        fit = geo.fit(*data, "squashed", max_steps=1)
    assert fit.objective == pytest.approx(expit(-margins(fit.plane, *data)).mean())


def test_a_built_in_loss_has_no_privilege(data):
    mine = geo.MarginLoss(lambda m: jax.nn.sigmoid(-4 * m), unit_normal=True)
    built_in = geo.losses.squashed.with_params(0.25)
    assert_allclose(geo.fit(*data, mine).coef, geo.fit(*data, built_in).coef, atol=1e-8)
