"""Column statistics of each sample, which let grids and corruptions suit any units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geolr_jax.drivers.scaled_batch import ScaledBatch
from geolr_jax.inputs.batch import Batch
from geolr_jax.trees import take


class Scales(NamedTuple):
    """Column statistics for each member of a batch. Sizes are 0 for an unpenalised weight."""

    mean: np.ndarray  # (members, d)
    # This is the RMS about the mean, or about 0 without an intercept. It is 0 if constant.
    spread: np.ndarray
    deviation: np.ndarray  # This is the standard deviation, or `spread` where that is 0.
    pull: np.ndarray  # (members, planes, d): the negative gradient of log-loss at w = 0.
    unit: np.ndarray  # (members, planes, d): the size of a weight of 1, before its factor.
    factor: np.ndarray  # (planes, d)

    @classmethod
    def of(cls, batch: Batch) -> "Scales":
        with batch.placement.opened():
            scaled = ScaledBatch(batch.class_weighted())
        moments, scaling, origin = take(
            (scaled.moments, scaled.scaling, scaled.origin), batch.sample
        )
        gain, metric = (scaling.by_plane(part)[..., :-1] for part in (scaling.gain, scaling.metric))
        pull = moments.shares[..., None] * (moments.class_means - scaling.center[:, None])
        pull = (pull - pull.mean(axis=1, keepdims=True))[:, -scaling.planes :]
        length = np.divide(1, gain, out=np.zeros(gain.shape), where=gain > 0)
        spread, unit = length.max(axis=1), metric * length
        deviation = np.where((moments.spread > 0) & (spread > 0), moments.spread, spread)
        return cls(origin + moments.mean, spread, deviation, pull, unit, batch.restrictions.factor)

    def per_l1(self, values: np.ndarray) -> np.ndarray:
        """Divide each weight's value by the slope of a unit L1 penalty on that weight."""
        return _over(values, self.factor * self.unit)

    def per_l2(self, values: np.ndarray) -> np.ndarray:
        """Divide each weight's value by the curvature of a unit L2 penalty on that weight."""
        return _over(values, self.factor * self.unit**2)

    @property
    def l1_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest strength that is comparable to some column's spread."""
        return self._range(self.per_l1)

    @property
    def l2_range(self) -> tuple[np.ndarray, np.ndarray]:
        return self._range(lambda sizes: self.per_l2(sizes**2))

    @property
    def width_range(self) -> tuple[np.ndarray, np.ndarray]:
        return self._range(lambda sizes: _over(sizes, self.unit))

    def _range(self, measure: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        low, high = measure(self.deviation[:, None]), measure(self.spread[:, None])
        if not high.any(axis=(1, 2)).all():
            raise ValueError(
                "No grid of strengths can be chosen: in the training rows, every column of X is "
                "constant or has a penalty_factor of 0."
            )
        return np.where(low > 0, low, np.inf).min(axis=(1, 2)), high.max(axis=(1, 2))


def _over(values: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    return np.divide(values, divisor, out=np.zeros(divisor.shape), where=divisor > 0)
