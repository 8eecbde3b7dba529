"""Forked processes, devices without float64, and a missing standard error."""

import io
import os
import subprocess
import sys
from types import SimpleNamespace

import fork_jobs
import jax
import numpy as np
import pytest
from fork_jobs import X, y

import geolr_jax as geo
from geolr_jax.operators import precision

ENVIRONMENT = os.environ | {"JAX_PLATFORMS": "cpu"}


def endings(job):
    command = [sys.executable, fork_jobs.__file__, job]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=280)
    assert done.returncode == 0, done.stderr
    return dict(line.rsplit(" ", 1) for line in done.stdout.splitlines())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_work_for_jax_is_refused_in_a_fork_after_it_has_started():
    works = ["before JAX starts", "prediction", "large prediction", "spawn", "forkserver"]
    refused = (
        "fit,own loss,firth,study,ablate,train,infer,effects,influence,estimator,solve,own link"
    )
    expected = dict.fromkeys(works, "works") | dict.fromkeys(refused.split(","), "refused")
    assert endings("after_the_library") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of an earlier fork")
def test_a_fork_is_noticed_by_a_library_that_is_first_imported_in_it():
    assert endings("before_the_library") == {
        "before JAX starts": "works",
        "after JAX starts": "refused",
        "with its own JAX": "works",
    }


@pytest.mark.parametrize("platform", ["METAL", "tpu"])
def test_a_default_device_without_float64_is_refused(platform, monkeypatch):
    devices = {None: [SimpleNamespace(platform=platform)], "cpu": jax.local_devices(backend="cpu")}
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: devices[backend])
    with pytest.raises(ValueError, match=f"{platform} device has no float64.*device='cpu'"):
        geo.fit(X, y)


@pytest.fixture
def unfit(monkeypatch):
    """The second CPU device stands in for one without float64."""
    device = jax.devices("cpu")[1]
    monkeypatch.setattr(precision, "has_float64", lambda each: each != device)
    return device


def test_a_device_without_float64_is_refused_however_it_is_chosen(unfit):
    there, fit = jax.device_put(X, unfit), geo.fit(X, y, device="cpu")
    for call in [
        lambda: geo.fit(X, y, device=unfit, dtype="float32"),
        lambda: geo.cross_validate(X, y, mesh=jax.devices("cpu")),
        lambda: geo.fit(there, y),
        lambda: fit.predict(there),
        jax.default_device(unfit)(lambda: geo.train(X, y)),
    ]:
        with pytest.raises(ValueError, match="has no float64"):
            call()


def test_the_cpu_is_a_way_out(unfit):
    def loss(margin):
        assert jax.config.jax_default_device != unfit
        return jax.nn.softplus(-margin)

    with jax.default_device(unfit):
        fit = geo.fit(X, y, loss, device="cpu")
        geo.influence(fit, X, y)
    np.testing.assert_allclose(fit.coef, geo.fit(X, y, device="cpu").coef, rtol=1e-6)


@pytest.mark.parametrize("progress", [None, True, False])
@pytest.mark.parametrize("closed", [False, True])
def test_progress_needs_no_standard_error(closed, progress, monkeypatch):
    (stream := io.StringIO()).close()
    monkeypatch.setattr(sys, "stderr", stream if closed else None)
    monkeypatch.setattr(sys, "stdout", output := io.StringIO())
    assert len(geo.fit_many(X, y, l2=[0.1, 1], progress=progress)) == 2
    assert not output.getvalue()


@pytest.mark.parametrize("loss", ["sys.stderr = None", "sys.stderr.close()"])
def test_a_command_needs_no_standard_error(loss, tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.c_[X, y], delimiter=",", header="a,b,y", comments="")

    def run(before, file):
        code = f"import sys; from geolr_jax.cli import main; {before}; main()"
        command = [sys.executable, "-c", code, "fit", file, "--target", "y"]
        done = subprocess.run(command, capture_output=True, cwd=tmp_path, env=ENVIRONMENT)
        return done.returncode, done.stdout

    status, results = run(loss, "rows.csv")
    assert (status, results) == (0, run("pass", "rows.csv")[1])
    assert run(loss, "absent.csv") == (1, b"")
