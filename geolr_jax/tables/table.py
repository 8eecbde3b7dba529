"""What was read from a file."""

from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

import numpy as np
lazy from sklearn.datasets import load_breast_cancer

from geolr_jax.inputs.checks import listing, quoted
from geolr_jax.inputs.labels import Coded, spelt_out
from geolr_jax.inputs.soft import Soft
from geolr_jax.inputs.tabular import printable
from geolr_jax.tables.cells import key
from geolr_jax.tables.spellings import loose_places
lazy from geolr_jax.inputs.features import Features

LISTED = 30  # Columns of a kind.


@dataclass(frozen=True, repr=False)
class Table:
    """`X` and `y` suit every call that fits, and `X` every prediction."""

    X: Any
    y: Any  # An array or a `Soft`. Streamed or ordered labels only act like an array.
    target: str
    kinds: dict[str, str]  # Of the features: "number" or "category".
    rows_in_file: int
    left_out: dict[str, str] = field(default_factory=dict)  # Columns, and why.
    missing: dict[str, int] = field(default_factory=dict)  # Rows, by the column that lacks a value.
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    title_rows: int = 0  # Skipped, above the table.

    @property
    def rows_used(self) -> int:
        return len(self.y)

    @property
    def labels(self) -> list[Any]:
        """The different ones, in their declared order if they have one."""
        if isinstance(self.y, Soft):
            return self.y.own_classes.tolist()
        y = spelt_out(self.y)[0]
        if self._is_ordered:
            return y.tolist()
        return np.unique(y).tolist() if y.dtype != object else list(set(y))

    @property
    def _is_ordered(self) -> bool:
        return isinstance(self.y, Coded) and self.y.ordered

    def positive(self, typed: str | None = None) -> Any:
        """The label that the user typed, or else the later of two. None for more classes."""
        labels, target = self.labels, quoted(self.target)
        if len(labels) == 1:
            raise ValueError(f"Column {target} has only one class, {quoted(labels[0])}.")
        if typed is not None:
            return labels[matching(typed, labels, f"a label of {target}")]
        if len(labels) > 2:
            return None
        if self._is_ordered:
            return labels[-1]
        return max(labels, key=lambda x: (key(x), x) if isinstance(x, str) else x)

    def __repr__(self) -> str:
        dropped = self.rows_in_file - self.rows_used
        lines = [f"{self.rows_used:,} rows used, {dropped:,} dropped."]
        if self.missing:
            counts = ", ".join(f"{name} {count:,}" for name, count in self.missing.items())
            lines[0] += f" Missing values: {counts}."
        if self.title_rows:
            lines[0] += f" Title rows skipped: {self.title_rows:,}."
        for kind, title in (("number", "Numbers"), ("category", "Categories")):
            if names := [name for name, own in self.kinds.items() if own == kind]:
                more = f" and {len(names) - LISTED:,} more" * (len(names) > LISTED)
                lines.append(f"{title}: {', '.join(names[:LISTED])}{more}.")
        if getattr(self.X, "is_streamed", False):
            lines.append("The features are streamed from the temporary folder.")
        if self.left_out:
            why = ", ".join(f"{name} ({cause})" for name, cause in self.left_out.items())
            lines.append(f"Left out: {why}. To use one, name it in --features or --categorical.")
        return "\n".join(fill(printable(line), 100, break_on_hyphens=False) for line in lines)


def matching(typed: Any, known: list[Any], what: str) -> int:
    """The place of the label that the user means."""
    if (place := int(loose_places([str(typed)], known)[0])) < 0:
        raise ValueError(f"{quoted(typed)} is not {what}: {listing(known)}.")
    return place


def breast_cancer() -> Table:
    """The Wisconsin diagnostic data of Wolberg, Street and Mangasarian, from scikit-learn."""
    data = load_breast_cancer()
    X, y = Features(data.data, tuple(data.feature_names.tolist())), data.target_names[data.target]
    return Table(X, y, "diagnosis", dict.fromkeys(X.names or (), "number"), y.size)
