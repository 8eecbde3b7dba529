"""How rows map to observations, which decides the kind of standard error that is valid."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.labels import group_ids
from geolr_jax.trees import take


@dataclass(frozen=True)
class Sample:
    """Each row stands for `counts` observations, each with the sampling weight `factors`."""

    data: Dataset  # Only rows of positive weight are kept. A weight is count × factor.
    counts: np.ndarray
    factors: np.ndarray
    clusters: np.ndarray | None
    counted_rows: int  # The user's rows, if they stand for other numbers of observations.

    @classmethod
    def of(cls, batch: Batch, weights_are: str, groups: Any) -> "Sample":
        data, counts = batch.data, batch.data.repeats(weights_are)
        counted_rows = 0 if counts is None else int(np.count_nonzero(data.weight[0]))
        ids = group_ids(groups, data.labels.size)
        if counts is not None and data.targets is not None:  # Trials differ in their labels.
            data, rows, shares = data.with_hard_labels()
            counts, ids = counts[rows] * shares, take(ids, rows)
        data = data.class_weighted(batch.options.class_weight)
        used, counts = data.weight[0] > 0, np.ones(data.labels.size) if counts is None else counts
        factors = data.weight[0, used] / counts[used]
        if not batch.options.firth:  # Only Firth's penalty depends on the scale of the weights.
            factors = factors / factors.max()
        if ids is not None:
            ids = np.unique(ids[used], return_inverse=True)[1]
            if not ids.any():
                raise ValueError("Clustered errors need at least two groups.")
        data = data.with_weight(0).reweighted((counts[used] * factors)[None])
        return cls(data, counts[used], factors, ids, counted_rows)

    def of_rows(self, rows: np.ndarray) -> "Sample":
        clusters = None if self.clusters is None else self.clusters[rows]
        return replace(
            self,
            data=self.data.of_rows(rows),
            counts=self.counts[rows],
            factors=self.factors[rows],
            clusters=clusters,
        )

    @property
    def size(self) -> int:
        return round(self.counts.sum())

    @property
    def is_weighted(self) -> bool:
        """Whether there are sampling weights, under which the loss is not a likelihood."""
        return not np.allclose(self.factors, 1, rtol=1e-12, atol=0)

    @property
    def is_soft(self) -> bool:
        """Whether an observation's target is a share, of which no loss is the likelihood."""
        return self.data.targets is not None

    @property
    def cluster_count(self) -> int:
        return 0 if self.clusters is None else np.unique(self.clusters).size
