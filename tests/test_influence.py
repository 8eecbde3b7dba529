"""Influence and leave-one-out, against refits without each row."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from support import OUTLIER_X, OUTLIER_Y, log_objective, simulate, three_classes

import geolr_jax as geo
from geolr_jax.fitting import deletions

X, Y = simulate(200, 4)
WEIGHT = 1.0 + np.arange(200) % 3


def refits(X, y, loss="log", sample_weight=1.0, **options):
    return geo.fit_many(X, y, loss, sample_weight=sample_weight * (1 - np.eye(len(y))), **options)


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("loss", ["distance", "log"])
def test_the_outlier_is_found(loss):
    fit = geo.fit(OUTLIER_X, OUTLIER_Y, loss, fit_intercept=False)
    without = geo.fit(OUTLIER_X[:10], OUTLIER_Y[:10], loss, fit_intercept=False, l1=1e-6)
    influence = geo.influence(fit, OUTLIER_X, OUTLIER_Y)
    assert influence.ranking[0] == 10
    assert influence.turn[10] == pytest.approx(geo.geometry.angle(fit.coef, without.coef), rel=0.1)
    assert str(influence).splitlines()[3].startswith("10 ")


@pytest.mark.parametrize(
    ("loss", "options", "within"),
    [
        ("squared", {"sample_weight": WEIGHT}, 1e-8),
        ("distance", {"l1": 0.1, "sample_weight": WEIGHT}, 1e-8),
        ("log", {"l1": 0.15, "l2": 0.01, "sample_weight": WEIGHT}, 0.05),
        ("log", {"bounds": (0, 3), "penalty_factor": [0, 1, 1, 1], "l2": 0.1}, 0.05),
        ("log", {"class_weight": {1: 3}, "offset": np.sin(np.arange(200))}, 0.05),
        ("log", {"y": three_classes(200)}, 0.05),
        ("squared", {"y": three_classes(200)}, 1e-8),
        ("squashed", {"X": simulate(200, 4, raw=False)[0]}, 0.1),
    ],
)
def test_changes_are_those_of_refits(loss, options, within, monkeypatch):
    monkeypatch.setattr(deletions, "WINDOW_CELLS", 450)  # Windows that do not divide the rows.
    arguments = {"X": X, "y": Y, "loss": loss} | options
    by_row = {
        name: arguments[name] for name in ("X", "y", "sample_weight", "offset") if name in arguments
    }
    fit, exact = geo.fit(**arguments), refits(**arguments)
    influence = geo.influence(fit, **by_row)
    assert error(influence.change.w, exact.coef - fit.coef) < within
    assert error(influence.change.b, exact.intercept - fit.intercept) < within
    own = np.arange(200)
    scores = [
        each.predict_proba if loss == "log" else each.decision_function for each in (fit, exact)
    ]
    before, after = (score(by_row["X"], offset=options.get("offset")) for score in scores)
    found = influence.out_of_fold.probability if loss == "log" else influence.out_of_fold.score
    assert error(found - before, after[own, own] - before) < within


def test_a_hinge_is_felt_from_near_its_kink():
    influence = geo.influence(geo.fit(X, Y, "hinge", l2=0.01), X, Y)
    exact = np.diagonal(refits(X, Y, "hinge", l2=0.01).predict(X)) != Y
    assert influence.leave_one_out == pytest.approx(exact.mean(), abs=0.02)


@pytest.mark.parametrize("penalty", [{"l2": 0.5}, {"l1": 0.25}])
def test_wide_sparse_rows(penalty):
    rng = np.random.default_rng(0)
    wide, y = rng.normal(size=(40, 2100)) * (rng.random((40, 2100)) < 0.3), np.arange(40) % 2
    wide[:, :2] += 2 * y[:, None]
    held = scipy.sparse.csr_array(wide)
    fit = geo.fit(held, y, "squared", **penalty)
    influence = geo.influence(fit, held, y)
    free, signs = np.flatnonzero(fit.coef), 2.0 * y - 1
    for row in (0, 39):  # Least squares on the weights that are not 0.
        Z, s = (np.delete(part, row, axis=0) for part in (wide[:, free], signs))
        Z -= Z.mean(axis=0)
        gram = 2 * Z.T @ Z / 39 + fit.l2 * np.eye(free.size)
        w = np.linalg.solve(gram, 2 * Z.T @ s / 39 - fit.l1 * np.sign(fit.coef[free]))
        assert error(influence.change.w[row, free], w - fit.coef[free]) < 0.03
    assert not influence.change.w[:, fit.coef == 0].any()


@pytest.mark.filterwarnings("ignore:Constant columns")
@pytest.mark.parametrize(("loss", "l1"), [("log", 1e-3), ("squared", 0)])
def test_a_row_that_alone_holds_a_weight(loss, l1):
    rare = np.c_[X[:, :3], np.arange(200) == 0]
    fit, without = (
        geo.fit(rare, Y, loss, l1=l1, sample_weight=np.arange(200) >= k) for k in (0, 1)
    )
    influence = geo.influence(fit, rare, Y)
    assert influence.leverage[0] == pytest.approx(1)
    assert_allclose(influence.change.w[0], without.coef - fit.coef, atol=1e-3)
    assert_allclose(influence.out_of_fold.score[0], without.decision_function(rare[:1]), atol=1e-3)


def test_other_rows_are_refused():
    fit = geo.fit(X, Y, l2=0.01)
    for rows in [
        {"X": X[1:], "y": Y[1:]},
        {"y": 1 - Y},
        {"X": X[:, ::-1]},
        {"sample_weight": WEIGHT},
    ]:
        with pytest.raises(ValueError, match="not the optimum for these rows"):
            geo.influence(fit, **{"X": X, "y": Y} | rows)
    with pytest.raises(ValueError, match="not the optimum for these rows"):
        geo.influence(geo.fit(X, Y, "distance"), X + 1, Y)
    assert_allclose(geo.influence(fit, X[::-1], Y[::-1]).turn[::-1], geo.influence(fit, X, Y).turn)
    with pytest.warns(geo.FitWarning):
        separated = geo.fit(X, X[:, 0] > 1)
    with pytest.raises(ValueError, match="complete separation"):
        geo.influence(separated, X, X[:, 0] > 1)


@pytest.mark.quick
def test_a_grid_is_scored_as_by_a_fold_for_each_row():
    options = {"l2": np.geomspace(10, 1e-3, 9), "sample_weight": WEIGHT * (np.arange(200) > 0)}
    loo = geo.leave_one_out(X, Y, **options)
    with pytest.warns(geo.FitWarning, match="Folds 0 have no row to test on"):
        cv = geo.cross_validate(X, Y, folds=np.arange(200), **options)
    trained = [log_objective(fit.plane, X[1:], Y[1:], weight=WEIGHT[1:]) for fit in loo.path]
    assert error(loo.mean - trained, np.average(cv.losses[1:], 0, WEIGHT[1:]) - trained) < 0.05
    spread = (cv.losses[1:].T - loo.mean[:, None]) * WEIGHT[1:] / WEIGHT[1:].mean()
    assert error(loo.standard_error, scipy.stats.sem(spread, axis=1)) < 0.05
    exact = cv.predict_out_of_fold(X, loo.best_index)
    before = loo.best.decision_function(X)
    assert error((loo.out_of_fold.score - before)[1:], (exact.score - before)[1:]) < 0.05
    assert_array_equal(loo.to_pandas()["mean"], loo.mean)


@pytest.mark.parametrize("options", [{}, {"l1": 0.02, "standardize": True}])
def test_leave_one_out_on_saheart(shared, options):
    table = pd.read_csv(shared / "data/saheart.csv")
    y = table.pop("chd").to_numpy()
    own = np.arange(y.size)
    exact = -refits(table, y, **options).predict_log_proba(table)[own, own, y].mean()
    fit = geo.fit(table, y, **options)
    assert geo.influence(fit, table, y).leave_one_out == pytest.approx(exact, rel=0.001)
    assert geo.leave_one_out(table, y, **options).mean[0] == pytest.approx(exact, rel=0.001)
