"""Ablations, against plain loops, scikit-learn's metrics and SciPy's t distribution."""

import json
import os
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as reference
from support import simulate, three_classes

import geolr_jax as geo
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.options import Options
from geolr_jax.studies.ablation import comparisons, nested, tuning
from geolr_jax.studies.ablation.conditions import CLEAN, as_conditions
from geolr_jax.studies.ablation.draws import Draw

IDS = np.arange(200) % 4
EVERY_KIND = {"flip": 0.2, "outliers": 0.1, "clump": 0.1, "imbalance": 0.8, "noise": 0.5}


def corrupted(X, y, corruptions):
    """The matrix, and the training weights of the last condition's outer folds."""
    batch = Batch.of(X, y, "log", Options())
    draw, conditions = Draw.of(batch, IDS, None, 0), as_conditions(corruptions)
    made = nested.nest(batch.data, draw, nested.sharing(conditions, draw)[-1], 10, 0.5)
    assert not np.any(made.data.weight & made.scored_on)
    for fold, sample in enumerate(made.samples[-1, :, 0]):
        assert_array_equal(np.flatnonzero(made.scored_on[sample]), np.flatnonzero(fold == IDS))
    assert_array_equal(made.rows.labels[:200], y)
    return made.rows.features.values, made.rows.labels, made.data.weight[made.samples[-1, :, 0]]


@pytest.mark.parametrize("kind", ["outliers", "clump"])
def test_outliers_are_far_copies_of_training_rows_on_the_wrong_side(data, kind):
    X, y = data
    rows, labels, weights = corrupted(X, y, {"flip": 0.1, kind: [0.02, 0.1]})
    for fold, weight in enumerate(weights):
        train, added = fold != IDS, 200 + np.flatnonzero(weight[200:])
        assert_array_equal(weight[:200], train)
        mean, gap = X[train].mean(0), X[train & (y == 1)].mean(0) - X[train & (y == 0)].mean(0)
        sources = [np.isclose(X, mean + (row - mean) / 10).all(1).argmax() for row in rows[added]]
        assert (len(sources), len(set(sources))) == (15, 1 if kind == "clump" else 15)
        assert train[sources].all()
        assert_array_equal(labels[added], 1 - y[sources])
        assert_array_equal((rows[added] - mean) @ (gap / X[train].var(0)) < 0, labels[added])


def test_flips_imbalance_and_noise(data):
    X, y = data[0], three_classes(200)
    rows, labels, weights = corrupted(X, y, {"flip": [0.1, 0.2]})
    source = np.array([(row == X).all(1).argmax() for row in rows])
    assert np.sum(labels != y[source]) == 40
    for fold, weight in enumerate(weights):
        assert_array_equal(np.sort(source[weight]), np.flatnonzero(fold != IDS))
        assert weight[200:].sum() == np.sum(IDS[source[200:]] != fold)
    for fold, weight in enumerate(corrupted(X, y, {"imbalance": 0.75})[2]):
        counts = np.bincount(y[fold != IDS])
        counts[counts.argmin()] -= round(0.75 * counts.min())
        assert_array_equal(np.bincount(y[weight]), counts)
    rows = corrupted(X, y, {"noise": 0.5})[0]
    assert_array_equal(rows[:, :4], X)
    assert_allclose(rows[:, 4:].std(axis=0), 4, rtol=0.2)


@pytest.fixture(scope="module")
def result():
    return geo.ablate(*simulate(200, 4), ["distance", "log"], folds=IDS, corruptions=EVERY_KIND)


def chosen(records, **labels):
    return [record for record in records if labels.items() <= record.items()]


@pytest.mark.parametrize(("kind", "level"), [CLEAN, *EVERY_KIND.items()])
def test_an_ablation_reports_what_a_loop_finds(data, result, kind, level):
    (X, y), found = data, {}
    rows, labels, weights = corrupted(X, y, {} if kind == "none" else {kind: level})
    for loss in ("log", "distance"):
        cell = {"loss": loss, "penalty": "l1", "corruption": kind}
        trials = chosen(result.trials, **cell)
        clean = chosen(result.trials, **cell | CLEAN._asdict())
        for fold, weight in enumerate(weights):
            fit = geo.fit(rows[weight], labels[weight], loss, l1=trials[fold]["strength"])
            plain = geo.fit(X[fold != IDS], y[fold != IDS], loss, l1=clean[fold]["strength"])
            test, truth = rows[:200][fold == IDS], y[fold == IDS]
            cosine = (
                fit.coef[:4] @ plain.coef / np.linalg.norm(fit.coef) / np.linalg.norm(plain.coef)
            )
            expected = {
                "accuracy": reference.accuracy_score(truth, fit.predict(test)),
                "balanced_accuracy": reference.balanced_accuracy_score(truth, fit.predict(test)),
                "auc": reference.roc_auc_score(truth, fit.decision_function(test)),
                "angle": None if kind == "none" else np.degrees(np.arccos(min(cosine, 1))),
                "norm": np.linalg.norm(fit.coef),
                "nonzeros": np.count_nonzero(fit.coef),
                "log_loss": reference.log_loss(truth, fit.predict_proba(test))
                if loss == "log"
                else None,
            }
            assert {name: trials[fold][name] for name in expected} == pytest.approx(
                expected, abs=1e-5
            )
        found[loss] = np.array([trial["auc"] for trial in trials])

    (row,), differences = chosen(result.rows, **cell), found["distance"] - found["log"]
    assert_allclose([row["auc"], row["auc_se"]], [found[loss].mean(), scipy.stats.sem(found[loss])])
    error = differences.std(ddof=1) * np.sqrt(1 / 4 + 50 / 150)
    interval = scipy.stats.t.interval(0.95, 3, differences.mean(), error)
    assert_allclose([row["auc_diff_low"], row["auc_diff_high"]], interval)
    assert row["statuses"] == {"converged": 4}
    assert row["seconds"] > 0


def test_printing_plotting_and_saving(result, tmp_path):
    assert max(map(len, f"{result}\n{result.details()}".splitlines())) <= 80
    assert result.to_pandas().shape[0] == result.to_polars().height == 5 * 6
    figure = geo.plots.ablation(result)
    figure.draw_without_rendering()
    drawn = figure.axes[0].containers[0].lines[0].get_ydata()
    assert list(drawn) == [row["accuracy"] for row in result.rows[:2]]

    result.save(file := tmp_path / "result.json")
    assert geo.Ablation.load(file) == result
    saved = json.loads(file.read_text(), parse_constant=pytest.fail)
    assert (saved["settings"]["seeds"], saved["versions"]["jax"]) == ([0], jax.__version__)
    for text, message in [(json.dumps(saved | {"version": 2}), "Upgrade"), ("[1", "damaged")]:
        file.write_text(text)
        with pytest.raises(ValueError, match=message):
            geo.Ablation.load(file)


@pytest.mark.quick
def test_format_1_opens_whole():
    file = Path(__file__).with_name("ablation_format_1.json")
    result = geo.Ablation.load(file)
    assert json.loads(result.to_json()) == json.loads(file.read_text())
    assert "distance" in str(result)


def test_a_condition_does_not_depend_on_the_others(data, result, monkeypatch):
    monkeypatch.setattr(nested, "MOST_WEIGHTS", 1)
    alone = geo.ablate(
        *data, "distance", folds=IDS, corruptions={"clump": [0.05, 0.1], "flip": 0.2}
    )
    for trial in [*chosen(alone.trials, level=0.1), *chosen(alone.trials, level=0.2)]:
        labels = {name: trial[name] for name in (*comparisons.LABELS, "fold")}
        assert chosen(result.trials, **labels)[0] | {"seconds": 0} == pytest.approx(
            trial | {"seconds": 0}
        )


@pytest.mark.quick
def test_nothing_chosen_for_a_fold_depends_on_its_test_rows(data):
    (X, y), found = data, []
    for _ in range(2):
        result = geo.ablate(
            X, y, ["distance", "log"], folds=IDS, corruptions=EVERY_KIND, standardize=True
        )
        names = "norm", "angle", "strength", "nonzeros"
        found.append([[trial[name] for name in names] for trial in chosen(result.trials, fold=1)])
        X[IDS == 1], y[IDS == 1] = 3 * X[IDS == 1] + 1, np.arange(50) < 5
    assert_allclose(*np.array(found, float), atol=1e-5)


def test_bounded_influence_survives_outliers():
    X, y = simulate(600, 4, raw=False)
    mine = geo.MarginLoss(lambda m: jax.nn.sigmoid(-m) ** 2, name=r"$\mine$ [red]")
    result = geo.ablate(X, y, ["squashed", "log", mine], penalties=["none"], outlier_distance=50)
    squashed, log, own = result.rows[1::2]
    assert squashed["angle"] < 15 < log["angle"]
    assert min(squashed["auc"], own["auc"]) > log["auc"] + 0.1
    assert [verdict["worse"] for verdict in result.verdicts] == [[], ["log"]]
    assert f"cannot tell squashed and {mine.name} apart with 5% outliers" in result.finding

    figure = geo.plots.ablation(result)
    figure.draw_without_rendering()
    assert figure.axes[0].get_yticklabels()[2].get_text() == mine.name
    drawn = [bars.lines[0].get_xdata()[0] for bars in figure.axes[2].containers]
    assert drawn == [row["auc"] for row in result.rows]


def test_a_winner_must_beat_every_penalty_of_the_others():
    overlap, wobble = comparisons.Overlap(5, 5, 100, 400), np.array([1, -1, 0, 1, -1]) / 100
    cells = [("a", 0.9 + wobble), ("b", 0.7 - wobble), ("b", 0.89 - wobble)]
    cells = [[{"loss": loss, "auc": value} for value in values] for loss, values in cells]
    verdicts = [CLEAN._asdict() | comparisons.verdict(cells[:n], "auc", overlap) for n in (2, 3)]
    assert [comparisons.finding([verdict], "auc") for verdict in verdicts] == [
        "By AUC, a wins on clean rows.",
        "By AUC, the data cannot tell a and b apart on clean rows.",
    ]


def test_sparse_rows_with_three_classes_groups_and_seeds(data):
    X, y = data[0] * (data[0] > data[0].mean(axis=0)), three_classes(200)
    options = {
        "groups": np.arange(200) // 4,
        "seeds": [3, 5],
        "corruptions": EVERY_KIND,
        "folds": 3,
    }
    dense, sparse = (
        geo.ablate(x, y, "distance", **options) for x in (X, scipy.sparse.csr_array(X))
    )
    for one, other in zip(dense.trials, sparse.trials, strict=True):
        if one["corruption"] != "noise":
            assert one | {"seconds": 0} == pytest.approx(other | {"seconds": 0})
    assert len({trial["auc"] for trial in dense.trials[:6]}) == 6


def test_ctrl_c_keeps_the_finished_rows(data, result, monkeypatch, tmp_path, request):
    # A process that runs in the background starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    trials = tuning.Tuner.trials

    def interrupted(tuner, kinds):
        if str(tuner.template.loss) == "distance":
            os.kill(os.getpid(), signal.SIGINT)
        return trials(tuner, kinds)

    monkeypatch.setattr(tuning.Tuner, "trials", interrupted)
    options = {"folds": IDS, "corruptions": EVERY_KIND, "out": tmp_path / "result.json"}
    with pytest.warns(geo.FitWarning, match="holds the 18 rows"):
        part = geo.ablate(*data, ["distance", "log"], **options)
    assert not part.complete
    assert [row["auc"] for row in part.rows] == [row["auc"] for row in result.rows[12:]]
    assert geo.Ablation.load(options["out"]) == part


def test_without_corruption_and_with_namesakes(data):
    result = geo.ablate(*data, ["distance"] * 2, penalties=["none"], corruptions="none")
    assert [row["loss"] for row in result.rows] == ["distance", "distance (2)"]
    assert result.rows[1]["accuracy_diff_high"] == 0
    assert len(geo.plots.ablation(result).axes) == 3
