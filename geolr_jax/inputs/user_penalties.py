"""`penalty=`: the user's own function of the weights, checked and tested for convexity."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.inputs.checks import quoted
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.penalties import Penalty
from geolr_jax.problems.penalty_function import PenaltyFunction
from geolr_jax.programs import keyed

SIZES = 2.0 ** np.arange(-16, 16)  # Of the weights at which its curvature is sampled.


def as_function(given: Any, shape: tuple[int, ...]) -> tuple[PenaltyFunction | None, bool]:
    """The penalty on a `coef` of this shape, and whether it seems convex."""
    if given is None:
        return None, True
    if isinstance(given, Penalty) or not callable(given):
        raise TypeError(
            f"penalty must be a function of the weights, not {quoted(given)}. For a lasso or a "
            "ridge, pass l1= or l2=."
        )
    with on_float64_device():
        try:
            found = jax.eval_shape(lambda coef: jnp.asarray(given(coef)), np.zeros(shape)).shape
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "JAX cannot trace the penalty. Write it with jax.numpy, in place of NumPy, math, "
                "max and if."
            ) from error
        except (TypeError, IndexError) as error:
            raise ValueError(
                f"The penalty fails on weights of the shape {shape}: {error}"
            ) from error
        if found != ():
            raise ValueError(f"The penalty must give one number, not the shape {found}. Sum it.")
        function = PenaltyFunction(keyed(_AsFloat(given), np.zeros(shape), with_slope=True), shape)
        return function, _is_convex(function)


@dataclass(frozen=True)
class _AsFloat:
    fn: Any

    def __call__(self, coef: Any) -> Any:
        return jnp.asarray(self.fn(coef), coef.dtype)


@lru_cache(64)
@np.errstate(all="ignore")
def _is_convex(function: PenaltyFunction) -> bool:
    """It also refuses a penalty that has no slope at 0."""
    rng, shape = np.random.default_rng(0), (SIZES.size, np.prod(function.shape[:-1], dtype=int))
    signs = rng.choice([-1.0, 1.0], (*shape, function.shape[-1] + 1)).reshape(SIZES.size, -1)
    ones, points = np.ones(signs.shape), SIZES[:, None] * signs
    beside = 1e-25 * rng.uniform(1, 2, signs.shape[1]) * signs[0]
    values, slopes = function.value_and_gradient(ones[:3], np.array([0 * beside, beside, -beside]))
    if not (np.isfinite(values).all() and np.isfinite(slopes).all()):
        raise ValueError(
            "The penalty or its slope is not finite at weights of 0, where fits start."
        )
    if not np.allclose(slopes[1], slopes[2], rtol=1e-6, atol=1e-9):
        raise ValueError(
            "The penalty must be smooth, but has a kink at weights of 0. For |w|, use l1= and "
            "penalty_factor=. Or round it off, as in jnp.sqrt(w**2 + 1e-8)."
        )
    for ways in (signs, rng.normal(size=signs.shape)):
        terms = ways * function.bend(ones, points, ways)
        if np.any(terms.sum(axis=1) < -1e-9 * abs(terms).sum(axis=1)):
            return False
    return True


def require_separable(function: PenaltyFunction) -> None:
    """Refuse a penalty that ties classes together, since one-vs-rest fits each alone."""
    coef, classes = np.random.default_rng(0).normal(size=function.shape), function.shape[0]
    with on_float64_device():
        of_class = _OfClass(function.fn, classes)
        parts = sum(float(of_class(jnp.asarray(w), k)) for k, w in enumerate(coef))
        if not np.isclose(parts, float(function.fn(jnp.asarray(coef))), rtol=1e-9, atol=0):
            raise ValueError(
                "The penalty ties the classes' weights together, but this loss sets each class "
                "against the rest, in a fit of its own. Use a loss with softmax=True."
            )


def of_one_class(function: PenaltyFunction, label: int, members: int) -> PenaltyFunction:
    """The part of a separable penalty that falls on one class's weights."""
    fn = _OfClass(function.fn, function.shape[0])
    return replace(function, fn=fn, shape=function.shape[1:], params=(np.full(members, label),))


@dataclass(frozen=True)
class _OfClass:
    fn: Any
    classes: int

    def __call__(self, w: Any, label: Any) -> Any:
        coef = jnp.where(jnp.arange(self.classes)[:, None] == label, w, 0)
        return self.fn(coef) - (1 - 1 / self.classes) * self.fn(jnp.zeros_like(coef))
