"""Cross-validation and ablations, against plain loops and scikit-learn's metrics."""

from contextlib import nullcontext

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as reference
from sklearn.model_selection import PredefinedSplit
from support import log_objective, simulate

import geolr_jax as geo
from geolr_jax.fitting.batch import Data
from geolr_jax.fitting.options import Options
from geolr_jax.inference import metrics
from geolr_jax.studies import tuning
from geolr_jax.studies.folds import as_folds
from geolr_jax.studies.nested import nest

GRID = np.geomspace(1, 1e-3, 5)
IDS = np.arange(200) % 4


def test_metrics_with_weights_and_ties():
    rng = np.random.default_rng(0)
    scores, signs, weight = rng.integers(-3, 4, (2, 90)), rng.choice([-1, 1], 90), rng.random(90)
    for ours, theirs, inputs in [
        (metrics.auc, reference.roc_auc_score, scores),
        (metrics.accuracy, reference.accuracy_score, scores > 0),
        (metrics.balanced_accuracy, reference.balanced_accuracy_score, scores > 0),
    ]:
        expected = [theirs(signs > 0, row, sample_weight=weight) for row in inputs]
        assert_allclose(ours(scores, signs, weight), expected)
    others = np.array([[5, 5], [-1, 0], [1, 1e-12], [0, 0]])
    assert_allclose(metrics.angle(np.array([2.0, 0]), others), [45, 180, np.degrees(1e-12), np.nan])


@pytest.mark.parametrize(
    "folds",
    [IDS, PredefinedSplit(IDS), list(PredefinedSplit(IDS).split())],
    ids=["ids", "splitter", "splits"],
)
def test_cross_validation_equals_a_loop(data, folds):
    (X, y), weight = data, 1.0 + np.arange(200) % 3
    cv = geo.cross_validate(X, y, l2=GRID, folds=folds, sample_weight=weight, standardize=True)
    assert cv.fits.coef.shape == (4, 5, 4)
    for fold, step in np.ndindex(4, 5):
        train, test = fold != IDS, fold == IDS
        fit = geo.fit(
            X[train], y[train], l2=GRID[step], sample_weight=weight[train], standardize=True
        )
        assert_allclose(cv.fits[fold, step].coef, fit.coef, rtol=1e-7)
        loss = log_objective(fit.plane, X[test], y[test], weight=weight[test])
        assert cv.losses[fold, step] == pytest.approx(loss, rel=1e-8)

    mean, error = cv.losses.mean(0), cv.losses.std(0, ddof=1) / 2
    assert cv.best.l2 == GRID[mean.argmin()]
    assert cv.one_se.l2 == GRID[mean <= mean.min() + error[mean.argmin()]].max()
    refit = geo.fit(X, y, l2=cv.best.l2, sample_weight=weight, standardize=True)
    assert_allclose(cv.best.coef, refit.coef, rtol=1e-7)


@pytest.mark.parametrize("l2", [0, 1e-8])
def test_the_shared_hessian_carries_nothing_from_a_test_fold(l2):
    """Fold 0 holds all rows of the reference level, so training on the others leaves it open."""
    X, y = simulate(12_000, 45, raw=False)
    level = np.arange(y.size) % 10
    X, test = np.c_[X, np.eye(10)[level, 1:]], level % 5 == 0
    scores = []
    for share in (0.05, 0.95):
        y[test] = np.random.default_rng(0).random(test.sum()) < share
        with nullcontext() if l2 else pytest.warns(geo.FitWarning, match="collinear"):
            cv = geo.cross_validate(X, y, folds=level % 5, l2=l2)
        scores.append(cv.fits[0, 0].decision_function(X[test]))
    assert_allclose(*scores, atol=1e-6)


def test_a_loss_without_probabilities_is_scored_by_its_errors(data):
    X, y = data
    cv = geo.cross_validate(X, y, "distance", l1=GRID, folds=IDS)
    assert cv.metric == "error rate"
    assert cv.losses[1, 2] == np.mean(cv.fits[1, 2].predict(X[IDS == 1]) != y[IDS == 1])


def test_folds_are_stratified_and_seeded(data):
    rows = Data.of(*data, Options())
    test, again, other = (as_folds(7, rows, np.random.default_rng(s)).test for s in (0, 0, 1))
    assert_array_equal(test.sum(0), 1)
    assert all(np.ptp(test[:, data[1] == label].sum(1)) <= 1 for label in (0, 1))
    assert np.array_equal(test, again)
    assert not np.array_equal(test, other)


def test_a_fold_that_trains_on_one_class_is_flagged(data):
    with pytest.warns(geo.FitWarning, match="one_class"):
        cv = geo.cross_validate(data[0], np.arange(200) == 2, l2=GRID, folds=IDS)
    assert_array_equal(np.isnan(cv.losses).all(1), [False, False, True, False])
    assert np.isfinite(cv.mean).all()


def test_outliers_join_training_rows_only(data):
    X, y = data
    rows, rng = Data.of(X, y, Options()), np.random.default_rng(0)
    nested = nest(rows, as_folds(IDS, rows, rng), 0.1, 10, rng)
    for fold in range(4):
        clean, dirty = nested.data.weight[nested.samples[:, fold, 0]]
        assert_array_equal(np.flatnonzero(clean), np.flatnonzero(fold != IDS))
        assert_array_equal(dirty[:200], clean[:200])
        assert dirty[200:].sum() == 15
        mean = X[fold != IDS].mean(0)
        for row in 200 + np.flatnonzero(dirty[200:]):
            origin = mean + (nested.data.features.values[row] - mean) / 10
            (source,) = np.flatnonzero(np.isclose(X, origin).all(1))
            assert IDS[source] != fold
            assert nested.data.signs[row] == 1 - 2 * y[source]
    assert not np.any(nested.data.weight & nested.scored_on)
    assert_array_equal(nested.data.ruler[nested.samples[1]], nested.samples[0])


def test_an_ablation_reports_what_a_loop_finds(data):
    X, y = data
    result = geo.ablate(X, y, ["log"], penalties=["none"], folds=IDS)
    scores = []
    for fold in range(4):
        fit, test = geo.fit(X[fold != IDS], y[fold != IDS]), fold == IDS
        truth, predicted = y[test], fit.predict(X[test])
        scores.append(
            [
                reference.accuracy_score(truth, predicted),
                reference.balanced_accuracy_score(truth, predicted),
                reference.roc_auc_score(truth, fit.decision_function(X[test])),
            ]
        )
    clean, dirty = result.rows
    names = ["accuracy", "balanced_accuracy", "auc"]
    assert_allclose([clean[name] for name in names], np.mean(scores, 0))
    assert_allclose([clean[f"{name}_se"] for name in names], np.std(scores, 0, ddof=1) / 2)
    assert clean["angle"] is None
    assert dirty["angle"] > 0
    assert result.to_pandas().shape[0] == 2


def test_nothing_chosen_for_a_fold_depends_on_its_test_rows(data, monkeypatch):
    X, y = data
    trials, seen = tuning.Tuner.trials, []

    def spy(*arguments):
        for setting, outcome in trials(*arguments):
            seen.append(outcome.fits[:, 1].coef)
            yield setting, outcome

    monkeypatch.setattr(tuning.Tuner, "trials", spy)
    geo.ablate(X, y, folds=IDS, standardize=True)
    X[IDS == 1] = 3 * X[IDS == 1][::-1] + 1
    geo.ablate(X, y, folds=IDS, standardize=True)
    assert len(seen) == 14
    assert_allclose(seen[:7], seen[7:], atol=1e-7)


def test_bounded_influence_survives_outliers():
    X, y = simulate(600, 4, raw=False)
    mine = geo.MarginLoss(lambda m: jax.nn.sigmoid(-m) ** 2, name=r"$\mine$ [red]")
    result = geo.ablate(X, y, ["squashed", "log", mine], penalties=["none"], outlier_distance=50)
    squashed, log, own = result.rows[1::2]
    assert squashed["angle"] < 15 < log["angle"]
    assert min(squashed["auc"], own["auc"]) > log["auc"] + 0.1
    assert mine.name in str(result)

    figure = geo.plots.ablation(result)
    figure.draw_without_rendering()
    assert figure.axes[0].get_yticklabels()[2].get_text() == mine.name
    drawn = [bars.lines[0].get_xdata()[0] for bars in figure.axes[2].containers]
    assert drawn == [row["auc"] for row in result.rows]


def test_without_outliers_and_with_unnamed_losses(data):
    twins = [geo.MarginLoss(lambda m: (1 - m) ** 2, convex=True)] * 2
    result = geo.ablate(*data, twins, penalties=["l2"], outliers=0)
    assert [(row["loss"], row["training"]) for row in result.rows] == [
        ("lambda", "clean"),
        ("lambda (2)", "clean"),
    ]
    assert len(geo.plots.ablation(result).axes) == 3
