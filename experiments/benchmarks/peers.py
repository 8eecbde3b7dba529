"""scikit-learn, set up every way that might be its fastest."""

import inspect
import itertools
import os
import warnings
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

HAS_ALPHA = "alpha" in inspect.signature(LogisticRegression).parameters  # From 1.10 on.
SOLVERS = ["newton-cholesky", "lbfgs", "newton-cg"] + ["newton-cd"] * HAS_ALPHA
TOLERANCES = [1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8, 1e-10]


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
    paths = Parallel(setup.processes)(delayed(path)(*f, l2, setup, tol, max_iter) for f in folds)
    return tuple(map(np.array, zip(*paths, strict=True)))


def path(X, y, l2, setup, tol, max_iter):
    model = LogisticRegression(solver=setup.solver, tol=tol, max_iter=max_iter, warm_start=True)
    coef, intercept = [], []
    with threadpool_limits(setup.threads), warnings.catch_warnings(action="ignore"):
        for total in l2 * y.size:
            model.set_params(**{"alpha": total} if HAS_ALPHA else {"C": 1 / total}).fit(X, y)
            coef.append(model.coef_[0].copy())
            intercept.append(model.intercept_[0])
    return coef, intercept
