"""A loaded model is as good as a fresh one."""

import json
import re
from copy import deepcopy
from dataclasses import replace
from functools import cache, reduce
from operator import getitem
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
from geolr_jax.inputs.levels import places_among

X, Y = simulate(200, 4)
TABLE = pd.DataFrame({"dose": X[:, 0], "time": 2e9 + X[:, 1], "site": np.tile(list("abcé"), 50)})
TABLE["ward"] = np.arange(200) % 3
WORDS = np.array(["ill", "well"])[Y]
FORWARD = geo.losses.forward.with_params(0.7 * np.eye(3) + 0.1)
HEATED = geo.Loss(lambda z, t, heat: -t @ jax.nn.log_softmax(z / heat), probability=jax.nn.softmax)
HEAT, SHARES = {"heat": 1 + np.arange(200) % 2}, geo.Soft(0.7 * np.eye(3)[three_classes(200)] + 0.1)


def ridge(w):
    return 0.01 * jnp.sum(w**2)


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
            Y * 2.0,
            "exponential",
            l1=0.01,
            standardize=True,
            class_weight={2.0: 2},
            bounds={1: (0, 1)},
            penalty_factor=[0, 1, 2, 1],
        ),
        X,
    ),
    "classes": lambda: (geo.fit(TABLE, three_classes(200), l2=0.1, fit_intercept=False), TABLE),
    "separated": lambda: (geo.fit(wide := np.c_[X, X[:, 0], X[:, 1] * 0], X[:, 0] > 1), wide),
    "calibrated": lambda: (geo.calibrate(geo.fit(X, Y, "squared"), X[:99], Y[:99]), X),
    "forward": lambda: (geo.fit(X, three_classes(200), FORWARD, penalty=ridge), X),
    "collapsed": lambda: (geo.fit(X, np.where(np.arange(200) % 50, Y, 2), "brier", l2=1), X),
    "all scores": lambda: (geo.fit(X, SHARES, HEATED, row_data=HEAT), X),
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
    assert loaded.collapsed == fit.collapsed == (2,) * (name == "collapsed")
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


def test_a_loss_of_all_scores_and_a_penalty_are_asked_for_when_needed(again):
    fit, _ = FITS["all scores"]()
    with pytest.raises(ValueError, match="the loss 'lambda' is needed again"):
        geo.infer(again(fit), X, SHARES, row_data=HEAT)
    errors = (
        geo.infer(each, X, SHARES, row_data=HEAT).se for each in (again(fit, loss=HEATED), fit)
    )
    assert_array_equal(*errors)
    with pytest.raises(ValueError, match="was a Loss of all scores"):
        again(fit, loss=jnp.exp)

    (fit, _), y = FITS["forward"](), three_classes(200)
    with pytest.raises(ValueError, match="the penalty is needed again"):
        geo.influence(again(fit), X, y)
    assert_array_equal(
        *(geo.influence(each, X, y).turn for each in (again(fit, penalty=ridge), fit))
    )


def test_format_1_keeps_opening():
    fit = geo.load(Path(__file__).with_name("model_format_1.json"))
    new = pd.DataFrame({"site": ["b", None], "dose": [np.nan, 2.0]})
    # Its plane is 0.5 dose − site[b] + 0.25 dose·site[b] + 0.125, and it fills in 3 and "a".
    assert_allclose(fit.predict_proba(new)[:, 1], expit([1.5 - 1 + 0.75 + 0.125, 1 + 0.125]))
    assert (fit.predict(new).tolist(), fit.target) == (["well", "ill"], "outcome")


@pytest.mark.parametrize(
    ("device", "hardware"),
    [
        ("cpu", (True, False)),
        ("cpu:1", (False, False)),
        ("gpu (NVIDIA H100)", (False, False)),
        ("4 × cpu, by rows", (False, False)),
        ("4 × cpu in 2 processes, by rows", (False, True)),
    ],
)
def test_a_loaded_model_knows_where_it_was_fitted(device, hardware, again):
    loaded = again(replace(geo.fit(X, Y), device=device))
    assert type(loaded.device) is str
    assert (loaded.device, loaded._hardware) == (device, hardware)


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
    path.write_text(json.dumps({"format": saved["format"], "version": 3}))
    with pytest.raises(ValueError, match=r"format 3\. Upgrade"):
        geo.load(path)


OLD = json.loads(Path(__file__).with_name("models_format_1.json").read_text())


@pytest.mark.parametrize("name", OLD["predictions"])
def test_files_of_the_first_release_predict_as_they_did(name):
    fit = geo.load(Path(__file__).with_name("models_format_1") / f"{name}.json")
    score, label = OLD["predictions"][name]
    assert_allclose(fit.decision_function([OLD["row"]])[0], score, 1e-12)
    assert fit.predict([OLD["row"]])[0] == label


@pytest.mark.parametrize("edges", [3, [-9, 0, 1, 9]], ids=["floats", "integers"])
def test_intervals_are_saved_as_their_text(edges, again, tmp_path):
    bands = pd.cut(X[:, 0] - X[:, 0].mean() + 0.2 + Y / 4, edges)
    frame, labels = pd.DataFrame({"band": bands, "age": X[:, 1]}), pd.cut(X[:, 2], 2)
    fit = geo.fit(frame, labels, l2=0.1, impute=True, class_weight={labels[0]: 2})
    loaded = again(fit)
    assert loaded.feature_names == fit.feature_names
    assert_array_equal(*(places_among(bands, each.encoding.levels[0]) for each in (loaded, fit)))
    assert_array_equal(loaded.predict(frame.astype({"band": str})), fit.predict(frame).astype(str))
    assert loaded.recipe.class_weight == {str(labels[0]): 2}
    frame.to_csv(tmp_path / "rows.csv", index=False)
    found = geo.predict_file(loaded, tmp_path / "rows.csv")
    assert_allclose(found["probability"], fit.predict_proba(frame)[:, 1], atol=1e-12)


def test_levels_without_a_text_of_their_own_are_refused(again):
    fit = geo.fit(TABLE, Y)
    for levels in [(object(), "b", "c", "d"), (pd.Interval(0, 1), "(0, 1]", "c", "d")]:
        with pytest.raises(ValueError, match="cannot be saved"):
            again(replace(fit, encoding=replace(fit.encoding, levels={2: levels})))


def test_unused_features_and_changed_traits_are_kept(again):
    fit = geo.fit(X, Y, replace(geo.losses.log, softmax=False))
    loaded = again(replace(fit, encoding=replace(fit.encoding, unused=(1, 3))))
    assert (loaded.encoding.unused, loaded.loss.softmax) == ((1, 3), False)


@pytest.fixture(scope="module")
def saved_as(tmp_path_factory):
    @cache
    def document(name):
        geo.save(FITS[name]()[0], path := tmp_path_factory.mktemp("saved") / "model.json")
        return json.loads(path.read_text())

    return document


def edited(saved, place, value):
    *parents, last = place
    reduce(getitem, parents, saved := deepcopy(saved))[last] = value
    return saved


def places_in(value, place=()):
    """Of every object, list and leaf within it."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield (*place, key)
        yield from places_in(value[key], (*place, key))


def refusal(saved, path, load=geo.load):
    """The field that the error names."""
    path.write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="or it is damaged") as caught:
        load(path)
    return re.search(r"damaged: (\S+) must be ", str(caught.value))[1]


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
@pytest.mark.parametrize("name", FITS)
def test_every_field_is_refused_with_a_value_of_another_kind(name, saved_as, tmp_path):
    saved = saved_as(name)
    for place in places_in(saved):
        value, wrong = reduce(getitem, place, saved), [{"x": [None]}, [[{}]], float("nan")]
        may_be_label = {"levels", "class_weight"} & set(place) or saved["label_type"] == "object"
        if not isinstance(value, str) and place[-1] != "target" and not may_be_label:
            wrong += ["1", "no", 2 if isinstance(value, bool) else True]
        if place[-1] == "objective" and saved["status"] != "converged":
            wrong.pop(2)
        for each in wrong:
            field = refusal(edited(saved, place, each), tmp_path / "model.json")
            assert ".".join(map(str, place)).startswith(field) or field.startswith(place[0]), each


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
def test_every_field_is_required_but_those_that_older_files_lack(saved_as, tmp_path):
    saved = saved_as("separated")
    for *parents, last in places_in(saved):
        if isinstance(last, str) and last not in ("device", "dtype", "unused", "changed"):
            del reduce(getitem, parents, lacking := deepcopy(saved))[last]
            assert ".".join([*parents, last]).startswith(refusal(lacking, tmp_path / "model.json"))


EDITS = {
    "array": {
        "version": [0, True, 1.0, "1"],
        "objective": [-0.5, None, "inf", [0.5], 10**400],
        "l1": [-1, "inf"],
        "steps": [-1, 2.5],
        "scale": [2.0],
        "cutoff": [None],
        "intercept": ["inf", [0.0]],
        "classes": [[0, 1], [True, True], [True]],
        "label_type": ["complex128", "U1000000000"],
        "na": ["NA", [1]],
        "constant": [[4], [-1], [1, 1]],
        "collinear": [[2, 1], [0.5]],
        "recipe.firth": [1, 0],
        "recipe.tol": [-1, 1],
        "recipe.dtype": ["int8"],
        "loss.params": [[1.0]],
        "loss.convex": [False, 1],
        "loss.softmax": [True],
        "loss.link": [None, {"name": "logit", "stretch": 1.0}],
        "loss.built_in": ["absent"],
        "encoding.unused": [[4], [2, 1]],
        "encoding.width": [0, 2**40],
    },
    "table": {
        "encoding.complete": [2],
        "encoding.centers": [{"99": 1.0}, {"1": None}],
        "encoding.levels": [{"2": ["a", "a"]}, {"9": ["a"]}, {"2": []}, {"2": "abc"}],
        "encoding.fills": [{"2": "z"}, {"0": "a"}, {"9": 1.0}],
        "encoding.terms": [[[0]], [[0, -1]]],
        "encoding.columns": [["a"], ["a", "a", "b", "c"]],
        "encoding.unseen": ["ignore"],
    },
    "options": {
        "recipe.firth": [True],
        "scale": [0, -1, [1, 1], "inf"],
        "recipe.class_weight": ["even", [[7, 1]], [[0.5, -1]], [[0.5, 1], [0.5, 2]]],
        "recipe.restrictions": [[1.0, "-inf"]],
        "recipe.restrictions.0": [-1, [[1, 1]]],
        "recipe.restrictions.2": [-5],
    },
    "classes": {"cutoff": [1], "intercept": [[1, 0, 0]], "encoding.complete": [None, 0]},
    "separated": {
        "status": ["converged"],
        "recipe.firth": [True],
        "separation.kind": ["partial"],
        "separation.columns": [[6], ["dose"]],
        "separation.direction": [[1.0], [1.0] * 6],
    },
    "forward": {
        "loss.params": [[], [[[1, 0], [0, 1]]], [np.full((3, 3), 0.5).tolist()]],
        "loss.unit_normal": [True],
        "collapsed": [[0]],
    },
    "collapsed": {"collapsed": [[3]]},
    "calibrated": {"original.objective": [7.0], "original.recipe.firth": [True], "original": [{}]},
}


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
@pytest.mark.parametrize(("name", "field"), [(name, x) for name in EDITS for x in EDITS[name]])
def test_a_value_out_of_range_or_at_odds_with_others_is_named(name, field, saved_as, tmp_path):
    place = [int(key) if key.isdigit() else key for key in field.split(".")]
    for value in EDITS[name][field]:
        assert refusal(edited(saved_as(name), place, value), tmp_path / "model.json") == field


def test_every_result_in_an_ablation_is_checked(tmp_path):
    saved = json.loads(Path(__file__).with_name("ablation_format_1.json").read_text())
    for place in places_in(saved):
        if place[0] != "settings" or place[1:] in [(), ("metric",), ("folds",), ("losses",)]:
            field = refusal(edited(saved, place, [[0]]), tmp_path / "a.json", geo.Ablation.load)
            assert ".".join(map(str, place)).startswith(field)
