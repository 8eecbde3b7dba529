"""Several processes' rows as one sample. Each gets all labels and weights, but only its own X."""

import zlib
from typing import Any

import jax
import numpy as np

from geolr_jax.fitting.inputs import listing, require_rows
from geolr_jax.fitting.labels import Coded
from geolr_jax.fitting.options import Options
from geolr_jax.hosts import Hosts
from geolr_jax.matrices.containers import on_host
from geolr_jax.matrices.remote import Divided


def agreed(hosts: Hosts, what: str, value: Any) -> None:
    first, *others = hosts.gathered(value)
    for rank, other in enumerate(others, start=1):
        if other != first:
            ours, theirs = (listing(x) if isinstance(x, list) else x for x in (first, other))
            raise ValueError(
                f"The processes differ in {what}: process 0 has {ours}, and process {rank} has "
                f"{theirs}."
            )


def require_same_options(hosts: Hosts, options: Options) -> None:
    """Those that are short. `require_same` sees the rest, once they are arrays."""
    for name in ("positive", "seed", "solver", "tol", "max_steps", "degree") if hosts.many else ():
        value = getattr(options, name)
        agreed(hosts, name, "optax" if name == "solver" and options.uses_optax else value)


def require_same(hosts: Hosts, arrays: dict[str, Any]) -> None:
    """Processes with different problems would add up unlike sums, or wait for each other."""
    sums = {
        name: [zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree)]
        for name, tree in arrays.items()
    }
    everywhere = hosts.gathered(sums)
    for name in (name for name in sums if any(each[name] != sums[name] for each in everywhere)):
        raise ValueError(f"The processes differ in {name}. All must pass the same options.")


def of_all_rows(hosts: Hosts, own: int, name: str, values: Any, axis: int = -1) -> Any:
    """From each process's values for its `own` count of rows."""
    if not hosts.many:
        return values
    with hosts.together():
        if values is not None:
            values = Coded.of(values) if name == "y" else on_host(values)
            require_rows(name, values.shape[axis:][:1], own)
    agreed(hosts, name, "none" if values is None else "some")
    if values is None:
        return None
    parts = hosts.gathered(values)
    if len({isinstance(part[(0,) * part.ndim], str) for part in parts if part.size}) > 1:
        raise ValueError(f"{name} holds numbers in some processes, and text in others.")
    parts = [part for part in parts if part.size] or parts
    return Coded.joined(parts) if name == "y" else np.concatenate(parts, axis)


def require_own_rows(X: Divided, labels: np.ndarray) -> None:
    """Copies would leak between folds, and narrow every interval."""
    if np.ptp(counts := np.diff(X.edges)):
        return
    labels = labels.reshape(-1, counts.size, counts[0])
    ends = X[np.stack([X.edges[:-1], X.edges[1:] - 1], axis=1).ravel()].reshape(counts.size, -1)
    if np.all(labels == labels[:, :1]) and np.all(ends == ends[0]):
        raise ValueError("Every process has passed the same rows. Give each its own share.")
