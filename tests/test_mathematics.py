"""The pure layer: geometry, losses, penalties, `objective` and `solve`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from optimality import LOSSES
from scipy.special import erfcx, expit
from support import OUTLIER_X, OUTLIER_Y, log_objective, violation

import geolr_jax as geo
from geolr_jax import geometry, losses, penalties

PLANE = geo.Plane(np.array([3.0, 4.0]), -5.0)
POINTS = np.array([[3.0, 4.0], [0.0, 0.0], [-1.0, 2.0]])
MARGINS = np.array([-1e4, -40.0, -20.0, -1.0, 0.0, 1.0, 20.0, 40.0, 1e4])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param == np.float64):
        yield request.param


def test_score_distance_margin_and_projection():
    assert_allclose(geometry.score(PLANE, POINTS), [20, -5, 0])
    assert_allclose(geometry.signed_distance(PLANE, POINTS), [4, -1, 0], atol=1e-6)
    assert_allclose(geometry.margin(PLANE, POINTS, np.array([-1, -1, 1])), [-20, 5, 0])
    assert_allclose(geometry.project(PLANE, POINTS), [[0.6, 0.8], [0.6, 0.8], [-1, 2]], atol=1e-6)
    assert_allclose(geometry.project(PLANE, POINTS[0]), [0.6, 0.8], atol=1e-6)


def test_geometry_maps_over_planes():
    planes = geo.Plane(np.array([[3.0, 4.0], [0.0, -2.0]]), np.array([-5.0, 0.0]))
    distances = jax.jit(jax.vmap(geometry.signed_distance, (0, None)))(planes, POINTS)
    assert_allclose(distances, [[4, -1, 0], [-4, 0, -2]], atol=1e-6)


def test_losses_and_their_derivatives_are_right_in_both_tails(dtype):
    m, p, q = MARGINS, expit(MARGINS), expit(-MARGINS)
    expected = {
        losses.log: (np.logaddexp(0, -m), -q, p * q),
        losses.squashed: (q, -p * q, p * q * (p - q)),
        losses.distance: (-m, -np.ones_like(m), np.zeros_like(m)),
    }
    for loss, values in expected.items():
        found = jax.jit(lambda f, m: (f(m), f.slope(m), f.curvature(m)))(loss, m.astype(dtype))
        assert all(part.dtype == dtype for part in found)
        assert_allclose(found, values, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.quick
def test_each_loss_and_its_slope(name, dtype):
    m, loss = (
        np.array([-30, -9.3, -8.01, -7.99, -1, 0, 0.5, 2, 7]).astype(dtype),
        losses.BUILT_IN[name],
    )
    found = jax.jit(lambda m: (loss(m), loss.slope(m)))(m)
    expected = [function(m.astype(float)) for function in LOSSES[name]]
    assert_allclose(found, expected, rtol=1e3 * np.finfo(dtype).eps)


def test_probit_curves_right_in_the_far_tail(dtype):
    m = np.array([-1e6, -1e3, -37.6, -13.1, -8.5, -3, 0, 5])
    hazard = np.sqrt(2 / np.pi) / erfcx(-m / np.sqrt(2))
    curvature = np.where(m < -100, 1 - 1 / m.clip(max=-1) ** 2, hazard * (hazard + m))
    found = jax.jit(lambda m: (losses.probit.slope(m), losses.probit.curvature(m)))(m.astype(dtype))
    assert_allclose(found, [-hazard, curvature], rtol=2e-5 if dtype == np.float32 else 1e-11)


@pytest.mark.parametrize("name", ["log", "probit", "exponential", "brier"])
def test_the_probability_is_the_one_that_its_optimum_implies(name):
    """If a share p of the rows at one point is positive, the mean loss is flat at p's score."""
    scores, slope = np.array([-2, 0.3, 1.5]), LOSSES[name][1]
    p = losses.BUILT_IN[name].probability(scores)
    assert_allclose(p * slope(scores), (1 - p) * slope(-scores), rtol=1e-5)


def test_parameters_can_be_batched_and_differentiated():
    def at_margin_two(width):
        return losses.squashed.with_params(width)(2.0)

    widths = np.array([0.5, 2.0])
    assert_allclose(jax.vmap(at_margin_two)(widths), expit(-2 / widths), rtol=1e-6)
    slopes = expit(2 / widths) * expit(-2 / widths) * 2 / widths**2
    assert_allclose(jax.vmap(jax.grad(at_margin_two))(widths), slopes, rtol=1e-5)
    assert_allclose(losses.log.widened(4.0)(2.0), np.logaddexp(0, -0.5), rtol=1e-6)


def test_penalties():
    w = jnp.array([-2.0, 0.0, 1.0])
    assert penalties.l1(0.5)(w) == 1.5
    assert penalties.l2(2.0)(w) == 5.0
    assert_allclose(jax.grad(geo.Penalty(0.5, 2.0))(w), [-4.5, 0, 2.5])


@pytest.mark.parametrize("loss", losses.LADDER, ids=str)
def test_gradient_at_a_zero_normal(loss, dtype):
    X, signs = OUTLIER_X.astype(dtype), (2 * OUTLIER_Y - 1).astype(dtype)
    zero = geo.Plane(jnp.zeros(2, dtype), jnp.zeros((), dtype))
    gradient = jax.jit(jax.grad(geo.objective))(zero, X, signs, loss, geo.Penalty(0.1, 0.1))
    slope = LOSSES[loss.name][1](np.float64(0))
    assert_allclose(gradient.w, slope * signs @ X / 11, rtol=1e-6)
    assert_allclose(gradient.b, slope * signs.mean(), rtol=1e-5)
    jacobians = jax.jacobian(geometry.project)(zero, X)
    assert all(np.isfinite(part).all() for part in jacobians)


@pytest.mark.quick
def test_objective(data):
    X, y = data
    plane, weight = geo.Plane(np.array([1, -0.1, 0, 0.01]), -1.0), np.arange(200) % 3
    with jax.enable_x64(True):
        value = geo.objective(plane, X, 2 * y - 1, losses.log, geo.Penalty(0.1, 0.2), weight)
    assert float(value) == pytest.approx(log_objective(plane, X, y, 0.1, 0.2, weight), rel=1e-14)


def test_a_unit_normal_loss_sees_distances():
    long = geo.Plane(np.array([7.0, 0.0]))
    value = geo.objective(long, OUTLIER_X, 2 * OUTLIER_Y - 1, losses.distance)
    assert float(value) == pytest.approx(42 / 11)


def test_solve_under_jit_and_vmap_follows_the_dtype(data, dtype):
    X, y = data

    def solve(l1):
        return geo.solve(X.astype(dtype), 2 * y - 1, losses.log, geo.Penalty(l1, 0.01))

    strengths = np.array([0, 0.05], dtype)
    solution = jax.device_get(jax.jit(jax.vmap(solve))(strengths))
    assert solution.plane.w.dtype == solution.objective.dtype == dtype
    assert (solution.status == geo.Status.CONVERGED.code).all()
    for l1, w, b in zip(strengths, *solution.plane, strict=True):
        assert violation(geo.Plane(w, b), X, y, l1, 0.01) < (1e-5 if dtype == np.float32 else 1e-9)


def test_solve_searches_the_sphere():
    solution = geo.solve(OUTLIER_X, 2 * OUTLIER_Y - 1, losses.squashed, fit_intercept=False)
    assert_allclose(solution.plane.w, [0.98, 0.19], atol=0.005)


def test_solve_reports_bad_values_in_its_status():
    X, signs = OUTLIER_X[:10], 2 * OUTLIER_Y[:10] - 1
    cases = {"separated": (X, signs), "stalled": (X * np.nan, signs), "one_class": (X, signs**2)}
    for status, (X, signs) in cases.items():
        assert geo.Status.from_code(geo.solve(X, signs, losses.log).status) == status
