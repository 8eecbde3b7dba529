"""Every feature through every interface, beside the obvious way to do it with a peer.

python experiments/benchmarks/interfaces.py [fit] [bootstrap] ... [--size 0.01]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from workloads import correlated

SHAPES = (437, 7), (80_000, 33)
L2, RESAMPLES = 1e-3, 100
OURS = "import geolr_jax as geo\n"
PEERS = f"""
import pickle, sys
import numpy as np, pandas as pd
from sklearn import linear_model, metrics, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

def scaled(model):
    return make_pipeline(StandardScaler(), model)

def ridge(rows, l2={L2}):
    model = linear_model.LogisticRegression()
    new = "alpha" in model.get_params()
    return scaled(model.set_params(**{{"alpha": l2 * rows}} if new else {{"C": 1 / (l2 * rows)}}))
"""
STATSMODELS = "import statsmodels.api as sm"
HOW = f"l2={L2}, standardize=True"
FITTED, THEIRS = f"fit = geo.fit(X, y, {HOW})", "model = ridge(len(y)).fit(X, y)"
TABLE, FLAGS = "rows.csv --target y", f"--l2 {L2}"

# Each interface's (preparation, timed call), or its command; and then the peer's.
FEATURES = {
    "fit": {
        "function": ("", FITTED),
        "estimator": ("", f"geo.GeoClassifier({HOW}).fit(X, y)"),
        "command": f"fit {TABLE} {FLAGS} --out fitted.json",
        "peer": ("", THEIRS),
    },
    "predict": {
        "function": (FITTED, "fit.predict_proba(X)"),
        "estimator": (f"model = geo.GeoClassifier({HOW}).fit(X, y)", "model.predict_proba(X)"),
        "command": "predict model.json rows.csv",
        "peer": (THEIRS, "found = model.predict_proba(X)"),
    },
    "evaluate": {
        "function": (FITTED, "geo.evaluate(fit, X, y).to_dict()"),
        "command": f"evaluate model.json {TABLE}",
        "peer": (
            THEIRS,
            "p = model.predict_proba(X)[:, 1]; metrics.classification_report(y, p > 0.5); "
            "metrics.roc_auc_score(y, p), metrics.average_precision_score(y, p), "
            "metrics.log_loss(y, p)",
        ),
    },
    "cross_validate": {
        "function": ("", "geo.cross_validate(X, y, l2='auto', grid_size=10, standardize=True)"),
        "estimator": ("", "geo.GeoClassifierCV(grid_size=10, standardize=True).fit(X, y)"),
        "command": f"cv {TABLE} --grid-size 10",
        "peer": ("", "scaled(linear_model.LogisticRegressionCV(scoring='neg_log_loss')).fit(X, y)"),
    },
    "infer": {
        "function": ("", "str(geo.infer(geo.fit(X, y), X, y))"),
        "command": f"fit {TABLE} --infer",
        "peer": (STATSMODELS, "str(sm.Logit(y, sm.add_constant(X)).fit(disp=0).summary())"),
    },
    "bootstrap": {
        "function": ("", f"geo.bootstrap(X, y, resamples={RESAMPLES}, {HOW}).interval()"),
        "command": f"bootstrap {TABLE} {FLAGS} --resamples {RESAMPLES}",
        "peer": (
            "",
            f"drawn = (np.random.choice(len(y), len(y)) for _ in range({RESAMPLES})); "
            "[ridge(len(y)).fit(X[rows], y[rows]) for rows in drawn]",
        ),
    },
    "choose_threshold": {
        "function": ("", f"geo.choose_threshold(geo.fit(X, y, {HOW}), X, y, cost_fn=3)"),
        "command": f"fit {TABLE} {FLAGS} --cost-fn 3",
        "peer": ("", "model_selection.TunedThresholdClassifierCV(ridge(len(y))).fit(X, y)"),
    },
    "calibrate": {
        "function": ("", f"geo.calibrate(geo.fit(X, y, 'squared_hinge', {HOW}), X, y, folds=5)"),
        "command": f"fit {TABLE} {FLAGS} --loss squared_hinge --calibrate",
        "peer": (
            "from sklearn.calibration import CalibratedClassifierCV as Calibrated\n"
            "from sklearn.svm import LinearSVC",
            f"Calibrated(scaled(LinearSVC(C=1 / {L2} / len(y))), ensemble=False).fit(X, y)",
        ),
    },
    "hinge": {
        "function": ("", f"geo.fit(X, y, 'hinge', {HOW})"),
        "peer": (
            "from sklearn.svm import LinearSVC",
            f"scaled(LinearSVC(loss='hinge', C=1 / {L2} / len(y))).fit(X, y)",
        ),
    },
    "path": {
        "function": ("", "geo.path(X, y, l2=np.geomspace(1, 1e-5, 20), standardize=True)"),
        "peer": ("", "[ridge(len(y), l2).fit(X, y) for l2 in np.geomspace(1, 1e-5, 20)]"),
    },
    "permutation_test": {
        "function": ("", f"geo.permutation_test(X, y, resamples={RESAMPLES}, {HOW})"),
        "peer": (
            "",
            f"[ridge(len(y)).fit(X, np.random.permutation(y)) for _ in range({RESAMPLES})]",
        ),
    },
    "influence": {
        "function": ("", "geo.influence(geo.fit(X, y), X, y)"),
        "peer": (
            STATSMODELS,
            "sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit().get_influence().dfbetas",
        ),
    },
}
IN_PROCESS = """
import time, warnings, numpy as np
warnings.simplefilter("ignore")
X, y = np.load("rows.npz").values()
{imports}
{preparation}
seconds = []
while len(seconds) < 2 or (len(seconds) < 8 and sum(seconds[1:]) < 1):
    start = time.perf_counter()
    {call}
    seconds.append(time.perf_counter() - start)
print(seconds[0], np.median(seconds[1:]))
"""
AS_SCRIPT = """
X = pd.read_csv("rows.csv")
y, X = X.pop("y").to_numpy(), X.to_numpy()
{preparation}
{call}
if "found" in globals():
    pd.DataFrame(found).to_csv(sys.stdout)
"""


def write(shape, folder):
    """Skewed, heavy-tailed columns of unlike scales, and one positive row in five."""
    rng = np.random.default_rng(7)
    X = np.sinh(correlated(shape, rng))
    scores = X @ rng.standard_normal(shape[1])
    y = (1.5 * scores / scores.std() - 1.8 > rng.logistic(size=len(X))).astype(int)
    X = ((X + 2) * rng.lognormal(0, 2, shape[1])).round(6)
    np.savez(folder / "rows.npz", X=X, y=y)
    pd.DataFrame(X).add_prefix("v").assign(y=y).to_csv(folder / "rows.csv", index=False)


def run(folder, *command):
    start, env = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def in_process(folder, imports, preparation, call):
    """The first call, with whatever it loads and compiles, and the median of later ones."""
    script = IN_PROCESS.format(imports=imports, preparation=preparation, call=call)
    return [float(seconds) for seconds in run(folder, sys.executable, "-c", script)[1].split()]


def geolr(folder, command):
    return run(folder, Path(sys.executable).with_name("geolr"), *command.split())[0]


def race(feature, interface, folder):
    """Our first and later seconds, and the peer's later ones."""
    ours, (preparation, call) = FEATURES[feature][interface], FEATURES[feature]["peer"]
    if interface != "command":
        return *in_process(folder, OURS, *ours), in_process(folder, PEERS, preparation, call)[1]
    preparation = preparation.replace(THEIRS, "model = pickle.load(open('model.pickle', 'rb'))")
    script = PEERS + AS_SCRIPT.format(preparation=preparation, call=call)
    return geolr(folder, ours), geolr(folder, ours), run(folder, sys.executable, "-c", script)[0]


def shown(seconds):
    return f"{1e3 * seconds:.2g} ms" if seconds < 0.095 else f"{seconds:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help=f"any of {', '.join(FEATURES)}")
    parser.add_argument("--size", type=float, default=1.0, help="scales the large one; 0 omits it")
    given = parser.parse_args()
    shapes = [SHAPES[0], (int(given.size * SHAPES[1][0]), SHAPES[1][1])][: 1 + (given.size > 0)]
    heads = [f"{n:,} × {d}: first | warm | peer | ratio" for n, d in shapes]
    print(f"| feature | interface | {' | '.join(heads)} |\n" + "|---" * (2 + 4 * len(shapes)) + "|")
    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        folders = [Path(small), Path(large)][: len(shapes)]
        for shape, folder in zip(shapes, folders, strict=True):
            write(shape, folder)
            run(
                folder,
                sys.executable,
                "-c",
                PEERS
                + AS_SCRIPT.format(
                    preparation=THEIRS, call="pickle.dump(model, open('model.pickle', 'wb'))"
                ),
            )
            saving = f"geo.save(geo.fit(t.X, t.y, {HOW}), 'model.json')"
            run(folder, sys.executable, "-c", f"{OURS}t = geo.read('rows.csv', 'y'); {saving}")
        for feature in given.features or FEATURES:
            for interface in [name for name in FEATURES[feature] if name != "peer"]:
                times = [race(feature, interface, folder) for folder in folders]
                cells = [c for t in times for c in (*map(shown, t), f"{t[2] / t[1]:.2g}×")]
                print(f"| {feature} | {interface} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
