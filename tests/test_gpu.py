"""Fits on an accelerator, checked against NumPy and against the CPU.

Each test also runs with a second CPU device standing in, which takes all the same branches. It
needs only jax, optax, NumPy, SciPy, scikit-learn and pytest; one test uses PyTorch if it is there.
"""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse
from support import (
    assert_alike,
    everything,
    log_objective,
    lowered,
    simulate,
    three_classes,
    violation,
)

import geolr_jax as geo
from geolr_jax.operators import out_of_core, placements
from geolr_jax.problems import passes

X, y = simulate(300, 4)


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu), "stand-in"])
def device(request, monkeypatch):
    if request.param == "gpu":
        if jax.default_backend() != "gpu":
            pytest.skip("There is no GPU")
        return jax.devices()[0]
    second = jax.devices("cpu")[1]
    accelerated = property(lambda self: self.devices[0] == second)
    monkeypatch.setattr(placements.Placement, "accelerated", accelerated)
    return second


@pytest.fixture
def put(device, monkeypatch):
    """Puts an array on the device, from where nothing may fetch it."""
    monkeypatch.setattr(
        out_of_core.Resident, "__array__", lambda *_, **__: pytest.fail("X was copied")
    )

    def put(values):
        with jax.enable_x64(True):
            return jax.device_put(values, device)

    return put


def on_cpu(call, *arguments, **options):
    return call(*arguments, device="cpu", **options)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (y, {}),
        (y, {"l1": 0.02, "standardize": True}),
        (three_classes(300), {"l2": 0.01}),
        (y, {"loss": "hinge", "l2": 0.1}),
        (y, {"loss": "squashed", "standardize": True}),
    ],
    ids=["plain", "lasso", "softmax", "hinge", "squashed"],
)
def test_rows_on_the_device_stay_there(device, put, labels, options):
    fit, expected = geo.fit(put(X), put(labels), **options), on_cpu(geo.fit, X, labels, **options)
    assert fit.device.startswith(device.platform)
    assert_alike(fit, expected)
    assert np.array_equal(fit.predict(put(X)), expected.predict(X))


def test_any_loss_with_soft_labels_row_data_and_a_penalty(put):
    shares, loss, options = everything(300)
    fit = geo.fit(put(X), geo.Soft(put(shares)), geo.Loss(loss), **options)
    assert_alike(fit, on_cpu(geo.fit, X, geo.Soft(shares), geo.Loss(loss), **options))


def test_rows_from_the_host_go_to_the_device(device):
    for rows in (X, sparse.csr_array(X)):
        assert violation(geo.fit(rows, y, device=device).plane, X, y) < 1e-9


@pytest.mark.parametrize("l2", [0, 1e-4])
def test_float32_with_tf32_allowed_meets_the_accuracy_bar(put, l2):
    rows, labels = simulate(150_000, 40)
    rows = rows.astype(np.float32)
    with jax.default_matmul_precision("tensorfloat32"):
        fit = geo.fit(put(rows), labels, l2=l2)
    rows = rows.astype(float)
    best = log_objective(on_cpu(geo.fit, rows, labels, l2=l2).plane, rows, labels, l2=l2)
    assert log_objective(fit.plane, rows, labels, l2=l2) == pytest.approx(best, rel=1e-10)
    assert violation(fit.plane, rows, labels, l2=l2) < 1e-6


def test_every_product_of_a_pass_asks_for_full_precision(put, monkeypatch):
    texts, compiled = [], passes._pass

    def spy(*arguments):
        texts.append(lowered(compiled, *arguments).as_text())
        return compiled(*arguments)

    monkeypatch.setattr(passes, "_pass", spy)
    geo.fit(put(X), y)
    products = [line for text in texts for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("options", [{}, {"class_weight": {1: 2}}], ids=["plain", "weighted"])
def test_resamples_are_drawn_on_the_device(put, options):
    boot = geo.bootstrap(put(X), y, resamples=200, **options)
    assert isinstance(boot._resampler.counts(np.arange(2)), jax.Array)
    counts = np.array([boot.counts(index) for index in range(200)])
    assert np.all(counts.sum(axis=1) == 300)
    assert np.mean(counts == 0) == pytest.approx((1 - 1 / 300) ** 300, abs=0.01)
    assert_alike(boot.fits, on_cpu(geo.fit_many, X, y, sample_weight=counts, **options))
    assert np.array_equal(geo.bootstrap(put(X), y, resamples=3).counts(2), counts[2])


def test_a_stack_stays_on_the_device(put):
    stack, labels = map(np.stack, zip(*(simulate(60, 4, seed) for seed in range(70)), strict=True))
    fits = geo.fit_many(put(stack), put(labels), l2=0.01)
    assert_alike(fits, on_cpu(geo.fit_many, stack, labels, l2=0.01))
    assert np.array_equal(fits.predict(put(stack)), fits.predict(stack))


def test_cross_validation_scores_on_the_device(put):
    options = {"l1": "auto", "grid_size": 4}
    cv, expected = (
        geo.cross_validate(put(X), y, **options),
        on_cpu(geo.cross_validate, X, y, **options),
    )
    assert_alike(cv.fits, expected.fits)
    np.testing.assert_allclose(cv.losses, expected.losses, rtol=1e-8)
    np.testing.assert_allclose(cv.out_of_fold.score, expected.out_of_fold.score, atol=1e-7)


def test_optax_runs_on_the_device(put):
    options = {"optimizer": optax.sgd(0.5), "max_steps": 10}
    with pytest.warns(geo.FitWarning, match="max_steps"):
        runs = geo.train(put(X), y, **options), on_cpu(geo.train, X, y, **options)
    np.testing.assert_allclose(runs[0].trajectory.coef, runs[1].trajectory.coef, atol=1e-10)


def test_diagnoses_need_no_copy(put):
    rare = np.column_stack([X, (np.arange(300) < 12) & (y == 1)])
    with pytest.warns(geo.FitWarning, match="quasi-complete"):
        assert geo.fit(put(rare), y).separation.columns == (4,)
    with pytest.warns(geo.FitWarning, match="collinear"):
        assert geo.fit(put(np.column_stack([X, X[:, 0] - X[:, 2]])), y).collinear == (0, 2, 4)
    with pytest.raises(ValueError, match=r"NaN\) in column 1, row 7"):
        geo.fit(put(np.where(X[7, 1] == X, np.nan, X)), y)


def test_chunks_follow_the_free_memory(put, monkeypatch):
    class Card:
        platform = "gpu"

        def __init__(self, in_use):
            self.memory_stats = lambda: {"bytes_limit": 2**36, "bytes_in_use": in_use}

    assert placements._budget(Card(0)) == 64 * placements._budget(Card(2**36 - 2**30))
    expected = on_cpu(geo.fit_many, X, y, l2=(grid := np.geomspace(1, 1e-3, 20)))
    monkeypatch.setattr(placements, "_budget", lambda _: 2**15)
    assert_alike(geo.fit_many(put(X), y, l2=grid), expected)


@pytest.mark.parametrize("stats", [None, {}, {"bytes_in_use": 5}, {"bytes_limit": 2**33}])
def test_a_device_need_not_report_its_memory(stats):
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    assert placements._budget(card) == (2**29 if stats == {"bytes_limit": 2**33} else 2**28)


def test_inference_fetches_the_rows(device):
    rows = jax.device_put(X.astype(np.float32), device)
    found, expected = (geo.infer(geo.fit(each, y), each, y) for each in (rows, np.asarray(rows)))
    np.testing.assert_allclose(found.se, expected.se, rtol=1e-7)


def test_products_are_fitted_where_the_rows_were(device):
    rows = jax.device_put(X.astype(np.float32), device)
    fit = geo.fit(rows, y, degree=2, l2=0.1)
    assert fit.device == geo.fit(rows, y).device != "cpu"
    assert_alike(fit, on_cpu(geo.fit, np.asarray(rows), y, degree=2, l2=0.1))


def test_any_dlpack_array_is_adopted(put):
    class Foreign:
        def __init__(self, array):
            self.shape = array.shape
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    rows = X.astype(jnp.bfloat16)
    assert_alike(geo.fit(Foreign(put(rows)), y), on_cpu(geo.fit, rows.astype(float), y))


def test_pytorch_tensors_are_adopted(device, put):
    torch = pytest.importorskip("torch")
    where = "cuda" if device.platform == "gpu" else "cpu"
    rows = torch.tensor(X.T, device=where, requires_grad=True).T
    labels, weight = torch.tensor(y, device=where), torch.ones(300, device=where)
    fit = geo.fit(rows, labels, sample_weight=weight)
    assert_alike(fit, on_cpu(geo.fit, X, y))
    assert np.array_equal(fit.predict(rows), fit.predict(X))
