"""`geolr evaluate`"""

from collections import Counter
from contextlib import closing
from typing import Annotated

from typer import Option

from geolr_jax.cli import options as o
from geolr_jax.cli.predict import loaded, scored, tally
lazy from geolr_jax.tables import predictions, writing


def evaluate(
    model: o.Model,
    file: o.File,
    layout: o.Scored,
    target: Annotated[
        str | None, Option(help="The column of true labels. Default: the model's.")
    ] = None,
    soft: Annotated[bool, Option("--soft", help=o.SOFT)] = False,
    weights: o.Weights = None,
    offset: o.Offset = None,
    as_json: o.Json = False,
) -> None:
    """Score a saved model on labelled rows."""
    fit, problems = loaded(model, offset), Counter[str]()
    if not (target := target or fit.target):
        raise ValueError("Name the column that holds the true labels with --target.")
    labels, shares = ([], [target]) if soft else ([target], [])
    with closing(scored(fit, file, layout, problems, [weights, offset], labels, shares)) as rows:
        found = predictions.evaluation(fit, rows, target, soft, weights, offset)
    report = tally(problems) | writing.records(found.to_dict())[0]
    report |= {"classes": found.classes, "confusion": found.confusion}
    print(writing.as_json(report) if as_json else found)
