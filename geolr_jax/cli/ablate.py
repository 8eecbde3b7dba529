"""`geolr ablate`"""

import shlex
import warnings
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from geolr_jax.cli import options as o
from geolr_jax.cli.jobs import Job
from geolr_jax.cli.losses import described, several
from geolr_jax.cli.output import note, require_apart
from geolr_jax.files import write_atomically
from geolr_jax.inputs.limits import MOST
lazy from geolr_jax.plots.canvas import rendered
lazy from geolr_jax.tables import writing

SUFFIXES = (".csv", ".json", ".png", ".html")
WHOLE, PARTIAL = "ablation", "ablation.partial"


def ablate(
    context: Context,
    layout: o.Layout,
    columns: o.Selection,
    fitting: o.Fitting,
    file: Annotated[Path | None, Argument(help=f"{o.FILE} Default: breast-cancer data.")] = None,
    losses: Annotated[
        str, Option(help=f"Those to compare, of {o.LOSSES}")
    ] = "distance,squashed,log",
    param: Annotated[
        list[str] | None, Option(help=f"A parameter of one of them, as gce=0.5. {o.PARAMS}")
    ] = None,
    penalties: Annotated[str, Option(help="The penalties to try with each.")] = "none,l1,l2",
    folds: Annotated[int, Option(help="Stratified folds.")] = 5,
    groups: o.Groups = None,
    seeds: Annotated[
        int, Option(help="How often to draw the folds and corruptions.", max=MOST["seeds"])
    ] = 1,
    corrupt: Annotated[
        list[str] | None,
        Option(
            help="flip, outliers, clump, imbalance or noise, with levels as in flip=0.1,0.2; or "
            "all, or none. Repeat it for several.",
            show_default="outliers=0.05",
        ),
    ] = None,
    metric: Annotated[
        str, Option(help="For the finding: accuracy, balanced_accuracy, auc, log_loss or brier.")
    ] = "accuracy",
    outlier_distance: Annotated[float, Option(help="Times as far out as an ordinary row.")] = 10,
    out: Annotated[Path, Option(help="The folder for the report and tables.")] = Path("ablation"),
    as_json: o.Json = False,
) -> None:
    """Compare losses and penalties on held-out rows, trained clean and corrupted."""
    if file is None and (
        groups or layout != o.Layout() or replace(columns, positive=None) != o.Selection()
    ):
        raise ValueError("Options for a file or its columns need a FILE.")
    corruptions = _corruptions(corrupt)
    if any(folder.exists() and not folder.is_dir() for folder in (out, *out.parents)):
        raise ValueError(f"--out must be a folder, but a file is in the way of {str(out)!r}.")
    for stem, suffix in product((WHOLE, PARTIAL) * out.is_dir(), SUFFIXES):
        require_apart(out / f"{stem}{suffix}", file)

    job = Job.of(file, layout, columns, fitting, groups)
    job.say_units(True)
    geo, table = job.geo, job.table
    compared = several(losses, param)
    warnings.filterwarnings("ignore", "Interrupted", geo.FitWarning)  # The table says so.
    result = geo.ablate(
        *job.rows,
        compared,
        penalties=o.names(penalties.lower()),
        folds=folds,
        seeds=seeds,
        metric=metric.lower(),
        outlier_distance=outlier_distance,
        progress=True,
        groups=job.groups,
        **job.options,
        **corruptions,
    )
    result = replace(
        result, settings=result.settings | {"target": table.target, "command": _command(context)}
    )
    report = result.to_json()
    fixed = [loss for loss in compared if not loss.unit_normal]  # The others' widths are tuned.
    lines = [line for loss in fixed for line in described(loss, result.settings["classes"])]
    print(report if as_json else "\n".join([str(result), *lines]))

    makers = (  # The numbers are on disk before anything is drawn.
        lambda: writing.as_csv(result.to_dict()).encode(),
        report.encode,
        lambda: rendered(geo.plots.ablation(result), "png", dpi=150),
        lambda: geo.plots.report(result, *job.rows).encode(),
    )
    names = [f"{WHOLE if result.complete else PARTIAL}{suffix}" for suffix in SUFFIXES]
    out.mkdir(parents=True, exist_ok=True)
    for name, make in zip(names, makers, strict=True):
        write_atomically(out / name, make())
    note(f"Made {result.fit_count:,} fits. Wrote {', '.join(names)} to {str(out)!r}.")
    if not result.complete:
        raise Exit(130)


def _command(context: Context) -> str:
    """With every default spelt out. It names no folder, as a report is passed on."""
    words = ["geolr", "ablate"]
    for option in context.command.params:
        value, flag = context.params[str(option.name)], option.opts[0]
        if option.name in ("out", "as_json") or value in (None, ""):
            continue
        if option.name == "file":
            words.append(Path(value).name)
        elif isinstance(value, bool):
            words += [flag] if value else option.secondary_opts[:1]
        else:
            words += [
                f"{flag}={v}" for v in (value if isinstance(value, list | tuple) else [value])
            ]
    return shlex.join(words)


def _corruptions(given: list[str] | None) -> dict[str, Any]:
    """The library's argument, unless its default is wanted."""
    texts = [text.strip().lower() for text in given or ()]
    if texts in ([], ["all"], ["none"]):
        return {"corruptions": texts[0]} if texts else {}
    chosen: dict[str, Any] = {}
    for kinds, _, levels in (text.partition("=") for text in texts):
        for kind in o.names(kinds):
            chosen[kind] = [*(chosen.get(kind) or ()), *o.names(levels)] or None
    return {"corruptions": chosen}
