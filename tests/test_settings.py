"""The user's own JAX settings change no result."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from support import simulate, three_classes

import geolr_jax as geo

X, y = simulate(200, 4)
SETTINGS = {
    "mesh": lambda: jax.set_mesh(jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu")[:2])),
    "rank_promotion": lambda: jax.numpy_rank_promotion("raise"),
    "dtype_promotion": lambda: jax.numpy_dtype_promotion("strict"),
    "debug_nans": lambda: jax.debug_nans(True),
}


def trained():
    with pytest.warns(geo.FitWarning, match="max_steps"):
        return geo.train(X, y, optimizer=optax.sgd(0.5), max_steps=3).coef


def validation_loss(l2):
    plane = geo.solve(X, 2 * y - 1, geo.losses.log, geo.Penalty(l2=l2)).plane
    return geo.objective(plane, X, 2 * y - 1, geo.losses.log)


CALLS = {
    "fit": lambda: geo.fit(X, y, lambda m: jnp.log1p(jax.nn.softplus(-m)), l2=0.1).coef,
    "hinge": lambda: geo.fit(X, y, "hinge", l2=0.1).coef,
    "softmax": lambda: geo.fit(X, three_classes(200), l2=0.1).predict_proba(X),
    "inference": lambda: geo.infer(geo.fit(X, y, "probit"), X, y).se,
    "bootstrap": lambda: geo.bootstrap(X, y, resamples=20).se,
    "cross_validate": lambda: geo.cross_validate(X, y, l1=[0.1, 0.01]).losses,
    "train": trained,
    "solve": lambda: np.asarray(jax.grad(validation_loss)(0.1)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_a_setting_changes_nothing(setting, call):
    with setting():
        found = call()
    assert_allclose(found, call(), rtol=1e-6)
