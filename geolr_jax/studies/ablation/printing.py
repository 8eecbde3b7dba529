"""An ablation as tables of text that fit 80 columns."""

from collections import Counter, defaultdict
from math import comb
from textwrap import fill
from typing import Any

from geolr_jax.fitting.results import describe
from geolr_jax.inference.metrics import METRICS
from geolr_jax.inputs.tabular import printable, text_table
from geolr_jax.solvers.status import Status
from geolr_jax.studies.ablation.conditions import CLEAN, KINDS, Condition

type Rows = list[dict[str, Any]]
type Columns = dict[str, list[str]]


def tables(
    rows: Rows, settings: dict[str, Any], conditions: list[Condition], in_full: bool
) -> list[str]:
    """Tabulate every measure under each condition, or else the main metric by corruption level."""
    blocks = []
    if in_full:
        for condition in conditions:
            own = _under(rows, condition)
            blocks.append(f"Trained {condition}\n{text_table(_scores(own), most=None)}")
            blocks.append(text_table(_others(own, settings), most=None))
    else:
        metric = settings["metric"]
        for name in dict.fromkeys(each.corruption for each in conditions[1:]):
            heading = f"{METRICS[metric].title}, by the share of {KINDS[name].title}"
            blocks.append(f"Held-out {heading}\n{_by_level(rows, name, metric)}")
    return blocks


def conclusion(finding: str, losses: int) -> str:
    if losses > 2 and "cannot tell" in finding:
        finding += (
            f" That allows for all {comb(losses, 2)} pairs; fewer losses are told apart sooner."
        )
    return fill(printable(finding), 80)


def columns(rows: Rows, settings: dict[str, Any], condition: Condition) -> Columns:
    """Format every measure under one condition as text."""
    own = _under(rows, condition)
    return _scores(own) | _others(own, settings)


def footer(rows: Rows, settings: dict[str, Any], by_condition: bool) -> list[str]:
    folds, seeds = settings["folds"], len(settings["seeds"])
    lines = [f"Mean ± standard error over {folds} folds{f' × {seeds} seeds' * (seeds > 1)}."]
    if unconverged := _unconverged(rows, by_condition):
        lines += ["Folds that did not all converge:", *unconverged]
    return lines


def _under(rows: Rows, condition: Condition) -> Rows:
    return [row for row in rows if Condition.of(row) == condition]


def _labels(rows: Rows) -> Columns:
    return {name: [row[name] for row in rows] for name in ("loss", "penalty")}


def _scores(rows: Rows) -> Columns:
    titles = {"accuracy": "accuracy", "balanced acc.": "balanced_accuracy", "AUC": "auc"}
    columns = {title: [_estimate(row, name) for row in rows] for title, name in titles.items()}
    if Condition.of(rows[0]) != CLEAN:
        columns["turned by"] = [_estimate(row, "angle", "{:.0f}°") for row in rows]
    return _labels(rows) | columns


def _others(rows: Rows, settings: dict[str, Any]) -> Columns:
    key = f"{settings['metric']}_diff"
    differences = [
        _shown(row[key], "{:+.3f}") + _shown(_margin(row, key), " ± {:.3f}", "") for row in rows
    ]
    columns = {f"vs {settings['baseline']}, 95%": differences}
    for title, name, style in (
        ("log-loss", "log_loss", "{:.3f}"),
        ("Brier", "brier", "{:.3f}"),
        ("‖w‖", "norm", "{:.3g}"),
        ("non-zeros", "nonzeros", "{:.0f}"),
        ("seconds", "seconds", "{:.2g}"),
    ):
        columns[title] = [_shown(row[name], style) for row in rows]
    return _labels(rows) | columns


def _margin(row: dict[str, Any], key: str) -> float | None:
    return None if row[f"{key}_high"] is None else row[f"{key}_high"] - row[key]


def _by_level(rows: Rows, corruption: str, metric: str) -> str:
    cells = {(row["loss"], row["penalty"]): row for row in rows}
    columns: dict[str, Any] = {}
    for row in rows:
        if row["corruption"] in (CLEAN.corruption, corruption):
            column = columns.setdefault(Condition.of(row).percent, dict.fromkeys(cells))
            column[row["loss"], row["penalty"]] = _estimate(row, metric)
    shown = {title: list(column.values()) for title, column in columns.items()}
    return text_table(_labels(list(cells.values())) | shown, most=None)


def _unconverged(rows: Rows, by_condition: bool) -> list[str]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        where = f", {Condition.of(row)}" * by_condition
        totals[printable(f"{row['loss']}, {row['penalty']}{where}")].update(row["statuses"])
    return [
        f"  {cell}: {describe(n)}" for cell, n in totals.items() if set(n) != {Status.CONVERGED}
    ]


def _shown(value: float | None, style: str, otherwise: str = "–") -> str:
    return otherwise if value is None else style.format(value)


def _estimate(row: dict[str, Any], name: str, style: str = "{:.3f}") -> str:
    return _shown(row[name], style) + _shown(row[f"{name}_se"], f" ± {style}", "")
