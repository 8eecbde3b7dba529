"""Runs the quick solver on the members that it suits. What it does not prove stays running."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from geolr_jax.drivers import multistart, preconditioning
from geolr_jax.drivers.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.problems.oracle import Oracle
from geolr_jax.solvers import exact_newton
from geolr_jax.solvers.exact_newton import Outcome
from geolr_jax.solvers.hessians import FEW, HELD_CELLS
from geolr_jax.solvers.outer_loop import MOST_DIRECT
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.threads import WORKERS, in_threads, single_threaded_blas
from geolr_jax.trees import joined, put, take

FLOAT32_FLOPS = 2**21  # Of one round of Hessians. Below this, float32 saves nothing.
THREAD_FLOPS = 2**24  # Nor does a second thread, below this.
CHUNK_CELLS = 3 * 2**19  # Of the rows that a chunk on the host works on.
FEWEST_FED = 64  # Members in a chunk, for an accelerator.
LOST = 0.05  # A member whose gap is still this share of its objective starts again.

type Solver = Callable[[Oracle, np.ndarray, np.ndarray, Limits], Outcome]  # Of members, from θ.


def suits(engine: Engine) -> bool:
    batch = engine.batch
    loss, factor = batch.loss, batch.restrictions.factor
    allowed = batch.options.solver not in ("newton", "newton-cg")
    # Only a member's own Hessian tells an optimum from a saddle.
    plain = loss.smooth and not loss.unit_normal and (loss.convex or engine.size <= MOST_DIRECT)
    # A sparse or stacked X is read by the host, which would leave other devices idle.
    placed = engine.on_host or engine.reads_on_device
    # Softmax planes are kept at a sum of 0, which is optimal only if all are penalised alike.
    even = len(factor) == 1 or (not batch.has_breakpoints and bool(np.all(factor == factor[0])))
    return allowed and plain and placed and even


def solve(engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits) -> State:
    state = engine.starting(members, start)
    places = np.flatnonzero(engine.moments.shares[engine.batch.sample[members]].all(axis=1))
    if not places.size:
        return state
    if engine.size > FEW or preconditioning.may_pay(engine, places.size):
        import scipy.linalg  # noqa: F401  Before its threads are limited.

    with single_threaded_blas(), np.errstate(all="ignore"):
        own, theta, used = members[places], state.theta[places], np.zeros(1, int)
        if start is None and not engine.batch.loss.convex:
            theta, used = _best_starts(engine, own, limits)
        left = limits._replace(max_steps=limits.max_steps - used.max())
        found = _solve(engine, own, theta, start is not None, left)
    ended = state if places.size == members.size else take(state, places)
    ended = ended._replace(
        theta=found.theta,
        value=np.where(found.proven, found.value, np.inf),
        gap=np.where(found.proven, found.gap, np.inf),
        status=np.where(found.proven, Status.CONVERGED.code, RUNNING).astype(np.int32),
        steps=(used + found.passes * found.proven).astype(np.int32),
        fresh=ended.fresh & np.all(found.theta == ended.theta, axis=1),
    )
    return ended if places.size == members.size else put(state, places, ended)


def _best_starts(engine: Engine, members: np.ndarray, limits: Limits) -> Any:
    """Each member's θ, and the passes that it has used."""
    most, starts = min(multistart.MOST_PASSES, limits.max_steps // 2), multistart.count(engine)
    chunks = _chunks(engine, members, 4 * engine.size**2, starts)
    return _each(engine, lambda chunk: multistart.best(engine, chunk, most), chunks)


def _each(engine: Engine, run: Callable[[np.ndarray], Any], chunks: list[np.ndarray]) -> Any:
    return joined(in_threads(run, chunks) if _overlap(engine) else [*map(run, chunks)])


def _solve(
    engine: Engine, members: np.ndarray, start: np.ndarray, warm: bool, limits: Limits
) -> Outcome:
    """By borrowed curvature where that pays, and then by the members' own.

    One that is not proven has a θ from which another solver may safely go on.
    """
    zero, size = np.zeros(members.size), engine.size
    outcome = Outcome(start.copy(), zero, zero, zero.astype(int), zero > 0)
    borrowed = zero > 0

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

        found = _each(engine, run, _chunks(engine, places, held))
        return found if places.size == members.size else put(outcome, places, found)

    for shared in preconditioning.shared_curvatures(engine, members, warm):
        outcome = attempt(zero == 0, shared.solve, 100 * size)
        if outcome.proven.all():
            return outcome
        lost = ~(outcome.proven | (abs(outcome.gap) < LOST * abs(outcome.value)))
        outcome.theta[lost], borrowed = start[lost], ~lost & shared.learns_from_others
    if not engine.affords_hessians:
        return outcome

    # Among corners, a start of its own may yet succeed where columns are collinear.
    for group, is_borrowed in ((borrowed, True), (~borrowed | engine.batch.has_breakpoints, False)):
        outcome = attempt(group, partial(_by_own_hessians, engine, is_borrowed), 4 * size**2)
        failed = group & ~outcome.proven
        outcome.theta[failed], outcome.passes[failed] = start[failed], 0
    return outcome


def _by_own_hessians(
    engine: Engine,
    borrowed: bool,
    oracle: Oracle,
    members: np.ndarray,
    theta: np.ndarray,
    limits: Limits,
) -> Outcome:
    dear = members.size * engine.n * engine.size**2 > FLOAT32_FLOPS
    dear |= engine.reads_on_device and engine.on_host  # Its passes pad the members.
    in_float32 = dear and not engine.sparse and oracle.fit_float32
    return exact_newton.solve(oracle, theta, limits, 2 * in_float32, borrowed)


def _overlap(engine: Engine) -> bool:
    """On a CPU, a compiled pass has threads of its own. An accelerator reads for one chunk while
    the host steps for another."""
    placement = engine.placement
    fed = placement.accelerated and not (placement.by_rows or engine.streamed)
    return fed or not engine.reads_on_device


def _chunks(engine: Engine, places: np.ndarray, held: int, starts: int = 1) -> list[np.ndarray]:
    most, least, size = HELD_CELLS // held, 1, engine.size
    if not engine.reads_on_device:
        cells = engine.n * (3 * engine.scaling.planes**2 + (0 if engine.shared else size))
        # Over a shared X, the Hessians of many members are one matrix product.
        most = min(
            most, HELD_CELLS // (4 * cells), max(CHUNK_CELLS // cells, 2 * size * engine.shared)
        )
        least = WORKERS if places.size * starts * engine.n * size**2 > THREAD_FLOPS else 1
    elif _overlap(engine):
        least = min(WORKERS, places.size // FEWEST_FED)
    count = min(places.size, max(least, 1, -(-places.size // max(most // starts, 1))))
    return np.array_split(places, count) if count > 1 else [places]
