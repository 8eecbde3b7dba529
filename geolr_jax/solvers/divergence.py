"""Tell a finite optimum from one at infinity, where the objective stops falling just the same.

With unpenalised weights there may be no optimum, so such a fit has three phases. It APPROACHes
under a tiny ridge, and is then RELEASED. If the margins settle, it has converged. If a direction
raises some margins and lowers none, it RETURNs to the ridge's optimum, a well-defined plane. With
neither proof it is DOUBTED, and whoever runs it decides from the rows.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.losses import Loss
from geolr_jax.operators.blocks import inner
from geolr_jax.problems.derivatives import at_margins, on_grid
from geolr_jax.problems.oracle import Oracle
from geolr_jax.programs import is_built_in
from geolr_jax.solvers.state import APPROACH, CLEARED, RELEASED, RETURN, Precision, State
from geolr_jax.solvers.status import DOUBTED, RUNNING, Status
from geolr_jax.trees import choose, only_where

SETTLED = 1e-3  # A Newton step that moves no margin m by more than this × (1 + |m|).
PATIENCE = 4  # Outer iterations for which margins may move while the objective does not.
FELT = 1e-13  # A smaller change of a margin, along a flat direction, is rounding error.
WEAKENING = 1e-2  # Of a ridge that proves not to be tiny.
NEARLY = 0.01  # Of the limit of the objective.
UNFELT = 1e-3  # Of the most that a direction moves any margin.
FARTHEST = 2.0**50  # Along a ray, in θ.
PROBES = np.append(0, 2.0 ** np.arange(-40, 41))  # Margins at which to judge a loss.
ROUNDING = 1e-14  # Of a slope, as a share of that at margin 0.
SATURATED = 1e-2  # A row whose slope is this share of that at margin 0 has little left to say.


def ridge(state: State) -> Any:
    return state.ridge * ((state.phase == APPROACH) | (state.phase == RETURN))


def is_unsaturated(slopes: Any, at_zero: Any) -> Any:
    return abs(slopes) > SATURATED * abs(at_zero)


def _is_insatiable(slopes: Any) -> Any:
    """Whether a larger margin is always better: the slope fades away, where a hinge's stops."""
    xp = slopes.__array_namespace__()
    faintest = xp.where(slopes < 0, slopes, -xp.inf).max(axis=1)
    rises = (slopes > ROUNDING * abs(slopes[:, :1])).any(axis=1)
    fades = (faintest > 1e-10 * slopes[:, 0]) & ~rises
    return (slopes < 0).all(axis=1) | fades


def may_be_bottomless(loss: Loss) -> bool:
    """Whether it is convex, and not known to have a lower bound as the built-in losses do."""
    return loss.convex and not loss.unit_normal and not is_built_in(loss.fn)


def falls_for_ever(oracle: Oracle, theta: Any) -> Any:
    """Whether a convex objective still falls at the far end of a ray that no ridge holds back.

    The rays tried are θ's own and the intercept's. A loss such as 1 − m falls along them at a
    steady rate, so that soon any gap is small beside the objective, which is no optimum.
    """
    xp, scaling, slack = theta.__array_namespace__(), oracle.scaling, Precision.of(theta).slack
    first, last = on_grid(oracle.margin_loss, [0, FARTHEST], oracle.total)[1].T

    def falls(given: tuple[Oracle, Any, Any]) -> Any:
        oracle, ways, least = given
        rates = [
            inner(oracle.evaluate(oracle.scaling.rest + FARTHEST * way).gradient, way)
            + inner(oracle.l1, abs(way))
            for way in ways
        ]
        return xp.fmin(*rates) < least

    open_to = (oracle.l2 == 0) & oracle.moving
    ways = [scaling.receding(way, open_to) for way in (theta, theta * (scaling.metric == 0))]
    ways = [way / abs(way).max(axis=1, keepdims=True) for way in ways]
    least = -slack * abs(first)
    return only_where(last < least, falls, (oracle, ways, least), xp.zeros(len(theta), bool))


class Evidence(NamedTuple):
    """What the rows' margins say at the start of an outer iteration."""

    settled: Any  # The Newton step hardly moves them.
    escaped: Any  # Some have run so far that the Hessian may have lost sight of their direction.
    blurred: Any  # It has lost sight of a direction that moves all rows.
    right: Any  # All are positive.
    split: Any  # The unpenalised weights alone make all of them positive.
    recedes: Any  # Some direction raises one and lowers none.
    abandoned: Any  # Some are so far on the wrong side that a bounded loss has given them up.
    insatiable: Any  # The loss would gain from any larger margin.


def examine(
    oracle: Oracle, theta: Any, step: Any, flat_parts: Any, flat: Any, exact: bool
) -> Evidence:
    """`flat_parts` are directions that the Hessian cannot see, or if not `exact`, may not."""

    def of_step_and_loss(given: Any) -> Any:
        oracle, theta, step = given
        slopes = on_grid(oracle.margin_loss, PROBES, oracle.total)[1]
        (drift,) = oracle.largest(_drift, None, theta, step)
        return drift <= SETTLED, _is_insatiable(slopes[:, 1:]), slopes[:, 0]

    # Most fits are held by a penalty, and need only to have settled once they are `flat`.
    no, may_diverge = flat & False, oracle.loose.any(axis=1) | flat_parts.any(axis=(1, 2))
    given, unknown = (oracle, theta, step), (no, no, 0 * oracle.total)
    settled, insatiable, at_zero = only_where(flat | may_diverge, of_step_and_loss, given, unknown)
    may_diverge |= flat & (not oracle.loss.convex)
    of_rays = partial(_along_rays, exact)
    found = only_where(may_diverge, of_rays, (*given, flat_parts, at_zero), (no,) * 6)
    return Evidence(settled, *found, insatiable)


def _drift(_: None, margins: Any, gains: Any) -> Any:
    return [abs(gains) / (1 + abs(margins))]


def _effects(each: Any, margins: Any, by_probe: Any, *gains: Any) -> Any:
    loss, at_zero = each
    unsaturated = is_unsaturated(at_margins(loss, margins)[1], at_zero[:, None, None])
    saturated, by_probe = (~unsaturated).astype(margins.dtype), abs(by_probe)
    by_rows = -margins, saturated, saturated * -margins, by_probe, unsaturated * by_probe
    return *by_rows, *(x for gain in gains for x in (gain, -gain, unsaturated * abs(gain)))


def _along_rays(exact: bool, given: Any) -> Any:
    """The fields of `Evidence` from `escaped` to `abandoned`."""
    oracle, theta, step, flat_parts, at_zero = given
    xp, scaling, convex = theta.__array_namespace__(), oracle.scaling, oracle.loss.convex
    ways = xp.stack([theta, step, *xp.moveaxis(flat_parts, -1, 0)])
    ways = scaling.receding(ways, oracle.loose | (scaling.metric == 0))
    worst, saturated, wrong, probed, unsaturated_probed, *by_way = oracle.largest(
        _effects, (oracle.margin_loss, at_zero), theta, flat_parts[..., -1], *ways
    )
    rise, fall, felt = (xp.stack(by_way[first::3]) for first in range(3))
    reach = xp.maximum(rise, fall)
    # Nearly collinear columns give a flat part too, but it moves every row, not only far ones.
    unfelt = felt < UNFELT * reach if exact or not convex else saturated > 0
    escaped = ((reach > 1e-4) & unfelt)[2:].any(axis=0)  # Of the flat parts.
    blurred = (unsaturated_probed > xp.maximum(FELT, UNFELT * probed)) & exact
    recedes = ((rise > SETTLED) & (fall <= Precision.of(theta).slack * rise)).any(axis=0)
    return escaped, blurred, worst < 0, fall[0] < 0, recedes, (wrong > 0) & (not convex)


def judge(oracle: Oracle, state: State, evidence: Evidence, flat: Any) -> State:
    """End the fit or change its phase. `flat` says that the objective has stopped falling."""
    xp, insatiable = flat.__array_namespace__(), evidence.insatiable
    doubts = xp.where(flat & ~evidence.settled, state.doubts + 1, 0)
    restless = doubts >= PATIENCE
    suspect = insatiable & oracle.loose.any(axis=1) & (state.phase == RELEASED)
    proven = suspect & (evidence.split | flat & evidence.recedes) & oracle.falls_as_margins_rise
    diverges = proven | suspect & (restless | flat & evidence.escaped)
    # An objective that tends to 0 never stops falling, relatively.
    if not oracle.falls_as_margins_rise:
        diverges |= (
            suspect & evidence.split & (abs(state.value) < Precision.of(state.theta).damping)
        )

    # If every weight is penalised only the intercept can run away, under a non-convex loss.
    runaway = restless & evidence.abandoned
    gives_up = runaway | restless & (state.phase == CLEARED) | flat & ~insatiable
    ended = (state.phase != APPROACH) & (flat & evidence.settled | gives_up)
    status = xp.where(runaway, Status.UNBOUNDED.code, state.diagnosis)
    state = state._replace(status=xp.where(ended, status, RUNNING), doubts=doubts)

    diverging = returning(state, xp.where(proven, Status.SEPARATED.code, Status.UNBOUNDED.code))
    doubted = state._replace(status=xp.full_like(state.status, DOUBTED))
    diverging = diverging._replace(limit=xp.where(evidence.split, 0, diverging.limit))
    verdict = choose(
        proven | evidence.abandoned | (not oracle.falls_as_margins_rise), diverging, doubted
    )
    return choose(diverges, verdict, _returned(state, evidence))


def _returned(state: State, evidence: Evidence) -> State:
    """A fit that is back at the ridge's optimum ends there only if that can stand in."""
    back = (state.phase == RETURN) & (state.status == state.diagnosis)
    separated, margin = state.status == Status.SEPARATED.code, NEARLY * abs(state.limit)
    again = cleared(state)._replace(phase=state.phase)
    state = choose(back & evidence.split, state._replace(other_theta=state.theta), state)

    # Beside a far row, or along nearly collinear columns, the ridge is not tiny after all.
    distorts = back & separated & ~evidence.right & (state.value > state.limit + margin)
    distorts &= state.ridge * WEAKENING >= Precision.of(state.theta).least_ridge / 2
    state = choose(distorts, again._replace(ridge=state.ridge * WEAKENING), state)

    # A loss that is not convex may have run to an infinity that is worse than this plane.
    beats = back & ~separated & (state.value < state.limit - margin)
    released = _released(again)._replace(diagnosis=0 * state.diagnosis + Status.CONVERGED.code)
    return choose(beats, released, state)


def _released(state: State) -> State:
    return state._replace(phase=0 * state.phase + RELEASED, other_theta=state.theta)


def release(state: State, arrived: Any) -> State:
    """End the approach, once it has arrived near the ridge's optimum."""
    return choose(arrived & (state.phase == APPROACH), _released(state), state)


def returning(state: State, diagnosis: Any = Status.SEPARATED.code) -> State:
    """The fit on its way back to the ridge's optimum."""
    state = cleared(state)
    return state._replace(
        theta=state.other_theta,
        other_theta=state.theta,
        limit=state.value,
        phase=0 * state.phase + RETURN,
        diagnosis=(0 * state.diagnosis + diagnosis).astype(state.diagnosis.dtype),
    )


def cleared(state: State) -> State:
    """The fit, going on to an optimum that is known to be finite."""
    zero = 0 * state.phase
    return state._replace(status=zero + RUNNING, phase=zero + CLEARED, doubts=zero)
