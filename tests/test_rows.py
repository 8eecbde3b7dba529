"""Labels, indexes, masks, levels and offsets mean at prediction what they meant at the fit."""

import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import simulate, three_classes

import geolr_jax as geo

pytestmark = pytest.mark.quick

X, Y = simulate(200, 4)
TABLE = pd.DataFrame(X, columns=list("abcd"))
IDS = np.arange(200) % 4
SHORT = {"optimizer": optax.sgd(0.1), "max_steps": 1}


def fit(**options):
    return geo.fit(TABLE, Y, **options)


BY_ROW = {
    "y": lambda v: geo.fit(TABLE, v(Y)),
    "sample_weight": lambda v: fit(sample_weight=v(IDS)),
    "offset": lambda v: fit(offset=v(IDS)),
    "groups of fit_many": lambda v: geo.fit_many(TABLE, Y, groups=v(IDS), l2=1),
    "y as a list": lambda v: geo.fit_many(TABLE, [v(Y), v(Y)]),
    "folds": lambda v: geo.cross_validate(TABLE, Y, folds=v(IDS)),
    "groups of folds": lambda v: geo.cross_validate(TABLE, Y, folds=2, groups=v(IDS)),
    "groups of resamples": lambda v: geo.bootstrap(TABLE, Y, resamples=2, groups=v(IDS), l2=1),
    "groups of shuffles": lambda v: geo.permutation_test(TABLE, Y, resamples=2, groups=v(IDS)),
    "groups of ablate": lambda v: geo.ablate(TABLE, Y, groups=v(IDS)),
    "groups of infer": lambda v: geo.infer(fit(), TABLE, Y, groups=v(IDS)),
    "y of influence": lambda v: geo.influence(fit(), TABLE, v(Y)),
    "y of evaluate": lambda v: geo.evaluate(fit(), TABLE, v(Y)),
    "y of held_out_loss": lambda v: geo.held_out_loss(geo.fit_many(X, Y), TABLE, v(Y)),
    "y of validation": lambda v: geo.train(TABLE, Y, validation=(TABLE, v(Y)), **SHORT),
    "folds of a threshold": lambda v: geo.choose_threshold(fit(), TABLE, Y, recall=1, folds=v(IDS)),
    "offset at prediction": lambda v: fit().predict(TABLE, offset=v(IDS)),
    "groups at prediction": lambda v: geo.fit_many(X, Y, groups=IDS, l2=1).predict(
        TABLE, groups=v(IDS)
    ),
    "y of an estimator": lambda v: geo.GeoClassifier().fit(TABLE, v(Y)),
    "y of a plot": lambda v: geo.plots.plane(fit(), TABLE, v(Y)),
}


@pytest.mark.parametrize("case", BY_ROW)
def test_an_index_that_differs_from_that_of_X_is_refused(case):
    with pytest.raises(ValueError, match=rf"index of {case.split()[0]} .*\.loc.*\.to_numpy"):
        BY_ROW[case](lambda values: pd.Series(values)[::-1])


@pytest.mark.parametrize("case", BY_ROW)
def test_a_masked_value_is_missing(case):
    with pytest.raises(ValueError, match=r"missing|finite|NaN"):
        BY_ROW[case](lambda values: np.ma.masked_where(np.arange(200) == 7, values))


def test_a_masked_cell_is_imputed():
    masked = np.ma.masked_greater(np.c_[X, IDS], 2.5 + 1e3 * (np.arange(5) < 4))
    options = {"impute": True, "categorical": [4]}
    gaps = masked.filled(np.nan)
    assert_allclose(geo.fit(masked, Y, **options).coef, geo.fit(gaps, Y, **options).coef)
    with pytest.raises(ValueError, match="missing value"):
        geo.fit(list(masked), Y)


def test_indexes_that_agree_or_say_nothing_are_taken():
    rows, y = TABLE[::-1], pd.Series(Y)[::-1]
    assert_allclose(geo.fit(rows, y).coef, fit().coef)
    assert_allclose(geo.fit(rows.to_numpy(), y.rename(lambda i: i + 1)).coef, fit().coef)
    with pytest.raises(ValueError, match="index of sample_weight differs from that of y"):
        geo.fit(X, y, sample_weight=pd.Series(IDS))
    with pytest.raises(ValueError, match="index of y"):
        geo.path(TABLE, y.to_frame())


ORDER = ["low", "never", "mid", "high"]
ORDERED = {
    "pandas": lambda y: pd.Series(pd.Categorical(y, ORDER, ordered=True)),
    "bare": lambda y: pd.Categorical(y, ORDER, ordered=True),
    "polars": lambda y: pl.Series(y, dtype=pl.Enum(ORDER)),
    "arrow": lambda y: pa.chunked_array([pa.array(pd.Categorical(y, ORDER, ordered=True))]),
}


@pytest.mark.parametrize("kind", ORDERED)
def test_an_ordered_target_keeps_its_order(kind):
    two, labels = np.array(["low", "high"])[Y], three_classes(200)
    three = ORDERED[kind](np.array(["low", "mid", "high"])[labels])
    assert_allclose(geo.fit(X, ORDERED[kind](two)).coef, fit().coef)
    assert_allclose(geo.fit(X, ORDERED[kind](two), positive="low").coef, -fit().coef)
    found = geo.fit(X, three)
    assert found.classes.tolist() == ["low", "mid", "high"]
    assert_allclose(found.coef, geo.fit(X, labels).coef)
    assert geo.evaluate(found, X, three).accuracy == np.mean(found.predict(X) == np.array(three))


def test_ordered_targets_in_a_table_and_in_an_estimator():
    y = ORDERED["pandas"](np.array(["low", "high"])[Y])
    assert_allclose(geo.fit_many(X, pd.DataFrame({"p": y, "q": y})).coef, [fit().coef] * 2)
    assert_allclose(geo.fit_many(X, [y, y]).coef, [fit().coef] * 2)
    assert geo.GeoClassifier().fit(X, y).classes_.tolist() == ["high", "low"]


@pytest.mark.parametrize("y", [0.2 + 0.6 * Y, np.linspace(0, 1, 200), (Y / 2).astype(object)])
@pytest.mark.parametrize("call", [geo.fit, geo.path, geo.GeoClassifier().fit])
def test_fractional_labels_are_refused(call, y):
    with pytest.raises(ValueError, match="soft labels"):
        call(X, y)


SPELLINGS = [[False, True], [0, 1], [0.0, 1.0], ["0", "1"], ["False", "True"], ["0.0", "1.0"]]


@pytest.mark.parametrize("unseen", ["error", "reference"])
@pytest.mark.parametrize("known", SPELLINGS, ids=str)
def test_a_level_or_label_matches_itself_in_any_type(known, unseen):
    def rows(levels):
        return TABLE.assign(member=np.array(levels)[IDS % 2]), np.array(levels)[Y]

    found = geo.fit(*rows(known), categorical=["member"], unseen=unseen)
    expected = geo.fit(np.c_[X, IDS % 2], Y).predict_proba(np.c_[X, IDS % 2])
    for other in SPELLINGS:
        assert_allclose(found.predict_proba(rows(other)[0]), expected)
        assert geo.evaluate(found, *rows(other)).accuracy == np.mean(expected.argmax(1) == Y)


def test_codes_that_one_number_could_stand_for_are_refused():
    found = geo.fit(TABLE.assign(code=np.array(["01", "1"])[IDS % 2]), Y, unseen="reference")
    with pytest.raises(ValueError, match=r"'code' has the level 1 .* could be several"):
        found.predict(TABLE.assign(code=1))


def test_bins_as_levels_survive_saving(tmp_path):
    bins = [-99, 0, 1, 99]
    found = geo.fit(TABLE.assign(a=pd.cut(TABLE.a, bins)), Y, l2=0.01, impute=True)
    geo.save(found, tmp_path / "model.json")
    for ages in (TABLE.a, TABLE.a.where(IDS > 0)):
        rows = TABLE.assign(a=pd.cut(ages, bins))
        assert_array_equal(
            geo.load(tmp_path / "model.json").predict_proba(rows), found.predict_proba(rows)
        )


def test_text_with_an_underscore_is_no_number():
    with pytest.raises(ValueError, match="'a' is not numeric: it holds '18_24'"):
        fit().predict(TABLE.assign(a="18_24"))


def test_categorical_as_a_mask():
    rows, mask = np.c_[X, IDS], np.arange(5) == 4
    assert geo.fit(rows, Y, categorical=mask).feature_names[4:] == ("x4[1]", "x4[2]", "x4[3]")
    with pytest.raises(ValueError, match="marks 4 columns, but X has 5"):
        geo.fit(rows, Y, categorical=mask[1:])


def test_a_fit_with_an_offset_asks_for_one():
    offset = np.sin(IDS)
    found, boot = fit(offset=offset), geo.bootstrap(TABLE, Y, offset=offset, resamples=5)
    calls = [
        found.predict,
        found.signed_distance,
        boot.fits.predict_proba,
        boot.probability_interval,
        geo.infer(found, TABLE, Y, offset=offset).score_interval,
        lambda X, **how: geo.cross_validate(X, Y, offset=offset).predict_out_of_fold(X, 0, **how),
        lambda X, **how: geo.evaluate(found, X, Y, **how),
        lambda X, **how: geo.held_out_loss(boot.fits, X, Y, **how),
        lambda X, **how: geo.plots.distances(found, X, Y, **how),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="had an offset"):
            call(TABLE)
        call(TABLE, offset=0)
    assert_allclose(found.decision_function(TABLE, offset=0), X @ found.coef + found.intercept)
