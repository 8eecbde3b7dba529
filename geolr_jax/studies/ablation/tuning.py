"""Choose widths and strengths on inner folds, then fit and score the outer folds with them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.results import Fits
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.inference.metrics import METRICS, Predictions
from geolr_jax.inputs.batch import Batch, finite
from geolr_jax.inputs.restrictions import with_more_columns
from geolr_jax.penalties import Penalty
from geolr_jax.studies.ablation.nested import Nested
from geolr_jax.studies.ablation.stopwatch import stopwatch
from geolr_jax.studies.scales import Scales

CRITERIA = ("accuracy", "balanced_accuracy", "auc")  # Every loss has these.

type Setting = dict[str, np.ndarray]  # l1, l2 and perhaps width, each (conditions, folds).


class Outcome(NamedTuple):
    fits: Fits  # (conditions, folds, ...)
    scores: dict[str, np.ndarray]
    seconds: np.ndarray  # (conditions, folds)


def candidates(scales: Scales, key: str, standardize: bool) -> np.ndarray:
    """Return a grid of shape (folds, values), simplest model first so that it wins any tie."""
    extra = 0 if standardize else 3  # Columns in mixed units need a longer grid.
    narrowest, widest = getattr(scales, f"{key}_range")
    if key == "width":
        return np.geomspace(widest, narrowest / 9, 3 + extra, axis=1)
    if key == "l2":
        return np.geomspace(widest, 1e-4 * narrowest, 5 + extra, axis=1)
    emptying = scales.per_l1(abs(scales.pull)).max(axis=(1, 2)).clip(1e-6 * widest)
    return np.geomspace(0.3 * emptying, 1e-3 * emptying * narrowest / widest, 5 + extra, axis=1)


@dataclass
class Tuner:
    template: Batch  # One member, with the loss and the options.
    # Each entry pairs some outer folds with the rows in their encoding.
    nested: list[tuple[np.ndarray, Nested]]
    scales: Scales
    fit_count: int = field(default=0, init=False)

    @property
    def samples(self) -> np.ndarray:
        return self.nested[0][1].samples

    def trials(self, kinds: list[str]) -> Iterator[tuple[Setting, Outcome]]:
        """For each kind of penalty, the chosen setting and the outer folds' fits with it."""
        zero, loss = np.zeros(self.samples.shape[:2]), self.template.loss
        base, by_width = {"l1": zero, "l2": zero}, None
        if loss.unit_normal and not loss.linear:
            # The width is chosen first, so that its fits can warm-start those with a penalty.
            base, by_width = self._tuned(base, "width")
        for kind in kinds:
            setting, inner = base, None
            if kind != "none":
                setting, inner = self._tuned(base, kind, by_width and by_width.fits)
            outer = self._run(setting, self.samples[:, :, 0], tuple(METRICS))
            seconds = np.sum([each.seconds for each in (by_width, inner, outer) if each], axis=0)
            yield setting, outer._replace(seconds=seconds)

    def _tuned(
        self, setting: Setting, key: str, start: Fits | None = None
    ) -> tuple[Setting, Outcome]:
        """Choose `key` by the mean of `CRITERIA`. Return the new setting and its inner fits."""
        grid = candidates(self.scales, key, self.template.options.standardize)
        trials = {name: value[:, :, None, None] for name, value in setting.items()}
        trials[key] = grid[:, None, :]
        inner = self._run(trials, self.samples[:, :, 1:, None], CRITERIA, start)
        merit = np.nan_to_num(list(inner.scores.values())).mean(axis=(0, 3))
        chosen = merit.round(12).argmax(axis=-1)
        condition, fold = np.indices(chosen.shape)
        best = inner._replace(fits=inner.fits[condition, fold, :, chosen])
        return setting | {key: grid[fold, chosen]}, best

    def _run(
        self,
        setting: Setting,
        samples: np.ndarray,
        metrics: tuple[str, ...],
        start: Fits | None = None,
    ) -> Outcome:
        """Fit the broadcast settings and samples in one batch, and score each on its own rows."""
        shape = np.broadcast_shapes(samples.shape, *map(np.shape, setting.values()))
        flat = {name: np.broadcast_to(value, shape).ravel() for name, value in setting.items()}
        sample, data = np.broadcast_to(samples, shape).ravel(), self.nested[0][1].data
        batch = self.template.repeated_on(sample)
        loss: Any = batch.loss
        batch = replace(
            batch,
            of_folds=True,
            loss=loss.widened(flat["width"]) if "width" in flat else loss,
            penalty=Penalty(flat["l1"], flat["l2"]),
            restrictions=with_more_columns(batch.restrictions, data.coef_shape[-1]),
            job_size=self.samples.size,
        )
        if start is not None:
            each = np.arange(start.objective.size).repeat(shape[-1])
            batch = replace(batch, start=finite(start.reshape(-1)[each].plane))
        self.fit_count += sample.size

        parts, fold = [], np.indices(shape)[1].ravel()
        scores, seconds = np.full((len(metrics), sample.size), np.nan), np.zeros(sample.size)
        chosen = [np.flatnonzero(np.isin(fold, folds)) for folds, _ in self.nested]
        for members, (_, nested) in zip(chosen, self.nested, strict=True):
            with stopwatch() as elapsed:
                own_data = nested.data.with_row_data(batch.recipe.row_data)
                parts.append(fits := solve_batch(replace(batch.take(members), data=own_data)))
                seconds[members] = elapsed() * (fits.steps + 1) / np.sum(fits.steps + 1)
            for each in np.unique(sample[members]):
                own, rows = sample[members] == each, nested.scored_on[each]
                if rows.any():
                    held_out = Predictions.of(fits[own], nested.rows.of_rows(rows), of_folds=True)
                    scores[:, members[own]] = [METRICS[name].measure(held_out) for name in metrics]
        fits = Fits.concatenate(parts)[np.concatenate(chosen).argsort()]
        by_name = dict(zip(metrics, scores.reshape(-1, *shape), strict=True))
        return Outcome(fits.reshape(*shape), by_name, seconds.reshape(*shape[:2], -1).sum(axis=2))
