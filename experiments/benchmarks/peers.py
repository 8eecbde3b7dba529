"""Each peer's way to fit one series. They import late, as each may have its own environment."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jobs import as_planes
from scipy import sparse

MOST_ITERATIONS = 2000


def _warm(model, series, start, set_strength):
    """An estimator's fits along a series, each from the one before."""
    weights = {} if series.counts is None else {"sample_weight": series.counts}
    if start is not None:
        model.coef_, model.intercept_ = start
    planes = []
    for l1, l2 in zip(series.l1, series.l2, strict=True):
        set_strength(l1 + l2, l1 / (l1 + l2 or 1))
        model.fit(series.X, series.y, **weights)
        coef = np.atleast_2d(model.coef_)
        planes.append(np.column_stack([coef, np.ravel(model.intercept_)]))
    return np.array(planes)


def scikit_learn(series, start, solver, tol, threads):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver=solver, tol=tol, max_iter=MOST_ITERATIONS, warm_start=True)
    total = series.y.size if series.counts is None else series.counts.sum()

    def set_strength(strength, ratio):
        model.l1_ratio, model.alpha = ratio, strength * total

    start = None if start is None else (start[:, :-1].copy(), start[:, -1].copy())
    return _warm(model, series, start, set_strength)


def glum(series, start, solver, tol, threads):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial",
        solver=solver,
        gradient_tol=tol,
        l1_ratio=float(series.l1.any()),
        alpha_search=series.l1.size > 1,
        alpha=(series.l1 + series.l2).squeeze().tolist(),
        start_params=None if start is None else np.roll(start[0], 1),
    )
    X = sparse.csc_matrix(series.X) if sparse.issparse(series.X) else series.X
    model.fit(X, series.y, sample_weight=series.counts)
    if model.alpha_search:
        return as_planes(model.coef_path_, model.intercept_path_)
    return as_planes(model.coef_, model.intercept_)


def skglm(series, start, solver, tol, threads):
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(tol=tol, max_iter=MOST_ITERATIONS, warm_start=True)

    def set_strength(strength, ratio):
        model.alpha, model.l1_ratio = strength, ratio

    return _warm(model, series, None, set_strength)


def statsmodels(series, start, solver, tol, threads):
    """Newton's method on its `Logit`. It has no ridge, so one is added to its derivatives."""
    from statsmodels.discrete.discrete_model import Logit

    X, y = series.X, series.y
    if series.counts is not None:
        X, y = X.repeat(series.counts, axis=0), y.repeat(series.counts)
    ridge = np.append(np.full(X.shape[1], series.l2[0] * y.size), 0)
    model = Logit(y, np.column_stack([X, np.ones(y.size)]))
    score, hessian = model.score, model.hessian
    model.score = lambda w: score(w) - ridge * w
    model.hessian = lambda w: hessian(w) - np.diag(ridge)
    start = None if start is None else start[0]
    fitted = model.fit(start, solver, tol=tol, disp=False)
    return fitted.params[None, None]


def adelie(series, start, solver, tol, threads):
    import adelie as ad

    X = sparse.csc_matrix(series.X) if sparse.issparse(series.X) else series.X
    if sparse.issparse(X):
        X = ad.matrix.sparse(X, n_threads=threads)
    state = ad.grpnet(
        X,
        ad.glm.binomial(series.y.astype(float)),
        lmda_path=series.l1,
        tol=tol,
        irls_tol=tol,
        n_threads=threads,
        early_exit=False,
        progress_bar=False,
    )
    return as_planes(state.betas.toarray(), state.intercepts)


class Peer(NamedTuple):
    package: str
    fit: Callable[..., np.ndarray] | None  # None for R.
    solvers: Callable[["Kind"], list[str]]  # Those that can do such a job.
    loosest: float = 1e1
    orders: str = "CF"
    has_own_threads: bool = False


class Kind(NamedTuple):
    lasso: bool
    classes: int
    sparse: bool
    path: bool
    resampled: bool
    columns: int

    @classmethod
    def of(cls, job):
        X, y, l1, _, counts = job[0]
        lasso, classes = bool(l1.any()), int(y.max()) + 1
        return cls(lasso, classes, sparse.issparse(X), l1.size > 1, counts is not None, X.shape[1])

    @property
    def has_hessian(self):
        """Whether one would fit in memory."""
        return self.columns <= 5000


def _of_scikit_learn(kind):
    if kind.lasso:
        return ["newton-cd-gram"] * kind.has_hessian + ["newton-cd"]
    return ["newton-cholesky"] * kind.has_hessian + ["lbfgs", "newton-cg"] + ["newton-cd"]


def _of_glum(kind):
    """Its L-BFGS is SciPy's, like scikit-learn's, and fails on SciPy 1.18."""
    return ["irls-cd" if kind.lasso else "irls-ls"] * (kind.classes == 2 and kind.has_hessian)


def _of_statsmodels(kind):
    return ["newton"] * (kind.classes == 2 and not (kind.lasso or kind.sparse or kind.path))


PEERS = {
    "scikit-learn": Peer("sklearn", scikit_learn, _of_scikit_learn),
    "statsmodels": Peer("statsmodels", statsmodels, _of_statsmodels, loosest=1, orders="C"),
    "adelie": Peer("adelie", adelie, lambda kind: ["grpnet"] * kind.lasso, 1e-6, "F", True),
    "glmnet": Peer("glmnet", None, lambda kind: ["Newton"] * (not kind.resampled), 1e-6, "F"),
    "glum": Peer("glum", glum, _of_glum),
    "skglm": Peer("skglm", skglm, lambda kind: ["prox-newton"] * kind.lasso, 1e-2, "F"),
}
