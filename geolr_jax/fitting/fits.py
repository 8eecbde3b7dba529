"""`fit` and `fit_many`."""

from typing import Any

import numpy as np

from geolr_jax.fitting.chunks import solve_in_chunks
from geolr_jax.fitting.groups import fit_groups
from geolr_jax.fitting.named import NamedFits
from geolr_jax.fitting.results import Fit, Fits
from geolr_jax.fitting.solving import only, solve_batch
from geolr_jax.fitting.warning import warn_about
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.columns import is_table
from geolr_jax.inputs.labels import as_targets
from geolr_jax.inputs.options import Options
from geolr_jax.losses import Loss


def fit(X: Any, y: Any, loss: str | Loss = "log", **options: Any) -> Fit:
    """The plane that minimises mean loss + l1 · ‖w‖₁ + (l2 / 2) · ‖w‖₂². See `Options`."""
    result = only(solve_batch(Batch.of(X, y, loss, Options.of("fit", options))))
    warn_about(result)
    return result


def fit_many(
    X: Any,
    y: Any,
    loss: str | Loss = "log",
    *,
    groups: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Fits:
    """Many fits in one call, with the options of `fit`.

    X, y, sample_weight, offset, l1, l2 and the loss's parameters may each have a leading batch
    axis. Batch axes are paired member by member, never crossed. y may also be a table, with a
    column for each target.

    Args:
        groups: A label for each row. Each group gets a fit on its own rows, in sorted order.
        progress: Show progress on standard error. By default, a long call does on a terminal.
    """
    settings = Options.of("fit_many", options)
    if groups is not None:
        fits: Fits = fit_groups(X, y, loss, groups, settings, progress)
    else:
        names, y = as_targets(y, X) if is_table(y) else (None, y)
        batch = Batch.of(X, y, loss, settings, stacked=True)
        fits = solve_in_chunks(batch, progress, lenient=np.ptp(batch.sample) > 0)
        if names is not None:
            fits = NamedFits(**vars(fits), names=np.broadcast_to(names, len(fits)))
    warn_about(fits)
    return fits
