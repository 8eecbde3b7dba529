"""Finds the fastest accurate setup among the peers, for one job."""

import itertools
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
from jobs import objectives
from peers import PEERS, Kind
from worker import Setup, Worker

ACCURACY = 1e-8  # Of every fit's objective, relative to the optimum.
HOPELESS = 2.0  # A setup is dropped once it takes this × the best time so far.
TIGHTEST = 1e-16
TRIED = 50  # Series. A longer job is tuned on these first.
CORES = os.cpu_count()


class Entry(NamedTuple):
    peer: str
    setup: Setup
    seconds: float

    def __str__(self):
        return f"{self.peer} ({self.setup})"


class Peers(NamedTuple):
    """For each peer that is installed, the program that runs it."""

    programs: dict[str, str]

    @classmethod
    def find(cls, own_programs, wanted):
        """A peer that has no program of its own runs on this Python."""
        programs = {name: own_programs.get(name) or sys.executable for name in PEERS}
        return cls({name: programs[name] for name in wanted if _has(name, programs[name])})

    def worker(self, name, job, start):
        if name == "glmnet":
            return Worker(sys.executable, "R", (self.programs[name], job))
        return Worker(self.programs[name], "python", (name, job, start))


def _has(name, program):
    check = ["-c", f"import {PEERS[name].package}, threadpoolctl"]
    if name == "glmnet":
        check = ["-e", "library(glmnet)"]
    try:
        return subprocess.run([program, *check], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


class Contest:
    def __init__(self, peers, job, start, ours):
        """`start` is a plane for resamples to begin at, and `ours` our own objectives."""
        self.peers, self.job, self.start, self.kind = peers, job, start, Kind.of(job)
        self.workers = {}
        self.optimum = np.minimum(ours, objectives(job, self._reference()))

    def _reference(self):
        """The optimum by a peer's most exact solver, at a tolerance far past the bar."""
        kind = self.kind
        solver = "newton-cholesky" if kind.columns * kind.classes <= 500 else "newton-cg"
        solver = PEERS["scikit-learn"].solvers(kind)[0] if kind.lasso else solver
        setup = Setup(solver, 1e-10, "F" if kind.lasso else "C", 1, CORES)
        return self.run("scikit-learn", setup, len(self.job))[1]

    def run(self, name, setup, count, timeout=None):
        """The seconds and the planes, or None if the peer failed or ran out of time."""
        if name not in self.workers:
            self.workers[name] = self.peers.worker(name, self.job, self.start)
        answer = self.workers[name].ask((tuple(setup), count), timeout)
        if isinstance(answer, tuple):
            return answer
        print(f"  {name} ({setup}): {answer or 'too slow'}", file=sys.stderr)
        self.workers.pop(name).close()
        return None

    def error(self, planes, count=None):
        values = objectives(self.job[:count], planes)
        return np.nan_to_num(values / self.optimum[: values.size] - 1, nan=np.inf).max()

    def accurate(self, name, setup, count, limit=np.inf):
        """That setup at the loosest tolerance that is accurate, unless it takes over `limit`."""
        while setup.tol >= TIGHTEST:
            timeout = None if limit == np.inf else 2 * limit + (30 if name == "skglm" else 5)
            if not (answer := self.run(name, setup, count, timeout)):
                return None
            seconds, planes = answer
            complete = len(planes) == sum(series.l1.size for series in self.job[:count])
            error = self.error(planes, count) if complete else np.inf
            if error <= ACCURACY or seconds > limit:
                verdict = f"{seconds:.4f} s, off by {error:.0e}"
                print(f"  {name} ({setup}): {verdict}", file=sys.stderr)
                return Entry(name, setup, seconds) if error <= ACCURACY else None
            # The error falls at most with the square of a tolerance, so none that passes is missed.
            halves = max(1, int(np.log10(min(error, 1) / ACCURACY) / 2))
            setup = setup._replace(tol=setup.tol / 10 ** (halves / 2))
        return None

    def fastest(self):
        count, best = min(len(self.job), TRIED), None
        # The likeliest winner goes first, so that the others can be stopped early.
        for name in sorted(self.peers.programs, key=lambda name: name != "adelie"):
            peer = PEERS[name]
            for solver in peer.solvers(self.kind):
                setups = self._setups(peer, solver)
                limit = HOPELESS * best.seconds if best else np.inf
                if not (entry := self.accurate(name, setups[0], count, limit)):
                    continue
                entries, tol = [entry], entry.setup.tol
                if entry.seconds < limit:
                    entries += [
                        self.accurate(name, setup._replace(tol=tol), count, 2 * entry.seconds)
                        for setup in setups[1:]
                    ]
                best = min(filter(None, [best, *entries]), key=lambda entry: entry.seconds)
            if name in self.workers:
                self.workers.pop(name).close()
        return best and self.accurate(best.peer, best.setup, len(self.job))

    def _setups(self, peer, solver):
        """The safest first: threads can make a small fit several times slower."""
        cores = [(1, 1)] + [(CORES, 1)] * (peer.fit is not None) + [(1, CORES)] * self.kind.path
        if len(self.job) >= CORES:  # Processes then keep every core busy, which BLAS does not.
            cores = [(1, CORES)] + [(CORES, 1)] * peer.has_own_threads
        orders = "FC" if "cd" in solver else peer.orders
        ways = itertools.product(orders, cores)
        return [Setup(solver, peer.loosest, order, *how) for order, how in ways]

    def close(self):
        for worker in self.workers.values():
            worker.close()
