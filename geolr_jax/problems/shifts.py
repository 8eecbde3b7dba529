"""The reported form of planes under a loss that ignores one plane added to all of them."""

from typing import Any

from geolr_jax.geometry import Plane


def identified(plane: Plane, penalised: Any, free: Any, present: Any) -> Plane:
    """Without a penalty the first class is 0. With one, the intercepts and `free` columns sum to 0.

    `present` has the classes on its last axis, `free` the columns, and `penalised` one of length 1.
    """
    xp = plane.w.__array_namespace__()
    first = present & (xp.cumsum(present, axis=-1) == 1)
    share = xp.where(penalised, present / present.sum(axis=-1, keepdims=True), first)
    share = share.astype(plane.w.dtype)
    w = plane.w - (free * xp.sum(share[..., None] * plane.w, axis=-2))[..., None, :]
    return Plane(w, plane.b - xp.sum(share * plane.b, axis=-1, keepdims=True))
