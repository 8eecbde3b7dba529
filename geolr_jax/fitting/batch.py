"""A batch of fits, described without copies: a few samples of rows, and members that use them."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.inputs import Features, as_features, as_nonnegative, as_signs
from geolr_jax.fitting.options import Options
from geolr_jax.fitting.user_losses import as_loss, examined
from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss
from geolr_jax.penalties import Penalty

MAX_COLUMNS = 4096  # Every fit holds a dense Hessian.


@dataclass(frozen=True)
class Data:
    """S samples. X and the signs have a leading axis S only where the samples differ in them."""

    features: Features
    signs: np.ndarray
    classes: np.ndarray
    weight: np.ndarray  # (S, n). A fold or a resample is nothing but one of these rows.
    ruler: np.ndarray  # (S,): the sample whose standard deviations `standardize` uses.

    @classmethod
    def of(cls, X: Any, y: Any, options: Options, stacked: bool = False) -> "Data":
        features = as_features(X, stacked=stacked)
        *_, n, d = features.values.shape
        if n == 0 or d == 0:
            raise ValueError(f"X is empty: it has {n} rows and {d} columns.")
        if d > MAX_COLUMNS:
            raise ValueError(f"X has {d} columns, but the limit is {MAX_COLUMNS}.")
        if not stacked or np.ndim(y) != 2:
            _require_rows("y", np.shape(y)[:1], n)
        signs, classes = as_signs(y, options.positive, stacked)
        _require_rows("y", signs.shape[-1:], n)
        weight = np.broadcast_to(1.0, n)
        if options.sample_weight is not None:
            weight = as_nonnegative(options.sample_weight, "sample_weight", 1 + stacked)
            _require_rows("sample_weight", weight.shape[-1:], n)
            if not weight.any(axis=-1).all():
                raise ValueError("sample_weight is 0 for every row of a fit.")
            if weight.ndim == signs.ndim == 1 and np.ptp(signs[weight > 0]) == 0:
                raise ValueError("Only one class has positive weight in sample_weight.")
        count = batch_size(
            X=features.values.shape[:-2], y=signs.shape[:-1], sample_weight=weight.shape[:-1]
        )
        return cls(features, signs, classes, np.broadcast_to(weight, (count, n)), np.arange(count))

    def reweighted(self, weight: np.ndarray) -> "Data":
        return replace(self, weight=weight, ruler=np.arange(len(weight)))

    def within(self, masks: np.ndarray) -> "Data":
        """A sample for each mask over the rows of this, the only, sample."""
        weight = self.weight[0]
        return self.reweighted(masks if np.all(weight == 1) else masks * weight.astype(float))


@dataclass(frozen=True)
class Batch:
    """B members. `sample`, the loss's parameters, `penalty` and `start` have a leading axis B."""

    data: Data
    sample: np.ndarray
    loss: MarginLoss
    penalty: Penalty
    options: Options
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
        start = _as_start(options.init, loss, (size, data.features.values.shape[-1]))
        return cls(data, np.broadcast_to(data.ruler, size), examined(loss), penalty, options, start)

    def repeated_on(self, data: Data, samples: np.ndarray) -> "Batch":
        """Every member again on each of these samples, sample by sample."""
        members = np.tile(np.arange(len(self)), samples.size)
        return replace(self.take(members), data=data, sample=samples.repeat(len(self)))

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


def _as_start(init: Any, loss: MarginLoss, shape: tuple[int, int]) -> Plane | None:
    if init is None:
        return None
    plane = getattr(init, "plane", init)
    if not isinstance(plane, Plane):
        raise TypeError(f"init must be a Plane or a Fit, not {type(init).__name__}.")
    w, b = (np.asarray(part, float) for part in plane)
    if w.shape not in (shape, shape[1:]) or b.shape not in (shape[:1], ()):
        raise ValueError(f"init must have {shape[1]} weights and one intercept for each fit.")
    if not (np.isfinite(w).all() and np.isfinite(b).all()):
        raise ValueError("init must be finite.")
    if loss.unit_normal and not w.any(axis=-1).all():
        raise ValueError(f"The loss {str(loss)!r} needs an init whose normal is not 0.")
    return Plane(np.broadcast_to(w, shape), np.broadcast_to(b, shape[0]))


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


def batch_size(**shapes: tuple[int, ...]) -> int:
    sizes = {name: shape[0] for name, shape in shapes.items() if shape and shape != (1,)}
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise ValueError(f"Batch axes are paired and must have the same length, but {found}.")
    if 0 in sizes.values():
        raise ValueError("The batch is empty.")
    return max(sizes.values(), default=1)


def _require_rows(name: str, shape: tuple[int, ...], n: int) -> None:
    if shape != (n,):
        found = f"length {shape[0]}" if shape else "no length"
        found += " on its last axis" * (shape == (1,))
        raise ValueError(f"X has {n} rows, but {name} has {found}.")
