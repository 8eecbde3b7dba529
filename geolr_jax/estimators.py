"""scikit-learn estimators: thin wrappers around `fit` and `cross_validate`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model._base import LinearClassifierMixin, SparseCoefMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from geolr_jax.fitting.columns import is_table
from geolr_jax.fitting.fits import fit
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.results import Fit
from geolr_jax.fitting.user_losses import as_loss
from geolr_jax.matrices.containers import on_host
from geolr_jax.studies.cross_validation import cross_validate

L2 = 1e-4


def _gives_probabilities(estimator: Any) -> bool:
    return as_loss(estimator.loss).probability is not None


class _Classifier(LinearClassifierMixin, SparseCoefMixin, BaseEstimator):
    """The fitted model is `fit_`, for `geo.infer`, `geo.plots` and the like."""

    def decision_function(self, X: Any) -> np.ndarray:
        """Measured from the threshold, so that its sign is the prediction."""
        X = self._rows(X)
        return self.fit_.decision_function(X) - self.fit_.cutoff

    def predict(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return self.fit_.predict(X)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return self.fit_.predict_proba(X)

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return self.fit_.predict_log_proba(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._checked(X, reset=False)

    def _checked(self, X: Any, **arguments: Any) -> Any:
        """A table keeps its names and categories, and an array of categories its text."""
        X = on_host(X) if hasattr(X, "detach") else X
        kinds = None if np.size(self.categorical) else [np.float64, np.float32]
        how = (
            {"skip_check_array": True} if is_table(X) else {"accept_sparse": "csr", "dtype": kinds}
        )
        return validate_data(self, X, **arguments, **how)

    def _training_rows(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        X, y = self._checked(X, y=on_host(y) if hasattr(y, "detach") else y)
        check_classification_targets(y := column_or_1d(y, warn=True))
        return X, y

    def _options(self, sample_weight: Any) -> dict[str, Any]:
        shared = {n: v for n, v in self.get_params().items() if n in Options.__dataclass_fields__}
        return shared | {"sample_weight": sample_weight}

    def _keep(self, found: Fit) -> Self:
        self.fit_: Fit = found if self.threshold is None else found.with_threshold(self.threshold)
        self.classes_, self.n_iter_ = found.classes, np.array([max(1, found.steps)])
        self.coef_, self.intercept_ = np.atleast_2d(found.coef), np.atleast_1d(found.intercept)
        return self


class GeoClassifier(_Classifier):
    """`geo.fit`, with its options. A small `l2` by default makes the model finite and unique.

    A unit normal and `firth` need no such default, and go without. `threshold` is that of
    `Fit.with_threshold`.
    """

    def __init__(
        self,
        loss: Any = "log",
        *,
        l1: float = 0.0,
        l2: float = L2,
        firth: bool = False,
        threshold: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        class_weight: Any = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        categorical: Any = (),
        unseen: str = "error",
        degree: int = 1,
        interactions: Any = (),
        solver: Any = "auto",
        tol: float = Options.tol,
        max_steps: int = Options.max_steps,
        seed: int = 0,
        dtype: Any = None,
        device: str | None = None,
    ) -> None:
        _store(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._training_rows(X, y)
        options = self._options(sample_weight)
        if np.array_equal(self.l2, L2) and (self.firth or as_loss(self.loss).unit_normal):
            options["l2"] = 0.0
        return self._keep(fit(X, y, self.loss, **options))


class GeoClassifierCV(_Classifier):
    """`geo.cross_validate`, whose result is `cv_`, and whose choices are `l1_` and `l2_`.

    `cv` is its `folds`. With `one_se`, the simplest model within a standard error is kept. The
    default `l2=None` is "auto", unless `l1` is a grid or the loss has a unit normal.
    """

    def __init__(
        self,
        loss: Any = "log",
        *,
        l1: Any = 0.0,
        l2: Any = None,
        cv: Any = 5,
        repeats: int = 1,
        metric: str | None = None,
        one_se: bool = False,
        grid_size: int | None = None,
        grid_depth: float | None = None,
        threshold: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        class_weight: Any = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        categorical: Any = (),
        unseen: str = "error",
        degree: int = 1,
        interactions: Any = (),
        solver: Any = "auto",
        tol: float = Options.tol,
        max_steps: int = Options.max_steps,
        seed: int = 0,
        dtype: Any = None,
        device: str | None = None,
    ) -> None:
        _store(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y = self._training_rows(X, y)
        options = self._options(sample_weight)
        if self.l2 is None:
            has_grid = isinstance(self.l1, str) or np.ndim(self.l1)
            options["l2"] = 0.0 if has_grid or as_loss(self.loss).unit_normal else "auto"
        options |= {
            name: getattr(self, name) for name in ("repeats", "metric", "grid_size", "grid_depth")
        }
        self.cv_ = cross_validate(X, y, self.loss, folds=self.cv, groups=groups, **options)
        chosen = self.cv_.one_se if self.one_se else self.cv_.best
        self.l1_, self.l2_ = float(chosen.l1), float(chosen.l2)
        return self._keep(chosen)


def _store(estimator: _Classifier, arguments: dict[str, Any]) -> None:
    """scikit-learn wants each argument kept as it is, under its own name."""
    for name in estimator._get_param_names():
        setattr(estimator, name, arguments[name])
