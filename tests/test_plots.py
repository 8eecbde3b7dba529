"""What is drawn, read back from the figure and checked against the mathematics."""

import pickle
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import optax
import pandas as pd
import pytest
from colorspacious import cspace_convert, deltaE
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, logit, ndtr, softmax
from sklearn.metrics import roc_curve
from support import OUTLIER_X, OUTLIER_Y, log_objective, simulate, three_classes

import geolr_jax as geo
from geolr_jax import plots
from geolr_jax.plots.canvas import rendered

FLAT = simulate(100, 2, raw=False)
ONE = FLAT[0][:, :1], FLAT[1]


def axes(figure):
    figure.draw_without_rendering()
    return figure.axes[0]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def segments(ax):
    """Of each collection of lines, in the order drawn."""
    return [each.get_segments() for each in ax.collections if isinstance(each, LineCollection)]


def dots(ax):
    return [line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"]


def curve(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata().T


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.quick
def test_a_plane_its_normal_distances_cases_and_contours(standardize):
    X, y = FLAT[0] * ([1, 300] if standardize else [1, 1]), FLAT[1]
    fit = geo.fit(X, y, standardize=standardize)
    ax = axes(plots.plane(fit, X, y))
    distances, (boundary,) = segments(ax)
    assert_allclose(fit.decision_function(boundary), 0, atol=1e-9)

    rows, feet = np.array(distances).swapaxes(0, 1)
    assert_allclose(rows, X)
    assert_allclose(fit.decision_function(feet), 0, atol=1e-9)
    on_page = ax.transData.transform
    along = np.diff(on_page(boundary), axis=0)[0]
    assert_allclose((on_page(rows) - on_page(feet)) @ along, 0, atol=1e-6)
    (arrow,) = ax.texts
    assert_allclose((on_page(arrow.xy) - on_page(arrow.xyann)) @ along, 0, atol=1e-6)
    assert fit.decision_function([arrow.xy]) > 0

    right = fit.predict(X) == y
    cases = [(y == label) & (right == is_right) for label in (0, 1) for is_right in (True, False)]
    for drawn, case, text in zip(dots(ax), cases, legend(ax), strict=False):
        assert_allclose(drawn, X[case])
        assert text.endswith(f": {case.sum()}")
    assert_allclose(ax.collections[0].levels, logit([0.1, 0.25, 0.5, 0.75, 0.9]), atol=1e-5)


def test_several_planes_and_a_margin():
    fits = [geo.fit(*FLAT, l2=l2) for l2 in (0.1, 1)] + [geo.fit(*FLAT, "hinge", l2=0.1)]
    ax = axes(plots.plane([*fits, geo.Plane([1, 0])], *FLAT))
    *_, margins, (bare,) = segments(ax)
    assert_allclose(fits[2].decision_function(np.vstack(margins)), [-1, -1, 1, 1])
    assert_allclose(bare[:, 0], 0, atol=1e-12)
    wrong = [np.sum(fit.predict(FLAT[0]) != FLAT[1]) for fit in fits]
    names = ["log, l2=0.1", "log, l2=1", "hinge"]
    assert legend(ax)[2:5] == [f"{n}: {w} wrong" for n, w in zip(names, wrong, strict=True)]


def test_a_far_point_is_marked_at_the_edge_but_a_far_class_is_shown():
    ax = axes(plots.plane(geo.Plane([1, 0]), OUTLIER_X, OUTLIER_Y))
    assert ax.get_xlim()[1] < 10
    assert "at (52, 0)" in [text.get_text() for text in ax.texts]
    rare = np.arange(100) < 3
    assert (
        axes(plots.plane(geo.Plane([1, 0]), FLAT[0] + 50 * rare[:, None], rare)).get_xlim()[1] > 50
    )


def test_regions_and_curved_boundaries():
    X, y = simulate(200, 4, raw=False)[0][:, :2], three_classes(200)
    fit = geo.fit(X, y)
    (lines,) = segments(ax := axes(plots.plane(fit, X, y)))
    second, best = np.sort(fit.decision_function(np.vstack(lines)))[:, -2:].T
    assert_allclose(second, best, atol=0.05)
    for label, region in enumerate(ax.collections[:3]):
        inside = region.get_paths()[0].contains_points(X)
        assert np.mean(inside == (fit.predict(X) == label)) > 0.99

    fit = geo.fit(*FLAT, degree=2)
    (lines,) = segments(axes(plots.plane(fit, *FLAT)))
    assert_allclose(fit.decision_function(np.vstack(lines)), 0, atol=1e-3)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, pd.DataFrame])
def test_the_view_along_the_normal_and_the_widest_direction_left(container):
    X, y = simulate(100, 4)
    fit = geo.fit(container(X), y, l2=0.01, standardize=True)
    distances, _ = segments(axes(plots.plane(fit, container(X), y)))
    across, up = np.array(distances)[:, 0].T
    Z, normal = (X - X.mean(0)) / X.std(0), fit.coef * X.std(0)
    assert_allclose(across, (X @ fit.coef + fit.intercept) / np.linalg.norm(normal))
    left = Z - np.outer(Z @ normal, normal) / (normal @ normal)
    assert_allclose(abs(up), abs(left @ np.linalg.svd(left)[2][0]), atol=1e-6)


def test_two_planes_are_seen_edge_on_and_a_third_is_said_not_to_be(data):
    X, y = data
    fits = [geo.fit(X, y, l2=l2, standardize=True) for l2 in (0, 10, 0.1)]
    ax = axes(plots.plane(fits[:2], X, y, limits=[[-99, 99], [-99, 99]]))
    for fit, ((start, end),) in zip(fits, segments(ax), strict=False):
        sides = (np.vstack(dots(ax)) - start) @ ((end - start)[::-1] * [1, -1]) > 0
        assert np.ptp(1 * (sides == fit.predict(X)[np.argsort(y, kind="stable")])) == 0
    assert "approximate" not in ax.get_legend().get_title().get_text()
    assert "approximate" in axes(plots.plane(fits, X, y)).get_legend().get_title().get_text()


def test_a_view_of_many_planes_is_chosen_by_their_scores_not_by_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    angles = 2 * np.pi * np.arange(5) / 5
    y = np.argmax(5 * X[:, :2] @ [np.cos(angles), np.sin(angles)] + rng.gumbel(size=(600, 5)), 1)
    X *= [1, 1, 100, 1000]
    fit = geo.fit(X, y, l2=1e-3)
    ax = axes(plots.plane(fit, X, y, limits=[[-9, 9], [-9, 9]]))
    regions = [each.get_paths()[0] for each in ax.collections[:5]]
    own = [
        region.contains_points(right) for region, right in zip(regions, dots(ax)[::2], strict=True)
    ]
    assert np.concatenate(own).mean() > 0.95


def test_rows_that_coincide_do_not_hide_each_other():
    X = FLAT[0].round()
    ax = axes(plots.plane(geo.fit(X, FLAT[1]), X, FLAT[1]))
    assert len(np.unique(drawn := np.vstack(dots(ax)), axis=0)) == 100
    assert sorted(drawn.round().tolist()) == sorted(X.tolist())


def test_a_threshold_moves_the_boundary_and_an_offset_counts():
    fit = geo.fit(*FLAT).with_threshold(0.8)
    _, (line,) = segments(axes(plots.plane(fit, *FLAT)))
    assert_allclose(fit.predict_proba(line)[:, 1], 0.8)
    offset = np.random.default_rng(0).normal(size=100) + 2 * FLAT[1]
    fit = geo.fit(*FLAT, offset=offset)
    wrong = np.sum(fit.predict(FLAT[0], offset=offset) != FLAT[1])
    assert sum(map(len, dots(axes(plots.plane(fit, *FLAT, offset=offset)))[1::2])) == wrong
    for draw in (plots.plane, plots.landscape):
        with pytest.raises(ValueError, match="had an offset"):
            draw(fit, *FLAT)
        assert "offset" in axes(draw(fit, *FLAT, offset=0)).get_legend().get_title().get_text()


def test_a_diverged_run_and_narrow_bounds_can_be_read():
    with pytest.warns(geo.FitWarning):
        run = geo.train(*ONE, "squared", optimizer=optax.sgd(30.0))
    ax = axes(plots.landscape(run, *ONE))
    assert (np.abs(ax.axis()).max() < 1e3, legend(ax)[0]) == (True, "squared (stalled)")
    assert plots.training(run).axes[0].get_ylim()[1] < 1e4
    fit = geo.fit(*FLAT, bounds={0: (0.3, 0.305)})
    assert axes(plots.landscape(fit, *FLAT)).get_xlim() == (0.3, 0.305)
    fit = geo.fit(*FLAT, bounds={0: (0.3, 0.3)})
    assert axes(plots.landscape(fit, *FLAT)).get_xlabel() == "weight of x1"


def test_curves_of_an_evaluation():
    fit = geo.fit(*FLAT).with_threshold(0.7)
    scores, called = geo.evaluate(fit, *FLAT), fit.predict(FLAT[0])
    ax = axes(plots.roc(scores))
    expected = roc_curve(FLAT[1], fit.decision_function(FLAT[0]), drop_intermediate=False)[:2]
    assert_allclose(ax.lines[0].get_xydata().T, expected)
    assert_allclose(dots(ax)[0][0], [called[FLAT[1] == label].mean() for label in (0, 1)])
    cells = [int(text.get_text()) for text in axes(plots.confusion(scores)).texts]
    assert cells == np.bincount(2 * FLAT[1] + called).tolist()


def test_histograms_of_signed_distance(data):
    X, y = data
    fit, weight = geo.fit(X, y), np.arange(200) % 3
    ax = axes(plots.distances(fit, X, y, sample_weight=weight))
    for label, stairs in enumerate(ax.patches):
        shares, edges, _ = stairs.get_data()
        repeated = fit.signed_distance(X[y == label].repeat(weight[y == label], axis=0))
        assert_allclose(shares, np.histogram(repeated, edges)[0] / repeated.size)
        assert 0 in edges


def test_one_feature():
    log, probit = geo.fit(*ONE), geo.fit(*ONE, "probit")
    ax = axes(plots.one_feature([log, probit], *ONE, threshold=0.8))
    for fit, link in ((log, expit), (probit, ndtr)):
        x, height = curve(ax, str(fit.loss))
        assert_allclose(height, link(fit.coef * x + fit.intercept))
    assert_allclose(
        curve(ax, "least squares")[1], np.polyval(np.polyfit(ONE[0][:, 0], ONE[1], 1), x)
    )
    score = np.interp(curve(ax, "score of log")[1], ax.get_ylim(), ax.child_axes[0].get_ylim())
    assert_allclose(score[380:420], (log.coef * x + log.intercept)[380:420])
    assert legend(ax)[-1] == f"threshold 0.8, at {(logit(0.8) - log.intercept) / log.coef[0]:.4g}"


def test_losses_and_their_pull():
    narrow = geo.losses.squashed.with_params(0.5)
    m, height = curve(ax := axes(plots.losses(["log", "squashed", narrow])), "log")
    assert_allclose(height, np.logaddexp(0, -m))
    assert_allclose(curve(ax, "squashed, 0.5")[1], expit(-2 * m))
    assert_allclose(curve(axes(plots.losses("log", pull=True)), "log")[1], expit(-m))


def heated(m, heat=1.0):
    return jax.nn.softplus(-m / heat)


def test_a_loss_of_all_scores_has_a_curve_for_each_class_if_they_differ():
    forward = geo.losses.forward.with_params([[0.9, 0.1], [0.3, 0.7]])
    squares = geo.Loss(lambda z, t: jnp.sum((z - t) ** 2), name="squares")
    ax = axes(plots.losses([forward, squares, heated], row_data={"heat": 2.0}))
    m, height = curve(ax, "forward, positive rows")
    assert_allclose(height, -np.log(0.7 * expit(m) + 0.1 * expit(-m)))
    negative = 0.9 * expit(m) + 0.3 * expit(-m)
    assert_allclose(curve(ax, "forward, negative rows")[1], -np.log(negative))
    assert_allclose(curve(ax, "squares")[1], (m / 2 - 1) ** 2 + (m / 2) ** 2)
    assert_allclose(curve(ax, "heated")[1], np.logaddexp(0, -m / 2))
    pull = curve(axes(plots.losses(forward, pull=True)), "forward, negative rows")[1]
    assert_allclose(pull, 0.6 * expit(m) * expit(-m) / negative)
    for loss, row_data, reason in (
        (geo.losses.forward.with_params(np.eye(3)), None, "only for two classes"),
        (heated, {"heat": np.ones(5)}, "one row's row_data"),
        ("log", {"heat": 2.0}, "No loss takes 'heat'"),
    ):
        with pytest.raises(ValueError, match=reason):
            plots.losses(loss, row_data=row_data)


def test_soft_labels_are_drawn_and_counted_by_their_shares():
    X, rng = FLAT[0], np.random.default_rng(0)
    counts = rng.poisson(3 * softmax(X @ [[0, 1], [0, 1]], axis=1)) + np.array([1, 1])
    y, trials = geo.Soft.from_counts(counts), counts.sum(axis=1)
    fit = geo.fit(X, y)
    called = fit.predict(X)
    errors = counts[called == 1, 0].sum(), counts[called == 0, 1].sum()

    ax = axes(plots.plane(fit, X, y))
    (pies,) = (each for each in ax.collections if isinstance(each, PolyCollection))
    corners = np.array([path.vertices @ [1, 1j] for path in pies.get_paths()])
    turns = np.angle(corners[:, 1:-2] / corners[:, 2:-1]).sum(axis=1) / (2 * np.pi)
    assert_allclose(turns.reshape(-1, 2), counts / trials[:, None])
    assert_allclose(pies.get_offsets()[::2], X)
    assert f"wrong: {sum(errors)} of {counts.sum()} trials" in legend(ax)
    title = plots.surface(fit, X, y).layout.title.text
    assert "false positives {}, false negatives {},".format(*errors) in title

    x, line = curve(axes(plots.one_feature(geo.Plane([1]), X[:, :1], y)), "least squares")
    each_trial = X[:, 0].repeat(trials), np.tile([0, 1], len(X)).repeat(counts.ravel())
    assert_allclose(line, np.polyval(np.polyfit(*each_trial, 1), x))


@pytest.mark.parametrize("classes", [2, 3])
def test_histograms_of_counts_are_those_of_a_row_for_each_trial(classes):
    X, counts = FLAT[0], np.random.default_rng(0).poisson(1, (100, classes)) + np.eye(classes)[0]
    plane = geo.Plane([1, 2] if classes == 2 else [[1, 0], [0, 1], [-1, -1]])
    rows, labels = np.nonzero(counts)
    soft = axes(plots.distances(plane, X, geo.Soft.from_counts(counts)))
    hard = axes(plots.distances(plane, X[rows], labels, sample_weight=counts[rows, labels]))
    assert legend(soft) == legend(hard)
    for label, bars in enumerate(soft.patches):
        shares, edges, _ = bars.get_data()
        wrong = (
            shares[edges[:-1] > -1e-9] if (classes, label) == (2, 0) else shares[edges[1:] < 1e-9]
        )
        assert legend(hard)[label] == f"{label}: {wrong.sum():.1%} wrong"


def test_a_landscape_includes_soft_labels_row_data_and_the_penalty():
    X, q, heat = ONE[0], 0.2 + 0.7 * ONE[1], np.linspace(0.5, 2, 100)
    rows = {"X": X, "y": geo.Soft(q), "row_data": {"heat": heat}}
    fit = geo.fit(loss=heated, penalty=lambda w: jnp.sum((w - 1) ** 2), **rows)
    ax = axes(plots.landscape(fit, weights="x0", **rows))
    w, values = ax.lines[0].get_xydata().T
    m = (np.outer(w, X) + fit.intercept) / heat
    expected = np.mean(q * np.logaddexp(0, -m) + (1 - q) * np.logaddexp(0, m), axis=1)
    assert_allclose(values, expected + (w - 1) ** 2)
    assert "made on other rows" not in ax.get_legend().get_title().get_text()
    with pytest.raises(ValueError, match="The fit had row_data"):
        plots.landscape(fit, X, rows["y"])


def test_a_report_says_why_a_loss_has_no_curve(pictures):
    (result,) = pictures["ablation"][0]
    saved = {"gce": {"params": [0.3]}, "smoothed": {"params": [0.1]}, "mine": {"params": []}}
    settings = {"classes": [0, 1, 2], "losses": result.settings["losses"] | saved}
    page = plots.report(replace(result, settings=result.settings | settings))
    assert "no curve of smoothed: it depends on every class" in page
    assert "no curve of mine: the result has no fit" in page
    assert "no curve of gce" not in page


def test_a_landscape_is_the_objective_and_carries_the_track():
    run = geo.train(*ONE, l2=0.1, optimizer=optax.adam(0.3))
    ax = axes(plots.landscape(run, *ONE))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("weight of x0", "intercept")
    assert_allclose(ax.lines[1].get_xydata(), np.column_stack(run.trajectory.plane))
    contours = ax.collections[1]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        values = [log_objective(geo.Plane(p[:1], p[1]), *ONE, l2=0.1) for p in path.vertices]
        assert_allclose(values, level, rtol=2e-3)


@pytest.mark.parametrize(
    ("columns", "classes", "options"),
    [
        (4, 2, {"l1": 0.01, "class_weight": "balanced", "standardize": True}),
        (4, 3, {"l2": 0.01}),
        (4, 3, {"loss": "squared"}),
        (2, 2, {"loss": "squashed", "standardize": True}),
        (2, 2, {"bounds": (0, None), "fit_intercept": False}),
    ],
)
def test_a_landscape_is_lowest_at_the_fit(data, columns, classes, options):
    X, y = data[0][:, :columns], data[1] if classes == 2 else three_classes(200)
    run = geo.train(X, y, optimizer=optax.lbfgs(), **options)
    for result in (run, geo.fit(X, y, **options)):
        levels = axes(plots.landscape(result, X, y)).collections[0].levels
        assert result.objective - 1e-6 <= levels[0] < result.objective + 0.02


def test_training_curves_and_sweeps():
    run = geo.train(*FLAT, validation=0.3)
    left, right = plots.training(run).axes
    assert_allclose(curve(left, "log"), [run.trajectory.step, run.trajectory.objective])
    assert_allclose(curve(right, "log, held out")[1], run.trajectory.validation_accuracy)
    sweep = geo.sweep(*FLAT, optimizer=optax.sgd, learning_rate=[1e-3, 1], max_steps=20)
    gap = sweep.curves.objective[0, 1, 0] / geo.fit(*FLAT).objective - 1
    assert_allclose(curve(axes(plots.sweep(sweep)), "sgd at 1")[1], gap, rtol=1e-6)


def test_paths_and_cross_validation_in_any_order(data):
    cv = geo.cross_validate(*data, l1=[0.1, 0, 0.01], standardize=True)
    ax = axes(plots.path(cv))
    weights = cv.path.coef[[1, 2, 0], 1] * data[0][:, 1].std()
    assert_allclose(curve(ax, "x1"), [[0, 0.01, 0.1], weights])
    assert f"best: {cv.best.l1:.3g}" in legend(ax)
    ax = axes(plots.cross_validation(cv))
    assert_allclose(ax.lines[0].get_ydata(), cv.mean[[1, 2, 0]])
    assert_allclose(np.ptp(segments(ax)[0], axis=1)[:, 1], 2 * cv.standard_error[[1, 2, 0]])


def test_intervals_a_fan_and_influence():
    boot = geo.bootstrap(*FLAT, resamples=20)
    (bars,) = segments(axes(plots.bootstrap(boot, level=0.8)))
    assert_allclose(np.array(bars)[..., 0].T, boot.interval(0.8))
    for fit, (line,) in zip(
        [boot.fit, *boot.fits], segments(axes(plots.fan(boot, *FLAT))), strict=True
    ):
        assert_allclose(fit.decision_function(line), 0, atol=1e-9)
    influence = geo.influence(boot.fit, *FLAT)
    first, row = axes(plots.influence(influence)).texts[0], influence.turn.argmax()
    assert (first.get_text(), first.xy) == (
        f"row {row}",
        (influence.leverage[row], influence.turn[row]),
    )


@pytest.fixture(scope="module")
def pictures():
    """Every kind, as a function of the axes, on names that Matplotlib would take for TeX."""
    X, y = (
        pd.DataFrame(FLAT[0], columns=["_$\\a$", "$\\b$"]),
        np.array(["_$\\c$", "$\\d$"])[FLAT[1]],
    )
    loss = replace(geo.losses.log, name="_$\\e$")
    fit, run, boot = (
        geo.fit(X, y, loss),
        geo.train(X, y, loss),
        geo.bootstrap(X, y, loss, resamples=9),
    )
    cv, one = geo.cross_validate(X, y, loss, l2=[1, 0.1]), geo.fit(X.iloc[:, :1], y, loss)
    ablation = geo.ablate(X, y, [loss], penalties=["l2"])
    return {
        "plane": ((fit, X, y), "abcde"),
        "projection": ((fit, X, y), "cde"),
        "distances": ((fit, X, y), "cde"),
        "one_feature": ((one, X, y), "acde"),
        "losses": ((loss,), "e"),
        "landscape": ((fit, X, y), "abe"),
        "training": ((run,), "e"),
        "sweep": ((geo.sweep(X, y, optimizer={"$\\e$": optax.sgd}, max_steps=5),), "e"),
        "path": ((cv,), "ab"),
        "cross_validation": ((cv,), "e"),
        "bootstrap": ((boot,), "ab"),
        "fan": ((boot, X, y), "abcde"),
        "influence": ((geo.influence(fit, X, y),), ""),
        "ablation": ((ablation,), "e"),
        "inference": ((geo.infer(fit, X, y),), "ab"),
        "confusion": ((scores := geo.evaluate(fit, X, y),), "cd"),
        **dict.fromkeys(("roc", "precision_recall", "calibration"), ((scores,), "e")),
    }


def test_each_takes_axes_and_keeps_names_as_text(pictures):
    others = {"COLORS", "SERIES", "color", "report", "surface", "moving_plane", "moving_outlier"}
    assert set(pictures) == set(plots.__all__) - others
    for name, (arguments, letters) in pictures.items():
        own = Figure()
        assert getattr(plots, name)(*arguments, ax=own.subplots(2, 2)[1, 0]) is own
        assert [ax.has_data() for ax in own.axes[:4]] == [False, False, True, False]
        for figure in (own, getattr(plots, name)(*arguments)):
            with matplotlib.rc_context({"svg.fonttype": "none"}):
                words = " ".join(ElementTree.fromstring(rendered(figure, "svg")).itertext())
            pickle.dumps(figure)
            assert all(f"$\\{letter}$" in words for letter in letters), name


def test_a_loss_has_one_colour_throughout(pictures):
    color = plots.color("_$\\e$").lower()
    assert list(plots.COLORS.values()).count(plots.color("log")) == 1
    for name, (arguments, _) in pictures.items():
        ax = getattr(plots, name)(*arguments).axes[0]
        handles = ax.get_legend().get_lines() if ax.get_legend() else []
        used = {to_hex(line.get_color()) for line in [*ax.lines, *handles]}
        assert (color in used) == (name not in ("sweep", "path", "influence", "confusion")), name


@pytest.mark.parametrize("kind", ["protanomaly", "deuteranomaly", "tritanomaly"])
def test_colour_blind_readers_can_tell_the_colours_apart(kind):
    losses = [*map(plots.color, geo.losses.BUILT_IN), *plots.style.SPARE]
    for colors in (losses, plots.SERIES):
        blind = {"name": "sRGB1+CVD", "cvd_type": kind, "severity": 100}
        seen = cspace_convert(list(map(to_rgb, colors)), blind, "sRGB1").clip(0, 1)
        assert min(deltaE(a, b) for a, b in combinations(seen, 2)) > 10


def test_many_rows_give_small_pictures_and_a_small_page(pictures, tmp_path):
    rng, (result,) = np.random.default_rng(0), pictures["ablation"][0]
    fit = pictures["plane"][0][0]
    X, y = rng.normal(size=(1_000_000, 2)), fit.classes[1 * (np.arange(1_000_000) < 300)]
    ax = axes(plots.plane(fit, X, y))
    counts = [len(case) for case in dots(ax)]
    assert sum(counts) < 2500
    assert sum(counts[2:]) > 100  # The rare class is not lost.
    assert sum(int(text.split(": ")[1].replace(",", "")) for text in legend(ax)[:4]) == 1_000_000
    assert len(plots.report(result, X, y)) < 300_000
    assert len(plots.surface(fit, X, y).to_json()) < 500_000

    result.save(tmp_path / "saved.json")
    page = plots.report(geo.Ablation.load(tmp_path / "saved.json"), out=tmp_path / "page.html")
    assert result.finding in page == (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_fit_with_no_weights_or_a_lost_class_is_still_drawn(data):
    assert "log (all weights are 0)" in legend(axes(plots.plane(geo.fit(*data, l1=100), *data)))
    X, y = data[0], three_classes(200)
    with pytest.warns(geo.FitWarning, match="missing_class"):
        fit = geo.fit(X, y, sample_weight=y > 0)
    assert f"wrong: {np.sum(fit.predict(X) != y)}" in legend(axes(plots.plane(fit, X, y)))
    assert "squared" in legend(axes(plots.plane(geo.fit(X[:, :1], y, "squared"), X[:, :1], y)))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit, X, y: plots.plane(fit, X, y + 1), "labels must be 0, 1"),
        (lambda fit, X, y: plots.plane(fit, X[:, :1], y), "X has 1 columns"),
        (lambda fit, X, y: plots.plane(fit, X * np.nan, y), "missing value"),
        (lambda fit, X, y: plots.plane([], X, y), "nothing to draw"),
        (lambda fit, X, y: plots.plane(X, fit, y), "Expected fits or planes"),
        (lambda fit, X, y: plots.plane(geo.Plane([1, 2, 3]), X, y), r"shape \(2,\)"),
        (lambda fit, X, y: plots.plane([fit, geo.fit(X, y, positive=0)], X, y), "same classes"),
        (lambda fit, X, y: plots.plane(fit, X, y, limits=(0, 1)), "limits must be"),
        (lambda fit, X, y: plots.one_feature(fit, X, y), "2 features"),
        (lambda fit, X, y: plots.training(fit), "Expected runs"),
        (lambda fit, X, y: plots.landscape(fit, X, y, weights=["x3"]), "not a column"),
        (lambda fit, X, y: plots.surface(geo.fit(X, y, "squared"), X, y), "no probabilities"),
        (lambda fit, X, y: plots.moving_outlier(X, y, row=100), "no row 100"),
    ],
)
def test_a_mistake_is_named(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(geo.fit(*FLAT), *FLAT)


def test_ablations_side_by_side_share_a_legend(data):
    scaled = geo.MarginLoss(
        lambda m, k: geo.losses.log(k * m), params=(1.0,), name="k", convex=True
    )
    how = {"penalties": "none", "corruptions": {"flip": [0.1, 0.2]}, "folds": 2}
    first = geo.ablate(*data, [scaled.with_params(0.5), scaled], **how)
    figure = geo.plots.ablation({"one": first, "two": geo.ablate(*data, {"usual": "log"}, **how)})
    assert [ax.get_title() for ax in figure.axes] == ["one", "two"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["k(0.5)", "k(1)", "usual"]
    assert figure.axes[0].get_xticks().tolist() == [0, 0.1, 0.2]


def test_each_value_of_a_parameter_has_its_own_validation_curve(data):
    loss = geo.losses.smoothed.with_params([0.1, 0.5])
    cv = geo.cross_validate(*data, loss, l2="auto", grid_size=3, folds=2)
    curves = [bars.lines[0].get_xydata() for bars in plots.cross_validation(cv).axes[0].containers]
    expected = np.column_stack([cv.path.l2, cv.mean]).reshape(2, 3, 2)[:, ::-1]
    np.testing.assert_allclose(curves, expected)


def test_weights_do_not_change_the_counts_of_rows():
    X, y = FLAT
    fit = geo.fit(X, y, class_weight={0: 1, 1: 3})
    count = np.sum((y == 1) & (fit.predict(X) == 1))
    assert f"1, right: {count}" in legend(axes(plots.plane(fit, X, y)))

    x, weight = X[:, :1], np.linspace(0.5, 4, len(y))
    fit = geo.fit(x, y, sample_weight=weight)
    soft = geo.Soft(0.2 + 0.6 * y)
    for labels in (y, soft):
        weighted = legend(axes(plots.one_feature(fit, x, labels, sample_weight=weight)))
        plain = legend(axes(plots.one_feature(fit, x, labels)))
        assert weighted == plain
