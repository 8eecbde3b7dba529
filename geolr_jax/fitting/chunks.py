"""Solves a large batch in chunks of members, which bounds memory and lets progress be shown."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from geolr_jax.fitting.progress import Advance, progress_bar
from geolr_jax.fitting.results import Fits
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.features import private
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.out_of_core import is_streamed
from geolr_jax.trees import as_view

CHUNK_WORK = 2**31  # Entries of X × members in a chunk, which takes a few seconds.
CHUNK_WEIGHTS = 2**24  # Rows × samples.
FEWEST = 16  # Members. Fewer make poor use of a pass over X.

type Sampler = Callable[[Dataset, np.ndarray], Dataset]  # Makes the samples with these numbers.


def solve_in_chunks(
    batch: Batch,
    progress: bool | None,
    sampler: Sampler = Dataset.of_samples,
    lenient: bool = False,
) -> Fits:
    with progress_bar(len(batch), "fits", progress) as advance:
        return solve_chunks(batch, sampler, advance, lenient)


def solve_chunks(batch: Batch, sampler: Sampler, advance: Advance, lenient: bool = False) -> Fits:
    parts = []
    for chunk in chunks(batch, sampler):
        parts.append(solve_batch(chunk, lenient))
        advance(len(chunk))
    return Fits.concatenate(parts)


def chunks(batch: Batch, sampler: Sampler = Dataset.of_samples) -> Iterator[Batch]:
    """Cut the batch into equal chunks of members, each with only the samples that it uses."""
    data, count = batch.data, min(len(batch), -(-len(batch) // _chunk_size(batch)))
    if count == 1 and sampler is Dataset.of_samples:
        yield batch
        return
    if count > 1 and not data.varying[0]:  # Otherwise each chunk's diagnoses would copy X.
        data = data.with_X(private(data.features.values))
    for members in np.array_split(np.arange(len(batch)), count):
        samples, sample = np.unique(batch.sample[members], return_inverse=True)
        chosen = as_view(samples) if sampler is Dataset.of_samples else samples
        with batch.placement.opened():  # A sampler may draw on the device.
            sampled = sampler(data, chosen)
        yield replace(batch.take(members), data=sampled, sample=sample)


def _chunk_size(batch: Batch) -> int:
    X, loss = batch.data.features.values, batch.loss
    n, d = X.shape[-2:]
    cells = (16 * X.nnz + 100 * d if is_sparse(X) else n * d) * batch.data.planes + 20_000
    slow = batch.options.uses_optax or batch.options.firth or not (loss.convex and loss.smooth)
    per_sample = len(batch) // np.unique(batch.sample).size
    if is_streamed(X):  # Each chunk reads the file anew.
        return max(FEWEST, CHUNK_WEIGHTS // n) * per_sample
    placement = batch.placement
    work = CHUNK_WORK * placement.pace * len(placement.devices) // cells // (16 if slow else 1)
    weights = max(CHUNK_WEIGHTS, placement.budget // 8 * placement.accelerated)
    return max(FEWEST, min(work, weights // n * per_sample))
