"""Training with optax."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import OUTLIER_X, OUTLIER_Y, log_objective, log_slope, margins, simulate, three_classes

import geolr_jax as geo

OPTIMIZERS = {
    "sgd": optax.sgd(1.0),
    "momentum": optax.sgd(0.5, momentum=0.9),
    "adam": optax.adam(0.05),
    "lbfgs": optax.lbfgs(),
    "schedule": optax.adam(optax.cosine_decay_schedule(0.1, 2000)),
}
unfinished = pytest.mark.filterwarnings("ignore::geolr_jax.FitWarning")


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.05, 0), (0.05, 0.1)])
def test_reaches_the_optimum_with_exact_zeros(data, name, l1, l2):
    run = geo.train(*data, optimizer=OPTIMIZERS[name], l1=l1, l2=l2)
    fit = geo.fit(*data, l1=l1, l2=l2)
    assert run.status == "converged"
    assert log_objective(run.plane, *data, l1, l2) == pytest.approx(fit.objective, rel=1e-9)
    assert_array_equal(run.coef == 0, fit.coef == 0)


@unfinished
@pytest.mark.quick
def test_unscaled_columns_give_plain_gradient_descent(data):
    X, y = data
    run = geo.train(X, y, optimizer=optax.sgd(1e-4), scale_columns=False, max_steps=5, l2=0.5)
    plane = geo.Plane(np.zeros(4), 0.0)
    assert run.trajectory.step.tolist() == [0, 1, 2, 3, 4, 5]
    for step in range(6):
        assert_allclose(run.trajectory.coef[step], plane.w, atol=1e-14)
        assert run.trajectory.intercept[step] == pytest.approx(plane.b, abs=1e-14)
        assert run.trajectory.objective[step] == pytest.approx(log_objective(plane, X, y, l2=0.5))
        assert run.trajectory.accuracy[step] == np.mean((X @ plane.w + plane.b > 0) == y)
        pull = (2 * y - 1) * log_slope(margins(plane, X, y)) / 200
        plane = geo.Plane(plane.w - 1e-4 * (pull @ X + 0.5 * plane.w), plane.b - 1e-4 * pull.sum())
    assert run.status == "max_steps"
    assert run.gap == pytest.approx(run.objective - geo.fit(X, y, l2=0.5).objective)


@unfinished
def test_minibatches_are_seeded_and_give_exact_zeros(data):
    def train(seed):
        return geo.train(*data, optimizer=OPTIMIZERS["schedule"], l1=0.05, batch_size=32, seed=seed)

    run, fit = train(0), geo.fit(*data, l1=0.05)
    assert run.trajectory.step.tolist() == [*range(0, 2000, 7), 2000]
    assert run.objective == pytest.approx(fit.objective, rel=1e-5)
    assert_array_equal(run.coef == 0, fit.coef == 0)
    assert_array_equal(train(0).trajectory.coef, run.trajectory.coef)
    assert not np.array_equal(train(1).trajectory.coef[1], run.trajectory.coef[1])


@unfinished
def test_an_optimiser_with_a_random_key(data):
    run = geo.train(*data, optimizer=optax.noisy_sgd(0.5, eta=1e-6, key=0))
    assert run.objective == pytest.approx(geo.fit(*data).objective, rel=1e-6)


def test_early_stopping_returns_the_best_plane_on_held_out_rows():
    X, y = simulate(160, 30)
    run = geo.train(X[:80], y[:80], validation=(X[80:], y[80:]), patience=5)
    best = run.trajectory.validation_loss.argmin()
    assert (run.status, run.steps) == ("early_stopped", best + 5)
    assert_array_equal(run.coef, run.trajectory.coef[best])
    assert run.trajectory.validation_loss[best] == pytest.approx(
        log_objective(run.plane, X[80:], y[80:])
    )

    run = geo.train(X, y, validation=0.5, patience=5)
    best = run.trajectory.validation_loss.argmin()
    halves = run.objective + run.trajectory.validation_loss[best]
    assert halves / 2 == pytest.approx(log_objective(run.plane, X, y))


@pytest.mark.parametrize("loss", ["distance", "squashed"])
@pytest.mark.parametrize("name", ["adam", "lbfgs"])
@pytest.mark.parametrize("l1", [0, 0.05])
def test_unit_normal_losses_stay_on_the_sphere(data, loss, name, l1):
    run = geo.train(*data, loss, optimizer=OPTIMIZERS[name], l1=l1, standardize=True)
    fit = geo.fit(*data, loss, l1=l1, standardize=True)
    assert_allclose(np.linalg.norm(run.trajectory.coef * run.scale, axis=1), 1)
    assert run.objective == pytest.approx(fit.objective, rel=1e-9)
    assert_array_equal(run.coef == 0, fit.coef == 0)


def test_squashed_resists_the_outlier():
    run = geo.train(OUTLIER_X, OUTLIER_Y, "squashed", fit_intercept=False)
    assert_allclose(run.coef.round(2), [0.98, 0.19])


def test_a_loss_in_one_line(data):
    mine = geo.MarginLoss(lambda m: jnp.log1p(jax.nn.softplus(-m)))
    assert geo.train(*data, mine).objective == pytest.approx(geo.fit(*data, mine).objective, 1e-9)


def test_a_diverging_run_keeps_its_best_plane(data):
    with pytest.warns(geo.FitWarning, match="learning rate"):
        run = geo.train(*data, optimizer=OPTIMIZERS["sgd"], l2=1e4)
    assert run.objective <= np.log(2) * (1 + 1e-12)
    assert np.isfinite(run.coef).all()


def test_separated_data_is_reported_and_the_normal_keeps_growing(data):
    X = data[0]
    with pytest.warns(geo.FitWarning, match="separated"):
        run = geo.train(X, X[:, 0] > 1, optimizer=OPTIMIZERS["sgd"])
    assert np.all(np.diff(run.trajectory.coef[:, 0]) > 0)


def test_a_held_out_class_without_training_rows_does_not_stop_the_run():
    X, y = simulate(200, 4)[0], three_classes(200)
    y[::9] = 3
    known = y != 3
    how = {"l2": 0.01, "max_steps": 100, "patience": 5, "optimizer": optax.sgd(0.5)}
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):
        run = geo.train(X, y, sample_weight=1.0 * known, validation=(X, y), **how)
        alone = geo.train(X[known], y[known], validation=(X[known], y[known]), **how)
    assert_allclose(run.trajectory.validation_loss, alone.trajectory.validation_loss, rtol=1e-9)
