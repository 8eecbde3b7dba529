"""More than two classes."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import Objective
from scipy import sparse
from scipy.special import expit, log_softmax
from sklearn.datasets import load_iris
from support import simulate

import geolr_jax as geo

X, _ = simulate(256, 4, raw=False)
RNG = np.random.default_rng(1)
Y = (X @ RNG.normal(size=(4, 3)) + RNG.gumbel(size=(256, 3))).argmax(1)
NAMES = np.array(["ash", "elm", "oak"])


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.02, 0), (0, 0.1), (0.02, 0.1)])
@pytest.mark.parametrize(("kind", "solver"), [(np.array, "auto"), (sparse.csr_array, "newton-cg")])
def test_softmax(kind, solver, l1, l2):
    fit = geo.fit(kind(X), NAMES[Y], l1=l1, l2=l2, solver=solver)
    objective = Objective(X, Y, l1=l1, l2=l2)
    assert objective.violation(fit.plane) < 1e-8
    assert fit.objective == pytest.approx(objective(fit.plane), rel=1e-12)
    if l1 or l2:
        assert abs(fit.intercept.sum()) < 1e-12
    else:
        assert [*fit.coef[0], fit.intercept[0]] == [0] * 5


def test_predictions():
    fit, far = geo.fit(X, NAMES[Y]), X * np.geomspace(1, 1e4, 256)[:, None]
    scores = far @ fit.coef.T + fit.intercept
    assert_allclose(fit.decision_function(far), scores, rtol=1e-10)
    assert_array_equal(fit.predict(far), NAMES[scores.argmax(1)])
    assert_allclose(fit.predict_log_proba(far), log_softmax(scores, axis=1), rtol=1e-9, atol=1e-15)
    assert_allclose(fit.signed_distance(far)[:, 1], scores[:, 1] / np.linalg.norm(fit.coef[1]))


def test_softmax_with_offsets_factors_and_bounds():
    offset, factor = RNG.normal(size=(256, 3)), np.array([0, 1, 1, 2])
    options = {"offset": offset, "l1": 0.01, "penalty_factor": factor}
    fit = geo.fit(X, Y, **options)
    assert Objective(X, Y, **options).violation(fit.plane) < 1e-8
    assert abs(fit.coef[:, 0].sum()) < 1e-12
    upper = np.array([[0], [0.5], [0.5]])
    bounded = geo.fit(X, Y, offset=offset, bounds=(0, 0.5))
    assert Objective(X, Y, offset=offset, bounds=(0, upper)).violation(bounded.plane) < 1e-8


def test_bounds_apply_to_differences_from_the_first_class_that_is_there():
    with pytest.warns(geo.FitWarning, match="missing_class"):
        fit = geo.fit(X, Y, sample_weight=Y > 0, bounds=(0, None))
    two = geo.fit(X, Y == 2, sample_weight=Y > 0, bounds=(0, None))
    assert_allclose(fit.coef[2], two.coef, atol=1e-8)
    assert geo.fit(X, Y, init=fit).status == "converged"


@pytest.mark.parametrize("loss", ["exponential", "distance"])
def test_other_losses_set_each_class_against_the_rest(loss):
    fit = geo.fit(X, Y, loss, l1=0.01, class_weight={0: 2})
    parts = [geo.fit(X, k == Y, loss, l1=0.01, sample_weight=1 + (Y == 0)) for k in range(3)]
    assert_array_equal(fit.coef, [part.coef for part in parts])
    assert fit.objective == pytest.approx(sum(part.objective for part in parts))
    if loss == "exponential":
        own = expit(2 * fit.decision_function(X))
        assert_allclose(fit.predict_proba(X), own / own.sum(1, keepdims=True))


@pytest.mark.parametrize("loss", ["log", "exponential"])
def test_a_member_that_lacks_a_class_is_a_fit_of_the_others(loss):
    weights = np.array([Y >= 0, Y > 0, Y > 1])
    with pytest.warns(geo.FitWarning, match="1 converged, 1 missing_class, 1 one_class"):
        fits = geo.fit_many(X, Y, loss, sample_weight=weights)
    assert_allclose(fits.coef[0], geo.fit(X, Y, loss).coef, atol=1e-8)
    two = geo.fit(X, Y == 2, loss, sample_weight=Y > 0).predict_proba(X)
    assert_allclose(fits.predict_proba(X)[1], np.c_[np.zeros(256), two], atol=1e-8)
    assert_array_equal(fits[2].predict_proba(X), np.tile([0, 0, 1], (256, 1)))


@pytest.mark.parametrize("loss", ["log", "exponential"])
def test_one_class_that_is_apart_from_the_others(loss):
    flowers, kinds = load_iris(return_X_y=True)
    with pytest.warns(geo.FitWarning, match="quasi-complete separation"):
        fit = geo.fit(flowers, kinds, loss)
    gains = flowers @ fit.separation.direction.T + fit.separation.intercept
    leads = gains[np.arange(150), kinds][:, None] - gains
    assert leads.min() > -1e-9
    assert leads[kinds == 0, 1:].min() > 1e-3


@pytest.mark.parametrize("loss", ["log", "exponential"])
def test_training(loss):
    run = geo.train(X, NAMES[Y], loss, optimizer=optax.adam(0.05), l1=0.01)
    assert run.objective == pytest.approx(geo.fit(X, Y, loss, l1=0.01).objective, rel=1e-9)
    assert run.trajectory.coef.shape[1:] == (3, 4)
    assert run.trajectory.accuracy[-1] == np.mean(run.predict(X) == NAMES[Y])


def test_cross_validation():
    folds = np.arange(256) % 2
    cv = geo.cross_validate(X, Y, l2=0.1, folds=folds)
    held_out = geo.fit(X, Y, l2=0.1, sample_weight=folds).plane
    assert cv.losses[0, 0] == pytest.approx(Objective(X, Y, sample_weight=1 - folds)(held_out))
