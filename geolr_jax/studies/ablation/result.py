"""The result of `ablate`, and its JSON file."""

import json
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

from geolr_jax import documents
from geolr_jax.files import write_atomically
from geolr_jax.fitting.results import Fit, describe
from geolr_jax.inputs.tabular import Tabular
from geolr_jax.studies.ablation import printing
from geolr_jax.studies.ablation.conditions import Condition
from geolr_jax.studies.ablation.file_rules import rules

KIND, VERSION = "ablation", 1


@dataclass(frozen=True, repr=False)
class Ablation(Tabular):
    """What `ablate` found: plain Python values, but for `fits`. What does not apply is None.

    Attributes:
        rows: One for each loss, penalty and condition, with means over folds and seeds.
        trials: One for each of those, seed and fold.
        verdicts: For each condition, the `best` losses that cannot be told apart, and the `worse`.
        finding: The same, in a sentence.
        complete: False if it was interrupted. It then holds the rows that were finished.
        fits: The first fold's, by (loss, penalty, corruption, level), but for those with noise
            features. They are not saved.
    """

    finding: str
    complete: bool
    settings: dict[str, Any]
    versions: dict[str, str]
    fit_count: int
    verdicts: list[dict[str, Any]]
    rows: list[dict[str, Any]]
    trials: list[dict[str, Any]]
    fits: dict[tuple[str, str, str, float], Fit] = field(default_factory=dict, compare=False)

    @classmethod
    def _saved(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.compare]

    @property
    def conditions(self) -> list[Condition]:
        return [Condition.of(verdict) for verdict in self.verdicts]

    def to_dict(self) -> dict[str, Any]:
        """The rows, with the statuses as text."""
        columns = {name: [row[name] for row in self.rows] for name in self.rows[0]}
        return columns | {"statuses": list(map(describe, columns["statuses"]))}

    def to_json(self) -> str:
        saved = {name: getattr(self, name) for name in self._saved()}
        return json.dumps({"format": f"geolr_jax {KIND}", "version": VERSION} | saved, indent=1)

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically(Path(path), self.to_json().encode())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Ablation":
        saved = documents.read(path, KIND, VERSION, rules)
        return cls(**{name: saved[name] for name in cls._saved()})

    def details(self) -> str:
        """Every measure under every condition, as text."""
        return self._report(in_full=True)

    def __repr__(self) -> str:
        return self._report(in_full=len(self.verdicts) <= 2)

    def _report(self, in_full: bool) -> str:
        blocks = printing.tables(self.rows, self.settings, self.conditions, in_full)
        blocks.append("\n".join(printing.footer(self.rows, self.settings, by_condition=in_full)))
        if not self.complete:
            blocks.append("Interrupted: these are the rows that were finished.")
        blocks.append(printing.conclusion(self.finding, len(self.settings["losses"])))
        return "\n\n".join(blocks)
