"""What was read from a file."""

from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

import numpy as np
lazy from sklearn.datasets import load_breast_cancer

from geolr_jax.fitting.inputs import listing
from geolr_jax.fitting.labels import spelt_out
from geolr_jax.fitting.tabular import printable
from geolr_jax.tables.cells import key
lazy from geolr_jax.fitting.features import Features

LISTED = 30  # Columns of a kind.


@dataclass(frozen=True, repr=False)
class Table:
    """`X` and `y` suit every call that fits, and `X` every prediction."""

    X: Any
    y: Any  # An array. That of a streamed table only acts like one.
    target: str
    kinds: dict[str, str]  # Of the features: "number" or "category".
    rows_in_file: int
    left_out: dict[str, str] = field(default_factory=dict)  # Columns, and why.
    missing: dict[str, int] = field(default_factory=dict)  # Rows, by the column that lacks a value.
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def rows_used(self) -> int:
        return self.y.size

    @property
    def labels(self) -> list[Any]:
        """The different ones."""
        y = spelt_out(self.y)[0]
        return np.unique(y).tolist() if y.dtype != object else list(set(y))

    def positive(self, typed: str | None = None) -> Any:
        """The label that the user typed, or else the larger of two. None for more classes."""
        labels = self.labels
        if len(labels) == 1:
            raise ValueError(f"Column {self.target!r} has only one class, {labels[0]!r}.")
        if typed is not None:
            return labels[matching(typed, labels, f"a label of {self.target!r}")]
        if len(labels) > 2:
            return None
        return max(labels, key=lambda label: key(label) if isinstance(label, str) else label)

    def __repr__(self) -> str:
        dropped = self.rows_in_file - self.rows_used
        lines = [f"{self.rows_used:,} rows used, {dropped:,} dropped."]
        if self.missing:
            counts = ", ".join(f"{name} {count:,}" for name, count in self.missing.items())
            lines[0] += f" Missing values: {counts}."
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


def spelt(value: Any) -> str:
    """One key for all ways to write a label or a level."""
    try:
        return repr(float({"true": 1, "false": 0}.get(key(str(value)), value)) + 0.0)
    except TypeError, ValueError:
        return key(str(value))


def matching(typed: Any, known: list[Any], what: str) -> int:
    places = {spelt(each): place for place, each in enumerate(known)}
    if spelt(typed) not in places:
        raise ValueError(f"{typed!r} is not {what}: {listing(sorted(known))}.")
    return places[spelt(typed)]


def breast_cancer() -> Table:
    """The Wisconsin diagnostic data of Wolberg, Street and Mangasarian, from scikit-learn."""
    data = load_breast_cancer()
    X, y = Features(data.data, tuple(data.feature_names.tolist())), data.target_names[data.target]
    return Table(X, y, "diagnosis", dict.fromkeys(X.names or (), "number"), y.size)
