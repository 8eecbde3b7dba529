"""Runs the quick solver on the members that it suits. What it does not prove stays running."""

from typing import Any

import jax
import numpy as np

from geolr_jax.fitting import anchoring
from geolr_jax.fitting.engine import Engine
from geolr_jax.geometry import Plane
from geolr_jax.quick import own
from geolr_jax.quick.matrices import FEW
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.own import Outcome
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import RUNNING, Status
from geolr_jax.threads import WORKERS, in_threads, single_threaded_blas
from geolr_jax.trees import joined, put, take

LARGEST_HESSIAN = 2048
ROUGH_FLOPS = 2**21  # Of one round of Hessians. Below this, float32 saves nothing.
LOST = 0.05  # A member whose gap is still this share of its objective starts again.
HELD_CELLS = 2**24  # Of the arrays that a chunk of members holds.
CACHED_CELLS = 2**19


def suits(engine: Engine) -> bool:
    batch = engine.batch
    loss, factor = batch.loss, batch.restrictions.factor
    if (
        batch.options.solver in ("newton", "newton-cg")
        or loss.unit_normal
        or not (loss.convex and loss.smooth)
    ):
        return False
    if not (
        engine.reads_on_device
        or (engine.shared and not engine.sparse)
        or jax.default_backend() == "cpu"
    ):
        return False
    # Softmax planes are kept at a sum of 0, which is optimal only if all are penalised alike.
    return len(factor) == 1 or (not batch.has_corners and bool(np.all(factor == factor[0])))


def solve(engine: Engine, members: np.ndarray, start: Plane | None, limits: Limits) -> State:
    state, warm = engine.starting(members, start), start is not None
    places = np.flatnonzero(engine.moments.shares[engine.batch.sample[members]].all(axis=1))
    if not places.size:
        return state
    borrows = anchoring.may_pay(engine, places.size)
    if borrows or engine.size > FEW:
        import scipy.linalg  # noqa: F401  Before its threads are limited.

    with single_threaded_blas(), np.errstate(all="ignore"):
        lenders = anchoring.lenders(engine, members[places], warm) if borrows else []

        def run(chunk: np.ndarray) -> Outcome:
            return _solve(engine, members[chunk], state.theta[chunk], limits, lenders)

        chunks = np.array_split(places, _chunk_count(engine, places.size))
        # A large pass has threads of its own.
        found = joined(
            list(map(run, chunks)) if engine.reads_on_device else in_threads(run, chunks)
        )
    proven = found.proven
    ended = take(state, places)._replace(
        theta=found.theta,
        value=np.where(proven, found.value, np.inf),
        gap=np.where(proven, found.gap, np.inf),
        status=np.where(proven, Status.CONVERGED.code, RUNNING).astype(np.int32),
        steps=(found.passes * proven).astype(np.int32),
        fresh=state.fresh[places] & np.all(found.theta == state.theta[places], axis=1),
    )
    return ended if places.size == members.size else put(state, places, ended)


def _chunk_count(engine: Engine, count: int) -> int:
    size = engine.size
    held = 4 * size**2 if size <= LARGEST_HESSIAN else 50 * size
    most = HELD_CELLS // held
    if not engine.reads_on_device:
        cells = engine.n * (engine.frame.planes**2 * 3 if engine.shared else size)
        most = min(most, max(CACHED_CELLS // cells, 2 * size * engine.shared, 1))
        most = min(most, HELD_CELLS // (4 * cells))
    chunks = -(-count // max(most, 1))
    if chunks == 1 and not engine.reads_on_device and count * engine.n * size**2 > 8 * ROUGH_FLOPS:
        chunks = WORKERS
    return min(count, chunks)


def _solve(
    engine: Engine, members: np.ndarray, start: np.ndarray, limits: Limits, lenders: list[Any]
) -> Outcome:
    """A member that is not proven has a θ from which other solvers may safely go on."""
    objectives = engine.objectives(members)
    start, none = objectives.centred(start), np.zeros(members.size)
    outcome = Outcome(start, none, none, none.astype(int), none > 0)
    borrowed = none > 0

    def attempt(group: np.ndarray, solver: Any, *arguments: Any) -> Outcome:
        """`solver` on the unproven members of a group, from where they are."""
        if not (group := group & ~outcome.proven).any():
            return outcome
        given = objectives, members, outcome.theta, outcome.passes
        part, own_members, theta, used = given if group.all() else take(given, group)
        left = limits._replace(max_steps=limits.max_steps - used.max())
        found = solver(part, own_members, theta, left, *arguments)
        found = found._replace(passes=used + found.passes)
        return found if group.all() else put(outcome, group, found)

    for make in lenders:
        if not outcome.proven.all() and (lender := make()):
            outcome = attempt(none == 0, lender.solve)
            lost = ~(outcome.proven | (abs(outcome.gap) < LOST * abs(outcome.value)))
            outcome.theta[lost], borrowed = start[lost], ~lost & lender.learns_from_others
    if engine.size > LARGEST_HESSIAN:
        return outcome

    def by_own(part: Objectives, _: Any, theta: Any, left: Limits, borrowed: bool) -> Outcome:
        rough = members.size * engine.n * engine.size**2 > ROUGH_FLOPS and not engine.sparse
        return own.solve(part, theta, left, 2 * (rough and part.fit_float32), borrowed)

    # Among corners, a start of its own may yet succeed where columns are collinear.
    for group, is_borrowed in ((borrowed, True), (~borrowed | objectives.cornered, False)):
        outcome = attempt(group, by_own, is_borrowed)
        failed = group & ~outcome.proven
        outcome.theta[failed], outcome.passes[failed] = start[failed], 0
    return outcome
