"""Compare losses and penalties on held-out rows, trained clean and corrupted."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from geolr_jax import losses as built_in
from geolr_jax.fitting.progress import progress_bar
from geolr_jax.fitting.warning import FitWarning
from geolr_jax.inference.metrics import as_metric
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import distinct_names, quoted, suggestion
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.options import Options, as_seeds
from geolr_jax.inputs.user_losses import as_losses, keywords_taken, parameters, require_taken
from geolr_jax.losses import Loss
from geolr_jax.studies.ablation import provenance
from geolr_jax.studies.ablation.conditions import as_conditions
from geolr_jax.studies.ablation.draws import Draw
from geolr_jax.studies.ablation.lab import Cell, Lab
from geolr_jax.studies.ablation.result import Ablation

PENALTIES = ("none", "l1", "l2")
CORRUPTIONS = MappingProxyType({"outliers": 0.05})
REFUSED = ("l1", "l2", "firth", "init")


def ablate(
    X: Any,
    y: Any,
    losses: Sequence[str | Loss] | Mapping[str, Any] = ("distance", "squashed", "log"),
    *,
    penalties: Sequence[str] = PENALTIES,
    corruptions: Any = CORRUPTIONS,
    folds: Any = 5,
    groups: Any = None,
    seeds: int | Iterable[int] = 1,
    metric: str = "accuracy",
    outlier_distance: float = 10.0,
    out: str | PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Ablation:
    """Held-out scores of each loss and penalty. Takes most options of `fit`.

    Strengths, and the widths of unit-normal losses, are chosen on inner folds of each training
    fold, so a test fold is seen once, for its score. Ctrl-C returns the rows that are finished.

    Args:
        losses: Names, losses or functions: a list, or a dict of them by name.
        corruptions: "all", "none", or some of "flip", "outliers", "clump", "imbalance" and
            "noise": a list for their usual levels, or a dict from each to its levels.
        folds, groups: As for `cross_validate`.
        seeds: The seeds, or a count of them from `seed` on. Each draws folds and corruptions.
        metric: The one that the finding rests on.
        outlier_distance: How many times as far out an outlier lies as the row that it copies.
        out: A file to which the result is saved whenever a row is finished.
        progress: Show progress on standard error. By default, a long call does on a terminal.
    """
    settings, conditions = Options.of("ablate", options, REFUSED), as_conditions(corruptions)
    as_metric(metric, built_in.log)
    if not (isinstance(outlier_distance, Real) and 0 < outlier_distance < np.inf):
        raise ValueError(f"outlier_distance must be positive, not {quoted(outlier_distance)}.")
    if out is not None and (Path(out).is_dir() or not Path(out).parent.is_dir()):
        raise ValueError(f"out must be a file in a folder that exists, not {str(out)!r}.")
    if settings.penalty is not None and any(kind == "noise" for kind, _ in conditions):
        raise ValueError("Noise adds columns that the penalty function does not know. Drop either.")
    data, seeds = Dataset.of(X, y, settings), as_seeds(seeds, settings.seed)
    cells = _cells(losses, penalties, data, settings)
    folds = list(folds) if isinstance(folds, Iterator) else folds
    plain = data.with_row_data(()), built_in.log, replace(settings, penalty=None)
    measuring = replace(Batch.over(*plain, stacked=False), data=data)
    draws = [Draw.of(measuring, folds, groups, seed) for seed in seeds.tolist()]

    baseline = "log" if "log" in cells else next(iter(cells))
    used = provenance.of_data(data) | provenance.of_folds(folds, len(draws[0].folds), groups)
    used |= {
        "losses": {name: provenance.of_loss(cell.loss) for name, cell in cells.items()},
        "penalties": list(dict.fromkeys(kind for cell in cells.values() for kind in cell.kinds)),
        "corruptions": {
            kind: [level for other, level in conditions if other == kind]
            for kind, _ in conditions[1:]
        },
        "outlier_distance": outlier_distance,
        "seeds": seeds,
        "metric": metric,
        "baseline": baseline,
    }
    used = provenance.plain(used | provenance.of_options(settings, REFUSED))
    lab = Lab(data, cells, conditions, draws, used, provenance.versions(measuring.placement))
    try:
        with progress_bar(lab.stage_count, "done", progress) as advance:
            for _ in lab.run(advance):
                if out is not None:
                    lab.result().save(out)
    except KeyboardInterrupt:
        if not lab.finished:
            raise
        message = f"Interrupted. The result holds the {len(lab.finished)} rows that were finished."
        if out is not None:
            lab.result().save(out)
        warnings.warn(message, FitWarning, stacklevel=2)
    return lab.result()


def _cells(losses: Any, penalties: Any, data: Dataset, options: Options) -> dict[str, Cell]:
    """Each loss, under a name of its own, with the penalties that apply to it."""
    penalties = [kind or "none" for kind in dict.fromkeys(np.atleast_1d(penalties).tolist())]
    for kind in penalties:
        if kind not in PENALTIES:
            raise ValueError(f"Unknown penalty {quoted(kind)}. {suggestion(str(kind), PENALTIES)}")
    losses, cells = as_losses(losses), {}
    variants = Counter(name for name, _ in {(str(loss), parameters(loss)) for loss in losses})
    names = (
        f"{x}({parameters(x)})" if variants[str(x)] > 1 and x.params else str(x) for x in losses
    )
    for name, loss in zip(distinct_names(names), losses, strict=True):
        if kinds := [kind for kind in penalties if kind != "l2" or not loss.unit_normal]:
            own = data.with_row_data(keywords_taken(loss, options.row_data or ()))
            cells[name] = Cell(Batch.over(own, loss, options, stacked=False), kinds)
    if not cells:
        raise ValueError("There is nothing to compare: no penalty given applies to a loss given.")
    require_taken(options.row_data or (), [cell.loss for cell in cells.values()])
    return cells
