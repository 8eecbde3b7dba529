"""`jax.grad` through `geo.solve`, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import simulate

import geolr_jax as geo

X, Y = simulate(200, 4)
SIGNS, WEIGHT = 2.0 * Y - 1, np.random.default_rng(0).uniform(0.5, 2, 200)
MOVING_HINGE = geo.MarginLoss(
    lambda m, edge: jax.nn.relu(edge - m), params=(1.3,), convex=True, smooth=False, name="hinge"
)


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def answer(X, loss, penalty, weight):
    solution = geo.solve(X, SIGNS, loss, penalty, weight, tol=1e-14)
    return jnp.append(solution.plane.w, jnp.array([solution.plane.b, solution.objective]))


def assert_matches_differences(function, arguments, step=1e-5):
    """Along a random direction in each argument in turn."""
    rng = np.random.default_rng(0)
    leaves, tree = jax.tree.flatten(arguments)

    @jax.jit
    def with_gradient(leaves, probe):
        return jax.value_and_grad(lambda each: probe @ function(*tree.unflatten(each)))(leaves)

    leaves = [np.asarray(leaf, float) for leaf in leaves]
    probe = rng.normal(size=jax.eval_shape(function, *arguments).shape)
    gradients = with_gradient(leaves, probe)[1]
    for index, (leaf, gradient) in enumerate(zip(leaves, gradients, strict=True)):
        way = rng.normal(size=leaf.shape) * leaf / 10
        up, down = (
            with_gradient([*leaves[:index], leaf + e * way, *leaves[index + 1 :]], probe)[0]
            for e in (step, -step)
        )
        assert_allclose(np.sum(gradient * way), (up - down) / (2 * step), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        (geo.losses.log, geo.Penalty(0.15, 0.01)),  # One weight is 0.
        (geo.losses.squashed, geo.Penalty(0.01)),
        (geo.losses.distance, geo.Penalty(0.1)),
        (MOVING_HINGE, geo.Penalty(0.01, 0.02)),
    ],
    ids=["log", "squashed", "distance", "hinge"],
)
def test_every_input(loss, penalty):
    assert_matches_differences(answer, (X, loss, penalty, WEIGHT))


def test_wide_rows_need_no_hessian():
    wide = np.random.default_rng(1).normal(size=(200, 600)) * np.geomspace(0.1, 3, 600)
    assert_matches_differences(answer, (wide, geo.losses.log, geo.Penalty(l2=0.1), WEIGHT), 1e-3)


def test_second_derivatives_of_a_closure_in_a_batch():
    def length(stretch):
        loss = geo.MarginLoss(lambda m: jax.nn.softplus(-stretch * m), convex=True)
        return jnp.linalg.norm(geo.solve(X, SIGNS, loss).plane.w)

    # Stretching the margins by c shrinks the optimum by c.
    c, at_one = np.array([0.5, 2.0]), np.linalg.norm(geo.fit(X, Y).coef)
    slopes, bends = jax.jit(jax.vmap(jax.value_and_grad(jax.grad(length))))(c)
    assert_allclose(slopes, -at_one / c**2, rtol=1e-7)
    assert_allclose(bends, 2 * at_one / c**3, rtol=1e-7)


def test_a_row_without_weight_and_a_constant_column_have_slopes():
    flat, weight = X * [1, 1, 0, 1], WEIGHT * (np.arange(200) > 0)
    ways = np.outer(SIGNS, [0.0, 0, 1, 0]), 1.0 * (weight == 0)

    def moved(step):
        return answer(
            flat + step[0] * ways[0],
            geo.losses.log,
            geo.Penalty(l2=0.1),
            weight + step[1] * ways[1],
        )

    slopes = jax.jacfwd(moved)(np.zeros(2)).T
    for slope, step in zip(slopes, 1e-7 * np.eye(2), strict=True):
        assert abs(slope).max() > 1e-3
        assert_allclose(slope, (moved(step) - moved(0 * step)) / 1e-7, atol=1e-5)
