"""Four CPU devices give the answer of one. No count here divides by four."""

import math
import re

import jax
import numpy as np
import optax
import pytest
from scipy import sparse
from support import assert_alike, everything, lowered, simulate, three_classes, violation

import geolr_jax as geo
from geolr_jax.problems import passes
from geolr_jax.problems.derivatives import Derivatives

DEVICES = jax.devices("cpu")
MESH = jax.make_mesh((4,), ("any",), devices=DEVICES)
X, y = simulate(203, 4)
WEIGHT, OFFSET = np.random.default_rng(0).uniform(0, 2, (2, 203))


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (y, {}),
        (y, {"l1": 0.02, "sample_weight": WEIGHT, "offset": OFFSET, "standardize": True}),
        (three_classes(203), {"l2": 0.01}),
        (y, {"loss": "hinge", "l2": 0.1}),
        (y, {"loss": "squashed", "standardize": True}),
        (y, {"solver": "newton-cg"}),
    ],
    ids=["plain", "lasso", "softmax", "hinge", "squashed", "newton-cg"],
)
def test_one_fit_shares_its_rows(labels, options):
    fit = geo.fit(X, labels, mesh=MESH, **options)
    assert fit.device == "4 × cpu, by rows"
    assert_alike(fit, geo.fit(X, labels, **options))


def test_soft_labels_and_row_data_follow_the_shards():
    shares, loss, options = everything(203)
    problem = X, geo.Soft(shares), geo.Loss(loss)
    assert_alike(geo.fit(*problem, mesh=MESH, **options), geo.fit(*problem, **options))


@pytest.mark.quick
def test_sharded_rows_meet_the_optimality_conditions():
    assert violation(geo.fit(X, y, l1=0.02, mesh=DEVICES[:3]).plane, X, y, l1=0.02) < 1e-9


def test_a_pass_exchanges_only_its_sums(monkeypatch):
    exchanged, compiled = {}, passes._pass

    def spy(*arguments):
        program = lowered(compiled, *arguments).compile().as_text()
        assert not re.search("all-gather|all-to-all|collective-permute", program)
        shapes = re.findall(
            r"f64\[([\d,]*)\]", " ".join(re.findall(r"= (.*) all-reduce\(", program))
        )
        exchanged[arguments[4]] = sum(math.prod(map(int, shape.split(","))) for shape in shapes)
        return compiled(*arguments)

    monkeypatch.setattr(passes, "_pass", spy)
    geo.fit(X, y, mesh=MESH)
    assert exchanged[Derivatives(hessian=True)] == 5**2 + 5 + 1


def test_sparse_rows_are_shared():
    thin = sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < [1, 0.5, 0.2, 0.9]))
    assert_alike(geo.fit(thin, y, mesh=MESH), geo.fit(thin, y))


def test_more_devices_than_rows():
    rows = np.array([[0.0], [1], [3]]), [0, 1, 0]
    assert_alike(geo.fit(*rows, mesh=MESH), geo.fit(*rows))


def test_minibatches_are_drawn_from_all_devices():
    options = {"optimizer": optax.sgd(0.1), "batch_size": 50, "max_steps": 20}
    with pytest.warns(geo.FitWarning, match="max_steps"):
        sharded, alone = geo.train(X, y, mesh=MESH, **options), geo.train(X, y, **options)
    np.testing.assert_allclose(sharded.trajectory.coef, alone.trajectory.coef, atol=1e-10)


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_a_batch_shares_its_members(loss):
    grid = np.geomspace(1, 0.01, 7)
    fits = geo.fit_many(X, y, loss, l2=grid, mesh=MESH)
    assert fits.device == "4 × cpu, by members"
    assert_alike(fits, geo.fit_many(X, y, loss, l2=grid))


def test_a_stack_shares_its_members():
    stack, labels = map(np.stack, zip(*(simulate(60, 4, seed) for seed in range(7)), strict=True))
    assert_alike(
        geo.fit_many(stack, labels, l2=0.01, mesh=MESH), geo.fit_many(stack, labels, l2=0.01)
    )


def test_studies_draw_the_same_folds_and_resamples():
    cvs = [geo.cross_validate(X, y, l2="auto", grid_size=3, mesh=m) for m in (MESH, None)]
    assert_alike(cvs[0].fits, cvs[1].fits)
    np.testing.assert_allclose(cvs[0].losses, cvs[1].losses, rtol=1e-8)
    assert_alike(*(geo.bootstrap(X, y, resamples=10, mesh=m).fits for m in (MESH, None)))


def test_a_sharded_array_is_fitted_where_it_lies():
    with jax.enable_x64(True):
        sharded = jax.device_put(X[:200], jax.NamedSharding(MESH, jax.P("any")))
    fit, alone = geo.fit(sharded, y[:200]), geo.fit(X[:200], y[:200])
    assert fit.device == "4 × cpu, by rows"
    assert_alike(fit, alone)
    np.testing.assert_allclose(
        fit.decision_function(sharded), alone.decision_function(X[:200]), atol=1e-8
    )


def test_separation_is_named_on_a_mesh():
    rare = np.column_stack([X, (np.arange(203) < 12) & (y == 1)])
    with pytest.warns(geo.FitWarning, match="quasi-complete"):
        assert geo.fit(rare, y, mesh=MESH).separation.columns == (4,)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "tpu"}, ValueError, "no device 'tpu'. JAX has "),
        ({"device": "cpu:9"}, ValueError, "no device 'cpu:9'"),
        ({"device": "cpu", "mesh": MESH}, ValueError, "not both"),
        ({"mesh": 4}, TypeError, "list of devices"),
        ({"mesh": DEVICES[:1] * 2}, ValueError, "twice"),
        ({"mesh": MESH, "firth": True}, ValueError, "on the host"),
        ({"dtype": "float16"}, ValueError, "dtype"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_place_that_cannot_serve_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        geo.fit(X, y, **options)


def test_the_device_is_kept_with_the_model(tmp_path):
    geo.save(geo.fit(X, y, mesh=MESH), tmp_path / "model.json")
    assert geo.load(tmp_path / "model.json").device == "4 × cpu, by rows"


@pytest.mark.parametrize("where", [{"device": "cpu"}, {"device": "cpu:1"}, {"mesh": MESH}])
def test_a_loaded_model_is_refitted_where_a_fresh_one_is(where, tmp_path):
    geo.save(fit := geo.fit(X, y, **where), tmp_path / "model.json")
    assert geo.load(tmp_path / "model.json")._hardware == fit._hardware


def test_float32_is_the_exact_fit_of_the_rounded_rows():
    fit, rounded = geo.fit(X, y, dtype=np.float32), X.astype(np.float32).astype(float)
    assert_alike(fit, geo.fit(rounded, y))
    np.testing.assert_allclose(geo.infer(fit, X, y).se, geo.infer(fit, rounded, y).se)
