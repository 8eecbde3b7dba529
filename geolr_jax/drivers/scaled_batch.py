"""A batch with its column statistics, the standardised coordinates, and its oracle."""

import math
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.geometry import Plane
from geolr_jax.inputs.batch import Batch
from geolr_jax.inputs.checks import LARGEST_VALUE
from geolr_jax.inputs.dataset import Dataset, compact
from geolr_jax.inputs.processes import require_same
from geolr_jax.inputs.traits import kinks_of
from geolr_jax.operators.blocks import Block
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.host import CACHED_CELLS
from geolr_jax.operators.origins import typical_row, typical_sparse_row
from geolr_jax.operators.out_of_core import OutOfCore, cut, hosts_of, is_streamed
from geolr_jax.problems.jobs import Powers
from geolr_jax.problems.kinks import Kinks
from geolr_jax.problems.oracle import Oracle
from geolr_jax.problems.passes import (
    MOST_ON_HOST,
    MOST_PLANES,
    DeviceOperator,
    HostOperator,
    Operator,
    StreamOperator,
)
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.problems.scaling import Scaling
from geolr_jax.programs import MEDIUM, compiled, is_built_in
from geolr_jax.solvers.hessians import LARGEST
from geolr_jax.threads import in_threads, single_threaded_blas
from geolr_jax.trees import as_batch, as_view, joined, put, take

# Many members get compiled passes from so many cells × members on. A user's loss must repay its
# compilation in one job, and one that is not convex needs Hessians, which gain little from it.
MANY, MOST_WORK_ON_HOST, MOST_OWN_WORK_ON_HOST = 16, 2**24, 2**26
WIDE = 512  # Coordinates.


class ScaledBatch:
    """Use it within its batch's `placement.opened()`."""

    def __init__(self, batch: Batch, lenient: bool = False) -> None:
        """If `lenient`, samples with values out of range are marked, where others are refused."""
        self.batch, data, options = batch, batch.data, batch.options
        X = data.features.values
        *_, self.n, self.d = X.shape
        self.size = data.planes * (self.d + 1)  # Of θ.
        self.shared, self.sparse = X.ndim == 2, is_sparse(X)
        usual = batch.loss.convex and is_built_in(batch.loss.fn)
        most = MOST_WORK_ON_HOST if usual else MOST_OWN_WORK_ON_HOST
        busy = batch.job_size >= MANY and X.size * batch.job_size > most
        self.placement = placement = batch.placement.for_job(X, batch.job_size)
        self.in_memory, self.streamed = not isinstance(X, OutOfCore), is_streamed(X)
        self.on_host = self.in_memory and placement.is_host
        compiles = busy or X.size > MOST_ON_HOST or not self.on_host
        self.reads_on_device = self.shared and not self.sparse and compiles
        # The host would read a sparse or stacked X itself, and leave other devices idle.
        self.host_makes_passes = self.on_host or self.reads_on_device
        self.affords_hessians = self.size <= LARGEST and data.planes <= MOST_PLANES

        if (hosts := hosts_of(X)).many:
            require_same(hosts, batch.definition)
        rows = as_rows(data)
        first = int(batch.sample[0])
        weight = np.asarray(data.weight[first]) if self.shared else rows.weight
        origin = np.asarray((typical_sparse_row if self.sparse else typical_row)(X, weight), float)
        self.origin = np.broadcast_to(origin, (len(data.weight), self.d))
        with np.errstate(all="ignore"):
            if self.reads_on_device:
                operator = StreamOperator if self.streamed else DeviceOperator
                self._operator: Operator = operator(
                    rows, origin, data.planes, batch.job_size == 1, placement
                )
            elif self.shared:
                self._operator = HostOperator(rows, origin, data.planes)
            self.moments = Moments.of(*self._powers())

        self.margins = rows.margins_shape
        self.out_of_range = self._check_range(origin, weight, lenient)
        if self.out_of_range.any():
            self.moments = put(self.moments, self.out_of_range, Moments(*[1] * len(self.moments)))
        unit = self.moments.spread[data.ruler] if options.standardize else np.ones(self.d)
        restrictions = batch.restrictions_given(self.moments.shares > 0)
        self.scaling = Scaling.of(
            self.moments,
            self.origin,
            batch.loss,
            options.fit_intercept,
            unit,
            restrictions,
            bool(batch.function),
        )

    def _powers(self) -> Any:
        job, count = Powers(self.batch.data.classes.size), len(self.origin)

        def run(samples: np.ndarray) -> Any:
            operator, numbers = self._operator_of(samples)
            return operator.read(job, numbers, ((), None), in_float32=False)

        cells = count * self.n * (job.classes + 1 if self.shared else self.d + 1)
        if not (self.shared or self.in_memory):
            most = max(1, self.placement.budget // (32 * cells // count))
            return joined([self._powers_of_stack(own) for own in cut(count, most)])
        chunks = 1 if self.reads_on_device else min(count, -(-cells // (2 * CACHED_CELLS)))
        if chunks == 1 and self.n * self.d < CACHED_CELLS:
            return run(np.arange(count))
        with single_threaded_blas():
            return joined(in_threads(run, np.array_split(np.arange(count), chunks)))

    def _powers_of_stack(self, samples: slice) -> Any:
        """`_powers` for a stack of matrices that lies on a device."""
        data = self.batch.data.of_samples(samples)
        stack = data.features.values.array, self.origin[samples], *as_rows(data)[1:5]
        return jax.device_get(_stack_powers(stack, data.classes.size))

    def _check_range(self, origin: np.ndarray, weight: np.ndarray, lenient: bool) -> np.ndarray:
        features = self.batch.data.features
        weight = weight if self.shared else self.batch.data.weight
        with np.errstate(all="ignore"):
            large = ~(np.sqrt(self.moments.square * self.n) + abs(origin) < LARGEST_VALUE)
            reach = self.moments.spread * math.sqrt(self.n)
            large |= np.isnan(self.moments.mean)
            if large.any():
                features.require_usable(np.finfo(float).max if lenient else LARGEST_VALUE)
            if lenient:
                return np.any(large | features.unresolved(origin, reach, weight), axis=1)
        features.require_resolvable(origin, reach.max(axis=0) if self.shared else reach, weight)
        return np.zeros(len(reach), bool)

    def _operator_of(self, samples: np.ndarray) -> tuple[Operator, np.ndarray]:
        """An operator that holds these samples, and their numbers within it."""
        if self.shared:
            return self._operator, samples
        data = self.batch.data.of_samples(as_view(samples))
        return HostOperator(as_rows(data), self.origin[samples], data.planes), np.arange(
            samples.size
        )

    def oracle(self, members: np.ndarray) -> Oracle:
        batch, samples = self.batch, self.batch.sample[members]
        (operator, numbers), scaling = self._operator_of(samples), self.scalings(samples)
        loss, penalty = take((batch.loss, batch.penalty), members)
        weights = self.moments.total[samples], self._lightest[samples]
        function, extremes, kinks = take((batch.function, batch.extremes, self._kinks), members)
        present = self.present[samples] if scaling.planes > 1 else None
        each = numbers, *weights, scaling, loss, *scaling.strengths(penalty), function, extremes
        return Oracle(operator, batch.has_breakpoints, *each, present, kinks)

    @cached_property
    def present(self) -> np.ndarray:
        """For each sample, the classes that get a plane."""
        keeps_all = self.batch.data.planes > 1 and not self.batch.loss.drops_absent
        return (self.moments.shares > 0) | keeps_all

    @cached_property
    def _kinks(self) -> Kinks | None:
        return None if self.batch.loss.smooth else kinks_of(self.batch.loss, len(self.batch))

    @cached_property
    def _lightest(self) -> np.ndarray:
        weight, ones = compact(self.batch.data.weight), np.ones(len(self.origin))
        if weight.dtype.kind != "f":
            return ones
        return ones * np.asarray(weight.min(axis=1, where=weight > 0, initial=np.inf))

    def scalings(self, samples: Any) -> Scaling:
        """Many members of one sample get views, as a scaling is as large as seven planes."""
        if np.size(samples) < 2 or self.size < WIDE or np.ptp(samples):
            return take(self.scaling, samples)
        scaling = take(self.scaling, samples[0])
        return Scaling(*(np.broadcast_to(part, (samples.size, part.size)) for part in scaling))

    def plane(self, members: Any, theta: np.ndarray) -> Plane:
        samples = self.batch.sample[members]
        return self.scalings(samples).plane(theta, self.origin[samples])

    def coordinates(self, members: Any, plane: Plane) -> np.ndarray:
        samples = self.batch.sample[members]
        return self.scalings(samples).coordinates(plane, self.origin[samples])


@compiled(MEDIUM, 1)
def _stack_powers(stack: Any, classes: int) -> Any:
    def powers(X: Any, origin: Any, labels: Any, weight: Any, *others: Any) -> Any:
        return Rows(Block.of(X, origin), labels, weight.astype(float), *others).powers(classes)

    count = len(stack[0])
    return jax.vmap(powers)(
        *jax.tree.map(lambda part: jnp.broadcast_to(part, (count, *part.shape[1:])), stack)
    )


def as_rows(data: Dataset) -> Rows:
    """The dataset as an `Operator` takes it."""
    _, labels_vary, offsets_vary = data.varying
    weight = compact(data.weight)
    if weight.shape[1] == 1:
        weight = np.repeat(weight == 1 if np.all(weight == 1) else weight, data.weight.shape[1], 1)
    labels, *known = data.known if labels_vary else as_batch(data.known)
    offset = data.offset if offsets_vary or data.offset is None else data.offset[None]
    return Rows(data.features.values, labels, weight, offset, *known)
