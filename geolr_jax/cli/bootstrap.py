"""`geolr bootstrap`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from geolr_jax.cli import losses
from geolr_jax.cli import options as o
from geolr_jax.cli.jobs import Job, remarks
from geolr_jax.cli.output import require_apart
from geolr_jax.files import write_atomically
from geolr_jax.inputs.limits import MOST
lazy from geolr_jax.tables import writing


def bootstrap(
    file: o.File,
    layout: o.Layout,
    columns: o.Selection,
    fitting: o.Fitting,
    loss: o.Loss = "log",
    param: o.Param = None,
    l1: o.L1 = 0.0,
    l2: o.L2 = 0.0,
    firth: o.Firth = False,
    resamples: Annotated[int, Option(help="How many.", max=MOST["resamples"])] = 1000,
    level: Annotated[float, Option(help="Of the intervals.")] = 0.95,
    weights_are: o.WeightsAre = "sampling",
    groups: o.Groups = None,
    out: Annotated[Path | None, Option(help="Write the table here, as CSV.")] = None,
    as_json: o.Json = False,
) -> None:
    """Intervals for the weights, from resamples of the rows."""
    require_apart(out, file)
    job = Job.of(file, layout, columns, fitting, groups)
    design = {
        "resamples": resamples,
        "level": level,
        "weights_are": weights_are,
        "groups": job.groups,
    }
    found = job.geo.bootstrap(
        *job.rows, losses.single(loss, param), l1=l1, l2=l2, firth=firth, **design, **job.options
    )
    job.say_units(bool(l1 or l2 or found.fit.loss.unit_normal))
    table = found.to_dict()
    if out is not None:
        write_atomically(out, writing.as_csv(table).encode())
    report = {"level": level, "statuses": found.statuses, "rows": writing.records(table)}
    text = "\n".join([str(found), *remarks(found.fit)])
    print(writing.as_json(job.described(found.fit) | report) if as_json else text)
