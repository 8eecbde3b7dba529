"""A loss is one function of a row's scores or margin, with a few traits that solvers rely on."""

from geolr_jax.losses.definition import MOST_KINKS, TRAITS, Loss, MarginLoss
from geolr_jax.losses.ladder import (
    brier,
    distance,
    exponential,
    hinge,
    log,
    probit,
    sigmoid,
    squared,
    squared_hinge,
    squashed,
)
from geolr_jax.losses.links import Link
from geolr_jax.losses.published import focal, forward, gce, mae, modified_huber, poly, sce, smoothed

LADDER = distance, squashed, log, sigmoid, probit, hinge, squared_hinge, exponential, squared, brier
PUBLISHED = focal, gce, mae, sce, poly, smoothed, forward, modified_huber
BUILT_IN: dict[str, Loss] = {str(loss): loss for loss in (*LADDER, *PUBLISHED)}

__all__ = ["BUILT_IN", "MOST_KINKS", "TRAITS", "Link", "Loss", "MarginLoss"]
