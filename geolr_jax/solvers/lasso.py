"""The exact minimum of a quadratic plus an L1 term, by an active-set method."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from geolr_jax.problems import dot
from geolr_jax.solvers.factoring import member_by_member


class _Face(NamedTuple):
    z: Array
    signs: Array  # The sign that each coordinate may take; 0 holds it at zero.
    done: Array
    solves: Array


def orthant(theta: Array, gradient: Array, l1: Array) -> Array:
    """Each coordinate's sign; for a zero, the way it wants to go, or 0 if L1 holds it there."""
    leaving = -jnp.sign(gradient) * (jnp.abs(gradient) > l1)
    return jnp.where(theta == 0, leaving, jnp.sign(theta))


@member_by_member
def minimize(hessian: Array, gradient: Array, theta: Array, l1: Array, zeros: Array) -> Array:
    """The z that minimises g·δ + δᵀHδ / 2 + Σ l1 |z|, where δ = z − θ.

    It takes one solve without L1, or when `zeros` guesses the zeros of z.
    """

    def slope(z: Array) -> Array:
        return gradient + dot(z - theta, hessian)

    def improve(face: _Face) -> _Face:
        z, signs = face.z, face.signs
        free = (l1 == 0) | (signs != 0)
        on_face = jnp.where(free[:, None] & free, hessian, jnp.eye(z.size, dtype=z.dtype))
        factor = lax.linalg.cholesky(on_face, symmetrize_input=False)
        direction = -cho_solve((factor, True), free * (slope(z) + l1 * signs))

        # Stopping at the first zero always descends. A clipped longer step may drop many at once.
        shrinking = (l1 > 0) & (signs * direction < 0)
        zero_at = jnp.where(shrinking, -z / direction, jnp.inf)
        blocked = zero_at.min() < 1
        lengths = jnp.append(zero_at.min().clip(0, 1), 0.25 ** jnp.arange(3, dtype=z.dtype))
        trials = jnp.where(lengths[:, None] >= zero_at, 0, z + lengths[:, None] * direction)
        model = (trials - theta) * (gradient + slope(trials)) / 2 + l1 * jnp.abs(trials)
        z = trials[jnp.where(blocked, jnp.argmin(model.sum(1)), 0)]

        # Coordinates enter only once a face is solved, or they could enter and leave for ever.
        wanted = orthant(z, slope(z), l1)
        done = ~blocked & ~jnp.any((l1 > 0) & (wanted != 0) & (wanted != signs))
        signs = jnp.where(blocked, jnp.where(shrinking & (z == 0), 0, signs), wanted)
        return _Face(z, signs, done | jnp.isnan(z).any(), face.solves + 1)

    z = jnp.where(zeros & (l1 > 0), 0, theta)
    start = _Face(z, orthant(z, slope(z), l1), jnp.array(False), jnp.int32(0))
    limit = 20 + 3 * theta.size
    return lax.while_loop(lambda face: ~face.done & (face.solves < limit), improve, start).z
