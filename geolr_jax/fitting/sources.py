"""The user's X, from which an encoding is learnt. Several processes learn one together."""

from dataclasses import replace
from typing import Any

import numpy as np

from geolr_jax.fitting import categories, products
from geolr_jax.fitting.columns import Column, is_table, position
from geolr_jax.fitting.encoding import Encoding, read
from geolr_jax.fitting.features import Features
from geolr_jax.fitting.joining import agreed, require_same_options
from geolr_jax.fitting.options import Options
from geolr_jax.hosts import Hosts
from geolr_jax.matrices.containers import densely, is_sparse, where_it_is
from geolr_jax.matrices.remote import Divided, Resident, Streamed, parts


class Source:
    """Read, but not yet encoded."""

    def __init__(self, X: Any, options: Options, stacked: bool) -> None:
        self.options, self.hosts = options, Hosts.of(options.mesh)
        self.declared, hosts = _listed(options.categorical), self.hosts
        require_same_options(hosts, options)
        names = None
        if hosts.many:
            label = "column_names" if hasattr(type(X), "column_names") else "columns"  # Arrow's.
            names = [str(name) for name in getattr(X, label)] if is_table(X) else None
            agreed(hosts, "their columns", names and sorted(names))
            names = hosts.gathered(names)[0]
        with hosts.together():
            X = where_it_is(X)
            self.home = X if isinstance(X, Resident) else None
            self.names, self.held = read(X, names, stacked, bool(self.declared or options.impute))
            *stack, n, d = np.shape(self.held) if not isinstance(self.held, list) else (0, 0)
            if hosts.many and (stack or is_sparse(self.held)):
                raise ValueError("Across processes, X must be a dense matrix or a table.")
        if isinstance(self.held, list) and self.held:
            n, d = self.held[0].values.size, len(self.held)
        agreed(hosts, "their number of columns", d)
        counts = hosts.gathered(n)
        self.own = slice(sum(counts[: hosts.rank]), sum(counts[: hosts.rank + 1]))
        self.shape = (*stack, sum(counts), d)

    def encoded(self, used: np.ndarray) -> tuple[Encoding, Features]:
        """Only the levels of the `used` rows count."""
        options, width, used = self.options, self.shape[-1], used[self.own]
        levels = self._levels(used)
        complete = None if options.fit_intercept else min(levels, default=None)
        encoding = Encoding(self.names, width, levels, complete, unseen=options.unseen)
        if options.impute:
            fills = (self._typical(self.held[at], used, levels.get(at)) for at in range(width))
            encoding = replace(encoding, fills=dict(enumerate(fills)))
        with self.hosts.together():
            X = encoding.indicated(self.held, ~used)
        if X.shape[-1] == 0:
            raise ValueError("X has no features: each of its columns has only one level.")
        if (interactions := self._interactions()) or options.degree > 1:
            X = np.asarray(X, float) if isinstance(X, Resident) else X  # Products are the host's.
            counted = self._counted(X, used)
            # A product with a reference level would be a sum of other features.
            factors = [own[column == complete :] for column, own in enumerate(encoding.features_of)]
            terms = products.terms_of(counted, factors, options.degree, interactions)
            centers = products.centers_of(counted, terms) if options.fit_intercept else {}
            encoding = replace(encoding, terms=terms, centers=centers)
        agreed(self.hosts, "their products", len(encoding.terms))
        with self.hosts.together():
            features = encoding.expanded(X).astype(options.dtype)
        if self.home is not None and isinstance(features.values, np.ndarray):
            features = features._replace(values=self.home.beside(features.values))
        if self.hosts.many:
            features = features._replace(values=Divided(features.values, self.hosts))
        return encoding, features

    def _levels(self, used: np.ndarray) -> dict[int, tuple[Any, ...]]:
        columns, width = self.held if isinstance(self.held, list) else [], self.shape[-1]
        declared = {position(key, self.names, width, "categorical") for key in self.declared}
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

    def _typical(self, column: Column, used: np.ndarray, levels: tuple[Any, ...] | None) -> Any:
        """The median, or the commonest level."""
        with self.hosts.together():
            known = column.of_rows(used & ~column.missing)
            values = (
                known.numbers() if levels is None else categories.codes_of(known, levels, False)
            )
        if not (values := np.concatenate(self.hosts.gathered(values))).size:
            raise ValueError(f"X's {column.title} has no value to impute from. Drop it.")
        return float(np.median(values)) if levels is None else levels[np.bincount(values).argmax()]

    def _counted(self, X: Any, used: np.ndarray) -> Any:
        """The rows that decide on products, or a few that stand for them."""
        if not (self.hosts.many or isinstance(X, Streamed)):
            return X[..., used, :]
        with self.hosts.together():
            own = [_extremes(cells[used[rows]]) for rows, cells in parts(X) if used[rows].any()]
        return np.vstack([rows for each in self.hosts.gathered(own) for rows in each])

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


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if np.isscalar(given) else list(given)
