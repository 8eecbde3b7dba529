"""Categories and products, learnt at the fit and repeated at prediction."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import Objective
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures
from support import simulate

import geolr_jax as geo
from geolr_jax.inputs import encoding

pytestmark = pytest.mark.quick

X, Y = simulate(200, 4, raw=False)
SITE = np.array(["west", "east", "north"])[np.digitize(X[:, 1], [-0.5, 0.5])]
COLUMNS = {"dose": X[:, 0], "site": SITE, "smokes": X[:, 3] > 0}
TABLE = pd.DataFrame(COLUMNS)
BY_HAND = np.c_[X[:, 0], SITE == "north", SITE == "west", X[:, 3] > 0]


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.astype(object),
        TABLE.astype({"site": pd.CategoricalDtype(["west", "unused", "east", "north"])}),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS, schema_overrides={"site": pl.Categorical}),
    ],
)
def test_text_and_categorical_columns(table):
    fit = pickle.loads(pickle.dumps(geo.fit(table, Y)))
    assert fit.feature_names == ("dose", "site[north]", "site[west]", "smokes")
    assert_array_equal(fit.coef, geo.fit(BY_HAND, Y).coef)
    scores, west = BY_HAND @ fit.coef + fit.intercept, SITE == "west"
    shuffled = TABLE.assign(note="extra")[west].iloc[:, ::-1]
    assert_allclose(fit.decision_function(shuffled), scores[west])
    assert_allclose(fit.decision_function(TABLE.to_numpy()), scores)


def test_which_level_is_the_reference():
    ordered = TABLE.astype({"site": pd.CategoricalDtype(["west", "north", "east"], ordered=True)})
    assert geo.fit(ordered, Y).feature_names[1:3] == ("site[north]", "site[east]")
    renamed = TABLE.assign(site=np.where(np.arange(200) < 5, "aaa", SITE))
    unused = geo.fit(renamed, Y, sample_weight=np.arange(200) >= 5)
    assert unused.feature_names[1:3] == ("site[north]", "site[west]")
    through_origin = geo.fit(TABLE[["dose", "site"]], Y, fit_intercept=False)
    assert through_origin.feature_names[1:] == ("site[east]", "site[north]", "site[west]")


def test_numbers_as_categories():
    codes = np.c_[X[:, 0], 10 * np.unique(SITE, return_inverse=True)[1] + 2, X[:, 3] > 0]
    fit = geo.fit(codes, Y, categorical=[1])
    assert fit.feature_names == ("x0", "x1[12]", "x1[22]", "x2")
    assert_allclose(fit.decision_function(codes), geo.fit(TABLE, Y).decision_function(TABLE))


def test_an_unseen_level():
    fit, new = geo.fit(TABLE, Y), TABLE.assign(site=["east", "south"] * 100)
    with pytest.raises(ValueError, match="column 'site' has the level 'south' in row 1"):
        fit.predict(new)
    expected = fit.predict_proba(TABLE.assign(site="east"))
    assert_array_equal(fit.predict_proba(new, unseen="reference"), expected)
    assert_array_equal(geo.fit(TABLE, Y, unseen="reference").predict_proba(new), expected)
    with pytest.raises(ValueError, match="missing value in column 'site', row 0"):
        fit.predict(TABLE.assign(site=None), unseen="reference")


def test_a_columns_name_stands_for_all_its_levels():
    fit = geo.fit(TABLE, Y, l1=10, penalty_factor={"site": 0}, bounds={"site[west]": (0, 0)})
    assert_array_equal(fit.coef != 0, [False, True, False, False])


def test_many_levels_are_encoded_sparsely(monkeypatch):
    table = pd.DataFrame({"dose": X[:, 0], "clinic": [f"c{row % 50}" for row in range(200)]})
    dense = geo.fit(table, Y, l2=0.01)
    monkeypatch.setattr(encoding, "SPARSE_FROM", 0)
    features = dense.encoding.features(table).values
    assert sparse.issparse(features)
    assert Objective(features, Y, l2=0.01).violation(dense.plane) < 1e-8


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_polynomials_are_those_of_scikit_learn(kind):
    fit = geo.fit(kind(X[:, :2]), Y, degree=3, l2=0.01)
    peer = PolynomialFeatures(3, include_bias=False).fit(X[:, :2])
    assert [name.replace("*", " ") for name in fit.feature_names] == [*peer.get_feature_names_out()]
    assert Objective(peer.transform(X[:, :2]), Y, l2=0.01).violation(fit.plane) < 1e-8
    expected = peer.transform(X[:, 2:]) @ fit.coef + fit.intercept
    assert_allclose(fit.decision_function(kind(X[:, 2:])), expected)


def test_products_learn_what_a_plane_cannot():
    Z = np.random.default_rng(0).normal(size=(200, 3))
    table, crossed = pd.DataFrame(Z, columns=list("abc")), Z[:, 0] * Z[:, 1] > 0
    fit = geo.fit(table, crossed, interactions=[("b", "a")], l2=1e-4)
    assert fit.feature_names[3:] == ("a*b",)
    assert np.mean(fit.predict(table) == crossed) > 0.95


def test_products_of_categories_have_no_copies():
    features = geo.fit(TABLE, Y, degree=2, l2=0.01).feature_names[4:]
    by_site = [f"dose*site[{s}]" for s in ("north", "west")]
    with_smokes = ["dose*smokes", "site[north]*smokes", "site[west]*smokes"]
    assert features == ("dose^2", *by_site, *with_smokes)
    assert geo.fit(TABLE, Y, interactions=True, l2=0.01).feature_names[4:] == features[1:]


def test_powers_of_a_timestamp_keep_their_digits():
    seconds = np.round(600 * X[:, :1])
    fit = geo.fit(1.8e9 + seconds, Y, degree=4)
    assert fit.feature_names[1] == "(x0-1799999800)^2"
    expected = geo.fit(seconds, Y, degree=4).predict_proba(seconds)
    assert_allclose(fit.predict_proba(1.8e9 + seconds), expected, atol=1e-8)


def test_products_of_timestamps_keep_their_digits():
    seconds = np.round(600 * X[:, :2])
    fit, near = (geo.fit(seconds + shift, Y, interactions=True) for shift in (1.8e9, 0))
    assert_allclose(fit.predict_proba(seconds + 1.8e9), near.predict_proba(seconds), atol=1e-8)
    with pytest.raises(ValueError, match="own mean"):
        geo.fit_many(np.stack([seconds, seconds + 1.8e9]), Y, degree=2)


def test_large_integer_codes_stay_apart():
    table = pd.DataFrame({"dose": X[:, 0], "id": 2**60 + np.arange(200) % 4})
    assert geo.fit(table, Y, categorical="id").feature_names[1] == f"id[{2**60 + 1}]"


def test_studies_and_training_take_tables():
    cv = geo.cross_validate(TABLE, Y, l2=0.1, folds=2)
    assert_array_equal(cv.losses, geo.cross_validate(BY_HAND, Y, l2=0.1, folds=2).losses)
    assert_allclose(cv.best.decision_function(TABLE), BY_HAND @ cv.best.coef + cv.best.intercept)
    run = geo.train(TABLE[:150], Y[:150], validation=(TABLE[150:].iloc[:, ::-1], Y[150:]))
    best = Objective(BY_HAND[150:], Y[150:])(run.plane)
    assert run.trajectory.validation_loss.min() == pytest.approx(best)
