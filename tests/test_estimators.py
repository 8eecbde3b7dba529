"""scikit-learn's own checks, and the estimators in its tools."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import geolr_jax as geo


def outcomes(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    failures = {
        each["check_name"]: each["exception"] for each in results if each["status"] == "failed"
    }
    return {each["check_name"] for each in results if each["status"] == "passed"}, failures


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [geo.GeoClassifier(), geo.GeoClassifierCV(grid_size=4, cv=3)], ids=str
)
def test_every_check_that_logistic_regression_passes(estimator):
    passed, failures = outcomes(estimator)
    assert failures == {}
    assert outcomes(LogisticRegression())[0] - passed == set()


def test_a_pipeline_in_a_parallel_grid_search_and_through_pickle(data):
    X, y = data
    mine = geo.MarginLoss(lambda m: jnp.square(jax.nn.softplus(-m)), convex=True, name="mine")
    grid = {"geoclassifier__loss": [mine, "log"], "geoclassifier__l2": [1e-3, 10]}
    pipeline = make_pipeline(StandardScaler(), geo.GeoClassifier())
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_params_["geoclassifier__l2"] == 1e-3
    again = pickle.loads(pickle.dumps(pipeline.fit(X, y)))
    assert_allclose(
        again.predict_proba(X), geo.fit(X, y, l2=1e-4, standardize=True).predict_proba(X)
    )


@pytest.mark.parametrize("loss", ["distance", "squared", "probit"])
@pytest.mark.quick
def test_any_loss_on_a_table_with_categories(data, loss):
    table = pd.DataFrame({"dose": data[0][:, 0], "site": np.array(list("abc"))[np.arange(200) % 3]})
    estimator = clone(geo.GeoClassifier(loss, threshold=0.3)).fit(table, data[1])
    fit = geo.fit(table, data[1], loss, l2=1e-4 * (loss != "distance")).with_threshold(0.3)
    assert_array_equal(estimator.predict(table), fit.predict(table))
    assert_array_equal(estimator.predict(table), estimator.decision_function(table) > 0)
    assert list(estimator.feature_names_in_) == ["dose", "site"]
    assert hasattr(estimator, "predict_proba") == (loss == "probit")


def test_the_cross_validated_estimator_keeps_the_choice(data):
    folds = StratifiedKFold(4)
    estimator = geo.GeoClassifierCV(l1="auto", cv=folds, one_se=True).fit(*data)
    chosen = geo.cross_validate(*data, l1="auto", folds=folds).one_se
    assert (estimator.l1_, estimator.l2_) == (chosen.l1, 0)
    assert_array_equal(estimator.coef_, [chosen.coef])


@pytest.mark.parametrize("options", [{}, {"degree": 2}])
def test_predictions_follow_coef_and_intercept(data, options):
    X, y = data
    model = geo.GeoClassifier(**options).fit(X, y)
    model.coef_[0, 1:] = 0
    model.intercept_ = np.array([-1.0])
    scores = X[:, 0] * model.coef_[0, 0] - 1
    for each in (model, pickle.loads(pickle.dumps(model)).sparsify()):
        assert_allclose(each.decision_function(X), scores)
        assert_allclose(each.predict_proba(X)[:, 1], expit(scores))
        assert_array_equal(each.predict(X), scores > 0)
    assert model.fit_.coef.all()


def test_a_model_that_is_set_by_hand(data):
    theirs, ours = LogisticRegression(solver="newton-cholesky").fit(*data), geo.GeoClassifier()
    ours.coef_, ours.intercept_, ours.classes_ = theirs.coef_, theirs.intercept_, theirs.classes_
    assert_allclose(ours.predict_proba(data[0]), theirs.predict_proba(data[0]))


@pytest.mark.parametrize("prefit", [False, True])
@pytest.mark.parametrize(("signal", "degree"), [("x", 1), ("kind", 1), ("square", 2)])
def test_selectors_choose_among_the_columns(signal, degree, prefit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"kind": rng.choice(list("pqrs"), 600), "square": rng.normal(size=600)})
    table["x"] = rng.normal(size=600)
    scores = {"x": table.x, "kind": (table.kind == "s") - 0.5, "square": table.square**2 - 1}
    y = 5 * scores[signal] > rng.logistic(size=600)
    model = geo.GeoClassifier(l2=0.01, degree=degree)
    model = model.fit(table, y) if prefit else model
    selector = SelectFromModel(model, max_features=1, prefit=prefit).fit(table, y)
    assert selector.get_feature_names_out().tolist() == [signal]


class Ridge(geo.GeoClassifier):
    def __init__(self, strength=1.0):
        super().__init__("probit", l2=strength)
        self.strength = strength


def test_a_subclass_with_parameters_of_its_own(data):
    model = clone(Ridge(0.3)).fit(*data)
    assert_allclose(model.coef_[0], geo.fit(*data, "probit", l2=0.3).coef)


def test_a_misspelt_class_weight_and_a_shuffled_index_are_refused(data):
    table, y = pd.DataFrame(data[0]), pd.Series(np.where(data[1], "yes", "no"))
    for weights in ({"Yes": 10, "No": 1}, {1: 10}):
        with pytest.raises(ValueError, match="not a label"):
            geo.GeoClassifier(class_weight=weights).fit(table, y)
    with pytest.raises(ValueError, match="index of y"):
        geo.GeoClassifier().fit(table, y).score(table, y[::-1])


def test_recursive_elimination_beside_products(data):
    X, y = data[0], data[0][:, 1] + np.cos(np.arange(200)) > data[0][:, 1].mean()
    model = geo.GeoClassifier(degree=2, l1=0.01)
    chosen = RFE(model, n_features_to_select=1, importance_getter="feature_importances_")
    assert chosen.fit(StandardScaler().fit_transform(X), y).support_.tolist() == [0, 1, 0, 0]


def test_a_penalty_function_and_a_search_over_losses(data):
    X, y = data
    mine = geo.Loss(lambda scores, target: -target @ jax.nn.log_softmax(scores), convex=True)
    model = geo.GeoClassifier(l2=0, penalty=lambda coef: 0.05 * jnp.sum(coef**2))
    grid = {"loss": [mine, geo.losses.gce.with_params(0.0)]}  # Both are log-loss.
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, y)
    assert np.ptp(search.cv_results_["mean_test_score"]) == 0
    theirs = LogisticRegression(alpha=0.1 * len(y), solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert_allclose(search.best_estimator_.coef_, theirs.coef_, 1e-5)
    with pytest.raises(TypeError, match="pass l1= or l2="):
        geo.GeoClassifier(penalty="l2").fit(X, y)


def test_a_search_splits_a_table_of_row_data_and_refuses_a_dict(data):
    trust = 1.0 * (np.arange(200) % 3 > 0)
    loss = geo.MarginLoss(lambda m, trust: trust * jax.nn.softplus(-m), convex=True)
    search = GridSearchCV(geo.GeoClassifier(loss), {"l2": [0]}, cv=KFold(2), error_score="raise")
    search.fit(*data, row_data=pd.DataFrame({"trust": trust}))
    theirs = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    X, y = data
    expected = theirs.fit(X[100:], y[100:], trust[100:]).score(X[:100], y[:100])
    assert search.cv_results_["split0_test_score"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="cannot split a dict"):
        search.fit(*data, row_data={"trust": trust})


def test_counts_are_a_row_for_each_trial(data):
    X, y = data
    counts = np.c_[1 + 3 * y, np.arange(200) % 3]
    soft = geo.Soft.from_counts(counts, classes=["yes", "no"])
    rows = np.tile(X, (2, 1)), np.repeat(["yes", "no"], 200), counts.T.ravel()
    theirs = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(*rows)
    ours = GridSearchCV(geo.GeoClassifier(), {"l2": [0]}, cv=KFold(2), error_score="raise")
    assert_allclose(ours.fit(X, soft).predict_proba(X), theirs.predict_proba(X), 1e-5)
    assert ours.score(X, soft) == pytest.approx(theirs.score(*rows))


def test_the_cross_validated_estimator_tunes_a_parameter_at_every_strength(data):
    model = geo.GeoClassifierCV(geo.losses.poly.with_params([5.0, 0.0]), cv=2, grid_size=2)
    assert model.fit(*data).cv_.path.loss.params[0].tolist() == [5, 5, 0, 0]
    assert model.loss_.params == ([5, 5, 0, 0][model.cv_.mean.argmin()],)
