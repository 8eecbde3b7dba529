"""Fits of a file four times as large as the memory that the process may use. Linux only.

python experiments/benchmarks/streaming.py [--cap 1000] [--formats parquet csv]
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
from exactness import gap

TIMES, COLUMNS, BLOCK, L2 = 4, 50, 2**17, 1e-6
JOBS = "fit", "cv", "command"


def blocks(count):
    """Correlated columns with shifts and scales from 0.1 to 100, to the digits that a CSV keeps."""
    from workloads import correlated

    w, shift = np.random.default_rng(1).standard_normal((2, COLUMNS))
    for number in range(count):
        rng = np.random.default_rng([1, number])
        X = correlated((BLOCK, COLUMNS), rng)
        y = 2 * X @ w / np.linalg.norm(w) > rng.logistic(size=BLOCK)
        yield ((X + shift) * np.geomspace(0.1, 100, COLUMNS)).round(9), y, np.ones(BLOCK)


def write(path, least):
    """Of at least so many bytes. Returns the count of blocks."""
    with duckdb.connect(path.with_name("rows.db")) as database:
        database.execute("SET enable_progress_bar = false")
        count = 1
        for _ in range(2):  # The first tells a block's size.
            database.execute("DROP TABLE IF EXISTS rows")
            for number, (X, y, _) in enumerate(blocks(count)):
                columns = {f"x{at}": column.copy() for at, column in enumerate(X.T)}
                database.register("block", columns | {"y": y.astype(np.int8)})
                verb = "INSERT INTO rows" if number else "CREATE TABLE rows AS"
                database.execute(f"{verb} FROM block")
            getattr(database.table("rows"), f"write_{path.suffix[1:]}")(str(path))
            count, written = int(1.01 * least * count / path.stat().st_size) + 1, count
    path.with_name("rows.db").unlink()
    return written


def peak():
    """Of resident memory. Unlike getrusage's, it does not start from the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def enforce(cap):
    """As Slurm does: the limit is announced, and a watcher ends the process if it is passed."""
    resource.setrlimit(resource.RLIMIT_RSS, (cap, cap))

    def watch():
        while peak() <= cap:
            time.sleep(0.02)
        print(f"The process has used {peak():,} bytes.", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def work(job, path):
    """In the capped process."""
    import geolr_jax as geo

    start, found = time.perf_counter(), {}
    if job == "command":
        from geolr_jax.cli import app

        out = str(path.with_name("model.json"))
        app(
            ["fit", str(path), "--target", "y", "--l2", str(L2), "--no-standardize", "--out", out],
            standalone_mode=False,
        )
        fit = geo.load(out)
    else:
        table = geo.read(path, "y")
        found["read"], before = time.perf_counter() - start, table.X.passes
        if job == "fit":
            fit = geo.fit(table.X, table.y, l2=L2)
        else:
            fit = geo.cross_validate(table.X, table.y, l2=np.geomspace(1, L2, 10)).best
        found["passes"] = table.X.passes - before
    found |= {"seconds": time.perf_counter() - start, "peak": peak(), "l2": float(fit.l2)}
    print(json.dumps(found | {"theta": [*fit.coef, fit.intercept]}))


def measure(job, path, count, cap):
    command = [sys.executable, __file__, "--cap", str(cap), "--work", job, path]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{job} failed:\n{done.stderr}")
    found = json.loads(done.stdout.splitlines()[-1])
    cells = [
        f"{path.suffix[1:]}, {path.stat().st_size / 1e9:.1f} GB",
        f"{count * BLOCK:,}",
        job,
        f"{found['read']:.0f} s" if "read" in found else "",
        f"{found['seconds']:.0f} s",
        f"{found['passes']:.1f}" if "passes" in found else "",
        f"{found['peak'] / 1e9:.2f} GB",
        f"{gap(blocks(count), found['theta'], found['l2']):.0e}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=int, default=1000, help="Megabytes.")
    parser.add_argument("--times", type=float, default=TIMES, help="The file's size, in caps.")
    parser.add_argument("--formats", nargs="+", default=["parquet", "csv"])
    parser.add_argument("--jobs", nargs="+", default=JOBS, choices=JOBS)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.work:
        enforce(given.cap * 10**6)
        return work(given.work[0], Path(given.work[1]))
    print(f"Under a cap of {given.cap:,} MB.\n")
    print("| file | rows | job | reading | in all | passes | peak | gap |\n" + "|---" * 8 + "|")
    for kind in given.formats:
        with TemporaryDirectory() as folder:
            count = write(path := Path(folder, f"rows.{kind}"), given.times * given.cap * 10**6)
            for job in given.jobs:
                measure(job, path, count, given.cap)


if __name__ == "__main__":
    main()
