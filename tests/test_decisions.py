"""Metrics against scikit-learn, thresholds against a search, and calibration."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.calibration import calibration_curve
from support import simulate, three_classes

import geolr_jax as geo

pytestmark = pytest.mark.quick

X, Y = simulate(200, 4)
Y3, FOLDS = three_classes(200), np.arange(200) % 4
WEIGHT = np.random.default_rng(0).poisson(2, 200) / 3


@pytest.mark.parametrize("y", [Y, Y3])
def test_metrics_with_weights_and_ties(y):
    rows = (X / X.std(0)).round()
    fit, how = geo.fit(rows, y, l2=0.1), {"sample_weight": WEIGHT}
    found, called, p = geo.evaluate(fit, rows, y, **how), fit.predict(rows), fit.predict_proba(rows)
    ranks, each = (p[:, 1], y) if y is Y else (p, np.eye(3)[y])
    average = "binary" if y is Y else "macro"
    assert_allclose(found.confusion, metrics.confusion_matrix(y, called, **how))
    expected = {
        "accuracy": metrics.accuracy_score(y, called, **how),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, called, **how),
        "precision": metrics.precision_score(y, called, average=average, **how),
        "recall": metrics.recall_score(y, called, average=average, **how),
        "f1": metrics.f1_score(y, called, average=average, **how),
        "auc": metrics.roc_auc_score(each, ranks, **how),
        "average_precision": metrics.average_precision_score(each, ranks, **how),
        "log_loss": metrics.log_loss(y, p, **how),
        "brier": metrics.brier_score_loss(y, ranks, **how),
    }
    assert found.to_pandas()[list(expected)].iloc[0].to_dict() == pytest.approx(expected)
    curve = found.curve(1)
    roc = metrics.roc_curve(y == 1, p[:, 1], drop_intermediate=False, **how)
    assert_allclose([curve.false_positive_rate, curve.recall, curve.threshold], roc)
    assert_allclose(
        curve.precision[:0:-1], metrics.precision_recall_curve(y == 1, p[:, 1], **how)[0][:-1]
    )


def test_calibration_in_bins_and_with_repeats():
    fit, counts = geo.fit(X, Y), np.round(3 * WEIGHT).astype(int)
    predicted, observed, _ = geo.evaluate(fit, X, Y).calibration()
    assert_allclose(
        [observed, predicted],
        calibration_curve(Y, fit.predict_proba(X)[:, 1], n_bins=10, strategy="quantile"),
    )
    repeated = geo.evaluate(fit, X.repeat(counts, 0), Y.repeat(counts))
    assert_allclose(
        geo.evaluate(fit, X, Y, sample_weight=counts).calibration(), repeated.calibration()
    )


def test_what_is_not_defined_is_nan():
    found = geo.evaluate(geo.fit(X, Y, "squared").with_threshold(99), X[Y == 0], Y[Y == 0])
    assert found.accuracy == 1
    assert np.isnan([found.precision, found.recall, found.auc, found.log_loss, found.brier]).all()
    assert "called 1" in str(found)


@pytest.mark.parametrize("loss", ["log", "probit", "exponential"])
def test_a_threshold_is_kept_and_used(loss):
    fit = pickle.loads(pickle.dumps(geo.fit(X, Y, loss).with_threshold(0.2)))
    assert_array_equal(fit.predict(X), fit.predict_proba(X)[:, 1] > 0.2)
    assert (fit.threshold, geo.fit(X, Y, loss).threshold) == (0.2, 0.5)
    assert geo.evaluate(fit, X, Y).accuracy == np.mean(fit.predict(X) == Y)


@pytest.mark.parametrize(
    "options", [{"l2": 0.1, "standardize": True, "degree": 2}, {"loss": "squared", "positive": 0}]
)
def test_a_threshold_is_the_best_on_out_of_fold_scores(options):
    fit, scores = geo.fit(X, Y, sample_weight=WEIGHT, **options), np.empty(200)
    for fold in range(4):
        others = geo.fit(X, Y, sample_weight=WEIGHT * (fold != FOLDS), **options)
        scores[fold == FOLDS] = others.decision_function(X[fold == FOLDS])
    positive = fit.classes[1] == Y

    def outcomes(cutoff):
        called = scores > cutoff
        fp, fn, tp = (
            WEIGHT @ rows for rows in (called & ~positive, ~called & positive, called & positive)
        )
        return {"cost": fp + 4 * fn, "precision": tp / max(tp + fp, 1e-9), "recall": tp / (tp + fn)}

    def chosen(**aim):
        return outcomes(
            geo.choose_threshold(fit, X, Y, folds=FOLDS, sample_weight=WEIGHT, **aim).cutoff
        )

    every = list(map(outcomes, [-np.inf, *scores]))
    assert chosen(cost_fn=4)["cost"] == pytest.approx(min(each["cost"] for each in every))
    for wanted, other in (("precision", "recall"), ("recall", "precision")):
        found = chosen(**{wanted: 0.9})
        assert found[wanted] >= 0.9
        assert found[other] == max(each[other] for each in every if each[wanted] >= 0.9)


def test_a_cross_validation_gives_its_own_predictions():
    cv = geo.cross_validate(X, Y, l2=[1, 1e-3], repeats=2)
    assert geo.evaluate(cv, X, Y).accuracy == pytest.approx(np.mean(cv.out_of_fold.prediction == Y))
    chosen = geo.choose_threshold(cv, X, Y, recall=1)
    assert_array_equal(chosen.coef, cv.best.coef)
    assert chosen.threshold < cv.out_of_fold.probability[:, Y == 1, 1].min()


def test_calibration_recovers_the_true_probabilities():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40_000, 2))
    truth = rows @ [2, -1] - 1
    y = np.where(truth > rng.logistic(size=truth.size), "yes", "no")
    fit = geo.fit(rows[:5000], y[:5000], "distance")
    with pytest.raises(ValueError, match=r"geo\.calibrate"):
        fit.predict_proba(rows)
    calibrated = geo.calibrate(fit, rows[5000:], y[5000:])
    p = calibrated.predict_proba(rows)[:, 1]
    assert np.abs(p - expit(truth)).mean() < 0.01
    assert np.corrcoef(logit(p), fit.decision_function(rows))[0, 1] == pytest.approx(1)
    assert_array_equal(calibrated.predict(rows) == "yes", p > 0.5)
    strict = fit.with_threshold(1.0)
    assert_array_equal(
        geo.calibrate(strict, rows[5000:], y[5000:]).predict(rows), strict.predict(rows)
    )


def test_a_far_row_on_the_right_side_does_not_flatten_a_calibration():
    fit, rows = geo.fit(X[:100], Y[:100]), X[100:].copy()
    plain, far = (
        geo.calibrate(fit, rows, Y[100:]),
        np.argmax(fit.predict_proba(rows)[:, 1] * Y[100:]),
    )
    rows[far] += 100 * (rows[far] - rows.mean(0))
    assert_allclose(geo.calibrate(fit, rows, Y[100:]).coef, plain.coef, 0.05)


def test_calibration_of_several_classes_out_of_fold():
    calibrated = geo.calibrate(geo.fit(X, Y3, "squared"), X, Y3, folds=FOLDS)
    assert_allclose(calibrated.predict_proba(X).mean(0), np.bincount(Y3) / 200, atol=0.01)
    assert geo.evaluate(calibrated, X, Y3).log_loss < geo.fit(X, Y3).objective + 0.02


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: geo.calibrate(fit, X, Y), "has seen these rows"),
        (lambda fit: geo.choose_threshold(fit, X, Y, recall=0.9, folds=None), "has seen"),
        (lambda fit: geo.choose_threshold(fit, X, Y), "one aim"),
        (lambda fit: geo.choose_threshold(fit, X, Y, recall=90), "at most 1"),
        (lambda fit: geo.choose_threshold(fit, X, Y, cost_fp=-1), "not be negative"),
        (lambda fit: geo.choose_threshold(fit, X, 1 - Y, precision=1, folds=None), "the most is"),
        (lambda fit: geo.choose_threshold(geo.fit(X, Y3), X, Y3, recall=0.9), "two classes"),
        (lambda fit: geo.calibrate(fit, X[Y == 1], Y[Y == 1]), "class"),
        (lambda fit: geo.infer(geo.calibrate(fit, X[:50], Y[:50]), X, Y), "original"),
        (lambda fit: geo.choose_threshold(fit, X[1:], Y[1:], recall=0.9), "folds=None"),
        (lambda fit: geo.calibrate(fit, X[1:], Y[1:], groups=Y[1:]), "need a fit, and folds"),
        (lambda fit: geo.evaluate(geo.cross_validate(X, Y), X[::-1], Y[::-1]), "in their order"),
        (lambda fit: geo.evaluate(geo.fit(X, Y, offset=WEIGHT), X, Y), "had an offset"),
        (lambda fit: fit.with_threshold(1.5), "between 0 and 1"),
        (lambda fit: geo.evaluate(fit, X, Y + 1), "labels must be"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(geo.fit(X, Y))


@pytest.mark.parametrize("repeats", [1, 2])
def test_an_aim_is_scored_on_rows_that_did_not_choose_the_threshold(data, repeats):
    X, y = data
    cv = geo.cross_validate(X, y, repeats=repeats)
    scores, caught = np.atleast_2d(cv.out_of_fold.score), 0
    for index, fold in enumerate(cv.folds):
        others = np.delete(scores, fold.test, axis=1)
        positives = np.sort(others[:, np.delete(y, fold.test) == 1], axis=None)
        cutoff = (positives[0] + others[others < positives[0]].max()) / 2
        caught += np.sum(scores[index // 5, fold.test][y[fold.test] == 1] > cutoff)
    found = geo.evaluate(cv, X, y, threshold={"recall": 1})
    assert found.confusion[1, 1] == caught < repeats * y.sum()
