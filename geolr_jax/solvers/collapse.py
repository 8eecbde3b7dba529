"""Whether a plane has given its positive class up, as a bounded loss does with a rare one."""

from typing import Any

from geolr_jax.losses import MarginLoss
from geolr_jax.operators.blocks import inner
from geolr_jax.problems.derivatives import at_margins, on_grid
from geolr_jax.problems.jobs import OfBlock
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.rows import Rows

FEW = 0.05  # Of the class's weight.
FAINT = 0.25  # Of the slope at margin 0.


def gives_up(oracle: Oracle, theta: Any) -> Any:
    """Hardly any of the class's rows is on its side, and the others hardly pull.

    A strong penalty also leaves a rare class on the wrong side, but there its rows still pull.
    """
    loss = oracle.margin_loss
    total, right, pull = oracle.read(_OF_POSITIVES, loss, oracle.coefficients(theta))
    at_zero = abs(on_grid(loss, [0], oracle.total)[1][:, 0])
    return (right < FEW * total) & (pull < FAINT * at_zero * total)


def _of_positives(rows: Rows, loss: MarginLoss, coefficients: Any) -> Any:
    xp = rows.weight.__array_namespace__()
    weight = rows.weight * (rows.labels if rows.targets is None else rows.targets[:, 1])
    scores = xp.where(weight > 0, rows.scores(coefficients), 0)
    slopes = at_margins(loss, scores)[1]
    return weight.sum(-1), inner(weight, 1.0 * (scores > 0)), inner(weight, abs(slopes))


_OF_POSITIVES = OfBlock(_of_positives)
