"""LIBSVM files. A feature is named by its index, as the file writes it."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array
lazy from sklearn.datasets import load_svmlight_file

from geolr_jax.fitting.features import Features

CHUNK_BYTES = 2**24


def read(path: Path, names: Sequence[str] | None = None) -> tuple[Features, np.ndarray]:
    """With the features named, or else all that occur."""
    with path.open("rb") as source:
        return _parsed(source, names)


def chunks(path: Path, names: Sequence[str]) -> Iterator[tuple[Features, np.ndarray]]:
    with path.open("rb") as source:
        while lines := source.readlines(CHUNK_BYTES):
            yield _parsed(io.BytesIO(b"".join(lines)), names)


def _parsed(source: Any, names: Sequence[str] | None) -> tuple[Features, np.ndarray]:
    try:
        X, y = load_svmlight_file(source, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"The file begins like LIBSVM, but is not: {error}") from None
    if names is not None and not all(name.isdecimal() for name in names):
        raise ValueError("A LIBSVM file's features are named by their index, such as 3.")
    wanted = np.unique(X.indices) if names is None else np.array(names, int)
    order, cells = np.argsort(wanted), X.tocoo()
    place = order[np.searchsorted(wanted[order], cells.col).clip(max=wanted.size - 1)]
    kept = wanted[place] == cells.col
    X = csr_array((cells.data[kept], (cells.row[kept], place[kept])), (y.size, wanted.size))
    return Features(X, tuple(map(str, wanted.tolist()))), y if np.any(y % 1) else y.astype(int)
