"""What this machine can do at best, and how near the dense workloads come."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

ONE_FIT = ("tall_raw", "tall_easy", "square")
BATCHES = ("ridge_cv", "lasso_cv", "bootstrap")


def _best(call):
    times = []
    for _ in range(7):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def bandwidth():
    """Bytes per second that all cores read from memory."""
    cores = os.cpu_count()
    parts = np.ones((cores, 2**26 // cores))
    with ThreadPoolExecutor(cores) as pool:
        return parts.nbytes / _best(lambda: list(pool.map(np.max, parts)))


def product_rate():
    """Operations per second in a large float32 matrix product."""
    square = np.ones((2000, 2000), np.float32)
    return 2 * len(square) ** 3 / _best(lambda: square @ square[::-1].copy())


def nearness(results):
    """A sentence and a table. A pass is one read of X, or for each member two products with it."""
    reads, rate, rows = bandwidth(), product_rate(), []
    for name in ONE_FIT + BATCHES:
        if result := results.get(name):
            cells, passes = np.prod(result["shape"]), result["steps"] + 1  # One measures X.
            least = 8 * cells / reads if name in ONE_FIT else 4 * cells * result["fits"] / rate
            row = {"workload": result["title"], "passes": f"{passes:.1f}"}
            row["one pass at the limit"] = f"{1e3 * least:.1f} ms"
            rows.append(row | {"share of the limit": f"{passes * least / result['warm']:.0%}"})
    return f"Memory: {reads / 1e9:.0f} GB/s. Products in float32: {rate / 1e9:.0f} GFLOP/s.", rows
