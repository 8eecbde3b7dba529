"""scikit-learn estimators: thin wrappers around `fit` and `cross_validate`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model._base import LinearClassifierMixin, SparseCoefMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from geolr_jax.fitting.fits import fit
from geolr_jax.fitting.results import Fit
from geolr_jax.inputs.checks import quoted, require_rows
from geolr_jax.inputs.columns import is_table
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.indexes import index_of, require_aligned
from geolr_jax.inputs.labels import as_labels
from geolr_jax.inputs.levels import places_among
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.soft import Soft
from geolr_jax.inputs.user_losses import as_loss
from geolr_jax.operators.containers import densely, is_sparse, on_host
from geolr_jax.probabilities import log_probabilities, predicted
from geolr_jax.problems.rows import is_right
from geolr_jax.studies.cross_validation import cross_validate

L2 = 1e-4


def _gives_probabilities(estimator: Any) -> bool:
    return as_loss(estimator.loss).probability is not None


class _Weights(np.ndarray):
    """`coef_`, where categories or products make other features than X has columns.

    scikit-learn's selectors take the norm over the classes as the importance of each column of X.
    So this gives one for each column: the largest among the features that it is part of.
    """

    encoding: Encoding | None = None  # Arrays that are computed from it have none.

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(func, types, args, kwargs)
        if self.encoding and func is np.linalg.norm and kwargs.keys() == {"axis", "ord"}:
            return self.encoding.by_column(np.asarray(result)) if kwargs["axis"] == 0 else result
        return result


class _Classifier(LinearClassifierMixin, SparseCoefMixin, BaseEstimator):
    """The fitted model is `fit_`, for `geo.infer`, `geo.plots` and the like."""

    @property
    def coef_(self) -> Any:
        """A row for each plane, and a column for each of `fit_.feature_names`."""
        coef, encoding = self._coef, self.fit_.encoding if hasattr(self, "fit_") else None
        if not (encoding and (encoding.levels or encoding.terms) and isinstance(coef, np.ndarray)):
            return coef
        (weights := coef.view(_Weights)).encoding = encoding
        return weights

    @coef_.setter
    def coef_(self, coef: Any) -> None:
        self._coef = coef if is_sparse(coef) else np.asarray(coef)

    def decision_function(self, X: Any) -> np.ndarray:
        """Measured from the threshold, so that its sign is the prediction."""
        return self._scores(X) - (self.fit_.cutoff if hasattr(self, "fit_") else 0)

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[predicted(scores, len(self.classes_))]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        loss = self.fit_.loss if hasattr(self, "fit_") else as_loss(self.loss)
        return log_probabilities(loss, scores, len(self.classes_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Under soft labels, a row is right by the share of its predicted class."""
        require_aligned(index_of(X), y=y, sample_weight=sample_weight)
        if not isinstance(y, Soft):
            return super().score(X, _plain(y), _plain(sample_weight))
        called = predicted(self.decision_function(X), len(self.classes_))
        require_rows("y", y.shape, called.size)
        weight = np.ones(called.size) if y.trials is None else y.trials
        if sample_weight is not None:
            weight = weight * _check_sample_weight(
                _plain(sample_weight), called, ensure_non_negative=True
            )
        return float(np.average(is_right(called, *y.among(self.classes_)), weights=weight))

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, the size of its largest weight."""
        return self.fit_.encoding.by_column(np.abs(densely(self._coef)).sum(axis=0))

    def _scores(self, X: Any) -> np.ndarray:
        """By `coef_` and `intercept_` as they are now, since users and tools may set them."""
        check_is_fitted(self)
        if not hasattr(self, "fit_"):
            return super().decision_function(X)
        coef = np.reshape(densely(self._coef), self.fit_.coef.shape)
        intercept = np.broadcast_to(self.intercept_, coef.shape[:-1] or 1).reshape(coef.shape[:-1])
        planes = replace(self.fit_, coef=coef, intercept=intercept)
        return planes.decision_function(self._checked(X, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, **arguments: Any) -> Any:
        """A table keeps its names and categories, and an array of categories its text."""
        X = _plain(X)
        kinds = None if np.size(self.categorical) else [np.float64, np.float32]
        how = (
            {"skip_check_array": True} if is_table(X) else {"accept_sparse": "csr", "dtype": kinds}
        )
        return validate_data(self, X, **arguments, **how)

    def _arguments(
        self, X: Any, y: Any, sample_weight: Any, row_data: Any
    ) -> tuple[Any, Any, dict[str, Any]]:
        """The rows, their labels, and the options of `geo.fit`."""
        require_aligned(index_of(X), y=y, sample_weight=sample_weight)
        if isinstance(y, Soft):
            X, y = self._checked(X), _with_sorted_classes(y)
            labels = y.own_classes
        else:
            X, y = self._checked(X, y=_plain(y))
            if (y := column_or_1d(y, warn=True)).dtype.kind in "fO":
                as_labels(y, positive=None)  # Its messages name missing and soft labels.
            check_classification_targets(y)
            labels = y
        # A subclass may have fewer parameters or more, so these are the ones that both here share.
        names = set(GeoClassifier._get_param_names()) & Options.__dataclass_fields__.keys()
        options = {name: getattr(self, name) for name in names if hasattr(self, name)}
        if isinstance(self.class_weight, Mapping):
            options["class_weight"] = _of_present_classes(
                self.class_weight, np.unique(labels).tolist()
            )
        return (
            X,
            y,
            options | {"sample_weight": sample_weight, "row_data": _by_name(row_data, len(y))},
        )

    def _keep(self, found: Fit) -> Self:
        self.fit_: Fit = found if self.threshold is None else found.with_threshold(self.threshold)
        self.classes_, self.n_iter_ = found.classes, np.array([max(1, found.steps)])
        self.coef_, self.intercept_ = (
            np.array(found.coef, ndmin=2),
            np.array(found.intercept, ndmin=1),
        )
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
        penalty: Any = None,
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, row_data: Any = None) -> Self:
        """`row_data` is a dict; or a table or a structured array, which scikit-learn can split."""
        X, y, options = self._arguments(X, y, sample_weight, row_data)
        if np.array_equal(self.l2, L2) and (self.firth or as_loss(self.loss).unit_normal):
            options["l2"] = 0.0
        return self._keep(fit(X, y, self.loss, **options))


class GeoClassifierCV(_Classifier):
    """`geo.cross_validate`, whose result is `cv_`, and whose choices are `l1_`, `l2_` and `loss_`.

    `cv` is its `folds`. With `one_se`, the simplest model within a standard error is kept. The
    default `l2=None` is "auto", or 0 if `l1` is a grid or the loss has a unit normal.
    """

    def __init__(
        self,
        loss: Any = "log",
        *,
        l1: Any = 0.0,
        l2: Any = None,
        penalty: Any = None,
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

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, row_data: Any = None
    ) -> Self:
        X, y, options = self._arguments(X, y, sample_weight, row_data)
        if self.l2 is None:
            has_grid = isinstance(self.l1, str) or np.ndim(self.l1)
            options["l2"] = 0.0 if has_grid or as_loss(self.loss).unit_normal else "auto"
        options |= {
            name: getattr(self, name) for name in ("repeats", "metric", "grid_size", "grid_depth")
        }
        self.cv_ = cross_validate(X, y, self.loss, folds=self.cv, groups=groups, **options)
        chosen = self.cv_.one_se if self.one_se else self.cv_.best
        self.l1_, self.l2_ = float(chosen.l1), float(chosen.l2)
        self.loss_ = chosen.loss
        return self._keep(chosen)


def _store(estimator: _Classifier, arguments: dict[str, Any]) -> None:
    """scikit-learn wants each argument kept as it is, under its own name."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)


def _with_sorted_classes(y: Soft) -> Soft:
    """scikit-learn's metrics take the columns of `predict_proba` to be in sorted order."""
    order, y = np.argsort(y.own_classes), copy(y)
    y.shares, y.classes = y.shares[..., order], y.own_classes[order]
    return y


def _by_name(row_data: Any, rows: int) -> Any:
    """As the dict that `geo.fit` takes. scikit-learn hands each fold a dict whole, unsplit."""
    if is_table(row_data):
        return {name: row_data[name] for name in nw.from_native(row_data).columns}
    if isinstance(row_data, np.ndarray) and row_data.dtype.names:
        return {name: row_data[name] for name in row_data.dtype.names}
    for name, values in row_data.items() if isinstance(row_data, Mapping) else ():
        if np.ndim(values) and len(values) != rows:
            raise ValueError(
                f"X has {rows} rows, but row_data[{quoted(name)}] has length {len(values)}. "
                "scikit-learn cannot split a dict among folds. For that, pass row_data as a data "
                "frame or a structured array."
            )
    return row_data


def _of_present_classes(weights: Mapping[Any, float], labels: list[Any]) -> dict[Any, float]:
    """A fold may lack a rare class. A key that is plainly a mistake stays, and is refused later."""
    spellings, kept = {str(label).casefold().strip() for label in labels}, {}
    for (key, weight), at in zip(weights.items(), places_among(list(weights), labels), strict=True):
        is_misspelt = str(key).casefold().strip() in spellings
        if at >= 0 or is_misspelt or isinstance(key, str) != isinstance(labels[0], str):
            kept[labels[at] if at >= 0 else key] = weight
    return kept


def _plain(values: Any) -> Any:
    """scikit-learn takes no tensor with a gradient, and would drop a mask."""
    return on_host(values) if hasattr(values, "detach") or np.ma.isMaskedArray(values) else values
