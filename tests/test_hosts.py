"""Two real processes on loopback, with two devices each, give the answer of one."""

import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import host_endings
import host_jobs
import many_hosts
import numpy as np
import pytest
from host_jobs import CUT, FRAME, y
from support import assert_alike

FOLDERS = [str(Path(many_hosts.__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
ENVIRONMENT = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(FOLDERS)}


def run_both(script, folder, *job):
    """Their exit statuses and notes. A hang fails the test."""
    command = [sys.executable, script.__file__, str(many_hosts.free_port())]
    logs = [folder / f"{rank}.log" for rank in "01"]
    how = {"cwd": folder, "env": ENVIRONMENT, "stdout": subprocess.DEVNULL}
    with logs[0].open("w") as first, logs[1].open("w") as second:
        processes = [
            subprocess.Popen([*command, rank, *job], stderr=log, **how)
            for rank, log in zip("01", (first, second), strict=True)
        ]
        try:
            statuses = [process.wait(timeout=280) for process in processes]
        finally:
            for process in processes:
                process.kill()
    return statuses, [log.read_text() for log in logs]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """By each process, and by one that has all rows."""
    folder, frame = tmp_path_factory.mktemp("hosts"), FRAME.assign(ill=np.array(["no", "yes"])[y])
    for name, rows in {"0": frame[:CUT], "1": frame[CUT:].iloc[:, ::-1], "all": frame}.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
    statuses, notes = run_both(host_jobs, folder)
    assert statuses == [0, 0], notes
    with warnings.catch_warnings(action="ignore"):
        alone = host_jobs.fits(slice(None), None, folder / "all.csv")
    return *(pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in "01"), alone


FITS = "plain,weights,hinge,frame,separated,tall,files,streamed,optax,bootstrap,any loss"
INPUTS = ["arrow", "intervals and dates", "ordered", "text groups"]
FLOAT32 = ["float32 threshold", "float32 calibrated", "float32 bootstrap"]


@pytest.mark.parametrize("name", [*FITS.split(","), "streamed, newton", *INPUTS, *FLOAT32])
def test_both_get_the_fit_of_all_rows(found, name):
    first, second, alone = (each[name] for each in found)
    assert first.device == "4 × cpu in 2 processes, by rows"
    assert first._hardware == (False, True)
    assert np.array_equal(first.coef, second.coef)
    assert (first.encoding, first.classes.tolist()) == (alone.encoding, alone.classes.tolist())
    np.testing.assert_allclose(first.scale, alone.scale, rtol=1e-12)
    assert_alike(first, alone)


def test_both_get_the_same_folds_and_scores(found):
    *both, alone = (each["cv"] for each in found)
    for cv in both:
        assert_alike(cv.fits, alone.fits)
        np.testing.assert_allclose(cv.losses, alone.losses, rtol=1e-8)
        np.testing.assert_allclose(cv.out_of_fold.score, alone.out_of_fold.score, atol=1e-7)


@pytest.mark.parametrize("name", ["threshold", "float32 threshold"])
def test_both_choose_the_threshold_of_all_rows(found, name):
    cutoffs = [each[name].cutoff for each in found]
    assert cutoffs == pytest.approx([cutoffs[-1]] * 3, abs=1e-8)


def test_separation_is_named_in_both(found):
    assert [each["separated"].separation.columns for each in found] == [(4,)] * 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NaN in one", "(NaN) in column 0, row 200"),
        ("columns", "process 0 has 4, and process 1 has 3"),
        ("labels", "numbers in some processes"),
        ("short y", "101 rows, but y has length 100"),
        ("weights in one", "differ in sample_weight"),
        ("file", "no file 'absent.csv'"),
        ("positive", "differ in positive"),
        ("l2", "differ in l1 or l2"),
        ("class_weight", "differ in class weights"),
        ("folds", "folds or resamples"),
        ("no mesh", "Pass its mesh"),
        ("own rows", "has seen these rows"),
        ("object", "In process 1: Processes cannot send each other a value of the type object"),
        ("missing group", "groups has a missing value in row 200"),
        ("copies", "the same rows"),
    ],
)
def test_bad_input_in_one_is_an_error_in_both(found, name, message):
    assert all(message in each[name] for each in found[:2])


@pytest.mark.parametrize("job", ["kill 0", "kill 1", "raise 1", "mute 1", "exit 0", "exit 1"])
def test_a_process_that_dies_ends_the_other(job, tmp_path):
    statuses, notes = run_both(host_endings, tmp_path, job)
    assert all(statuses)
    assert "The first fit has ended." in notes[int(job[-1])]
    assert notes[1 - int(job[-1])].replace("The first fit has ended.", "").strip()


def test_the_example_runs_as_it_stands():
    done = subprocess.run(
        [sys.executable, many_hosts.__file__], capture_output=True, encoding="utf-8", timeout=280
    )
    assert done.returncode == 0, done.stderr
    assert "in 2 processes" in done.stdout
    assert "site[Tromsø]" in done.stdout
