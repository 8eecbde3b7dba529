"""Rows are paired by position, so a pandas index that says otherwise is refused."""

from typing import Any

from geolr_jax.inputs.checks import quoted


def index_of(values: Any) -> Any:
    """The pandas index of the values, or None. A list's `index` is a method, and is ignored."""
    index = getattr(values, "index", None)
    return index if hasattr(index, "equals") else None


def require_aligned(index: Any, **by_row: Any) -> None:
    """Refuse arguments whose pandas index differs from `index`, that of X, or from each other's.

    A wrong length is left to the check that reports lengths.
    """
    first, ours = "X", index
    for name, given in by_row.items():
        is_batch = isinstance(given, list | tuple) and given and index_of(given[0]) is not None
        for theirs in map(index_of, given if is_batch else [given]):
            if ours is None:
                first, ours = name, theirs
            if theirs is None or len(theirs) != len(ours) or theirs.equals(ours):
                continue
            # If X has no index, only the same labels in another order prove a mistake.
            if index is not None or set(theirs) == set(ours):
                _refuse(name, theirs.tolist(), first, ours.tolist())


def _refuse(name: str, theirs: list[Any], first: str, ours: list[Any]) -> None:
    for row, (their, our) in enumerate(zip(theirs, ours, strict=True)):
        if repr(their) != repr(our):
            raise ValueError(
                f"The index of {name} differs from that of {first}: in row {row} it has "
                f"{quoted(their)}, not {quoted(our)}. Pass {name}.loc[{first}.index] to pair rows "
                f"by index, or {name}.to_numpy() to pair them by position."
            )
