"""Three workloads for one large GPU, beside PyTorch on the same card.

python experiments/benchmarks/accelerator.py [--size 0.001]
"""

import argparse
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.
sys.path.append(str(Path(__file__).resolve().parents[2]))  # It runs without an installation.

import jax
import jax.numpy as jnp
import numpy as np
from exactness import gap

import geolr_jax as geo

BAR, CHECKED = 1e-8, 3  # The largest relative gap, and how many members of a batch are scored.


class Workload(NamedTuple):
    shape: tuple[int, ...]
    l2: float
    aim: float  # Seconds, on an H100.
    resamples: int = 0


def workloads(size):
    def scaled(count, least, power=1.0):
        return max(least, int(count * size**power))

    return {
        "one_fit": Workload((scaled(10**7, 2000), 128), 1e-6, 0.06),
        "resamples": Workload((scaled(10**5, 3000, 0.5), 100), 0.0, 0.7, scaled(10**4, 4, 0.5)),
        "many_small": Workload((scaled(10**6, 4), 200, 8), 0.01, 0.5),
    }


def drawn(shape):
    """In float32 on the device: correlation 0.7^|i − j|, and true scores of spread 2."""
    *stack, _, d = shape
    for_X, for_w, for_y = jax.random.split(jax.random.key(1), 3)
    correlation = 0.7 ** abs(np.arange(d) - np.arange(d)[:, None])
    X = jax.random.normal(for_X, shape) @ np.linalg.cholesky(correlation).T.astype(np.float32)
    scores = (X @ jax.random.normal(for_w, (*stack, d, 1)))[..., 0]
    scores *= 2 / scores.std(-1, keepdims=True)
    return X, (scores > jax.random.logistic(for_y, scores.shape)).astype(jnp.int8)


def ours(name, work, X, y):
    """A function that gives the planes of some members, and the counts of their rows."""
    if name == "resamples":
        fits = (boot := geo.bootstrap(X, y, resamples=work.resamples)).fits
        return lambda: (planes(fits[:CHECKED]), [boot.counts(i) for i in range(CHECKED)])
    fits = geo.fit_many(X, y, l2=work.l2)
    return lambda: (planes(fits[:CHECKED]), None)


def planes(fits):
    return np.column_stack([fits.coef, fits.intercept])


def theirs(name, work, X, y):
    import pytorch

    theta, counts = getattr(pytorch, name)(X, y, work.l2, work.resamples)
    theta = theta.cpu().numpy()  # Results reach the host, as ours do.
    return lambda: (theta[:CHECKED], None if counts is None else counts[:CHECKED].cpu().numpy())


def timed(call, repeats):
    """The first call's seconds, the median of later ones, and the last result."""
    seconds = []
    for _ in range(1 + repeats):
        start, result = time.perf_counter(), call()
        seconds.append(time.perf_counter() - start)
    return seconds[0], np.median(seconds[1:]), result


def worst_gap(found, work, X, y):
    thetas, counts = found()
    gaps = []
    for member, theta in enumerate(thetas):
        rows, labels = (X[member], y[member]) if X.ndim == 3 else (X, y)
        weight = np.ones(len(rows)) if counts is None else counts[member]
        starts = range(0, len(rows), 2**17)
        blocks = (tuple(a[at : at + 2**17] for a in (rows, labels, weight)) for at in starts)
        gaps.append(gap(blocks, theta, work.l2))
    return max(gaps)


def race(name, work, repeats, with_torch):
    X, y = drawn(work.shape)
    on_host = np.asarray(X), np.asarray(y)
    first, warm, found = timed(lambda: ours(name, work, X, y), repeats)
    from_host = timed(lambda: ours(name, work, *on_host), repeats)[1]
    our_gap, peer = worst_gap(found, work, *on_host), ["", "", ""]
    if with_torch:
        import torch

        tensors = [torch.from_dlpack(array) for array in (X, y)]
        _, seconds, found = timed(lambda: theirs(name, work, *tensors), repeats)
        their_gap = worst_gap(found, work, *on_host)
        ratio = f"{seconds / warm:.2f}×" if their_gap <= BAR else "inaccurate"
        peer = [f"{seconds:.3f} s", f"{their_gap:.0e}", ratio]
    shape = " × ".join(f"{n:,}" for n in work.shape) + f", {work.resamples:,} times" * bool(
        work.resamples
    )
    times = (f"{seconds:.3f} s" for seconds in (warm, work.aim, from_host, first))
    print("|", " | ".join([name, shape, *times, f"{our_gap:.0e}", *peer]), "|", flush=True)
    return our_gap <= BAR


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Any of {', '.join(workloads(1))}.")
    parser.add_argument("--size", type=float, default=1.0, help="A share of the full size.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-torch", action="store_true")
    given = parser.parse_args()
    with_torch = not given.no_torch and find_spec("torch") is not None
    print(f"On {jax.devices()[0].device_kind}, with jax {jax.__version__}", end="")
    print("." if with_torch else " and without PyTorch.", "The aims are an H100's at full size.\n")
    heads = "workload, X, ours, aim, from the host, first call, our gap, PyTorch, its gap, ratio"
    print("|", heads.replace(",", " |"), "|\n" + "|---" * 10 + "|")
    chosen = {n: work for n, work in workloads(given.size).items() if n in (given.names or n)}
    accurate = [race(name, work, given.repeats, with_torch) for name, work in chosen.items()]
    return None if all(accurate) else f"A fit of ours is further than {BAR} from its optimum."


if __name__ == "__main__":
    sys.exit(main())
