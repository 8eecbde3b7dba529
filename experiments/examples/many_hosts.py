"""One cross-validation over files that several processes read, each its own.

python many_hosts.py                                   two processes on this machine
srun python many_hosts.py data/*.parquet --target y    one for each Slurm task
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import geolr_jax as geo


def study(mesh, files, target):
    """Every process runs all of this, and gets the same result."""
    own = sorted(files)[jax.process_index() :: jax.process_count()]
    table = geo.read(own, target, mesh=mesh)
    cv = geo.cross_validate(table.X, table.y, l2="auto", grid_size=8, standardize=True, mesh=mesh)
    if jax.process_index() == 0:
        print(f"{cv}\n\nOn {cv.best.device}:")
        for name, weight in zip(cv.best.feature_names, cv.best.coef, strict=True):
            print(f"{name:>14} {weight:7.3f}")


def on_loopback(port, rank):
    """Arguments of `geo.connect` for two processes on this machine."""
    address = f"127.0.0.1:{port}"
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address,
        "num_processes": 2,
        "process_id": rank,
        "cluster_detection_method": "deactivate",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_clinics(folder):
    """Each file has its own size, site and range of doses."""
    rng = np.random.default_rng(0)
    for number, (site, rows) in enumerate({"Bergen": 900, "Oslo": 2000, "Tromsø": 401}.items()):
        dose, age = rng.normal(number, 1, rows), rng.normal(50, 10, rows)
        ill = np.where(dose + (age - 50) / 20 - number / 2 > rng.logistic(size=rows), "yes", "no")
        lines = (f"{d},{a},{site},{label}\n" for d, a, label in zip(dose, age, ill, strict=True))
        Path(folder, f"{number}.csv").write_text("dose,age,site,ill\n" + "".join(lines), "utf-8")
        yield str(Path(folder, f"{number}.csv"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="By default, three made-up clinics.")
    parser.add_argument("--target", default="ill")
    parser.add_argument("--local", nargs=2, type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.local or "SLURM_STEP_ID" in os.environ:
        mesh = geo.connect(**on_loopback(*given.local) if given.local else {})
        return study(mesh, given.files, given.target)
    with tempfile.TemporaryDirectory() as folder:
        files, port = given.files or list(write_clinics(folder)), str(free_port())
        command = [sys.executable, __file__, *files, "--target", given.target, "--local", port]
        on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
        processes = [subprocess.Popen([*command, rank], env=on_cpu) for rank in "01"]
        return any([process.wait() for process in processes])  # noqa: C419  It waits for both.


if __name__ == "__main__":
    sys.exit(main())
