"""scikit-learn, set up every way that might be its fastest."""

import functools
import inspect
import itertools
import os
import warnings
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

HAS_ALPHA = "alpha" in inspect.signature(LogisticRegression).parameters  # From 1.10 on.
SOLVERS = ["newton-cholesky", "lbfgs", "newton-cg"] + ["newton-cd"] * HAS_ALPHA
TOLERANCES = [1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8, 1e-10]


thread_pools = functools.cache(ThreadpoolController)  # Finding them is slow.


class Setup(NamedTuple):
    solver: str
    order: str  # Of X in memory.
    threads: int
    processes: int

    def __str__(self):
        return f"{self.solver}, {self.order} order, {self.processes} × {self.threads} threads"


def setups(solver, folded):
    cores = os.cpu_count()
    parallel = {(1, 1), (cores, 1), (1, cores if folded else 1)}
    return [Setup(solver, order, *how) for order, how in itertools.product("CF", sorted(parallel))]


def prepare(workload, setup):
    """The peer's folds, cut out and laid out before its clock starts."""
    X, y = workload.X, workload.y
    return [(np.asarray(X[rows], order=setup.order), y[rows]) for rows in workload.training_rows()]


def fit(folds, l2, setup, tol, max_iter=1000):
    """Coefficients and intercepts for each fold and strength, each started from the one before."""
    # Each path is cut into a piece per process, so that no core idles through the last fold.
    pieces = itertools.product(folds, np.array_split(l2, setup.processes))
    paths = Parallel(setup.processes)(
        delayed(path)(*fold, strengths, setup, tol, max_iter) for fold, strengths in pieces
    )
    coef, intercept = (np.concatenate(part) for part in zip(*paths, strict=True))
    return coef.reshape(len(folds), l2.size, -1), intercept.reshape(len(folds), l2.size)


def path(X, y, l2, setup, tol, max_iter):
    model = LogisticRegression(solver=setup.solver, tol=tol, max_iter=max_iter, warm_start=True)
    coef, intercept = [], []
    with thread_pools().limit(limits=setup.threads), warnings.catch_warnings(action="ignore"):
        for total in l2 * y.size:
            model.set_params(**{"alpha": total} if HAS_ALPHA else {"C": 1 / total}).fit(X, y)
            coef.append(model.coef_[0].copy())
            intercept.append(model.intercept_[0])
    return coef, intercept
