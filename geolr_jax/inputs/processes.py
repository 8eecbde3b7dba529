"""Several processes' rows as one sample. Each gets all labels and weights, but only its own X."""

import zlib
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from geolr_jax.hosts import Hosts
from geolr_jax.inputs.checks import is_missing, listing, require_rows
from geolr_jax.inputs.labels import Coded, declared_order
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.soft import Soft
from geolr_jax.operators.containers import on_host
from geolr_jax.operators.out_of_core import Divided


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
    """Refuse scalar options that differ among processes. `require_same` checks the arrays."""
    for name in ("positive", "seed", "solver", "tol", "max_steps", "degree") if hosts.many else ():
        value = getattr(options, name)
        agreed(hosts, name, "optax" if name == "solver" and options.uses_optax else value)


def require_same(hosts: Hosts, arrays: dict[str, Any]) -> None:
    """Refuse arrays that differ among processes, which would give wrong sums or a deadlock."""
    sums = {
        name: [zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree)]
        for name, tree in arrays.items()
    }
    everywhere = hosts.gathered(sums)
    for name in (name for name in sums if any(each[name] != sums[name] for each in everywhere)):
        raise ValueError(f"The processes differ in {name}. All must pass the same options.")


def of_all_rows(hosts: Hosts, own: int, name: str, values: Any, axis: int = -1) -> Any:
    """Concatenate the values of all processes. This one must have a value for its `own` rows."""
    if not hosts.many:
        return values
    if name == "y":
        agreed(hosts, "y", "soft labels" if isinstance(values, Soft) else "hard labels")
    if isinstance(values, Soft):
        agreed(hosts, "the classes of y", values.own_classes.tolist())
        whole = Soft(of_all_rows(hosts, own, "Soft", values.shares, -2), classes=values.classes)
        whole.trials = of_all_rows(hosts, own, "the counts of Soft", values.trials)
        return whole
    given = values
    with hosts.together():
        if values is not None:
            values = Coded.of(values) if name == "y" else on_host(values)
            require_rows(name, values.shape[axis:][:1], own)
    agreed(hosts, name, "none" if values is None else "some")
    if values is None:
        return None
    if name == "y":
        return _all_labels(hosts, values, declared_order(given))
    parts = _arrays(hosts, name, values)
    return np.concatenate([part for part in parts if part.size] or parts, axis)


def _arrays(hosts: Hosts, name: str, array: np.ndarray) -> list[np.ndarray]:
    """Each process's array. An object array, as pandas gives for text, is sent as a list."""
    cells: Any = array
    if array.dtype == object:
        cells = [None if is_missing(cell) else cell for cell in array.flat]
    parts = [
        np.fromiter(cells, object).reshape(shape) if isinstance(cells, list) else cells
        for cells, shape in hosts.gathered((cells, array.shape))
    ]
    if len({isinstance(part.flat[0], str) for part in parts if part.size}) > 1:
        raise ValueError(f"{name} holds numbers in some processes, and text in others.")
    return parts


def _all_labels(hosts: Hosts, own: Coded, order: list[Any] | None) -> Coded:
    each = zip(_arrays(hosts, "y", own.values), hosts.gathered((own.codes, order)), strict=True)
    filled = [(Coded(values, codes), order) for values, (codes, order) in each if codes.size]
    if not filled:
        return own
    parts, orders = zip(*filled, strict=True)
    labels = Coded.joined(list(parts))
    if not any(orders):
        return labels
    places = _common_order(labels.values.tolist(), orders)
    codes = np.argsort(places).astype(labels.codes.dtype)[labels.codes]
    return Coded(labels.values[places], codes, ordered=True)


def _common_order(labels: list[Any], orders: tuple[Any, ...]) -> list[int]:
    """The labels' indices, in the one order that agrees with that of every process."""
    remedy = "Give y the same ordered categories in all of them."
    if not all(orders):
        raise ValueError(f"y is ordered in only some of the processes. {remedy}")
    place = {label: at for at, label in enumerate(labels)}
    steps = {step for order in orders for step in pairwise(place[x] for x in order if x in place)}
    sorter = TopologicalSorter[int](dict.fromkeys(place.values(), ()))
    for earlier, later in steps:
        sorter.add(later, earlier)
    try:
        places = list(sorter.static_order())
    except CycleError:
        raise ValueError(f"The processes differ in the order of y's labels. {remedy}") from None
    for step in (step for step in pairwise(places) if step not in steps):
        pair = listing(labels[at] for at in step)
        raise ValueError(f"No process gives the order of y's labels {pair}. {remedy}")
    return places


def require_own_rows(X: Divided, labels: np.ndarray) -> None:
    """Refuse processes that all passed the same rows.

    Such copies would leak between folds, and narrow every interval.
    """
    if np.ptp(counts := np.diff(X.edges)):
        return
    labels = labels.reshape(-1, counts.size, counts[0])
    ends = X[np.stack([X.edges[:-1], X.edges[1:] - 1], axis=1).ravel()].reshape(counts.size, -1)
    if np.all(labels == labels[:, :1]) and np.all(ends == ends[0]):
        raise ValueError("Every process has passed the same rows. Give each its own share.")
