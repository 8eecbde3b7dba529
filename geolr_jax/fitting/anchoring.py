"""Decides whether a batch borrows its curvature, fits the anchor, and chooses the proofs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from geolr_jax.fitting.data import Data
from geolr_jax.fitting.survey import Survey, as_rows
from geolr_jax.matrices import sparse
from geolr_jax.matrices.containers import is_sparse
from geolr_jax.matrices.remote import Resident, hosts_of
from geolr_jax.problems.problem import Point
from geolr_jax.quick import anchors, borrowed, own, steps, walks
from geolr_jax.quick.anchors import Anchor, Pairs
from geolr_jax.quick.borrowed import Judges, Plan
from geolr_jax.quick.matrices import LARGEST, Matrices
from geolr_jax.quick.objectives import Objectives
from geolr_jax.quick.own import Outcome
from geolr_jax.quick.readers import DeviceReader, HostReader
from geolr_jax.quick.readings import Reading
from geolr_jax.quick.walks import Method
from geolr_jax.solvers.state import Limits
from geolr_jax.trees import take

LEAST_FLOPS = 2e8  # Of one round of the members' own Hessians. Below it, borrowing saves nothing.
ANCHOR_ROWS, GRAM_ROWS, JUDGE_ROWS, FEWEST_ROWS = 200, 40, 16, 6  # Per column.
SMALL_SAMPLE = 5000  # Rows.
MOST_FETCHED = 2**22  # Cells.
LEAST_SHARE = 1 / 20  # Of the rows, for a judge. So it understates no gap by more than 20 times.
ANCHOR_TOL, ANCHOR_HESSIANS = 1e-3, 12
MANY_COLUMNS = 256  # From here on, L-BFGS without any anchor beats a few Hessians.
PASSES, MOST_PASSES = 60, 400
ANCHOR_PASSES, JUDGE_PASSES = 40, 8  # Each is used if it costs no more.
POLISH = 1e-6  # Times tol.
FAINT_RIDGE = 1e-5  # It would leave a trace of the anchor's plane, which has seen held-out rows.


@dataclass(frozen=True)
class Lender:
    survey: Survey
    anchor: Anchor | None = None
    plane: Any = None  # The anchor's, if it was fitted.
    loss_there: Any = None  # A `Point` of its mean loss.

    @property
    def learns_from_others(self) -> bool:
        return self.plane is not None and len(self.survey.origin) > 1

    def solve(
        self, objectives: Objectives, members: np.ndarray, theta: np.ndarray, limits: Limits
    ) -> Outcome:
        survey, anchor = self.survey, self.anchor
        rough = objectives.fit_float32 and not survey.sparse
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
        if not survey.affords_hessians:  # No Hessian can polish it.
            plan = plan._replace(polish=POLISH)
        return borrowed.solve(objectives, walk, plan, limits)

    @property
    def _passes(self) -> int:
        """About the cost of what comes next, if these fail."""
        size = self.survey.size
        if self.plane:
            return PASSES
        return (
            PASSES + size // (5 if self.anchor else 20)
            if self.survey.affords_hessians
            else MOST_PASSES
        )

    def _leap(
        self, objectives: Objectives, members: np.ndarray, method: Method, remember: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first step costs no pass. For each penalty, it goes to the optimum of the model."""
        survey, there = self.survey, self.loss_there
        l1, l2 = take(survey.batch.penalty, members)
        _, first, same = np.unique(l1 + 1j * l2, return_index=True, return_inverse=True)
        objectives, theta = take(objectives, first), survey.coordinates(members[first], self.plane)
        value = there.value + objectives.penalty(theta)
        point = Point(theta, value, there.gradient * objectives.moving + objectives.l2 * theta)
        walk = walks.begin(objectives, method, remember(theta), point)
        plane = survey.plane(members[first], walks.ahead(objectives, walk))
        return survey.coordinates(members, take(plane, same)), (value - walk.step.gap)[same]

    def _class_curvatures(self, members: np.ndarray) -> Any:
        """Under softmax, a plane's curvature grows with its class's share."""
        shares = self.survey.moments.shares[self.survey.batch.sample[members]].mean(axis=0)
        return 1.0 if shares.size == 2 else 4 * (shares * (1 - shares))[:, None]

    def _proofs(self, objectives: Objectives, members: np.ndarray) -> tuple[Any, Any]:
        """Who may be proven by the ridge, and who by a judge. Loose weights need neither."""
        survey, frame = self.survey, objectives.frame
        weakest = np.where(frame.metric > 0, objectives.l2, np.inf).min(axis=1)
        by_ridge = (weakest > FAINT_RIDGE * self.learns_from_others) & (not objectives.cornered)
        count, size = np.unique(objectives.samples).size, survey.size
        flops = _judge_rows(survey) * size**2 * count / members.size + size**3
        is_cheap = flops <= JUDGE_PASSES * _pass_flops(survey, members.size)
        judged = ~frame.loose(take(survey.batch.penalty, members)).any(axis=1)
        judged &= survey.in_memory and not survey.placement.accelerated  # Judges are the host's.
        return by_ridge, judged & (is_cheap | (weakest <= FAINT_RIDGE)) & survey.affords_hessians

    def _judges(
        self, objectives: Objectives, members: np.ndarray, rough: bool, places: Any, theta: Any
    ) -> Judges:
        """A sample's Hessian is read where its penalty is weakest, and so its curvature least."""
        survey, batch = self.survey, self.survey.batch.take(members[places])
        group = np.arange(places.size) if batch.loss.params else batch.sample
        order = np.lexsort((batch.penalty.l1, batch.penalty.l2, group))
        _, first, which = np.unique(group[order], return_index=True, return_inverse=True)
        leaders, which = take(objectives, places[order[first]]), which[np.argsort(order)]
        # A judge that many share can afford more rows, which heavy tails need.
        rows = max(_judge_rows(survey), SMALL_SAMPLE * (places.size >= 8 * first.size))
        data = _some_rows(batch.data, rows).of_samples(leaders.samples)
        gain = leaders.frame.gain.max(axis=0)[: survey.d]
        data = data.reweighted(data.weight * ~_are_far(data, survey.origin[0], gain))
        least = LEAST_SHARE * leaders.total  # These rows may have missed the heavy ones.
        leaders = _on(leaders, data, survey)
        leaders = replace(leaders, total=np.maximum(leaders.total, least))
        hessians = leaders.at(theta[order[first]], Reading(hessian=True), rough)[1]
        sound = Matrices.of(leaders, hessians, rough).are_well_conditioned(leaders.moving, rough)
        sound = sound[which]
        if first.size < places.size and not sound.all():  # A stronger ridge may make up for it.
            others = take(objectives, places[~sound])
            matrices = Matrices.of(others, hessians, rough, which[~sound])
            sound[~sound] = matrices.are_well_conditioned(others.moving, rough)
        return Judges(hessians, which, sound)


def may_pay(survey: Survey, count: int) -> bool:
    """Otherwise each member's own Hessians are quicker."""
    dear = survey.n * survey.size**2 * count >= LEAST_FLOPS or survey.d > MANY_COLUMNS
    return survey.shared and dear and survey.batch.loss.convex


def lenders(survey: Survey, members: np.ndarray, warm: bool) -> Iterator[Lender]:
    """To be tried in turn, for as long as some member is not proven."""
    batch, count, p = survey.batch, members.size, survey.d + 1
    if not may_pay(survey, count):
        return
    fitted = survey.frame.planes == 1 and not any(batch.data.varying)
    rows = _anchor_rows(survey) if fitted else min(survey.n, max(GRAM_ROWS * p, SMALL_SAMPLE))
    flops = (5 if fitted else 1) * rows * p**2 + 20 * p**3
    shares_work = survey.n * count * survey.frame.planes**2 >= 4 * rows
    affordable = flops <= ANCHOR_PASSES * count * _pass_flops(survey, count) and p <= LARGEST
    if shares_work and affordable and not (warm and fitted):
        yield from filter(None, [_anchored(survey, members, rows, fitted)])
    elif survey.size > MANY_COLUMNS and not batch.has_corners:
        yield Lender(survey)
        if 2 * FEWEST_ROWS * p <= survey.n and p <= LARGEST:
            yield from filter(None, [_anchored(survey, members, FEWEST_ROWS * p, False)])


def _anchored(survey: Survey, members: np.ndarray, rows: int, fitted: bool) -> Lender | None:
    """The anchor has the batch's mean weights and its weakest penalty.

    With other labels for each member or plane, only the Hessian at θ = 0 is common to all.
    """
    batch, p = survey.batch.take(members), survey.d + 1
    X = batch.data.features.values
    if survey.streamed or hosts_of(X).many:  # These rows come into memory.
        rows = min(rows, max(MOST_FETCHED // p, FEWEST_ROWS * p))
    data, samples = _some_rows(batch.data, rows), np.unique(batch.sample)
    weight = np.asarray(data.weight[samples[:: -(-samples.size // 256)]])
    weight = (weight / np.maximum(weight.sum(1, keepdims=True, dtype=float), 1e-300)).sum(0)
    data = data.of_samples(0).reweighted(weight[None])
    fullest = (survey.frame.gain > 0).sum(axis=1)[batch.sample]
    strength = batch.penalty.l1 + batch.penalty.l2
    weakest = members[np.lexsort((strength, -fullest))[:1]]
    pooled = survey.objectives(weakest)
    strongest = pooled.frame.strengths(take(batch.penalty, batch.penalty.l2.argmax())).l2[0, :p]
    if pooled.frame.planes > 1:
        frame = pooled.frame._replace(**take(_by_coordinate(pooled), np.s_[:, :p]))
        pooled = replace(pooled, frame=frame, l1=pooled.l1[:, :p], l2=pooled.l2[:, :p])
        data = data.against_the_rest(0)
    pooled = _on(pooled, data if fitted else replace(data, offset=None), survey)
    rest = pooled.frame.rest * fitted
    passes = ANCHOR_HESSIANS * fitted
    walk = own.descend(pooled, rest, own.within(ANCHOR_TOL), passes, pooled.fit_float32)
    # Processes with other numbers of cores round differently, but must take the same steps.
    hessian, (theta, value, gradient) = hosts_of(X).gathered((walk.memory[0], walk.point))[0]
    hessian[np.diag_indices(p)] += ~pooled.moving[0] * hessian.diagonal().max()
    anchor = Anchor.of(hessian, pooled.l2[0], strongest)
    if anchor is None or not fitted:
        return anchor and Lender(survey, anchor)
    there = Point(theta, value - pooled.penalty(theta), gradient - pooled.l2 * theta)
    return Lender(survey, anchor, survey.plane(weakest, theta), there)


def _by_coordinate(objectives: Objectives) -> dict[str, Any]:
    return {name: part for name, part in objectives.frame._asdict().items() if name != "center"}


def _on(objectives: Objectives, data: Data, survey: Survey) -> Objectives:
    """The same objectives on other rows, with a sample for each."""
    total = data.weight.sum(axis=1, dtype=float)
    rows = as_rows(data), survey.origin[0], data.planes
    on_device = isinstance(data.features.values, Resident)
    reader = DeviceReader(*rows, True, survey.placement.first) if on_device else HostReader(*rows)
    return replace(objectives, reader=reader, samples=np.arange(total.size), total=total)


def _are_far(data: Data, origin: np.ndarray, gain: np.ndarray) -> np.ndarray:
    X = data.features.values
    if is_sparse(X):
        return (abs(sparse.less(X, origin)) * gain > borrowed.FARTHEST).sum(axis=1) > 0
    reach = borrowed.FARTHEST / gain
    return np.any((origin + reach < X) | (origin - reach > X), axis=1)


def _some_rows(data: Data, count: int) -> Data:
    """One from each stretch, at a random place, since data can be periodic."""
    n = data.weight.shape[1]
    if count >= n:
        return data
    edges = np.arange(count + 1) * n // count
    return data.of_rows(np.random.default_rng(0).integers(edges[:-1], edges[1:]))


def _anchor_rows(survey: Survey) -> int:
    rows = max(ANCHOR_ROWS * survey.d, int(LEAST_SHARE * survey.n), SMALL_SAMPLE)
    return rows if 2 * rows < survey.n else survey.n


def _judge_rows(survey: Survey) -> int:
    return min(survey.n, max(JUDGE_ROWS * survey.d, int(LEAST_SHARE * survey.n)))


def _pass_flops(survey: Survey, count: int) -> float:
    """For each member, in the time of a matrix product's. A few members wait for memory."""
    return survey.n * (survey.d * (4 * survey.frame.planes + 40 / count) + 100)
