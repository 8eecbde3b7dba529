"""A batch of fits, described without copies: a few samples of rows, and members that use them."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.data import Data, batch_size
from geolr_jax.fitting.inputs import as_nonnegative
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.restrictions import as_restrictions
from geolr_jax.fitting.user_losses import as_loss, examined
from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss
from geolr_jax.penalties import Penalty
from geolr_jax.problems.frames import Restrictions


@dataclass(frozen=True)
class Batch:
    """B members. `sample`, the loss's parameters, `penalty` and `start` have a leading axis B."""

    data: Data
    sample: np.ndarray
    loss: MarginLoss
    penalty: Penalty
    options: Options
    restrictions: Restrictions  # Each of the shape (planes, d).
    start: Plane | None = None

    @classmethod
    def of(cls, X: Any, y: Any, loss: Any, options: Options, stacked: bool = False) -> "Batch":
        loss = as_loss(loss)
        return cls.over(Data.of(X, y, options, stacked), loss, options, stacked)

    @classmethod
    def over(cls, data: Data, loss: MarginLoss, options: Options, stacked: bool) -> "Batch":
        """If `stacked`, the strengths and the loss's parameters may have a batch axis."""
        penalty = as_penalty(options, loss, stacked)
        params = {f"params[{i}]": p.shape[:1] for i, p in enumerate(loss.params) if stacked}
        size = batch_size(
            **{"X, y or sample_weight": data.ruler.shape},
            l1=penalty.l1.shape,
            l2=penalty.l2.shape,
            **params,
        )
        shapes = [p.shape[stacked:] for p in loss.params]
        loss = loss.with_params(
            *(
                np.broadcast_to(p, (size, *shape))
                for p, shape in zip(loss.params, shapes, strict=True)
            )
        )
        penalty = Penalty(*(np.broadcast_to(strength, size) for strength in penalty))
        if loss.unit_normal and data.offset is not None:
            raise ValueError(
                f"The loss {str(loss)!r} measures distances from the plane, so an offset has no "
                "meaning. Use a loss with a free normal, such as 'sigmoid' or 'log'."
            )
        restrictions = as_restrictions(data, loss, penalty, options)
        start = _as_start(options.init, loss, data, size)
        sample = np.broadcast_to(data.ruler, size)
        return cls(data, sample, examined(loss), penalty, options, restrictions, start)

    def repeated_on(self, data: Data, samples: np.ndarray) -> "Batch":
        """Every member again on each of these samples, sample by sample."""
        members = np.tile(np.arange(len(self)), samples.size)
        return replace(self.take(members), data=data, sample=samples.repeat(len(self)))

    def alone(self, sample: int) -> "Batch":
        """These members, all of that sample, with a second sample only if that is their ruler."""
        kept = list(dict.fromkeys([sample, self.data.ruler[sample]]))
        data = replace(self.data.of_samples(kept), ruler=np.full(len(kept), len(kept) - 1))
        return replace(self, data=data, sample=np.zeros(len(self), int))

    def restrictions_given(self, present: np.ndarray) -> Restrictions:
        """Bounds on an unpenalised softmax need the first class that is present held at 0."""
        if self.data.planes == 1 or self.options.bounds is None or np.any(self.penalty):
            return self.restrictions
        first = (present & (present.cumsum(axis=-1) == 1))[..., None]
        factor, *bounds = self.restrictions
        return Restrictions(factor, *(np.where(first, 0, side) for side in bounds))

    def class_weighted(self) -> "Batch":
        """The same fits, with `class_weight` folded into the samples' weights."""
        data = self.data.class_weighted(self.options.class_weight)
        return replace(self, data=data, options=replace(self.options, class_weight=None))

    def __len__(self) -> int:
        return self.sample.size

    def take(self, members: Any) -> "Batch":
        each = {name: getattr(self, name) for name in ("sample", "loss", "penalty", "start")}
        return replace(self, **take(each, members))


def as_penalty(options: Options, loss: MarginLoss, stacked: bool) -> Penalty:
    l1 = as_nonnegative(options.l1, "l1", int(stacked)).astype(float)
    l2 = as_nonnegative(options.l2, "l2", int(stacked)).astype(float)
    if loss.unit_normal and l2.any():
        raise ValueError(
            f"The loss {str(loss)!r} keeps a unit normal, on which l2 is a constant. "
            "Its width plays that role; l1 works as usual."
        )
    return Penalty(l1, l2)


def _as_start(init: Any, loss: MarginLoss, data: Data, size: int) -> Plane | None:
    if init is None:
        return None
    plane = getattr(init, "plane", init)
    if not isinstance(plane, Plane):
        raise TypeError(f"init must be a Plane or a Fit, not {type(init).__name__}.")
    w, b = (np.asarray(part, float) for part in plane)
    if plane is not init:  # A result has no finite plane for a class that it lacked.
        w, b = (np.nan_to_num(part, posinf=0, neginf=0) for part in (w, b))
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


def take(tree: Any, index: Any) -> Any:
    """Index every array of a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Any, index: Any, part: Any) -> Any:
    """A copy of a pytree, with `part` at that index of every array."""

    def written(leaf: np.ndarray, values: np.ndarray) -> np.ndarray:
        leaf = leaf.copy()
        leaf[index] = values
        return leaf

    return jax.tree.map(written, tree, part)
