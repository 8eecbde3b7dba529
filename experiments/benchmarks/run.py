"""Time geolr_jax against the fastest peer, at equal accuracy. Use an idle machine.

python experiments/benchmarks/run.py [--quick] [workload ...]. See docs/performance.md.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import growth
import machine
import races
import report
import startup
from contest import Peers
from peers import PEERS
from workloads import REAL, WORKLOADS

PARTS = ("peers", "growth", "startup")
QUICK = {"size": 0.1, "repeats": 1, "peers": ["scikit-learn"], "parts": ["peers"]}
BLAS_IS_PINNED = bool({"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ))


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    add("--quick", action="store_true", help="a tenth of the size, against scikit-learn alone")
    add("--parts", nargs="+", choices=PARTS, help="by default all, or peers for named workloads")
    add("--size", type=float, default=1.0, help="multiplies the synthetic rows or problems")
    add("--repeats", type=int, default=5)
    add("--seed", type=int, default=0)
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--adelie-python", help="the Python of adelie's own environment")
    add("--glum-python", help="the Python of glum's own environment")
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
    if BLAS_IS_PINNED and not args.quick:
        parser.error("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE, which slow the peers")
    args.parts = args.parts or (["peers"] if args.workloads else PARTS)
    return args


def against_peers(args):
    """The paragraphs of that part of the report."""
    wanted = [name for name in PEERS if name in {"scikit-learn", *args.peers}]
    own = {"adelie": args.adelie_python, "glum": args.glum_python, "glmnet": args.rscript}
    peers, notes = Peers.find(own, wanted), []
    if "scikit-learn" not in peers.programs:
        raise SystemExit("scikit-learn is missing, and it gives the reference optima.")
    if missing := [name for name in PEERS if name not in peers.programs]:
        notes.append(f"Peers that are missing or were left out: {', '.join(missing)}.")
    if BLAS_IS_PINNED:
        notes.append("OPENBLAS_CORETYPE or OPENBLAS_L2_SIZE is set, which slows the peers.")
    if args.data is None and not args.workloads:
        notes.append("The real data sets were left out, as --data was not given.")
    print(*notes, sep="\n", file=sys.stderr)

    known, results = json.loads(args.setups.read_text()) if args.setups else {}, {}
    for name in args.workloads or [name for name in WORKLOADS if args.data or name not in REAL]:
        results[name] = races.measure(WORKLOADS[name], args, peers, known.get(name))
        (args.out / "results.json").write_text(json.dumps(results, indent=1))
    report.chart(results).savefig(args.out / "ratios.png", dpi=110)
    limits, nearness = machine.nearness(results)
    tables = map(report.markdown, (report.ratios(results), report.setups(results)))
    return [*notes, *tables, limits, report.markdown(nearness)]


def main():
    args, paragraphs = arguments(), [report.heading()]
    args.out.mkdir(parents=True, exist_ok=True)
    if "peers" in args.parts:
        paragraphs += against_peers(args)
    if "growth" in args.parts:
        paragraphs.append(report.markdown(growth.table(args.size, args.seed, min(args.repeats, 3))))
    if "startup" in args.parts:
        paragraphs.append(report.markdown(startup.table()))
    text = "\n\n".join(filter(None, paragraphs)) + "\n"
    (args.out / "report.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
