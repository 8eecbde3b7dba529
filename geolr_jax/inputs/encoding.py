"""How the user's columns become features. It is learnt once, and kept with the model."""

__lazy_modules__ = ["scipy"]

from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from geolr_jax.inputs import categories, products
from geolr_jax.inputs.checks import require_choice
from geolr_jax.inputs.columns import (
    Column,
    array_columns,
    as_array,
    is_table,
    position,
    table_columns,
)
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.options import UNSEEN
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.out_of_core import Streamed
from geolr_jax.operators.stored import Stored
from geolr_jax.threads import WORKERS, in_threads

# Threads fill a matrix with more entries than this, since most of the time goes to page faults.
SHARED_FROM = 2**21
SPARSE_FROM = 2**24  # Entries. A larger encoding that is mostly zeros is built sparse.


@dataclass(frozen=True)
class Encoding:
    """Features are the columns, with an indicator for each level of a category, then products."""

    columns: tuple[str, ...] | None
    width: int
    levels: dict[int, tuple[Any, ...]] = field(default_factory=dict)  # The reference is first.
    complete: int | None = None  # Without an intercept, this category keeps its reference level.
    terms: tuple[products.Term, ...] = ()
    centers: dict[int, float] = field(default_factory=dict)  # Subtracted from factors of products.
    unseen: str = "error"
    fills: dict[int, Any] = field(default_factory=dict)  # What replaces each column's gaps.
    unused: tuple[int, ...] = ()  # Features that a fold's training rows alone would not have.

    @cached_property
    def features_of(self) -> list[range]:
        """The range of features that each column becomes."""
        counts = (len(self._kept(c)) if c in self.levels else 1 for c in range(self.width))
        return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return self.columns or tuple(f"x{index}" for index in range(self.width))

    @property
    def is_learnt(self) -> bool:
        """Whether it depends on the values in the rows."""
        return bool(self.levels or self.fills or self.terms)

    @property
    def inputs(self) -> int:
        """How many features there are before any products."""
        return self.features_of[-1].stop

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The features' names, or None if the features are just an array's columns."""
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
        source = read(X, self.columns, stacked, mixed=bool(self.levels or self.fills))[1]
        found = len(source) if isinstance(source, list) else source.shape[-1]
        if found != self.width:
            raise ValueError(f"X has {found} columns, but the fit has {self.width}.")
        return self.expanded(self.indicated(source, (unseen or self.unseen) == "reference"))

    def find(self, key: Any, option: str) -> range:
        """The features that a name or position stands for: one, or all levels of a category."""
        if self.columns and str(key) in self.columns:
            return self.features_of[self.columns.index(str(key))]
        index = position(key, self.names, len(self.names) if self.names else self.width, option)
        return range(index, index + 1)

    def by_column(self, sizes: np.ndarray) -> np.ndarray:
        """For each column, the largest size among the features that it is part of."""
        largest = sizes[: self.inputs].copy()
        for size, term in zip(sizes[self.inputs :], self.terms, strict=True):
            largest[list(term)] = np.maximum(largest[list(term)], size)
        return np.array([largest[own].max(initial=0) for own in self.features_of])

    def references_along(self, direction: np.ndarray) -> tuple[str, ...]:
        """The reference levels from which this direction moves all other levels equally."""
        found = []
        for column, levels in self.levels.items():
            parts = direction[..., self.features_of[column]]
            if len(levels) > 2 and parts.any() and np.allclose(parts, parts[..., :1], 1e-6, 0):
                found.append(f"{self.column_names[column]}[{categories.level_name(levels[0])}]")
        return tuple(found)

    def features_of_levels(self, column: int) -> dict[Any, int]:
        return dict(zip(self._kept(column), self.features_of[column], strict=True))

    def _kept(self, column: int) -> tuple[Any, ...]:
        return self.levels[column][column != self.complete :]

    def indicated(self, source: Any, may_be_unseen: Any) -> Any:
        """The feature matrix with indicators and imputed values, but without products."""
        if not isinstance(source, list):
            return source
        n, d = source[0].values.size, self.inputs
        if isinstance(source[0].values, Stored):
            return Streamed((n, d), partial(self._chunk, source, np.broadcast_to(may_be_unseen, n)))
        stays_dense = n * d < SPARSE_FROM or d < 16 * self.width
        rows_of_all = slice(None) if stays_dense else np.arange(n)
        cells: list[Any] = []  # For each column, the rows, features and values that it fills.
        for index, (column, place) in enumerate(zip(source, self.features_of, strict=True)):
            if index in self.levels:
                codes = categories.codes_of(
                    column, self.levels[index], may_be_unseen, self.fills.get(index)
                )
                codes -= index != self.complete
                if self.unused:  # Such a level counts as the reference.
                    kept = np.setdiff1d(place, self.unused) - place.start
                    codes[~np.isin(codes, kept)] = kept[0] if index == self.complete else -1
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
        by_part = zip(*(np.broadcast_arrays(*part) for part in cells), strict=True)
        rows, features, values = map(np.concatenate, by_part)
        return as_array(sparse.coo_array((values, (rows, features)), (n, d)), stacked=False)

    def _chunk(self, source: list[Column], may_be_unseen: np.ndarray, rows: Any) -> Any:
        try:
            return self.indicated([column.of_rows(rows) for column in source], may_be_unseen[rows])
        except ValueError as error:
            raise ValueError(f"In a chunk of the streamed rows: {error}") from None

    def expanded(self, X: Any) -> Features:
        if not self.terms:
            return Features(X, self.names)
        if isinstance(X, Streamed):
            shape = len(X), self.inputs + len(self.terms)
            chunks = Streamed(shape, lambda rows: self.expanded(X.read(rows)).values)
            return Features(chunks, self.names)
        X = Features(X, None).in_memory().values
        if not np.isfinite(X.data if is_sparse(X) else X).all():
            Features(X, self.names).require_usable()
        X = products.with_products(X, self.terms, self.centers)
        if self.unused and is_sparse(X):
            X.data[np.isin(X.indices, self.unused)] = 0
        elif self.unused:
            X[..., self.unused] = 0
        return Features(X, self.names)


def read(X: Any, wanted: Any, stacked: bool, mixed: bool) -> tuple[Any, list[Column] | Any]:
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
