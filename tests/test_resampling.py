"""The bootstrap and the permutation test, against plain loops and against what they promise."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from support import three_classes

import geolr_jax as geo
from geolr_jax.drivers import member_chunks
from geolr_jax.fitting import chunks

WEIGHT = np.arange(200) % 4
GROUPS = np.sqrt(np.arange(200) * 4).astype(int)


def test_a_bootstrap_equals_a_loop(data):
    X, y = data
    options = {"l1": 0.03, "standardize": True, "class_weight": "balanced"}
    boot = geo.bootstrap(X, y, resamples=40, sample_weight=WEIGHT, level=0.8, **options)
    counts = np.array([boot.counts(index) for index in range(40)])
    assert_array_equal(counts.sum(axis=1), 150)
    assert not counts[:, WEIGHT == 0].any()
    fits = [geo.fit(X, y, sample_weight=WEIGHT * each, **options) for each in counts]
    assert_allclose(boot.fit.coef, geo.fit(X, y, sample_weight=WEIGHT, **options).coef)
    for found, values in [
        (boot.interval(), [fit.coef for fit in fits]),
        (boot.intercept_interval(), [fit.intercept for fit in fits]),
        (boot.score_interval(X), [fit.decision_function(X) for fit in fits]),
        (boot.probability_interval(X), [fit.predict_proba(X) for fit in fits]),
    ]:
        assert_allclose(found, np.percentile(values, [10, 90], axis=0), atol=1e-7)
    table = boot.to_pandas()
    assert_allclose(table["se"][:4], np.std([fit.coef for fit in fits], 0, ddof=1), atol=1e-7)
    assert_array_equal(table["kept"][:4], np.mean([fit.coef != 0 for fit in fits], axis=0))
    assert 0 < boot.kept[2] < 1
    assert str(pickle.loads(pickle.dumps(boot))) == str(boot)


def test_sparse_rows_and_three_classes(data):
    X, y = scipy.sparse.csr_array(data[0]), three_classes(200)
    boot, test = (
        call(X, y, l2=0.1, resamples=20) for call in (geo.bootstrap, geo.permutation_test)
    )
    fit = geo.fit(data[0], y, l2=0.1, sample_weight=boot.counts(-1))
    assert_allclose(boot.fits.coef[-1], fit.coef, atol=1e-8)
    assert boot.to_polars().row(4)[:2] == ("x0 (1)", boot.fit.coef[1, 0])
    assert boot.probability_interval(X).lower.shape == (200, 3)
    assert_allclose(test.fits.coef[3], geo.fit(data[0], y[test.order(3)], l2=0.1).coef, atol=1e-8)


def test_clusters_are_drawn_whole(data):
    boot = geo.bootstrap(*data, groups=GROUPS, resamples=20)
    counts, first = boot.counts(7), np.unique(GROUPS, return_index=True)[1]
    assert_array_equal(counts, counts[first][np.unique_inverse(GROUPS)[1]])
    assert counts[first].sum() == first.size
    assert_allclose(boot.fits.coef[7], geo.fit(*data, sample_weight=counts).coef)


def test_weights_that_count_repeats_narrow_the_intervals(data):
    sampled, repeated = (
        geo.bootstrap(*data, sample_weight=np.full(200, 100), weights_are=kind, l2=0.1)
        for kind in ("sampling", "repeats")
    )
    assert repeated.counts(0).sum() == 20_000
    assert_allclose(sampled.se / repeated.se, 10, rtol=0.15)


@pytest.mark.parametrize("call", [geo.bootstrap, geo.permutation_test])
def test_chunks_change_nothing(data, call, monkeypatch):
    whole, other = (call(*data, resamples=100, seed=seed).fits for seed in (5, 6))
    monkeypatch.setattr(chunks, "CHUNK_WORK", 1)
    monkeypatch.setattr(member_chunks, "HELD_CELLS", 1)
    assert_allclose(call(*data, resamples=70, seed=5).fits.coef, whole.coef[:70], atol=1e-10)
    assert not np.isin(whole.objective, other.objective).any()


def test_resamples_that_lack_a_class_are_counted(data):
    with pytest.warns(geo.FitWarning, match="one_class.*left out"):
        boot = geo.bootstrap(data[0], np.arange(200) < 2, l2=0.1, resamples=100)
    lacking = np.array([not boot.counts(index)[:2].any() for index in range(100)])
    assert boot.failed == boot.statuses["one_class"] == lacking.sum() > 0
    assert f"{lacking.sum()} resamples lack a class" in str(boot)
    assert_allclose(boot.interval(), np.percentile(boot.fits.coef[~lacking], [2.5, 97.5], axis=0))


def test_a_rare_indicator_has_no_finite_bound(data):
    """It has four positive rows and one negative, which a third of the resamples miss."""
    X, y = data
    rows = [*np.flatnonzero(y)[:4], np.argmin(y)]
    X[:, 2] = np.isin(np.arange(200), rows)
    with pytest.warns(geo.FitWarning, match="separated"):
        boot = geo.bootstrap(X, y, resamples=300)
    assert_array_equal(np.isinf(boot.interval()), [[0, 0, 0, 0], [0, 0, 1, 0]])
    seen = sum(boot.counts(index)[rows].any() for index in range(300))
    assert boot.to_dict()["resamples"].tolist() == [300, 300, seen, 300, 300]
    assert seen < 300


def test_an_intercept_that_absorbs_a_level_is_left_out(data):
    X, y = data
    rows = [np.argmax(y), np.argmin(y)]
    X[:, 2] = ~np.isin(np.arange(200), rows)
    with pytest.warns(geo.FitWarning, match="separated"):
        boot = geo.bootstrap(X, y, resamples=40)
    seen = sum(boot.counts(index)[rows].any() for index in range(40))
    assert boot.to_dict()["resamples"].tolist() == [40, 40, seen, 40, seen]
    assert seen < 40


def draw(rng, truth):
    X = rng.normal(size=(200, 4))
    return X, X @ truth > rng.logistic(size=200)


def test_intervals_cover_the_truth():
    rng, truth, covered = np.random.default_rng(0), np.array([0.5, -0.3, 0, 0]), []
    for seed in range(150):
        lower, upper = geo.bootstrap(*draw(rng, truth), resamples=255, seed=seed).interval()
        covered.append((lower < truth) & (truth < upper))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.027)  # Three standard errors.


def test_p_values_are_uniform_under_the_null():
    rng = np.random.default_rng(0)
    nulls = (draw(rng, np.zeros(4)) for _ in range(300))
    p = [geo.permutation_test(*rows, resamples=19, seed=s).p_value for s, rows in enumerate(nulls)]
    counts = np.bincount(np.rint(20 * np.array(p)).astype(int), minlength=21)
    assert counts[0] == 0
    assert scipy.stats.chisquare(counts[1:]).pvalue > 0.01


def test_a_permutation_test_equals_a_loop(data):
    X, y = np.random.default_rng(1).normal(size=(200, 4)), data[1]
    offset = 2.0 * y - 1  # It tells the labels, for which X must get no credit.
    test = geo.permutation_test(
        X, y, resamples=19, groups=GROUPS, sample_weight=WEIGHT, offset=offset
    )
    objectives = []
    for order in map(test.order, range(19)):
        assert_array_equal(np.sort(order), np.arange(200))
        assert_array_equal(GROUPS[order], GROUPS)
        assert_array_equal(order[WEIGHT == 0], np.flatnonzero(WEIGHT == 0))
        fit = geo.fit(X, y[order], sample_weight=WEIGHT[order], offset=offset[order])
        objectives.append(fit.objective)
    assert_allclose(test.to_pandas()["objective"], objectives)
    assert test.p_value == (1 + np.sum(objectives <= test.fit.objective)) / 20 > 0.05


def test_the_extremes_of_a_p_value(data):
    assert "p = 0.05, the least possible" in str(geo.permutation_test(*data, resamples=19))
    assert geo.permutation_test(*data, resamples=19, l1=1e3).p_value == 1


def test_progress(data, capsys):
    geo.bootstrap(*data, resamples=20)
    assert capsys.readouterr() == ("", "")
    geo.bootstrap(*data, resamples=20, progress=True)
    assert capsys.readouterr() == ("", "[21/21] fits\n")


def test_a_bootstrap_takes_its_options_from_a_fit(data):
    options = {"l1": 0.02, "standardize": True, "class_weight": "balanced", "positive": 0}
    fit, how = geo.fit(*data, "probit", **options), {"resamples": 5, "seed": 3}
    spelt_out = geo.bootstrap(*data, "probit", **how, **options)
    assert_allclose(geo.bootstrap(*data, fit, **how).fits.coef, spelt_out.fits.coef, atol=1e-9)
    with pytest.raises(TypeError, match="leave out 'l2'"):
        geo.bootstrap(*data, fit, l2=1)
    with pytest.warns(geo.FitWarning), pytest.raises(ValueError, match="max_steps"):
        geo.bootstrap(*data, geo.fit(*data, max_steps=1))
    with pytest.raises(ValueError, match="not the optimum"):
        geo.bootstrap(data[0] + 1, data[1], fit)


def test_a_weight_that_diverges_in_some_resample_has_no_finite_error(data):
    X, y = data
    flag = np.zeros(len(y))
    flag[np.flatnonzero(y)[:12]] = flag[np.flatnonzero(1 - y)[0]] = 1
    with pytest.warns(geo.FitWarning, match="separated"):
        boot = geo.bootstrap(np.c_[X[:, :3], flag], y, resamples=30)
    assert_allclose(boot.se, [*boot.fits.coef[:, :3].std(axis=0, ddof=1), np.inf])
    assert np.isfinite(boot.to_dict()["se"][-1])
