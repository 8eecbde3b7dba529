"""Separation, collinear columns and constant ones, by name."""

import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from optimality import Objective
from scipy import sparse
from support import is_separated, margins, simulate

import geolr_jax as geo
from geolr_jax.diagnostics import null_spaces, separation

X, Y = simulate(200, 4)
FLAG = (np.arange(200) < 20) & (Y == 0)
FLAGGED = pd.DataFrame(np.c_[X[:, :3], FLAG], columns=["age", "dose", "mass", "flag"])
SPLIT = (X[:, 0] - X[:, 3] / 100 > 0).astype(int)


def assert_proves(found, X, y):
    gains = margins(found.plane, np.asarray(X), y)
    assert gains.min() > -1e-9 * gains.max()
    assert (gains.min() > 1e-9 * gains.max()) == (found.kind == "complete")


@pytest.fixture
def no_programme(monkeypatch):
    monkeypatch.setattr(separation, "linprog", None)


@pytest.mark.usefixtures("no_programme")
@pytest.mark.parametrize("loss", ["log", "probit", "brier"])
def test_quasi_separation_names_its_column(loss):
    with pytest.warns(
        geo.FitWarning, match="column 'flag' diverges to −infinity.* Set firth=True, l2 > 0"
    ):
        fit = geo.fit(FLAGGED, Y, loss)
    assert (fit.status, fit.separation.kind) == ("separated", "quasi")
    assert (fit.separation.columns, fit.collinear) == (("flag",), ())
    assert_allclose(fit.separation.direction, [0, 0, 0, -1])
    assert not fit.predict(FLAGGED)[FLAG].any()


@pytest.mark.usefixtures("no_programme")
@pytest.mark.parametrize("call", [geo.fit, geo.train])
def test_complete_separation(call):
    with pytest.warns(geo.FitWarning, match="separated: complete separation"):
        fit = call(X, SPLIT)
    assert fit.separation.columns == (0, 1, 2, 3)
    assert_proves(fit.separation, X, SPLIT)


def awkwardly_separated():
    Z, _ = simulate(200, 4, raw=False)
    start, hours = np.round(1.7e9 + 1e7 * Z[:, 0]), np.arange(200) % 10
    return {
        "far row": (np.r_[[[1e7, 0, 0, 0]], Z[1:]], np.r_[True, Z[1:, 0] > 0]),
        "skewed": (np.c_[np.exp(4 * Z[:, 0]), Z[:, 1:]], Z[:, 0] > 0),
        "duration": (np.c_[start, start + hours, Z[:, 2:]], hours >= 5),
    }


@pytest.mark.parametrize("case", awkwardly_separated())
def test_a_separating_plane_gets_every_row_right(case):
    Z, y = awkwardly_separated()[case]
    with pytest.warns(geo.FitWarning, match="separated: complete"):
        fit = geo.fit(Z, y)
    assert_array_equal(fit.predict(Z), y)
    assert margins(fit.separation.plane, Z, y).min() > 0


def test_a_column_that_varies_only_by_rounding_is_constant():
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 200).sum(1)
    for column in (shares, np.where(np.arange(200) == 0, 0.1 + 0.2, 0.3)):
        with pytest.warns(geo.FitWarning, match="^Constant columns tell nothing: 3"):
            assert geo.fit(np.c_[X[:, :3], column], Y).coef[3] == 0


def test_a_timestamp_that_is_zero_where_missing_beside_its_indicator():
    known = np.arange(200) >= 60
    since = known * np.round(1000 * X[:, 0])
    with pytest.warns(geo.FitWarning, match="collinear"):
        fit = geo.fit(np.c_[since + 1.7e14 * known, known, X[:, 2:]], Y)
    assert fit.objective == pytest.approx(geo.fit(np.c_[since, known, X[:, 2:]], Y).objective, 1e-5)


@pytest.mark.parametrize("overlap", [1e-2, 1e-6])
def test_nearly_separated_data_raises_no_alarm(overlap):
    x = np.r_[np.linspace(-1, -0.1, 99), overlap, -overlap, np.linspace(0.1, 1, 99)]
    y = np.arange(200) >= 100
    fit = geo.fit(x[:, None], y)
    assert fit.separation is None
    assert Objective(x[:, None], y).violation(fit.plane) < 1e-12


def test_a_weak_ridge_raises_no_alarm():
    fit = geo.fit(X, SPLIT, l2=1e-12)
    assert (fit.status, fit.separation) == ("converged", None)
    assert Objective(X, SPLIT, l2=1e-12).violation(fit.plane) < 1e-15


@pytest.mark.parametrize(
    ("options", "separated"),
    [
        ({"l2": 0.1, "penalty_factor": {"flag": 0}}, True),
        ({"l1": 0.1, "penalty_factor": {"age": 0}}, False),
        ({"bounds": {"flag": (None, 0)}}, True),
        ({"bounds": {"flag": (-50, None)}}, False),
    ],
)
def test_only_loose_weights_can_diverge(options, separated):
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
        fit = geo.fit(FLAGGED, Y, **options)
    assert fit.status == ("separated" if separated else "converged")
    assert (fit.separation and fit.separation.columns) == (("flag",) if separated else None)


@pytest.mark.parametrize("both_classes", [False, True])
@pytest.mark.parametrize("solver", ["auto", "newton-cg"])
def test_a_column_that_touches_only_rows_far_on_their_right_side(both_classes, solver):
    Z, y = simulate(200, 4, raw=False)
    Z[:, 3], y[:2] = 0, [1, 1 - both_classes]
    Z[:2] = [[200 * (2 * label - 1), 0, 0, 1] for label in y[:2]]
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
        fit = geo.fit(Z, y, solver=solver)
    assert fit.status == ("converged" if both_classes else "separated")
    assert both_classes or fit.separation.columns == (3,)


def hard_problems():
    """Rare levels and a heavy tail put many rows far out, where the objective cannot see them."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(300, 30, 4))
    Z[..., 0], Z[..., 1], Z[..., 2] = Z[..., 0] > 1, Z[..., 1] > -1, np.exp(3 * Z[..., 2])
    y = ((Z * rng.normal(size=(300, 1, 4))).sum(2) > rng.logistic(size=(300, 30))).astype(int)
    y[:, :2] = 0, 1
    return Z, y


@pytest.mark.usefixtures("no_programme")
def test_a_batch_agrees_with_a_linear_programme_without_running_one():
    Z, y = hard_problems()
    expected = [is_separated(*pair) for pair in zip(Z, y, strict=True)]
    assert 50 < sum(expected) < 250
    with pytest.warns(geo.FitWarning):
        fits = geo.fit_many(Z, y)
    assert_array_equal(fits.status, np.where(expected, "separated", "converged"))
    for member in np.flatnonzero(expected):
        assert_proves(fits[member].separation, Z[member], y[member])


def test_with_many_weights_a_batch_runs_no_programme_and_guesses_nothing(monkeypatch):
    Z, y = hard_problems()
    with pytest.warns(geo.FitWarning):
        expected = [fit.separation for fit in geo.fit_many(Z, y)]
    calls, linprog = [], scipy.optimize.linprog
    monkeypatch.setattr(separation, "linprog", lambda *a: calls.append(1) or linprog(*a))
    monkeypatch.setattr(separation, "SMALL", 0)
    monkeypatch.setattr(null_spaces, "SMALL", 0)
    with pytest.warns(geo.FitWarning, match="undecided"):
        fits = geo.fit_many(Z, y)
    assert not calls
    for fit, found, *rows in zip(fits, expected, Z, y, strict=True):
        if fit.status == "undecided":
            with warnings.catch_warnings(action="ignore"):
                fit = geo.fit(*rows)
        assert fit.status == ("separated" if found else "converged")
        assert (fit.separation and fit.separation.kind) == (found and found.kind)
        if found:
            assert_proves(fit.separation, *rows)
    assert calls


def test_solve_says_separated_only_with_a_proof():
    Z, y = hard_problems()
    separated = np.array([is_separated(*pair) for pair in zip(Z, y, strict=True)])
    with jax.enable_x64(True):
        codes = jax.vmap(lambda X, s: geo.solve(X, s, geo.losses.log).status)(Z, 2.0 * y - 1)
    status = np.array([geo.Status.from_code(code) for code in np.asarray(codes)])
    assert set(status[separated]) == {"separated", "undecided"}
    assert set(status[~separated]) <= {"converged", "undecided"}


def test_findings_outlive_the_rows_and_are_pickled_without_them():
    rows = FLAGGED.to_numpy(copy=True)
    with pytest.warns(geo.FitWarning):
        fits = geo.fit_many(rows, Y, l2=[0, 1])
    rows[:] = 1
    saved = pickle.dumps(fits[0])
    assert len(saved) < rows.nbytes / 2
    assert pickle.loads(saved).separation.columns == (3,)
    assert fits[1].separation is None


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("solver", ["auto", "newton-cg"])
def test_collinear_and_constant_columns_are_named_and_cost_nothing(kind, solver):
    redundant = np.c_[X[:, :2], 1e6 * X[:, 0] - 3, np.full(200, 0.1)]
    with pytest.warns(geo.FitWarning, match="Columns 0, 2 are collinear.* Constant .*: 3"):
        fit = geo.fit(kind(redundant), Y, solver=solver)
    assert (fit.status, fit.collinear, fit.constant) == ("converged", (0, 2), (3,))
    assert fit.coef[3] == 0
    assert Objective(redundant, Y).violation(fit.plane) < 1e-9
    ridged = geo.fit(kind(redundant), Y, l2=0.1, solver=solver)
    assert (ridged.collinear, ridged.constant) == ((), (3,))


def test_collinear_columns_are_not_blamed_for_separation():
    with pytest.warns(geo.FitWarning, match="'flag' diverges.*'age', 'mass' are collinear"):
        geo.fit(FLAGGED.assign(mass=2 * FLAGGED.age), Y)


def test_sparse_columns_that_separate_only_in_their_eighth_digit():
    a, b, *others = np.random.default_rng(1).normal(size=(4, 200))
    X = sparse.csr_array(np.column_stack([a, a + 1e-7 * b, *others]))
    with pytest.warns(geo.FitWarning, match="Status separated: complete"):
        assert np.array_equal(geo.fit(X, b > 0).predict(X), b > 0)


def test_each_member_has_its_own_collinear_columns():
    twins = np.c_[X[:, :3], X[:, 0] + (np.arange(200) < 30)]
    with pytest.warns(geo.FitWarning, match="member 1.*Columns 0, 3 are collinear"):
        fits = geo.fit_many(twins, Y, sample_weight=np.arange(200) >= np.array([[0], [30]]))
    assert [fit.collinear for fit in fits] == [(), (0, 3)]


@pytest.mark.parametrize("l2", [0, 1e-22])
def test_columns_that_differ_in_the_ninth_digit_still_reach_the_optimum(l2):
    Z = np.round(simulate(200, 4, raw=False)[0] * 2**10) / 2**10
    close = np.c_[Z[:, 1] + Z[:, 0] / 2**28, Z[:, 1:]]  # Exact in float64.
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
        fit = geo.fit(close, Y, l2=l2)
    same = geo.fit(Z, Y, l2=l2, penalty_factor=[2.0**57, 0, 0, 0])
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(same.objective, rel=1e-8)


@pytest.mark.parametrize("columns", [["school", "years"], ["years", "x", "school"]])
@pytest.mark.parametrize(("level", "stream"), [("b", False), ("d", False), ("d", True)])
def test_collinear_columns_are_not_blamed_for_a_level_that_diverges(
    columns, level, stream, tmp_path
):
    table = pd.DataFrame({"school": np.repeat(list("abcd"), 12), "x": np.cos(np.arange(48))})
    table["years"] = np.repeat([8, 10, 12, 2], 12)
    y = (np.arange(48) % 3 == 0) & (table.school != level)
    table.assign(y=1 * y).to_csv(tmp_path / "rows.csv", index=False)
    rows = geo.read(tmp_path / "rows.csv", "y", features=columns, stream=stream).X
    with pytest.warns(geo.FitWarning, match="separated"):
        fit = geo.fit(rows, y)
    assert fit.separation.columns == (f"school[{level}]",)
    margins = fit.encoding.features(table).values @ fit.separation.direction
    assert_allclose(margins + fit.separation.intercept, -1.0 * (table.school == level), atol=1e-9)


def test_a_reference_level_that_diverges_is_named():
    table = pd.DataFrame({"school": np.repeat(list("abcd"), 12), "x": np.cos(np.arange(48))})
    with pytest.warns(geo.FitWarning, match=r"reference level 'school\[a\]'"):
        fit = geo.fit(table, (np.arange(48) % 3 == 0) & (table.school != "a"))
    assert fit.separation.references == ("school[a]",)
    assert_allclose(fit.separation.direction, [3**-0.5] * 3 + [0])
