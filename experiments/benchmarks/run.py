"""Time geolr_jax against scikit-learn's fastest setup, at equal accuracy. Use an idle machine.

python experiments/benchmarks/run.py [ridge_cv] [tall_raw] [--size 0.1] [--seed 1]
"""

import argparse
import os
import time
from functools import partial
from importlib.metadata import version

import numpy as np
import peers
from workloads import WORKLOADS

import geolr_jax as geo

ACCURACY = 1e-8  # Of every fit's objective, relative to the optimum.
HOPELESS = 3  # A peer's solver is dropped once an inaccurate run takes this × the best time.


def timed(call):
    time.sleep(0.3)  # BLAS threads spin for a moment after a call, and would slow the next tool.
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def ours(workload):
    if workload.fold is None:
        fit = geo.fit(workload.X, workload.y, l2=workload.l2[0])
        return fit.coef[None, None], np.array([[fit.intercept]])
    fits = geo.cross_validate(workload.X, workload.y, l2=workload.l2, folds=workload.fold).fits
    return fits.coef, fits.intercept


def fastest_peer(workload, error):
    """Over solvers, at the loosest accurate tolerance, and over layouts and uses of the cores."""
    best_time, best = np.inf, None
    for solver in peers.SOLVERS:
        setups = peers.setups(solver, workload.fold is not None)
        folds = peers.prepare(workload, setups[0])
        for tol in peers.TOLERANCES:
            seconds, result = timed(partial(peers.fit, folds, workload.l2, setups[0], tol, 200))
            if error(result) <= ACCURACY or seconds > HOPELESS * best_time:
                break
        if error(result) > ACCURACY:
            print(f"  {solver}: off by {error(result):.0e} after {seconds:.2f} s")
            continue
        slow = set()
        for setup in setups:
            if (setup.threads, setup.processes) in slow:
                continue
            call = partial(peers.fit, peers.prepare(workload, setup), workload.l2, setup, tol)
            seconds, result = timed(call)
            if seconds < HOPELESS * best_time:  # Again, with any worker processes started.
                seconds = min(seconds, timed(call)[0])
            else:
                slow.add((setup.threads, setup.processes))
            print(f"  {setup}, tol {tol:g}: {seconds:.2f} s")
            if seconds < best_time and error(result) <= ACCURACY:
                best_time, best = seconds, (f"{setup}, tol {tol:g}", call)
    return best


def measure(workload, repeats):
    print(f"{workload.name}: {workload.X.shape[0]:,} × {workload.X.shape[1]}")
    first, result = timed(partial(ours, workload))
    exact = peers.Setup("newton-cholesky", "C", 1, 1)
    optimum = workload.objectives(
        *peers.fit(peers.prepare(workload, exact), workload.l2, exact, 1e-12)
    )

    def error(result):
        return np.max(workload.objectives(*result) / optimum - 1)

    if error(result) > ACCURACY:
        raise SystemExit(f"geolr_jax is off by {error(result):.1e}, so its time does not count.")
    name, peer = fastest_peer(workload, error)
    times = [(timed(partial(ours, workload))[0], timed(peer)[0]) for _ in range(repeats)]
    warm, theirs = np.median(times, axis=0)
    return (
        f"| {workload.name} | {warm:.3f} s | {first:.2f} s | {error(result):.0e} "
        f"| {theirs:.2f} s ({name}) | {theirs / warm:.1f}× | {workload.must}× |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        print("OPENBLAS_CORETYPE or OPENBLAS_L2_SIZE is set. That slows the peer and flatters us.")

    rows = [
        measure(WORKLOADS[name](args.size, np.random.default_rng(args.seed)), args.repeats)
        for name in args.workloads or WORKLOADS
    ]
    print(f"\njax {version('jax')}, scikit-learn {version('scikit-learn')}, {os.cpu_count()} cores")
    print("| workload | warm | first call | error | scikit-learn | ratio | must |")
    print("|---" * 7 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
