"""Choose widths and strengths on inner folds, then fit and score the outer folds with them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from geolr_jax.fitting.batch import Batch
from geolr_jax.fitting.fits import solve_batch
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.restrictions import as_restrictions
from geolr_jax.fitting.results import Fits
from geolr_jax.geometry import Plane
from geolr_jax.inference import metrics
from geolr_jax.losses import MarginLoss
from geolr_jax.penalties import Penalty
from geolr_jax.studies.grids import Grids
from geolr_jax.studies.nested import Nested

METRICS = {
    "accuracy": metrics.accuracy,
    "balanced_accuracy": metrics.balanced_accuracy,
    "auc": metrics.auc,
}

Setting = dict[str, np.ndarray]  # l1, l2 and perhaps width, each of the shape (conditions, folds).


class Outcome(NamedTuple):
    fits: Fits
    scores: np.ndarray  # (METRICS, *the fits' shape)


@dataclass
class Tuner:
    nested: Nested
    grids: Grids  # Each of the shape (folds, candidates).
    options: Options
    fit_count: int = field(default=0, init=False)

    def trials(self, loss: MarginLoss, kinds: list[str]) -> Iterator[tuple[Setting, Outcome]]:
        """For each kind of penalty, the chosen setting and the outer folds' fits with it."""
        zero = np.zeros(self.nested.samples.shape[:2])
        base, inner = {"l1": zero, "l2": zero}, None
        if loss.unit_normal and not loss.linear:
            # The width is chosen first. Its fits then spare those with L1 a search of their own.
            base, inner = self._tuned(loss, base, "width")
        for kind in kinds:
            setting = base if kind == "none" else self._tuned(loss, base, kind, inner)[0]
            yield setting, self._run(loss, setting, self.nested.samples[:, :, 0])

    def _tuned(
        self, loss: MarginLoss, setting: Setting, key: str, start: Fits | None = None
    ) -> tuple[Setting, Fits]:
        """Add the value of `key` with the best mean of the metrics. Also gives its inner fits."""
        grid = getattr(self.grids, key)
        trials = {name: value[:, :, None, None] for name, value in setting.items()}
        trials[key] = grid[:, None, :]
        fits, scores = self._run(loss, trials, self.nested.samples[:, :, 1:, None], start)
        chosen = scores.mean(axis=(0, 3)).argmax(axis=-1)
        condition, fold = np.indices(chosen.shape)
        return setting | {key: grid[fold, chosen]}, fits[condition, fold, :, chosen]

    def _run(
        self, loss: MarginLoss, setting: Setting, samples: np.ndarray, start: Fits | None = None
    ) -> Outcome:
        """Fit the broadcast settings and samples in one batch, and score each on its own rows."""
        shape = np.broadcast_shapes(samples.shape, *map(np.shape, setting.values()))
        flat = {name: np.broadcast_to(value, shape).ravel() for name, value in setting.items()}
        sample, data = np.broadcast_to(samples, shape).ravel(), self.nested.data
        loss = jax.tree.map(lambda p: np.broadcast_to(p, (sample.size, *p.shape)), loss)
        loss = loss.widened(flat["width"]) if "width" in flat else loss
        penalty, plane = Penalty(flat["l1"], flat["l2"]), None
        if start is not None:
            plane = Plane(*(part.repeat(shape[-1], axis=0) for part in start.reshape(-1).plane))
        restrictions = as_restrictions(data, loss, penalty, self.options)
        fits = solve_batch(Batch(data, sample, loss, penalty, self.options, restrictions, plane))
        self.fit_count += sample.size

        scores = np.empty((len(METRICS), sample.size))
        for each in samples.ravel():
            members, rows = sample == each, self.nested.scored_on[each]
            held_out = fits[members].on_features().decision_function(data.features.values[rows])
            truth = data.signs[rows], self.nested.weight[rows]
            scores[:, members] = [metric(held_out, *truth) for metric in METRICS.values()]
        return Outcome(fits.reshape(*shape), scores.reshape(-1, *shape))
