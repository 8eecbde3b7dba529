"""Grids of strengths, given or automatic. An automatic one is sized from each sample's own rows."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import jax
import numpy as np

from geolr_jax.drivers.engine import Engine
from geolr_jax.drivers.working_sets import violations
from geolr_jax.fitting import multiclass
from geolr_jax.fitting.chunks import Sampler, chunks
from geolr_jax.fitting.solving import solve_batch
from geolr_jax.inputs.batch import Batch, finite
from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.options import Options, require_count
from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.operators.out_of_core import hosts_of, parts
from geolr_jax.penalties import Penalty
from geolr_jax.problems.rowwise import elementwise
from geolr_jax.studies.scales import Scales
from geolr_jax.trees import take

SIZE = 50
TALL = 10  # Data with at least this many rows per column count as tall.
FLAT = 0.02  # The scores' standard deviation at the start of an L2 grid.
# An L1 grid starts this far above the strength that zeroes every weight, to allow for rounding.
CLEARANCE = 1e-7
PROBES, ROUNDS = 9, 3  # These let the search find that strength to about 2%.


@dataclass(frozen=True)
class Grid:
    settings: Batch  # This has one member per setting, on all rows. Automatic strengths are 1.
    automatic: tuple[str, ...]
    depth: float | None
    runs: int = 1  # Of automatic strengths: one for each value of the loss's parameters.

    @classmethod
    def of(cls, data: Dataset, loss: Loss, options: Options, size: Any, depth: Any) -> "Grid":
        automatic = tuple(name for name in Penalty._fields if _is_auto(getattr(options, name)))
        if not automatic and (size, depth) != (None, None):
            raise ValueError("grid_size and grid_depth need l1='auto' or l2='auto'.")
        if not (depth is None or (isinstance(depth, Real) and 0 < float(depth) < 1)):
            raise ValueError(f"grid_depth must be between 0 and 1, not {quoted(depth)}.")
        sizes, is_paired = {}, any(np.size(strength) > 1 for strength in (options.l1, options.l2))
        if size is not None:
            require_count("grid_size", size, 1)
            sizes = {"grid_size": size} if is_paired else {}
        ones: Any = dict.fromkeys(automatic, 1.0)
        first = data.of_samples(0) if len(data.weight) > 1 else data  # Samples are not paired.
        settings = Batch.over(first, loss, replace(options, **ones), stacked=True, **sizes)
        settings = replace(settings, data=data)
        runs = 1
        if automatic and not is_paired:
            runs = len(settings)
            settings = settings.take(np.arange(len(settings)).repeat(size or SIZE))
        return cls(settings, automatic, None if depth is None else float(depth), runs)

    def __len__(self) -> int:
        return len(self.settings)

    def on(self, samples: int = 1, sampler: Sampler = Dataset.of_samples) -> Batch:
        """Return a batch of every setting on every sample, ordered by sample."""
        batch = self.settings.repeated_on(np.arange(samples))
        if not self.automatic:
            return batch
        firsts = batch.take(np.arange(0, len(batch), len(self) // self.runs))
        firsts = replace(firsts, start=None, options=_by_default_solver(firsts.options))
        found = [self._strengths(chunk) for chunk in chunks(firsts, sampler)]
        strengths = jax.tree.map(lambda *grids: np.concatenate(grids).ravel(), *found)
        return replace(batch, penalty=batch.penalty._replace(**strengths))

    def _strengths(self, firsts: Batch) -> dict[str, np.ndarray]:
        """Return each automatic grid of strengths, with a line for each member."""
        scales, ends = Scales.of(firsts), {}
        slope = elementwise(MarginLoss.slope, np.zeros(1), take(firsts.margin_loss, 0))[0]
        steepness = 2 * abs(slope) if 0 < abs(slope) < np.inf else 1.0
        # With few rows a weak penalty lets the classes separate, so the grid stops sooner.
        rows_per_column = np.count_nonzero(self.settings.data.weight[0]) / scales.mean.shape[1]
        tall = rows_per_column >= TALL
        if "l2" in self.automatic:
            top, (narrowest, widest) = steepness * _flattening_l2(firsts, scales), scales.l2_range
            variance = narrowest if tall else np.sqrt(narrowest * widest)
            ends["l2"] = top, np.minimum(1e-3 * top, 1e-4 * steepness * variance)
            firsts = replace(firsts, penalty=firsts.penalty._replace(l2=top))
        if "l1" in self.automatic:
            narrowest, widest = scales.l1_range
            top = _emptying_l1(firsts, 8 * steepness * widest + 2 * _own_pull(firsts, scales))
            depth = 1e-3 * narrowest / widest if tall else 1e-3 if rows_per_column > 1 else 1e-2
            ends["l1"] = top, top * depth
        length = len(self) // self.runs
        return {
            name: np.geomspace(top, top * self.depth if self.depth else end, length, axis=1)
            for name, (top, end) in ends.items()
        }


def _is_auto(strength: Any) -> bool:
    return isinstance(strength, str) and strength == "auto"


def _by_default_solver(options: Options) -> Options:
    """Use the default solver, so that a grid does not depend on how far an optimiser gets."""
    return replace(options, solver="auto", tol=Options.tol, max_steps=Options.max_steps)


def _flattening_l2(batch: Batch, scales: Scales) -> np.ndarray:
    """Return the L2 strength at which the scores have the standard deviation `FLAT`.

    Under so strong a penalty, w is proportional to the negative gradient at 0.
    """
    X, normals = batch.data.features.values, scales.per_l2(scales.pull)
    centers = batch.options.fit_intercept * np.vecdot(normals, scales.mean[:, None])
    squares = np.zeros(centers.shape)
    for rows, cells in parts(X):
        for member, sample in enumerate(batch.sample):
            weight = batch.data.weight[sample, rows]
            with np.errstate(all="ignore"):  # A row of weight 0 may overflow.
                scores = (cells @ normals[member].T)[weight > 0] - centers[member]
            squares[member] += weight[weight > 0] @ scores**2
    totals = batch.data.weight.sum(axis=1, dtype=float)[batch.sample]
    spreads = np.sqrt(hosts_of(X).total(squares).max(axis=1) / totals)
    return np.where(spreads > 0, spreads / FLAT, scales.l2_range[1])


def _own_pull(batch: Batch, scales: Scales) -> Any:
    """Return the L1 strength that balances the slope of the user's penalty at weights of 0."""
    if batch.function is None:
        return 0
    zero = np.zeros((1, batch.data.planes * (scales.mean.shape[1] + 1)))
    with batch.placement.opened():
        slope = batch.function.value_and_gradient(zero + 1, zero)[1]
    pulls = abs(slope).reshape(batch.data.planes, -1)[:, :-1] + 0 * scales.unit
    return scales.per_l1(pulls).max(axis=(1, 2))


def _emptying_l1(batch: Batch, ample: np.ndarray) -> np.ndarray:
    """Return the weakest L1 strength that leaves the fewest weights. `ample` is an upper bound."""
    loss, (_, lower, upper) = batch.loss, batch.restrictions
    if loss.unit_normal or not (loss.convex and loss.smooth) or np.any((lower > 0) | (upper < 0)):
        return _searched_l1(batch, ample)
    # No weight leaves 0 until the slope along it outweighs L1.
    batch = replace(batch, penalty=batch.penalty._replace(l1=ample)).class_weighted()
    share = np.max([_strongest_urge(part) for part in multiclass.problems_in(batch)], axis=0)
    return ample * np.where(share > 1e-12, share * (1 + CLEARANCE), 1e-4)


def _strongest_urge(batch: Batch) -> np.ndarray:
    plane = finite(solve_batch(batch).plane)
    with batch.placement.opened():
        engine, members = Engine(batch), np.arange(len(batch))
        state = engine.starting(members, plane)
        found = violations(engine, members, state)
    return np.where(np.isfinite(found), found, 0).max(axis=1)


def _searched_l1(batch: Batch, ample: np.ndarray) -> np.ndarray:
    """Search for that strength by fitting.

    The gradient does not give it for a loss with a kink, a unit normal or local optima.
    """
    high, low, members = ample, 1e-5 * ample, np.arange(len(batch))
    probes = batch.take(members.repeat(PROBES))
    for _ in range(ROUNDS):
        ladder = np.geomspace(high, low, PROBES, axis=1)
        trials = replace(probes, penalty=probes.penalty._replace(l1=ladder.ravel()))
        counts = solve_batch(trials).nonzeros.reshape(-1, PROBES)
        last = np.cumprod(counts <= counts[:, :1], axis=1).sum(axis=1) - 1
        high, low = ladder[members, last], ladder[members, np.minimum(last + 1, PROBES - 1)]
    return high
