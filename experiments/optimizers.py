"""Which optax optimiser gets to the optimum soonest?

Each gets the best of its learning rates, on full batches of standardised columns. A step of L-BFGS
costs more than the others', as it searches along a line.
"""

from functools import partial

import numpy as np
import optax
from common import main, panels
from sklearn import datasets

import geolr_jax as geo

OPTIMIZERS = {
    "lbfgs": lambda rate: optax.lbfgs(),
    "adam": optax.adam,
    "sgd": optax.sgd,
    "momentum": partial(optax.sgd, momentum=0.9),
    "nesterov": partial(optax.sgd, momentum=0.9, nesterov=True),
    "rmsprop": optax.rmsprop,
    "adagrad": optax.adagrad,
    "lion": partial(optax.lion, weight_decay=0),
}
GAPS = (1e-3, 1e-8)


def problems():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    yield "breast cancer, l2 = 0.01", X, y, 1e-2
    yield "breast cancer, l2 = 0.0001", X, y, 1e-4
    X, y = datasets.load_digits(return_X_y=True)
    yield "odd digits, l2 = 0.001", X, y % 2, 1e-3


def run(small=False):
    optimizers = dict(list(OPTIMIZERS.items())[:3]) if small else OPTIMIZERS
    chosen = [next(problems())] if small else list(problems())
    rates = np.geomspace(1e-3, 100, 6 if small else 21)
    figure, axes = panels(len(chosen), width=4.4, height=5.4)
    numbers = {}
    for ax, (title, X, y, l2) in zip(np.atleast_1d(axes), chosen, strict=True):
        problem = {"l2": l2, "standardize": True}
        sweep = geo.sweep(X, y, optimizer=optimizers, learning_rate=rates, **problem)
        geo.plots.sweep(sweep, ax=ax)
        ax.set_title(title)
        for gap in GAPS:
            steps = sweep.steps_to(gap).min(axis=(1, 2))
            numbers[f"{title}, steps to {gap:g}"] = {
                name: int(count) if np.isfinite(count) else np.inf
                for name, count in zip(optimizers, steps, strict=True)
            }
    return numbers, figure


if __name__ == "__main__":
    main(run)
