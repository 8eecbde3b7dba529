"""`geolr ablate`"""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

OUTPUTS = ("ablation.csv", "ablation.json", "ablation.png")


def ablate(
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
    outliers: Annotated[float, Option(help="Outliers to add, as a share of the rows.")] = 0.05,
    outlier_distance: Annotated[float, Option(help="Times as far out as an ordinary row.")] = 10,
    standardize: Annotated[
        bool, Option(help="Measure distances and penalties in standard deviations.")
    ] = True,
    seed: Annotated[int, Option(help="For the folds and the outliers.")] = 0,
    encoding: Annotated[str, Option(help="Of the file, such as cp1252 or utf-16.")] = "utf-8",
    out: Annotated[Path, Option(help="The folder for the table and the figure.")] = Path(
        "ablation"
    ),
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, not a table.")] = False,
) -> None:
    """Compare losses and penalties on held-out rows, trained clean and with outliers."""
    if file is None and (target or features or drop):
        raise ValueError("--target, --features and --drop need a FILE.")
    if file is not None and target is None:
        raise ValueError("Name the column that holds the classes with --target.")
    paths = [out / name for name in OUTPUTS]
    if file and file.exists() and any(path.exists() and path.samefile(file) for path in paths):
        raise ValueError(f"The results would overwrite {str(file)!r}. Choose another --out.")
    if any(folder.exists() and not folder.is_dir() for folder in (out, *out.parents)):
        raise ValueError(f"--out must be a folder, but a file is in the way of {str(out)!r}.")

    import geolr_jax as geo
    from geolr_jax.tables import reading, writing

    if file and target is not None:
        table = reading.read_table(file, target, _names(features), _names(drop), encoding)
    else:
        table = reading.breast_cancer()
    label = table.positive(positive)
    rows, columns = table.features.values.shape
    _note(f"{rows:,} rows, {columns:,} features. Positive class: {table.target!r} = {label!r}.")
    if standardize:
        _note("Distances and penalties are in standard deviations of the clean training rows.")

    result = geo.ablate(
        table.features,
        table.labels,
        _names(losses),
        penalties=_names(penalties.lower()),
        folds=folds,
        outliers=outliers,
        outlier_distance=outlier_distance,
        progress=True,
        positive=label,
        standardize=standardize,
        seed=seed,
    )
    source: dict[str, Any] = {"target": table.target, "features": table.features.names}
    report = json.dumps({"rows": result.rows, "settings": result.settings | source}, indent=1)
    print(report if as_json else result)

    picture = io.BytesIO()
    geo.plots.ablation(result).savefig(picture, format="png", dpi=150)
    contents = writing.as_csv(result.flat_rows()).encode(), report.encode(), picture.getvalue()
    out.mkdir(parents=True, exist_ok=True)
    for path, content in zip(paths, contents, strict=True):
        writing.write_atomically(path, content)
    _note(f"Made {result.fit_count:,} fits. Wrote {', '.join(OUTPUTS)} to {str(out)!r}.")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _note(text: str) -> None:
    print(text, file=sys.stderr)
