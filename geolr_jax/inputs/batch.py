"""A batch of fits, described without copies: a few samples of rows, and members that use them."""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from geolr_jax.geometry import Plane
from geolr_jax.inputs.checks import as_nonnegative, listing
from geolr_jax.inputs.dataset import Dataset, batch_size, compact
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.limits import require_room
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.restrictions import as_restrictions
from geolr_jax.inputs.traits import examined
from geolr_jax.inputs.user_losses import as_loss, require_arguments, require_transitions
from geolr_jax.inputs.user_penalties import as_function, require_separable
from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.operators.out_of_core import is_streamed
from geolr_jax.operators.placements import Placement
from geolr_jax.penalties import Penalty
from geolr_jax.probabilities import is_likelihood, with_link
from geolr_jax.problems.along_margin import along_margin
from geolr_jax.problems.penalty_function import PenaltyFunction
from geolr_jax.problems.row_data import RowData
from geolr_jax.problems.scaling import Restrictions
from geolr_jax.programs import is_built_in, unkeyed_loss
from geolr_jax.solvers.multipliers import SMALLEST_OBJECTIVE
from geolr_jax.trees import take

PER_MEMBER = ("sample", "loss", "penalty", "start", "function", "extremes")


class Recipe(NamedTuple):
    """The settings that define a fit's problem, apart from its rows, loss and strengths."""

    fit_intercept: bool
    standardize: bool
    class_weight: Any
    restrictions: Restrictions
    tol: float
    firth: bool
    has_offset: bool
    dtype: str | None = None
    penalty: Any = None  # The user's function.
    row_data: tuple[str, ...] = ()  # The names that the loss took.

    @property
    def slack(self) -> float:
        """A generous bound on the relative difference between two fits of the same problem."""
        return 100 * max(self.tol, Options.tol)

    def tie(self, objective: float) -> float:
        """The absolute tolerance within which another objective counts as equal to this one."""
        return self.slack * max(abs(objective), SMALLEST_OBJECTIVE)

    def require_offset(self, offset: Any) -> None:
        if self.has_offset and offset is None:
            raise ValueError(
                "The fit had an offset, so pass these rows' offset too, or offset=0 for none."
            )

    def require_row_data(self, row_data: Any) -> None:
        if self.row_data and not row_data:
            raise ValueError(
                f"The fit had row_data, so pass these rows' {listing(self.row_data)} too."
            )

    def options(self, **others: Any) -> Options:
        factor, lower, upper = (part[0] if len(part) == 1 else part for part in self.restrictions)
        return Options(
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            firth=self.firth,
            penalty=self.penalty,
            dtype=self.dtype,
            class_weight=self.class_weight,
            penalty_factor=factor,
            bounds=(lower, upper) if np.isfinite([lower, upper]).any() else None,
            **others,
        )


@dataclass(frozen=True)
class Batch:
    """B members. `sample`, the loss's parameters, `penalty` and `start` have a leading axis B."""

    data: Dataset
    sample: np.ndarray
    loss: Loss
    penalty: Penalty
    options: Options
    restrictions: Restrictions  # Each of the shape (planes, d).
    recipe: Recipe  # As the user gave it.
    placement: Placement
    start: Plane | None = None
    job_size: int = 1  # Members in the whole job, whose batches share compiled programs.
    of_folds: bool = False  # Each member must be the fit that its own rows would get alone.
    found_convex: bool = False  # The loss is not declared convex, but is so for these parameters.
    function: PenaltyFunction | None = None  # The user's own penalty.
    extremes: RowData | None = None  # For each member, the row data of rows that stand out.
    of_one_class: bool = False  # It is one part of a one-vs-rest fit.

    @classmethod
    def of(cls, X: Any, y: Any, loss: Any, options: Options, stacked: bool = False) -> "Batch":
        loss = as_loss(loss)
        return cls.over(Dataset.of(X, y, options, stacked, anywhere=True), loss, options, stacked)

    @classmethod
    def over(
        cls, data: Dataset, loss: Loss, options: Options, stacked: bool, **sizes: int
    ) -> "Batch":
        """A batch of fits to a checked dataset.

        If `stacked`, strengths and parameters may have a batch axis, which must match `sizes`.
        """
        penalty = as_penalty(options, loss, stacked)
        axes = [int(stacked and p.ndim > loss.param_ndim) for p in loss.params]
        params = {f"params[{i}]": p.shape[: axes[i]] for i, p in enumerate(loss.params)}
        size = batch_size(
            **{"X, y or sample_weight": data.ruler.shape},
            l1=penalty.l1.shape,
            l2=penalty.l2.shape,
            **params,
            **{name: (size,) for name, size in sizes.items()},
        )
        shapes = [p.shape[axis:] for p, axis in zip(loss.params, axes, strict=True)]
        loss = loss.with_params(
            *(
                np.broadcast_to(p, (size, *shape))
                for p, shape in zip(loss.params, shapes, strict=True)
            )
        )
        penalty = Penalty(*(np.broadcast_to(strength, size) for strength in penalty))
        names = sorted(data.row_data.arrays) if data.row_data else []
        require_transitions(loss, data.classes.size)
        if names or loss.params or not is_built_in(loss.fn):
            require_arguments(loss, names)
        classes = data.classes.size if loss.softmax else 2
        promised, (loss, extremes) = loss.convex, examined(with_link(loss, classes), data, classes)
        extremes = jax.tree.map(lambda x: np.broadcast_to(x, (size, *x.shape)), extremes)
        function, is_convex = as_function(options.penalty, data.coef_shape)
        loss = loss if is_convex else replace(loss, convex=False)
        _require_suited(loss, data, function)
        if options.firth:
            _require_firth(loss, penalty, data, options)
            data = replace(data, features=data.features.in_memory())
        if options.uses_optax and is_streamed(data.features.values):
            raise ValueError(
                "An optax optimiser would read a streamed file once for each step. Use the default "
                "solver, or rows that fit in memory."
            )
        device = "cpu" if options.firth else options.device
        placement = Placement.of(device, options.mesh, data.features.values)
        data.require_classes(options.class_weight)
        restrictions = as_restrictions(data, loss, penalty, options)
        start = _as_start(options.init, loss, data, size)
        sample = np.broadcast_to(data.ruler, size)
        recipe = Recipe(
            bool(options.fit_intercept),
            bool(options.standardize),
            copy(options.class_weight),
            restrictions,
            options.tol,
            bool(options.firth),
            data.offset is not None,
            options.dtype,
            options.penalty,
            tuple(names),
        )
        parts = data, sample, loss, penalty, options, restrictions, recipe, placement, start, size
        return cls(
            *parts, found_convex=loss.convex and not promised, function=function, extremes=extremes
        )

    @property
    def margin_loss(self) -> MarginLoss:
        """The members' losses as functions of one margin."""
        classes = self.data.classes.size if self.loss.softmax else 2
        return along_margin(self.loss, classes, self.extremes)

    @property
    def given_loss(self) -> Loss:
        """The loss as the user gave it, with its own functions and declared traits."""
        return replace(unkeyed_loss(self.loss), convex=self.loss.convex and not self.found_convex)

    def repeated_on(self, samples: np.ndarray) -> "Batch":
        """A batch that repeats every member on each of these samples, ordered by sample."""
        members = np.tile(np.arange(len(self)), samples.size)
        size = max(self.job_size, members.size)
        return replace(self.take(members), sample=samples.repeat(len(self)), job_size=size)

    def on_columns(self, columns: np.ndarray) -> "Batch":
        """The same fits with all other weights at 0, and with no start."""
        X, names = self.data.features
        features = Features(X[..., columns], names and tuple(names[c] for c in columns))
        restrictions = take(self.restrictions, np.s_[:, columns])
        data = replace(self.data, features=features)
        return replace(self, data=data, restrictions=restrictions, start=None)

    def alone(self, sample: int) -> "Batch":
        """The batch with only the one sample that all its members use.

        A second sample is kept if it supplies the standard deviations for `standardize`.
        """
        kept = list(dict.fromkeys([sample, self.data.ruler[sample]]))
        data = replace(self.data.of_samples(kept), ruler=np.full(len(kept), len(kept) - 1))
        return replace(self, data=data, sample=np.zeros(len(self), int), job_size=len(self))

    def restrictions_given(self, present: np.ndarray) -> Restrictions:
        """The restrictions for a sample that has only the `present` classes.

        Bounds on an unpenalised softmax need the first class that is present held at 0.
        """
        is_identified = self.data.planes == 1 or self.function or not self.loss.shift_invariant
        if is_identified or self.options.bounds is None or np.any(self.penalty):
            return self.restrictions
        first = (present & (present.cumsum(axis=-1) == 1))[..., None]
        factor, *bounds = self.restrictions
        return Restrictions(factor, *(np.where(first, 0, side) for side in bounds))

    def class_weighted(self) -> "Batch":
        """The same fits, with `class_weight` folded into the samples' weights."""
        data = self.data.class_weighted(self.options.class_weight)
        return replace(self, data=data, options=replace(self.options, class_weight=None))

    @property
    def definition(self) -> dict[str, Any]:
        """The values that distinguish it from other batches on this X, keyed for error messages."""
        # The given labels were gathered from all processes, so only shuffled ones can differ.
        shuffled = self.data.labels if self.data.varying[1] else None
        return {
            "the number of fits": (self.job_size, self.sample),
            "l1 or l2": self.penalty,
            "penalty": self.function is None,
            "the loss": (str(self.loss).encode(), self.loss),
            "class weights, folds or resamples": (compact(self.data.weight), shuffled),
            "penalty_factor or bounds": self.restrictions,
            "fit_intercept or standardize": self.recipe[:2],
            "init": self.start,
        }

    @property
    def has_breakpoints(self) -> bool:
        return self.options.bounds is not None or bool(self.penalty.l1.any())

    def __len__(self) -> int:
        return self.sample.size

    def take(self, members: Any) -> "Batch":
        each = {name: getattr(self, name) for name in PER_MEMBER}
        return replace(self, **take(each, members))


def _require_suited(loss: Loss, data: Dataset, function: PenaltyFunction | None) -> None:
    if loss.unit_normal and data.offset is not None:
        raise ValueError(
            f"The loss {str(loss)!r} measures distances from the plane, so an offset has no "
            "meaning. Use a loss with a free normal, such as 'sigmoid' or 'log'."
        )
    if data.planes > 1 and loss.softmax and loss.unit_normal:
        raise ValueError(
            f"The loss {str(loss)!r} measures distances from one plane, so it has no softmax=True. "
            "Use a loss with a free normal: 'mae' is the bounded one for several classes."
        )
    if function and loss.linear:
        raise ValueError(
            f"The plane of the loss {str(loss)!r} is set by the class means, so it takes no "
            "penalty function. l1 works."
        )
    if function and data.planes > 1 and not loss.softmax:
        require_separable(function)


def _require_firth(loss: Loss, penalty: Penalty, data: Dataset, options: Options) -> None:
    restricted = np.any(penalty) or options.penalty or options.bounds is not None
    if restricted or options.solver != "auto":
        raise ValueError(
            "firth=True is a penalty of its own, with its own solver. It takes no l1, l2, "
            "penalty, bounds, solver or optimiser."
        )
    if options.device is not None or options.mesh is not None:
        raise ValueError("firth=True runs on the host, so it takes no device or mesh.")
    if data.row_data:
        raise ValueError("firth=True needs a likelihood of the labels alone, so no row_data.")
    if not is_likelihood(take(loss, 0), data.classes.size):
        raise ValueError(
            f"firth=True needs a likelihood, such as 'log' or 'probit', unlike {str(loss)!r}."
        )
    require_room(math.prod(data.coef_shape), "firth=True")


def as_penalty(options: Options, loss: Loss, stacked: bool) -> Penalty:
    l1 = as_nonnegative(options.l1, "l1", int(stacked)).astype(float)
    l2 = as_nonnegative(options.l2, "l2", int(stacked)).astype(float)
    if loss.unit_normal and l2.any():
        raise ValueError(
            f"The loss {str(loss)!r} keeps a unit normal, on which l2 is a constant. "
            "Its width plays that role; l1 works as usual."
        )
    return Penalty(l1, l2)


def _as_start(init: Any, loss: Loss, data: Dataset, size: int) -> Plane | None:
    if init is None:
        return None
    plane = getattr(init, "plane", init)
    if not isinstance(plane, Plane):
        raise TypeError(f"init must be a Plane or a Fit, not {type(init).__name__}.")
    w, b = (np.asarray(part, float) for part in plane)
    if plane is not init:
        w, b = finite(Plane(w, b))
    shape = (size, *data.coef_shape)
    if w.shape not in (shape, shape[1:]) or b.shape not in (shape[:-1], shape[1:-1], ()):
        each = "class" if data.planes > 1 else "fit"
        raise ValueError(f"init must have {shape[-1]} weights and one intercept for each {each}.")
    theirs, ours = getattr(init, "feature_names", None), data.features.names
    if theirs and ours and set(theirs) == set(ours):
        w = w[..., np.argsort(theirs)[np.argsort(np.argsort(ours))]]
    if not (np.isfinite(w).all() and np.isfinite(b).all()):
        raise ValueError("init must be finite.")
    if loss.unit_normal and not w.any(axis=-1).all():
        raise ValueError(f"The loss {str(loss)!r} needs an init whose normal is not 0.")
    return Plane(np.broadcast_to(w, shape), np.broadcast_to(b, shape[:-1]))


def finite(plane: Plane) -> Plane:
    """The plane with 0 for each value that is not finite, so that it can be a warm start.

    A fit has no finite plane for a class that its rows lacked.
    """
    return Plane(*(np.nan_to_num(part, posinf=0, neginf=0) for part in plane))
