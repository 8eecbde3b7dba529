"""Subsamples of a batch's rows, on which a pilot fit or a Hessian is cheap."""

from dataclasses import replace

import numpy as np

from geolr_jax.drivers.scaled_batch import ScaledBatch, as_rows
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators.out_of_core import Resident
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.passes import DeviceOperator, HostOperator

MOST_POOLED = 256  # Samples.


def systematic(data: Dataset, count: int) -> Dataset:
    """One row from each of so many stretches, at a random place, since data can be periodic."""
    n = data.weight.shape[1]
    if count >= n:
        return data
    edges = np.arange(count + 1) * n // count
    return data.of_rows(np.random.default_rng(0).integers(edges[:-1], edges[1:]))


def stratified(data: Dataset, count: float, guide: Dataset | None = None) -> Dataset:
    """At most about so many rows of each class, by Poisson sampling.

    A row's chance follows its weight, so that heavy rows and a rare class are all kept. Several
    samples need a `guide` with one weight for each row.
    """
    weight, labels = (guide or data).weight[0], data.labels
    chance = np.minimum(1, count * weight / np.bincount(labels, weight)[labels])
    (rows,) = np.nonzero(weight)  # Rows without weight must not shift the draws of the others.
    rows = rows[np.random.default_rng(0).random(rows.size) < chance[rows]]
    some = data.of_rows(rows)
    return some.reweighted(np.asarray(some.weight) / chance[rows])


def shares(data: Dataset, samples: np.ndarray) -> np.ndarray:
    """The weights of these samples, each scaled to sum to 1."""
    weight = np.asarray(data.weight[samples])
    return weight / np.maximum(weight.sum(1, keepdims=True, dtype=float), 1e-300)


def pooled(data: Dataset, samples: np.ndarray) -> Dataset:
    """One sample whose weights are the mean of theirs."""
    weight = shares(data, samples[:: -(-samples.size // MOST_POOLED)]).mean(axis=0)
    return data.of_samples(0).reweighted(weight[None])


def on_rows(oracle: Oracle, data: Dataset, scaled: ScaledBatch) -> Oracle:
    """The same losses and penalties on other rows, with one sample for all or one for each."""
    samples = np.arange(oracle.samples.size) % len(data.weight)
    rows = as_rows(data), scaled.origin[0], data.planes
    if isinstance(data.features.values, Resident):
        oracle = replace(oracle, operator=DeviceOperator(*rows, True, scaled.placement.first))
    else:
        oracle = replace(oracle, operator=HostOperator(*rows))
    return replace(oracle, samples=samples, total=data.weight.sum(axis=1, dtype=float)[samples])
