"""A long session: many different losses, shapes and optimisers in one process, on Linux.

python experiments/benchmarks/many_losses.py [--losses 600]
"""

import argparse
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from own_loss import drawn

import geolr_jax as geo


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", type=int, default=600, help="Each tenth adds an optimiser.")
    warnings.simplefilter("ignore", geo.FitWarning)
    start, most_maps = time.perf_counter(), 0
    for k in range(parser.parse_args().losses):
        X, y, _ = drawn(200 + 7 * k, 2 + k % 20, 1)
        fit = geo.fit(X, y, lambda m, k=k: jnp.log1p((1 + k / 99) * jax.nn.softplus(-m)), l2=0.01)
        assert fit.status == "converged"
        if k % 10 == 0:
            geo.train(X, y, optimizer=optax.adam(0.1, b1=0.9 - k / 1e4), l2=0.01, max_steps=50)
        most_maps = max(most_maps, Path("/proc/self/maps").read_bytes().count(b"\n"))
    print(f"{time.perf_counter() - start:.0f} s, and at most {most_maps:,} memory maps")


if __name__ == "__main__":
    main()
