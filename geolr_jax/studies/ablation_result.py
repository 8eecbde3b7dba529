"""What an ablation found, and how it prints."""

from dataclasses import dataclass
from typing import Any

from geolr_jax.fitting.results import describe
from geolr_jax.solvers.status import Status

CONDITIONS = ("clean", "outliers")
TITLES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auc": "AUC"}


@dataclass(frozen=True, repr=False)
class Ablation:
    """One row per loss, penalty and training condition.

    A row has `loss`, `penalty` and `training`; `accuracy`, `balanced_accuracy`, `auc` and `angle`,
    each a mean over folds with its standard error under `<name>_se`; the median chosen `strength`
    and `width`; and the folds' `statuses`. What does not apply is None.
    """

    rows: list[dict[str, Any]]
    settings: dict[str, Any]
    fit_count: int

    def flat_rows(self) -> list[dict[str, Any]]:
        """The rows, with the statuses as text."""
        return [row | {"statuses": describe(row["statuses"])} for row in self.rows]

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.flat_rows())

    def __repr__(self) -> str:
        """A table that fits 80 columns, for each training condition."""
        blocks, notes = [], []
        for condition in CONDITIONS:
            if rows := [row for row in self.rows if row["training"] == condition]:
                blocks.append(f"{self._heading(condition)}\n{_table(rows, condition != 'clean')}")
        for row in self.flat_rows():
            if row["statuses"] != f"{self.settings['folds']} {Status.CONVERGED}":
                notes.append(
                    f"  {row['loss']}, {row['penalty']}, {row['training']}: {row['statuses']}"
                )
        footer = f"Held-out mean ± standard error over {self.settings['folds']} folds."
        if notes:
            footer += "\n".join([" Folds that did not all converge:", *notes])
        return "\n\n".join([*blocks, footer])

    def _heading(self, condition: str) -> str:
        if condition == "clean":
            return "Trained on clean rows"
        return f"Trained with {100 * self.settings['outliers']:g}% outliers added"


def _table(rows: list[dict[str, Any]], with_angle: bool) -> str:
    lines = [["loss", "penalty", "accuracy", "balanced acc.", "AUC", *["turned by"] * with_angle]]
    for row in rows:
        scores = [_estimate(row, name, "{:.3f}") for name in TITLES]
        angle = [_estimate(row, "angle", "{:.0f}°")] * with_angle
        lines.append([row["loss"], row["penalty"], *scores, *angle])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _estimate(row: dict[str, Any], name: str, style: str) -> str:
    parts = [style.format(value) for value in (row[name], row[f"{name}_se"]) if value is not None]
    return " ± ".join(parts) or "–"
