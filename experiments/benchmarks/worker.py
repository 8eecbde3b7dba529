"""A process that times one tool on one workload, so that tools share no threads and no memory.

It reads pickled requests from standard input, and answers each on standard output.
"""

import functools
import multiprocessing
import os
import pickle
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

HERE = Path(__file__).parent
PAUSE = 0.2  # Seconds. BLAS threads spin for a moment after a call, and would slow the next tool.
SHORTEST = 0.1  # Seconds. A quicker call is repeated, and its median taken.


class Worker:
    """The parent's handle on such a process."""

    def __init__(self, python, tool, task):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([python, __file__], **pipes, start_new_session=True)
        # The fifth loads arrays without a copy, but NumPy 1 cannot read it from NumPy 2.
        self.protocol = 5 if python == sys.executable else 4
        self.ask((tool, task))

    def ask(self, request, timeout=None):
        """The answer, or None if it took too long. The worker has then ended."""
        time.sleep(PAUSE)
        pickle.dump(request, self.process.stdin, self.protocol)
        self.process.stdin.flush()
        if select.select([self.process.stdout], [], [], timeout)[0]:
            return pickle.load(self.process.stdout)
        self.close()
        return None

    def must(self, request):
        if isinstance(answer := self.ask(request), Exception):
            raise answer
        return answer

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def timed(call, shortest=SHORTEST):
    times, deadline = [], time.perf_counter() + shortest
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def peak_bytes():
    status = Path("/proc/self/status")  # On Linux, `getrusage` counts the parent's peak too.
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Ours:
    def __init__(self, name, X, y, options):
        import geolr_jax as geo

        self.call = functools.partial(getattr(geo, name), X, y, **options)

    def __call__(self, request):
        from jobs import as_planes

        if request == "resamples":
            return [self.result.counts(index) for index in range(len(self.result.fits))]
        before = peak_bytes()
        seconds, self.result = timed(self.call, 0 if request == "first" else SHORTEST)
        fits = getattr(self.result, "fits", self.result)
        peak, planes = peak_bytes(), as_planes(fits.coef, fits.intercept, fits.classes.size)
        answer = {"seconds": seconds, "planes": planes, "steps": float(np.mean(fits.steps))}
        return answer | {"peak": peak, "rise": peak - before}


class Setup(NamedTuple):
    solver: str
    tol: float
    order: str  # Of X in memory.
    threads: int = 1
    processes: int = 1

    def __str__(self):
        cores = f"{self.processes} processes" if self.processes > 1 else f"{self.threads} threads"
        cores = "1 thread" if self.processes * self.threads == 1 else cores
        return f"{self.solver}, tol {self.tol:.0e}, {self.order} order, {cores}"


_shared: dict[str, Any] = {}  # What forked processes inherit, so that no data is sent to them.


def _fit_piece(index):
    return _shared["fit"](_shared["pieces"][index])


class InPython:
    """A peer. Its rows are cut out and laid out, and its processes begun, before the clock is."""

    def __init__(self, name, job, start):
        from peers import PEERS

        self.peer, self.job, self.start, self.loaded = PEERS[name], job, start, set()
        __import__(self.peer.package)

    def __call__(self, request):
        from threadpoolctl import threadpool_limits

        setup, count = Setup(*request[0]), request[1]
        pieces = [_laid_out(piece, setup.order) for piece in _cut(self.job[:count], setup)]
        how = {"solver": setup.solver, "tol": setup.tol, "threads": setup.threads}
        fit = functools.partial(self.peer.fit, start=self.start, **how)
        with threadpool_limits(setup.threads):
            if (setup.solver, setup.order) not in self.loaded:  # A first call loads and compiles.
                self.loaded.add((setup.solver, setup.order))
                fit(pieces[0].part(slice(2)), tol=self.peer.loosest)
            if setup.processes == 1:
                seconds, planes = timed(lambda: list(map(fit, pieces)))
            else:
                _shared.update(fit=fit, pieces=pieces)
                with multiprocessing.get_context("fork").Pool(setup.processes) as pool:
                    seconds, planes = timed(lambda: pool.map(_fit_piece, range(len(pieces))))
        return seconds, np.concatenate(planes)


def _cut(job, setup):
    """A few long paths are cut into a piece per process, so that no core idles through the last."""
    if len(job) % setup.processes == 0 or job[0].l1.size == 1:
        return job
    halves = np.array_split(np.arange(job[0].l1.size), setup.processes)
    return [*job[:-1], *(job[-1].part(half) for half in halves)]


def _laid_out(series, order):
    X, y, _, _, counts = series
    if counts is not None:
        X, y, counts = X[counts > 0], y[counts > 0], counts[counts > 0]
    X = (
        X.asformat({"C": "csr", "F": "csc"}[order])
        if sparse.issparse(X)
        else np.asarray(X, order=order)
    )
    return series._replace(X=X, y=y, counts=counts)


class InR:
    def __init__(self, rscript, job):
        self.rscript, self.job = rscript, job

    def __call__(self, request):
        setup, count = Setup(*request[0]), request[1]
        pieces = _cut(self.job[:count], setup)
        with tempfile.TemporaryDirectory() as folder:
            with open(Path(folder, "job"), "wb") as file:
                for values in [[len(pieces)], *(part for s in pieces for part in _for_r(s))]:
                    np.append(float(len(values)), values).tofile(file)
            arguments = HERE / "glmnet.R", folder, setup.tol, setup.processes
            subprocess.run([self.rscript, *map(str, arguments)], check=True, capture_output=True)
            values = np.fromfile(Path(folder, "planes"))
        classes, columns = pieces[0].y.max() + 1, pieces[0].X.shape[1]
        return values[0], values[1:].reshape(-1, classes if classes > 2 else 1, columns + 1)


def _for_r(series):
    X = series.X.tocsc() if sparse.issparse(series.X) else series.X
    cells = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X.ravel("F"), [], [])
    return X.shape, *cells, series.y, series.l1, series.l2


def serve():
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a tool prints must not mix with the answers.
    warnings.simplefilter("ignore")
    kind, task = pickle.load(requests)
    if kind == "loop":
        from training_loop import TrainingLoop as make
    else:
        make = {"ours": Ours, "python": InPython, "R": InR}[kind]
    tool, answer = make(*task), "ready"
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        request = pickle.load(requests)
        try:
            answer = tool(request)
        except Exception as error:  # A peer that fails is reported, and the others go on.
            answer = RuntimeError(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    serve()
