"""Decides whether a batch borrows its curvature, fits the anchor, and chooses each member's proof."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from geolr_jax.fitting.data import Data
from geolr_jax.fitting.engine import Engine, as_rows
from geolr_jax.geometry import Plane
from geolr_jax.problems.problem import Point
from geolr_jax.quick import anchors, borrowed, hessians, own, walks
from geolr_jax.quick.anchors import Anchor, Pairs
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.own import Outcome
from geolr_jax.quick.readers import HostReader
from geolr_jax.quick.readings import Reading
from geolr_jax.solvers.state import Limits
from geolr_jax.trees import take

LEAST_FLOPS = 2e8  # Of one round of the members' own Hessians. Below it, borrowing saves nothing.
ANCHOR_ROWS, JUDGE_ROWS = 200, 16  # Per column.
LEAST_SHARE = 1 / 20  # Of the rows, for a judge. So it understates no gap by more than 20 times.
ANCHOR_TOL, ANCHOR_HESSIANS = 1e-4, 12
MOST_COLUMNS = 2048
MANY_COLUMNS = 256  # From here on, L-BFGS without any anchor beats a few Hessians.
PASSES, PASSES_WITHOUT_ANCHOR = 40, 400
JUDGE_PASSES = 8  # A judge is used if it costs no more.
FAINT_RIDGE = 1e-5  # It would leave a trace of the anchor's plane, which has seen held-out rows.


@dataclass(frozen=True)
class Lender:
    engine: Engine
    anchor: Anchor | None = None
    plane: Plane | None = None  # The anchor's, if it was fitted.
    loss_there: Any = None  # A `Point` of its mean loss.

    @property
    def learns_from_others(self) -> bool:
        return self.plane is not None and len(self.engine.origin) > 1

    def solve(
        self, objectives: Objectives, members: np.ndarray, theta: np.ndarray, limits: Limits
    ) -> Outcome:
        engine, anchor = self.engine, self.anchor
        rough = objectives.fit_float32 and not engine.sparse
        if anchor is None and rough:
            objectives = replace(objectives, reader=objectives.reader.for_many_passes())
        if anchor and objectives.cornered:
            method = hessians.learning(rough)
            memory: Any = np.broadcast_to(anchor.hessian, (members.size, *anchor.hessian.shape))
        else:
            method = anchors.method(anchor, self._class_curvatures(members))
            memory = Pairs.empty(theta, 1.0 if anchor else 0.25)

        if self.plane is None:
            point = objectives.at(theta, Reading(), False)[0]
        else:  # The first step costs no pass: it goes to the optimum of the anchor's model.
            theta, there = engine.coordinates(members, self.plane), self.loss_there
            value = there.value + objectives.penalty(theta)
            modelled = Point(
                theta, value, there.gradient * objectives.moving + objectives.l2 * theta
            )
            leap = walks.begin(objectives, method, memory, modelled)
            point = objectives.at(walks.ahead(objectives, leap), Reading(value=False), rough)[0]
            point = point._replace(value=value - leap.step.gap)
        walk = walks.begin(objectives, method, memory, point)

        by_ridge, judged = self._proofs(objectives, members)
        judge = partial(self._judge, objectives, members, rough) if judged.any() else None
        passes = PASSES if self.plane else PASSES_WITHOUT_ANCHOR // (4 if anchor else 1)
        plan = borrowed.Plan(method, passes, rough, by_ridge, judge, judged)
        return borrowed.solve(objectives, walk, plan, limits)

    def _class_curvatures(self, members: np.ndarray) -> Any:
        """Under softmax, a plane's curvature grows with its class's share."""
        shares = self.engine.moments.shares[self.engine.batch.sample[members]].mean(axis=0)
        return 1.0 if shares.size == 2 else 4 * (shares * (1 - shares))[:, None]

    def _proofs(self, objectives: Objectives, members: np.ndarray) -> tuple[Any, Any]:
        """Who may be proven by the ridge, and who by a judge. Loose weights need neither."""
        engine, frame = self.engine, objectives.frame
        weakest = np.where(frame.metric > 0, objectives.l2, np.inf).min(axis=1)
        by_ridge = (weakest > FAINT_RIDGE * self.learns_from_others) & (not objectives.cornered)
        count, size = np.unique(objectives.samples).size, engine.size
        flops = _judge_rows(engine) * size**2 * count / members.size + size**3
        is_cheap = flops <= JUDGE_PASSES * _pass_flops(engine, members.size)
        judged = ~frame.loose(take(engine.batch.penalty, members)).any(axis=1)
        return by_ridge, judged & (is_cheap | (weakest <= FAINT_RIDGE)) & (size <= MOST_COLUMNS)

    def _judge(
        self, objectives: Objectives, members: np.ndarray, rough: bool, places: Any, theta: Any
    ) -> np.ndarray:
        """Each sample's Hessian is read where its penalty is weakest, and so its curvature least."""
        engine, batch = self.engine, self.engine.batch.take(members[places])
        group = np.arange(places.size) if batch.loss.params else batch.sample
        order = np.lexsort((batch.penalty.l1 + batch.penalty.l2, group))
        _, first, leader = np.unique(group[order], return_index=True, return_inverse=True)
        leaders = take(objectives, places[order[first]])
        data = _some_rows(batch.data, _judge_rows(engine)).of_samples(leaders.samples)
        leaders = _on(leaders, data, engine.origin[0])
        found = leaders.at(theta[order[first]], Reading(hessian=True), rough)[1]
        return found[leader[np.argsort(order)]]


def lender(engine: Engine, members: np.ndarray, warm: bool) -> Lender | None:
    """None where each member's own Hessians are quicker."""
    batch, count, p = engine.batch, members.size, engine.d + 1
    if not engine.shared or (engine.n * engine.size**2 * count < LEAST_FLOPS and p <= MANY_COLUMNS):
        return None
    fitted = engine.frame.planes == 1 and not any(batch.data.varying)
    rows = _anchor_rows(engine) if fitted else min(engine.n, max(40 * p, 4096))
    flops = (5 if fitted else 1) * rows * p**2 + 20 * p**3
    shares_work = engine.n * count * engine.frame.planes**2 >= 4 * rows
    affordable = flops <= 40 * count * _pass_flops(engine, count) and p <= MOST_COLUMNS
    if shares_work and affordable and not (warm and fitted):
        return _anchored(engine, members, rows, fitted)
    return Lender(engine) if engine.size > MANY_COLUMNS and not batch.has_corners else None


def _anchored(engine: Engine, members: np.ndarray, rows: int, fitted: bool) -> Lender | None:
    """The anchor has the batch's mean weights and its weakest penalty.

    With other labels for each member or plane, only the Hessian at θ = 0 is common to all.
    """
    batch, p = engine.batch.take(members), engine.d + 1
    data, samples = _some_rows(batch.data, rows), np.unique(batch.sample)
    weight = data.weight[samples[:: -(-samples.size // 256)]]
    weight = (weight / np.maximum(weight.sum(1, keepdims=True, dtype=float), 1e-300)).sum(0)
    data = data.of_samples(0).reweighted(weight[None])
    fullest = (engine.frame.gain > 0).sum(axis=1)[batch.sample]
    strength = batch.penalty.l1 + batch.penalty.l2
    weakest, strongest = (members[[at]] for at in np.lexsort((strength, -fullest))[[0, -1]])
    pooled = engine.objectives(weakest)
    if pooled.frame.planes > 1:
        frame = pooled.frame._replace(**take(_by_coordinate(pooled), np.s_[:, :p]))
        pooled = replace(pooled, frame=frame, l1=pooled.l1[:, :p], l2=pooled.l2[:, :p])
        data = data.against_the_rest(0)
    pooled = _on(pooled, data if fitted else replace(data, offset=None), engine.origin[0])
    rest = pooled.frame.rest * fitted
    walk = own.approach(pooled, rest, ANCHOR_TOL, ANCHOR_HESSIANS * fitted, pooled.fit_float32)
    hessian, (theta, value, gradient) = walk.memory[0], walk.point
    if not (np.isfinite(hessian).all() and hessian.any()):
        return None
    typical = np.sqrt(pooled.l2[0] * engine.objectives(strongest).l2[0, :p])
    anchor = Anchor.of(hessian + np.diag(~pooled.moving[0] * hessian.max()), typical)
    if not fitted:
        return Lender(engine, anchor)
    there = Point(theta, value - pooled.penalty(theta), gradient - pooled.l2 * theta)
    return Lender(engine, anchor, engine.plane(weakest, theta), there)


def _by_coordinate(objectives: Objectives) -> dict[str, Any]:
    return {name: part for name, part in objectives.frame._asdict().items() if name != "center"}


def _on(objectives: Objectives, data: Data, origin: np.ndarray) -> Objectives:
    """The same objectives on other rows, with a sample for each."""
    total = data.weight.sum(axis=1, dtype=float)
    reader = HostReader(as_rows(data), origin)
    return replace(objectives, reader=reader, samples=np.arange(total.size), total=total)


def _some_rows(data: Data, count: int) -> Data:
    """One from each stretch, at a random place, since data can be periodic."""
    n = data.weight.shape[1]
    if count >= n:
        return data
    edges = np.arange(count + 1) * n // count
    return data.of_rows(np.random.default_rng(0).integers(edges[:-1], edges[1:]))


def _anchor_rows(engine: Engine) -> int:
    return min(engine.n, max(ANCHOR_ROWS * engine.d, int(LEAST_SHARE * engine.n), 4096))


def _judge_rows(engine: Engine) -> int:
    return min(engine.n, max(JUDGE_ROWS * engine.d, int(LEAST_SHARE * engine.n)))


def _pass_flops(engine: Engine, count: int) -> float:
    """For each member, in the time of a matrix product's. A few members wait for memory."""
    return engine.n * (engine.d * (4 * engine.frame.planes + 40 / count) + 100)
