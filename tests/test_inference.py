"""Errors, tests and effects, against statsmodels and against their definitions."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, signal, sparse, stats
from scipy.special import expit, log_softmax, softmax
from support import simulate, three_classes

import geolr_jax as geo
from geolr_jax.fitting.likelihoods import Likelihood
from geolr_jax.plots import views
from geolr_jax.plots.scenes import Scene

X, Y = simulate(200, 4)
Y3, Z = three_classes(200), np.column_stack([X, np.ones(200)])
RNG = np.random.default_rng(0)
GROUPS, COUNTS, OFFSET = RNG.integers(0, 40, 200), RNG.poisson(1.5, 200), RNG.normal(size=200)
TABLE = pd.DataFrame({"age": X[:, 0], "dose": X[:, 1], "site": RNG.choice(list("abc"), 200)})
TIGHT = {"disp": 0, "tol": 1e-13}
PEERS = {"log": (Y, sm.Logit), "probit": (Y, sm.Probit), "softmax": (Y3, sm.MNLogit)}


def inferred(X=X, y=Y, loss="log", fit=(), **how):
    rows = {name: how[name] for name in ("sample_weight", "offset") if name in how}
    return geo.infer(geo.fit(X, y, loss, **dict(fit), **rows), X, y, **how)


def errors(found):
    """Shaped like statsmodels' parameters."""
    both = np.append(found.se, np.expand_dims(found.intercept_se, -1), axis=-1)
    return both[-2:].T if both.ndim > 1 else both


@pytest.mark.parametrize("model", PEERS)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"errors": "HC0"}, {"cov_type": "HC0"}),
        ({"groups": GROUPS}, {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}),
    ],
)
@pytest.mark.quick
def test_errors_and_marginal_effects_match_statsmodels(model, ours, theirs):
    y, kind = PEERS[model]
    peer = kind(y, Z).fit(**TIGHT, **theirs)
    found = inferred(X, y, model.replace("softmax", "log"), information="observed", **ours)
    assert_allclose(errors(found), peer.bse, 1e-7)
    effects, expected = found.marginal_effects(), peer.get_margeff()
    assert_allclose(effects.effect.T, expected.margeff, 1e-7)
    assert_allclose(effects.se.T, expected.margeff_se, 1e-5)
    if not ours:
        assert_allclose([found.aic, found.bic], [peer.aic, peer.bic])
        assert_allclose(
            [found.pseudo_r2, *found.lr_test],
            [peer.prsquared, peer.llr, peer.df_model, peer.llr_pvalue],
            1e-5,
        )


def test_intervals_odds_and_the_wald_test():
    peer = sm.GLM(Y, Z, sm.families.Binomial(), offset=OFFSET).fit(tol=1e-13)
    found = inferred(offset=OFFSET, level=0.9)
    assert_allclose(found.covariance, peer.cov_params(), 1e-6)
    assert_allclose(np.transpose(found.odds_ratio_interval()), np.exp(peer.conf_int(0.1)[:4]))
    assert_allclose(found.intercept_interval(0.5), peer.conf_int(0.5)[4])
    assert found.null_log_likelihood == pytest.approx(peer.llnull)
    assert found.wald_test.statistic == pytest.approx(
        peer.wald_test(np.eye(5)[:4], scalar=True).statistic
    )
    ends = np.array(found.probability_interval(X[:9], offset=OFFSET[:9]))
    assert_allclose(
        ends[..., 1].T, peer.get_prediction(Z[:9], offset=OFFSET[:9]).conf_int(alpha=0.1)
    )
    assert_allclose(ends[::-1, :, 0], 1 - ends[..., 1])


def delta_method(function, found, step=1e-6):
    """The errors of a function of the terms, by differences."""
    table = found.to_dict()
    terms, moves = table["coef"], step * np.diag(table["se"])
    slopes = np.array([function(terms + move) - function(terms - move) for move in moves])
    slopes = np.moveaxis(slopes, 0, -1) / (2 * step * table["se"])
    return np.sqrt(np.sum(slopes @ found.covariance * slopes, axis=-1))


def test_probability_intervals_of_softmax():
    def log_odds(terms):
        scores = np.pad(X[:5] @ terms[:8].reshape(2, 4).T + terms[8:], [(0, 0), (1, 0)])
        return stats.logistic.ppf(softmax(scores, axis=1))

    found = inferred(X, Y3)
    center, reach = (
        log_odds(found.to_dict()["coef"]),
        stats.norm.isf(0.025) * delta_method(log_odds, found),
    )
    assert_allclose(
        found.probability_interval(X[:5]), expit([center - reach, center + reach]), 1e-6
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_category_or_an_interaction_changes_as_a_whole(fit_intercept):
    options = {"interactions": [("age", "site"), ("age", "dose"), ("age", "age")]}
    found = inferred(TABLE, fit=options | {"fit_intercept": fit_intercept})

    def effects(terms):
        def mean(**changed):
            features = found.fit.encoding.features(TABLE.assign(**changed)).values
            return expit(features @ terms[: features.shape[1]] + terms[-1] * fit_intercept).mean()

        slopes = [
            (mean(**{c: TABLE[c] + 1e-4}) - mean(**{c: TABLE[c] - 1e-4})) / 2e-4
            for c in ("age", "dose")
        ]
        return np.array([*slopes, *(mean(site=level) - mean(site="a") for level in "bc")])

    ours = found.marginal_effects()
    assert ours.terms == ["age", "dose", "site[b]", "site[c]"]
    assert_allclose(ours.effect, effects(found.to_dict()["coef"]), 1e-6)
    assert_allclose(ours.se, delta_method(effects, found, 1e-4), 1e-4)


@pytest.mark.parametrize("how", [{}, {"errors": "hc1"}, {"groups": GROUPS}])
def test_repeats_equal_repeated_rows(how):
    repeated = {name: v.repeat(COUNTS) if name == "groups" else v for name, v in how.items()}
    expected = inferred(X.repeat(COUNTS, 0), Y.repeat(COUNTS), **repeated)
    found = inferred(sample_weight=COUNTS, weights_are="repeats", **how)
    assert_allclose([*errors(found), found.bic], [*errors(expected), expected.bic], 1e-7)
    assert_allclose(found.marginal_effects().se, expected.marginal_effects().se, 1e-6)
    assert "Weights count as repeats" in str(found)


def sandwich(fit_to, y=Y, step=1e-4):
    """HC0 by its definition: the summed squares of each row's effect on the terms, by refits."""
    moves = step * np.eye(y.size)
    fits = fit_to(np.vstack([1 + moves, 1 - moves]))
    up, down = np.split(np.append(fits.coef, fits.intercept[..., None], axis=-1), 2)
    return np.linalg.norm((up - down) / (2 * step), axis=0)


def test_sampling_and_class_weights_get_a_sandwich_whatever_their_scale():
    weight = (COUNTS + 0.5) * np.where(Y, 3, 1)
    expected = sandwich(lambda w: geo.fit_many(X, Y, sample_weight=w * weight, tol=0))
    found = inferred(sample_weight=1e3 * (COUNTS + 0.5), fit={"class_weight": {1: 3}})
    assert_allclose(errors(found), expected * np.sqrt(200 / 195), 1e-5)
    assert (found.aic, found.lr_test, "sampling weights" in str(found)) == (None, None, True)
    assert_allclose(inferred(sample_weight=np.full(200, 7)).se, inferred().se)


@pytest.mark.parametrize(
    ("loss", "y", "options"),
    [
        (geo.MarginLoss(lambda m: jnp.log1p(jax.nn.softplus(-m))), Y, {}),
        ("exponential", Y, {"fit_intercept": False}),
        ("probit", Y3, {}),
        ("squashed", Y, {}),
        ("distance", Y3, {}),
        ("distance", Y, {"fit_intercept": False}),
    ],
)
def test_any_smooth_loss_gets_a_sandwich(loss, y, options):
    rows = simulate(200, 4, raw=False)[0]
    found = inferred(rows, y, loss, options, errors="hc0")
    options = options | {"init": found.fit, "tol": 1e-15}
    expected = sandwich(
        lambda w: geo.fit_many(rows, y, loss, sample_weight=w, **options), step=1e-2
    )
    assert_allclose(found.se, expected[..., :4], 1e-3)
    assert_allclose(np.nan_to_num(found.intercept_se), expected[..., 4], 1e-3)
    assert (found.log_likelihood, inferred(rows, y, loss).errors) == (None, "hc1")


def test_units_origins_and_sparse_rows_change_nothing():
    plain, clustered = inferred(), inferred(groups=GROUPS)
    far = inferred(X * [1e-9, 1, 1e9, 1] + [0, 2**30, 0, 0])
    assert_allclose(far.z, plain.z, 1e-5)
    assert_allclose(far.marginal_effects().z, plain.marginal_effects().z, 1e-5)
    found = inferred(sparse.csr_array(X), groups=GROUPS)
    assert_allclose(errors(found), errors(clustered))
    assert_allclose(found.marginal_effects().se, clustered.marginal_effects().se, 1e-6)
    assert_allclose(found.score_interval(sparse.csr_array(X)), clustered.score_interval(X))


@pytest.mark.parametrize("y", [Y, Y3])
def test_a_profile_interval_ends_where_the_likelihood_has_fallen(y):
    found = inferred(X, y)
    place = (2, 1)[-found.coef.ndim :]
    for end in found.interval(0.99, "profile"):
        lower, upper = (np.full(found.coef.shape, side) for side in (-np.inf, np.inf))
        lower[place] = upper[place] = end[place]
        held = geo.fit(X, y, bounds=(lower, upper))
        assert 400 * (held.objective - found.fit.objective) == pytest.approx(
            stats.chi2.ppf(0.99, 1)
        )


def penalised_likelihood(terms, Z, y, weight):
    """Jeffreys' penalty on a softmax, restated."""
    logs = log_softmax(np.pad(Z @ terms.reshape(-1, Z.shape[1]).T, [(0, 0), (1, 0)]), axis=1)
    p = np.exp(logs[:, 1:])
    bends = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
    information = np.einsum("n,nkl,ni,nj->kilj", weight, bends, Z, Z).reshape(terms.size, -1)
    return weight @ logs[np.arange(y.size), y] + np.linalg.slogdet(information)[1] / 2


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_firth_is_finite_on_separated_classes(classes, container):
    rows, weight = simulate(30, 2, raw=False)[0], 1 + np.arange(30) % 2
    y, design = np.digitize(rows[:, 0], [-0.3, 0.4][: classes - 1]), sm.add_constant(rows, False)
    fit = geo.fit(container(rows), y, firth=True, sample_weight=weight)
    terms = np.column_stack([np.atleast_2d(fit.coef), fit.intercept])[1 - classes :].ravel()
    assert penalised_likelihood(terms, design, y, weight) == pytest.approx(-45 * fit.objective)
    best = optimize.minimize(
        lambda t: -penalised_likelihood(t, design, y, weight), 0 * terms, jac="3-point", tol=1e-9
    )
    assert_allclose(terms, best.x, 1e-5)


def test_firth_adds_a_half_to_each_cell_of_a_table_in_any_batch():
    counts = np.array([[5, 0, 2, 9], [3, 4, 1, 1], [7, 0, 0, 1]])
    fits = geo.fit_many([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=counts, firth=True)
    assert_allclose(fits.coef[:, 0], np.log(counts + 0.5) @ [1, -1, -1, 1], 1e-6)
    assert not geo.bootstrap(X[:15], Y[:15], firth=True, resamples=5).failed


@pytest.mark.parametrize("far", [30, 100])
def test_firth_finds_the_better_of_two_maxima(far):
    x = np.array([-3, -2, -1, 1, 2, 3, far], float)
    design, y = np.column_stack([x, np.ones(7)]), 1 * (x > 0)
    weights = np.geomspace(1e-2, 2, 600)
    profile = np.array(
        [
            -optimize.minimize_scalar(
                lambda b, w=w: -penalised_likelihood(np.array([w, b]), design, y, np.ones(7))
            ).fun
            for w in weights
        ]
    )
    peaks = profile[signal.argrelmax(profile)]
    assert np.ptp(peaks) > 0.3
    assert -7 * geo.fit(x[:, None], y, firth=True).objective == pytest.approx(max(peaks), abs=1e-4)


def test_a_weight_that_rests_on_one_group_has_no_clustered_p_value():
    found = inferred(np.column_stack([X, GROUPS == 1]), groups=GROUPS)
    assert list(found.reasons) == ["x4"]
    assert_array_equal(np.isnan(found.marginal_effects().p), [0, 0, 0, 0, 1])
    assert np.isnan(inferred(groups=GROUPS % 3).p).all()


def test_rounding_errors_of_collinear_columns_explain_nothing():
    rounded = np.column_stack([X, X[:, 0] + X[:, 1]]).astype(np.float32)
    with pytest.warns(geo.FitWarning, match="collinear"):
        assert_allclose(inferred(rounded).lr_test, inferred().lr_test, 1e-3)


def test_only_a_diverging_weight_loses_its_p_value():
    marked = (np.arange(200) < 20) & (Y == 1)
    with pytest.warns(geo.FitWarning, match="firth=True"):
        found = inferred(np.column_stack([X, marked]))
    assert_allclose(found.p[:4], inferred(X[~marked], Y[~marked]).p, 1e-6)
    assert np.isnan([found.coef[4], found.se[4], found.p[4], found.interval().lower[4]]).all()
    assert list(found.reasons) == ["x4"]
    assert "firth=True" in found.reasons["x4"]
    assert found.lr_test is found.wald_test is None


def test_only_collinear_and_constant_columns_lose_theirs():
    wide = np.column_stack([X, X[:, 0] - 2 * X[:, 1], np.full(200, 3)])
    with pytest.warns(geo.FitWarning, match="collinear"):
        found = inferred(wide)
    plain = inferred()
    assert list(found.reasons) == ["x0", "x1", "x4", "x5"]
    assert_allclose(
        [*found.p[2:4], found.intercept_p, found.aic],
        [*plain.p[2:], plain.intercept_p, plain.aic],
        1e-6,
    )
    assert_array_equal(np.isnan(found.marginal_effects().effect), [1, 1, 0, 0, 1, 0])
    assert_allclose(found.score_interval(wide), plain.score_interval(X), 1e-6)
    assert np.isnan(found.score_interval(wide + np.eye(6)[4])).all()


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (Y, {"l2": 1e-6}, "penalty"),
        (Y3, {"l1": 0.01}, "penalty"),
        (Y, {"bounds": (0, None)}, "bound"),
        (Y, {"loss": "hinge"}, "kink"),
        (X[:, 0] > 1, {}, "separated"),
        (np.where(X[:, 0] > 1.2, 2, Y), {}, "separated"),
        (Y, {"firth": True, "class_weight": "balanced"}, "repeats"),
    ],
)
def test_no_p_value_is_given_that_is_not_valid(y, options, cause):
    found = geo.infer(geo.fit(X, y, **options), X, y)
    assert np.isnan([*found.p.ravel(), *found.se.ravel(), *np.ravel(found.intercept_p)]).all()
    assert found.lr_test is found.wald_test is found.aic is None
    assert all(cause in why for why in found.reasons.values())
    assert cause in str(found)
    assert " p " not in str(found)
    assert len(found.sentences()) == 4


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_the_scale_of_a_loss_does_not_change_its_sandwich(factor):
    scaled = geo.MarginLoss(lambda margin: factor * jax.nn.softplus(-margin), convex=True)
    assert_allclose(inferred(loss=scaled).se, inferred(errors="hc1").se, 1e-3)


@pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")
def test_equal_class_means_leave_the_distance_loss_flat():
    rows = np.tile([[1.0, 2], [-1, 0], [3, -2], [1, 4]], (2, 1))
    found = inferred(rows, np.repeat([0, 1], 4), "distance")
    assert np.isnan(found.se).all()
    assert set(found.to_dict()["note"]) == {"flat"}


@pytest.mark.parametrize("kind", ["model", "hc1"])
def test_information_that_is_not_finite_is_named(monkeypatch, kind):
    real = Likelihood.information

    def broken(self, scores, expected):
        return real(self, scores, expected) * (np.nan if expected else 1)

    monkeypatch.setattr(Likelihood, "information", broken)
    found = inferred(errors=kind)
    assert np.isnan(found.se).all()
    assert "NaN or infinite" in str(found)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_a_plane_of_any_length_is_projected_alike(size):
    def points(size):
        plane = geo.Plane(size * np.arange(1.0, 5), size)
        return views.projected(Scene.of(plane, X, Y)).points

    assert_allclose(points(size), points(1), 1e-6, 1e-6)


def test_rows_whose_variance_overflows_are_not_projected():
    planes = {str(k): geo.Plane(X[k], 0.0) for k in range(4)}
    with pytest.raises(ValueError, match="variance overflows"):
        geo.plots.projection(planes, 1e200 * X, Y)


def test_printing_and_sentences():
    table = TABLE.rename(columns={"dose": "<b>\x1b[31m"})
    labels = np.array(["well", "<i>ill"])[Y]
    found = pickle.loads(pickle.dumps(inferred(table, labels, fit={"positive": "<i>ill"})))
    assert "The positive label is '<i>ill'" in str(found)
    assert "Reference levels: site = a." in str(found)
    assert "\x1b" not in str(found) + "".join(found.sentences())
    assert not any(tag in found._repr_html_() for tag in ("<b>", "<i>"))
    assert found.to_polars()["term"].to_list() == [*found.fit.terms, "intercept"]

    age, *_, site = found.sentences()
    shifted = [found.fit.predict_proba(table.assign(age=table.age + s))[:, 1] for s in (0, 0.1)]
    rise = np.diff(shifted, axis=0).mean()
    assert age == (
        f"0.1 more in age goes with {np.exp(found.coef[0] / 10):.2f} times the odds of '<i>ill', "
        f"and a probability that is on average {100 * rise:.2g} points higher."
    )
    assert site.startswith("site = c, rather than a, goes with")
    assert site.endswith("These rows do not settle its direction.")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: geo.infer(fit, X[1:], Y[1:]), "not the optimum"),
        (lambda fit: geo.infer(geo.fit(X, Y, firth=True), X, 1 - Y), "not the optimum"),
        (lambda fit: geo.infer(fit, X, Y, errors="hc3"), "Unknown errors"),
        (lambda fit: geo.infer(fit, X, Y, groups=GROUPS, errors="model"), "clustered"),
        (lambda fit: geo.infer(fit, X, Y, groups=0 * Y), "two groups"),
        (lambda fit: geo.infer(fit, X, Y, errors="hc0").interval(method="profile"), "trust"),
        (lambda fit: inferred(sample_weight=COUNTS / 2, weights_are="repeats"), "whole numbers"),
        (lambda fit: inferred(loss="probit").odds_ratio, "not log-odds"),
        (lambda fit: inferred(fit={"l2": 1}).score_interval(X), "penalty"),
        (lambda fit: geo.fit(X, Y, firth=True, l2=1), "takes no l1, l2"),
        (lambda fit: geo.path(X, Y, firth=True), "takes no l1, l2"),
        (lambda fit: geo.train(X, Y, firth=True), "optimiser"),
        (lambda fit: geo.fit(X, Y, "brier", firth=True), "needs a likelihood"),
        (lambda fit: geo.influence(geo.fit(X, Y, firth=True), X, Y), "couples"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(geo.fit(X, Y))
