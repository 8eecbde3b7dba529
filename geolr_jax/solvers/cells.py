"""L1 and bounds cut each axis at corners. Between them, in a cell, the objective is smooth."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from geolr_jax.problems.problem import Problem


class Cell(NamedTuple):
    low: Array
    high: Array  # Equal to `low` for a coordinate that is held at a corner.
    slope: Array  # Of the L1 term.

    @property
    def free(self) -> Array:
        return self.low < self.high

    def confine(self, theta: Array) -> Array:
        """θ clipped to the cell. Unlike `clip`, it has slope 1 on the walls."""
        theta = jnp.where(theta > self.high, self.high, theta)
        return jnp.where(self.free & (theta >= self.low), theta, self.low)

    def holding(self, held: Array, theta: Array | float) -> "Cell":
        return Cell(jnp.where(held, theta, self.low), jnp.where(held, theta, self.high), self.slope)


class Corners(NamedTuple):
    l1: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, problem: Problem) -> "Corners":
        return cls(problem.l1, problem.frame.lower, problem.frame.upper)

    def touch(self, theta: Array) -> Array:
        return (theta <= self.lower) | (theta >= self.upper) | (theta == 0) & (self.l1 > 0)

    def cell(self, theta: Array, gradient: Array) -> Cell:
        """The cell that θ is in. From a corner, the one downhill, if there is any."""
        l1, lower, upper = self
        rises = (theta < upper) & (gradient + jnp.where(theta < 0, -l1, l1) < 0)
        falls = (theta > lower) & (gradient + jnp.where(theta > 0, l1, -l1) > 0)
        slope = jnp.where((theta > 0) | (theta == 0) & rises, l1, -l1)
        low = jnp.where(slope > 0, jnp.maximum(lower, 0), lower)
        high = jnp.where(slope < 0, jnp.minimum(upper, 0), upper)
        return Cell(low, high, slope).holding(self.touch(theta) & ~rises & ~falls, theta)
