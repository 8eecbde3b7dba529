"""The manual's table of other tools' settings. statsmodels' errors are in test_inference."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from support import simulate, three_classes

import geolr_jax as geo

N = 200
(X, Y), RAW = simulate(N, 4, raw=False), simulate(N, 4)[0]
Z, WEIGHT = sm.add_constant(X, prepend=False), 1 + np.arange(N) % 3


def logistic(strength, **settings):
    settings["alpha"] = strength
    return LogisticRegression(solver="saga", tol=1e-12, max_iter=10**5, random_state=0, **settings)


def assert_same(fit, peer, tolerance=1e-5):
    assert_allclose(np.ravel(fit.coef), np.ravel(peer.coef_), atol=tolerance)
    assert_allclose(np.ravel(fit.intercept), np.ravel(peer.intercept_), atol=tolerance)


@pytest.mark.parametrize("ratio", [0, 0.3, 1])
@pytest.mark.parametrize("y", [Y, three_classes(N)])
def test_logistic_regression(ratio, y):
    peer = logistic(4, l1_ratio=ratio).fit(X, y)
    assert_same(geo.fit(X, y, l1=4 * ratio / N, l2=4 * (1 - ratio) / N), peer)


def test_its_weights_and_scaling():
    settings = {"class_weight": {1: 2}, "fit_intercept": False}
    peer, n = logistic(4, **settings).fit(X, Y, WEIGHT), WEIGHT @ (1 + Y)
    assert_same(geo.fit(X, Y, l2=4 / n, sample_weight=WEIGHT, **settings), peer)
    scaled = StandardScaler().fit_transform(RAW)
    scores = geo.fit(RAW, Y, l2=4 / N, standardize=True).decision_function(RAW)
    assert_allclose(scores, logistic(4).fit(scaled, Y).decision_function(scaled), atol=1e-5)


def test_other_losses_of_scikit_learn():
    peer = SVC(kernel="linear", C=0.1, tol=1e-10).fit(X, Y)
    assert_same(geo.fit(X, Y, "hinge", l2=10 / N), peer)
    peer = LinearSVC(C=0.1, fit_intercept=False, tol=1e-12).fit(X, Y)
    assert_same(geo.fit(X, Y, "squared_hinge", l2=10 / N, fit_intercept=False), peer)
    assert_same(geo.fit(X, Y, "squared", l2=2 * 30 / N), RidgeClassifier(alpha=30).fit(X, Y))


def test_statsmodels():
    peer = sm.Logit(Y, Z).fit_regularized(alpha=[5, 5, 5, 5, 0], acc=1e-12, disp=0)
    assert_allclose(np.append(*geo.fit(X, Y, l1=5 / N).plane), peer.params, atol=1e-5)
    fit, family = geo.fit(X, Y, sample_weight=WEIGHT), sm.families.Binomial()
    for ours, weights, errors in (
        ({"weights_are": "repeats"}, "freq_weights", "nonrobust"),
        ({"errors": "hc0"}, "var_weights", "HC0"),
    ):
        peer = sm.GLM(Y, Z, family, **{weights: WEIGHT}).fit(cov_type=errors, tol=1e-13)
        table = geo.infer(fit, X, Y, sample_weight=WEIGHT, **ours).to_dict()
        assert_allclose([table["coef"], table["se"]], [peer.params, peer.bse], 1e-6)


@pytest.mark.parametrize(
    ("strength", "alpha", "options", "expected"),
    [  # The weights and the intercept that glmnet 5.0 gives on these rows, with thresh = 1e-20.
        (0.02, 1, {}, [3.4292643, 0.4706701, 0, -0.0260379, -2.4764477]),
        (
            0.05,
            0.3,
            {"standardize": False},
            [0.5657294, 0.7314844, -0.0323054, -0.0225271, -0.7459872],
        ),
        (
            0.05,
            0.5,
            {"penalty_factor": np.array([0, 1, 2, 5]) / 2, "sample_weight": WEIGHT},
            [2.8080946, 0.4381899, -0.0189134, -0.0098831, -2.8643426],
        ),
        (
            0.01,
            0,
            {"bounds": (-0.02, 2), "offset": np.arange(N) % 2},
            [2, 0.6768706, -0.02, -0.02, -2.7158571],
        ),
    ],
)
def test_glmnet(strength, alpha, options, expected):
    options = {"standardize": True} | options
    fit = geo.fit(RAW, Y, l1=strength * alpha, l2=strength * (1 - alpha), **options)
    assert_allclose(np.append(*fit.plane), expected, atol=1e-6)
