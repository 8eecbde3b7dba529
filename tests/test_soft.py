"""Soft labels. A row with shares is a row for each class, weighted by its share."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulas import classes_of
from scipy import sparse

import geolr_jax as geo

both = pytest.mark.parametrize("classes", [2, 3])


def votes(classes, n=60):
    X, _, chances = classes_of(n, 3, classes)
    rng = np.random.default_rng(1)
    return X, rng.multinomial(rng.integers(1, 7, n), chances)


def trials(X, counts):
    """One row for each trial, its label, and the row that it came from."""
    rows, labels = (places.ravel().repeat(counts.ravel()) for places in np.indices(counts.shape))
    return X[rows], labels, rows


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
@both
@pytest.mark.parametrize("loss", geo.losses.LADDER, ids=str)
def test_counts_are_one_row_for_each_trial(loss, classes):
    X, counts = votes(classes)
    options = {"l1": 0.01} if loss.unit_normal else {"l2": 0.01}
    ours = geo.fit(X, geo.Soft.from_counts(counts), loss, **options)
    twin = geo.fit(*trials(X, counts)[:2], loss, **options)
    assert ours.status == twin.status
    np.testing.assert_allclose(ours.objective, twin.objective, rtol=1e-9)
    np.testing.assert_allclose(ours.coef, twin.coef, atol=1e-5)


@both
@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"firth": True},
        {"l1": 0.02, "standardize": True},
        {"solver": "newton-cg"},
        {"loss": "hinge", "solver": "newton-cg", "l2": 0.01},
        {"loss": replace(geo.losses.hinge, softmax=True), "l2": 0.05},
    ],
    ids=lambda options: ", ".join(options),
)
def test_so_they_are_under_any_option(options, classes):
    X, counts = votes(classes)
    ours = geo.fit(sparse.csr_array(X), geo.Soft.from_counts(counts), **options)
    twin = geo.fit(*trials(X, counts)[:2], **options)
    assert ours.status == "converged"
    np.testing.assert_allclose(ours.objective, twin.objective, rtol=1e-9)
    np.testing.assert_allclose(ours.coef, twin.coef, atol=1e-4)


@pytest.mark.quick
@pytest.mark.parametrize("loss", ["log", "probit"])
def test_counts_and_repeated_shares_are_statsmodels_binomial_glm(loss):
    X, counts = votes(2)
    link = {"log": sm.families.links.Logit, "probit": sm.families.links.Probit}[loss]()
    family, Z, total = sm.families.Binomial(link), sm.add_constant(X), counts.sum(axis=1)
    expected = sm.GLM(counts[:, ::-1], Z, family).fit(tol=1e-13)
    soft, shares = geo.Soft.from_counts(counts), geo.Soft(counts[:, 1] / total)
    weighted = geo.fit(X, shares, loss, sample_weight=total)
    for found in (
        geo.infer(geo.fit(X, soft, loss), X, soft),
        geo.infer(weighted, X, shares, sample_weight=total, weights_are="repeats"),
    ):
        np.testing.assert_allclose(found.fit.coef, expected.params[1:], rtol=1e-7)
        np.testing.assert_allclose(found.se, expected.bse[1:], rtol=1e-7)
        assert f"on {total.sum()} observations" in repr(found)

    fractional = sm.GLM(counts[:, 1] / total, Z, family).fit(tol=1e-13, cov_type="HC0")
    if loss == "log":  # Shares alone are a fractional response, which needs a sandwich.
        found = geo.infer(geo.fit(X, shares), X, shares, errors="hc0")
        np.testing.assert_allclose(found.se, fractional.bse[1:], rtol=1e-7)
    with pytest.raises(ValueError, match="trials are not counted"):
        geo.infer(geo.fit(X, shares, loss), X, shares, errors="model")


@both
@pytest.mark.parametrize("loss", ["log", "gce", "squared", "distance"])
def test_errors_and_measures_are_those_of_the_trials(loss, classes):
    X, counts = votes(classes)
    soft, (Z, labels, rows) = geo.Soft.from_counts(counts), trials(X, counts)
    ours, twin = geo.fit(X, soft, loss), geo.fit(Z, labels, loss)
    for groups in (None, np.arange(60) // 3):
        of_trials = geo.infer(twin, Z, labels, groups=None if groups is None else groups[rows])
        np.testing.assert_allclose(geo.infer(ours, X, soft, groups=groups).se, of_trials.se, 1e-5)
    measures = geo.evaluate(ours, X, soft).to_dict(), geo.evaluate(ours, Z, labels).to_dict()
    np.testing.assert_allclose(*([*each.values()] for each in measures))


@both
@pytest.mark.parametrize("metric", ["log_loss", "brier", "accuracy", "balanced_accuracy", "auc"])
def test_cross_validation_scores_the_trials(metric, classes):
    X, counts = votes(classes)
    (Z, labels, rows), folds = trials(X, counts), np.arange(60) % 3
    options = {"l2": [0.1, 0.01], "metric": metric, "class_weight": "balanced"}
    ours = geo.cross_validate(X, geo.Soft.from_counts(counts), folds=folds, **options)
    twin = geo.cross_validate(Z, labels, folds=folds[rows], **options)
    np.testing.assert_allclose(ours.losses, twin.losses, rtol=1e-7)


def test_thresholds_and_calibration_are_those_of_the_trials():
    X, counts = votes(2, 120)
    soft, (Z, labels, _) = geo.Soft.from_counts(counts), trials(X[60:], counts[60:])
    fit = geo.fit(X[:60], soft[:60], "squared")
    rows = (X[60:], soft[60:]), (Z, labels)
    chosen = [geo.choose_threshold(fit, *each, cost_fn=3, folds=None).cutoff for each in rows]
    np.testing.assert_allclose(*chosen)
    np.testing.assert_allclose(*(geo.calibrate(fit, *each).coef for each in rows), rtol=0.05)


@both
def test_the_bootstrap_draws_trials_if_they_are_counted_and_else_rows(classes):
    X, counts = votes(classes)
    soft = geo.Soft.from_counts(counts)
    boot = geo.bootstrap(X, soft, resamples=600)
    assert boot.counts(3).shape == (60,)
    assert boot.counts(3).sum() == counts.sum()
    np.testing.assert_allclose(boot.fit.coef, geo.fit(X, soft).coef, atol=1e-8)
    sandwich = geo.infer(boot.fit, X, soft, errors="hc0").se
    np.testing.assert_allclose(boot.se[-1], sandwich[-1], rtol=0.2)
    boot = geo.bootstrap(X, shares := geo.Soft(soft.shares), resamples=2)
    again = geo.fit(X, shares, sample_weight=boot.counts(1))
    np.testing.assert_allclose(boot.fits[1].coef, again.coef, atol=1e-8)


@pytest.mark.parametrize(("loss", "classes"), [("log", 3), ("hinge", 2), ("distance", 2)])
def test_influence_deletes_a_whole_row(loss, classes):
    X, _, chances = classes_of(120, 3, classes)
    chances, options = (
        np.roll(chances, 1, 0) / 3 + chances * 2 / 3,
        {"l2": 0.02 * (loss != "distance")},
    )
    fit = geo.fit(X, geo.Soft(chances), loss, **options)
    found = geo.influence(fit, X, geo.Soft(chances))
    refits = geo.fit_many(X, geo.Soft(chances), loss, sample_weight=1 - np.eye(120), **options)
    agreement = np.corrcoef(found.change.w.ravel(), (refits.coef - fit.coef).ravel())[0, 1]
    assert agreement > (0.5 if loss == "hinge" else 0.9999)


def test_batches_groups_permutations_training_and_ablations():
    X, _, chances = classes_of(120, 3, 3)
    soft, groups = geo.Soft(chances), np.arange(120) % 2
    whole = geo.fit(X, soft, l2=0.01)
    many = geo.fit_many(X, geo.Soft([chances, chances[:, ::-1]]), l2=0.01)
    np.testing.assert_allclose(many.coef, [whole.coef, whole.coef[::-1]], atol=1e-8)
    odd = geo.fit_many(X, soft, groups=groups, l2=0.01)[1]
    np.testing.assert_allclose(odd.coef, geo.fit(X[1::2], soft[1::2], l2=0.01).coef, atol=1e-8)
    test = geo.permutation_test(X, soft, resamples=2, l2=0.01)
    shuffled = geo.fit(X, soft[test.order(0)], l2=0.01)
    np.testing.assert_allclose(test.fits[0].coef, shuffled.coef, atol=1e-8)

    with pytest.warns(geo.FitWarning, match="max_steps"):
        run = geo.train(X, soft, validation=(X[:40], soft[:40]), max_steps=30, l2=0.01)
    held_out = geo.evaluate(run, X[:40], soft[:40])
    best = run.trajectory.validation_loss.argmin()
    np.testing.assert_allclose(run.trajectory.validation_loss[best], held_out.log_loss)
    np.testing.assert_allclose(run.trajectory.validation_accuracy[best], held_out.accuracy)

    # The teacher is a softmax of these columns, so only flipped shares can turn its plane.
    study = geo.ablate(X, soft, ["log"], penalties=["none"], corruptions={"flip": 0.4}, folds=2)
    clean, flipped = (abs(fit.coef).sum() for fit in study.fits.values())
    np.testing.assert_allclose(clean, abs(geo.fit(X, soft).coef).sum())
    assert flipped < 0.7 * clean


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
@both
def test_separation_needs_rows_whose_share_is_0(classes):
    x = np.linspace(-1, 1, 41)[:, None]
    shares = np.eye(classes)[np.digitize(x[:, 0], [0.01, 0.51][: classes - 1])]
    assert geo.fit(x, geo.Soft(0.9 * shares + 0.1 / classes)).status == "converged"
    shares[20, :2] = 0.5  # The row on the first boundary.
    assert geo.fit(x, geo.Soft(shares)).separation.kind == "quasi"
    shares[5] = shares[35] = 1 / classes
    assert geo.fit(x, geo.Soft(shares)).status == "converged"


def test_small_shares_are_two_classes_and_far_rows_do_not_overflow():
    X = np.append(np.linspace(-1, 1, 30), 3000)[:, None]
    shares = np.append(0.1 + 0.05 * X[:30, 0], 1)
    for loss in ("log", "exponential"):
        np.testing.assert_allclose(
            geo.fit(X, geo.Soft(shares), loss).coef,
            geo.fit(X[:30], geo.Soft(shares[:30]), loss).coef,
        )


@pytest.mark.quick
def test_classes_take_their_names_from_a_table():
    X, counts = votes(2)
    table = pd.DataFrame(counts, columns=["no", "yes"])
    fit = geo.fit(X, geo.Soft.from_counts(table))
    assert set(fit.predict(X)) == {"no", "yes"}
    swapped = geo.Soft.from_counts(table[["yes", "no"]])
    np.testing.assert_allclose(geo.fit(X, swapped, positive="yes").coef, fit.coef)
    assert geo.evaluate(fit, X, swapped).auc > 0.7
    with pytest.raises(ValueError, match="index of y differs"):
        geo.fit(pd.DataFrame(X), geo.Soft.from_counts(table[::-1]))
    with pytest.raises(ValueError, match="must have the classes 'no', 'yes', not 'a', 'b'"):
        geo.evaluate(fit, X, geo.Soft.from_counts(counts, classes=["a", "b"]))


def test_trials_need_a_loss_that_is_linear_in_the_target():
    X, counts = votes(2)
    soft = geo.Soft.from_counts(counts)
    loss = geo.Loss(lambda z, t: jnp.sum((z - t**3) ** 2))
    with pytest.raises(ValueError, match="not linear in the target"):
        geo.infer(geo.fit(X, soft, loss), X, soft)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: geo.Soft([0.2, -0.1, 0.5]), "must not be negative, but row 1 has -0.1"),
        (lambda: geo.Soft([0.2, 1.1, 0.5]), "must be at most 1, but row 1 has 1.1"),
        (lambda: geo.Soft([0.2, np.nan, 0.5]), "missing or infinite, but row 1"),
        (lambda: geo.Soft([[0.5, 0.5], [0.5, 0.4], [0, 1]]), "sum to 1, but row 1 sums to 0.9"),
        (lambda: geo.Soft([[3, 2], [1, 1], [0, 1]]), "use Soft.from_counts"),
        (lambda: geo.Soft([[1.2, -0.2], [1, 0], [0, 1]]), "negative, but row 0"),
        (lambda: geo.Soft([[0.2], [0.1], [0.5]]), r"shape \(n,\) or \(n, K\)"),
        (lambda: geo.Soft(["a", "b", "a"]), "must be numeric"),
        (lambda: geo.Soft([0.2, 0.5]), "3 rows, but y has length 2"),
        (lambda: geo.Soft([0, 0, 0]), "Only one class"),
        (lambda: geo.Soft([0.2, 0.5, 0.1], classes="aa"), "2 different classes"),
        (lambda: geo.Soft.from_counts([3, 1, 2]), "failures and successes"),
        (lambda: geo.Soft.from_counts([[3, -1], [1, 1], [0, 1]]), "Counts must not be negative"),
        (lambda: [0.2, 0.5, 0.1], r"pass geo.Soft\(y\)"),
    ],
)
def test_bad_targets_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        geo.fit([[0.0], [1], [2]], make())
