"""Pictures of results. Each function returns a Matplotlib figure, and needs no display."""

from geolr_jax.plots.ablations import ablation

__all__ = ["ablation"]
