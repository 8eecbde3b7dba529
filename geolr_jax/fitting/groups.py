"""One fit for each group of rows. Groups of like size are padded to one length, and stacked."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.named import NamedFits
from geolr_jax.fitting.progress import progress_bar
from geolr_jax.fitting.results import Fits
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.labels import as_groups
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.user_losses import as_loss
from geolr_jax.operators.containers import densely, is_sparse

SPARE_CELLS = 2**22  # Padding by this many entries costs less than compiling for another length.
STACK_CELLS = 2**24
DENSE_CELLS = 2**15  # A sparse group with fewer entries is solved faster in a dense stack.


def fit_groups(
    X: Any, y: Any, loss: Any, groups: Any, options: Options, progress: bool | None
) -> NamedFits:
    if max(np.ndim(X) - 1, np.ndim(y), np.ndim(options.sample_weight)) > 1:
        raise ValueError("With groups=, X, y and sample_weight cannot have a batch axis too.")
    data = Dataset.of(X, y, options)
    data.features.require_usable(np.finfo(float).max)
    names, ids = as_groups(data.of_all_rows("groups", groups), "groups", data.labels.size)
    used = np.flatnonzero(data.weight[0])
    order = used[np.argsort(ids[used], kind="stable")]
    sizes = np.bincount(ids[used], minlength=names.size)
    if not sizes.all():
        raise ValueError(
            f"sample_weight is 0 for all of the group {quoted(names.tolist()[sizes.argmin()])}."
        )
    batch = Batch.over(data, as_loss(loss), options, stacked=True, groups=names.size)

    parts, stacks, starts = [], list(_stacks(sizes, data)), sizes.cumsum() - sizes
    with progress_bar(names.size, "groups", progress) as advance:
        for members, length in stacks:
            places, size = np.arange(length), sizes[members, None]
            stack = _stacked(data, order[starts[members, None] + places % size], places < size)
            part = replace(batch.take(members), data=stack, sample=np.arange(members.size))
            parts.append(solve_batch(replace(part, job_size=members.size), lenient=True))
            advance(members.size)
    fits = Fits.concatenate(parts)[np.concatenate([members for members, _ in stacks]).argsort()]
    return NamedFits(**vars(fits), names=names)


def _stacks(sizes: np.ndarray, data: Dataset) -> Iterator[tuple[np.ndarray, int]]:
    """The groups of each stack, and the number of rows that they are padded to."""
    X, waiting = data.features.values, np.argsort(-sizes, kind="stable")
    while waiting.size:
        length = max(32, 1 << int(sizes[waiting[0]] - 1).bit_length())
        cells = length * X.shape[1]
        alike = (4 * sizes[waiting] > length) | (length == 32)
        alike |= np.sum(~alike) * cells <= SPARE_CELLS
        most = 1 if is_sparse(X) and cells > DENSE_CELLS else max(1, STACK_CELLS // cells)
        for members in np.array_split(waiting[alike], -(-alike.sum() // most)):
            yield members, length
        waiting = waiting[~alike]


def _stacked(data: Dataset, rows: np.ndarray, real: np.ndarray) -> Dataset:
    """A dataset with one sample for each line of `rows`. Where `real` is false, the weight is 0."""
    flat = data.of_rows(rows.ravel())
    weight, X = flat.weight.reshape(rows.shape) * real, flat.features.values
    if len(rows) == 1:
        return flat.reweighted(weight)

    def by_sample(values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values.reshape(*values.shape[:-1], *rows.shape), -2, 0)

    known, offset = jax.tree.map(by_sample, (flat.known, flat.offset))
    stack = flat.with_X(densely(X).reshape(*rows.shape, -1)).with_known(known)
    return replace(stack, offset=offset, trials=None).reweighted(weight)
