"""One fit within a compiled program, where its objective can be differentiated in every input."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from geolr_jax.losses import Loss
from geolr_jax.penalties import Penalty
from geolr_jax.problems.along_margin import along_margin
from geolr_jax.problems.kinks import Kinks
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.orthants import Breakpoints
from geolr_jax.problems.passes import TracedOperator
from geolr_jax.problems.penalty_function import PenaltyFunction
from geolr_jax.problems.rows import Moments, Rows, without_absent
from geolr_jax.problems.scaling import Scaling
from geolr_jax.problems.scoring import Scoring
from geolr_jax.trees import as_batch, take


class Problem(NamedTuple):
    rows: Rows
    moments: Moments
    scaling: Scaling
    loss: Loss
    penalty: Penalty
    function: PenaltyFunction | None = None
    ridge: Any = 0.0  # A further L2 penalty, on the weights that nothing else keeps finite.
    rounding: Any = None  # As in `Scoring`.

    @property
    def l1(self) -> Array:
        """The L1 strength on each coordinate."""
        return self.scaling.strengths(self.penalty).l1

    @property
    def l2(self) -> Array:
        """The L2 strength on each coordinate."""
        scaling, penalty = self.scaling, self.penalty
        return scaling.strengths(penalty).l2 + self.ridge * scaling.loose(penalty)

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.loss, self.rounding)

    @property
    def breakpoints(self) -> Breakpoints:
        return Breakpoints(self.l1, self.scaling.lower, self.scaling.upper)

    @property
    def present(self) -> Any:
        return (
            self.moments.shares > 0 if self.scaling.planes > 1 and self.loss.drops_absent else None
        )

    def feasible(self, theta: Array) -> Array:
        return self.scaling.feasible(theta, self.loss.unit_normal)

    def scores(self, theta: Array, rows: Rows) -> Array:
        return rows.scores(without_absent(self.scaling.coefficients(theta), self.present))

    def mean_loss(self, scores: Array, rows: Rows) -> Array:
        """These rows' part of it."""
        return self.scoring.total(scores, rows) / self.moments.total

    def own_penalty(self, theta: Array) -> Any:
        """The user's function, if there is one."""
        return 0 if self.function is None else self.function(self.scaling.gain, theta)

    def oracle(self) -> Oracle:
        """As a batch of one."""
        rows, total, kinks = self.rows, self.moments.total, None
        if not self.loss.smooth and self.rounding is None:
            kinks = Kinks.of(as_batch(along_margin(self.loss, 2), jnp), total[None])
        extremes = rows.row_data and take(
            rows.row_data, (..., rows.row_data.extreme_rows(rows.weight > 0))
        )
        each = 0, total, None, self.scaling, self.loss, self.l1, self.l2, self.function, extremes
        oracle = Oracle(
            TracedOperator(rows), True, *each, self.present, None, self.rounding, rows.extra
        )
        return replace(as_batch(oracle, jnp), kinks=kinks)
