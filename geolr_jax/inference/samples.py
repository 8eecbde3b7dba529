"""How rows map to observations, which decides the kind of standard error that is valid."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import require_choice
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.labels import group_ids
from geolr_jax.inputs.options import WEIGHTS_ARE


@dataclass(frozen=True)
class Sample:
    """Each row stands for `counts` observations, each with the sampling weight `factors`."""

    data: Dataset  # Only rows of positive weight are kept. A weight is count × factor.
    counts: np.ndarray
    factors: np.ndarray
    clusters: np.ndarray | None

    @classmethod
    def of(cls, batch: Batch, weights_are: str, groups: Any) -> "Sample":
        require_choice("weights_are", weights_are, WEIGHTS_ARE)
        given, data = batch.data.weight[0].astype(float), batch.class_weighted().data
        used = data.weight[0] > 0
        counts = given if weights_are == "repeats" else np.ones(given.size)
        if np.any(counts != counts.round()):
            raise ValueError("With weights_are='repeats', sample_weight must be whole numbers.")
        factors = data.weight[0, used] / counts[used]
        if not batch.options.firth:  # Only Firth's penalty depends on the scale of the weights.
            factors = factors / factors.max()
        if (ids := group_ids(groups, used.size)) is not None:
            ids = np.unique(ids[used], return_inverse=True)[1]
            if not ids.any():
                raise ValueError("Clustered errors need at least two groups.")
        data = data.with_weight(0).reweighted((counts[used] * factors)[None])
        return cls(data, counts[used], factors, ids)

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
        return int(self.counts.sum())

    @property
    def is_weighted(self) -> bool:
        """Whether there are sampling weights, under which the loss is not a likelihood."""
        return not np.allclose(self.factors, 1, rtol=1e-12, atol=0)

    @property
    def cluster_count(self) -> int:
        return 0 if self.clusters is None else np.unique(self.clusters).size
