"""A large batch, solved a slab of members at a time. That bounds memory, and shows progress."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from geolr_jax.fitting.batch import Batch
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.features import private
from geolr_jax.fitting.progress import Advance, progress_bar
from geolr_jax.fitting.results import Fits
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.matrices.containers import is_sparse
from geolr_jax.matrices.remote import is_streamed
from geolr_jax.trees import as_view

SLAB_WORK = 2**31  # Cells × members: a few seconds.
SLAB_WEIGHTS = 2**24  # Rows × samples.
FEWEST = 16  # Members. Fewer make poor use of a pass over X.

type Sampler = Callable[[Data, np.ndarray], Data]  # Makes the samples with these numbers.


def solve_in_slabs(
    batch: Batch, progress: bool | None, sampler: Sampler = Data.of_samples, lenient: bool = False
) -> Fits:
    with progress_bar(len(batch), "fits", progress) as advance:
        return solve_slabs(batch, sampler, advance, lenient)


def solve_slabs(batch: Batch, sampler: Sampler, advance: Advance, lenient: bool = False) -> Fits:
    parts = []
    for slab in slabs(batch, sampler):
        parts.append(solve_batch(slab, lenient))
        advance(len(slab))
    return Fits.concatenate(parts)


def slabs(batch: Batch, sampler: Sampler = Data.of_samples) -> Iterator[Batch]:
    """Equal runs of members, each with its own samples alone."""
    data, count = batch.data, min(len(batch), -(-len(batch) // _slab_size(batch)))
    if count == 1 and sampler is Data.of_samples:
        yield batch
        return
    if count > 1 and not data.varying[0]:  # Or each slab's findings would keep a copy.
        data = data.with_X(private(data.features.values))
    for members in np.array_split(np.arange(len(batch)), count):
        samples, sample = np.unique(batch.sample[members], return_inverse=True)
        chosen = as_view(samples) if sampler is Data.of_samples else samples
        with batch.placement.opened():  # A sampler may draw on the device.
            sampled = sampler(data, chosen)
        yield replace(batch.take(members), data=sampled, sample=sample)


def _slab_size(batch: Batch) -> int:
    X, loss = batch.data.features.values, batch.loss
    n, d = X.shape[-2:]
    cells = (16 * X.nnz + 100 * d if is_sparse(X) else n * d) * batch.data.planes + 20_000
    slow = batch.options.uses_optax or batch.options.firth or not (loss.convex and loss.smooth)
    per_sample = len(batch) // np.unique(batch.sample).size
    if is_streamed(X):  # Each slab reads the file anew.
        return max(FEWEST, SLAB_WEIGHTS // n) * per_sample
    placement = batch.placement
    work = SLAB_WORK * placement.pace * len(placement.devices) // cells // (16 if slow else 1)
    weights = max(SLAB_WEIGHTS, placement.budget // 8 * placement.accelerated)
    return max(FEWEST, min(work, weights // n * per_sample))
