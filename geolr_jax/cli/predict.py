"""`geolr predict`"""

import sys
from collections import Counter
from collections.abc import Generator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from geolr_jax.cli import options as o
from geolr_jax.cli.output import note, require_apart
from geolr_jax.files import replacing
lazy from geolr_jax.tables import predictions, saving, writing


def predict(
    model: o.Model,
    file: o.File,
    layout: o.Scored,
    id: Annotated[str, Option(help="Columns to carry into the output, as a,b.")] = "",
    offset: o.Offset = None,
    unseen: Annotated[str | None, Option(help="A new level is an error, or the reference.")] = None,
    out: Annotated[Path | None, Option(help="Write the CSV here, not to standard output.")] = None,
    as_json: o.Json = False,
) -> None:
    """Predict every row of a file, in order. A row that cannot be scored gets a note."""
    require_apart(out, model, file)
    fit, problems = loaded(model, offset, unseen), Counter[str]()
    rows = scored(fit, file, layout, problems, [offset], o.names(id))
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as stream:
        lists = as_json and not out
        for index, chunk in enumerate(rows):
            columns = predictions.columns(fit, chunk, offset)
            if lists:
                text = (", " if index else '{"rows": [') + writing.as_json(
                    writing.records(columns), None
                )[1:-1]
            else:
                text = writing.as_csv(columns, header=not index)
            stream.write(text.encode())
    counts = tally(problems)
    if as_json:
        print("], " + writing.as_json(counts, None)[1:] if lists else writing.as_json(counts))


def loaded(model: Path, offset: str | None, unseen: str | None = None) -> Any:
    return predictions.prepared(saving.load(model), offset, unseen)


def scored(
    fit: Any, file: Path, layout: o.Scored, problems: Counter[str], *further: Any
) -> Generator[Any]:
    """The file's chunks. Their rows are counted into `problems`."""
    for chunk in predictions.chunks_for(fit, file, layout.dialect, *further):
        yield chunk
        problems.update(chunk.problems.tolist())


def tally(problems: Counter[str]) -> dict[str, Any]:
    done = problems.pop("", 0)
    causes = "".join(f" {count:,}: {cause}." for cause, count in problems.most_common(10))
    note(f"Scored {done:,} rows; {problems.total():,} could not be scored.{causes}")
    return {"rows_scored": done, "rows_not_scored": problems.total(), "problems": dict(problems)}
