"""Decides whether a batch borrows its curvature, fits the anchor, and chooses each member's proof."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from geolr_jax.fitting.data import Data
from geolr_jax.fitting.engine import Engine, as_rows
from geolr_jax.geometry import Plane
from geolr_jax.problems.problem import Point
from geolr_jax.quick import anchors, borrowed, own, steps, walks
from geolr_jax.quick.anchors import Anchor, Pairs
from geolr_jax.quick.borrowed import Judges, Plan
from geolr_jax.quick.matrices import Matrices
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.own import Outcome
from geolr_jax.quick.readers import HostReader
from geolr_jax.quick.readings import Reading
from geolr_jax.quick.walks import Method
from geolr_jax.solvers.conjugate import STRICTER
from geolr_jax.solvers.state import Limits
from geolr_jax.trees import take

LEAST_FLOPS = 2e8  # Of one round of the members' own Hessians. Below it, borrowing saves nothing.
ANCHOR_ROWS, JUDGE_ROWS, FEWEST_ROWS = 200, 16, 6  # Per column.
LEAST_SHARE = 1 / 20  # Of the rows, for a judge. So it understates no gap by more than 20 times.
ANCHOR_TOL, ANCHOR_HESSIANS = 1e-3, 12
MOST_COLUMNS = 2048
MANY_COLUMNS = 256  # From here on, L-BFGS without any anchor beats a few Hessians.
PASSES, MOST_PASSES = 60, 400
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
            method, remember = steps.by_mending(anchor.hessian, rough), steps.Mends.empty
        else:
            method = anchors.method(anchor, self._class_curvatures(members))
            remember = partial(Pairs.empty, scale=1.0 if anchor else 0.25)  # type: ignore[assignment]
        if self.plane is None:
            point = objectives.at(theta, Reading(), False)[0]
        else:
            theta, value = self._leap(objectives, members, method, remember)
            point = objectives.at(theta, Reading(value=False), rough)[0]._replace(value=value)
        walk = walks.begin(objectives, method, remember(theta), point)

        judges = partial(self._judges, objectives, members, rough)
        plan = Plan(method, self._passes, rough, *self._proofs(objectives, members), judges)
        if engine.size > MOST_COLUMNS:  # Hardly any coordinate weighs in the gap.
            plan = plan._replace(polish=STRICTER)
        return borrowed.solve(objectives, walk, plan, limits)

    @property
    def _passes(self) -> int:
        """About the cost of what comes next, if these fail."""
        size = self.engine.size
        if self.plane:
            return PASSES
        return MOST_PASSES if size > MOST_COLUMNS else PASSES + size // (5 if self.anchor else 20)

    def _leap(
        self, objectives: Objectives, members: np.ndarray, method: Method, remember: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first step costs no pass. For each penalty, it goes to the optimum of the model."""
        engine, there = self.engine, self.loss_there
        l1, l2 = take(engine.batch.penalty, members)
        _, first, same = np.unique(l1 + 1j * l2, return_index=True, return_inverse=True)
        objectives, theta = take(objectives, first), engine.coordinates(members[first], self.plane)
        value = there.value + objectives.penalty(theta)
        point = Point(theta, value, there.gradient * objectives.moving + objectives.l2 * theta)
        walk = walks.begin(objectives, method, remember(theta), point)
        plane = engine.plane(members[first], walks.ahead(objectives, walk))
        return engine.coordinates(members, take(plane, same)), (value - walk.step.gap)[same]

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

    def _judges(
        self, objectives: Objectives, members: np.ndarray, rough: bool, places: Any, theta: Any
    ) -> Judges:
        """Each sample's Hessian is read where its penalty is weakest, and so its curvature least."""
        engine, batch = self.engine, self.engine.batch.take(members[places])
        group = np.arange(places.size) if batch.loss.params else batch.sample
        order = np.lexsort((batch.penalty.l1, batch.penalty.l2, group))
        _, first, which = np.unique(group[order], return_index=True, return_inverse=True)
        leaders, which = take(objectives, places[order[first]]), which[np.argsort(order)]
        data = _some_rows(batch.data, _judge_rows(engine)).of_samples(leaders.samples)
        leaders = _on(leaders, data, engine.origin[0])
        hessians = leaders.at(theta[order[first]], Reading(hessian=True), rough)[1]
        sound = Matrices.of(leaders, hessians, rough).are_well_conditioned(leaders.moving, rough)
        return Judges(hessians, which, sound[which])


def may_pay(engine: Engine, count: int) -> bool:
    """Otherwise each member's own Hessians are quicker."""
    return engine.shared and (
        engine.n * engine.size**2 * count >= LEAST_FLOPS or engine.d > MANY_COLUMNS
    )


def lenders(engine: Engine, members: np.ndarray, warm: bool) -> list[Callable[[], Lender | None]]:
    """To be tried in turn. Each is made when it is first needed."""
    batch, count, p = engine.batch, members.size, engine.d + 1
    fitted = engine.frame.planes == 1 and not any(batch.data.varying)
    rows = _anchor_rows(engine) if fitted else min(engine.n, max(40 * p, 4096))
    flops = (5 if fitted else 1) * rows * p**2 + 20 * p**3
    shares_work = engine.n * count * engine.frame.planes**2 >= 4 * rows
    affordable = flops <= 40 * count * _pass_flops(engine, count) and p <= MOST_COLUMNS
    if shares_work and affordable and not (warm and fitted):
        made = _anchored(engine, members, rows, fitted)
        return [lambda: made]
    if engine.size <= MANY_COLUMNS or batch.has_corners:
        return []
    few = FEWEST_ROWS * p
    by_gram = [cache(partial(_anchored, engine, members, few, False))]
    return [partial(Lender, engine), *by_gram * (2 * few <= engine.n and p <= MOST_COLUMNS)]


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
    passes = ANCHOR_HESSIANS * fitted
    walk = own.descend(pooled, rest, own.within(ANCHOR_TOL), passes, pooled.fit_float32)
    hessian, (theta, value, gradient) = walk.memory[0], walk.point
    hessian[np.diag_indices(p)] += ~pooled.moving[0] * hessian.diagonal().max()
    anchor = Anchor.of(hessian, pooled.l2[0], engine.objectives(strongest).l2[0, :p])
    if anchor is None or not fitted:
        return anchor and Lender(engine, anchor)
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
    rows = max(ANCHOR_ROWS * engine.d, int(LEAST_SHARE * engine.n), 4096)
    return rows if 2 * rows < engine.n else engine.n


def _judge_rows(engine: Engine) -> int:
    return min(engine.n, max(JUDGE_ROWS * engine.d, int(LEAST_SHARE * engine.n)))


def _pass_flops(engine: Engine, count: int) -> float:
    """For each member, in the time of a matrix product's. A few members wait for memory."""
    return engine.n * (engine.d * (4 * engine.frame.planes + 40 / count) + 100)
