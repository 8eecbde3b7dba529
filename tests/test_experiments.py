"""Each experiment, at a small size, finds what the theory page says."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import run_all
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from sklearn.naive_bayes import GaussianNB
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture
def found(request):
    """The numbers of the experiment that the test is named for."""
    numbers, figure = import_module(request.node.name.removeprefix("test_")).run(small=True)
    figure.draw_without_rendering()
    return list(numbers.values())


def test_each_is_run_tested_and_shown():
    scripts = {file.stem for file in (ROOT / "experiments").glob("*.py")} - {"common", "run_all"}
    assert scripts == set(run_all.NAMES)
    page = (ROOT / "docs/theory.md").read_text()
    for name in scripts:
        assert f"test_{name}" in globals()
        assert f"(figures/{name}.png)" in page
        assert (ROOT / f"docs/figures/{name}.png").is_file()
        assert "geolr_jax." not in (ROOT / f"experiments/{name}.py").read_text()


def test_outlier(found):
    _, wrong, sums = found
    assert wrong == {"distance": 10, "squashed": 1, "log": 4}
    assert list(sums.values()) == approx([-42, np.hypot(42, 6)])


def test_squashing(found):
    wrong, minima = found
    assert (list(wrong.values()), minima) == ([1, 4, 10], 3)


def test_fewest_errors(found):
    least, fewest = found
    assert (least["wrong"], fewest["wrong"]) == (4, 1)
    assert least["log-loss"] < fewest["log-loss"] == approx(np.log(2), abs=1e-5)


def test_log_of_a_sum(found):
    (of_sum, log_of_sum, sum_of_logs), wrong = found[0].values(), found[1]
    assert of_sum == log_of_sum < sum_of_logs - 45
    assert wrong["log"] > wrong["squashed"]


def test_three_views(found):
    difference, _, angles = found
    assert abs(difference) < 1e-14
    assert angles["independent"][-1] < angles["independent"][0] / 5
    # The limits are the gap between the means, and that gap times the inverse covariance.
    ways = np.array([[1.5, 0.3], np.linalg.solve([[1, 0.7], [0.7, 1]], [1.5, 0.3])])
    limit = np.degrees(np.ptp(np.arctan2(ways[:, 1], ways[:, 0])))
    assert angles["correlated"][-1] == approx(limit, abs=1)


def test_the_plane_of_naive_bayes_gives_its_odds(data):
    X, y = data
    plane, peer = import_module("three_views").naive_bayes(X, y), GaussianNB().fit(X, y)
    peer.var_[:] = peer.class_prior_ @ [X[y == label].var(axis=0) for label in (0, 1)]
    assert_allclose(X @ plane.w + plane.b, np.diff(peer.predict_log_proba(X))[:, 0])


def test_separable_data(found):
    _, growth, inverse_margin, apart, early, late = found
    assert growth == approx(inverse_margin, rel=0.05)
    from_widest, from_svm, from_other = late.values()
    assert from_widest < next(iter(early.values())) / 3
    assert from_other < 5 < 20 < apart < from_svm


def test_logistic_and_svm(found):
    overlapping, wrong, separable = found
    assert (overlapping > 1, wrong) == (True, 0)
    assert separable["at l2 = 1e-12"] < separable["most"] / 4


def test_penalties(found):
    trained, tested, ranges, zeros = found
    assert trained["none"] < trained["best"] < trained["large"]
    assert tested["best"] < min(tested["none"], tested["large"]) - 0.1
    assert ranges["large"] < 0.1
    assert zeros["l2"] == zeros["l1 under plain Adam"] == 0
    assert zeros["l1"] == zeros["l1 in geo.train"] > 20


def test_straight_line(found):
    errors, outside, links_differ = found
    assert errors["line"] > 3 * max(errors["log"], errors["probit"])
    assert outside > 0.1
    assert links_differ < 0.05


def test_squared_sigmoid(found):
    bend, minima = found
    assert bend == approx(
        -np.log(2), abs=0.011
    )  # The second derivative has the sign of 2 − 3σ(−m).
    assert (minima["brier"].size, minima["log"].size) == (2, 1)


def test_threshold(found):
    assert [each["cheapest"] for each in found] == approx([0.5, 0.2, 0.9], abs=0.035)
    assert all(each["extra cost at 0.5"] > 0.4 for each in found[1:])


def test_interactions(found):
    plain, with_product = found[0].values()
    assert plain < 0.6 < 0.8 < with_product


def test_flipped_labels(found):
    chances, squashed, log = found
    # As σ(m) + σ(−m) = 1, flips turn a mean loss L into (1 − 2ρ) L + ρ, at every plane.
    assert_allclose(squashed["least remainder"], chances, atol=1e-14)
    assert_allclose(squashed["greatest remainder"], chances, atol=1e-14)
    assert max(*squashed["angle"], *squashed["shift"]) < 1e-6
    assert np.all((log["greatest remainder"] - log["least remainder"])[1:] > 0.1)

    X, y = import_module("flipped_labels").simulate(np.random.default_rng(0), 200)
    design = np.column_stack([X, np.ones(len(X))])
    peers = np.array([GLM(abs(y - p), design, Binomial()).fit(tol=1e-12).params for p in chances])
    angles = np.degrees(np.arctan2(peers[:, 1], peers[:, 0]))
    places = peers @ design.mean(axis=0) / np.linalg.norm(peers[:, :2], axis=1)
    assert_allclose(log["angle"], abs(angles - angles[0]), atol=1e-4)
    assert_allclose(log["shift"], abs(places - places[0]), atol=1e-6)
    assert log["angle"][1:].min() > 15
    assert log["shift"][1:].min() > 0.25


def test_robust_losses(found):
    clean, _, scattered, _ = found
    assert clean["log"] < 1 < clean["distance"]
    assert scattered["log"] > scattered["brier"] + 5


def test_optimizers(found):
    for steps in found:
        assert steps["lbfgs"] < min(steps["adam"], steps["sgd"]) / 2


def test_tune_robust_loss(found):
    start, end, grid = found
    assert end["shape"] == approx(grid["shape"], abs=0.04)
    assert end["validation loss"] <= grid["validation loss"] + 1e-3
    assert end["test loss"] < 0.8 * start["test loss"]
