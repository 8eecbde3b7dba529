"""LIBSVM files. A feature is named by its index, as the file writes it."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array
lazy from sklearn.datasets import load_svmlight_file

from geolr_jax.inputs.checks import LONGEST_QUOTE
from geolr_jax.inputs.features import Features

CHUNK_BYTES = 2**24


def read(path: Path, names: Sequence[str] | None = None) -> tuple[Features, np.ndarray]:
    """With the features named, or else all that occur."""
    if names is not None and not all(name.isdecimal() for name in names):
        raise ValueError("A LIBSVM file's features are named by their index, such as 3.")
    with path.open("rb") as source:
        X, y = _parsed(source)
    wanted = np.unique(X.indices) if names is None else np.array(names, int)
    return Features(_columns(X, wanted), tuple(map(str, wanted.tolist()))), y


def chunks(
    path: Path, names: Sequence[str] | None, width: int, zero_based: bool | None
) -> Iterator[tuple[Any, np.ndarray]]:
    """Rows with the columns of a model, whose `names` may be indices, and their labels."""
    found = np.unique(np.concatenate([np.unique(X.indices) for X, _ in _chunks(path)]))
    if zero_based is False and 0 in found:
        raise ValueError("The file has the index 0, so it is not one-based.")
    if _are_indices(names, found):
        wanted = np.array(names, int)
        wanted += _shift(set(wanted.tolist()), set(found.tolist()), zero_based)
    else:
        zero_based = _declared_base(path) if zero_based is None else zero_based
        wanted = np.arange(width) + _first_index(found, width, zero_based)
    for X, y in _chunks(path):
        yield _columns(X, wanted), y


def _are_indices(names: Sequence[str] | None, found: np.ndarray) -> bool:
    """Numbers such as years are not, if the file counts only as far as there are columns."""
    if not (names and all(re.fullmatch("0|[1-9][0-9]{0,17}", name) for name in names)):
        return False
    return not found.max(initial=0) <= len(names) < min(map(int, names)) - 1


def _first_index(found: np.ndarray, width: int, zero_based: bool | None) -> int:
    """For a model whose columns are known only by their order."""
    if not found.size:
        return 0
    first = int(not (found[0] == 0 or zero_based))
    if found[-1] >= first + width:
        raise ValueError(
            f"The file has the index {found[-1]:,}, but the model's {width:,} columns have the "
            f"indices {first} to {first + width - 1:,}."
        )
    if zero_based is None and found[0] > 0 and found[-1] < width:
        raise ValueError(
            f"The file has neither the index 0 nor {width:,}, so the model's first column could "
            "be its index 0 or 1. Pass --zero-based or --one-based (zero_based=True or False)."
        )
    return first


def _shift(known: set[int], found: set[int], zero_based: bool | None) -> int:
    """From the indices by which a model names its columns to the file's. Mostly there is none."""
    other = 1 if 0 in known else -1  # If the file has the other base.
    shifted = {index + other for index in known}
    if zero_based is not None:
        # A model without the index 0 may come from a zero-based file whose first column is empty.
        is_alike = zero_based == (0 in known) or (zero_based and found <= known and found - shifted)
        return 0 if is_alike else other
    if found <= known or found >= known or (0 in found) == (0 in known):
        return 0
    if found == shifted:
        return other
    if 0 in found or found <= shifted:
        raise ValueError(
            f"The file's indices run from {min(found):,} to {max(found):,}, and the model's from "
            f"{min(known):,} to {max(known):,}, so they may differ by one. Say how the file counts "
            "with --zero-based or --one-based (zero_based=True or False)."
        )
    return 0


def _declared_base(path: Path) -> bool | None:
    """scikit-learn can write it in a comment."""
    with path.open("rb") as source:
        said = re.search(rb"(?m)^# Column indices are (zero|one)-based", source.read(2**12))
    return said[1] == b"zero" if said else None


def _chunks(path: Path) -> Iterator[tuple[Any, np.ndarray]]:
    with path.open("rb") as source:
        while lines := source.readlines(CHUNK_BYTES):
            yield _parsed(io.BytesIO(b"".join(lines)))


def _parsed(source: Any) -> tuple[Any, np.ndarray]:
    try:
        X, y = load_svmlight_file(source, zero_based=True)
    except (ValueError, OverflowError) as error:
        cause = str(error)[: 2 * LONGEST_QUOTE]
        raise ValueError(f"The file begins like LIBSVM, but is not: {cause}") from None
    return X, y if np.any(y % 1) else y.astype(int)


def _columns(X: Any, wanted: np.ndarray) -> Any:
    order, cells = np.argsort(wanted), X.tocoo()
    place = order[np.searchsorted(wanted[order], cells.col).clip(max=wanted.size - 1)]
    kept = wanted[place] == cells.col
    return csr_array((cells.data[kept], (cells.row[kept], place[kept])), (X.shape[0], wanted.size))
