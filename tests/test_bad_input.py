"""Every refusal names its cause."""

from dataclasses import replace

import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from support import simulate

import geolr_jax as geo

pytestmark = pytest.mark.quick

CALLS = [geo.fit, geo.fit_many, geo.train, geo.cross_validate, geo.path, geo.bootstrap]
CALLS += [geo.sweep, geo.leave_one_out]
X, Y = simulate(200, 4)
TABLE = pd.DataFrame(X, columns=["age", "dose", "mass", "rate"])


def spoiled(array, place, value):
    array = np.array(array, dtype=type(value) if isinstance(value, float) else object)
    array[place] = value
    return array


@pytest.mark.parametrize("call", [*CALLS, geo.permutation_test, geo.ablate])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(X, (7, 2), np.nan)}, r"missing value \(NaN\) in column 2, row 7"),
        ({"X": spoiled(X, (7, 2), -np.inf)}, r"infinite value \(-inf\) in column 2, row 7"),
        ({"X": spoiled(X, (7, 2), 1e200)}, r"1e\+200 in column 2, row 7. The limit"),
        ({"X": spoiled(X, (7, 2), 1e20)}, r"1e\+20 in column 2, row 7.* as far out"),
        ({"X": spoiled(X, (7, 2), np.inf), "sample_weight": np.arange(200) != 7}, "infinite"),
        (
            {
                "X": np.r_[spoiled(X, (7, 2), 1e20)[:50], 1e30 * X[50:]],
                "sample_weight": np.arange(200) < 50,
            },
            "row 7",
        ),
        ({"X": X * 1e-170}, "column 0 varies by less than"),
        ({"X": spoiled(X, (7, 2), "few")}, "column 2 is not numeric.*few"),
        ({"X": np.ma.masked_greater(X, 150)}, "missing value .* column 3"),
        ({"X": TABLE.assign(dose=spoiled(X[:, 1], 3, np.nan))}, "column 'dose', row 3"),
        ({"X": TABLE.assign(dose=pd.array([1, None] * 100))}, "missing value .* 'dose', row 1"),
        ({"X": TABLE.assign(site=["a", None] * 100)}, "missing value in column 'site', row 1"),
        ({"X": TABLE.assign(id=[f"n{i}" for i in range(200)])}, "'id' .* like an identifier"),
        ({"X": TABLE.assign(dose=spoiled(X[:, 1], 3, "n/a"))}, "'dose' .* 'n/a' in row 3"),
        ({"X": TABLE.assign(day=pd.date_range("2020", periods=200))}, "'day' must hold real"),
        ({"X": TABLE.assign(site="north")[["site"]]}, "only one level"),
        ({"X": X[:, 0]}, "reshape"),
        ({"X": X[:, :0]}, "X is empty"),
        ({"X": scipy.sparse.csr_array((200, 2**25))}, "33,554,432 weights; the limit"),
        ({"y": Y[:-1]}, "200 rows, but y has length 199"),
        ({"y": np.ones(200)}, "only one class"),
        ({"y": X[:, 0]}, "200 different values, like a measurement"),
        ({"y": np.arange(200) % 3, "positive": 1}, "pass y == 1"),
        ({"class_weight": {2: 1}}, "class_weight names 2"),
        ({"class_weight": {1: -1}}, "class_weight must not be negative"),
        ({"class_weight": "balance"}, "'balanced' or a dict"),
        ({"penalty_factor": [1, 2]}, "each of the 4 features"),
        ({"penalty_factor": [1, -2, 1, 1]}, r"penalty_factor\[1\] is -2"),
        ({"X": TABLE, "penalty_factor": {"dos": 0}}, "Did you mean 'dose'"),
        ({"bounds": (1, 0)}, "no value for the weight of column 0"),
        ({"bounds": 0}, "bounds must be a tuple"),
        ({"X": X[:, :2], "bounds": [(0, 1), (2, 3)]}, "ambiguous"),
        ({"degree": 0}, "degree must be a whole number"),
        ({"degree": 50}, "products, but the limit"),
        ({"interactions": [0, 1]}, "a list such as"),
        ({"interactions": [(0, 9)]}, "interactions names 9"),
        ({"unseen": "ignore"}, "Unknown unseen"),
        ({"y": spoiled(Y, 5, np.nan)}, "y has a missing value in row 5"),
        ({"y": spoiled(Y, 5, None)}, "y has a missing value in row 5"),
        ({"y": ["a", np.nan] * 100}, "y has a missing value in row 1"),
        ({"y": pd.array(["a", None] * 100, dtype="string")}, "y has a missing value in row 1"),
        ({"positive": 2}, "positive=2 is not a label"),
        ({"sample_weight": spoiled(np.ones(200), 9, -1.0)}, r"negative, but sample_weight\[9\]"),
        ({"sample_weight": spoiled(np.ones(200), 9, np.nan)}, "sample_weight must be finite"),
        ({"sample_weight": np.ones(3)}, "sample_weight has length 3"),
        ({"sample_weight": np.zeros(200)}, "zero for every row"),
        ({"sample_weight": Y}, "Only one class has positive weight"),
        ({"sample_weight": np.full(200, 1e305)}, "sample_weight must be finite, at most"),
        ({"solver": "sag"}, "solver"),
        ({"max_steps": 0}, "max_steps must be a whole number"),
        ({"tol": -1}, "tol must be"),
        ({"standardise": True}, "Did you mean 'standardize'"),
    ],
)
def test_shared_checks(call, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(**{"X": X, "y": Y} | change)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "squash"}, "Unknown loss 'squash'. Did you mean 'squashed'"),
        ({"l1": -0.1}, "l1 must not be negative"),
        ({"l2": np.nan}, "l2 must be finite"),
        ({"loss": "squashed", "l2": 1}, "unit normal, on which l2 is a constant"),
        ({"loss": geo.losses.squashed.with_params(0)}, "width .* must be positive"),
        ({"loss": lambda m: max(0, 1 - m)}, "jnp.maximum"),
        ({"loss": geo.losses.squashed.with_params([[1, 2]])}, "one number for one margin"),
        ({"loss": "squashed", "offset": np.ones(200)}, "offset has no meaning. Use"),
        ({"loss": "distance", "bounds": (-1, 1)}, "only fix a weight's sign"),
        ({"offset": np.ones(3)}, r"offset must have the shape \(200,\)"),
        ({"offset": np.full(200, np.nan)}, "offset must be finite"),
        ({"init": geo.Plane(np.zeros(3))}, "init must have 4 weights"),
    ],
)
def test_losses_and_penalties(call, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(X, Y, **options)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (geo.fit, {"l2": [1, 2]}, "call fit_many"),
        (geo.fit_many, {"l1": [1, 2], "l2": [1, 2, 3]}, "l1 has 2, l2 has 3"),
        (geo.train, {"optimizer": "adam"}, "adam"),
        (geo.train, {"validation": 1.5}, "share between 0 and 1"),
        (geo.train, {"validation": (X, Y + 1)}, "labels must be 0, 1"),
        (geo.train, {"batch_size": 0}, "batch_size"),
        (geo.cross_validate, {"folds": 1}, "between 2 and"),
        (geo.cross_validate, {"folds": [0, 1]}, "each of the 200 rows"),
        (geo.ablate, {"folds": 150}, "too few rows"),
        (geo.ablate, {"losses": ["lgo"]}, "Unknown loss"),
        (geo.ablate, {"penalties": ["ridge"]}, "Unknown penalty"),
        (geo.ablate, {"losses": ["distance"], "penalties": ["l2"]}, "nothing to compare"),
        (geo.ablate, {"corruptions": {"outliers": 5}}, "share between 0 and 1"),
        (geo.ablate, {"corruptions": "flips"}, "Did you mean 'flip'"),
        (geo.ablate, {"seeds": [1, 1]}, "different seeds"),
        (geo.ablate, {"out": "absent/result.json"}, "folder that exists"),
        (geo.cross_validate, {"folds": Y, "repeats": 2}, "needs a count of folds"),
        (geo.cross_validate, {"folds": [(range(150), range(140, 200))]}, "tests on row 140"),
        (geo.cross_validate, {"folds": [([0, 1], [200])]}, "positions below 200"),
        (geo.cross_validate, {"folds": Y, "groups": np.arange(200) // 9}, "tests on the group"),
        (geo.cross_validate, {"groups": Y}, "between 2 and the 2 groups"),
        (geo.cross_validate, {"groups": spoiled(1.0 * Y, 3, np.nan)}, "missing value in row 3"),
        (geo.cross_validate, {"loss": "hinge", "metric": "brier"}, "no probabilities"),
        (geo.cross_validate, {"grid_size": 9}, "need l1='auto'"),
        (geo.path, {"l2": "auto", "loss": "squashed"}, "l2 is a constant"),
        (geo.path, {"penalty_factor": 0}, "No grid"),
        (geo.bootstrap, {"level": 95}, "such as 0.95"),
        (geo.bootstrap, {"sample_weight": Y + 0.5, "weights_are": "repeats"}, "whole numbers"),
        (geo.permutation_test, {"groups": Y}, "changes nothing"),
        (geo.sweep, {"optimizer": optax.adam(0.1)}, "function of the learning rate"),
        (geo.fit_many, {"y": np.c_[Y, Y]}, r"Pass y\.T"),
        (geo.fit_many, {"groups": Y[:9]}, "each of the 200 rows"),
        (geo.fit_many, {"groups": Y, "l2": [1, 2, 3]}, "l2 has 3, groups has 2"),
        (geo.ablate, {"l2": 1}, "no option 'l2'"),
        (geo.fit, {"y": np.arange(200) % 3, "offset": Y}, "each row and class"),
        (geo.fit, {"X": np.ones((200, 5000)), "solver": "newton"}, "at most 4096 weights"),
        (geo.fit, {"X": scipy.sparse.csr_array(spoiled(X, (7, 2), np.nan))}, "column 2, row 7"),
        (geo.fit, {"X": scipy.sparse.csr_array(spoiled(X, (7, 2), 1e20))}, "row 7.* as far out"),
        (geo.fit_many, {"y": np.arange(200) % 3, "l2": [0, 1], "bounds": (0, 1)}, "separate calls"),
        (
            geo.fit,
            {"y": np.arange(200) % 3, "loss": replace(geo.losses.squashed, softmax=True)},
            "no softmax=True",
        ),
        (geo.train, {"offset": Y, "validation": (X, Y)}, r"\(X, y, offset\)"),
    ],
)
def test_each_calls_own_options(call, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(**{"X": X, "y": Y} | options)


def test_prediction():
    fit = geo.fit(TABLE, Y)
    with pytest.raises(ValueError, match="3 columns, but the fit has 4"):
        fit.predict(X[:, :3])
    with pytest.raises(ValueError, match="column 'mass', row 0"):
        fit.predict(TABLE.assign(mass=np.nan))
