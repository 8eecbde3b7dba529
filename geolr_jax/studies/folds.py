"""Which rows each fold trains and tests on."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.labels import as_groups, group_ids, rows_by_id
from geolr_jax.inputs.splits import stratified_folds
from geolr_jax.operators.containers import on_host
from geolr_jax.operators.out_of_core import OutOfCore


class Fold(NamedTuple):
    """The positions of a fold's test and training rows. Test rows all have positive weight."""

    test: np.ndarray
    train: np.ndarray | None = None  # None stands for all others.

    def counts(self, n: int) -> np.ndarray:
        """Return how often each row is trained on, as a mask if no row is repeated."""
        if self.train is None:
            mask = np.ones(n, bool)
            mask[self.test] = False
            return mask
        counts = np.bincount(self.train, minlength=n)
        return counts if counts.max() > 1 else counts > 0


def as_folds(
    folds: Any, data: Dataset, rng: np.random.Generator, groups: Any = None, repeats: int = 1
) -> list[Fold]:
    """Make folds from a count (stratified), a fold id for each row, a splitter, or its splits."""
    used, groups = data.weight[0] > 0, data.of_all_rows("groups", groups)
    ids = group_ids(groups, used.size)
    if isinstance(folds, Integral):
        return [f for _ in range(repeats) for f in _drawn(int(folds), data, rng, ids)]
    if repeats > 1:
        raise ValueError(
            "repeats= needs a count of folds. Given folds would be the same each time."
        )
    if hasattr(folds, "get_n_splits"):
        X = data.features.values
        arguments = (
            np.empty((len(X), 0)) if isinstance(X, OutOfCore) else X,
            data.classes[data.labels],
        )
        folds = folds.split(*arguments) if groups is None else folds.split(*arguments, groups)
    if isinstance(folds, Iterator) or _holds_pairs(folds):
        given = [_from_pair(train, test, used.size) for train, test in folds]
    elif np.shape(folds := data.of_all_rows("folds", folds)) == used.shape:
        given = [Fold(rows) for rows in rows_by_id(as_groups(folds, "folds", used.size)[1])]
        if len(given) < 2:
            raise ValueError("folds must hold at least two different ids.")
    else:
        raise ValueError(
            f"folds must be a count, a scikit-learn splitter, or an id for each of the "
            f"{used.size} rows, but has the shape {np.shape(folds)}."
        )
    if not given:
        raise ValueError("folds holds no splits. An iterator can be used only once.")
    for index, fold in enumerate(given):
        _require_apart(index, fold, used, ids)
    return [fold._replace(test=fold.test[used[fold.test]]) for fold in given]


def _drawn(
    count: int, data: Dataset, rng: np.random.Generator, ids: np.ndarray | None
) -> list[Fold]:
    rows = np.flatnonzero(data.weight[0])
    units, kind = (rows.size, "rows") if ids is None else (np.unique(ids[rows]).size, "groups")
    if not 2 <= count <= units:
        raise ValueError(f"folds must be between 2 and the {units} {kind}, not {count}.")
    hands = stratified_folds(data.labels[rows], count, rng, None if ids is None else ids[rows])
    return [Fold(rows[hand]) for hand in rows_by_id(hands)]


def _holds_pairs(folds: Any) -> bool:
    return isinstance(folds, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in folds
    )


def _from_pair(train: Any, test: Any, n: int) -> Fold:
    try:
        train, test = (np.arange(n)[on_host(rows) if len(rows) else []] for rows in (train, test))
    except (IndexError, TypeError):
        raise ValueError(
            f"A split must be two arrays of row positions below {n}, or masks."
        ) from None
    is_rest = np.array_equal(np.bincount(train, minlength=n), Fold(test).counts(n))
    return Fold(np.unique(test), None if is_rest else train)


def _require_apart(index: int, fold: Fold, used: np.ndarray, ids: np.ndarray | None) -> None:
    train, test = (fold.counts(used.size) > 0) & used, fold.test[used[fold.test]]
    if not train.any():
        raise ValueError(f"Fold {index} has no row with positive weight to train on.")
    if train[test].any():
        raise ValueError(f"Fold {index} both trains and tests on row {test[train[test]][0]}.")
    if ids is not None and (shared := np.isin(ids[test], ids[train])).any():
        raise ValueError(
            f"Fold {index} both trains and tests on the group of row {test[shared][0]}. Pass a "
            "count of folds, or a splitter that keeps groups together."
        )


def independent_folds(folds: list[Fold]) -> float:
    """Return the number of disjoint folds that the test rows would fill. Repeats add nothing."""
    tested = np.zeros(1 + max(fold.test.max(initial=0) for fold in folds), bool)
    for fold in folds:
        tested[fold.test] = True
    return len(folds) * tested.sum() / max(sum(fold.test.size for fold in folds), 1)


def mean_and_error(values: np.ndarray, independent: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis, the folds, and its standard error. NaNs are left out."""
    count = np.sum(~np.isnan(values), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / count
        variance = np.nansum((values - mean) ** 2, axis=0) / (count - 1)
        return mean, np.sqrt(variance / (independent * count / len(values)))
