"""Sweeps, against a loop of `train`."""

import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import three_classes

import geolr_jax as geo
from geolr_jax.fitting import optax_runs
from geolr_jax.studies import sweeps

pytestmark = pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")


def assert_same_run(sweep, place, run):
    assert (sweep.fits[place].status, sweep.fits[place].steps) == (run.status, run.steps)
    assert_allclose(sweep.fits[place].coef, run.coef, atol=1e-7)
    assert_allclose(sweep.gap[place], run.gap, atol=1e-9)
    for name, curve in run.trajectory.to_dict().items():
        assert_allclose(sweep.curves.of_run(place).to_dict()[name][: curve.size], curve)


def test_minibatches_and_early_stopping(data):
    options = {"l1": 0.01, "batch_size": 32, "max_steps": 300, "validation": data, "patience": 5}
    sweep = geo.sweep(*data, learning_rate=[0.003, 0.3], seeds=[4, 9], **options)
    optimizer = optax.adam(0.3)
    for index, seed in enumerate([4, 9]):
        run = geo.train(*data, optimizer=optimizer, seed=seed, **options)
        assert_same_run(sweep, (0, 1, index), run)
    assert sweep.fits.status[0, :, 0].tolist() == ["max_steps", "early_stopped"]
    assert sweep.best.objective in sweep.fits.objective[0, 1]
    assert len(sweep.to_pandas()) == 4
    assert len(sweep.to_dict(curves=True)["seed"]) == sweep.curves.objective.size


def test_a_run_ends_alike_in_any_batch(data, monkeypatch):
    options = {"optimizer": [optax.sgd, optax.adam], "max_steps": 500, "seeds": 2}
    rates = np.geomspace(0.01, 1e3, 16)
    sweep = geo.sweep(*data, "squared", learning_rate=rates, **options)
    assert set(sweep.fits.status.ravel()) == {"converged", "max_steps", "stalled"}
    assert_same_run(sweep, (0, 4, 1), geo.train(*data, "squared", optimizer=optax.sgd(rates[4])))
    assert sweep.steps_to()[(*sweep.best_index, 0)] == sweep.steps_to().min()
    assert f"best: {sweep.optimizers[sweep.best_index[0]]}" in str(sweep)

    monkeypatch.setattr(sweeps, "TRACKED", 1)
    monkeypatch.setattr(optax_runs, "CELLS_PER_CALL", 2800 * 400)
    cut = geo.sweep(*data, "squared", learning_rate=rates, **options | {"optimizer": optax.sgd})
    assert_array_equal(cut.fits.steps[0], sweep.fits.steps[0])
    assert_allclose(cut.fits.coef[0], sweep.fits.coef[0])


def test_sparse_rows_against_the_rest_from_random_starts(data):
    X, y, options = data[0], three_classes(200), {"standardize": True, "max_steps": 20}
    sweep = geo.sweep(
        scipy.sparse.csr_array(X), y, "distance", learning_rate=0.05, seeds=2, **options
    )
    assert_same_run(sweep, (0, 0, 1), geo.train(X, y, "distance", seed=1, **options))
    assert np.ptp(sweep.curves.objective[..., 0]) > 0
