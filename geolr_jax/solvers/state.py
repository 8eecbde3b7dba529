"""What a fit carries from one round to the next."""

from typing import Any, NamedTuple

from geolr_jax.losses import MarginLoss
from geolr_jax.penalties import Penalty
from geolr_jax.solvers.kinks import FIRST_ROUNDING
from geolr_jax.solvers.status import RUNNING, Status

TOL = 1e-10
MAX_STEPS = 2000

APPROACH, RELEASED, RETURN = range(3)  # See `divergence`.


class Precision(NamedTuple):
    """Constants that depend on the float type."""

    ridge: float  # On standardised columns. Its optimum stands in where there is none.
    damping: float  # The share of the Hessian's diagonal that is added to it.
    finest_tol: float
    tie: float  # Objectives that differ by less than this share are equal.

    @classmethod
    def of(cls, array: Any) -> "Precision":
        return (
            cls(1e-8, 1e-13, 1e-20, 1e-8)
            if array.dtype == "float64"
            else cls(1e-4, 1e-6, 1e-5, 1e-4)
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
    blur: Any  # The loss is widened by this factor, which narrows to 1.
    rounding: Any  # The width over which a loss's kinks are rounded off.
    phase: Any
    ridge_theta: Any  # Where the approach ended.
    diagnosis: Any  # The status that a returning fit will end with.
    doubts: Any  # Successive rounds in which the objective had stopped but the margins had not.
    failures: Any  # Successive rounds without progress.

    @classmethod
    def at(cls, theta: Any, loss: MarginLoss, penalty: Penalty, blur: Any = 1.0) -> "State":
        """A fit that starts at θ. Takes NumPy or JAX arrays, and batches of them."""
        xp = theta.__array_namespace__()
        zero = xp.zeros_like(theta[..., 0])
        count = zero.astype(xp.int32)
        bounded = (penalty.l1 > 0) | (penalty.l2 > 0) | loss.unit_normal
        return cls(
            theta=theta,
            value=zero + xp.inf,
            gap=zero + xp.inf,
            status=count + RUNNING,
            steps=count,
            blur=zero + blur,
            rounding=zero + (0 if loss.smooth else FIRST_ROUNDING),
            phase=xp.where(bounded, count + RELEASED, count + APPROACH),
            ridge_theta=theta,
            diagnosis=count + Status.CONVERGED.code,
            doubts=count,
            failures=count,
        )
