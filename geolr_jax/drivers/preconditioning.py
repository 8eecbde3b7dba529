"""Gives a batch one curvature model where that pays, and chooses its convergence tests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from geolr_jax import losses
from geolr_jax.drivers import subsamples
from geolr_jax.drivers.scaled_batch import ScaledBatch
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.operators import sparse
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.out_of_core import hosts_of
from geolr_jax.problems.derivatives import Derivatives
from geolr_jax.problems.oracle import Oracle, Point
from geolr_jax.solvers import descent, exact_newton, lbfgs, newton, quasi_newton
from geolr_jax.solvers.descent import Method
from geolr_jax.solvers.exact_newton import Outcome
from geolr_jax.solvers.hessians import LARGEST, Hessians
from geolr_jax.solvers.lbfgs import Pairs, Preconditioner
from geolr_jax.solvers.quasi_newton import Plan, SampledHessians
from geolr_jax.solvers.state import Limits
from geolr_jax.trees import take

LEAST_FLOPS = 2e8  # Of one Hessian for each member. Below it, sharing one saves nothing.
LEAST_NONCONVEX_FLOPS = 2e7  # Of one Hessian, with its eigenvalues.
PILOT_ROWS, GRAM_ROWS, SAMPLED_ROWS, FEWEST_ROWS = 200, 40, 16, 6  # Per column.
SMALL_SAMPLE = 5000  # Rows.
MOST_FETCHED = 2**22  # Entries of an X that is not in memory.
LEAST_SHARE = 1 / 20  # Of the rows in a subsampled Hessian. It understates no gap 20-fold.
PILOT_TOL, PILOT_HESSIANS = 1e-3, 12
MANY_COLUMNS = 256  # From here on, L-BFGS without a preconditioner beats a few Hessians.
PASSES, MOST_PASSES = 60, 400
PILOT_PASSES, SAMPLED_PASSES = 40, 8  # Each is used if it costs no more.
POLISH = 1e-6  # Times tol.
FAINT_RIDGE = 1e-5  # It would leave a trace of the pilot's plane, which has seen held-out rows.


@dataclass(frozen=True)
class SharedCurvature:
    scaled: ScaledBatch
    preconditioner: Preconditioner | None = None
    plane: Any = None  # The pilot fit's, if there was one.
    loss_there: Any = None  # A `Point` of its mean loss.

    @property
    def learns_from_others(self) -> bool:
        return self.plane is not None and len(self.scaled.origin) > 1

    def solve(
        self, oracle: Oracle, members: np.ndarray, theta: np.ndarray, limits: Limits
    ) -> Outcome:
        scaled, preconditioner = self.scaled, self.preconditioner
        in_float32 = oracle.fit_float32 and not scaled.sparse
        if preconditioner is None and in_float32:
            oracle = replace(oracle, operator=oracle.operator.for_many_passes())
        if preconditioner and oracle.has_breakpoints:
            method, remember = (
                newton.by_shared_bfgs(preconditioner.hessian, in_float32),
                newton.BfgsUpdates.empty,
            )
        else:
            method, remember = self.lbfgs(members)
        if self.plane is None:
            point = oracle.at(theta, Derivatives(), False)[0]
        else:
            theta, value = self._first_step(oracle, members, method, remember)
            point = oracle.at(theta, Derivatives(value=False), in_float32)[0]._replace(value=value)
        iterate = descent.begin(oracle, method, remember(theta), point)

        sampled = partial(self._sampled_hessians, oracle, members, in_float32)
        plan = Plan(method, self._passes, in_float32, *self._proofs(oracle, members), sampled)
        if not scaled.affords_hessians:  # No Hessian can polish it.
            plan = plan._replace(polish=POLISH)
        return quasi_newton.solve(oracle, iterate, plan, limits)

    def lbfgs(self, members: np.ndarray) -> tuple[Method, Any]:
        """The method, and its empty memory as a function of θ."""
        method = lbfgs.method(self.preconditioner, self._class_curvatures(members))
        return method, partial(Pairs.empty, scale=1.0 if self.preconditioner else 0.25)

    @property
    def _passes(self) -> int:
        """About the cost of what comes next, if these fail."""
        size = self.scaled.size
        if self.plane:
            return PASSES
        return (
            PASSES + size // (5 if self.preconditioner else 20)
            if self.scaled.affords_hessians
            else MOST_PASSES
        )

    def _first_step(
        self, oracle: Oracle, members: np.ndarray, method: Method, remember: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first step costs no pass. For each penalty, it goes to the optimum of the model."""
        scaled, there = self.scaled, self.loss_there
        l1, l2 = take(scaled.batch.penalty, members)
        _, first, same = np.unique(l1 + 1j * l2, return_index=True, return_inverse=True)
        oracle, theta = take(oracle, first), scaled.coordinates(members[first], self.plane)
        value = there.value + oracle.penalty(theta)
        point = Point(theta, value, there.gradient * oracle.moving + oracle.l2 * theta)
        iterate = descent.begin(oracle, method, remember(theta), point)
        plane = scaled.plane(members[first], oracle.feasible(iterate.ahead))
        return scaled.coordinates(members, take(plane, same)), (value - iterate.step.gap)[same]

    def _class_curvatures(self, members: np.ndarray) -> Any:
        """Under softmax, a plane's curvature grows with its class's share."""
        shares = self.scaled.moments.shares[self.scaled.batch.sample[members]].mean(axis=0)
        shares = np.where(shares > 0, shares, 1 / self.scaled.n)
        return 1.0 if shares.size == 2 else 4 * (shares * (1 - shares))[:, None]

    def _proofs(self, oracle: Oracle, members: np.ndarray) -> tuple[Any, Any]:
        """Which members the ridge can test, and which a subsampled Hessian can."""
        scaled, scaling = self.scaled, oracle.scaling
        weakest = np.where(scaling.metric > 0, oracle.l2, np.inf).min(axis=1)
        by_ridge = (weakest > FAINT_RIDGE * self.learns_from_others) & (not oracle.has_breakpoints)
        count, size = np.unique(oracle.samples).size, scaled.size
        flops = _sampled_rows(scaled) * size**2 * count / members.size + size**3
        is_cheap = flops <= SAMPLED_PASSES * _pass_flops(scaled, members.size)
        by_sample = ~scaling.loose(take(scaled.batch.penalty, members)).any(axis=1)
        by_sample &= scaled.in_memory and not scaled.placement.accelerated  # The host forms them.
        by_sample &= scaled.batch.loss.convex  # Or else the other rows could take curvature away.
        return by_ridge, by_sample & (is_cheap | (weakest <= FAINT_RIDGE)) & scaled.affords_hessians

    def _sampled_hessians(
        self, oracle: Oracle, members: np.ndarray, in_float32: bool, places: Any, theta: Any
    ) -> SampledHessians:
        """A sample's Hessian is read where its penalty is weakest, and so its curvature least."""
        scaled, batch = self.scaled, self.scaled.batch.take(members[places])
        group = np.arange(places.size) if batch.loss.params else batch.sample
        order = np.lexsort((batch.penalty.l1, batch.penalty.l2, group))
        _, first, which = np.unique(group[order], return_index=True, return_inverse=True)
        leaders, which = take(oracle, places[order[first]]), which[np.argsort(order)]
        # A Hessian that many share can afford more rows, which heavy tails need.
        rows = max(_sampled_rows(scaled), SMALL_SAMPLE * (places.size >= 8 * first.size))
        data = subsamples.systematic(batch.data, rows).of_samples(leaders.samples)
        gain = leaders.scaling.gain.max(axis=0)[: scaled.d]
        data = data.reweighted(data.weight * ~_are_far(data, scaled.origin[0], gain))
        least = LEAST_SHARE * leaders.total  # These rows may have missed the heavy ones.
        leaders = subsamples.on_rows(leaders, data, scaled)
        leaders = replace(leaders, total=np.maximum(leaders.total, least))
        hessians = leaders.at(theta[order[first]], Derivatives(hessian=True), in_float32)[1]
        sound = Hessians.of(leaders, hessians, in_float32).are_well_conditioned(
            leaders.moving, in_float32
        )
        sound = sound[which]
        if first.size < places.size and not sound.all():  # A stronger ridge may make up for it.
            others = take(oracle, places[~sound])
            matrices = Hessians.of(others, hessians, in_float32, which[~sound])
            sound[~sound] = matrices.are_well_conditioned(others.moving, in_float32)
        return SampledHessians(hessians, which, sound)


def may_pay(scaled: ScaledBatch, count: int) -> bool:
    """Whether a shared curvature may be quicker than each member's own Hessians."""
    flops, batch = scaled.n * scaled.size**2, scaled.batch
    if batch.loss.convex:
        return scaled.shared and (flops * count >= LEAST_FLOPS or scaled.d > MANY_COLUMNS)
    # A member's own Hessians lead it away from saddles, so they are given up only for many planes.
    dear = flops + 30 * scaled.size**3 >= LEAST_NONCONVEX_FLOPS
    return scaled.shared and dear and batch.data.planes > 1 and not batch.has_breakpoints


def shared_curvatures(
    scaled: ScaledBatch, members: np.ndarray, warm: bool
) -> Iterator[SharedCurvature]:
    """The models to try in turn, for as long as some member has not converged."""
    batch, count, p = scaled.batch, members.size, scaled.d + 1
    if not may_pay(scaled, count):
        return
    fitted = scaled.scaling.planes == 1 and not any(batch.data.varying)
    rows = _pilot_rows(scaled) if fitted else min(scaled.n, max(GRAM_ROWS * p, SMALL_SAMPLE))
    flops = (5 if fitted else 1) * rows * p**2 + 20 * p**3
    shares_work = scaled.n * count * scaled.scaling.planes**2 >= 4 * rows
    affordable = flops <= PILOT_PASSES * count * _pass_flops(scaled, count) and p <= LARGEST
    if shares_work and affordable and not (warm and fitted):
        yield from filter(None, [_from_pilot(scaled, members, rows, fitted)])
    elif scaled.size > MANY_COLUMNS and not batch.has_breakpoints:
        yield SharedCurvature(scaled)
        if 2 * FEWEST_ROWS * p <= scaled.n and p <= LARGEST:
            yield from filter(None, [_from_pilot(scaled, members, FEWEST_ROWS * p, False)])


def _from_pilot(
    scaled: ScaledBatch, members: np.ndarray, rows: int, fitted: bool
) -> SharedCurvature | None:
    """A preconditioner from a pilot fit, with the batch's mean weights and its weakest penalty.

    With other labels for each member or plane, only the Hessian at θ = 0 is common to all.
    """
    batch, p = scaled.batch.take(members), scaled.d + 1
    X = batch.data.features.values
    if scaled.streamed or hosts_of(X).many:  # These rows come into memory.
        rows = min(rows, max(MOST_FETCHED // p, FEWEST_ROWS * p))
    data = subsamples.pooled(subsamples.systematic(batch.data, rows), np.unique(batch.sample))
    fullest = (scaled.scaling.gain > 0).sum(axis=1)[batch.sample]
    strength = batch.penalty.l1 + batch.penalty.l2
    weakest = members[np.lexsort((strength, -fullest))[:1]]
    pooled = scaled.oracle(weakest)
    strongest = pooled.scaling.strengths(take(batch.penalty, batch.penalty.l2.argmax())).l2[0, :p]
    if pooled.scaling.planes > 1:
        scaling = pooled.scaling._replace(**take(_by_coordinate(pooled), np.s_[:, :p]))
        l1, l2 = pooled.l1[:, :p], pooled.l2[:, :p]
        # At θ = 0 the curvature is a multiple of the Gram matrix, and L-BFGS finds which.
        plain = {"loss": losses.log, "function": None, "extremes": None, "present": None}
        pooled = replace(pooled, scaling=scaling, l1=l1, l2=l2, **plain)  # type: ignore[arg-type]
        data = data.with_known((data.labels, None, None)).against_the_rest(0)
    pooled = subsamples.on_rows(pooled, data if fitted else replace(data, offset=None), scaled)
    rest = pooled.scaling.rest * fitted
    passes = PILOT_HESSIANS * fitted
    iterate = exact_newton.descend(
        pooled, rest, exact_newton.within(PILOT_TOL), passes, pooled.fit_float32
    )
    # Processes with other numbers of cores round differently, but must take the same steps.
    hessian, (theta, value, gradient) = hosts_of(X).gathered((iterate.memory[0], iterate.point))[0]
    hessian[np.diag_indices(p)] += ~pooled.moving[0] * hessian.diagonal().max()
    preconditioner = Preconditioner.of(hessian, pooled.l2[0], strongest)
    if preconditioner is None or not fitted:
        return preconditioner and SharedCurvature(scaled, preconditioner)
    there = Point(theta, value - pooled.penalty(theta), gradient - pooled.l2 * theta)
    return SharedCurvature(scaled, preconditioner, scaled.plane(weakest, theta), there)


def _by_coordinate(oracle: Oracle) -> dict[str, Any]:
    return {name: part for name, part in oracle.scaling._asdict().items() if name != "center"}


def _are_far(data: Dataset, origin: np.ndarray, gain: np.ndarray) -> np.ndarray:
    X = data.features.values
    if is_sparse(X):
        return (abs(sparse.less(X, origin)) * gain > quasi_newton.FARTHEST).sum(axis=1) > 0
    reach = quasi_newton.FARTHEST / gain
    return np.any((origin + reach < X) | (origin - reach > X), axis=1)


def _pilot_rows(scaled: ScaledBatch) -> int:
    rows = max(PILOT_ROWS * scaled.d, int(LEAST_SHARE * scaled.n), SMALL_SAMPLE)
    return rows if 2 * rows < scaled.n else scaled.n


def _sampled_rows(scaled: ScaledBatch) -> int:
    return min(scaled.n, max(SAMPLED_ROWS * scaled.d, int(LEAST_SHARE * scaled.n)))


def _pass_flops(scaled: ScaledBatch, count: int) -> float:
    """For each member, in the time of a matrix product's. A few members wait for memory."""
    return scaled.n * (scaled.d * (4 * scaled.scaling.planes + 40 / count) + 100)
