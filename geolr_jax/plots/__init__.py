"""Pictures of results. They need no display.

Each function takes `ax` and returns the Matplotlib figure, but for three that return a Plotly
figure, and `report`, which returns a page.
"""

from geolr_jax.plots.ablations import ablation
from geolr_jax.plots.curves import sweep, training
from geolr_jax.plots.evaluations import calibration, confusion, precision_recall, roc
from geolr_jax.plots.grids import cross_validation, path
from geolr_jax.plots.histograms import distances
from geolr_jax.plots.influences import influence
from geolr_jax.plots.interactive import moving_outlier, moving_plane, surface
from geolr_jax.plots.intervals import bootstrap, inference
from geolr_jax.plots.landscapes import landscape
from geolr_jax.plots.margins import losses
from geolr_jax.plots.planes import fan, plane, projection
from geolr_jax.plots.reports import report
from geolr_jax.plots.sigmoids import one_feature
from geolr_jax.plots.style import COLORS, SERIES, color

__all__ = [
    "COLORS",
    "SERIES",
    "ablation",
    "bootstrap",
    "calibration",
    "color",
    "confusion",
    "cross_validation",
    "distances",
    "fan",
    "inference",
    "influence",
    "landscape",
    "losses",
    "moving_outlier",
    "moving_plane",
    "one_feature",
    "path",
    "plane",
    "precision_recall",
    "projection",
    "report",
    "roc",
    "surface",
    "sweep",
    "training",
]
