"""A line search that reads X once, since scores are linear along a step.

Under a loss that is flat in places, rows that the Hessian never saw bar a step. Backtracking stops
short of them, again and again. This goes on until they curve, so that the next Hessian has them.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.penalties import Penalty
from geolr_jax.problems.problem import Problem
from geolr_jax.solvers.descent import Iterate

LEVEL = 0.1  # Of the first slope.
MOST_HALVINGS = 60


def may_be_barred(problem: Problem) -> bool:
    """Whether the search is needed, and valid. A likelihood is nowhere flat."""
    loss = problem.loss
    return (
        loss.convex and not (loss.unit_normal or loss.probability) and problem.scaling.planes == 1
    )


def best_length(stage: Problem, iterate: Iterate) -> Array:
    """Where a convex objective levels off along the step, or else the iterate's own length."""
    theta, direction = iterate.point.theta, iterate.step.direction
    rows = stage.rows._replace(weight=stage.rows.weight.astype(theta.dtype))
    scores, change = rows.map(
        lambda part: jnp.stack([stage.scores(theta, part), stage.products(direction, part)]), (2,)
    )

    def along(length: Array) -> Array:
        penalty = Penalty(stage.l1, stage.l2)(theta + length * direction)
        return stage.scoring.mean_loss(scores + length * change, rows) + penalty

    def halve(search: Any) -> Any:
        low, high, length, _, count = search
        slope = jax.jvp(along, (length,), (jnp.ones_like(length),))[1]
        low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
        found = (jnp.abs(slope) <= LEVEL * iterate.step.decrease) | (low == high)
        return low, high, jnp.where(found, length, (low + high) / 2), found, count + 1

    start = (
        jnp.zeros_like(iterate.length),
        iterate.length,
        iterate.length,
        jnp.array(False),
        jnp.int32(0),
    )
    return lax.while_loop(lambda s: ~s[3] & (s[4] < MOST_HALVINGS), halve, start)[2]
