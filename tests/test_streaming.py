"""Rows streamed from the disk, in many small chunks, give the answer of rows in memory."""

import gc
import tempfile
import warnings
from pathlib import Path

import duckdb
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.model_selection import KFold
from support import assert_alike, everything, simulate, three_classes, violation

import geolr_jax as geo
from geolr_jax.operators import out_of_core, stored
from geolr_jax.tables import kinds, sheets, spooling

N = 1003
X, Y = simulate(N, 3)
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "id": np.arange(N),
        "dose": np.where(RNG.random(N) < 0.05, np.nan, X[:, 0]),
        "age": X[:, 1],
        "stamp": 1.7e9 + 1e3 * X[:, 2],
        "site": np.where(np.arange(N) > 900, "Late", RNG.choice(["a", "B", "b ", "NA"], N)),
        "w": RNG.integers(0, 3, N),
        "kind": three_classes(N),
        "ill": np.array(["no", "yes"])[Y],
    }
)
USUAL = {"target": "ill", "drop": "kind", "extras": "w"}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(out_of_core, "CHUNK_CELLS", 2**11)
    monkeypatch.setattr(stored, "PIECE", 300)
    monkeypatch.setattr(sheets, "CHUNK_CELLS", 5000)
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("rows.csv", index=False)


def both(file="rows.csv", **how):
    return [geo.read(file, stream=stream, **USUAL | how) for stream in (True, False)]


def assert_same_table(found, expected):
    pd.testing.assert_frame_equal(found.X.to_pandas(), expected.X.to_pandas())
    assert np.array_equal(found.y, expected.y)
    for name in ("target", "kinds", "rows_in_file", "left_out", "missing"):
        assert getattr(found, name) == getattr(expected, name)
    assert np.array_equal(found.extras["w"], expected.extras["w"])


@pytest.mark.parametrize("kind", ["csv", "parquet", "untidy", "large"])
@pytest.mark.quick
def test_a_streamed_table_is_the_table(kind, monkeypatch):
    if kind == "parquet":
        duckdb.read_csv("rows.csv", dtype={"ill": "VARCHAR"}).write_parquet("rows.parquet")
    if kind == "untidy":
        text = "A title\n\n" + FRAME.to_csv(index=False, sep=";", decimal=",") + ";;\n"
        Path("rows.csv").write_text(text, "utf-16")
    if kind == "large":  # Parsed in place.
        monkeypatch.setattr(sheets, "HEAD", 100)
    streamed, loaded = both("rows.parquet" if kind == "parquet" else "rows.csv")
    assert streamed.X.is_streamed
    assert loaded.left_out == {"id": "an identifier"}
    assert_same_table(streamed, loaded)
    assert np.array_equal(streamed.y == "yes", loaded.y == "yes")
    assert streamed.y.tolist() == loaded.y.tolist()
    assert len(streamed.X[[]]) == 0


@pytest.mark.parametrize("stream", [True, False])
def test_several_files_are_one_table(stream):
    frame = FRAME.copy()
    frame.loc[:9, ["site", "dose"]] = None
    frame.to_csv("rows.csv", index=False)
    frame[:10].to_csv("1.csv", index=False)
    frame[:0].to_csv("2.csv", index=False)
    frame[10:950].iloc[:, ::-1].rename(columns=str.upper).to_csv("3.csv", index=False, sep="\t")
    frame[950:].to_csv("4.csv.gz", index=False)
    table = geo.read(["1.csv", "2.csv", "3.csv", "4.csv.gz"], stream=stream, **USUAL)
    assert_same_table(table, geo.read("rows.csv", **USUAL))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="age"), "Only one of 'rows.csv' and 'more.csv'"),
        (lambda frame: frame.assign(age="old"), "numbers in 'rows.csv', but text in 'more.csv'"),
        (
            lambda frame: frame.assign(age=[*X[1:, 1], "old"]),
            "In 'more.csv'.*'old' in data row 1,003",
        ),
    ],
    ids=["column", "kind", "cell"],
)
def test_files_that_disagree_are_named(change, message):
    change(FRAME).to_csv("more.csv", index=False)
    with pytest.raises(ValueError, match=message):
        geo.read(["rows.csv", "more.csv"], stream=True, **USUAL)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1": 0.02, "standardize": True, "class_weight": "balanced"},
        {"degree": 2, "l2": 1e-3, "standardize": True},
        {"loss": "hinge", "l2": 0.1, "standardize": True},
        {"loss": "squashed", "standardize": True},
        {"mesh": jax.devices("cpu")},
        {"mesh": jax.devices("cpu"), "solver": "newton"},
    ],
    ids=["plain", "lasso", "products", "hinge", "squashed", "mesh", "mesh-newton"],
)
def test_a_streamed_fit_is_the_fit(options):
    streamed, loaded = both()
    options = options | {"sample_weight": loaded.extras["w"]}
    fit = geo.fit(streamed.X, streamed.y, **options)
    expected = geo.fit(loaded.X, loaded.y, **options | {"mesh": None})
    assert fit.encoding == expected.encoding
    assert_alike(fit, expected)
    assert np.array_equal(fit.predict(streamed.X), expected.predict(loaded.X))


def test_imputed_values_and_several_classes():
    tables = both(target="kind", drop=["ill", "stamp"], missing="keep")
    streamed, loaded = (geo.fit(table.X, table.y, impute=True) for table in tables)
    assert streamed.encoding == loaded.encoding
    assert_alike(streamed, loaded)


def test_soft_labels_and_row_data_follow_the_chunks():
    tables = both(drop=["kind", "dose", "site"])
    shares, loss, options = everything(len(tables[0].y))
    loss = geo.Loss(loss, probability=jax.nn.softmax)
    found, expected = (
        geo.cross_validate(table.X, geo.Soft(shares), loss, folds=2, **options) for table in tables
    )
    assert_alike(found.fits, expected.fits)
    np.testing.assert_allclose(found.losses, expected.losses, rtol=1e-8)


def test_few_passes_reach_the_optimum(monkeypatch):
    monkeypatch.setattr(out_of_core, "CHUNK_CELLS", 2**18)
    monkeypatch.setattr(stored, "PIECE", 2**16)
    rows, labels = simulate(200_000, 40)
    np.savez("tall.npz", X=rows, y=labels)
    monkeypatch.setattr(sheets, "CHUNK_CELLS", 2**21)
    table = geo.read("tall.npz", "y", stream=True)
    before = table.X.passes
    fit = geo.fit(table.X, table.y)
    assert violation(fit.plane, rows, labels) < 1e-8
    assert table.X.passes - before < 9
    before = table.X.passes
    geo.cross_validate(table.X, table.y, l2=np.geomspace(1, 1e-5, 12))
    assert table.X.passes - before < 20  # For 72 fits and their scores.


@pytest.mark.parametrize(
    "how",
    [
        {"l1": "auto", "grid_size": 4},
        {"l2": "auto", "grid_size": 4, "metric": "balanced_accuracy", "repeats": 2},
        {"l2": [0.1, 0.01], "metric": "auc", "folds": KFold(3), "offset": True},
    ],
    ids=["lasso", "ridge", "auc"],
)
def test_streamed_cross_validation(how):
    tables = both(drop=["kind", "stamp"])
    how = how | {"sample_weight": tables[1].extras["w"], "standardize": True}
    how["offset"] = np.sin(np.arange(tables[0].rows_used)) if "offset" in how else None
    streamed, loaded = (geo.cross_validate(table.X, table.y, **how) for table in tables)
    assert_alike(streamed.fits, loaded.fits)
    np.testing.assert_allclose(streamed.losses, loaded.losses, rtol=1e-8)
    np.testing.assert_allclose(streamed.out_of_fold.score, loaded.out_of_fold.score, atol=1e-7)


def test_a_streamed_bootstrap_and_threshold():
    tables = both(features=["dose", "age"])
    assert_alike(*(geo.bootstrap(table.X, table.y, resamples=5).fits for table in tables))
    chosen = [geo.choose_threshold(geo.fit(t.X, t.y), t.X, t.y, cost_fn=3) for t in tables]
    assert chosen[0].cutoff == pytest.approx(chosen[1].cutoff, abs=1e-8)


@pytest.mark.parametrize(
    ("column", "kind"),
    [(2.0 * Y + RNG.random(N), "complete"), (1.0 * (np.arange(N) < 30) * Y, "quasi")],
    ids=["complete", "quasi"],
)
def test_separation_that_the_fit_proves(column, kind):
    FRAME.assign(leak=column).to_csv("rows.csv", index=False)
    with pytest.warns(geo.FitWarning, match="separation"):
        streamed, loaded = (geo.fit(t.X, t.y) for t in both(features=["age", "leak"]))
    assert (streamed.status, streamed.separation.kind) == ("separated", kind)
    assert "leak" in streamed.separation.columns
    np.testing.assert_allclose(streamed.coef, loaded.coef, rtol=1e-6)


def test_a_doubt_is_not_reported_as_separation():
    """One far row on the right side keeps moving its margin, though an optimum exists."""
    far = np.where(np.arange(N) == Y.argmax(), 1, 1e-8 * RNG.normal(size=N))
    FRAME.assign(far=far).to_csv("rows.csv", index=False)
    streamed, loaded = both(features=["age", "far"])
    with warnings.catch_warnings(action="ignore"):
        fit = geo.fit(streamed.X, streamed.y)
    assert fit.status in ("converged", "undecided")
    assert fit.separation is None
    assert fit.objective == pytest.approx(geo.fit(loaded.X, loaded.y).objective, rel=1e-8)


def test_what_needs_memory_says_so():
    table = both()[0]
    fit = geo.fit(table.X, table.y)
    with pytest.raises(ValueError, match="stream=False"):
        geo.infer(fit, table.X, table.y)
    with pytest.raises(ValueError, match="stream=False"):
        geo.fit(table.X, table.y, firth=True)
    with pytest.raises(ValueError, match="once for each step"):
        geo.train(table.X, table.y, optimizer=optax.sgd(1))


def test_an_identifier_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(spooling, "MOST_LEVELS", 50)
    monkeypatch.setattr(kinds, "MOST_LEVELS", 50)
    FRAME.assign(name=[f"n{row}x" for row in range(N)]).to_csv("rows.csv", index=False)
    assert both()[0].left_out["name"] == "an identifier"
    with pytest.raises(ValueError, match="312 levels or more"):
        geo.read("rows.csv", "ill", categorical="name", stream=True)


def test_a_large_file_streams_by_itself_and_leaves_nothing(monkeypatch, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(stored, "FILE_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert not geo.read("rows.csv", **USUAL).X.is_streamed
    monkeypatch.setattr(sheets.Sheet, "memory", 100_000)
    table = geo.read("rows.csv", **USUAL)
    assert table.X.is_streamed
    assert not list(
        folder.iterdir()
    )  # Its files have no names, so even a killed process leaves none.
    fit, file = geo.fit(table.X, table.y, solver="newton"), stored._File._newest
    del table
    gc.collect()
    assert (fit.status, file()) == ("converged", None)
