"""A classifier is a plane. Points are the rows of X, and labels are signs, ±1."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from geolr_jax.settings import numpy_promotion


class Plane(NamedTuple):
    """The points x with w·x + b = 0. The normal w points to the positive side.

    Several classes have a plane each: w has the shape (K, d), and b the shape (K,).
    """

    w: Any
    b: Any = 0.0


def norm(w: ArrayLike) -> Array:
    """‖w‖, with gradient 0 rather than NaN at w = 0."""
    square = jnp.sum(jnp.square(w), axis=-1)
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def normalize(plane: Plane) -> Plane:
    """The same plane with a unit normal. A zero normal has no direction, and stays zero."""
    length = norm(plane.w)
    length = jnp.where(length == 0, 1, length)
    return Plane(plane.w / length[..., None], plane.b / length)


def angle(a: Any, b: Any) -> Any:
    """Degrees between normals on the last axis, of NumPy or JAX arrays. NaN where one is 0."""
    xp = a.__array_namespace__()
    lengths = (xp.linalg.norm(w, axis=-1, keepdims=True) for w in (a, b))
    a, b = (w / xp.where(size > 0, size, xp.nan) for w, size in zip((a, b), lengths, strict=True))
    # Unlike arccos, this keeps its digits near 0° and 180°.
    half = xp.arctan2(xp.linalg.norm(a - b, axis=-1), xp.linalg.norm(a + b, axis=-1))
    return xp.degrees(2 * half)


@numpy_promotion()
def score(plane: Plane, X: ArrayLike) -> Array:
    """w·x + b, whose sign is the predicted side. Several planes give a column each."""
    return jnp.matmul(X, jnp.asarray(plane.w).T, precision="highest") + plane.b


def signed_distance(plane: Plane, X: ArrayLike) -> Array:
    """How far each point is from the plane, positive on the normal's side."""
    return score(normalize(plane), X)


@numpy_promotion()
def margin(plane: Plane, X: ArrayLike, signs: ArrayLike) -> Array:
    """sign × score, positive exactly where a point is classified correctly."""
    return score(plane, X) * signs


def project(plane: Plane, X: ArrayLike) -> Array:
    """The point of the plane that is nearest to each point."""
    return jnp.asarray(X) - jnp.tensordot(signed_distance(plane, X), normalize(plane).w, axes=0)
