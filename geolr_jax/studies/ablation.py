"""Compare losses and penalties on held-out rows, trained clean and with outliers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.batch import Batch, Data
from geolr_jax.fitting.fits import solve_batch
from geolr_jax.fitting.inputs import suggestion
from geolr_jax.fitting.options import Options, as_loss
from geolr_jax.fitting.results import Fits, count_statuses
from geolr_jax.inference import metrics
from geolr_jax.losses import MarginLoss
from geolr_jax.penalties import Penalty
from geolr_jax.studies.ablation_result import CONDITIONS, Ablation
from geolr_jax.studies.folds import as_folds
from geolr_jax.studies.grids import Grids, grids
from geolr_jax.studies.nested import Nested, nest
from geolr_jax.studies.progress import progress_bar

PENALTIES = ("none", "l1", "l2")
METRICS = {
    "accuracy": metrics.accuracy,
    "balanced_accuracy": metrics.balanced_accuracy,
    "auc": metrics.auc,
}


def ablate(
    X: Any,
    y: Any,
    losses: Sequence[str | MarginLoss] = ("distance", "squashed", "log"),
    *,
    penalties: Sequence[str] = PENALTIES,
    folds: Any = 5,
    outliers: float = 0.05,
    outlier_distance: float = 10.0,
    progress: bool | None = None,
    **options: Any,
) -> Ablation:
    """Held-out scores for each loss and penalty. Takes the options of `fit` but l1, l2 and init.

    Strengths, and the widths of unit-normal losses, are chosen on inner folds of each training
    fold, so a test fold is seen once, for its score.

    Args:
        folds: A count of stratified folds, a fold id for each row, or a scikit-learn splitter.
        outliers: How many to add to each training fold, as a share of its rows. 0 for none.
        outlier_distance: An outlier is a training row with the opposite label, moved to this many
            times its distance from the mean.
        progress: Show progress on standard error. By default, only if that is a terminal.
    """
    settings = Options.of("ablate", options, refused=("l1", "l2", "init"))
    cells = _cells(losses, penalties)
    if not (isinstance(outliers, Real) and 0 <= outliers <= 1):
        raise ValueError(f"outliers must be a share between 0 and 1, not {outliers!r}.")
    if not (isinstance(outlier_distance, Real) and 0 < outlier_distance < np.inf):
        raise ValueError(f"outlier_distance must be positive, not {outlier_distance!r}.")
    data, rng = Data.of(X, y, settings), np.random.default_rng(settings.seed)
    data.features.require_usable()
    split = as_folds(folds, data, rng)
    nested = nest(data, split, outliers, outlier_distance, rng)
    by_fold = [
        grids(data.features.values, data.signs, data.weight[0] * rows, settings.standardize)
        for rows in split.train
    ]
    lab = _Lab(nested, Grids(*map(np.stack, zip(*by_fold, strict=True))), settings)

    rows = []
    with progress_bar(sum(len(kinds) for _, kinds in cells.values()), progress) as announce:
        for name, (loss, kinds) in cells.items():
            rows.extend(lab.rows(name, loss, kinds, announce))
    used = {
        "rows": data.signs.size,
        "columns": data.features.values.shape[1],
        "positive": data.classes.tolist()[1],
        "folds": len(split.train),
        "outliers": outliers,
        "outlier_distance": outlier_distance,
        "standardize": settings.standardize,
        "seed": settings.seed,
    }
    return Ablation(rows, used, lab.fit_count)


def _cells(losses: Any, penalties: Any) -> dict[str, tuple[MarginLoss, list[str]]]:
    """Each loss, under a name of its own, with the penalties that apply to it."""
    losses = [losses] if isinstance(losses, str) or callable(losses) else losses
    penalties = [penalties] if isinstance(penalties, str) else list(dict.fromkeys(penalties))
    for kind in penalties:
        if kind not in PENALTIES:
            raise ValueError(f"Unknown penalty {kind!r}. {suggestion(str(kind), PENALTIES)}")
    cells = {}
    for place, loss in enumerate(map(as_loss, losses), start=1):
        name = f"{loss} ({place})" if str(loss) in cells else str(loss)
        cells[name] = loss, [kind for kind in penalties if kind != "l2" or not loss.unit_normal]
    if not any(kinds for _, kinds in cells.values()):
        raise ValueError("There is nothing to compare: no penalty given applies to a loss given.")
    return {name: cell for name, cell in cells.items() if cell[1]}


@dataclass
class _Lab:
    """A setting is a dict of l1, l2 and width, each of the shape (conditions, folds)."""

    nested: Nested
    grids: Grids  # Each (folds, candidates).
    options: Options
    fit_count: int = field(default=0, init=False)

    def rows(
        self, name: str, loss: MarginLoss, kinds: list[str], announce: Callable[[str], None]
    ) -> Iterator[dict[str, Any]]:
        zero = np.zeros(self.nested.samples.shape[:2])
        base = {"l1": zero, "l2": zero}
        for kind in kinds:
            announce(f"{name}, {'no' if kind == 'none' else kind} penalty")
            # The width is chosen first, and kept for L1. A straight line has none.
            if loss.unit_normal and not loss.linear and "width" not in base:
                base = self._tuned(loss, base, "width")
            setting = base if kind == "none" else self._tuned(loss, base, kind)
            fits, scores = self._run(loss, setting, self.nested.samples[:, :, 0])
            normals = fits.coef * fits.scale
            for index, condition in enumerate(CONDITIONS[: len(fits)]):
                turn = metrics.angle(normals[0], normals[index]) + (0 if index else np.nan)
                row = {"loss": name, "penalty": kind, "training": condition}
                for metric, values in (*zip(METRICS, scores[:, index], strict=True), ("angle", turn)):
                    row[metric], row[f"{metric}_se"] = map(_number, metrics.mean_and_error(values))
                for label, key in (("strength", kind), ("width", "width")):
                    row[label] = _number(np.median(setting[key][index])) if key in setting else None
                yield row | {"statuses": count_statuses(fits.status[index])}

    def _tuned(self, loss: MarginLoss, setting: dict[str, Any], key: str) -> dict[str, Any]:
        """The setting, with the value of `key` that has the best mean metric on the inner folds."""
        grid = getattr(self.grids, key)
        trials = {name: value[:, :, None, None] for name, value in setting.items()}
        trials[key] = grid[:, None, :]
        _, scores = self._run(loss, trials, self.nested.samples[:, :, 1:, None])
        chosen = scores.mean(axis=(0, 3)).argmax(axis=-1)
        return setting | {key: grid[np.arange(len(grid)), chosen]}

    def _run(
        self, loss: MarginLoss, setting: dict[str, Any], samples: np.ndarray
    ) -> tuple[Fits, np.ndarray]:
        """Fit the broadcast settings and samples in one batch, and score each on its own rows."""
        shape = np.broadcast_shapes(samples.shape, *map(np.shape, setting.values()))
        flat = {name: np.broadcast_to(value, shape).ravel() for name, value in setting.items()}
        sample, data = np.broadcast_to(samples, shape).ravel(), self.nested.data
        loss = jax.tree.map(lambda p: np.broadcast_to(p, (sample.size, *p.shape)), loss)
        loss = loss.widened(flat["width"]) if "width" in flat else loss
        fits = solve_batch(Batch(data, sample, loss, Penalty(flat["l1"], flat["l2"]), self.options))
        self.fit_count += sample.size

        scores = np.empty((len(METRICS), sample.size))
        for each in samples.ravel():
            members, rows = sample == each, self.nested.scored_on[each]
            held_out = fits[members].decision_function(data.features.values[rows])
            truth = data.signs[rows], self.nested.weight[rows]
            scores[:, members] = [metric(held_out, *truth) for metric in METRICS.values()]
        return fits.reshape(*shape), scores.reshape(-1, *shape)


def _number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
