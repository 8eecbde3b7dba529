"""Runs fits to their end, choosing whether to form their Hessians or only multiply by them.

Conjugate gradients are cheap on well-conditioned problems and dear on others, which cannot be told
in advance. So they may spend what the Hessians would cost, and Hessians finish what they leave.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from geolr_jax.diagnostics.separation import SeparationTest
from geolr_jax.drivers.engine import Engine
from geolr_jax.solvers import divergence
from geolr_jax.solvers.outer_loop import LARGEST_HESSIAN, MOST_DIRECT
from geolr_jax.solvers.state import Limits, State
from geolr_jax.solvers.status import DOUBTED, Status
from geolr_jax.trees import put, take

FEWEST_PRODUCTS = 200  # An easy problem needs about this many.


def finish(
    engine: Engine,
    members: np.ndarray,
    state: State,
    limits: Limits,
    goes_on: Callable[[State], Any] = lambda state: True,
) -> State:
    """Run the outer loop until each fit has a status, or `goes_on` drops it."""
    if budget := _budget(engine):
        state = engine.finish(
            members, state, limits, False, lambda state: goes_on(state) & (state.products < budget)
        )
    state = engine.finish(members, state, limits, True, goes_on)
    if not (doubted := np.flatnonzero(state.status == DOUBTED)).size:
        return state
    state = put(state, doubted, _decided(engine, members[doubted], take(state, doubted)))
    return finish(engine, members, state, limits, goes_on)


def _decided(engine: Engine, members: np.ndarray, state: State) -> State:
    """Send each doubted fit back to the ridge's optimum, or on to its own, if the rows tell."""
    decided = state._replace(status=0 * state.status + Status.UNDECIDED.code)
    if not engine.in_memory:
        return decided
    planes, alone = engine.plane(members, state.theta), len(engine.batch) == 1
    verdicts = [
        SeparationTest(engine.batch, member, take(planes, index)).is_separated(programme=alone)
        for index, member in enumerate(members)
    ]
    for verdict, going_on in (
        (True, divergence.returning(state)),
        (False, divergence.cleared(state)),
    ):
        chosen = np.array([each is verdict for each in verdicts])
        decided = put(decided, chosen, take(going_on, chosen))
    return decided


def starts_direct(engine: Engine) -> bool:
    return _budget(engine) == 0


def _budget(engine: Engine) -> float:
    """The most products with the Hessian that a member may take before it is formed."""
    solver, size, data = engine.batch.options.solver, engine.size, engine.batch.data
    if solver == "newton" and size > LARGEST_HESSIAN:
        raise ValueError(
            f"solver='newton' takes at most {LARGEST_HESSIAN} weights, but this fit has {size}. "
            "Use solver='auto'."
        )
    if solver == "newton-cg" or size > LARGEST_HESSIAN:
        return np.inf
    if solver == "newton" or size <= MOST_DIRECT:
        return 0
    # In the time of one multiplication within a matrix product. Reading an entry takes about 60.
    product = engine.n * engine.d * (60 + 4 * data.planes)
    if engine.sparse:
        product = 120 * data.features.values.nnz * data.planes
    budget = (10 * engine.n * size**2 + 20 * size**3) / (product + 1e6)
    return budget if budget > FEWEST_PRODUCTS else 0
