"""How an optimum moves with its problem, by the implicit function theorem.

The slope g is 0 at the optimum of every nearby problem, so dθ = −H⁻¹ dg. Weights that L1 or a
bound holds in place stay there, a unit normal stays on its sphere, and rows stay on kinks.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from geolr_jax.objectives import mean
from geolr_jax.operators.blocks import dot
from geolr_jax.penalties import Penalty
from geolr_jax.problems.curvature import Curvature, damping
from geolr_jax.problems.derivatives import Derivatives
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.scoring import Scoring
from geolr_jax.settings import numpy_promotion
from geolr_jax.solvers import conjugate_gradients, divergence, sphere
from geolr_jax.solvers.factoring import member_by_member
from geolr_jax.solvers.kink_curvature import Held
from geolr_jax.solvers.state import Precision, State


class Face(NamedTuple):
    """The directions in which an optimum can move, and the objective's curvature along them."""

    theta: Array
    free: Array
    normal: Array  # Of the sphere, or 0.
    hessian: Curvature
    ridge: Array

    @classmethod
    def at(cls, stage: Problem, theta: Array, direct: bool) -> "Face":
        oracle = stage.oracle()
        point, matrices = oracle.at(theta[None], Derivatives(hessian=direct))
        hessian = Curvature.of(matrices) if direct else Curvature.at(oracle, point.theta)
        hessian, normal = hessian.plus(oracle.l2), jnp.zeros_like(theta)
        if stage.loss.unit_normal:
            hessian = sphere.tangent_curvature(oracle, point, hessian)
            normal = stage.scaling.metric**2 * theta
        of_batch = hessian.times
        hessian = Curvature(lambda v: of_batch(v[None])[0], hessian.diagonal[0])
        free = ~stage.breakpoints.touch(theta) & (stage.scaling.gain > 0)
        free &= (hessian.diagonal != 0) | stage.loss.unit_normal & (stage.scaling.metric > 0)
        return cls(theta, free, normal, hessian, stage.l2)

    def felt(self, pull: Array) -> Array:
        """The part of a pull on θ that nothing holds."""
        return self.free * (pull - dot(pull, self.theta)[..., None] * self.normal)

    def root(self) -> Array:
        """The matrix R for which θ responds to a pull by RᵀR · pull."""
        identity = jnp.eye(self.theta.size, dtype=self.theta.dtype)
        matrix = jnp.where(
            self.free[:, None] & self.free, jax.vmap(self.hessian.times)(identity), 0
        )
        added = damping(jnp.diagonal(matrix), Precision.of(matrix).damping)
        return _whitened(matrix + jnp.diag(added), self.felt(identity).T)

    def response(self, pull: Array) -> Array:
        """The same without a matrix. NaN if conjugate gradients cannot find it."""
        # Beside the ridge the Hessian has no more directions than there are rows.
        scale = jnp.where(self.ridge > 0, self.ridge, self.hessian.diagonal)
        on_face = Curvature(
            lambda v: self.free * self.hessian.times(v), jnp.where(scale > 0, scale, 1)
        )
        accuracy = jnp.finfo(pull.dtype).eps ** 0.55
        found, products = conjugate_gradients.solve(on_face, self.felt(pull), accuracy)
        return jnp.where(products < conjugate_gradients.MOST_ITERATIONS, found, jnp.nan)


@member_by_member
def _whitened(matrix: Array, columns: Array) -> Array:
    return solve_triangular(jnp.linalg.cholesky(matrix), columns, lower=True)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def optimum(problem: Problem, state: State, direct: bool) -> tuple[Array, Array]:
    """A finished fit's θ and objective, as differentiable functions of its problem."""
    return state.theta, state.value


@optimum.defjvp
@numpy_promotion()
def _optimum_jvp(direct: bool, primals: Any, tangents: Any) -> Any:
    (problem, state), (change, _) = primals, tangents
    theta, value = optimum(problem, state, direct)
    fixed, state = lax.stop_gradient((problem, state))
    staged = _stager(fixed, state)
    face = Face.at(staged(fixed), state.theta, direct)
    root = face.root() if direct else None

    def slope(problem: Problem, theta: Array) -> Array:
        return face.free * jax.grad(_objective, 1)(staged(problem), theta)

    def respond(bend: Any, pull: Array) -> Array:
        if root is None:
            return face.response(pull)
        move = dot(dot(root, pull), root)
        return move + dot(dot(root, pull - bend(move)), root)  # Undoes the damping.

    def bend(move: Array) -> Array:
        return jax.jvp(partial(slope, problem), (theta,), (face.free * move,))[1]

    pull = jax.jvp(lambda problem: slope(problem, theta), (problem,), (change,))[1]
    move = -lax.custom_linear_solve(bend, pull, respond, symmetric=True)
    rise = jax.jvp(lambda problem: _objective(staged(problem), theta), (problem,), (change,))[1]
    return (theta, value), (move, rise)


def _stager(fixed: Problem, state: State) -> Any:
    """What makes a problem near this one smooth at the optimum."""
    ridge, held = divergence.ridge(state) * (not fixed.loss.unit_normal), None
    if not fixed.loss.smooth:
        held = Held.at(fixed._replace(ridge=ridge), state.theta, state.multipliers)

    def staged(problem: Problem) -> Problem:
        problem = problem._replace(ridge=ridge)
        return problem if held is None else held.on(problem)

    return staged


def _objective(stage: Problem, theta: Array) -> Array:
    """In one block, which reverse mode can go through, and with a slope in each zero weight."""
    theta, rows = stage.feasible(theta), stage.rows.whole()
    scores = stage.scores(theta, rows)
    loss, at, same = lax.stop_gradient((stage.loss, scores, rows))
    values, slopes = jax.jvp(lambda at: Scoring(loss).losses(at, same), (at,), (at,))
    finite = jnp.isfinite(values + slopes)
    losses = stage.scoring.losses(jnp.where(finite | (rows.weight > 0), scores, 0), rows)
    penalty = Penalty(stage.l1, stage.l2)(theta) + stage.own_penalty(theta)
    return mean(losses, rows.weight) + penalty
