"""Compare losses and penalties on held-out rows, trained clean and with outliers."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from geolr_jax.fitting.batch import take
from geolr_jax.fitting.data import Data
from geolr_jax.fitting.features import is_sparse
from geolr_jax.fitting.inputs import suggestion
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.results import count_statuses
from geolr_jax.fitting.user_losses import as_loss, examined
from geolr_jax.inference import metrics
from geolr_jax.losses import MarginLoss
from geolr_jax.studies.ablation_result import CONDITIONS, Ablation
from geolr_jax.studies.folds import as_folds
from geolr_jax.studies.grids import Grids, grids
from geolr_jax.studies.nested import nest
from geolr_jax.studies.progress import progress_bar
from geolr_jax.studies.tuning import METRICS, Outcome, Setting, Tuner

PENALTIES = ("none", "l1", "l2")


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
    """Held-out scores for each loss and penalty. For two classes and dense X.

    It takes the options of `fit` except l1, l2, init and offset.

    Strengths, and the widths of unit-normal losses, are chosen on inner folds of each training
    fold, so a test fold is seen once, for its score.

    Args:
        folds: A count of stratified folds, a fold id for each row, or a scikit-learn splitter.
        outliers: How many to add to each training fold, as a share of its rows. 0 for none.
        outlier_distance: An outlier is a training row with the opposite label, moved to this many
            times its distance from the mean.
        progress: Show progress on standard error. By default, only if that is a terminal.
    """
    settings = Options.of("ablate", options, refused=("l1", "l2", "init", "offset"))
    cells = _cells(losses, penalties)
    if not (isinstance(outliers, Real) and 0 <= outliers <= 1):
        raise ValueError(f"outliers must be a share between 0 and 1, not {outliers!r}.")
    if not (isinstance(outlier_distance, Real) and 0 < outlier_distance < np.inf):
        raise ValueError(f"outlier_distance must be positive, not {outlier_distance!r}.")
    data, rng = Data.of(X, y, settings), np.random.default_rng(settings.seed)
    if data.planes > 1 or is_sparse(data.features.values):
        found = f"y has {data.planes} classes" if data.planes > 1 else "the features are sparse"
        raise ValueError(f"ablate takes two classes and dense X, but {found}. Use cross_validate.")
    data.features.require_usable()
    counted = data.features.values[data.weight[0] > 0]
    center = np.median(counted, axis=0)
    data.features.require_resolvable(center, np.abs(counted - center).max(axis=0), data.weight[0])
    split = as_folds(folds, data, rng)
    nested = nest(data, split, outliers, outlier_distance, rng)
    by_fold = [
        grids(data.features.values, data.signs, data.weight[0] * rows, settings.standardize)
        for rows in split.train
    ]
    tuner = Tuner(nested, Grids(*map(np.stack, zip(*by_fold, strict=True))), settings)

    rows = []
    with progress_bar(sum(len(kinds) for _, kinds in cells.values()), progress) as announce:
        for name, (loss, kinds) in cells.items():
            trials = tuner.trials(loss, kinds)
            for kind in kinds:
                announce(f"{name}, {'no' if kind == 'none' else kind} penalty")
                setting, outcome = next(trials)
                for index, condition in enumerate(CONDITIONS[: len(nested.samples)]):
                    labels = {"loss": name, "penalty": kind, "training": condition}
                    rows.append(labels | _summary(outcome, setting, kind, index))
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
    return Ablation(rows, used, tuner.fit_count)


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
        kinds = [kind for kind in penalties if kind != "l2" or not loss.unit_normal]
        cells[name] = take(examined(take(loss, None)), 0), kinds
    if not any(kinds for _, kinds in cells.values()):
        raise ValueError("There is nothing to compare: no penalty given applies to a loss given.")
    return {name: cell for name, cell in cells.items() if cell[1]}


def _summary(outcome: Outcome, setting: Setting, kind: str, index: int) -> dict[str, Any]:
    """One training condition's numbers, over its folds."""
    fits, scores = outcome
    normals = fits.coef * fits.scale
    turn = metrics.angle(normals[0], normals[index]) + (0 if index else np.nan)
    row: dict[str, Any] = {}
    for name, values in [*zip(METRICS, scores[:, index], strict=True), ("angle", turn)]:
        row[name], row[f"{name}_se"] = map(_number, metrics.mean_and_error(values))
    for name, key in (("strength", kind), ("width", "width")):
        row[name] = _number(np.median(setting[key][index])) if key in setting else None
    return row | {"statuses": count_statuses(fits.status[index])}


def _number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
