"""The commands, called in this process. Whole processes are in test_programs."""

import csv
import io
import json
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, xlogy
from support import simulate, three_classes

import geolr_jax as geo
from geolr_jax import cli
from geolr_jax.tables import libsvm, sheets

X, Y = simulate(200, 2)
FRAME = pd.DataFrame({"dose": X[:, 0], "age": X[:, 1], "site": np.tile(["a", "b", "=c", "d"], 50)})
LABELS = np.array(["no", "yes"])[Y]


@pytest.fixture
def geolr(tmp_path, monkeypatch, capfd):
    """Runs a command in a folder that holds rows.csv, and gives its output and its notes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(geo, "cache_programs", lambda: None, raising=False)
    monkeypatch.setattr(cli.gc, "freeze", lambda: None)
    extras = {"w": 1 + np.arange(200) % 3, "clinic": np.arange(200) // 5}
    FRAME.assign(ill=LABELS).to_csv("rows.csv", index=False)
    FRAME.assign(ill=LABELS, **extras).to_csv("more.csv", index=False)

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["geolr", *command.split()])
        with warnings.catch_warnings(action="always"), pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capfd.readouterr()
        assert (ended.value.code or 0) == status, err
        return json.loads(out) if "--json" in command and not status else out, err

    return run


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_reference_fits(geolr, shared):
    entries = json.loads((shared / "data/reference.json").read_text())
    chosen = [e for e in entries if e["name"].split("_")[0] in ("titanic", "bank", "adult")]
    assert len(chosen) == 14
    for entry in chosen:
        command = f"fit {shared}/data/{entry['file']} --target {entry['target']} --json"
        command += (
            f" --features {','.join(entry['features'])} --l1 {entry['l1']} --l2 {entry['l2']}"
        )
        found, _ = geolr(
            f"{command} --no-standardize" + " --loss probit" * (entry["model"] == "probit")
        )
        assert (found["rows_used"], found["positive"]) == (entry["rows_used"], entry["positive"])
        assert found["objective"] == pytest.approx(entry["objective"], 1e-9)
        largest = max(map(abs, entry["coef"].values())) * (
            1e-4 if entry["l1"] or entry["l2"] else 1e-6
        )
        assert found["coef"] == pytest.approx(entry["coef"], abs=largest), entry["name"]

    raw, notes = geolr(f"fit {shared}/data/adult_raw.data.gz --target column14 --l2 1e-4 --json")
    clean, _ = geolr(f"fit {shared}/data/adult.csv.gz --target income --l2 1e-4 --json")
    assert list(raw["coef"].values()) == list(clean["coef"].values())
    assert "30,162 rows used, 2,399 dropped" in notes


@pytest.mark.quick
def test_the_library_options(geolr):
    command = "fit more.csv --target ILL --positive No --drop clinic --weights W --l2 0.1 --json"
    command += (
        " --class-weight YES=2 --interactions Dose*age --penalty-factor site=0 --bounds age=:-2"
    )
    found, notes = geolr(command)
    options = {"class_weight": {"yes": 2}, "interactions": [("dose", "age")], "positive": "no"}
    options |= {"penalty_factor": {"site": 0}, "bounds": {"age": (None, -2)}, "standardize": True}
    fit = geo.fit(FRAME, LABELS, l2=0.1, sample_weight=1 + np.arange(200) % 3, **options)
    assert found["coef"] == pytest.approx(dict(zip(fit.terms, fit.coef, strict=True)))
    assert all(words in notes for words in ("standard deviations", "Categories: site.", "'no'"))

    found, _ = geolr("fit more.csv --target ill --drop w --groups clinic --json")
    expected = geo.infer(geo.fit(FRAME, LABELS), FRAME, LABELS, groups=np.arange(200) // 5)
    assert_allclose([row["se"] for row in found["inference"]], expected.to_dict()["se"])


@pytest.mark.quick
def test_studies(geolr):
    found, _ = geolr("cv rows.csv --target ill --l2 1,0.01 --recall 0.9 --out m.json --json")
    cv = geo.cross_validate(FRAME, LABELS, l2=[1, 0.01], standardize=True)
    assert_allclose([row["mean"] for row in found["rows"]], cv.mean)
    assert geo.load("m.json").threshold == pytest.approx(
        geo.choose_threshold(cv, FRAME, LABELS, recall=0.9).threshold
    )
    found, _ = geolr("bootstrap rows.csv --target ill --resamples 20 --seed 3 --out b.csv --json")
    expected = geo.bootstrap(FRAME, LABELS, resamples=20, seed=3).to_dict()["upper"]
    assert_allclose(
        [[row["upper"] for row in found["rows"]], pd.read_csv("b.csv").upper], [expected] * 2
    )


def test_predictions_keep_the_order_and_mark_what_cannot_be_scored(geolr, monkeypatch):
    geolr("fit rows.csv --target ill --threshold 0.3 --out m.json")
    fit, new = (
        geo.load("m.json"),
        FRAME.astype(object).assign(key=[f"{row:05}" for row in range(200)]),
    )
    new.loc[3, "dose"], new.loc[150, "site"], new.loc[199, "age"] = None, "z", "old"
    new.loc[0, "site"], new.loc[1, "key"] = " A ", "=1+1"
    new.iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", index=False)
    monkeypatch.setattr(sheets, "CHUNK_CELLS", 1)
    out, notes = geolr("predict m.json new.csv --id key")
    rows = rows_of(out)
    assert [row["key"] for row in rows] == ["00000", "'=1+1", *new.key[2:]]
    marked = {at: row["note"] for at, row in enumerate(rows) if not row["prediction"]}
    assert marked == {3: "missing dose", 150: "unseen level of site", 199: "no number in age"}
    assert "Scored 197 rows; 3 could not" in notes
    good, scored = FRAME.drop(list(marked)), [row for row in rows if row["prediction"]]
    assert_array_equal([row["prediction"] for row in scored], fit.predict(good))
    assert_allclose(
        [float(row["probability"]) for row in scored], fit.predict_proba(good)[:, 1], 1e-13
    )
    assert_allclose([float(row["distance"]) for row in scored], fit.signed_distance(good), 1e-10)
    listed, _ = geolr("predict m.json new.csv --json")
    assert (len(listed["rows"]), listed["rows_not_scored"], listed["rows"][3]["probability"]) == (
        200,
        3,
        None,
    )


def test_imputation_several_classes_and_evaluation(geolr):
    frame = FRAME.assign(
        kind=three_classes(200), dose=FRAME.dose.where(FRAME.index > 9), site=np.arange(200) % 2
    )
    frame.to_csv("kinds.csv", index=False)
    found, _ = geolr("fit kinds.csv --target kind --categorical site --impute --out m.json --json")
    assert (found["rows_used"], list(found["coef"]["2"])) == (200, ["dose", "age", "site[1]"])
    fit, rows = geo.load("m.json"), pd.DataFrame(rows_of(geolr("predict m.json kinds.csv")[0]))
    assert_allclose(rows.filter(like="probability[").astype(float), fit.predict_proba(frame))
    frame.assign(kind=frame.kind.where(frame.index > 0)).to_csv("kinds.csv", index=False)
    found, _ = geolr("evaluate m.json kinds.csv --json")
    expected = geo.evaluate(fit, frame[1:], frame.kind[1:])
    assert (found["log_loss"], found["problems"]) == (
        pytest.approx(expected.log_loss),
        {"missing kind": 1},
    )


def test_a_single_column_keeps_its_empty_rows_and_libsvm_streams(geolr, tmp_path, monkeypatch):
    geolr("fit rows.csv --target ill --features dose --out m.json")
    (tmp_path / "one.csv").write_text("dose\n1.5\n\n0.5\n")
    assert [row["note"] for row in rows_of(geolr("predict m.json one.csv")[0])] == [
        "",
        "missing dose",
        "",
    ]
    (tmp_path / "a.svm").write_text(
        "".join(f"{2 * y - 1} 1:{a} 5:{b}\n" for (a, b), y in zip(X, Y, strict=True))
    )
    geolr("fit a.svm --recall 0.5 --out m.json")
    monkeypatch.setattr(libsvm, "CHUNK_BYTES", 999)
    found = [float(row["probability"]) for row in rows_of(geolr("predict m.json a.svm")[0])]
    assert_allclose(found, geo.fit(X, Y).predict_proba(X)[:, 1])


@pytest.mark.parametrize(
    ("command", "message", "status"),
    [
        ("fit rows.csv --target ill --features doze", "Did you mean 'dose'", 1),
        ("fit rows.csv --target ill --out rows.csv", "would overwrite", 1),
        ("predict m.json rows.csv --out ./m.json", "would overwrite", 1),
        ("fit rows.csv --target ill --out no/m.json", "folder that exists", 1),
        ("fit rows.csv --target ill --positive maybe --out m.json", "not a label", 1),
        ("fit rows.csv --target ill --bounds dose=1", "low:high", 1),
        ("cv rows.csv --target ill --l1 some", "needs a number", 1),
        ("fit rows.csv --target ill --param 1", "no parameter", 1),
        ("fit rows.csv --target ill --loss gce --param 0.3,0.7", "use geolr cv", 1),
        ("fit rows.csv --target ill --loss gce --param 2", "between 0 and 1", 1),
        ("fit rows.csv --target ill --loss forward", "--param", 1),
        ("fit rows.csv --target ill --loss forward --param 0.9,0.1", "square matrix", 1),
        ("ablate rows.csv --target ill --losses log,gce --param 0.5", "gce=0.5", 1),
        ("ablate rows.csv --target ill --param squashed=2", "chooses the width", 1),
        ("fit rows.csv --target dose", "--soft", 1),
        ("fit rows.csv --target ill --soft", "must hold shares", 1),
        ("fit rows.csv --target ill --soft --positive no", "Drop --positive", 1),
        ("predict m.json rows.csv", "not a saved model", 1),
        ("predict absent.json rows.csv", "No such file", 1),
        ("fit rows.csv --tagret ill", "--target", 2),
        ("fit rows.csv --l1 much", "'--l1'", 2),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(geolr, tmp_path, command, message, status):
    (tmp_path / "m.json").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    out, notes = geolr(command, status)
    assert (out, notes.splitlines()[-1][:6], message in notes.splitlines()[-1]) == (
        "",
        "geolr:",
        True,
    )
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_model_from_python_scores_the_csv_of_its_own_rows(geolr):
    frame = FRAME.assign(
        site=np.tile(["a", "A", "NA", "A"], 50), old=FRAME.age > 90, step=np.arange(200) % 3 / 2
    )
    geo.save(fit := geo.fit(frame, Y == 1, categorical="step"), "m.json")
    frame.assign(y=Y).to_csv("own.csv", sep=";", decimal=",", index=False)
    found = [float(row["probability"]) for row in rows_of(geolr("predict m.json own.csv")[0])]
    assert_allclose(found, fit.predict_proba(frame)[:, 1])
    assert geolr("evaluate m.json own.csv --target y --json")[0]["log_loss"] == pytest.approx(
        fit.objective
    )


def test_a_model_remembers_its_missing_marks(geolr):
    FRAME.assign(ill=LABELS, age=FRAME.age.where(FRAME.index > 0, -999)).to_csv(
        "a.csv", index=False
    )
    geolr("fit a.csv --target ill --na -999 --out m.json")
    assert rows_of(geolr("predict m.json a.csv")[0])[0]["note"] == "missing age"


def test_a_streamed_file_gives_the_same_model(geolr):
    for command in ("fit", "cv --grid-size 3"):
        command += " more.csv --target ill --weights w --groups clinic --cost-fn 3 --json"
        (streamed, notes), (loaded, _) = (geolr(f"{command} --{no}stream") for no in ("", "no-"))
        assert "streamed" in notes
        assert streamed["coef"] == pytest.approx(loaded["coef"], rel=1e-8)
        assert streamed["threshold"] == pytest.approx(loaded["threshold"], rel=1e-8)


def test_a_mistake_in_the_inference_keeps_the_old_model(geolr, tmp_path):
    (tmp_path / "model.json").write_text("old")
    for mistake in ("--errors hc9", "--infer --stream", "--device tpu"):
        geolr(f"fit rows.csv --target ill --out model.json {mistake}", status=1)
        assert (tmp_path / "model.json").read_text() == "old"


def test_from_cross_validation_to_intervals_and_a_new_file(geolr):
    report, _ = geolr("cv rows.csv --target ill --cost-fn 5 --bootstrap 20 --out m.json --json")
    table, model = geo.read("rows.csv", "ill"), geo.load("m.json")
    cv = geo.cross_validate(table.X, table.y, l2="auto", standardize=True)
    assert (
        report["out_of_fold"]["recall"]
        == geo.evaluate(cv, table.X, table.y, threshold={"cost_fn": 5}).recall
    )
    assert len(report["bootstrap"]) == 1 + len(report["coef"])

    new = FRAME[:3].assign(site=[" B", "e", "a"], code=list("xyz")).rename(columns=str.title)
    new.to_csv("new.csv", index=False)
    found = geo.predict_file(model, "new.csv", id="code")
    assert found["note"].tolist() == ["", "unseen level of site", ""]
    expected = model.predict_proba(FRAME[:3].assign(site=["b", model.encoding.levels[2][0], "a"]))[
        :, 1
    ]
    assert_allclose(found["probability"][[0, 2]].astype(float), expected[[0, 2]])
    rows = rows_of(geolr("predict m.json new.csv --unseen reference")[0])
    assert_allclose([float(row["probability"]) for row in rows], expected)
    with pytest.raises(ValueError, match="Spell it as the fit does, 'b'"):
        model.predict(FRAME.assign(site=" B"))


def test_labels_and_groups_keep_their_case_and_their_digits(geolr):
    labels = np.array(["Aa", "aa"])[Y]
    frame = FRAME.assign(
        unit=np.repeat(["mW", "MW"], 100), g=10**18 + np.arange(200) // 5, y=labels
    )
    frame.to_csv("a.csv", index=False)
    command = "fit a.csv --target y --positive Aa --class-weight aa=2 --groups g --out m.json"
    assert "--verbatim" in geolr(command, status=1)[1]
    found, _ = geolr(f"{command} --verbatim unit --json")
    rows = frame.drop(columns=["g", "y"])
    fit = geo.fit(rows, labels, positive="Aa", class_weight={"aa": 2})
    expected = geo.infer(fit, rows, labels, groups=frame.g).to_dict()["se"]
    assert_allclose([row["se"] for row in found["inference"]], expected, rtol=1e-6)
    accuracy = geolr("evaluate m.json a.csv --json")[0]["accuracy"]
    assert accuracy == pytest.approx(np.mean(fit.predict(rows) == labels))


def test_a_folder_with_an_ordered_target_and_a_libsvm_base(geolr, tmp_path):
    risk = pd.Categorical.from_codes(Y, ["low", "high"], True)
    FRAME.assign(risk=risk).to_parquet("parts", partition_cols=["site"])
    for command in ("cv --l2 1,0.1", "bootstrap --resamples 5", "fit --infer --out m.json"):
        assert geolr(f"{command} parts --target risk --json")[0]["positive"] == "high"
    assert geolr("evaluate m.json parts --json")[0]["rows_scored"] == 200

    geo.save(fit := geo.fit(X, Y), "m.json")
    (tmp_path / "a.svm").write_text("1 1:0.5\n")
    assert "--zero-based" in geolr("predict m.json a.svm", status=1)[1]
    found = rows_of(geolr("predict m.json a.svm --one-based")[0])[0]["probability"]
    assert float(found) == pytest.approx(fit.predict_proba([[0.5, 0]])[0, 1])


def test_a_published_loss_with_its_parameters(geolr):
    def chance_of_yes():
        return geo.load("m.json").predict_proba(FRAME)[:, 1]

    command = "fit rows.csv --target ill --out m.json"
    found, _ = geolr(f"{command} --loss SCE --param 0.5 --json")
    p = np.where(Y, chance_of_yes(), 1 - chance_of_yes())
    assert found["params"] == [0.5, 1]
    assert found["objective"] == pytest.approx(np.mean(4 * (1 - p) - 0.5 * np.log(p)))

    out, _ = geolr(f"{command} --loss forward --param 0.99,0.01;0.03,0.97")
    labelled = 0.01 * (1 - chance_of_yes()) + 0.97 * chance_of_yes()
    expected = -np.log(np.where(Y, labelled, 1 - labelled)).mean()
    assert geo.load("m.json").objective == pytest.approx(expected)
    assert "in the order 'no', 'yes'" in out


def test_cv_tries_every_strength_with_every_parameter(geolr):
    command = "cv rows.csv --target ill --l2 1,0.1,0.01"
    found, _ = geolr(f"{command} --loss poly --param 5,0 --json")
    rows, plain = found["rows"], geolr(f"{command} --json")[0]["rows"]
    assert [(row["params[0]"], row["l2"]) for row in rows] == [
        (epsilon, l2) for epsilon in (5, 0) for l2 in (1, 0.1, 0.01)
    ]
    assert_allclose([row["mean"] for row in rows[3:]], [row["mean"] for row in plain], 1e-5)
    best = min(rows, key=lambda row: row["mean"])
    assert [row for row in rows if "best" in row["choice"]] == [best]
    assert (found["params"], found["l2"]) == ([best["params[0]"]], best["l2"])


def test_a_collapse_is_in_the_output(geolr):
    FRAME.assign(kind=np.arange(200) % 5).to_csv("noise.csv", index=False)
    command = "fit noise.csv --target kind --features dose,age --loss sigmoid --l2 0.1"
    assert geolr(f"{command} --json")[0]["collapsed"] == [0, 1, 2, 3, 4]
    assert "--loss mae or --loss gce" in geolr(command)[0]


def test_shares_with_their_trials_are_a_binomial_glm(geolr):
    trials = 1 + np.arange(200) % 7
    wins = np.random.default_rng(0).binomial(trials, expit(X[:, 0] / X[:, 0].std() / 2))
    frame = FRAME[["dose", "age"]].assign(share=wins / trials, trials=trials)
    frame.to_csv("a.csv", sep=";", decimal=",", index=False)
    glm = sm.GLM(np.c_[wins, trials - wins], sm.add_constant(X), sm.families.Binomial()).fit()
    shares = "a.csv --target share --soft --weights trials --json"

    found, _ = geolr(f"fit {shares} --weights-are repeats --out m.json")
    errors = {row["term"]: row["se"] for row in found["inference"]}
    assert_allclose([errors[term] for term in ("intercept", "dose", "age")], glm.bse, 1e-5)
    streamed, _ = geolr(f"fit {shares} --stream")
    assert_allclose([streamed["intercept"], *streamed["coef"].values()], glm.params, 1e-5)

    rows = rows_of(geolr("predict m.json a.csv")[0])
    assert_allclose([float(row["probability"]) for row in rows], p := glm.fittedvalues, 1e-5)
    expected = -np.sum(xlogy(wins, p) + xlogy(trials - wins, 1 - p)) / trials.sum()
    assert geolr(f"evaluate m.json {shares}")[0]["log_loss"] == pytest.approx(expected)
    assert "--soft" in geolr("evaluate m.json a.csv", status=1)[1]
    frame.assign(share=[0.5] * 199 + ["35%"]).to_csv("a.csv", index=False)
    assert "'35%' in data row 200" in geolr(f"evaluate m.json {shares}", status=1)[1]
