"""From a CSV to a saved model, as whole processes: `geolr fit` against pandas and scikit-learn.

python experiments/benchmarks/files.py [--rows 1000 1000000]    # on an idle machine
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from workloads import raw

L2, GAP = 1e-4, 1e-8
PEER = f"""
import pickle, sys
import numpy as np, pandas as pd
from sklearn.linear_model import LogisticRegression
table = pd.read_csv("rows.csv", engine=sys.argv[1]).dropna()
y = table.pop("outcome") == "yes"
X = pd.get_dummies(table, drop_first=True).to_numpy(float)
X -= X.mean(0)
X /= X.std(0)
model = LogisticRegression(solver=sys.argv[2], tol=float(sys.argv[3]), max_iter=1000)
strength, is_new = {L2} * len(y), "alpha" in model.get_params()
model.set_params(**{{"alpha": strength}} if is_new else {{"C": 1 / strength}})
pickle.dump(model.fit(X, y), open("model.pickle", "wb"))
if sys.argv[4:]:
    margins = (2 * y - 1) * model.decision_function(X)
    print(np.logaddexp(0, -margins).mean() + {L2} / 2 * np.sum(model.coef_**2))
"""


def write(rows, path):
    """Twenty raw numeric columns, two categories, text labels, and a few missing values."""
    rng = np.random.default_rng(1)
    X, y = raw(rows, 20, rng)
    table = pd.DataFrame(X, columns=[f"v{at}" for at in range(20)])
    table.loc[rng.random(rows) < 0.01, "v3"] = np.nan
    table["region"] = rng.choice(["north", "south", "east", "west"], rows)
    table["plan"] = rng.choice([f"plan {letter}" for letter in "abcdefgh"], rows)
    table.assign(outcome=np.where(y, "yes", "no")).to_csv(path, index=False, float_format="%.6g")


def timed(folder, *command):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def race(rows, folder, repeats, engines):
    write(rows, Path(folder, "rows.csv"))
    ours = [Path(sys.executable).with_name("geolr"), "fit", "rows.csv", "--target", "outcome"]
    ours += ["--l2", str(L2), "--out", "model.json", "--json"]
    first, printed = timed(folder, *ours)
    optimum, peers = json.loads(printed)["objective"], {}
    for solver in ("lbfgs", "newton-cholesky"):  # Each at its loosest tolerance that is accurate.
        for tol in ("1e-4", "1e-5", "1e-6", "1e-8"):
            script = [sys.executable, "-c", PEER]
            gap = float(timed(folder, *script, engines[-1], solver, tol, "check")[1]) / optimum - 1
            assert gap > -GAP, "The peer found a lower objective."
            if gap <= GAP:
                peers |= {(engine, solver): [*script, engine, solver, tol] for engine in engines}
                break
    commands = [ours, *peers.values()]
    times = np.median([[timed(folder, *c)[0] for c in commands] for _ in range(repeats)], axis=0)
    for (engine, solver), theirs in zip(peers, times[1:], strict=True):
        cells = f"{times[0]:.2f} s", f"{first:.2f} s", f"{engine}, {solver}", f"{theirs:.2f} s"
        print(f"| {rows:,} | {' | '.join(cells)} | {theirs / times[0]:.2f}× |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--engines", nargs="+", default=["c", "pyarrow"], help="of pandas")
    arguments = parser.parse_args()
    print(
        "| rows | geolr | its first run | peer's reader, solver | peer | ratio |\n"
        + "|---" * 6
        + "|"
    )
    for rows in arguments.rows:
        with TemporaryDirectory() as folder:
            race(rows, folder, arguments.repeats, arguments.engines)


if __name__ == "__main__":
    main()
