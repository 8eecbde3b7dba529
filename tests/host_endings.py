"""What each of two processes runs for test_hosts, when one of them ends between two fits."""

import os
import signal
import sys

import jax
import numpy as np
from many_hosts import on_loopback

import geolr_jax as geo


def main(port, rank, job):
    jax.config.update("jax_num_cpu_devices", 2)
    mesh = geo.connect(**on_loopback(port, rank), heartbeat_timeout_seconds=5)
    X, y = np.random.default_rng(rank).normal(size=(100, 2)), np.arange(100) % 2
    geo.fit(X, y, mesh=mesh)
    print("The first fit has ended.", file=sys.stderr, flush=True)
    if job == f"mute {rank}":
        sys.stdout.close()
        sys.stderr = None
    if job in (f"raise {rank}", f"mute {rank}"):
        raise RuntimeError("A mistake in the script.")
    if job == f"exit {rank}":
        sys.exit(3)
    if job == f"kill {rank}":
        os.kill(os.getpid(), signal.SIGKILL)
    geo.fit(X, y, l2=0.1, mesh=mesh)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
