"""Runs an ablation's stages, and keeps what each finds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting import multiclass
from geolr_jax.fitting.progress import Advance
from geolr_jax.fitting.results import Fit
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.tabular import printable
from geolr_jax.losses import Loss
from geolr_jax.studies.ablation import comparisons
from geolr_jax.studies.ablation.comparisons import Overlap, Trials, number
from geolr_jax.studies.ablation.conditions import CLEAN, Condition, described
from geolr_jax.studies.ablation.corruption import noise_count
from geolr_jax.studies.ablation.draws import Draw
from geolr_jax.studies.ablation.nested import nest, sharing
from geolr_jax.studies.ablation.result import Ablation
from geolr_jax.studies.ablation.tuning import Outcome, Setting, Tuner
from geolr_jax.trees import take


class Cell(NamedTuple):
    template: Batch
    kinds: list[str]  # These are the kinds of penalty to try.

    @property
    def loss(self) -> Loss:
        return take(self.template.loss, 0)


@dataclass
class Lab:
    data: Dataset
    cells: dict[str, Cell]
    conditions: list[Condition]
    draws: list[Draw]
    settings: dict[str, Any]
    versions: dict[str, str]
    fit_count: int = 0
    finished: dict[tuple[str, str, Condition], Trials] = field(default_factory=dict)
    fits: dict[tuple[str, str, str, float], Fit] = field(default_factory=dict)
    _clean_normals: dict[tuple[str, str, int], np.ndarray] = field(default_factory=dict)

    @property
    def stage_count(self) -> int:
        kinds = sum(len(cell.kinds) for cell in self.cells.values())
        return kinds * len(sharing(self.conditions, self.draws[0])) * len(self.draws)

    def run(self, advance: Advance) -> Iterator[None]:
        """Yields whenever rows are finished. The baseline goes first, as the others need it."""
        most_noise = max(self.settings["corruptions"].get("noise", [0]))
        noise_count(self.data, most_noise)  # Refuses too much noise before anything is fitted.
        begun = 0
        names = sorted(self.cells, key=lambda name: name != self.settings["baseline"])
        for name, conditions in product(names, sharing(self.conditions, self.draws[0])):
            template, kinds = self.cells[name]
            partial: dict[Any, Trials] = defaultdict(list)
            for draw in self.draws:
                damage = conditions, self.settings["outlier_distance"], most_noise
                nested = [(folds, nest(rows, draw, *damage)) for folds, rows in draw.refits]
                tuner = Tuner(template, nested, draw.scales)
                outcomes = tuner.trials(kinds)
                for kind in kinds:
                    advance(begun, self._stage_name(name, kind, conditions, draw))
                    begun = 1
                    setting, outcome = next(outcomes)
                    for index, condition in enumerate(conditions):
                        key = name, kind, condition
                        partial[key] += self._trials(
                            key, draw, take(setting, index), outcome, index
                        )
                    self.fit_count, tuner.fit_count = self.fit_count + tuner.fit_count, 0
                    if draw is self.draws[-1]:
                        self.finished |= {key: t for key, t in partial.items() if key[1] == kind}
                        yield
        advance(1)

    def _stage_name(self, name: str, kind: str, conditions: list[Condition], draw: Draw) -> str:
        parts = [printable(name), f"{'no' if kind == 'none' else kind} penalty"]
        parts += [described(conditions)] * (CLEAN not in conditions)
        return ", ".join(parts + [f"seed {draw.seed}"] * (len(self.draws) > 1))

    def _trials(
        self,
        key: tuple[str, str, Condition],
        draw: Draw,
        setting: Setting,
        outcome: Outcome,
        index: int,
    ) -> Trials:
        (name, kind, condition), fits, seed = key, outcome.fits[index], draw.seed
        if condition.corruption != "noise":
            # Drop the lazy diagnostics, which would keep the data in memory.
            first = replace(fits[0], loss=self.cells[name].loss, _separation=None, _collinear=None)
            first = replace(first, encoding=draw.refits.encodings[0])
            self.fits.setdefault((name, kind, *condition), first)
        normals = fits.coef.reshape(len(fits), self.data.planes, -1) * fits.scale[:, None]
        clean = self._clean_normals.setdefault((name, kind, seed), normals)
        clean = np.pad(clean, ((0, 0), (0, 0), (0, normals.shape[-1] - clean.shape[-1])))
        undefined = np.full(len(fits), np.nan)
        angle = undefined if condition == CLEAN else multiclass.turn(clean, normals, fits.loss)
        numbers = take(outcome.scores, index) | {
            "angle": angle,
            "norm": np.linalg.norm(normals, axis=(1, 2)),
            "nonzeros": fits.nonzeros,
            "strength": setting.get(kind, undefined),
            "width": setting.get("width", undefined),
            "seconds": outcome.seconds[index],
        }
        labels = {"loss": name, "penalty": kind} | condition._asdict() | {"seed": seed}
        return [
            labels
            | {"fold": fold, "status": str(fits.status[fold])}
            | {measure: number(values[fold]) for measure, values in numbers.items()}
            for fold in range(len(fits))
        ]

    def result(self) -> Ablation:
        folds = [fold for draw in self.draws for fold in draw.folds]
        overlap = Overlap.of(
            folds, sum(np.sum(draw.inner >= 0) for draw in self.draws) / len(folds)
        )
        keys = [
            (n, k, c) for n, cell in self.cells.items() for k in cell.kinds for c in self.conditions
        ]
        done = {key: self.finished[key] for key in keys if key in self.finished}
        baseline, metric = self.settings["baseline"], self.settings["metric"]
        rows = [
            comparisons.summary(trials, done.get((baseline, kind, condition)), overlap)
            for (_, kind, condition), trials in done.items()
        ]
        verdicts = [
            condition._asdict() | comparisons.verdict(cells, metric, overlap)
            for condition in self.conditions
            if (cells := [trials for key, trials in done.items() if key[2] == condition])
        ]
        return Ablation(
            comparisons.finding(verdicts, metric),
            len(done) == len(keys),
            self.settings,
            self.versions,
            self.fit_count,
            verdicts,
            rows,
            [trial for trials in done.values() for trial in trials],
            {(n, k, *c): fit for n, k, c in done if (fit := self.fits.get((n, k, *c)))},
        )
