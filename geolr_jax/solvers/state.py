"""What a fit carries from one outer iteration to the next."""

from typing import Any, NamedTuple

from geolr_jax.losses import Loss
from geolr_jax.problems.scaling import Scaling
from geolr_jax.solvers.multipliers import FIRST_ROUNDING
from geolr_jax.solvers.status import RUNNING, Status

TOL = 1e-10
FINEST_TOL = 1e-20  # In float64.
MAX_STEPS = 2000

APPROACH, RELEASED, RETURN, CLEARED = range(4)  # See `divergence`.


class Precision(NamedTuple):
    """Constants that depend on the float type."""

    ridge: float  # On standardised columns. Its optimum stands in where there is none.
    least_ridge: float
    damping: float  # The share of the Hessian's diagonal that is added to it.
    finest_tol: float
    tie: float  # Objectives that differ by less than this share are equal.
    slack: float  # A margin that falls by this share of another's rise has not moved.

    @classmethod
    def of(cls, array: Any) -> "Precision":
        return (
            cls(1e-8, 1e-32, 1e-13, FINEST_TOL, 1e-8, 1e-10)
            if array.dtype == "float64"
            else cls(1e-4, 1e-4, 1e-6, 1e-5, 1e-4, 1e-4)
        )


class Limits(NamedTuple):
    tol: Any = TOL
    max_steps: Any = MAX_STEPS


class State(NamedTuple):
    theta: Any
    value: Any  # The user's objective at θ, or infinity until that is known.
    gap: Any
    status: Any
    steps: Any
    products: Any  # With a Hessian that was not formed.
    blur: Any  # The loss is widened by this factor, which narrows to 1.
    rounding: Any  # The width over which a loss's kinks are rounded off.
    multipliers: Any  # One for each margin of each row if the loss has kinks, or else none.
    phase: Any
    ridge: Any  # The tiny one, in the phases that have it.
    limit: Any  # The objective that the release was tending to.
    other_theta: Any  # Where the approach ended; after the return, where the release did.
    diagnosis: Any  # The status that a returning fit will end with.
    doubts: Any  # Successive iterations in which the objective had stopped, but not the margins.
    failures: Any  # Successive iterations without progress.
    fresh: Any  # It started at rest, so starting there again cannot help.
    degenerate: Any  # Its Hessian may be singular.
    blurred: Any  # It is singular only for want of digits.

    @classmethod
    def at(cls, theta: Any, scaling: Scaling, margins: Any, loss: Loss, loose: Any) -> "State":
        """Fits that start at θ, with these weights free to run to infinity.

        `margins` is the shape of a fit's margins: how many each row has, and the rows.
        """
        xp = theta.__array_namespace__()
        zero = xp.zeros_like(theta[..., 0])
        count = zero.astype(xp.int32)
        bounded = ~loose.any(axis=-1) | loss.unit_normal
        return cls(
            theta=theta,
            value=zero + xp.inf,
            gap=zero + xp.inf,
            status=count + RUNNING,
            steps=count,
            products=count,
            blur=zero + 1,
            rounding=zero + (0 if loss.smooth else FIRST_ROUNDING),
            multipliers=zero[..., None, None]
            + xp.full((0, 0) if loss.smooth else margins, 0.5, dtype=zero.dtype),
            phase=xp.where(bounded, count + RELEASED, count + APPROACH),
            ridge=zero + Precision.of(theta).ridge,
            limit=zero,
            other_theta=theta,
            diagnosis=count + Status.CONVERGED.code,
            doubts=count,
            failures=count,
            fresh=xp.all(theta == scaling.rest, axis=-1),
            degenerate=count > 0,
            blurred=count > 0,
        )
