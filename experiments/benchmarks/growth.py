"""Our time and memory at a workload's usual size, and at ten times that."""

import sys
from contextlib import closing

import numpy as np
from worker import Worker
from workloads import WORKLOADS


def _rows(name, container=lambda X: X):
    def make(size, factor, rng):
        case = WORKLOADS[name].make(size * factor, rng, None)
        return case._replace(X=container(case.X))

    return make


def _resamples(size, factor, rng):
    case = WORKLOADS["bootstrap"].make(size, rng, None)
    return case._replace(options={"resamples": 1000 * factor})


def _table(X):
    import pandas as pd

    return pd.DataFrame(X)


GROWN = {
    "tall, raw": _rows("tall_raw"),
    "tall, raw, Fortran order": _rows("tall_raw", np.asfortranarray),
    "tall, raw, float32": _rows("tall_raw", np.float32),
    "tall, raw, pandas": _rows("tall_raw", _table),
    "square": _rows("square"),
    "softmax": _rows("softmax"),
    "sparse text": _rows("sparse_text"),
    "ridge CV": _rows("ridge_cv"),
    "lasso CV": _rows("lasso_cv"),
    "bootstrap, more rows": _rows("bootstrap"),
    "bootstrap, more resamples": _resamples,
    "many small, more problems": _rows("many_small"),
}


def _measure(case, repeats):
    with closing(Worker(sys.executable, "ours", case[:4])) as ours:
        answers = [ours.must(request) for request in ["first"] + ["time"] * repeats]
    return np.median([answer["seconds"] for answer in answers[1:]]), answers[0]


def table(size, seed, repeats):
    rows = []
    for title, make in GROWN.items():
        print(f"{title}, grown", file=sys.stderr)
        usual, _ = _measure(make(size, 1, np.random.default_rng(seed)), repeats)
        case = make(size, 10, np.random.default_rng(seed))
        grown, first = _measure(case, repeats)
        row = {"workload": title, "usual": f"{usual:.3f} s", "ten times": f"{grown:.2f} s"}
        row |= {"factor": f"{grown / usual:.1f}", "peak there": f"{first['peak'] / 1e9:.2f} GB"}
        is_dense_fit = case.call == "fit" and not hasattr(case.X, "nnz")
        times_X = 1 + first["rise"] / np.asarray(case.X).nbytes if is_dense_fit else None
        rows.append(row | {"in sizes of X": f"{times_X:.2f}" if times_X else ""})
    return rows
