"""Fisher's discriminant, of all rows or without the far ones."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve

from geolr_jax import losses
from geolr_jax.operators.blocks import dot
from geolr_jax.problems.problem import Curvature, Problem
from geolr_jax.problems.rows import Moments, Rows
from geolr_jax.solvers import conjugate_gradients
from geolr_jax.solvers.factoring import member_by_member
from geolr_jax.solvers.newton import damped

TRIMMINGS = 6  # Each makes the spread that far rows cause several times smaller.
FAR = 2.0  # Spreads per column, as a root mean square. Beyond it a row's weight fades.
SHRINKAGE = 0.01


class Discriminant(NamedTuple):
    """The class means and the covariance, in standardised columns."""

    covariance: Curvature
    midpoint: Array  # Of the class means.
    gap: Array  # Between them.
    fisher: Array  # The normal of Fisher's discriminant, a little shrunk.

    def spread(self, normal: Array) -> Array:
        return jnp.sqrt(jnp.sum(normal * self.covariance.times(normal)))


def of_all_rows(problem: Problem, direct: bool) -> Discriminant:
    scaling, moments = problem.scaling, problem.moments
    negative, positive = (moments.class_means - scaling.center) * scaling.gain[:-1]
    gap = positive - negative

    # About the mean, the squared loss curves by twice the covariance.
    squares = problem._replace(loss=losses.squared, scaling=scaling._replace(center=moments.mean))
    if direct:
        matrix = squares.hessian(scaling.rest)[:-1, :-1] / 2
        covariance = Curvature(partial(dot, b=matrix), jnp.diagonal(matrix))
        fisher = member_by_member(partial(solve, assume_a="pos"))(damped(matrix, SHRINKAGE), gap)
    else:
        twice = squares.curvature(scaling.rest)
        diagonal = twice.diagonal[:-1] / 2
        covariance = Curvature(lambda v: twice.times(jnp.append(v, 0))[:-1] / 2, diagonal)
        shrunk = covariance.plus(jnp.where(diagonal > 0, SHRINKAGE * diagonal, 1))
        fisher, _ = conjugate_gradients.solve(shrunk, gap, 1e-6)
    return Discriminant(covariance, (negative + positive) / 2, gap, fisher)


def nearness(rows: Rows, mean: Any, spread: Any) -> Any:
    """1 for a row near the mean, and falling as the square of the distance for a far one."""
    xp = mean.__array_namespace__()
    precision = xp.where(spread > 0, 1 / spread**2, 0) / spread.shape[-1]
    constant = (mean**2 * precision).sum(-1, keepdims=True)
    # Multiplied out, so that a batch shares its products with X.
    squares = rows.X.squared().times(xp.concat([precision, 0 * constant], axis=-1))
    squares += rows.X.times(xp.concat([-2 * mean * precision, constant], axis=-1))
    return 1 / xp.maximum(xp.nan_to_num(squares) / FAR**2, 1)


def of_near_rows(problem: Problem, direct: bool) -> Discriminant:
    """The discriminant after far rows have been weighed down, several times over."""

    def trim(_: Array, trimmed: tuple[Array, Moments]) -> tuple[Array, Moments]:
        mean, spread = trimmed[1].mean, trimmed[1].spread
        faded = weight * problem.rows.map(lambda rows: nearness(rows, mean, spread))
        return faded, problem.rows._replace(weight=faded).moments()

    weight = problem.rows.weight.astype(problem.scaling.gain.dtype)
    faded, moments = lax.fori_loop(0, TRIMMINGS, trim, (weight, problem.moments))
    bulk = problem._replace(rows=problem.rows._replace(weight=faded), moments=moments)
    return of_all_rows(bulk, direct)
