"""A line search that reads X once, since margins are linear along a step.

Under a loss that is flat in places, rows that the Hessian never saw bar a step. Backtracking stops
short of them, again and again. This goes on until they curve, so that the next Hessian has them.
"""

from typing import Any, NamedTuple

from geolr_jax.operators.blocks import inner
from geolr_jax.problems.derivatives import weighted_at_margins
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.scoring import Scoring
from geolr_jax.solvers.descent import Iterate
from geolr_jax.trees import repeat

LEVEL = 0.1  # Of the first slope.
MOST_TRIALS = 60


class _Bracket(NamedTuple):
    low: Any
    high: Any
    length: Any
    found: Any
    trials: Any


def may_be_barred(oracle: Oracle) -> bool:
    """Whether the search is needed, and valid. A likelihood is nowhere flat."""
    loss = oracle.loss
    is_linear = oracle.is_of_margins and oracle.scaling.planes == 1
    return is_linear and loss.convex and not (loss.unit_normal or loss.probability)


def best_length(oracle: Oracle, iterate: Iterate) -> Any:
    """Where a convex objective levels off along the step, or else the iterate's own length."""
    theta, step, high = iterate.point.theta, iterate.step, iterate.length
    fixed = oracle, theta, step, *oracle.margins(theta, step.direction)
    start = _Bracket(0 * high, high, high, high < 0, 0 * iterate.moves)
    return repeat(_narrowed, _is_open, fixed, start).length


def _is_open(_: Any, bracket: _Bracket) -> Any:
    return ~bracket.found & (bracket.trials < MOST_TRIALS)


def _narrowed(fixed: Any, bracket: _Bracket) -> _Bracket:
    """Newton's step on the length if that stays inside the bracket, and otherwise bisection."""
    (oracle, theta, step, weight, margins, gains), (low, high, length, _, trials) = fixed, bracket
    xp, way, share = length.__array_namespace__(), step.direction, length[:, None]
    theta, margins = theta + share * way, margins + share * gains
    scoring = Scoring(oracle.margin_loss, oracle.rounding)
    _, slopes, bends = weighted_at_margins(scoring, margins, weight, oracle.multipliers)
    by_penalty = inner(oracle.l1 * xp.sign(theta) + oracle.l2 * theta, way)
    slope = inner(slopes, gains) / oracle.total + by_penalty
    bend = inner(bends, gains**2) / oracle.total + inner(oracle.l2, way**2)
    if (function := oracle.function) is not None:
        slope += inner(function.value_and_gradient(oracle.scaling.gain, theta)[1], way)
        bend += inner(function.bend(oracle.scaling.gain, theta, way), way)

    low, high = xp.where(slope < 0, length, low), xp.where(slope < 0, high, length)
    found = (abs(slope) <= LEVEL * step.decrease) | (low == high)
    guess, edge = length - slope / bend, (high - low) / 100
    guess = xp.where((low < guess) & (guess < high - edge), guess, (low + high) / 2)
    return _Bracket(low, high, xp.where(found, length, guess), found, trials + 1)
