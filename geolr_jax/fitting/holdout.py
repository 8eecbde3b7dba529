"""The rows on which `train` decides when to stop."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.splits import stratified_order
from geolr_jax.operators.out_of_core import hosts_of


def hold_out(batch: Batch, validation: Any) -> tuple[Batch, Dataset | None]:
    """The batch to train on, and the held-out rows. Both are weighted by class."""
    if validation is None:
        return batch.class_weighted(), None
    if hosts_of(batch.data.features.values).many:
        raise ValueError("validation needs all rows in one process, so no mesh of several.")
    if isinstance(validation, tuple | list) and len(validation) in (2, 3, 4):
        held_out = _given(batch.data, *validation)
    elif isinstance(validation, Real) and 0 < float(validation) < 1:
        kept, held_out = _split(batch.data, float(validation), batch.options.seed)
        batch = replace(batch, data=kept)
    else:
        raise ValueError("validation must be a share between 0 and 1, or a pair (X, y).")
    if (class_weight := batch.options.class_weight) is not None:
        held_out = held_out.weighted_by_class(batch.data.class_factors(class_weight))
    return batch.class_weighted(), held_out


def _given(data: Dataset, X: Any, y: Any, *others: Any) -> Dataset:
    row_data = others[-1] if others and isinstance(others[-1], Mapping) else {}
    offset = others[0] if others and others[0] is not row_data else None
    if set(row_data) != set(data.row_data.arrays if data.row_data else ()):
        raise ValueError(
            "Pass validation=(X, y, row_data) with the names of row_data, if it has any."
        )
    if (offset is None) != (data.offset is None):
        raise ValueError("Pass validation=(X, y, offset) if there is an offset, and only then.")
    try:
        held_out = Dataset.like(data, X, y, offset, anywhere=True, row_data=row_data)
        held_out.features.require_usable()
    except ValueError as error:
        raise ValueError(f"In validation: {error}") from None
    return held_out


def _split(data: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    data.require_usable()
    places = stratified_order(data.labels, np.random.default_rng(seed))
    held = np.floor((places + 1) * share) > np.floor(places * share)
    if not data.weight[0, held].any() or data.within(~held[None]).present.sum() < 2:
        raise ValueError(f"There are too few rows to hold out a share of {share}.")
    data = data.encoded_by(data.encoding_within(~held))
    return data.of_rows(~held), data.of_rows(held)
