"""Data, and the mathematics restated in NumPy and SciPy, without the package."""

import jax
import numpy as np
from scipy.optimize import linprog
from scipy.special import expit

OUTLIER_X = np.array(
    [[1, 1, 1, 1, 1, -1, -1, -1, -1, -1, 52], [1, 2, 3, 4, -1, 1, 2, 3, -1, -2, 0]], float
).T
OUTLIER_Y = np.arange(11) < 5


def simulate(n, d, seed=0, raw=True):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    X[:, 1:] += 0.6 * X[:, :-1]
    scores = X @ (np.cos(np.arange(d)) * (np.arange(d) % 3 != 2))
    y = (2 * scores / scores.std() + 0.4 > rng.logistic(size=n)).astype(int)
    return ((X + 3) * np.geomspace(0.3, 30, d) if raw else X), y


def three_classes(n):
    """Labels for the rows of `simulate(n, 4)`."""
    X = simulate(n, 4, raw=False)[0]
    return (X[:, :3] + np.random.default_rng(1).gumbel(size=(n, 3))).argmax(axis=1)


def everything(rows):
    """Soft labels of three classes, and a loss of all scores with row data and a penalty."""
    rng = np.random.default_rng(2)
    shares = 0.5 * np.eye(3)[three_classes(rows)] + 0.5 * rng.dirichlet(np.ones(3), rows)
    row_data = {"heat": rng.uniform(0.5, 2, rows), "prior": rng.normal(size=(rows, 3))}
    return shares, _tempered, {"row_data": row_data, "penalty": _ridge}


def _tempered(scores, target, heat, prior):
    return -target @ jax.nn.log_softmax(scores / heat + prior)


def _ridge(w):
    return 0.01 * (w**2).sum()


def assert_alike(found, expected):
    """Fits of one problem, made in different places."""
    assert np.array_equal(found.status, expected.status)
    np.testing.assert_allclose(found.objective, expected.objective, rtol=1e-8)
    for ours, theirs in ((found.coef, expected.coef), (found.intercept, expected.intercept)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8)


def margins(plane, X, y):
    return (2.0 * y - 1) * (X @ plane.w + plane.b)


def log_objective(plane, X, y, l1=0.0, l2=0.0, weight=None):
    mean = np.average(np.logaddexp(0, -margins(plane, X, y)), weights=weight)
    return mean + l1 * np.abs(plane.w).sum() + l2 / 2 * plane.w @ plane.w


def log_slope(m):
    return -expit(-m)


def squashed_slope(m):
    return -expit(m) * expit(-m)


def violation(plane, X, y, l1=0.0, l2=0.0, weight=None, slope=log_slope, on_sphere=False):
    """How far the first-order conditions are from holding, per standard deviation of a column."""
    w = plane.w
    weight = np.ones(len(y)) if weight is None else weight
    pull = weight / weight.sum() * (2.0 * y - 1) * slope(margins(plane, X, y))
    gradient = (X - X.mean(0)).T @ pull + l2 * w
    if on_sphere:
        gradient -= (gradient @ w + l1 * np.abs(w).sum()) * w
    excess = np.where(w == 0, np.maximum(np.abs(gradient) - l1, 0), gradient + l1 * np.sign(w))
    return max(np.abs(excess / X.std(0)).max(), abs(pull.sum()))


def is_separated(X, y):
    """Whether some direction lowers no margin and raises one, by a linear programme."""
    rows = (2 * y - 1)[:, None] * np.c_[X / X.std(0).clip(1e-12), np.ones(len(y))]
    return linprog(-rows.sum(0), -rows, np.zeros(len(y)), bounds=(-1, 1)).fun < -1e-6


def lowered(program, *arguments):
    """One of the package's passes, as XLA gets it."""
    traced, static = arguments[:4], arguments[4:]
    return jax.jit(lambda *traced: program.__wrapped__(*traced, *static)).lower(*traced)
