"""Starts for a smooth loss that is not convex.

Multistart on all rows of every member is dear. So a large job first runs it once for each penalty,
as a pilot on a subsample. If the pilot finds only one good optimum, the members whose rows are
like the pilot's start there. All others run their own multistart.
"""

import numpy as np

from geolr_jax.drivers import subsamples
from geolr_jax.drivers.member_chunks import in_member_chunks
from geolr_jax.drivers.scaled_batch import ScaledBatch
from geolr_jax.operators.out_of_core import hosts_of
from geolr_jax.problems.derivatives import at_margins
from geolr_jax.solvers import multistart
from geolr_jax.solvers.multistart import Runs
from geolr_jax.solvers.state import Limits

MOST_PAIRS, PAIR_FLOPS = 6, 2**22  # Of random starts. Larger problems get fewer, down to one pair.
MOST_PASSES = 40
OWN_TOL, PILOT_TOL = 1e-7, 1e-4  # The gaps at which starts are ranked.
LEAST_FLOPS = 2**24  # Of one Hessian for each member. A smaller job needs no pilot.
ROWS, FEWEST_ROWS = 20, 500  # Of each class in a pilot: for each coordinate, and in all.
SAME = 0.2  # Optima this close, as a share of their length, differ only by the subsample's noise.
WORSE = 0.2  # Of the loss at margin 0. A higher optimum is not the best for any member.
UNLIKE = 2.0  # A χ² divergence from the pilot's weights. A resample has 1, and a fold at most 1.


def own_best(scaled: ScaledBatch, members: np.ndarray, max_steps: int) -> Runs:
    """Where each member's best start has got to on its own rows."""
    pairs, limits = _pairs(scaled.n, scaled.size), Limits(OWN_TOL, _passes(max_steps))

    def run(chunk: np.ndarray) -> Runs:
        return multistart.explore(scaled.oracle(chunk), pairs, limits).best

    return in_member_chunks(scaled, run, members, 4 * scaled.size**2, starts=2 + 2 * pairs)


def from_pilots(scaled: ScaledBatch, members: np.ndarray, max_steps: int) -> np.ndarray:
    """For each member, the θ of its pilot's only optimum, or else NaN."""
    batch, size = scaled.batch.take(members), scaled.size
    thetas = np.full((members.size, size), np.nan)
    if any(batch.data.varying) or scaled.n * size**2 * members.size < LEAST_FLOPS:
        return thetas
    settings = [part.reshape(members.size, -1) for part in (*batch.penalty, *batch.loss.params)]
    _, first, pilot = np.unique(np.hstack(settings), return_index=True, return_inverse=True, axis=0)
    samples, sample = np.unique(batch.sample, return_inverse=True)
    rows = max(ROWS * size, FEWEST_ROWS) * min(4, samples.size**0.5)
    if scaled.n < 2 * ROWS * size or scaled.n * members.size < 4 * rows * first.size:
        return thetas

    pooled = subsamples.pooled(batch.data, samples)
    data = subsamples.stratified(pooled, rows if 2 * rows < scaled.n else np.inf)
    pairs, limits = _pairs(data.weight.size, size), Limits(PILOT_TOL, _passes(max_steps))

    def run(leaders: np.ndarray) -> np.ndarray:
        oracle = subsamples.on_rows(scaled.oracle(leaders), data, scaled)
        runs = multistart.explore(oracle, pairs, limits, oracle.fit_float32 and not scaled.sparse)
        best, at_zero = runs.best, at_margins(oracle.loss, np.zeros((leaders.size, 1)))[0][:, 0]
        highest = best.value + WORSE * np.maximum(abs(at_zero), abs(best.value))
        good = runs.value < highest[:, None]
        alone = np.sum(good & ~runs.follow_another(SAME), axis=1) == 1
        return np.where((alone & (best.passes < limits.max_steps))[:, None], best.theta, np.nan)

    found = in_member_chunks(scaled, run, members[first], 4 * size**2, starts=2 + 2 * pairs)
    # Processes with other numbers of cores round differently, but must take the same steps.
    found = hosts_of(batch.data.features.values).gathered(found)[0]
    thetas = scaled.coordinates(members, scaled.plane(members[first][pilot], found[pilot]))
    divergences = [
        np.nansum(subsamples.shares(batch.data, some) ** 2 / pooled.weight, axis=1) - 1
        for some in np.array_split(samples, -(-samples.size // subsamples.MOST_POOLED))
    ]
    return np.where(np.concatenate(divergences)[sample, None] < UNLIKE, thetas, np.nan)


def _pairs(rows: int, size: int) -> int:
    return int(np.clip(PAIR_FLOPS // (rows * size**2), 1, MOST_PAIRS))


def _passes(max_steps: int) -> int:
    return min(MOST_PASSES, max_steps // 2)
