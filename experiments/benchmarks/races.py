"""One workload: our call and the fastest peer's, checked and then timed in turns."""

import sys
from contextlib import closing

import numpy as np
from contest import ACCURACY, Contest, Entry
from jobs import Series, objectives
from worker import Setup, Worker


def _require_accurate(error):
    if not error <= ACCURACY:
        raise SystemExit(f"geolr_jax is off by {error:.1e}, so its time does not count.")


def _against_peers(case, ours, planes, peers, known, repeats):
    job, start = case.job, None
    if job is None:
        l2 = case.options.get("l2", 0.0)
        job = [Series.of(case.X, case.y, l2=l2, counts=c) for c in ours.must("resamples")]
        start = np.mean(planes, axis=0)
    with closing(Contest(peers, job, start, objectives(job, planes))) as contest:
        _require_accurate(error := contest.error(planes))
        entry = None
        if known and known["peer"] in peers.programs:
            setup = Setup(*known["setup"])  # Other data may allow a looser tolerance.
            entry = contest.accurate(known["peer"], setup._replace(tol=10 * setup.tol), len(job))
        if not (entry := entry or contest.fastest()):
            raise SystemExit("No peer reached the optimum.")
        times = [
            (ours.must("time")["seconds"], contest.run(entry.peer, entry.setup, len(job))[0])
            for _ in range(repeats)
        ]
    return entry, error, times


def _against_a_loop(case, ours, planes, repeats):
    """A sweep has no optimum to reach. Each run must end as low as the loop's, or lower."""
    with closing(Worker(sys.executable, "loop", (case.X, case.y, case.options))) as loop:
        answers = [(ours.must("time")["seconds"], loop.must(None)) for _ in range(repeats)]
    score = case.job[0].objectives
    _require_accurate(error := np.max(score(planes) / score(answers[0][1][1]) - 1))
    entry = Entry("a Python loop", "over a jitted optax step", 0)
    return entry, max(error, 0), [(mine, theirs) for mine, (theirs, _) in answers]


def measure(workload, args, peers, known):
    """`known` is an earlier result, whose peer and setup are tried before any search."""
    case = workload.make(args.size, np.random.default_rng(args.seed), args.data)
    print(workload.title, file=sys.stderr)
    with closing(Worker(sys.executable, "ours", case[:4])) as ours:
        first = ours.must("first")
        given = case, ours, first["planes"]
        if case.call == "sweep":
            entry, error, times = _against_a_loop(*given, args.repeats)
        else:
            entry, error, times = _against_peers(*given, peers, known, args.repeats)
    warm, theirs = np.median(times, axis=0).tolist()
    return {
        "title": workload.title,
        "shape": case.X.shape,
        "must": workload.must,
        "aim": workload.aim,
        "warm": warm,
        "first": first["seconds"],
        "peak": first["peak"],
        "fits": len(first["planes"]),
        "steps": first["steps"],
        "error": error,
        "theirs": theirs,
        "ratio": theirs / warm,
        "peer": entry.peer,
        "setup": entry.setup,
        "how": str(entry.setup),
    }
