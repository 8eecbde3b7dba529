"""Optimisers × learning rates × seeds. Each optimiser's runs are one batch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optax

from geolr_jax.fitting.optax_runs import Regime, starts_at_random
from geolr_jax.fitting.progress import progress_bar
from geolr_jax.fitting.results import Fit, Fits, count_statuses, describe
from geolr_jax.fitting.training import prepared, run_batch
from geolr_jax.fitting.trajectories import Curves
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import as_nonnegative, distinct_names
from geolr_jax.inputs.options import Options, as_seeds
from geolr_jax.inputs.tabular import Tabular, text_table
from geolr_jax.losses import Loss

RATES = tuple(np.geomspace(1e-3, 1, 7))
TRACKED = 2**24  # This caps the coefficients × epochs × runs that are in memory at once.
FEWEST = 8


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Tabular):
    """The runs of `sweep`.

    `fits`, `gap` and `curves` have the axes (optimizers, learning_rates, seeds).
    """

    optimizers: tuple[str, ...]
    learning_rates: np.ndarray
    seeds: np.ndarray
    fits: Fits  # The best plane of each run.
    gap: np.ndarray  # As for a `Run`.
    curves: Curves

    @property
    def score(self) -> np.ndarray:
        """Each run's lowest validation loss, or else its lowest objective."""
        held_out = self.curves.validation_loss
        return self.fits.objective if held_out is None else np.fmin.reduce(held_out, axis=-1)

    def steps_to(self, gap: float = 1e-4) -> np.ndarray:
        """The first step within this share of the optimal objective, or infinity."""
        optimum = (self.fits.objective - self.gap)[..., None]
        near = self.curves.objective - optimum <= gap * abs(optimum)
        return np.where(near.any(axis=-1), self.curves.step[near.argmax(axis=-1)], np.inf)

    @property
    def best_index(self) -> tuple[int, int]:
        """The optimiser and rate with the lowest mean score. Of equals, the quickest."""
        return divmod(self._best_among(np.s_[:]), self.learning_rates.size)

    @property
    def best_rates(self) -> np.ndarray:
        """For each optimiser, the index of its own best rate."""
        return np.array([self._best_among(index) for index in range(len(self.optimizers))])

    def _best_among(self, optimizers: Any) -> int:
        score, steps = (v[optimizers].mean(axis=-1).ravel() for v in (self.score, self.steps_to()))
        least = np.fmin.reduce(score)
        tied = score <= least + self.fits.recipe.tol * abs(least)
        return int(np.lexsort((score, steps, ~tied))[0])

    @property
    def best(self) -> Fit:
        """Of that optimiser and rate, the run of the best seed."""
        return self.fits[(*self.best_index, np.argmin(self.score[self.best_index]))]

    def to_dict(self, curves: bool = False) -> dict[str, Any]:
        """A row for each run, or with `curves` for each epoch of each."""
        axes = {"optimizer": self.optimizers, "learning_rate": self.learning_rates}
        axes["seed"] = self.seeds
        rows_per_run = len(self.curves) if curves else 1
        places = np.indices(self.gap.shape).reshape(3, -1).repeat(rows_per_run, axis=1)
        columns = {name: np.array(axes[name])[at] for name, at in zip(axes, places, strict=True)}
        if curves:
            return columns | self.curves.to_dict()
        ends = {"objective": self.fits.objective, "gap": self.gap, "steps": self.fits.steps}
        if self.curves.validation_loss is not None:
            ends["validation_loss"] = self.score
        ends |= {"steps_to_1e-4": self.steps_to(), "status": self.fits.status}
        return columns | {name: values.ravel() for name, values in ends.items()}

    def __repr__(self) -> str:
        (optimizer, rate), (_, rates, seeds) = self.best_index, self.gap.shape
        columns = {name: values.reshape(-1, seeds) for name, values in self.to_dict().items()}
        statuses = [describe(count_statuses(runs)) for runs in columns.pop("status")]
        del columns["seed"], columns["steps"]
        means = {n: c[:, 0] if n == "optimizer" else c.mean(axis=1) for n, c in columns.items()}
        return (
            f"Sweep({self.gap.size} runs, best: {self.optimizers[optimizer]} at "
            f"{self.learning_rates[rate]:.3g}{f', means of {seeds} seeds' * (seeds > 1)})\n"
            + text_table(means | {"status": statuses}, 30, [optimizer * rates + rate])
        )


def sweep(
    X: Any,
    y: Any,
    loss: str | Loss = "log",
    *,
    optimizer: Any = optax.adam,
    learning_rate: Any = RATES,
    seeds: int | Iterable[int] = 1,
    batch_size: int | None = None,
    validation: float | tuple[Any, ...] | None = None,
    patience: int = 20,
    scale_columns: bool = True,
    progress: bool | None = None,
    **options: Any,
) -> Sweep:
    """A run of `train` for each optimiser, learning rate and seed. Takes the options of `train`.

    Args:
        optimizer: A function from a learning rate to an optax optimiser, such as `optax.adam`; or
            a list of them, or a dict of them by name.
        seeds: The seeds, or a count of them from `seed` on. All runs hold out the same rows.
        progress: Show progress on standard error. By default, a long call does on a terminal.
    """
    makers = _as_makers(optimizer)
    rates = np.atleast_1d(as_nonnegative(learning_rate, "learning_rate", 1)).astype(float)
    settings = Options.of("sweep", options, refused=("solver",))
    for maker in makers.values():
        settings = replace(settings, solver=maker(rates[0]))
    seeds = as_seeds(seeds, settings.seed)
    batch, regime = prepared(Batch.of(X, y, loss, settings), batch_size, validation, patience)

    # Where nothing is random, one seed's runs serve all.
    drawn = seeds if regime.batch_size or starts_at_random(batch) else seeds[:1]
    runs = np.indices((rates.size, drawn.size)).reshape(2, -1)
    regime = regime._replace(scale_columns=scale_columns)
    parts = []
    with progress_bar(len(makers) * runs.shape[1], "runs", progress) as advance:
        for maker in makers.values():
            for rate, seed in np.array_split(runs, _chunk_count(batch, regime, runs.shape[1]), 1):
                own = regime._replace(optimizer=maker, rates=rates[rate], seeds=drawn[seed])
                chunk = batch.repeated_on(np.zeros(rate.size, int))
                fits, trajectory, gap = run_batch(chunk, own._replace(advance=advance))
                parts.append((fits, Curves.joined([trajectory], np.concatenate), gap))

    all_fits, curves, gaps = zip(*parts, strict=True)
    places = np.arange(len(makers) * runs.shape[1]).reshape(len(makers), rates.size, drawn.size)
    places = np.broadcast_to(places, (*places.shape[:2], seeds.size))
    return Sweep(
        tuple(makers),
        rates,
        seeds,
        Fits.concatenate(all_fits)[places],
        np.concatenate(gaps)[places],
        Curves.joined(curves, np.concatenate).of_run(places),
    )


def _as_makers(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        # A built optimiser is a tuple too, but one with `update`.
        several = isinstance(given, list | tuple) and not hasattr(given, "update")
        makers = list(given) if several else [given]
        names = (getattr(getattr(m, "func", m), "__name__", "optimizer") for m in makers)
        given = dict(zip(distinct_names(name.strip("<>") for name in names), makers, strict=True))
    if not (given and all(map(callable, given.values()))):
        raise TypeError(
            "optimizer must be a function of the learning rate: optax.adam, not optax.adam(0.05). "
            "For other settings, pass functools.partial(optax.sgd, momentum=0.9)."
        )
    return {str(name): maker for name, maker in given.items()}


def _chunk_count(batch: Batch, regime: Regime, runs: int) -> int:
    n = batch.data.labels.size
    epochs = batch.options.max_steps / -(-n // (regime.batch_size or n)) + 1
    return -(-runs // max(FEWEST, int(TRACKED / epochs / np.prod(batch.data.coef_shape))))
