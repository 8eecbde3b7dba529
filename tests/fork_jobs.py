"""What test_surroundings runs in a fresh process. It prints how each call ends in a fork."""

import multiprocessing
import os
import signal
import sys
import warnings

import numpy as np
import pandas as pd
from support import simulate

X, y = simulate(60, 2)


def in_fork(name, call):
    if not os.fork():
        signal.alarm(120)  # A hang then prints nothing.
        try:
            call()
            print(name, "works", flush=True)
        except Exception as error:
            print(name, "refused" if "was forked" in str(error) else repr(error), flush=True)
        os._exit(0)
    os.wait()


def fit():
    import geolr_jax as geo

    return geo.fit(X, y)


def before_the_library():
    import jax

    def start():
        jax.numpy.ones(2).block_until_ready()

    in_fork("before JAX starts", fit)
    in_fork("with its own JAX", lambda: (start(), fit()))
    start()
    in_fork("after JAX starts", fit)


def after_the_library():
    import jax

    import geolr_jax as geo

    _ = geo.fit, geo.cross_validate, geo.infer, geo.train, geo.ablate
    in_fork("before JAX starts", fit)
    mine = geo.MarginLoss(lambda m: jax.nn.softplus(-m), convex=True, probability=jax.nn.sigmoid)
    plain, own, estimator = fit(), geo.fit(X, y, mine), geo.GeoClassifier()
    inference, large = geo.infer(plain, X, y), pd.DataFrame(np.tile(X, (20_000, 1)))
    plain.predict(large)  # It starts the library's own threads.
    calls = {
        "fit": fit,
        "own loss": lambda: geo.fit(X, y, mine),
        "firth": lambda: geo.fit(X, y, firth=True),
        "study": lambda: geo.cross_validate(X, y, l2="auto"),
        "ablate": lambda: geo.ablate(X, y),
        "train": lambda: geo.train(X, y),
        "infer": lambda: geo.infer(plain, X, y),
        "effects": inference.marginal_effects,
        "influence": lambda: geo.influence(plain, X, y),
        "estimator": lambda: estimator.fit(X, y),
        "solve": lambda: geo.solve(X, 2.0 * y - 1, geo.losses.log),
        "own link": lambda: own.predict_proba(X),
        "large prediction": lambda: plain.predict(large),
        "prediction": lambda: plain.predict_proba(X),
    }
    for name, call in calls.items():
        in_fork(name, call)
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.apply(fit)
            print(method, "works", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]]()
