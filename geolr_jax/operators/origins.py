"""The origin: a typical row that is subtracted from all rows, so that sums keep their digits."""

from typing import Any

import numpy as np

from geolr_jax.operators.out_of_core import array_of

PICKS = 9


def typical_row(X: Any, weight: Any) -> Any:
    """Each column's median over a few of the rows that have weight. X may be a stack."""
    picks = _picks(weight)
    picked = array_of(X[picks] if X.ndim == 2 else X[np.arange(len(X))[:, None], picks])
    return picked.__array_namespace__().sort(picked, axis=-2)[..., PICKS // 2, :]


def typical_sparse_row(X: Any, weight: np.ndarray) -> np.ndarray:
    """`typical_row` for columns that look dense and far from 0, such as timestamps, else 0."""
    picked = X[_picks(weight)].tocsc()
    full = np.flatnonzero(np.diff(picked.indptr) == PICKS)
    origin = np.zeros(X.shape[1])
    values = picked[:, full].data.reshape(-1, PICKS)
    median = np.median(values, axis=1)
    origin[full] = median * (abs(median) > 4 * np.ptp(values, axis=1))
    return origin


def _picks(weight: Any) -> Any:
    xp = weight.__array_namespace__()
    shares = (xp.arange(PICKS) + 0.5) / PICKS
    if xp is np and weight.ndim == 1:  # This avoids a PICKS × n temporary array.
        used = range(weight.size) if weight.strides == (0,) else np.flatnonzero(weight)
        return np.array([used[int(share * len(used))] if len(used) else 0 for share in shares])
    rank = xp.cumsum(weight > 0, axis=-1, dtype=xp.int32)
    wanted = (shares * rank[..., -1:]).astype(xp.int32)
    return xp.argmax(rank[..., None, :] > wanted[..., None], axis=-1)
