"""Losses of ten classes beside the user's own `optax.lbfgs` loop, and soft labels beside hard ones.

python experiments/benchmarks/many_classes.py [--size 0.1]
"""

import argparse
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from own_loss import L2, minimum, whitened
from scipy.special import softmax

import geolr_jax as geo

ROWS, COLUMNS, FLIPPED = 50_000, 100, 0.2
LOSSES = {
    "generalised cross-entropy": lambda z, t: (1 - jnp.exp(0.7 * t @ jax.nn.log_softmax(z))) / 0.7,
    "optax's poly loss": optax.losses.poly_loss_cross_entropy,
    "Brier score": lambda z, t: jnp.sum((jax.nn.softmax(z) - t) ** 2),
}


def drawn(n, classes):
    """Columns of correlation 0.7^|i − j|, noisy labels from a softmax, and their chances."""
    rng, lags = np.random.default_rng(1), abs(np.arange(COLUMNS) - np.arange(COLUMNS)[:, None])
    X = rng.normal(size=(n, COLUMNS)) @ np.linalg.cholesky(0.7**lags).T
    scores = X @ rng.normal(size=(COLUMNS, classes))
    chances = (1 - FLIPPED) * softmax(3 * scores / scores.std(), axis=1) + FLIPPED / classes
    return X, np.argmax(np.log(chances) + rng.gumbel(size=chances.shape), axis=1), chances


def theirs(loss):
    @jax.jit
    def solve(Z, basis, targets):
        def objective(theta):
            mean = jnp.mean(jax.vmap(loss)(Z @ theta, targets))
            return mean + L2 / 2 * jnp.sum((basis @ theta[:-1]) ** 2)

        return minimum(objective, jnp.zeros((Z.shape[1], targets.shape[1])))

    def run(X, y):
        with jax.enable_x64(True):
            return float(solve(*whitened(X), np.eye(y.max() + 1)[y]))

    return run


def timed(*runs):
    """For each, the median of five warm calls, made in turn, and the result."""
    seconds, found = np.empty((5, len(runs))), [run() for run in runs]
    for place in np.ndindex(seconds.shape):
        start = time.perf_counter()
        runs[place[1]]()
        seconds[place] = time.perf_counter() - start
    return np.median(seconds, axis=0), found


def fitted(X, y, loss):
    return geo.fit(X, y, loss, l2=L2).objective


def soft(X, chances, loss):
    return fitted(X, geo.Soft(chances), loss)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1.0, help="A share of the rows.")
    n = int(parser.parse_args().size * ROWS)
    X, y, _ = drawn(n, 10)
    print("| loss | warm | peer | ratio | peer's excess |\n" + "|---" * 5 + "|")
    for name, loss in LOSSES.items():
        runs = partial(fitted, X, y, geo.Loss(loss)), partial(theirs(loss), X, y)
        (warm, peer), (found, their) = timed(*runs)
        excess = (their - found) / found
        print(f"| {name} | {warm:.2f} s | {peer:.2f} s | {peer / warm:.2g}× | {excess:.0e} |")

    print("\n| loss | classes | hard | soft | ratio |\n" + "|---" * 5 + "|")
    for classes in (2, 10):
        X, y, chances = drawn(n, classes)
        for name, loss in {
            "log": "log",
            "gce": "gce",
            "Brier score": geo.Loss(LOSSES["Brier score"]),
        }.items():
            (hard, own), _ = timed(partial(fitted, X, y, loss), partial(soft, X, chances, loss))
            print(f"| {name} | {classes} | {hard:.3f} s | {own:.3f} s | {own / hard:.2f} |")


if __name__ == "__main__":
    main()
