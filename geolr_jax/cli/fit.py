"""`geolr fit`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from geolr_jax.cli import losses
from geolr_jax.cli import options as o
from geolr_jax.cli.jobs import Job, remarks, weights_table
from geolr_jax.cli.output import require_apart
lazy from geolr_jax.tables import writing


def fit(
    file: o.File,
    layout: o.Layout,
    columns: o.Selection,
    fitting: o.Fitting,
    deciding: o.Deciding,
    loss: o.Loss = "log",
    param: o.Param = None,
    l1: o.L1 = 0.0,
    l2: o.L2 = 0.0,
    firth: o.Firth = False,
    infer: Annotated[bool, Option("--infer", help="Add errors, p-values and intervals.")] = False,
    errors: Annotated[str, Option(help="For --infer: auto, model, hc0 or hc1.")] = "auto",
    weights_are: o.WeightsAre = "sampling",
    groups: o.Groups = None,
    out: Annotated[Path | None, Option(help="Save the model here, as JSON.")] = None,
    as_json: o.Json = False,
) -> None:
    """Fit a model to a table, and perhaps save it."""
    require_apart(out, file)
    job = Job.of(file, layout, columns, fitting, groups)
    # Beside a threshold or a calibration, groups are for its folds.
    infer |= (errors, weights_are) != ("auto", "sampling") or bool(
        groups and not deciding.needs_folds
    )
    if infer and getattr(job.table.X, "is_streamed", False):
        raise ValueError("Inference needs all rows in memory. Try geolr bootstrap, or --no-stream.")
    found = job.geo.fit(
        *job.rows, losses.single(loss, param), l1=l1, l2=l2, firth=firth, **job.options
    )
    job.say_units(bool(l1 or l2 or found.loss.unit_normal))
    how = {"errors": errors, "groups": job.groups, "weights_are": weights_are}
    inference = job.geo.infer(found, *job.rows, **how, **job.by_row) if infer else None
    job.save(model := job.decided(found, deciding), out)
    report, text = job.described(model), weights_table(model)
    if inference is not None:
        report["inference"] = writing.records(inference.to_dict())
        text = f"{text}\n\n{inference}" if deciding != o.Deciding() else str(inference)
    print(writing.as_json(report) if as_json else "\n".join([text, *remarks(model)]))
