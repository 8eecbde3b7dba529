"""Options that several commands share, each defined once."""

import csv
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from geolr_jax.inputs.limits import MOST

FILE = "CSV or TSV, Parquet (or a folder), LIBSVM or .npz, perhaps gzipped; - is standard input."
File = Annotated[Path, Argument(help=FILE)]
Model = Annotated[Path, Argument(help="A model that --out has saved.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
LOSSES = (
    "log, probit, hinge, squashed, distance and other built-in ones; or the published focal, gce, "
    "mae, sce, poly, smoothed, forward and modified_huber."
)
PARAMS = (
    "Repeat it for the loss's next one. For forward, a matrix such as '0.9,0.1;0.2,0.8', with a "
    "row for each true class."
)
SOFT = "The target holds each row's share of the positive class, from 0 to 1."
Loss = Annotated[str, Option(help=f"One of {LOSSES}")]
Param = Annotated[list[str] | None, Option(help=f"A parameter of the loss. {PARAMS}")]
L1 = Annotated[float, Option(help="The lasso's strength.")]
L2 = Annotated[float, Option(help="The ridge's strength.")]
Firth = Annotated[bool, Option("--firth", help="Firth's correction, for separated classes.")]
Groups = Annotated[
    str | None, Option(help="A column whose rows belong together, such as a patient's.")
]
Weights = Annotated[str | None, Option(help="A column of sample weights.")]
WeightsAre = Annotated[str, Option(help="sampling, or repeats if the weights count observations.")]
Offset = Annotated[str | None, Option(help="A column that is added to the score.")]


def _in(panel: str, help: str, *names: str, most: int | None = None) -> Any:
    return Option(*names, help=help, rich_help_panel=panel, show_default=False, max=most)


@dataclass
class Layout:
    separator: Annotated[
        str | None, _in("The file", "Between cells: a character, tab or space.")
    ] = None
    decimal: Annotated[str | None, _in("The file", "The decimal mark: . or ,")] = None
    header: Annotated[
        bool | None, _in("The file", "Whether a row names the columns.", "--header/--no-header")
    ] = None
    encoding: Annotated[str | None, _in("The file", "Such as cp1250 or shift_jis.")] = None
    na: Annotated[str, _in("The file", "More marks of a missing value, as -999,unknown.")] = ""
    verbatim: Annotated[
        str, _in("The file", "Columns in which every spelling is a level: a, A and NA.")
    ] = ""
    ignore_case: Annotated[str, _in("The file", "Columns in which a and A are one level.")] = ""

    @property
    def dialect(self) -> dict[str, Any]:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(
            self.separator or "", self.separator
        )
        lists = {name: names(getattr(self, name)) for name in ("na", "verbatim", "ignore_case")}
        return vars(self) | lists | {"separator": separator}


@dataclass
class Scored(Layout):
    """That of a file for a model to score."""

    zero_based: Annotated[
        bool | None, _in("The file", "A LIBSVM file's first index.", "--zero-based/--one-based")
    ] = None


@dataclass
class Selection:
    target: Annotated[str | None, _in("Columns", "The column that holds the classes.")] = None
    positive: Annotated[str | None, _in("Columns", "The positive label. Default: the later.")] = (
        None
    )
    soft: Annotated[bool, _in("Columns", SOFT, "--soft")] = False
    features: Annotated[str, _in("Columns", "Those to use, as a,b. Default: all that suit.")] = ""
    drop: Annotated[str, _in("Columns", "Those to leave out, as a,b.")] = ""
    categorical: Annotated[str, _in("Columns", "Those that are categories whatever they hold.")] = (
        ""
    )
    weights: Annotated[str | None, _in("Columns", "A column of sample weights.")] = None
    offset: Annotated[str | None, _in("Columns", "A column that is added to the score.")] = None
    impute: Annotated[
        bool, _in("Columns", "Fill in missing values, and keep their rows.", "--impute")
    ] = False
    stream: Annotated[
        bool | None,
        _in("Columns", "Keep them on disk. Default: if memory is short.", "--stream/--no-stream"),
    ] = None


@dataclass
class Fitting:
    standardize: Annotated[
        bool,
        Option(
            help="Penalties and distances are in standard deviations.", rich_help_panel="The model"
        ),
    ] = True
    intercept: Annotated[bool, Option(help="Fit an intercept.", rich_help_panel="The model")] = True
    class_weight: Annotated[str, _in("The model", "balanced, or weights by label, as yes=3.")] = ""
    degree: Annotated[
        int, _in("The model", "Add powers and products up to this degree.", most=MOST["degree"])
    ] = 1
    interactions: Annotated[str, _in("The model", "Products to add, as a*b,a*c; or all pairs.")] = (
        ""
    )
    penalty_factor: Annotated[
        str, _in("The model", "Multiplies a column's penalty, as a=0,b=2.")
    ] = ""
    bounds: Annotated[str, _in("The model", "On weights, as a=0:,b=-1:1.")] = ""
    unseen: Annotated[
        str, _in("The model", "A new level is an error (default), or the reference.")
    ] = "error"
    solver: Annotated[str, _in("The model", "auto (default), newton or newton-cg.")] = "auto"
    tol: Annotated[float | None, _in("The model", "The relative gap at which to stop.")] = None
    max_steps: Annotated[
        int | None, _in("The model", "The most steps of one fit.", most=MOST["max_steps"])
    ] = None
    seed: Annotated[int, _in("The model", "For folds and resamples. Default: 0.")] = 0
    device: Annotated[str | None, _in("The model", "cpu, gpu or gpu:1. Default: JAX's own.")] = None


@dataclass
class Deciding:
    threshold: Annotated[float | None, _in("The threshold", "Predict positive above this.")] = None
    cost_fp: Annotated[float | None, _in("The threshold", "The cost of a false positive.")] = None
    cost_fn: Annotated[float | None, _in("The threshold", "The cost of a false negative.")] = None
    precision: Annotated[float | None, _in("The threshold", "The least precision wanted.")] = None
    recall: Annotated[float | None, _in("The threshold", "The least recall wanted.")] = None
    calibrate: Annotated[
        bool, _in("The threshold", "Get probabilities from out-of-fold scores.", "--calibrate")
    ] = False

    @property
    def aims(self) -> dict[str, float]:
        """From which to choose a threshold."""
        names = "cost_fp", "cost_fn", "precision", "recall"
        return {name: aim for name in names if (aim := getattr(self, name)) is not None}

    @property
    def needs_folds(self) -> bool:
        return bool(self.aims) or self.calibrate


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each dataclass among its parameters spelt out, as Typer needs them."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        each.name: each.annotation for each in own if is_dataclass(each.annotation)
    }
    parameters = [each for each in own if each.name not in groups]
    parameters += [
        each for group in groups.values() for each in inspect.signature(group).parameters.values()
    ]

    @wraps(command, assigned=("__name__", "__doc__"))
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in group.__dataclass_fields__})
        command(**given)

    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def names(text: str) -> list[str]:
    """Split at commas. A name that holds one is written in double quotes."""
    cells = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    return [name.strip() for name in cells if name.strip()]


def number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option} needs a number, not {text[:80]!r}.") from None
