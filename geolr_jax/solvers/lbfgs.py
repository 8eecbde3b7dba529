"""L-BFGS on top of a given inverse Hessian. A step costs O(d) per member, and one product."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from geolr_jax.problems.problem import Point
from geolr_jax.solvers.descent import Method, Step

MEMORY = 10


def empty_memory(theta: Array) -> Array:
    """Pairs (s, y), newest first, each scaled so that s·y = 1."""
    return jnp.zeros((MEMORY, 2, theta.size), theta.dtype)


def method(precondition: Callable[[Array, Array], Array]) -> Method:
    """`precondition(gradient, newest pair)` applies the inverse Hessian that the pairs refine."""

    def propose(pairs: Array, point: Point, _: Array) -> Step:
        def remove(q: Array, pair: Array) -> tuple[Array, Array]:
            alpha = jnp.sum(pair[0] * q)
            return q - alpha * pair[1], alpha

        def restore(r: Array, past: tuple[Array, Array]) -> tuple[Array, None]:
            (s, y), alpha = past
            return r + (alpha - jnp.sum(y * r)) * s, None

        q, alphas = lax.scan(remove, point.gradient, pairs)
        r = lax.scan(restore, precondition(q, pairs[0]), (pairs, alphas), reverse=True)[0]
        decrease = jnp.sum(point.gradient * r)
        return Step(-r, decrease, decrease / 2)

    def learn(pairs: Array, s: Array, y: Array) -> Array:
        newest = jnp.stack([s, y]) / jnp.sqrt(jnp.sum(s * y))
        return jnp.concatenate([newest[None], pairs[:-1]])

    return Method(propose, learn)
