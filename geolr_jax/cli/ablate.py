"""`geolr ablate`"""

import shlex
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from geolr_jax.cli import library

SUFFIXES = (".csv", ".json", ".png", ".html")
WHOLE, PARTIAL = "ablation", "ablation.partial"


def ablate(
    context: Context,
    file: Annotated[
        Path | None,
        Argument(help="A CSV file, plain or gzipped. Without it: the breast-cancer data."),
    ] = None,
    target: Annotated[str | None, Option(help="The column that holds the two classes.")] = None,
    features: Annotated[str, Option(help="Columns to use, as a,b. By default, all others.")] = "",
    drop: Annotated[str, Option(help="Columns to leave out, as a,b.")] = "",
    positive: Annotated[str | None, Option(help="The positive label. Default: the larger.")] = None,
    losses: Annotated[str, Option(help="The losses to compare.")] = "distance,squashed,log",
    penalties: Annotated[str, Option(help="The penalties to try with each.")] = "none,l1,l2",
    folds: Annotated[int, Option(help="Stratified folds.")] = 5,
    seeds: Annotated[int, Option(help="How often to draw the folds and corruptions.")] = 1,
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
    standardize: Annotated[
        bool, Option(help="Measure distances and penalties in standard deviations.")
    ] = True,
    seed: Annotated[int, Option(help="The first seed.")] = 0,
    encoding: Annotated[str, Option(help="Of the file, such as cp1252 or utf-16.")] = "utf-8",
    out: Annotated[Path, Option(help="The folder for the report, table and figure.")] = Path(
        "ablation"
    ),
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, not a table.")] = False,
) -> None:
    """Compare losses and penalties on held-out rows, trained clean and corrupted."""
    if file is None and (target or features or drop):
        raise ValueError("--target, --features and --drop need a FILE.")
    if file is not None and target is None:
        raise ValueError("Name the column that holds the classes with --target.")
    corruptions = _corruptions(corrupt)
    paths = [out / f"{stem}{suffix}" for stem in (WHOLE, PARTIAL) for suffix in SUFFIXES]
    if file and file.exists() and any(path.exists() and path.samefile(file) for path in paths):
        raise ValueError(f"The results would overwrite {str(file)!r}. Choose another --out.")
    if any(folder.exists() and not folder.is_dir() for folder in (out, *out.parents)):
        raise ValueError(f"--out must be a folder, but a file is in the way of {str(out)!r}.")

    from geolr_jax.files import write_atomically
    from geolr_jax.tables import reading, writing

    geo = library.load()
    if file and target is not None:
        table = reading.read_table(file, target, _names(features), _names(drop), encoding)
    else:
        table = reading.breast_cancer()
    label = table.positive(positive)
    rows, columns = table.features.values.shape
    _note(f"{rows:,} rows, {columns:,} features. Positive class: {table.target!r} = {label!r}.")
    if standardize:
        _note("Distances and penalties are in standard deviations of the clean training rows.")

    warnings.filterwarnings("ignore", "Interrupted", geo.FitWarning)  # The table says so.
    result = geo.ablate(
        table.features,
        table.labels,
        _names(losses),
        penalties=_names(penalties.lower()),
        folds=folds,
        seeds=seeds,
        metric=metric.lower(),
        outlier_distance=outlier_distance,
        progress=True,
        positive=label,
        standardize=standardize,
        seed=seed,
        **corruptions,
    )
    result = replace(
        result, settings=result.settings | {"target": table.target, "command": _command(context)}
    )
    report = result.to_json()
    print(report if as_json else result)

    from geolr_jax.plots.canvas import rendered

    makers = (  # The numbers are on disk before anything is drawn.
        lambda: writing.as_csv(result.to_dict()).encode(),
        report.encode,
        lambda: rendered(geo.plots.ablation(result), "png", dpi=150),
        lambda: geo.plots.report(result, table.features, table.labels).encode(),
    )
    names = [f"{WHOLE if result.complete else PARTIAL}{suffix}" for suffix in SUFFIXES]
    out.mkdir(parents=True, exist_ok=True)
    for name, make in zip(names, makers, strict=True):
        write_atomically(out / name, make())
    _note(f"Made {result.fit_count:,} fits. Wrote {', '.join(names)} to {str(out)!r}.")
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
            words.append(flag if value else option.secondary_opts[0])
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
        for kind in _names(kinds):
            chosen[kind] = [*(chosen.get(kind) or ()), *_names(levels)] or None
    return {"corruptions": chosen}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _note(text: str) -> None:
    print(text, file=sys.stderr)
