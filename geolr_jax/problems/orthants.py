"""L1 and bounds put breakpoints on each axis. They enclose orthants where all is smooth.

All of this takes NumPy or JAX arrays, and batches of them.
"""

from typing import Any, NamedTuple


class Orthant(NamedTuple):
    low: Any
    high: Any  # Equal to `low` for a coordinate that is held at a breakpoint.
    slope: Any  # Of the L1 term.

    @property
    def free(self) -> Any:
        return self.low < self.high

    def pseudo_gradient(self, gradient: Any) -> Any:
        """The whole objective's gradient in this orthant, and 0 where a coordinate is held."""
        return self.free * (gradient + self.slope)

    def confine(self, theta: Any) -> Any:
        """θ clipped to the orthant. Unlike `clip`, it has slope 1 on the walls."""
        xp = theta.__array_namespace__()
        theta = xp.where(theta > self.high, self.high, theta)
        return xp.where(self.free & (theta >= self.low), theta, self.low)

    def holding(self, held: Any, theta: Any) -> "Orthant":
        xp = held.__array_namespace__()
        return Orthant(
            xp.where(held, theta, self.low), xp.where(held, theta, self.high), self.slope
        )


class Breakpoints(NamedTuple):
    l1: Any
    lower: Any
    upper: Any

    def touch(self, theta: Any) -> Any:
        return (theta <= self.lower) | (theta >= self.upper) | (theta == 0) & (self.l1 > 0)

    def orthant(self, theta: Any, gradient: Any) -> Orthant:
        """The orthant that θ is in. At a breakpoint it is the one downhill, if there is any."""
        xp, (l1, lower, upper) = theta.__array_namespace__(), self
        rises = (theta < upper) & (gradient + xp.where(theta < 0, -l1, l1) < 0)
        falls = (theta > lower) & (gradient + xp.where(theta > 0, l1, -l1) > 0)
        slope = xp.where((theta > 0) | (theta == 0) & rises, l1, -l1)
        low = xp.where(slope > 0, xp.maximum(lower, 0), lower)
        high = xp.where(slope < 0, xp.minimum(upper, 0), upper)
        return Orthant(low, high, slope).holding(self.touch(theta) & ~rises & ~falls, theta)
