"""What is compiled, and what the command line costs. As a script, it prints the counts."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import gaussian, raw

COMMANDS = {
    "`geolr --help`": ["--help"],
    "`geolr ablate`, first run": ["ablate"],
    "`geolr ablate`, second run": ["ablate"],
}


def compilations():
    """For each step of a session, in order, how many programs it compiles."""
    import jax

    import geolr_jax as geo

    events, rng = [], np.random.default_rng(0)
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    X, y = gaussian(4000, 40, rng)
    weight = rng.random((2, y.size))

    def studies(turn):
        geo.cross_validate(X, y, l2=np.geomspace(1, 1e-4, 30) / (1 + turn), seed=turn)
        geo.bootstrap(X, y, resamples=300, seed=turn)
        geo.fit(X, y, l1=0.01 * turn, l2=0.01, sample_weight=weight[turn])

    steps = {
        "50 fits of 100 to 5,000 rows": lambda: [
            geo.fit(*raw(n, 10, rng)) for n in np.linspace(100, 5000, 50, dtype=int)
        ],
        "a cross-validation, a bootstrap and a weighted fit": lambda: studies(0),
        "those with other penalties, seeds and weights": lambda: studies(1),
    }
    counts = {}
    for title, step in steps.items():
        events.clear()
        step()
        counts[title] = sum(name.endswith("backend_compile_duration") for name in events)
    return counts


def table():
    printed = subprocess.run([sys.executable, __file__], capture_output=True, check=True).stdout
    rows = [{"start-up": k, "": f"{v} programs"} for k, v in json.loads(printed).items()]
    geolr = Path(sys.executable).with_name("geolr")
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"XDG_CACHE_HOME": folder}
        for title, arguments in COMMANDS.items():
            start = time.perf_counter()
            subprocess.run(
                [geolr, *arguments], cwd=folder, env=env, capture_output=True, check=True
            )
            rows.append({"start-up": title, "": f"{time.perf_counter() - start:.2f} s"})
    return rows


if __name__ == "__main__":
    print(json.dumps(compilations()))
