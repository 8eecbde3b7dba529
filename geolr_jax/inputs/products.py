"""Polynomial features: powers and products of the columns."""

__lazy_modules__ = ["scipy"]

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import combinations, combinations_with_replacement, groupby, product
from operator import mul
from typing import Any

import numpy as np
from scipy import sparse

from geolr_jax.operators.containers import densely, is_sparse
from geolr_jax.operators.sparse import shifted

type Term = tuple[int, ...]  # The features to multiply, in order. A repeat is a power.

MOST_DIGITS = 7  # A product that would lose more digits than this has its factors centred.
MOST_TERMS = 100_000
MOST_CELLS = 2**29


def terms_of(
    X: Any, features_of: Sequence[range], degree: int, interactions: bool | list[Term]
) -> tuple[Term, ...]:
    """The products that the options ask for. `features_of` maps each column to its features."""
    columns = range(len(features_of))
    highest = max(degree, 2 if interactions is True else 1)
    if highest > 1:
        _require_room(math.comb(len(columns) + highest, highest) - len(columns) - 1, None)
    wanted = [c for k in range(2, degree + 1) for c in combinations_with_replacement(columns, k)]
    wanted += combinations(columns, 2) if interactions is True else interactions or []

    # The square of an indicator is itself, and two levels of one category never meet.
    repeated = {column for term in wanted for column in term if term.count(column) > 1}
    indicators = {column for column in repeated if _is_indicator(X[..., features_of[column]])}
    wanted = [tuple(sorted(t)) for t in wanted if all(t.count(c) < 2 for c in indicators & set(t))]
    factors = [[features_of[column] for column in term] for term in dict.fromkeys(wanted)]
    _require_room(sum(math.prod(map(len, term)) for term in factors), X)
    return tuple(sorted((term for each in factors for term in product(*each)), key=len))


def among(terms: Sequence[Term], X: Any, without: set[int]) -> list[Term]:
    """The products that these rows would keep, if they lacked the features `without`."""
    repeated = {j for term in terms for j in term if term.count(j) > 1}
    indicators = {j for j in repeated if _is_indicator(X[..., [j]])}
    kept = (term for term in terms if without.isdisjoint(term))
    return [term for term in kept if all(term.count(j) < 2 for j in indicators.intersection(term))]


def centers_of(X: Any, terms: Sequence[Term]) -> dict[int, float]:
    """The values to subtract from features so far from 0 that their products would lose digits.

    Timestamps are an example. With an intercept, centring a feature does not change the model,
    provided that each of its products is also present without that factor.
    """
    X = X.astype(np.float64)
    low, high = densely(X.min(-2)), densely(X.max(-2))
    middle, reach = np.atleast_2d(low / 2 + high / 2, high / 2 - low / 2)  # For each member.
    digits = np.log10(np.maximum(1, 2 * np.abs(middle) / np.where(reach > 0, reach, np.inf)))
    worst, known = digits.max(axis=0), set(terms)
    far = {j for t in terms if worst[list(t)].sum() > MOST_DIGITS for j in t if worst[j] > 0.5}
    for term in terms:
        lacking = (term[i] for i in range(len(term)) if term[:i] + term[i + 1 :] not in known)
        far -= set(lacking) if len(term) > 2 else set()
    centers = {j: float(np.median(middle[:, j])) for j in far}
    for j, center in centers.items():
        if np.any(np.abs(middle[:, j] - center) > 100 * reach[:, j].max()):
            raise ValueError(
                f"The members' values of feature {j} lie far from 0 and from each other, so their "
                "products would lose digits. Subtract each member's own mean first."
            )
    return {j: round(c, 1 - math.floor(math.log10(reach[:, j].max()))) for j, c in centers.items()}


def with_products(X: Any, terms: Sequence[Term], centers: dict[int, float]) -> Any:
    X = X.astype(np.float64, copy=False)
    parts, origin = [X], np.array([centers.get(index, 0.0) for index in range(X.shape[-1])])
    if centers:
        X = shifted(X, origin) if is_sparse(X) else X - origin
    for _, alike in groupby(terms, len):
        with np.errstate(over="ignore", invalid="ignore"):
            part = reduce(mul, (X[..., list(factor)] for factor in zip(*alike, strict=True)))
        # Overflow is refused later, and only in rows that have weight.
        np.nan_to_num(part.data if is_sparse(part) else part, copy=False)
        parts.append(part)
    if not is_sparse(X):
        return np.concatenate(parts, axis=-1)
    return sparse.hstack(parts, format="csr")


def term_name(term: Term, names: Sequence[str], centers: dict[int, float]) -> str:
    def factor(index: int, power: int) -> str:
        name = f"({names[index]}{-centers[index]:+.15g})" if index in centers else names[index]
        return name + f"^{power}" * (power > 1)

    return "*".join(factor(*each) for each in Counter(term).items())


def _is_indicator(X: Any) -> bool:
    cells = X.data if is_sparse(X) else X
    return bool(np.all((cells == 0) | (cells == 1)))


def _require_room(count: int, X: Any) -> None:
    most = MOST_TERMS
    if X is not None and not is_sparse(X):
        most = min(most, MOST_CELLS // math.prod(X.shape[:-1]))
    if count > most:
        asked = f"{count:,}" if count < 10**15 else f"about 1e{math.log10(count):.0f}"
        raise ValueError(
            f"degree and interactions ask for {asked} products, but the limit here is {most:,}. "
            "Lower the degree, or list the products that you need in interactions=."
        )
