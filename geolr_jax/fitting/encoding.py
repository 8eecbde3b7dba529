"""How the user's columns become features. It is learnt once, and kept with the model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from geolr_jax.fitting import categories, products
from geolr_jax.fitting.columns import (
    Column,
    array_columns,
    as_array,
    is_table,
    position,
    table_columns,
)
from geolr_jax.fitting.features import Features, is_sparse
from geolr_jax.fitting.inputs import require_choice
from geolr_jax.fitting.options import UNSEEN, Options
from geolr_jax.threads import WORKERS, in_threads

SHARED_FROM = 2**21  # Cells. Most of the time goes to touching new memory, which threads share.
SPARSE_FROM = 2**24  # Cells. A larger encoding that is mostly zeros is built sparse.


@dataclass(frozen=True)
class Encoding:
    """Features are the columns, with an indicator for each level of a category, then products."""

    columns: tuple[str, ...] | None
    width: int
    levels: dict[int, tuple[Any, ...]] = field(default_factory=dict)  # The reference is first.
    complete: int | None = None  # Without an intercept, this category keeps its reference level.
    terms: tuple[products.Term, ...] = ()
    centers: dict[int, float] = field(default_factory=dict)  # Of features, within products.
    unseen: str = "error"
    fills: dict[int, Any] = field(default_factory=dict)  # For each column's missing values.

    @cached_property
    def features_of(self) -> list[range]:
        """For each column."""
        counts = (len(self._kept(c)) if c in self.levels else 1 for c in range(self.width))
        return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return self.columns or tuple(f"x{index}" for index in range(self.width))

    @property
    def inputs(self) -> int:
        """How many features there are before any products."""
        return self.features_of[-1].stop

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """Of the features. None where they are simply an array's columns."""
        if not (self.levels or self.terms):
            return self.columns
        names = []
        for index, name in enumerate(self.column_names):
            if index in self.levels:
                names += [f"{name}[{categories.level_name(x)}]" for x in self._kept(index)]
            else:
                names.append(name)
        return (*names, *(products.term_name(term, names, self.centers) for term in self.terms))

    def features(self, X: Any, stacked: bool = False, unseen: str | None = None) -> Features:
        """The features of new rows. A table's columns are matched by name."""
        require_choice("unseen", unseen or self.unseen, UNSEEN)
        source = _read(X, self.columns, stacked, mixed=bool(self.levels or self.fills))[1]
        found = len(source) if isinstance(source, list) else source.shape[-1]
        if found != self.width:
            raise ValueError(f"X has {found} columns, but the fit has {self.width}.")
        return self._expanded(self._indicated(source, (unseen or self.unseen) == "reference"))

    def find(self, key: Any, option: str) -> range:
        """The features that a name or position stands for: one, or all levels of a category."""
        if self.columns and str(key) in self.columns:
            return self.features_of[self.columns.index(str(key))]
        index = position(key, self.names, len(self.names) if self.names else self.width, option)
        return range(index, index + 1)

    def _kept(self, column: int) -> tuple[Any, ...]:
        return self.levels[column][column != self.complete :]

    def _indicated(self, source: Any, may_be_unseen: Any) -> Any:
        """The features before any products."""
        if not isinstance(source, list):
            return source
        n, d = source[0].values.size, self.inputs
        stays_dense = n * d < SPARSE_FROM or d < 16 * self.width
        rows_of_all = slice(None) if stays_dense else np.arange(n)
        cells: list[Any] = []  # For each column, the rows, features and values that it fills.
        for index, (column, place) in enumerate(zip(source, self.features_of, strict=True)):
            if index in self.levels:
                codes = categories.codes_of(
                    column, self.levels[index], may_be_unseen, self.fills.get(index)
                )
                codes -= index != self.complete
                rows = np.flatnonzero(codes >= 0)
                cells.append((rows, place.start + codes[rows], 1.0))
            else:
                values = column.numbers()
                if index in self.fills:
                    values = np.where(np.isnan(values), self.fills[index], values)
                cells.append((rows_of_all, place.start, values))
        if stays_dense:
            X = np.zeros((n, d), order="F")

            def fill(parts: list[Any]) -> None:
                for rows, features, values in parts:
                    X[rows, features] = values

            shares = WORKERS if X.size > SHARED_FROM else 1
            in_threads(fill, [cells[start::shares] for start in range(shares)])
            return X
        from scipy import sparse

        by_part = zip(*(np.broadcast_arrays(*part) for part in cells), strict=True)
        rows, features, values = map(np.concatenate, by_part)
        return as_array(sparse.coo_array((values, (rows, features)), (n, d)), stacked=False)

    def _expanded(self, X: Any) -> Features:
        if not self.terms:
            return Features(X, self.names)
        if not np.isfinite(X.data if is_sparse(X) else X).all():
            Features(X, self.names).require_usable()
        return Features(products.with_products(X, self.terms, self.centers), self.names)


class Source:
    """The user's X, read but not yet encoded."""

    def __init__(self, X: Any, options: Options, stacked: bool) -> None:
        self.options, self.declared = options, _listed(options.categorical)
        self.names, self.held = _read(X, None, stacked, mixed=bool(self.declared or options.impute))
        self.shape = np.shape(self.held) if not isinstance(self.held, list) else (0, 0)
        if isinstance(self.held, list) and self.held:
            self.shape = (self.held[0].values.size, len(self.held))

    def encoded(self, used: np.ndarray) -> tuple[Encoding, Features]:
        """Only the levels of the `used` rows count."""
        options, width = self.options, self.shape[-1]
        declared = {position(key, self.names, width, "categorical") for key in self.declared}
        levels = {
            index: categories.levels_of(column, used, index in declared)
            for index, column in enumerate(self.held if isinstance(self.held, list) else ())
            if index in declared or column.is_categorical or column.is_text
        }
        complete = None if options.fit_intercept else min(levels, default=None)
        encoding = Encoding(self.names, width, levels, complete, unseen=options.unseen)
        if options.impute:
            fills = (_typical(self.held[at].of_rows(used), levels.get(at)) for at in range(width))
            encoding = replace(encoding, fills=dict(enumerate(fills)))
        X = encoding._indicated(self.held, ~used)
        if X.shape[-1] == 0:
            raise ValueError("X has no features: each of its columns has only one level.")
        if (interactions := self._interactions()) or options.degree > 1:
            counted = X[..., used, :]
            # A product with a reference level would be a sum of other features.
            factors = [own[column == complete :] for column, own in enumerate(encoding.features_of)]
            terms = products.terms_of(counted, factors, options.degree, interactions)
            centers = products.centers_of(counted, terms) if options.fit_intercept else {}
            encoding = replace(encoding, terms=terms, centers=centers)
        return encoding, encoding._expanded(X)

    def _interactions(self) -> bool | list[products.Term]:
        if isinstance(given := self.options.interactions, bool):
            return given
        terms = _listed(given)
        if not all(isinstance(term, tuple | list) and len(term) > 1 for term in terms):
            raise ValueError("interactions must be True, or a list such as [('age', 'dose')].")
        return [
            tuple(position(key, self.names, self.shape[-1], "interactions") for key in term)
            for term in terms
        ]


def _read(X: Any, wanted: Any, stacked: bool, mixed: bool) -> tuple[Any, list[Column] | Any]:
    """The columns' names, and either the columns or a matrix of numbers."""
    if is_table(X):
        columns = table_columns(X, wanted)
        return tuple(columns), list(columns.values())
    if mixed and (
        is_sparse(cells := X.values if isinstance(X, Features) else X) or np.ndim(cells) > 2
    ):
        raise ValueError(
            "Categories and impute need a table or a 2-D array, not a sparse or stacked X."
        )
    values = as_array(X, stacked, mixed)
    return X.names if isinstance(X, Features) else None, array_columns(values) if mixed else values


def _typical(column: Column, levels: tuple[Any, ...] | None) -> Any:
    """The median, or the commonest level."""
    if not (column := column.of_rows(~column.missing)).values.size:
        raise ValueError(f"X's {column.title} has no value to impute from. Drop it.")
    if levels is None:
        return float(np.median(column.numbers()))
    return levels[np.bincount(categories.codes_of(column, levels, False)).argmax()]


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if np.isscalar(given) else list(given)
