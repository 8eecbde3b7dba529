"""Losses whose slope jumps, such as a hinge, by the method of multipliers.

Each row holds a multiplier: how much of a kink's jump its slope has taken. Newton's method works
on a loss whose kinks are rounded off around those, and the multipliers then follow its slopes.
Their fixed point is the exact optimum, so the rounding never has to become sharp.
"""

from typing import Any, NamedTuple

from geolr_jax.operators.blocks import inner
from geolr_jax.problems.derivatives import at_margins
from geolr_jax.problems.oracle import Oracle, Point
from geolr_jax.solvers.descent import norm

FIRST_ROUNDING = 3.0  # In units of margin.
SHARPENING = 1.4  # Per update of the multipliers.
STRIDE = 10.0  # Times 1 + ‖θ‖: the longest step along a direction in which no row curves.
SOLVED = 0.01  # The multipliers wait until the gap is this share of what their update is worth.
SMALLEST_OBJECTIVE = 1e-4  # A hinge can reach 0. Below this, tolerances stop being relative.


def stiffness(oracle: Oracle, point: Point) -> Any:
    """Curvature to add, since only rows near a kink have any. It vanishes at the optimum."""
    slope = oracle.breakpoints.orthant(point.theta, point.gradient).pseudo_gradient(point.gradient)
    return (norm(slope) / STRIDE / (1 + norm(point.theta)))[:, None]


class Update(NamedTuple):
    multipliers: Any
    width: Any
    worth: Any  # Of the change in the multipliers, in units of the objective.
    gap: Any  # The duality gap, were θ the optimum of the rounded loss.
    mean_loss: Any  # Without the rounding.


def update(stage: Oracle, theta: Any) -> Update:
    xp, rounding = theta.__array_namespace__(), stage.rounding
    weight, margins = stage.margins(theta)
    past, taken = rounding.taken(margins, stage.multipliers)
    jumps = rounding.kinks.jumps[..., None]
    multipliers, jump = taken[:, 0], jumps[:, 0]
    if stage.loss.kinks > 1:  # A row's multiplier is that of its nearest kink.
        nearest = xp.argmin(xp.where(jumps > 0, abs(past), xp.inf), axis=1, keepdims=True)
        multipliers, jump = (xp.take_along_axis(x, nearest, axis=1)[:, 0] for x in (taken, jumps))

    def mean(values: Any) -> Any:
        return inner(values, weight) / stage.total

    worth = rounding.width * mean(jump * (multipliers - stage.multipliers) ** 2)
    gap = mean((jumps * ((past > 0) - taken) * past).sum(axis=1))
    width = xp.maximum(rounding.width / SHARPENING, xp.finfo(past.dtype).eps ** 0.5 / 10)
    return Update(multipliers, width, worth, gap, mean(at_margins(stage.margin_loss, margins)[0]))
