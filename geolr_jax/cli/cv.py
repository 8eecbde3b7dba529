"""`geolr cv`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from geolr_jax.cli import losses
from geolr_jax.cli import options as o
from geolr_jax.cli.jobs import Job, remarks, weights_table
from geolr_jax.cli.output import require_apart
from geolr_jax.inputs.limits import MOST
lazy from geolr_jax.inputs.tabular import Page
lazy from geolr_jax.tables import writing

SHOWN = ("l1", "l2", "mean", "standard_error")


def cv(
    file: o.File,
    layout: o.Layout,
    columns: o.Selection,
    fitting: o.Fitting,
    deciding: o.Deciding,
    loss: o.Loss = "log",
    param: Annotated[
        list[str] | None,
        Option(help=f"A parameter of the loss, or a grid such as 0.3,0.7. {o.PARAMS}"),
    ] = None,
    l1: Annotated[str, Option(help="A strength, several as 0.1,0.01, or auto.")] = "",
    l2: Annotated[
        str, Option(help="The same. With neither, l2 is auto; for a unit normal, l1.")
    ] = "",
    grid_size: Annotated[
        int | None, Option(help="The length of an automatic grid.", max=MOST["grid_size"])
    ] = None,
    folds: Annotated[int, Option(help="Stratified folds.")] = 5,
    repeats: Annotated[int, Option(help="How often to draw them.", max=MOST["repeats"])] = 1,
    groups: o.Groups = None,
    metric: Annotated[
        str | None, Option(help="log_loss, brier, accuracy, balanced_accuracy or auc.")
    ] = None,
    one_se: Annotated[
        bool, Option("--one-se", help="Choose the simplest within a standard error.")
    ] = False,
    bootstrap: Annotated[
        int | None, Option(help="Add intervals, from so many resamples.", max=MOST["resamples"])
    ] = None,
    weights_are: o.WeightsAre = "sampling",
    out: Annotated[Path | None, Option(help="Save the chosen model here, as JSON.")] = None,
    as_json: o.Json = False,
) -> None:
    """Choose a penalty, and the loss's parameters, by cross-validation."""
    require_apart(out, file)
    if weights_are != "sampling" and bootstrap is None:
        raise ValueError("--weights-are is for the intervals of --bootstrap.")
    grid = {"l1": _grid(l1, "--l1"), "l2": _grid(l2, "--l2")}
    job = Job.of(file, layout, columns, fitting, groups)
    candidates = losses.grid(loss, param)
    if not (l1 or l2):
        grid["l1" if candidates[0].unit_normal else "l2"] = "auto"
    job.say_units(True)
    design = {"folds": folds, "repeats": repeats, "groups": job.groups, "grid_size": grid_size}
    # A single call would pair the parameters with listed strengths. These calls try every strength
    # with each, and the seed gives them the same folds.
    studies = [
        job.geo.cross_validate(
            *job.rows, each, metric=metric and metric.lower(), **design, **grid, **job.options
        )
        for each in candidates
    ]
    found = min(studies, key=lambda study: study.mean[study.best_index])
    best = found.one_se if one_se else found.best
    chosen = job.decided(best, deciding, None if one_se else found)
    report = job.described(chosen) | {"metric": found.metric}
    report["rows"] = [
        row if study is found else row | {"choice": ""}
        for study in studies
        for row in writing.records(study.to_dict())
    ]
    pages = [_best_of_each(studies)] if studies[1:] else []
    pages += [str(found), "\n".join([weights_table(chosen), *remarks(chosen)])]
    if deciding.aims and not (one_se or deciding.calibrate):
        scores = job.geo.evaluate(found, *job.rows, threshold=deciding.aims, **job.by_row)
        report["out_of_fold"] = writing.records(scores.to_dict())[0] | {
            "confusion": scores.confusion
        }
        pages.append(f"Out of fold: {scores}")
    if bootstrap is not None:
        how = {"resamples": bootstrap, "groups": job.groups, "seed": fitting.seed}
        intervals = job.geo.bootstrap(*job.rows, best, weights_are=weights_are, **how, **job.by_row)
        report["bootstrap"] = writing.records(intervals.to_dict())
        pages.append(str(intervals))
    job.save(chosen, out)
    print(writing.as_json(report) if as_json else "\n\n".join(pages))


def _best_of_each(studies: list[Any]) -> str:
    rows = [
        {name: float(value) for name, value in losses.parameters(study.best.loss).items()}
        | {name: study.to_dict()[name][study.best_index] for name in SHOWN}
        for study in studies
    ]
    heading = f"The {studies[0].metric} of each value of --param, at its best strength:"
    return Page([heading], {name: [row[name] for row in rows] for name in rows[0]}, []).text()


def _grid(text: str, option: str) -> Any:
    if text.strip().lower() == "auto":
        return "auto"
    values = [o.number(each, option) for each in o.names(text)] or [0.0]
    return values if values[1:] else values[0]
