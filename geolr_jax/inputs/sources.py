"""The user's X, from which an encoding is learnt. Several processes learn one together."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from geolr_jax.hosts import Hosts
from geolr_jax.inputs import categories, products
from geolr_jax.inputs.columns import Column, is_table, position
from geolr_jax.inputs.encoding import Encoding, read
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.processes import agreed, require_same_options
from geolr_jax.operators.containers import densely, is_sparse
from geolr_jax.operators.out_of_core import Divided, Resident, Streamed, parts, where_it_is


class Source:
    """The user's X after it is read, and before it is encoded."""

    def __init__(
        self, X: Any, options: Options, stacked: bool, known: Encoding | None = None
    ) -> None:
        """With a `known` encoding, X is read as that reads it."""
        self.options, self.hosts = options, Hosts.of(options.mesh)
        self.declared, hosts = _listed(options.categorical), self.hosts
        mixed = bool(known.levels or known.fills if known else self.declared or options.impute)
        require_same_options(hosts, options)
        names: Any = known and known.columns
        if hosts.many and not known:
            label = "column_names" if hasattr(type(X), "column_names") else "columns"  # Arrow's.
            names = [str(name) for name in getattr(X, label)] if is_table(X) else None
            agreed(hosts, "their columns", names and sorted(names))
            names = hosts.gathered(names)[0]
        with hosts.together():
            X = where_it_is(X)
            self.home = X if isinstance(X, Resident) else None
            self.names, self.held = read(X, names, stacked, mixed)
            *stack, n, d = np.shape(self.held) if not isinstance(self.held, list) else (0, 0)
            if hosts.many and (stack or is_sparse(self.held)):
                raise ValueError("Across processes, X must be a dense matrix or a table.")
        if isinstance(self.held, list) and self.held:
            n, d = self.held[0].values.size, len(self.held)
        agreed(hosts, "their number of columns", d)
        counts = hosts.gathered(n)
        self.own = slice(sum(counts[: hosts.rank]), sum(counts[: hosts.rank + 1]))
        self.shape = (*stack, sum(counts), d)
        if known:
            self._code(known.levels, may_be_unseen=True)

    def encoded(self, used: np.ndarray) -> tuple[Encoding, Features]:
        """Learn an encoding from the `used` rows alone, and return it with all rows' features."""
        options, width, used = self.options, self.shape[-1], used[self.own]
        levels = self._levels(used)
        for at in (at for at, own in levels.items() if not own):
            raise ValueError(f"X's {self.held[at].title} has only missing values. Drop it.")
        self._code(levels, ~used)
        complete = None if options.fit_intercept else min(levels, default=None)
        encoding = Encoding(self.names, width, levels, complete, unseen=options.unseen)
        if options.impute:
            encoding = replace(encoding, fills={at: self._typical(at, used) for at in range(width)})
            for at in (at for at, fill in encoding.fills.items() if fill is None):
                raise ValueError(f"X's {self.held[at].title} has no value to impute from. Drop it.")
        if levels and encoding.inputs == 0:
            raise ValueError("X has no features: each of its columns has only one level.")
        if (interactions := self._interactions()) or options.degree > 1:
            counted = self._counted(encoding, used)
            # A product with a reference level would be a sum of other features.
            factors = [own[column == complete :] for column, own in enumerate(encoding.features_of)]
            terms = products.terms_of(counted, factors, options.degree, interactions)
            encoding = replace(encoding, terms=terms, centers=self._centers(counted, terms))
        agreed(self.hosts, "their products", len(encoding.terms))
        return encoding, self.features(encoding)

    def relearnt(self, encoding: Encoding, used: np.ndarray) -> Encoding:
        """The encoding that the `used` rows would give, with features placed as in `encoding`."""
        used, absent, references = used[self.own], set[int](), set[int]()
        for at, levels in encoding.levels.items():
            own = [*compress(levels, self._counts(at, used))] or levels[:1]
            feature = encoding.features_of_levels(at)
            absent |= {feature[level] for level in feature.keys() - set(own)}
            references |= {feature[own[0]]} if own[0] != levels[0] else set()
        # Without an intercept, the first category's reference is left out of products only.
        complete = set(() if encoding.complete is None else encoding.features_of[encoding.complete])
        # A level that the rows lack gets the weight 0, and so acts as the reference. That needs no
        # other X, unless bounds keep its weight from 0 or the reference has a weight of its own.
        harmless = absent - complete if self.options.bounds is None else set()
        unused, centers = (absent - harmless) | (references - complete), {}

        fills = {at: self._typical(at, used) for at in encoding.fills}
        for at in (
            at for at, fill in fills.items() if fill is None
        ):  # The column is then constant.
            fills[at] = encoding.levels.get(at, [0.0])[0]
        if encoding.terms:
            counted = self._counted(encoding, used)
            terms = products.among(encoding.terms, counted, absent | references)
            lacking = set(filter(harmless.isdisjoint, encoding.terms)) - set(terms)
            unused |= {at for at, t in enumerate(encoding.terms, encoding.inputs) if t in lacking}
            centers = self._centers(counted, terms)
        return replace(encoding, fills=fills, centers=centers, unused=tuple(sorted(unused)))

    def features(self, encoding: Encoding) -> Features:
        with self.hosts.together():
            X = encoding.indicated(self.held, may_be_unseen=False)
            features = encoding.expanded(X).astype(self.options.dtype)
        if self.home is not None and isinstance(features.values, np.ndarray):
            features = features._replace(values=self.home.beside(features.values))
        if self.hosts.many:
            features = features._replace(values=Divided(features.values, self.hosts))
        return features

    @cached_property
    def with_gaps(self) -> list[int]:
        """The columns that lack a value in some row."""
        gaps = np.array([column.missing.sum() for column in self.held])
        return np.flatnonzero(self.hosts.total(gaps)).tolist()

    def _code(self, levels: dict[int, tuple[Any, ...]], may_be_unseen: Any) -> None:
        """Replace levels by their codes once, so that later encodings need no lookup."""
        with self.hosts.together():
            for at, own in levels.items():
                self.held[at] = categories.coded(self.held[at], own, may_be_unseen)

    def _counts(self, at: int, used: np.ndarray) -> np.ndarray:
        """How often each level of the column `at` occurs in the `used` rows of all processes."""
        column = self.held[at]
        return self.hosts.total(categories.counts_of(column.values, len(column.order), used))

    def _levels(self, used: np.ndarray) -> dict[int, tuple[Any, ...]]:
        columns, width = self.held if isinstance(self.held, list) else [], self.shape[-1]
        if _is_mask(keys := self.declared):
            if len(keys) != width:
                raise ValueError(f"categorical marks {len(keys)} columns, but X has {width}.")
            declared = set(np.flatnonzero(keys).tolist())
        else:
            declared = {position(key, self.names, width, "categorical") for key in keys}
        with self.hosts.together():
            found = {
                at: (categories.levels_of(column, used, at in declared), tuple(column.order))
                for at, column in enumerate(columns)
                if at in declared or column.is_categorical or column.is_text
            }
        if not self.hosts.many:
            return {at: levels for at, (levels, _) in found.items()}
        gaps = {at for at, column in enumerate(columns) if column.missing.all()}
        everywhere, joined = self.hosts.gathered((found, gaps)), {}
        for at in sorted({at for found, _ in everywhere for at in found}):
            if not all(at in found or at in gaps for found, gaps in everywhere):
                raise ValueError(
                    f"X's {columns[at].title} is a category in some processes, and numbers in "
                    "others. Give it one type."
                )
            owns, orders = zip(*(found[at] for found, _ in everywhere if at in found), strict=True)
            order = orders[0] if len(set(orders)) == 1 else ()
            joined[at] = categories.in_order(set().union(*owns), order)
        return joined

    def _typical(self, at: int, used: np.ndarray) -> Any:
        """The median or the commonest level of the column `at`, or None if it has no value."""
        if (column := self.held[at]).is_coded:
            counts = self._counts(at, used)
            return column.order[int(counts.argmax())] if counts.any() else None
        values = self._known(column, used)
        return float(np.median(values)) if values.size else None

    def _known(self, column: Column, used: np.ndarray) -> np.ndarray:
        with self.hosts.together():
            values = column.of_rows(used & ~column.missing).numbers()
        return np.concatenate(self.hosts.gathered(values))

    def _counted(self, encoding: Encoding, used: np.ndarray) -> Any:
        """The features of the `used` rows, from which products and their centers are chosen.

        If the rows are streamed or in several processes, a few rows of extremes stand for them.
        """
        # Impute with an actual value, since a median of 0.5 would hide that a column is 0 or 1.
        numeric = (at for at in encoding.fills if at not in encoding.levels)
        some = {at: next(iter(self._known(self.held[at], used)), 0.0) for at in numeric}
        encoding = replace(encoding, fills=encoding.fills | some, unused=())
        with self.hosts.together():
            X = encoding.indicated(self.held, may_be_unseen=False)
            X = np.asarray(X, float) if isinstance(X, Resident) else X  # Products need the host.
            if not (self.hosts.many or isinstance(X, Streamed)):
                return X[..., used, :]
            own = [_extremes(cells[used[rows]]) for rows, cells in parts(X) if used[rows].any()]
        return np.vstack([rows for each in self.hosts.gathered(own) for rows in each])

    def _centers(self, counted: Any, terms: Sequence[products.Term]) -> dict[int, float]:
        return products.centers_of(counted, terms) if self.options.fit_intercept else {}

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


def _extremes(X: Any) -> np.ndarray:
    """Each column's least and greatest value, and one that is not 0 or 1 if there is any."""
    X = np.asarray(densely(X))
    odd = np.argmax((X != 0) & (X != 1), axis=0)
    return np.stack([X.min(axis=0), X.max(axis=0), X[odd, np.arange(odd.size)]])


def _is_mask(keys: list[Any]) -> bool:
    return bool(keys) and all(isinstance(key, bool | np.bool) for key in keys)


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if np.isscalar(given) else list(given)
