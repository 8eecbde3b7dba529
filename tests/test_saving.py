"""A loaded model is as good as a fresh one."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from support import simulate, three_classes

import geolr_jax as geo

X, Y = simulate(200, 4)
TABLE = pd.DataFrame({"dose": X[:, 0], "time": 2e9 + X[:, 1], "site": np.tile(list("abcé"), 50)})
TABLE["ward"] = np.arange(200) % 3
WORDS = np.array(["ill", "well"])[Y]
FITS = {
    "array": lambda: (geo.fit(X, Y == 1, "probit"), X),
    "table": lambda: (
        geo.fit(
            TABLE, WORDS, positive="ill", categorical="ward", degree=2, impute=True
        ).with_threshold(0.3),
        TABLE,
    ),
    "options": lambda: (
        geo.fit(
            X,
            Y / 2,
            "exponential",
            l1=0.01,
            standardize=True,
            class_weight={0.5: 2},
            bounds={1: (0, 1)},
            penalty_factor=[0, 1, 2, 1],
        ),
        X,
    ),
    "classes": lambda: (geo.fit(TABLE, three_classes(200), l2=0.1, fit_intercept=False), TABLE),
    "separated": lambda: (geo.fit(wide := np.c_[X, X[:, 0], X[:, 1] * 0], X[:, 0] > 1), wide),
    "calibrated": lambda: (geo.calibrate(geo.fit(X, Y, "squared"), X[:99], Y[:99]), X),
    "firth": lambda: (geo.fit(X, WORDS.astype(object), firth=True), X),
}


@pytest.fixture
def again(tmp_path):
    def saved_and_loaded(fit, **how):
        geo.save(fit, tmp_path / "model.json")
        return geo.load(tmp_path / "model.json", **how)

    return saved_and_loaded


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
@pytest.mark.parametrize("name", FITS)
def test_predictions_are_exactly_the_same(name, again):
    fit, rows = FITS[name]()
    loaded = again(fit)
    for method in ("predict", "predict_proba", "decision_function", "signed_distance"):
        assert_array_equal(getattr(loaded, method)(rows), getattr(fit, method)(rows), strict=True)
    assert (repr(loaded), loaded.encoding) == (repr(fit), fit.encoding)
    assert (loaded.collinear, loaded.constant, str(loaded.separation)) == (
        fit.collinear,
        fit.constant,
        str(fit.separation),
    )
    assert_array_equal(loaded.recipe.restrictions, fit.recipe.restrictions)
    assert loaded.recipe.class_weight == fit.recipe.class_weight


def test_a_loaded_model_gives_the_same_inference(again):
    fit = geo.fit(TABLE, WORDS)
    assert str(geo.infer(again(fit), TABLE, WORDS)) == str(geo.infer(fit, TABLE, WORDS))


def test_a_loss_of_ones_own_predicts_and_is_asked_for_when_needed(again):
    mine = geo.MarginLoss(
        lambda m, k: jnp.exp(-k * m), params=(0.5,), convex=True, probability=jax.nn.sigmoid
    )
    loaded = again(fit := geo.fit(X, Y, mine))
    assert_array_equal(loaded.decision_function(X), fit.decision_function(X))
    assert_allclose(loaded.predict_proba(X), fit.predict_proba(X), 1e-12)
    with pytest.raises(ValueError, match="is needed again"):
        geo.infer(loaded, X, Y)
    assert_array_equal(geo.infer(again(fit, loss=mine), X, Y).se, geo.infer(fit, X, Y).se)


def test_format_1_keeps_opening():
    fit = geo.load(Path(__file__).with_name("model_format_1.json"))
    new = pd.DataFrame({"site": ["b", None], "dose": [np.nan, 2.0]})
    # Its plane is 0.5 dose − site[b] + 0.25 dose·site[b] + 0.125, and it fills in 3 and "a".
    assert_allclose(fit.predict_proba(new)[:, 1], expit([1.5 - 1 + 0.75 + 0.125, 1 + 0.125]))
    assert (fit.predict(new).tolist(), fit.target) == (["well", "ill"], "outcome")


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    whole = Path(__file__).with_name("model_format_1.json").read_text()
    saved, path = json.loads(whole), tmp_path / "model.json"
    changes = [
        {"coef": [1, 2]},
        {"coef": [1, None, 2]},
        {"classes": ["a"]},
        {"loss": {}},
        {"format": "other"},
    ]
    changes += [{"encoding": saved["encoding"] | {"terms": [[0, 9]]}}, {"status": "fine"}]
    for text in ["", "[1]", whole[:-20], "[" * 100_000, *(json.dumps(saved | c) for c in changes)]:
        path.write_text(text)
        with pytest.raises(ValueError, match="not a saved model, or it is damaged"):
            geo.load(path)
    path.write_text(json.dumps({"format": saved["format"], "version": 2}))
    with pytest.raises(ValueError, match=r"format 2\. Upgrade"):
        geo.load(path)
