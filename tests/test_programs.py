"""The command line, the examples and the benchmark, run as whole processes."""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import simulate

ROOT = Path(__file__).resolve().parents[1]
BENCHMARKS = ROOT / "experiments/benchmarks"
GEOLR = Path(sys.executable).with_name("geolr")


def run(*command, cwd, succeeds=True):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=400)
    assert (done.returncode == 0) == succeeds, done.stderr
    return done


@pytest.fixture
def folder(tmp_path):
    rows = np.column_stack(simulate(200, 3))
    np.savetxt(tmp_path / "ablation.csv", rows, delimiter=",", header="a,b,c,ill", comments="")
    return tmp_path


def test_the_main_job(tmp_path):
    done = run(GEOLR, "ablate", cwd=tmp_path)
    assert "log, none, on clean rows: 5 separated" in done.stdout
    assert "[7/7]" in done.stderr
    assert (tmp_path / "ablation/ablation.png").read_bytes().startswith(b"\x89PNG")
    rows = list(csv.DictReader((tmp_path / "ablation/ablation.csv").read_text().splitlines()))
    assert len(rows) == 14
    page = (tmp_path / "ablation/ablation.html").read_text()
    assert page.count("<img") == 5
    assert all(f"{float(row['auc']):.3f} ± " in page for row in rows)
    for row in rows:
        assert f"{float(row['accuracy']):.3f}" in done.stdout
        assert float(row["accuracy"]) > 0.9 or (row["loss"], row["corruption"]) == (
            "log",
            "outliers",
        )


def test_a_file_and_json(folder):
    options = ["--target", "ILL", "--losses", "distance", "--drop", "b", "--positive", "0"]
    options += ["--corrupt", "flip=0.1,0.2", "--corrupt", "Imbalance", "--seeds", "2"]
    done = run(GEOLR, "ablate", "ablation.csv", *options, "--out", "a/b", "--json", cwd=folder)
    report = json.loads(done.stdout)
    assert report == json.loads((folder / "a/b/ablation.json").read_text())
    assert [row["loss"] for row in report["rows"]] == ["distance"] * 12
    assert (report["settings"]["features"], report["settings"]["positive"]) == (["a", "c"], 0)

    command = shlex.split(report["settings"]["command"])
    again = json.loads(run(GEOLR, *command[1:], "--json", cwd=folder).stdout)
    assert again["settings"] == report["settings"]
    assert [row["auc"] for row in again["rows"]] == [row["auc"] for row in report["rows"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ablation.csv", "--target"),
        ("absent.csv --target ill", "no file 'absent.csv'"),
        ("ablation.csv --target il", "Did you mean 'ill'"),
        ("ablation.csv --target a", "200 different values"),
        ("ablation.csv --target ill --losses lgo", "Unknown loss 'lgo'"),
        ("ablation.csv --target ill --out .", "would overwrite"),
        ("ablation.csv --target ill --out ablation.csv", "must be a folder"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(folder, arguments, message):
    done = run(GEOLR, "ablate", *arguments.split(), cwd=folder, succeeds=False)
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert [path.name for path in folder.iterdir()] == ["ablation.csv"]


def test_a_pipe_from_a_file_to_predictions_compiles_nothing_to_predict(folder, monkeypatch):
    fit = f"gzip < ablation.csv | {GEOLR} fit - --target ill --loss probit --out m.json"
    assert "200 rows used" in run("sh", "-c", fit, cwd=folder).stderr
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    done = run("sh", "-c", f"{GEOLR} predict m.json - < ablation.csv", cwd=folder)
    assert done.stderr == "Scored 200 rows; 0 could not be scored.\n"
    assert done.stdout.startswith("prediction,probability,distance,note\n")
    again = f"{GEOLR} predict m.json - --out ablation.csv < ablation.csv"
    assert "would overwrite" in run("sh", "-c", again, cwd=folder, succeeds=False).stderr


def test_spambase(shared, tmp_path):
    file = shared / "data/spambase.csv.gz"
    done = run(
        GEOLR,
        "ablate",
        file,
        "--target",
        "spam",
        "--json",
        "--folds",
        "2",
        cwd=tmp_path,
    )
    for row in json.loads(done.stdout)["rows"]:
        assert set(row["statuses"]) <= {"converged", "separated"}
        if row["corruption"] == "none" or row["loss"] == "squashed":  # The others feel outliers.
            assert row["accuracy"] > 0.87


def test_libraries_load_only_when_needed(tmp_path):
    script = """
import sys
import geolr_jax.cli, geolr_jax as geo
geolr_jax.cli.app(["fit", "--help"], standalone_mode=False)
assert "jax" not in sys.modules
geo.fit, geo.cross_validate, geo.ablate, geo.bootstrap, geo.influence
late = {"duckdb", "matplotlib", "narwhals", "optax", "pyarrow", "scipy.optimize", "sklearn"}
assert not late & set(sys.modules)
assert all(getattr(geo, name) for name in geo.__all__)
"""
    run(sys.executable, "-c", script, cwd=tmp_path)


def test_the_readme_example(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert "mine" in run(sys.executable, "-c", example, cwd=tmp_path).stdout


def test_an_experiment_prints_its_numbers_and_saves_its_figure(tmp_path):
    script = ROOT / "experiments/interactions.py"
    assert "accuracy on new rows" in run(sys.executable, script, "--small", cwd=tmp_path).stdout
    assert (tmp_path / "figures/interactions.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmarks_at_a_tiny_size(tmp_path):
    script = BENCHMARKS / "studies.py"
    assert "| fit |" in run(sys.executable, script, "fit", "--size", "0.01", cwd=tmp_path).stdout
    tiny = "--rows", "300", "--repeats", "1", "--engines", "c"
    assert "| 300 |" in run(sys.executable, BENCHMARKS / "files.py", *tiny, cwd=tmp_path).stdout
    done = run(
        sys.executable, BENCHMARKS / "interfaces.py", "evaluate", "--size", "0", cwd=tmp_path
    )
    assert "| evaluate | command |" in done.stdout
    script = BENCHMARKS / "run.py"
    done = run(sys.executable, script, "--quick", "tall_raw", "--size", "0.002", cwd=tmp_path)
    assert "| tall, raw | 1,000 × 50 |" in done.stdout
    assert "left out: statsmodels, adelie, glmnet, glum, skglm" in done.stdout
    assert (tmp_path / "benchmark/ratios.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_the_benchmarks_of_own_losses_at_a_tiny_size(tmp_path):
    tiny = "--size", "0.05", "--losses", "focal"
    printed = run(sys.executable, BENCHMARKS / "own_loss.py", *tiny, cwd=tmp_path).stdout
    excesses = [float(line.split("|")[-2]) for line in printed.splitlines() if "focal" in line]
    assert len(excesses) == 2
    assert all(-1e-10 < excess < 1e-7 for excess in excesses)
    done = run(sys.executable, BENCHMARKS / "many_losses.py", "--losses", "2", cwd=tmp_path)
    assert "memory maps" in done.stdout


def test_the_accelerator_benchmark_at_a_tiny_size_without_torch(tmp_path):
    tiny = "--size", "1e-5", "--repeats", "1", "--no-torch"
    printed = run(sys.executable, BENCHMARKS / "accelerator.py", *tiny, cwd=tmp_path).stdout
    assert re.findall(r"^\| (\w+) \| \d", printed, re.M) == ["one_fit", "resamples", "many_small"]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_the_streaming_benchmark_at_a_tiny_size(tmp_path):
    tiny = "--cap", "2000", "--times", "0.001", "--formats", "parquet", "--jobs", "fit"
    printed = run(sys.executable, BENCHMARKS / "streaming.py", *tiny, cwd=tmp_path).stdout
    assert float(printed.split("|")[-2]) < 1e-8


def test_a_session_compiles_few_programs(tmp_path):
    printed = run(sys.executable, BENCHMARKS / "startup.py", cwd=tmp_path).stdout
    fifty_row_counts, studies, studies_again = json.loads(printed).values()
    assert 0 < fifty_row_counts <= 8
    assert studies <= 16
    assert studies_again == 0


CACHED_FIT = """
import jax, numpy as np, geolr_jax as geo
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
jax.numpy.ones(3) + 1
geo.cache_programs("programs")
print(geo.fit(np.arange(6.0)[:, None], [0, 0, 1, 0, 1, 1]).coef[0], events.count("cache_misses"))
"""


def test_a_second_process_compiles_nothing_and_a_damaged_entry_is_replaced(tmp_path):
    def fit():
        done = run(sys.executable, "-c", CACHED_FIT, cwd=tmp_path)
        assert "cache" not in done.stderr
        coef, misses = done.stdout.split()
        return coef, int(misses)

    coef, misses = fit()
    assert misses > 0
    for entry in tmp_path.glob("programs/*/*-cache"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert [fit(), fit()] == [(coef, misses), (coef, 0)]


def test_a_cache_that_others_can_write_to_is_refused(folder, tmp_path_factory, monkeypatch):
    open_to_all = tmp_path_factory.mktemp("shared") / "geolr_jax"
    open_to_all.mkdir()
    open_to_all.chmod(0o777)
    monkeypatch.setenv("XDG_CACHE_HOME", str(open_to_all.parent))
    done = run(GEOLR, "ablate", "absent.csv", "--target", "ill", cwd=folder, succeeds=False)
    assert "not kept for the next run: Others can write" in done.stderr
    assert not list(open_to_all.iterdir())
