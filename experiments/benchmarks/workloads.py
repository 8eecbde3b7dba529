"""The workloads: a public call of ours, and the same fits spelt out for the peers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jobs import Series
from scipy import sparse

FOLDS = 5
RIDGES = np.geomspace(1, 1e-5, 30)


class Workload(NamedTuple):
    title: str
    must: float | None  # The least acceptable ratio of the fastest peer's time to ours.
    aim: float | None
    make: Callable[..., "Case"]  # Of the size factor, a generator and the folder of real data.


class Case(NamedTuple):
    call: str  # The name of our function.
    X: Any
    y: np.ndarray
    options: dict[str, Any]
    job: list[Series] | None  # For the bootstrap it depends on our resamples.


def correlated(shape, rng):
    """Gaussian columns with correlation 0.7^|i − j|."""
    X = rng.standard_normal(shape)
    for j in range(1, shape[-1]):
        X[..., j] = 0.7 * X[..., j - 1] + np.sqrt(1 - 0.7**2) * X[..., j]
    return X


def labelled(X, w, rng):
    """True scores have the standard deviation 2."""
    scores = X @ w if w.ndim == 1 else np.einsum("bnd,bd->bn", X, w)
    scores = 2 * (scores - scores.mean(-1, keepdims=True)) / scores.std(-1, keepdims=True)
    return X, (scores > rng.logistic(size=scores.shape)).astype(int)


def gaussian(n, d, rng):
    return labelled(correlated((n, d), rng), rng.standard_normal(d), rng)


def independent(n, d, rng):
    return labelled(rng.standard_normal((n, d)), rng.standard_normal(d), rng)


def raw(n, d, rng):
    X, y = gaussian(n, d, rng)
    X += rng.standard_normal(d)
    X *= np.geomspace(0.1, 100, d)
    return X, y


def ten_classes(n, d, rng):
    X = correlated((n, d), rng)
    scores = X @ rng.standard_normal((d, 10))
    return X, np.argmax(2 * scores / scores.std(0) + rng.gumbel(size=scores.shape), axis=1)


def text(n, d, rng):
    """60 words a row, by Zipf's law, scaled to unit length."""
    frequency = 1 / np.arange(1, d + 1)
    words = rng.choice(d, 60 * n, p=frequency / frequency.sum()).astype(np.int32)
    X = sparse.csr_array((np.ones(words.size), (np.arange(n, dtype=np.int32).repeat(60), words)))
    X.resize(n, d)
    X.data /= np.sqrt(X.power(2).sum(axis=1)).repeat(np.diff(X.indptr))
    return labelled(X, rng.standard_normal(d), rng)


def few_true(n, d, rng):
    w = np.zeros(d)
    w[rng.choice(d, 20, replace=False)] = rng.standard_normal(20)
    return labelled(correlated((n, d), rng), w, rng)


def table(folder, name, target):
    """Complete rows, with a column for each level of a category but the first."""
    import pandas as pd

    rows = pd.read_csv(folder / f"{name}.csv.gz").dropna()
    y = np.unique(rows.pop(target), return_inverse=True)[1]
    return np.ascontiguousarray(pd.get_dummies(rows, drop_first=True), float), y


def word_counts(folder):
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(str(folder / "sms.libsvm.gz"))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.csr_array(X), (y > 0).astype(int)


def standardized(X, y):
    return (X - X.mean(0)) / X.std(0), y


def lasso_grid(X, y, count, depth):
    largest = np.abs(X.T @ (y - y.mean())).max() / y.size
    return np.geomspace(largest, depth * largest, count)


def fit(X, y, **strengths):
    return Case("fit", X, y, strengths, [Series.of(X, y, **strengths)])


def lasso_path(X, y, count, depth):
    l1 = lasso_grid(X, y, count, depth)
    return Case("path", X, y, {"l1": l1}, [Series.of(X, y, l1)])


def cross_validation(X, y, **grid):
    fold = np.arange(y.size) % FOLDS
    job = [Series.of(X[fold != k], y[fold != k], **grid) for k in range(FOLDS)]
    return Case("cross_validate", X, y, grid | {"folds": fold}, job)


def lasso_cv(X, y):
    return cross_validation(X, y, l1=lasso_grid(X, y, 50, 1e-3))


def bootstrap(X, y, **options):
    return Case("bootstrap", X, y, options, None)


def many_small(size, rng, folder):
    count = round(10_000 * size)
    X, y = labelled(correlated((count, 200, 8), rng), rng.standard_normal((count, 8)), rng)
    job = [Series.of(*problem, l2=0.01) for problem in zip(X, y, strict=True)]
    return Case("fit_many", X, y, {"l2": 0.01}, job)


def sweep(X, y):
    options = {"learning_rate": np.geomspace(1e-4, 1e-2, 64), "max_steps": 500}
    return Case("sweep", X, y, options, [Series.of(X, y)])


def synthetic(case, data, n, d, **options):
    return lambda size, rng, folder: case(*data(max(200, round(size * n)), d, rng), **options)


def real(case, read, **options):
    return lambda size, rng, folder: case(*read(folder), **options)


def leukemia(folder):
    return standardized(*table(folder, "leukemia", "class"))


adult = partial(table, name="adult", target="income")
spambase = partial(table, name="spambase", target="spam")
ridge_cv = partial(cross_validation, l2=RIDGES)

SYNTHETIC = {
    "ridge_cv": Workload("ridge CV", 8, 25, synthetic(ridge_cv, gaussian, 20_000, 100)),
    "bootstrap": Workload("bootstrap", 15, 50, synthetic(bootstrap, raw, 5000, 20)),
    "many_small": Workload("many small", 6, 20, many_small),
    "lasso_cv": Workload("lasso CV", 4, 15, synthetic(lasso_cv, gaussian, 20_000, 100)),
    "tall_raw": Workload("tall, raw", 4, 10, synthetic(fit, raw, 500_000, 50, l2=1e-6)),
    "tall_easy": Workload("tall, easy", 3, 6, synthetic(fit, independent, 500_000, 50, l2=1e-6)),
    "square": Workload("square", 2, 4, synthetic(fit, gaussian, 20_000, 1000, l2=1e-3)),
    "small": Workload("small", 2, 5, synthetic(fit, raw, 1000, 10)),
    "softmax": Workload("softmax", 2, 5, synthetic(fit, ten_classes, 50_000, 100, l2=1e-4)),
    "sparse_text": Workload("sparse text", 2, 6, synthetic(fit, text, 100_000, 50_000, l2=1e-5)),
    "wide_lasso": Workload(
        "wide lasso path", 1, 2, synthetic(lasso_path, few_true, 500, 20_000, count=100, depth=0.05)
    ),
    "sweep": Workload("optax sweep", 4, 10, synthetic(sweep, gaussian, 5000, 20)),
}
REAL = {
    "adult": Workload("Adult", 1.5, 3, real(fit, adult, l2=1e-4)),
    "spambase": Workload("Spambase", 1, 2, real(fit, spambase, l2=1e-4)),
    "adult_cv": Workload("Adult CV", 4, 15, real(ridge_cv, adult)),
    "spambase_cv": Workload("Spambase CV", 4, 15, real(ridge_cv, spambase)),
    "adult_bootstrap": Workload(
        "Adult bootstrap", 4, 15, real(bootstrap, adult, l2=1e-4, resamples=200)
    ),
    "spambase_bootstrap": Workload("Spambase bootstrap", 4, 15, real(bootstrap, spambase, l2=1e-4)),
    "leukemia": Workload(
        "leukemia lasso path", None, None, real(lasso_path, leukemia, count=100, depth=0.01)
    ),
    "sms": Workload("SMS", None, None, real(fit, word_counts, l2=1e-4)),
    "sms_lasso": Workload(
        "SMS lasso path", None, None, real(lasso_path, word_counts, count=50, depth=0.01)
    ),
}
WORKLOADS = SYNTHETIC | REAL
