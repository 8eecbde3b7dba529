"""Time geolr_jax against the fastest peer, at equal accuracy. Use an idle machine.

python experiments/benchmarks/run.py [--quick] [workload ...]. See docs/performance.md.
"""

import argparse
import json
import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from contest import ACCURACY, Contest, Entry, Peers
from jobs import Series, objectives
from peers import PEERS
from worker import Setup, Worker
from workloads import REAL, WORKLOADS

QUICK = {"size": 0.1, "repeats": 1, "peers": ["scikit-learn"]}


def ask(worker, request):
    if isinstance(answer := worker.ask(request), Exception):
        raise answer
    return answer


def against_peers(case, ours, planes, peers, known, repeats):
    job, start = case.job, None
    if job is None:
        l2 = case.options.get("l2", 0.0)
        job = [Series.of(case.X, case.y, l2=l2, counts=c) for c in ask(ours, "resamples")]
        start = np.mean(planes, axis=0)
    with closing(Contest(peers, job, start, objectives(job, planes))) as contest:
        if (error := contest.error(planes)) > ACCURACY:
            raise SystemExit(f"geolr_jax is off by {error:.1e}, so its time does not count.")
        entry = known and contest.accurate(known["peer"], Setup(*known["setup"]), len(job))
        entry = entry or contest.fastest()
        times = [
            (ask(ours, "time")[0], contest.run(entry.peer, entry.setup, len(job))[0])
            for _ in range(repeats)
        ]
    return entry, error, times


def against_a_loop(case, ours, planes, repeats):
    """A sweep has no optimum to reach. Each run must end as low as the loop's, or lower."""
    with closing(Worker(sys.executable, "loop", (case.X, case.y, case.options))) as loop:
        answers = [(ask(ours, "time"), ask(loop, None)) for _ in range(repeats)]
    score = case.job[0].objectives
    if (error := np.max(score(planes) / score(answers[0][1][1]) - 1)) > ACCURACY:
        raise SystemExit(f"geolr_jax is off by {error:.1e}, so its time does not count.")
    entry = Entry("a Python loop", "jitted optax step", 0)
    return entry, max(error, 0), [(mine[0], theirs[0]) for mine, theirs in answers]


def measure(name, args, peers, known):
    workload = WORKLOADS[name]
    case = workload.make(args.size, np.random.default_rng(args.seed), args.data)
    print(f"{workload.title}: {case.shape}", file=sys.stderr)
    with closing(Worker(sys.executable, "ours", case[:4])) as ours:
        first, planes, peak = ask(ours, "first")
        if case.call == "sweep":
            entry, error, times = against_a_loop(case, ours, planes, args.repeats)
        else:
            entry, error, times = against_peers(case, ours, planes, peers, known, args.repeats)
    warm, theirs = np.median(times, axis=0)
    result = {"title": workload.title, "shape": case.shape, "warm": warm, "first": first}
    result |= {"peak": peak, "error": error, "theirs": theirs, "ratio": theirs / warm}
    result |= {"must": workload.must, "aim": workload.aim, "peer": entry.peer}
    return result | {"setup": entry.setup, "how": str(entry.setup)}


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    add("--quick", action="store_true", help="a tenth of the size, against scikit-learn alone")
    add("--size", type=float, default=1.0, help="multiplies the synthetic rows or problems")
    add("--repeats", type=int, default=5)
    add("--seed", type=int, default=0)
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--adelie-python", help="the Python of adelie's own environment")
    add("--rscript", default="Rscript", help="an Rscript that has glmnet")
    add("--data", type=Path, help="the folder of the real data sets")
    add("--setups", type=Path, help="an earlier results.json, whose winning setups skip the search")
    add("--out", type=Path, default=Path("benchmark"), help="the folder for the table and chart")
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    if args.data is None and set(args.workloads) & set(REAL):
        parser.error("the real data sets need --data")
    return args


def main():
    args, notes = arguments(), []
    if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        raise SystemExit("Unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE. They slow the peers.")
    wanted = [name for name in PEERS if name in {"scikit-learn", *args.peers}]
    peers = Peers.find(args.adelie_python, args.rscript, wanted)
    if "scikit-learn" not in peers.programs:
        raise SystemExit("The reference optima need scikit-learn 1.10, and so Python 3.12.")
    if missing := [name for name in PEERS if name not in peers.programs]:
        notes.append(f"Peers that are missing or were left out: {', '.join(missing)}.")
    if args.data is None and not args.workloads:
        notes.append("The real data sets were left out, as --data was not given.")
    print(*notes, sep="\n", file=sys.stderr)

    known = json.loads(args.setups.read_text()) if args.setups else {}
    names = args.workloads or [name for name in WORKLOADS if args.data or name not in REAL]
    args.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in names:
        results[name] = measure(name, args, peers, known.get(name))
        (args.out / "results.json").write_text(json.dumps(results, indent=1))

    import report

    print(report.write(list(results.values()), notes, args.out))


if __name__ == "__main__":
    main()
