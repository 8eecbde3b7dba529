"""`fit_many` for groups of rows and for tables of targets, against plain loops."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import simulate, three_classes

import geolr_jax as geo
from geolr_jax.fitting import groups as grouping

pytestmark = pytest.mark.quick

SITE = np.random.default_rng(0).permutation(np.repeat(["c", "a", "b"], [130, 30, 40]))


@pytest.mark.parametrize("holder", [np.asarray, scipy.sparse.csr_array])
def test_groups_of_unequal_size(data, holder):
    (X, y), l2, weight, offset = data, [0.1, 0.2, 0.3], np.arange(200) % 3, np.sin(np.arange(200))
    options = {"offset": offset, "standardize": True, "class_weight": "balanced"}
    fits = geo.fit_many(holder(X), y, groups=SITE, l2=l2, sample_weight=weight, **options)
    assert fits.to_pandas()["name"].tolist() == ["a", "b", "c"]
    probabilities = fits.predict_proba(holder(X), groups=SITE, offset=offset)
    for site, strength in zip("abc", l2, strict=True):
        rows = site == SITE
        fit = geo.fit(X, y, l2=strength, sample_weight=weight * rows, **options)
        assert_allclose(fits.named(site).coef, fit.coef, atol=1e-8)
        assert_allclose(probabilities[rows], fit.predict_proba(X, offset=offset)[rows], atol=1e-8)
        distances = fits.signed_distance(X, groups=SITE, offset=0)
        assert_allclose(distances[rows], fit.signed_distance(X[rows], offset=0))
    with pytest.raises(ValueError, match="no fit named 'd'"):
        fits.predict(X[:1], groups=["d"], offset=0)


def test_small_groups_are_not_padded_to_the_largest(monkeypatch):
    monkeypatch.setattr(grouping, "SPARE_CELLS", 0)
    X, y = simulate(200, 4)[0], three_classes(200)
    solve, cells = grouping.solve_batch, []

    def spy(batch, lenient):
        cells.append(batch.data.weight.size)
        return solve(batch, lenient)

    monkeypatch.setattr(grouping, "solve_batch", spy)
    fits = geo.fit_many(X, y, groups=SITE, l2=0.1)
    assert cells == [256, 2 * 64]
    for site in "abc":
        fit = geo.fit(X, y, l2=0.1, sample_weight=site == SITE)
        assert_allclose(fits.named(site).coef, fit.coef, atol=1e-8)
        assert_array_equal(fits.predict(X, groups=SITE)[site == SITE], fit.predict(X[site == SITE]))


def test_a_group_that_cannot_be_fitted_spoils_no_other(data):
    X, y = data
    y[SITE == "a"], X[SITE == "b"] = 1, 7
    with pytest.warns(geo.FitWarning, match="1 no_direction, 1 one_class"):
        fits = geo.fit_many(X, y, "distance", groups=SITE)
    assert fits.status.tolist() == ["one_class", "no_direction", "converged"]
    assert fits.predict(X[SITE == "a"], groups=SITE[SITE == "a"]).all()


def test_a_table_of_targets(data):
    X, y = data
    targets = pd.DataFrame({"ill": y, "even": np.arange(200) % 2, "third": three_classes(200) // 2})
    fits = geo.fit_many(X, targets, l2=0.01)
    for name, target in targets.items():
        assert_allclose(fits.named(name).coef, geo.fit(X, target, l2=0.01).coef, atol=1e-8)
    assert fits[1:].names.tolist() == ["even", "third"]
    assert "third" in str(fits)


def test_dates_as_groups(data):
    days = np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[D]")[
        np.unique_inverse(SITE)[1]
    ]
    fits = geo.fit_many(*data, groups=days.astype("datetime64[ns]"), l2=0.1)
    assert fits.named(days.max()).objective == fits.objective[2]
