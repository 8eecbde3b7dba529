"""Where the slope of a loss jumps, as a hinge's does, and how to round that off."""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from geolr_jax.losses import MOST_KINKS, MarginLoss
from geolr_jax.problems.derivatives import at_margins

MARGINS = np.sinh(np.linspace(-6.0, 6.1, 2001)) + 1e-3  # Searched for kinks: about ±200.
HALVINGS = 50


class Kinks(NamedTuple):
    """Each has the shape (members, kinks), with the largest jump first."""

    places: Any
    jumps: Any  # Of the slope. 0 where there is no kink after all.
    slopes: Any  # Just before each.

    @classmethod
    def of(cls, loss: MarginLoss, like: Any) -> "Kinks":
        """By bisection of a grid's cells. `like` has an entry for each member."""
        xp = like.__array_namespace__()

        def unexplained(low: Any, high: Any) -> tuple[Any, Any, Any]:
            """The change in slope that curvature misses, its share, and the first slope."""
            _, slopes, bends = at_margins(loss, xp.stack([low, high, (low + high) / 2], axis=-1))
            first, last, bend = slopes[..., 0], slopes[..., 1], bends[..., 2]
            change = xp.nan_to_num(last - first - bend * (high - low), posinf=0, neginf=0)
            return change, xp.nan_to_num(abs(change) / (abs(first) + abs(last) + 1e-6)), first

        def halved(cell: tuple[Any, Any]) -> tuple[Any, Any]:
            low, high = cell
            middle = low + 0.49 * (high - low)  # Off centre, so as not to land on a round kink.
            halves = xp.stack([low, middle], axis=-1), xp.stack([middle, high], axis=-1)
            changes, tight = abs(unexplained(*halves)[0]), high - low < 64 * eps * (1 + abs(low))
            left = changes[..., 0] > changes[..., 1]
            return xp.where(left | tight, low, middle), xp.where(left & ~tight, middle, high)

        def largest(sizes: Any, count: int, *arrays: Any) -> Any:
            places = xp.argsort(-sizes, stable=True)[..., :count]
            return tuple(xp.take_along_axis(array, places, axis=-1) for array in arrays)

        grid = xp.broadcast_to(xp.asarray(MARGINS, like.dtype), (len(like), MARGINS.size))
        cells, eps = (grid[..., :-1], grid[..., 1:]), xp.finfo(grid.dtype).eps
        cells = largest(unexplained(*cells)[1], MOST_KINKS, *cells)
        if xp is np:
            low, high = reduce(lambda cells, _: halved(cells), range(HALVINGS), cells)
        else:
            low, high = lax.fori_loop(0, HALVINGS, lambda _, cells: halved(cells), cells)
        change, share, slopes = unexplained(low, high)
        jumps = xp.where(share > 1e-3, change, 0)
        neat = xp.round(low * 2**16) / 2**16  # Most kinks are at such a number, to the last digit.
        places = xp.where((low <= neat) & (neat <= high), neat, (low + high) / 2)
        return cls(*largest(abs(jumps), loss.kinks, places, jumps, slopes))

    def widened(self, width: Any) -> "Kinks":
        """Those of `loss.widened(width)`."""
        width = width[:, None]
        return Kinks(self.places * width, self.jumps / width, self.slopes / width)


class Rounding(NamedTuple):
    """What is added to a loss to round its kinks off, around each row's multiplier."""

    kinks: Kinks
    width: Any

    @classmethod
    def of(cls, kinks: Kinks, width: Any) -> "Rounding":
        """No optimum lies on a kink that bends down, so those stay."""
        return cls(kinks._replace(jumps=kinks.jumps.clip(0)), width)

    def __call__(self, loss: MarginLoss, margins: Array, multipliers: Array) -> Array:
        places, jumps, slopes = jax.tree.map(lambda x: x[:, None], self.kinks)
        past, taken = self.taken(margins, multipliers)
        envelope = taken * past - self.width / 2 * (taken - multipliers) ** 2
        # Rows end up on a kink to the last digit. Only the loss knows which side it counts them on.
        own_side = lax.stop_gradient(loss.slope(margins) - slopes)
        rounding_error = 1e3 * jnp.finfo(past.dtype).eps * (1 + abs(places))
        on_kink = (jumps > 0) & (jnp.abs(past) < rounding_error)
        corner = jnp.where(on_kink, own_side, jumps * (past > 0)) * past
        return jnp.sum(jumps * envelope - corner, axis=0)

    def taken(self, margins: Any, multipliers: Any) -> tuple[Any, Any]:
        """How far each row is past each kink, and the share of the jump in its rounded slope."""
        xp = margins.__array_namespace__()
        past = margins[..., None, :] - self.kinks.places[..., None]
        share = multipliers[..., None, :] + past / self.width[..., None, None]
        return past, xp.where(share < 0, 0, xp.where(share > 1, 1, share))
