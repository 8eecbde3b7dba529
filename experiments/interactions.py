"""Can the model capture an interaction?"""

import numpy as np
from common import main, panels

import geolr_jax as geo


def simulate(rng, rows):
    X = rng.uniform(-2, 2, (rows, 2))
    return X, (4 * X[:, 0] * X[:, 1] > rng.logistic(size=rows)).astype(int)


def run(small=False):
    rng = np.random.default_rng(0)
    (X, y), (new_X, new_y) = simulate(rng, 300), simulate(rng, 2000 if small else 50_000)
    fits = {"two columns": geo.fit(X, y), "and their product": geo.fit(X, y, interactions=True)}
    figure, axes = panels(2, width=5.2)
    for ax, (name, fit) in zip(axes, fits.items(), strict=True):
        geo.plots.plane(fit, X, y, limits=((-2.2, 2.2), (-2.2, 2.2)), ax=ax)
        ax.set_title(name)
    accuracy = {name: np.mean(fit.predict(new_X) == new_y) for name, fit in fits.items()}
    return {"accuracy on new rows": accuracy, "weights": fits["and their product"].coef}, figure


if __name__ == "__main__":
    main(run)
