"""`geo.objective` and `geo.solve` for several classes, soft targets, row data and any penalty."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from formulas import PUBLISHED, Reference, classes_of, transitions

import geolr_jax as geo

X, Y, CHANCES = classes_of(40, 2, 3)
HEAT, WEIGHT = np.random.default_rng(1).uniform(0.5, 2, (2, 40))


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.quick
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_objective_is_the_formula(name, classes):
    X, _, chances = classes_of(40, 2, classes)
    loss = geo.losses.BUILT_IN[name]
    loss = loss.with_params(transitions(classes)) if name == "forward" else loss
    w = np.random.default_rng(0).normal(size=(3, 2))
    plane = geo.Plane(w, w[:, 0]) if classes == 3 else geo.Plane(w[0], 0.5)
    found = jax.jit(geo.objective)(plane, X, chances, loss, geo.Penalty(l2=0.1), WEIGHT)
    expected = Reference(PUBLISHED[name], X, chances, 0.1, weight=WEIGHT)(plane)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def tempered(z, t, epsilon, heat):
    return optax.losses.poly_loss_cross_entropy(z / heat, t, epsilon=epsilon)


def solved(inputs):
    """Each input is one that a gradient must reach."""
    l2, pull, epsilon, weight, mixed, heat = inputs
    targets = mixed * jax.nn.one_hot(Y, 3) + (1 - mixed) * CHANCES

    def penalty(w):
        return l2 / 2 * jnp.sum(w**2) + pull * jnp.sum(jnp.diff(w) ** 2)

    loss = geo.Loss(tempered, params=(epsilon,), convex=True)
    return geo.solve(X, targets, loss, penalty, weight, row_data={"heat": heat})


def soft_log(inputs):
    l1, l2, smoothing = inputs
    targets = (1 - smoothing) * jax.nn.one_hot(Y, 3) + smoothing / 3
    return geo.solve(X, targets, geo.losses.log, geo.Penalty(l1, l2))


def two_classes(inputs):
    q, shares = inputs
    targets = jnp.stack([1 - shares, shares], axis=1)
    return geo.solve(X, targets, geo.losses.gce.with_params(q), geo.Penalty(l2=0.02))


def by_fit(call):
    if call is soft_log:
        return geo.fit(X, geo.Soft(0.9 * np.eye(3)[Y] + 0.1 / 3), l1=0.02, l2=0.01)
    if call is two_classes:
        return geo.fit(X, geo.Soft(CHANCES[:, 0]), geo.losses.gce.with_params(0.5), l2=0.02)
    return geo.fit(
        X,
        geo.Soft(0.7 * np.eye(3)[Y] + 0.3 * CHANCES),
        geo.Loss(tempered, params=(0.3,)),
        l2=0.02,
        penalty=lambda w: 0.01 * jnp.sum(jnp.diff(w) ** 2),
        sample_weight=WEIGHT,
        row_data={"heat": HEAT},
    )


@pytest.mark.parametrize(
    ("call", "inputs"),
    [
        (solved, (0.02, 0.01, 0.3, WEIGHT, 0.7, HEAT)),
        (soft_log, (0.02, 0.01, 0.1)),
        (two_classes, (0.5, CHANCES[:, 0])),
    ],
)
def test_solve_agrees_with_fit_and_its_gradients_with_finite_differences(call, inputs):
    def measure(inputs):
        plane, value, status, _ = call(inputs)
        return jnp.sum(jnp.sin(plane.w)) + jnp.sum(jnp.cos(plane.b)) + value, (plane, status)

    # One batch holds the inputs, and a step each way in each of them.
    rng, count, step = np.random.default_rng(0), len(inputs), 1e-6
    ways = [rng.uniform(0.5, 1, np.shape(each)) for each in inputs]
    moves = step * np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])
    batch = [x + np.multiply.outer(moves[:, i], ways[i]) for i, x in enumerate(inputs)]
    (values, (planes, status)), grads = jax.jit(
        jax.vmap(jax.value_and_grad(measure, has_aux=True))
    )(batch)

    assert np.all(status == geo.Status.CONVERGED.code)
    fit = by_fit(call)
    np.testing.assert_allclose(planes.w[0], fit.coef, atol=1e-7)
    np.testing.assert_allclose(planes.b[0], fit.intercept, atol=1e-7)
    slopes = [np.sum(grad[0] * way) for grad, way in zip(grads, ways, strict=True)]
    differences = (values[1 : 1 + count] - values[1 + count :]) / (2 * step)
    np.testing.assert_allclose(slopes, differences, rtol=1e-5, atol=1e-7)


def test_a_share_of_0_has_a_gradient_too():
    def value(smoothing):
        targets = (1 - smoothing) * np.eye(3)[Y] + smoothing / 3
        return geo.objective(geo.Plane(np.eye(3, 2), np.zeros(3)), X, targets, geo.losses.gce)

    np.testing.assert_allclose(jax.grad(value)(0.0), value(1.0) - value(0.0))


def test_one_vs_rest_and_invalid_targets():
    targets = np.array([CHANCES, 2 * CHANCES, CHANCES + [0.5, -0.5, 0]])  # noqa: RUF005
    found = jax.vmap(lambda t: geo.solve(X, t, geo.losses.squared))(targets)
    np.testing.assert_allclose(found.plane.w[0], geo.fit(X, geo.Soft(CHANCES), "squared").coef)
    assert [geo.Status.from_code(code) for code in found.status] == ["converged", *["invalid"] * 2]
    assert np.isnan(found.plane.w[1:]).all()
    with pytest.raises(ValueError, match=r"is for 2 classes"):
        geo.objective(geo.Plane(np.zeros(2)), X, CHANCES, geo.losses.log)
    with pytest.raises(ValueError, match="one number for one row"):
        geo.objective(geo.Plane(np.zeros(2)), X, np.ones(40), geo.Loss(optax.losses.l2_loss))


def test_an_absent_class_and_junk_in_its_rows():
    targets, loss = np.eye(3)[Y], geo.Loss(optax.losses.softmax_cross_entropy, convex=True)
    junk = np.where(targets[:, 2:], np.nan, targets)
    found = geo.solve(X, junk, loss, geo.Penalty(l2=0.02), 1.0 * (Y < 2))
    assert geo.Status.from_code(found.status) == "missing_class"
    assert found.plane.b[2] == -np.inf
    # Two opposite planes of half the length have half the ridge.
    expected = geo.fit(X[Y < 2], Y[Y < 2], l2=0.01).coef
    np.testing.assert_allclose(2 * found.plane.w[1], expected, rtol=1e-6)
