"""Paths and cross-validation, against plain loops and scikit-learn's metrics."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as reference
from sklearn.model_selection import GroupKFold, PredefinedSplit
from support import log_objective, simulate, three_classes, violation

import geolr_jax as geo
from geolr_jax.fitting import chunks
from geolr_jax.inference import metrics

GRID = np.geomspace(1, 1e-3, 5)
IDS = np.arange(200) % 4


@pytest.mark.parametrize("classes", [2, 3])
def test_metrics_with_weights_and_ties(classes):
    rng = np.random.default_rng(0)
    scores, y = rng.integers(-3, 4, (90, classes)), rng.integers(classes, size=90)
    weight = rng.random(90)
    if classes == 2:
        scores[:, 0] = 0
    p = scipy.special.softmax(scores, axis=1)
    given = 1.0 * scores[None] if classes > 2 else 1.0 * scores[None, :, 1]
    held_out = metrics.Predictions(geo.losses.log, given, y, weight)
    by_class = [
        reference.roc_auc_score(y == k, p[:, k].round(12), sample_weight=weight)
        for k in range(classes)
    ]
    expected = {
        "accuracy": reference.accuracy_score(y, p.argmax(1), sample_weight=weight),
        "balanced_accuracy": reference.balanced_accuracy_score(
            y, p.argmax(1), sample_weight=weight
        ),
        "auc": np.mean(by_class),
        "log_loss": reference.log_loss(y, p, sample_weight=weight),
        "brier": reference.brier_score_loss(y, p, sample_weight=weight),
    }
    for name, metric in metrics.METRICS.items():
        assert_allclose(metric.measure(held_out), expected[name], err_msg=name)


def test_angles():
    others = np.array([[5, 5], [-1, 0], [1, 1e-12], [0, 0]])
    assert_allclose(
        geo.geometry.angle(np.array([2.0, 0]), others), [45, 180, np.degrees(1e-12), np.nan]
    )


def test_a_path_keeps_the_order_of_its_grid(data):
    l1 = np.random.default_rng(0).permutation(np.geomspace(1, 1e-3, 10))
    path = geo.path(*data, l1=l1, l2=l1 / 2)
    assert_allclose(path.coef, [geo.fit(*data, l1=x, l2=x / 2).coef for x in l1], atol=1e-8)
    assert_array_equal(path.to_pandas()["l1"], l1)
    assert_array_equal(path.to_polars()["coef[x2]"], path.coef[:, 2])
    assert "nonzeros" in str(path)


def test_a_wide_path_is_optimal_in_any_order():
    rng = np.random.default_rng(0)
    X, l1 = rng.normal(size=(100, 600)), rng.permutation(np.geomspace(0.3, 0.02, 20))
    y = X[:, :3].sum(axis=1) > rng.logistic(size=100)
    for fit, strength in zip(geo.path(X, y, l1=l1), l1, strict=True):
        assert violation(fit.plane, X, y, l1=strength) < 1e-7


def test_where_automatic_grids_start(data):
    X, y = data
    lasso, ridge = geo.path(X, y), geo.path(X, y, l2="auto")
    assert lasso.l1[0] == pytest.approx(abs(X.T @ (y - y.mean())).max() / 200, rel=1e-6)
    assert ridge[0].decision_function(X).std() == pytest.approx(0.02, rel=0.1)
    for path in (lasso, ridge):
        assert path.objective[-1] == pytest.approx(geo.fit(X, y).objective, rel=1e-3)
    short = geo.path(X, y, grid_size=9, grid_depth=0.01)
    assert_allclose(short.l1, lasso.l1[0] * np.geomspace(1, 0.01, 9))


@pytest.mark.parametrize(
    ("loss", "options", "fewest"),
    [
        ("log", {"penalty_factor": [0, 2, 1, 0.5], "standardize": True}, 1),
        ("log", {"bounds": (None, 0), "class_weight": "balanced"}, 0),
        ("log", {"fit_intercept": False, "l2": 0.1}, 0),
        ("log", {"y": three_classes(200)}, 0),
        ("hinge", {}, 0),
        ("distance", {}, 1),
    ],
)
def test_no_weaker_l1_leaves_as_few_weights(data, loss, options, fewest):
    arguments = {"X": data[0], "y": data[1], "loss": loss} | options
    path = geo.path(**arguments, grid_size=9, grid_depth=0.97**8)
    assert path.nonzeros[0] == fewest < path.nonzeros[1]


@pytest.mark.parametrize("seed", range(4))
def test_a_hinge_under_l1_has_the_zeros_of_its_linear_programme(seed):
    """With unequal classes, rows on the kink hold a weight at 0 too, so it only tends to 0."""
    rng, n, d = np.random.default_rng(seed), 150, 5
    X = rng.normal(size=(n, d))
    y = X @ rng.normal(size=d) / 2 + rng.logistic(size=n) > 1.5
    A = (2.0 * y - 1)[:, None] * np.column_stack([X, -X, np.ones(n), -np.ones(n)])
    for fit in geo.fit_many(X, y, "hinge", l1=np.geomspace(0.3, 0.003, 25)):
        costs = np.r_[np.full(2 * d, fit.l1), 0, 0, np.full(n, 1 / n)]
        best = scipy.optimize.linprog(costs, -np.hstack([A, np.eye(n)]), -np.ones(n))
        assert fit.objective == pytest.approx(best.fun, rel=1e-9)
        assert_array_equal(fit.coef != 0, abs(best.x[:d] - best.x[d : 2 * d]) > 1e-9)


@pytest.mark.parametrize(
    "folds",
    [IDS, PredefinedSplit(IDS), list(PredefinedSplit(IDS).split())],
    ids=["ids", "splitter", "splits"],
)
@pytest.mark.quick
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
    assert cv.losses[1, 2] == 1 - np.mean(cv.fits[1, 2].predict(X[IDS == 1]) == y[IDS == 1])


def test_a_fold_that_trains_on_one_class_is_flagged(data):
    with pytest.warns(geo.FitWarning, match="one_class"):
        cv = geo.cross_validate(data[0], np.arange(200) == 2, l2=GRID, folds=IDS)
    assert_array_equal(np.isnan(cv.losses).all(1), [False, False, True, False])
    assert np.isfinite(cv.mean).all()
    assert cv.flags.tolist() == ["one_class", "one_class", "untrained", "one_class"]
    assert "Folds 2 lack a class to train on" in str(cv)
    assert_array_equal(cv.out_of_fold.prediction == None, IDS == 2)  # noqa: E711


def test_repeated_folds_are_stratified_and_seeded(data):
    cv, again, other = (geo.cross_validate(*data, folds=7, repeats=3, seed=s) for s in (0, 0, 1))
    for start in (0, 7, 14):
        tests = [fold.test for fold in cv.folds[start : start + 7]]
        assert_array_equal(np.sort(np.concatenate(tests)), np.arange(200))
        assert np.ptp([np.bincount(data[1][test]) for test in tests], axis=0).max() <= 1
    assert_array_equal(cv.losses, again.losses)
    assert len({*cv.losses.ravel(), *other.losses.ravel()}) == 42
    assert_allclose(cv.standard_error, cv.losses.std(ddof=1) / np.sqrt(7))
    assert cv.out_of_fold.score.shape == (3, 200)


@pytest.mark.parametrize("folds", [4, GroupKFold(4)])
def test_groups_stay_whole(data, folds):
    groups = np.sqrt(np.arange(200) * 4).astype(int).astype(str)
    cv = geo.cross_validate(*data, l2=GRID, folds=folds, groups=groups)
    assert sum(np.unique(groups[fold.test]).size for fold in cv.folds) == np.unique(groups).size
    assert all(40 <= fold.test.size <= 60 for fold in cv.folds)


def test_out_of_fold_predictions_of_sparse_rows_and_three_classes(data):
    X, y = data[0], np.array(["a", "b", "c"])[three_classes(200)]
    cv = geo.cross_validate(scipy.sparse.csr_array(X), y, l2=GRID, folds=IDS, metric="brier")
    for setting, found in [(cv.best_index, cv.out_of_fold), (0, cv.predict_out_of_fold(X, 0))]:
        for fold in range(4):
            fit, test = geo.fit(X, y, l2=GRID[setting], sample_weight=fold != IDS), fold == IDS
            assert_allclose(found.probability[test], p := fit.predict_proba(X[test]), atol=1e-7)
            assert_array_equal(found.prediction[test], fit.predict(X[test]))
            assert_allclose(cv.losses[fold, setting], reference.brier_score_loss(y[test], p))
    assert cv.out_of_fold.to_pandas().shape == (200, 8)


def test_an_automatic_grid_takes_nothing_from_a_test_fold(data, monkeypatch):
    X, y = data
    options = {"l1": "auto", "l2": "auto", "standardize": True, "class_weight": "balanced"}
    before = geo.cross_validate(X, y, folds=IDS, **options)
    X[IDS == 1], y[IDS == 1] = 3 * X[IDS == 1] + 1, np.arange(50) < 5
    monkeypatch.setattr(chunks, "CHUNK_WORK", 1)  # Chunks of 16 fits cut through the folds.
    after = geo.cross_validate(X, y, folds=IDS, **options)
    assert_allclose(before.fits.l1[1], after.fits.l1[1])
    assert_allclose(before.fits.coef[1], after.fits.coef[1], atol=1e-8)
    assert_allclose(after.path.coef, geo.path(X, y, **options).coef, atol=1e-8)


@pytest.mark.parametrize(
    "grid", [{"l2": [0.1, 0.01, 0.001]}, {"l1": "auto", "grid_size": 3}], ids=["l2", "auto"]
)
def test_a_path_for_each_target_is_scored_on_its_own_labels(grid):
    X, y = simulate(260, 4)
    targets = np.stack([y, X[:, 2] + 20 * y > np.median(X[:, 2])])
    paths = geo.path(X[:200], targets[:, :200], **grid)
    losses = geo.held_out_loss(paths, X[200:], targets[:, 200:])
    assert losses.shape == paths.objective.shape == (2, 3)
    for target, path, own in zip(targets, paths, losses, strict=True):
        assert_allclose(path.coef, geo.path(X[:200], target[:200], **grid).coef, atol=1e-7)
        assert_allclose(own, [log_objective(fit.plane, X[200:], target[200:]) for fit in path])
    errors = geo.held_out_loss(paths, X, y, metric="accuracy")
    assert_allclose(errors, np.mean(paths.predict(X) != y, axis=-1))


def test_a_table_of_targets_is_matched_by_name(data):
    X, y = data
    targets = pd.DataFrame({"p": y, "q": y[::-1]})
    paths = geo.path(X, targets, l2=[0.1, 0.01])
    assert paths.to_dict()["target"].tolist() == list("ppqq")
    assert_array_equal(*(geo.held_out_loss(paths, X, targets[list(o)]) for o in ("pq", "qp")))
    with pytest.raises(ValueError, match="share their two labels"):
        geo.path(X, targets.assign(q=y + 1))
