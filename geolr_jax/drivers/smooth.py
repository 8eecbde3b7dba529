"""Smooth losses with a free normal: the host runs the descent loop, and JAX only the passes.

A member that passes no convergence test here is left running, for `general` to finish and diagnose.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from geolr_jax.drivers import pilots, preconditioning
from geolr_jax.drivers.engine import Engine
from geolr_jax.drivers.member_chunks import in_member_chunks
from geolr_jax.drivers.preconditioning import SharedCurvature
from geolr_jax.geometry import Plane
from geolr_jax.problems.oracle import Oracle
from geolr_jax.solvers import exact_newton
from geolr_jax.solvers.exact_newton import Outcome
from geolr_jax.solvers.outer_loop import MOST_DIRECT
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.threads import single_threaded_blas
from geolr_jax.trees import put, take

FLOAT32_FLOPS = 2**21  # Of one Hessian for each member. Below this, float32 saves nothing.
LOST = 0.05  # A member whose gap is still this share of its objective starts again.

type Solver = Callable[[Oracle, np.ndarray, np.ndarray, Limits], Outcome]  # Of members, from θ.


def suits(engine: Engine) -> bool:
    batch = engine.batch
    loss, factor = batch.loss, batch.restrictions.factor
    allowed = batch.options.solver not in ("newton", "newton-cg")
    testable = loss.convex or engine.size <= MOST_DIRECT or preconditioning.may_pay(engine, 1)
    plain = loss.smooth and not loss.unit_normal and testable
    # Softmax planes are kept at a sum of 0, which is optimal only if all are penalised alike.
    even = not batch.has_breakpoints and bool(np.all(factor == factor[0]))
    even |= len(factor) == 1 or not loss.shift_invariant
    return allowed and plain and engine.host_makes_passes and even


def solve(engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits) -> State:
    state = engine.starting(members, start)
    places = np.flatnonzero(engine.present[engine.batch.sample[members]].all(axis=1))
    if not places.size:
        return state
    with single_threaded_blas(), np.errstate(all="ignore"):
        found = _solve(engine, members[places], state.theta[places], start is not None, limits)
    ended = state if places.size == members.size else take(state, places)
    ended = ended._replace(
        theta=found.theta,
        value=np.where(found.proven, found.value, np.inf),
        gap=np.where(found.proven, found.gap, np.inf),
        status=np.where(found.proven, Status.CONVERGED.code, RUNNING).astype(np.int32),
        steps=(found.passes * found.proven).astype(np.int32),
        fresh=ended.fresh & np.all(found.theta == ended.theta, axis=1),
    )
    return ended if places.size == members.size else put(state, places, ended)


def _solve(
    engine: Engine, members: np.ndarray, start: np.ndarray, warm: bool, limits: Limits
) -> Outcome:
    """By a curvature that the batch shares, where that pays, and then by the members' own Hessians.

    A member that is not proven optimal ends at a θ from which the outer loop can safely go on.
    """
    zero, size = np.zeros(members.size), engine.size
    outcome = Outcome(start.copy(), zero, zero, zero.astype(int), zero > 0)
    pooled = zero > 0

    def attempt(group: np.ndarray, solver: Solver, held: int) -> Outcome:
        """`solver` on the unproven members of a group. It holds so many cells for each."""
        (places,) = np.nonzero(group & ~outcome.proven & (outcome.passes < limits.max_steps))
        if not places.size:
            return outcome

        def run(chunk: np.ndarray) -> Outcome:
            oracle, used = engine.oracle(members[chunk]), outcome.passes[chunk]
            left = limits._replace(max_steps=limits.max_steps - used.max())
            theta = oracle.centred(outcome.theta[chunk])
            found = solver(oracle, members[chunk], theta, left)
            return found._replace(passes=used + found.passes)

        found = in_member_chunks(engine, run, places, held)
        return found if places.size == members.size else put(outcome, places, found)

    def by_own_hessians(group: np.ndarray, pooled: bool) -> Outcome:
        return attempt(group, partial(_by_own_hessians, engine, pooled), 4 * size**2)

    curvatures: Iterator[SharedCurvature] = preconditioning.shared_curvatures(engine, members, warm)
    needs_starts = not (warm or engine.batch.loss.convex)
    if needs_starts and preconditioning.may_pay(engine, members.size):
        first = next(curvatures, SharedCurvature(engine))
        start[:] = outcome.theta[:] = pilots.by_gradients(engine, members, first, limits.max_steps)
        curvatures = chain([first], curvatures)
    elif needs_starts:
        outcome.theta[:] = pilots.from_pilots(engine, members, limits.max_steps)
        outcome = by_own_hessians(np.isfinite(outcome.theta).all(axis=1), pooled=True)
        if not (rest := ~outcome.proven).any():
            return outcome
        best = pilots.own_best(engine, members[rest], limits.max_steps)
        start[rest], outcome.theta[rest], outcome.passes[rest] = best.theta, best.theta, best.passes

    for shared in curvatures:
        outcome = attempt(zero == 0, shared.solve, 100 * size)
        if outcome.proven.all():
            return outcome
        lost = ~(outcome.proven | (abs(outcome.gap) < LOST * abs(outcome.value)))
        outcome.theta[lost], pooled = start[lost], ~lost & shared.learns_from_others
    if not engine.affords_hessians:
        return outcome

    # With L1 or bounds, a start of its own may yet succeed where columns are collinear.
    for group, is_pooled in ((pooled, True), (~pooled | engine.batch.has_breakpoints, False)):
        outcome = by_own_hessians(group, is_pooled)
        failed = group & ~outcome.proven
        outcome.theta[failed], outcome.passes[failed] = start[failed], 0
    return outcome


def _by_own_hessians(
    engine: Engine,
    pooled: bool,
    oracle: Oracle,
    members: np.ndarray,
    theta: np.ndarray,
    limits: Limits,
) -> Outcome:
    dear = members.size * engine.n * engine.size**2 > FLOAT32_FLOPS
    dear |= engine.reads_on_device and engine.on_host  # Its passes pad the members.
    in_float32 = dear and not engine.sparse and oracle.fit_float32
    return exact_newton.solve(oracle, theta, limits, 2 * in_float32, pooled)
