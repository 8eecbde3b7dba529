"""The coordinates that solvers move in.

θ is a weight per standardised column and then the score at the columns' means; under softmax, one
such plane after another. Penalties, bounds and the unit sphere stay in the user's units, so this
scaling never changes an answer.
"""

from typing import Any, NamedTuple

from geolr_jax.geometry import Plane
from geolr_jax.losses import Loss
from geolr_jax.operators.blocks import dot
from geolr_jax.penalties import Penalty
from geolr_jax.problems.rows import Moments

INFINITY = float("inf")
ROUNDING = 2  # A column whose spread is no more units in the last place is constant.


class Restrictions(NamedTuple):
    """On each coefficient, in the user's units. Each broadcasts to (planes, d)."""

    factor: Any = 1.0  # Multiplies both penalties.
    lower: Any = -INFINITY
    upper: Any = INFINITY


class Scaling(NamedTuple):
    """Methods take NumPy or JAX arrays, and batches of them. All but `center` are shaped like θ."""

    center: Any  # (d,): the point whose score θ holds, measured from the matrix's origin.
    gain: Any  # θ × gain is in the columns' own units. A gain of 0 pins a weight at 0.
    metric: Any  # θ × metric is the normal that is penalised, or held on the sphere.
    factor: Any
    lower: Any
    upper: Any
    rest: Any  # The allowed θ whose scores are nearest to 0.

    @classmethod
    def of(
        cls,
        moments: Moments,
        origin: Any,
        loss: Loss,
        fit_intercept: bool,
        unit: Any,
        restrictions: Restrictions,
        has_function: bool = False,
    ) -> "Scaling":
        """`unit` is the length that counts as 1 in each column, for distances and penalties.

        A constant column's weight stays 0, unless bounds or the user's own penalty may move it.
        """
        xp = moments.mean.__array_namespace__()
        if not fit_intercept:
            center = xp.zeros_like(moments.mean) - origin
        elif loss.linear:  # No intercept is optimal: the plane passes between the class means.
            center = moments.class_means.mean(axis=-2)
        else:
            center = moments.mean
        factor, lower, upper = restrictions
        scale = xp.hypot(moments.spread, moments.mean - center)
        varies = scale > ROUNDING * xp.finfo(scale.dtype).eps * abs(origin + moments.mean)
        scale = (varies * scale)[..., None, :]
        divisor = xp.where(scale > 0, scale, 1)
        pulled = has_function and not loss.unit_normal
        gain = ((scale > 0) | (lower > 0) | (upper < 0) | pulled) / divisor
        metric = gain * xp.where(unit[..., None, :] > 0, unit[..., None, :], scale)
        moves, zero = fit_intercept and not loss.linear, xp.zeros_like(moments.offset)[..., None]

        def flat(weights: Any, intercept: Any) -> Any:
            weights = xp.broadcast_to(weights + zero, (*zero.shape[:-1], scale.shape[-1]))
            return xp.concat([weights, intercept + zero], axis=-1).reshape(*zero.shape[:-2], -1)

        lower, upper = flat(lower * divisor, -INFINITY), flat(upper * divisor, INFINITY)
        rest = flat(0, -moments.offset[..., None] * moves).clip(lower, upper)
        return cls(center, flat(gain, moves), flat(metric, 0), flat(factor, 0), lower, upper, rest)

    @property
    def planes(self) -> int:
        return self.gain.shape[-1] // (self.center.shape[-1] + 1)

    def strengths(self, penalty: Penalty) -> Penalty:
        """On each coordinate."""
        l1, l2 = ((strength + 0 * self.gain[..., 0])[..., None] for strength in penalty)
        return Penalty(l1 * self.factor * self.metric, l2 * self.factor * self.metric**2)

    def loose(self, penalty: Penalty) -> Any:
        """The weights that neither a penalty nor bounds keep from running to infinity."""
        strength = penalty.l1 + penalty.l2 + 0 * self.gain[..., 0]
        return self.is_loose(strength[..., None] * self.factor)

    def is_loose(self, strength: Any) -> Any:
        """The same, given the strength of the penalty on each coordinate."""
        open_ended = (self.lower == -INFINITY) | (self.upper == INFINITY)
        return (self.metric > 0) & (strength == 0) & open_ended

    def feasible(self, theta: Any, unit_normal: bool) -> Any:
        """θ within its bounds, and perhaps scaled to a unit normal. On a bound it has slope 1."""
        xp = theta.__array_namespace__()
        theta = xp.where(theta < self.lower, self.lower, theta)
        theta = xp.where(theta > self.upper, self.upper, theta)
        if not unit_normal:
            return theta
        square = xp.sum((theta * self.metric) ** 2, axis=-1, keepdims=True)
        return theta / xp.sqrt(xp.where(square > 0, square, 1))

    def receding(self, ways: Any, may_move: Any) -> Any:
        """The parts of these directions that can go on for ever."""
        xp = ways.__array_namespace__()
        ends = (xp.where(xp.isinf(end) & may_move, end, 0) for end in (self.lower, self.upper))
        return ways.clip(*ends)

    def by_plane(self, theta: Any) -> Any:
        return theta.reshape(*theta.shape[:-1], self.planes, -1)

    def coefficients(self, theta: Any) -> Any:
        """What the matrix multiplies to give the scores: a vector, or one for each class."""
        w, b = self._measured_from(theta, self.center)
        return b.__array_namespace__().concat([w, b[..., None]], axis=-1)

    def pull_back(self, sums: Any) -> Any:
        """A gradient in the matrix's coefficients, as one in θ."""
        center = self.center_row
        if self.planes == 1:
            return (sums - center * sums[..., -1:]) * self.gain
        sums = sums - center[..., None, :] * sums[..., -1:]
        return sums.reshape(*sums.shape[:-2], -1) * self.gain

    def hessian(self, grams: Any, total: Any = None) -> Any:
        """The same for second derivatives: (p, p), or under softmax (classes, classes, p, p)."""
        xp, center = grams.__array_namespace__(), self.center_row
        if self.planes > 1:
            center = xp.broadcast_to(center[..., None, None, :], grams.shape[:-1])
        # Centring is a change of rank two, which spares passes over the matrices.
        edge = grams[..., -1] - center * grams[..., -1, -1:] / 2
        moved = dot(xp.stack([center, edge], axis=-1), xp.stack([-edge, -center], axis=-2))
        moved += grams
        if self.planes > 1:
            moved = moved.swapaxes(-2, -3).reshape(*self.gain.shape, -1)
        gain = self.gain if total is None else self.gain / total[..., None] ** 0.5
        moved *= gain[..., None]
        moved *= gain[..., None, :]
        return moved

    @property
    def center_row(self) -> Any:
        """As a row of the matrix, less its 1."""
        xp = self.center.__array_namespace__()
        return xp.concat([self.center, 0 * self.center[..., :1]], axis=-1)

    def plane(self, theta: Any, origin: Any) -> Plane:
        w, b = self._measured_from(theta, self.center + origin)
        return Plane(w + 0.0, b + 0.0)  # Adding 0 turns −0 into 0.

    def _measured_from(self, theta: Any, center: Any) -> tuple[Any, Any]:
        scaled = theta * self.gain
        if self.planes > 1:
            scaled, center = self.by_plane(scaled), center[..., None, :]
        return scaled[..., :-1], scaled[..., -1] - (scaled[..., :-1] * center).sum(-1)

    def coordinates(self, plane: Plane, origin: Any) -> Any:
        xp, center = self.gain.__array_namespace__(), self.center + origin
        center = center[..., None, :] if self.planes > 1 else center
        at_center = plane.b + (plane.w * center).sum(-1)
        scaled = xp.concat([plane.w + 0 * center, at_center[..., None]], axis=-1)
        scaled = scaled.reshape(self.gain.shape)
        theta = (self.gain > 0) * scaled / xp.where(self.gain > 0, self.gain, 1)
        return theta.clip(self.lower, self.upper)
