"""The bootstrap: each resample is a vector of counts over the one X."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from geolr_jax.fitting.chunks import solve_in_chunks
from geolr_jax.fitting.refit import batch_like, require_training_rows
from geolr_jax.fitting.results import Fit
from geolr_jax.fitting.solving import only
from geolr_jax.fitting.warning import warn_about
from geolr_jax.inference.intervals import require_level
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.labels import group_ids
from geolr_jax.inputs.options import Options, require_count
from geolr_jax.losses import Loss
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.out_of_core import hosts_of, is_streamed
from geolr_jax.studies.bootstrap_result import Bootstrap
from geolr_jax.studies.resamples import Resampler

BESIDE_A_FIT = {"sample_weight", "offset", "row_data", "seed", "mesh"}


def bootstrap(
    X: Any,
    y: Any,
    loss: str | Loss | Fit = "log",
    *,
    resamples: int = 1000,
    groups: Any = None,
    level: float = 0.95,
    weights_are: str = "sampling",
    progress: bool | None = None,
    **options: Any,
) -> Bootstrap:
    """Fit resamples of the rows, drawn with replacement. Takes the options of `fit`.

    Args:
        loss: Or a fit to these rows, such as `cv.best`, whose problem is then solved.
        groups: A label for each row. Such clusters are drawn whole.
        level: Of the intervals, unless one is asked for at another.
        weights_are: "sampling" if each row is one observation, whatever its `sample_weight`, or
            "repeats" if that counts its observations. The trials of `Soft.from_counts` always do.
        progress: Show progress on standard error. By default, a long call does on a terminal.
    """
    require_count("resamples", resamples, 1)
    require_level(level)
    if isinstance(X, Fit):
        raise TypeError("The rows come first: bootstrap(X, y, fit).")
    settings = Options.of("bootstrap", options)
    batch = (
        _behind(loss, X, y, settings, set(options))
        if isinstance(loss, Fit)
        else Batch.of(X, y, loss, settings)
    )
    weight = batch.data.weight[0]
    ids = group_ids(batch.data.of_all_rows("groups", groups), weight.size)
    resampler = Resampler.of(batch.data, ids, weights_are, batch.options.seed)
    # Counts can stay on an accelerator only if the rows do too, and are read by compiled code.
    X, placement = batch.data.features.values, batch.placement
    stays = placement.accelerated and not (is_streamed(X) or hosts_of(X).many or is_sparse(X))
    resampler = resampler._replace(on_device=stays and resampler.repeats is None)
    original, repeats = weight > 0, None
    if resampler.repeats is not None:
        repeats = batch.data.repeats(weights_are)
        original = np.append(resampler.repeats, 0)[resampler.unit]

    def resampled(data: Dataset, chosen: np.ndarray) -> Dataset:
        parts = [original[None]] * (chosen[0] == 0).item()
        if chosen[-1]:
            parts.append(resampler.counts(chosen[chosen > 0] - 1))
        counts = (jnp if resampler.on_device else np).concatenate(parts)
        return data.within(counts) if repeats is None else _with_trials(data, counts, repeats)

    fits = solve_in_chunks(batch.repeated_on(np.arange(1 + resamples)), progress, resampled)
    drawn = f"{resampler.units:,} {'rows' if groups is None else 'groups'}"
    if resampler.repeats is not None:
        drawn = f"{resampler.repeats.sum():,.0f} observations"
    mostly_zero = ~batch.data.features.mostly_filled(weight > 0)
    result = Bootstrap(only(fits), fits[1:], level, drawn, mostly_zero, resampler)
    warn_about(fits, *result.notes)
    return result


def _with_trials(data: Dataset, counts: np.ndarray, repeats: np.ndarray) -> Dataset:
    """Samples that count each row's observations anew, and with soft targets each class's."""
    if data.targets is not None:
        trials = counts.sum(axis=1, keepdims=True)
        targets = np.where(trials > 0, counts / np.maximum(trials, 1e-300), data.targets)
        data, counts = data.with_targets(targets), trials[:, 0]
    return data.reweighted(counts * (data.weight[0] / np.where(repeats > 0, repeats, 1)))


def _behind(fit: Fit, X: Any, y: Any, options: Options, given: set[str]) -> Batch:
    for name in sorted(given - BESIDE_A_FIT):
        raise TypeError(f"A fit brings its own options, so leave out {quoted(name)}.")
    batch = batch_like(
        fit, X, y, options.sample_weight, options.offset, options.row_data, options.mesh
    )
    require_training_rows(fit, batch, may_diverge=True)
    return replace(batch, start=None, options=replace(batch.options, seed=options.seed))
