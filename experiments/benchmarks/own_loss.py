"""A user's own loss, beside the `optax.lbfgs` loop that the user would write instead.

python experiments/benchmarks/own_loss.py [--size 0.1]
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax

import geolr_jax as geo

L2 = 1e-3
LOSSES = {
    "log": lambda m: jax.nn.softplus(-m),
    "focal": lambda m: jax.nn.sigmoid(-m) ** 2 * jax.nn.softplus(-m),
    "generalised cross-entropy": lambda m: (1 - jnp.exp(-0.7 * jax.nn.softplus(-m))) / 0.7,
    "log of log-loss": lambda m: jnp.log1p(jax.nn.softplus(-m)),
}
WORKLOADS = {"one fit": (30_000, 40, 1), "300 resamples": (3000, 20, 300)}


def drawn(n, d, members):
    """Columns of correlation 0.7^|i − j|, labels, and each member's counts of the rows."""
    rng, lags = np.random.default_rng(1), abs(np.arange(d) - np.arange(d)[:, None])
    X = rng.normal(size=(n, d)) @ np.linalg.cholesky(0.7**lags).T
    scores = X @ rng.normal(size=d)
    y = 2 * scores / scores.std() > rng.logistic(size=n)
    return X, y, rng.multinomial(n, np.full(n, 1 / n), members) if members > 1 else None


def ours(loss):
    return lambda X, y, counts: geo.fit_many(X, y, loss, l2=L2, sample_weight=counts).objective


def minimum(objective, start):
    """By L-BFGS, until on whitened columns the gradient puts the gap at about 1e-8."""
    optimizer = optax.lbfgs()

    def step(carry):
        theta, state = carry
        value, grad = optax.value_and_grad_from_state(objective)(theta, state=state)
        change, state = optimizer.update(
            grad, state, theta, value=value, grad=grad, value_fn=objective
        )
        return theta + change, state

    def goes_on(carry):
        count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (count == 0) | (count < 500) & (jnp.linalg.norm(grad) > 5e-6)

    return objective(jax.lax.while_loop(goes_on, step, (start, optimizer.init(start)))[0])


def whitened(X):
    """With a last column of ones, and the basis that gives the weights of X."""
    basis = np.linalg.inv(np.linalg.cholesky(np.cov(X.T))).T
    return np.column_stack([(X - X.mean(0)) @ basis, np.ones(len(X))]), basis


def theirs(loss):
    jax.config.update("jax_enable_x64", True)

    def solve(A, basis, counts):
        def objective(theta):
            return counts @ loss(A @ theta) / len(A) + L2 / 2 * jnp.sum((basis @ theta[:-1]) ** 2)

        return minimum(objective, jnp.zeros(A.shape[1]))

    one, many = jax.jit(solve), jax.jit(jax.vmap(solve, (None, None, 0)))

    def run(X, y, counts):
        Z, basis = whitened(X)
        A = (2.0 * y - 1)[:, None] * Z
        found = one(A, basis, np.ones(len(X))) if counts is None else many(A, basis, 1.0 * counts)
        return np.asarray(found)

    return run


def timed(tool, loss, shape):
    """The first call's seconds, the median of three more, and the objectives."""
    run, data, seconds = tool(LOSSES.get(loss, "log")), drawn(*shape), []
    jax.devices(), geo.fit_many  # Neither is charged for loading.
    for _ in range(4):
        start, objectives = time.perf_counter(), run(*data)
        seconds.append(time.perf_counter() - start)
    return seconds[0], np.median(seconds[1:]), objectives


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1.0, help="A share of the rows.")
    parser.add_argument("--losses", nargs="+", default=list(LOSSES), choices=list(LOSSES))
    arguments = parser.parse_args()
    print("| workload | loss | first call | ratio | warm | ratio | peer's excess |")
    print("|---" * 7 + "|")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for name, (n, *rest) in WORKLOADS.items():
            shape = int(arguments.size * n), *rest
            first, warm, _ = pool.submit(timed, ours, "built-in", shape).result()
            print(f"| {name} | built-in `log` | {first:.2f} s | | {warm:.3f} s | | |")
            for loss in arguments.losses:
                first, warm, found = pool.submit(timed, ours, loss, shape).result()
                *peer, their = pool.submit(timed, theirs, loss, shape).result()
                excess = max((their - found) / found, key=abs)
                print(
                    f"| {name} | {loss} | {first:.2f} s | {peer[0] / first:.2g}× | {warm:.3f} s |",
                    f"{peer[1] / warm:.2g}× | {excess:.0e} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
