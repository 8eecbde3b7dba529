"""Wherever a fold is refitted, it predicts as the fit of its training rows alone does."""

import dataclasses

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_score

import geolr_jax as geo
from geolr_jax.inputs.options import Options

pytestmark = pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")

N = 120
FOLDS = np.arange(N) % 3
TRAIN, FIRST = FOLDS != 0, FOLDS == 0


def table_and_labels(seed=0, gaps=False, rare=0):
    """The first fold's test rows differ from the others in all that an encoding learns."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(N, 2))
    table = pd.DataFrame(
        {
            "x": z[:, 0] + 3 * FIRST,
            "time": 1.8e9 + 1e3 * z[:, 1] + 1e5 * FIRST,
            "count": np.where(np.arange(N) == 3, 2.0, rng.integers(0, 2, N)),
            "site": np.r_[["a", "p", "q", "z", "p", "q"], rng.choice(["p", "q", "r"], N - 6)],
            "ward": np.r_[0, rng.integers(1, 3, N - 1)],
        }
    )
    if gaps:
        table.loc[rng.permutation(np.arange(6, N))[:20], ["x", "count", "site"]] = np.nan
    y = (z @ [1, -0.5] > rng.logistic(size=N)).astype(int)
    y[3 * np.arange(rare)] = 2 + np.arange(rare)
    return table, y


ROWS = np.arange(N)
CHOICES = {
    "l1": [0.0, 0.01],
    "l2": [0.1, 0.01],
    "fit_intercept": [True, False],
    "sample_weight": [None, 1 + ROWS % 4, 1.0 * (ROWS % 7 != 4)],
    "class_weight": [None, "balanced", {1: 3}],
    "positive": [None, 0],
    "offset": [None, np.sin(ROWS)],
    "penalty_factor": [None, {"x": 0, "site": 2}],
    "bounds": [None, {"site": (0.1, None)}],
    "categorical": [(), ["ward"]],
    "unseen": ["error", "reference"],
    "impute": [False, True],
    "degree": [1, 2],
    "interactions": [(), [("x", "site"), ("count", "count")]],
    "standardize": [True],
    "tol": [1e-10, 1e-13],
    "seed": [0, 1],
}
ELSEWHERE = {  # Each has a test below, or says only how and where an optimum is reached.
    *("firth", "dtype", "mesh", "device", "solver", "init", "max_steps"),
    *("penalty", "row_data"),  # In test_any_loss.py.
}


def assert_as_alone(fold, table, y, loss="log", train=TRAIN, **options):
    own = {k: v[train] if isinstance(v, np.ndarray) else v for k, v in options.items()}
    alone = geo.fit(table[train], y[train], loss, **own)
    how = {"offset": options.get("offset"), "unseen": "reference"}
    seen = np.isin(fold.classes, alone.classes)
    if alone.loss.probability is None:
        return assert_array_equal(fold.predict(table, **how), alone.predict(table, **how))
    expected = alone.predict_proba(table, **how)
    assert_allclose(fold.predict_proba(table, **how)[:, seen], expected, atol=1e-5)


def test_every_option_is_covered():
    assert {*CHOICES, *ELSEWHERE} == {field.name for field in dataclasses.fields(Options)}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.fixed_dictionaries({name: st.sampled_from(values) for name, values in CHOICES.items()}),
    st.integers(0, 99),
    st.integers(0, 2),
)
def test_a_fold_is_the_fit_of_its_training_rows(options, seed, rare):
    two_classes = options["positive"] is not None or options["offset"] is not None
    table, y = table_and_labels(seed, options["impute"], 0 if two_classes else rare)
    if not options["fit_intercept"]:  # Then nothing is centred, and a timestamp has no digits left.
        table["time"] = (table["time"] - 1.8e9) / 1e5
    cv = geo.cross_validate(table, y, folds=FOLDS, **options)
    assert cv.fits.coef.shape == (3, 1, *cv.best.coef.shape)
    how = {"offset": options["offset"], "unseen": "reference"}
    for fold, (test, _) in enumerate(cv.folds):
        assert_as_alone(cv.fits[fold, 0], table, y, train=fold != FOLDS, **options)
        scores = cv.fits.decision_function(table, **how)[fold, 0, test]
        assert_allclose(cv.out_of_fold.score[test], scores, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("log", {"firth": True, "class_weight": "balanced"}),
        ("log", {}),
        ("log", {"l2": 0.1, "dtype": "float32", "device": "cpu:1"}),
        ("probit", {"l2": 0.1, "bounds": {"x": (1, None)}}),
        ("distance", {}),
    ],
)
def test_other_losses_and_penalties(loss, options):
    table, y = table_and_labels(gaps=True, rare=int(loss != "distance"))
    options = options | {"impute": True, "standardize": True}
    table = table.drop(columns="time")
    cv = geo.cross_validate(table, y, loss, folds=FOLDS, **options)
    assert_as_alone(cv.fits[0, 0], table, y, loss, **options)


LEARNT = {"impute": True, "degree": 2, "standardize": True}


def test_held_out_scores_are_those_of_each_folds_own_predictions(tmp_path):
    table, y = table_and_labels(gaps=True)
    cv = geo.cross_validate(table, y, l2=[1, 0.1], folds=FOLDS, **LEARNT)
    chances = cv.fits.predict_proba(table)
    expected = [[log_loss(y[f == FOLDS], p[f == FOLDS]) for p in chances[f]] for f in range(3)]
    assert_allclose(cv.losses[1:], expected[1:])  # The first is past scikit-learn's clipping.
    assert_allclose(geo.held_out_loss(cv.fits, table[FIRST], y[FIRST])[0], cv.losses[0])
    assert_allclose(cv.predict_out_of_fold(table, cv.best_index).score, cv.out_of_fold.score)

    geo.save(fold := cv.fits[0, 1], tmp_path / "fold.json")
    loaded = geo.load(tmp_path / "fold.json")
    assert_array_equal(loaded.predict_proba(table), fold.predict_proba(table))


def test_a_streamed_file(tmp_path):
    table, y = table_and_labels(gaps=True)
    table.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    read = geo.read(tmp_path / "rows.csv", "y", missing="keep", stream=True)
    options = {"l2": 0.1, "folds": FOLDS, "impute": True, "standardize": True}
    streamed, held = (geo.cross_validate(X, y, **options) for X in (read.X, table))
    assert_allclose(streamed.losses, held.losses, rtol=1e-7)


def test_a_threshold_and_a_calibration_refit_as_cross_validation_does():
    table, y = table_and_labels(gaps=True)
    cv = geo.cross_validate(table, y, l2=0.1, folds=FOLDS, **LEARNT)
    wider = table.assign(other="ignored")
    ours = geo.choose_threshold(cv.best, wider, y, cost_fn=2, folds=FOLDS)
    assert ours.cutoff == pytest.approx(geo.choose_threshold(cv, table, y, cost_fn=2).cutoff)
    calibrated = geo.calibrate(cv.best, table, y, folds=FOLDS)
    assert_allclose(calibrated.coef, geo.calibrate(cv, table, y).coef, rtol=1e-6)


def test_an_ablation_learns_nothing_from_its_test_rows():
    table, y = table_and_labels(gaps=True, rare=1)
    design = {"penalties": ["l2"], "corruptions": ["imbalance"], "folds": FOLDS}
    result = geo.ablate(table, y, ["log"], **design, **LEARNT)
    fit = result.fits["log", "l2", "none", 0.0]
    assert_as_alone(fit, table, y, l2=fit.l2, **LEARNT)
    assert np.isfinite([trial["log_loss"] for trial in result.trials]).all()


def test_training_learns_nothing_from_its_validation_rows():
    x = np.r_[np.arange(100.0), [np.nan] * 20]
    y = ROWS % 2
    options = {"validation": 0.5, "max_steps": 2, "optimizer": optax.sgd(0.1), "impute": True}
    fill = geo.train(x[:, None], y, **options).encoding.fills[0]
    # A row that is held out may change to anything, and about half of them are.
    moved = [np.where(row == ROWS, -1e3, x)[:, None] for row in range(80, 100)]
    same = [geo.train(X, y, **options).encoding.fills[0] == fill for X in moved]
    assert 0 < sum(same) < 20


def test_a_rare_class_costs_no_fold():
    table, y = table_and_labels(rare=2)
    X = table[["x", "count"]]
    cv = geo.cross_validate(X, y, l2=0.1, folds=FOLDS)
    assert cv.flags.tolist() == ["missing_class", "", ""]
    common = FIRST & (y < 2)
    alone = geo.fit(X[TRAIN], y[TRAIN], l2=0.1)
    assert cv.losses[0, 0] == pytest.approx(log_loss(y[common], alone.predict_proba(X[common])))
    assert np.isfinite(geo.evaluate(cv, X, y).log_loss)
    errors = geo.cross_validate(X, y, l2=0.1, folds=FOLDS, metric="accuracy").losses
    assert errors[0, 0] == pytest.approx(np.mean(alone.predict(X[FIRST]) != y[FIRST]))

    model = geo.GeoClassifier(class_weight={2: 5, 1: 2})
    scores = cross_val_score(model, X, y, cv=PredefinedSplit(FOLDS), error_score="raise")
    weighted = geo.fit(X[TRAIN], y[TRAIN], l2=1e-4, class_weight={1: 2})
    assert scores[0] == np.mean(weighted.predict(X[FIRST]) == y[FIRST])
