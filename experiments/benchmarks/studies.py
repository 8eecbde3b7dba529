"""Time the studies that no peer has, each in its own process. Use an idle machine.

python experiments/benchmarks/studies.py [path] [probes] ... [--size 0.1]
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from worker import peak_bytes
from workloads import gaussian, raw

import geolr_jax as geo


def probes(n, rng):
    rotation = np.linalg.qr(rng.standard_normal((384, 384)))[0]
    X = (rng.standard_normal((n, 384)) * np.geomspace(3, 0.1, 384)) @ rotation
    scores = rng.standard_normal((200, 384)) @ X.T
    scores = 3 * scores / scores.std(axis=1, keepdims=True) + rng.standard_normal((200, 1))
    return partial(geo.fit_many, X, scores > rng.logistic(size=scores.shape), l2=1e-3)


def probe_paths(n, rng):
    X, targets = probes(n, rng).args
    return partial(geo.path, X.astype(np.float32), targets, l2=np.geomspace(0.1, 1e-5, 10))


def groups(count, rng):
    sizes = rng.lognormal(4.5, 1, count).astype(int).clip(20)
    labels = rng.permutation(np.arange(count).repeat(sizes))
    return partial(geo.fit_many, *gaussian(labels.size, 8, rng), groups=labels, l2=0.01)


def after_a_fit(call, **options):
    def make(n, rng):
        X, y = gaussian(n, 100, rng)
        return partial(call, geo.fit(X, y, **options), X, y)

    return make


def effects(*rows):
    return geo.infer(*rows).marginal_effects()


def study(call, columns, data=gaussian, **options):
    return lambda n, rng: partial(call, *data(n, columns, rng), **options)


STUDIES = {  # Each with its size, and how many warm calls to time.
    "fit": (20_000, 5, study(geo.fit, 100, l2=1e-3)),
    "leave_one_out": (20_000, 5, study(geo.leave_one_out, 100, l2=1e-3)),
    "influence": (20_000, 5, after_a_fit(geo.influence, l2=1e-3)),
    "infer": (20_000, 5, after_a_fit(lambda *rows: str(geo.infer(*rows)))),
    "marginal_effects": (20_000, 5, after_a_fit(effects)),
    "firth": (20_000, 5, study(geo.fit, 100, firth=True)),
    "choose_threshold": (20_000, 5, after_a_fit(partial(geo.choose_threshold, cost_fn=3))),
    "path": (20_000, 5, study(geo.path, 100)),
    "bootstrap_100000": (5000, 0, study(geo.bootstrap, 20, raw, resamples=100_000)),
    "permutation_test": (5000, 5, study(geo.permutation_test, 20, raw)),
    "probes": (20_000, 3, probes),
    "probe_paths": (20_000, 1, probe_paths),
    "groups": (5000, 3, groups),
}


def measure(name, scale):
    size, repeats, make = STUDIES[name]
    call, times = make(round(scale * size), np.random.default_rng(1)), []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    warm = f"{np.median(times[1:]):.2f} s" if repeats else ""
    return f"| {name} | {warm} | {times[0]:.1f} s | {peak_bytes() / 1e9:.1f} GB |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the rows or groups")
    args = parser.parse_args()
    if unknown := set(args.studies) - set(STUDIES):
        parser.error(f"unknown studies: {', '.join(unknown)}")
    print("| study | warm | first call | peak memory |\n|---|---|---|---|")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for line in pool.map(partial(measure, scale=args.size), args.studies or STUDIES):
            print(line, flush=True)


if __name__ == "__main__":
    main()
