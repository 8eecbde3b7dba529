"""A permutation test of whether the features carry any information about the labels."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.chunks import solve_in_chunks
from geolr_jax.fitting.results import Fit, Fits, count_statuses, describe
from geolr_jax.fitting.solving import only
from geolr_jax.fitting.warning import warn_about
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.labels import group_ids
from geolr_jax.inputs.options import Options, require_count
from geolr_jax.inputs.tabular import Tabular
from geolr_jax.losses import Loss
from geolr_jax.studies.resamples import Permuter


@dataclass(frozen=True, eq=False, repr=False)
class PermutationTest(Tabular):
    """The fit to the real labels, beside those to shuffled ones."""

    fit: Fit  # On the labels as they are.
    fits: Fits  # (resamples,)
    _permuter: Permuter

    def order(self, resample: int) -> np.ndarray:
        """`fits[resample]` is the fit to `y[order]`."""
        return self._permuter.order(range(len(self.fits))[resample])

    @property
    def as_good(self) -> np.ndarray:
        """Which permutations fit at least as well as the real labels. NaN counts."""
        real = self.fit.objective
        return ~(self.fits.objective > real + self.fit.recipe.tie(real))

    @property
    def p_value(self) -> float:
        return float((1 + self.as_good.sum()) / (1 + len(self.fits)))

    def to_dict(self) -> dict[str, Any]:
        """A row for each permutation."""
        return {
            "objective": self.fits.objective,
            "status": self.fits.status,
            "as_good": self.as_good,
        }

    def __repr__(self) -> str:
        least = ", the least possible" * (not self.as_good.any())
        low, high = np.nanquantile(self.fits.objective, [0.025, 0.975])
        return (
            f"PermutationTest(p = {self.p_value:.3g}{least})\n"
            f"The objective is {self.fit.objective:.5g}, and {low:.5g} to {high:.5g} for 95% of "
            f"shuffled labels.\n{self.as_good.sum():,} of {len(self.fits):,} permutations fit as "
            f"well ({describe(count_statuses(self.fits.status))})."
        )


def permutation_test(
    X: Any,
    y: Any,
    loss: str | Loss = "log",
    *,
    resamples: int = 1000,
    groups: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> PermutationTest:
    """Test that the features tell nothing about the labels. Takes the options of `fit`.

    The statistic is the fit's objective. A row's weight, offset and row data move with its label.

    Args:
        groups: A label for each row. Labels are shuffled only within their group.
        progress: Show progress on standard error. By default, a long call does on a terminal.
    """
    require_count("resamples", resamples, 1)
    # A start that was fitted to the real labels would favour them.
    batch = Batch.of(X, y, loss, Options.of("permutation_test", options, refused=("init",)))
    labels, weight = batch.data.labels, batch.data.weight[0]
    ids = group_ids(batch.data.of_all_rows("groups", groups), weight.size)
    permuter = Permuter.of(weight, ids, batch.options.seed)
    same_group, truth = np.diff(permuter.group[permuter.by_group]) == 0, batch.data.targets
    truth = labels if truth is None else truth
    if not np.any(same_group & (np.diff(truth[..., permuter.by_group]) != 0)):
        raise ValueError("Each group has one class only, so shuffling within them changes nothing.")

    def permuted(data: Dataset, chosen: np.ndarray) -> Dataset:
        order = np.stack([permuter.order(s - 1) if s else np.arange(labels.size) for s in chosen])
        known, offset = jax.tree.map(
            lambda part: np.moveaxis(part[..., order], -2, 0), (data.known, data.offset)
        )
        moved = weight[order] if np.ptp(1.0 * weight) else np.broadcast_to(True, order.shape)
        return replace(data.with_known(known), offset=offset).reweighted(moved)

    fits = solve_in_chunks(batch.repeated_on(np.arange(1 + resamples)), progress, permuted)
    warn_about(fits)
    return PermutationTest(only(fits), fits[1:], permuter)
