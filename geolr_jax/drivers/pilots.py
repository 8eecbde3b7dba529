"""Starts for a smooth loss that is not convex.

Multistart on all rows of every member is dear, so a large job first runs it as a pilot, once for
each penalty. If the pilot finds only one good optimum, its members start there. All others run
their own multistart.

A large sample's pilot is a subsample of its own rows, so a fold gets the start that its training
rows would get alone. Resamples share one pilot on their pooled rows.
"""

from typing import Any

import numpy as np

from geolr_jax.drivers import subsamples
from geolr_jax.drivers.member_chunks import in_member_chunks
from geolr_jax.drivers.preconditioning import SharedCurvature
from geolr_jax.drivers.scaled_batch import ScaledBatch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators.out_of_core import hosts_of
from geolr_jax.problems.derivatives import Derivatives, on_grid
from geolr_jax.solvers import multistart, starts
from geolr_jax.solvers.multistart import Runs
from geolr_jax.solvers.state import Limits
from geolr_jax.trees import joined, take

MOST_PAIRS, PAIR_FLOPS = 6, 2**22  # Of random starts. Larger problems get fewer, down to one pair.
MOST_PASSES = 40
OWN_TOL = 1e-7  # The gap at which starts are ranked.
LEAST_FLOPS = 2**24  # Of one Hessian for each member. A smaller job needs no pilot.
ROWS, FEWEST_ROWS = 20, 500  # Of each class in a subsample: for each coordinate, and in all.
POOLED_ROWS = 100  # For each coordinate. With fewer, resamples have optima of their own.
# Optima this close, as a share of their length, count as one: in a subsample, and in pooled rows.
SAME_IN_SUBSAMPLE, SAME_IN_POOL = 0.2, 0.01
WORSE = 0.2  # Of the loss at margin 0. A higher optimum is not the best for any member.
# For L-BFGS: the rows of a subsample, for each coordinate and in all.
GRADIENT_ROWS, FEWEST_GRADIENT_ROWS = 4, 2000
ROUGH_TOL = 1e-3  # The gap at which starts stop on a subsample.
RAREST = 0.25  # Of a mean class. A subsample cannot tell whether a rarer one is worth keeping.
SUBSAMPLE_PASSES, FULL_PASSES = 15, 100  # The most on a subsample, and on all rows.
UNLIKE = 2.0  # A χ² divergence from the pooled weights. A resample has 1.


def own_best(scaled: ScaledBatch, members: np.ndarray, max_steps: int) -> Runs:
    """Where each member's best start has got to on its own rows."""
    limits, pairs = Limits(OWN_TOL, _passes(max_steps)), _pairs(_used_rows(scaled, members), scaled)

    def with_pairs(count: int) -> Runs:
        def run(chunk: np.ndarray) -> Runs:
            return multistart.explore(scaled.oracle(chunk), count, limits).best

        group = members[pairs == count]
        return in_member_chunks(scaled, run, group, 4 * scaled.size**2, multistart.count(count))

    runs = joined([with_pairs(count) for count in np.unique(pairs)])
    return take(runs, pairs.argsort(stable=True).argsort())


def by_gradients(
    scaled: ScaledBatch, members: np.ndarray, shared: SharedCurvature, max_steps: int
) -> np.ndarray:
    """Where Hessians are too dear: for each member, the best end of L-BFGS from several starts.

    If every class has many rows, the starts descend on a subsample, and all rows rank their ends.
    """
    data, some = scaled.batch.data, None
    count = max(GRADIENT_ROWS * scaled.size, FEWEST_GRADIENT_ROWS)
    rarest = scaled.moments.shares[scaled.batch.sample[members]].min()
    if 4 * count < scaled.n and rarest * data.planes >= RAREST and not any(data.varying):
        pooled = subsamples.pooled(data, np.unique(scaled.batch.sample[members]))
        some = subsamples.stratified(data, count / data.planes, pooled)
    tol, passes = (ROUGH_TOL, SUBSAMPLE_PASSES) if some else (OWN_TOL, FULL_PASSES)
    limits = Limits(tol, min(passes, max_steps // 2))
    pairs = int(not some and scaled.n * scaled.size <= PAIR_FLOPS)
    radius = SAME_IN_SUBSAMPLE if some else starts.NEAR

    def run(chunk: np.ndarray) -> np.ndarray:
        whole = oracle = scaled.oracle(chunk)
        if some and (rows := some.of_samples(oracle.samples)).weight.any(axis=1).all():
            oracle = subsamples.on_rows(oracle, rows, scaled)
        in_float32 = oracle.fit_float32 and not scaled.sparse
        runs = multistart.explore(oracle, pairs, limits, radius, in_float32, shared.lbfgs(chunk))
        if some:
            rivals = ~runs.merged & (np.sum(~runs.merged, axis=1, keepdims=True) > 1)
            runs.value[runs.merged] = np.inf
            if rivals.any():
                each = take(whole, rivals.nonzero()[0])
                values = each.at(runs.theta[rivals], Derivatives(), in_float32)[0].value
                runs.value[rivals] = np.fmin(values, np.inf)
        return runs.best.theta

    found = in_member_chunks(scaled, run, members, 100 * scaled.size, multistart.count(pairs))
    return hosts_of(data.features.values).gathered(found)[0]


def from_pilots(scaled: ScaledBatch, members: np.ndarray, max_steps: int) -> np.ndarray:
    """For each member, the θ of its pilot's only optimum, or else NaN."""
    data, size, sample = scaled.batch.data, scaled.size, scaled.batch.sample[members]
    thetas, rows = np.full((members.size, size), np.nan), max(ROWS * size, FEWEST_ROWS)
    if any(data.varying) or scaled.n * size**2 * members.size < LEAST_FLOPS:
        return thetas
    if _has_masks(scaled) or not np.ptp(sample):
        used = _used_rows(scaled, members)
        for each in np.unique(sample[(used * size**2 >= LEAST_FLOPS) & (used >= 4 * rows)]):
            own = subsamples.stratified(subsamples.pooled(data, each[None]), rows)
            group = members[sample == each]
            thetas[sample == each] = _only_optima(scaled, group, own, SAME_IN_SUBSAMPLE, max_steps)
        return thetas
    if scaled.n < POOLED_ROWS * size:
        return thetas

    samples, sample = np.unique(sample, return_inverse=True)
    pooled = subsamples.pooled(data, samples)
    some = subsamples.stratified(pooled, 4 * rows if 8 * rows < scaled.n else np.inf)
    thetas = _only_optima(scaled, members, some, SAME_IN_POOL, max_steps)
    divergences = [
        np.nansum(subsamples.shares(data, chunk) ** 2 / pooled.weight, axis=1) - 1
        for chunk in np.array_split(samples, -(-samples.size // subsamples.MOST_POOLED))
    ]
    return np.where(np.concatenate(divergences)[sample, None] < UNLIKE, thetas, np.nan)


def _only_optima(
    scaled: ScaledBatch, members: np.ndarray, data: Dataset, same: float, max_steps: int
) -> np.ndarray:
    """Multistart on these rows for each penalty and loss. NaN where several optima are good."""
    # A gap goes as the square of the distance, so at this one the starts are well within `same`.
    batch, limits = scaled.batch.take(members), Limits((same / 20) ** 2, _passes(max_steps))
    settings = [part.reshape(members.size, -1) for part in (*batch.penalty, *batch.loss.params)]
    _, first, pilot = np.unique(np.hstack(settings), return_index=True, return_inverse=True, axis=0)
    pairs, radius = _pairs(data.weight.size, scaled), min(same, starts.NEAR)

    def run(leaders: np.ndarray) -> np.ndarray:
        oracle = subsamples.on_rows(scaled.oracle(leaders), data, scaled)
        in_float32 = oracle.fit_float32 and not scaled.sparse
        runs = multistart.explore(oracle, pairs, limits, radius, in_float32)
        best, at_zero = runs.best, on_grid(oracle.margin_loss, [0], oracle.total)[0][:, 0]
        highest = best.value + WORSE * np.maximum(abs(at_zero), abs(best.value))
        rivals = (runs.value < highest[:, None]) & ~runs.merged & ~runs.follow_another(same)
        alone = (rivals.sum(axis=1) <= 1) & (best.passes < limits.max_steps)
        return np.where(alone[:, None], best.theta, np.nan)

    found = in_member_chunks(
        scaled, run, members[first], 4 * scaled.size**2, multistart.count(pairs)
    )
    # Processes with other numbers of cores round differently, but must take the same steps.
    found = hosts_of(batch.data.features.values).gathered(found)[0]
    return scaled.coordinates(members, scaled.plane(members[first][pilot], found[pilot]))


def _has_masks(scaled: ScaledBatch) -> bool:
    """Whether the samples are folds: they differ only in which rows they leave out."""
    weight = np.asarray(scaled.batch.data.weight[: subsamples.MOST_POOLED])
    return scaled.batch.of_folds or bool(np.all((weight == 0) | (weight == weight.max(axis=0))))


def _used_rows(scaled: ScaledBatch, members: np.ndarray) -> np.ndarray:
    """For each member, the number of rows that it would have if it were fitted alone."""
    samples, sample = np.unique(scaled.batch.sample[members], return_inverse=True)
    return np.count_nonzero(np.asarray(scaled.batch.data.weight[samples]), axis=1)[sample]


def _pairs(rows: Any, scaled: ScaledBatch) -> Any:
    return np.clip(PAIR_FLOPS // (rows * scaled.size**2), 1, MOST_PAIRS)


def _passes(max_steps: int) -> int:
    return min(MOST_PASSES, max_steps // 2)
