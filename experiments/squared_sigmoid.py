"""Is squared error on a sigmoid convex?"""

import numpy as np
from common import dips, main, objectives, panels

import geolr_jax as geo

X = np.array([1.0] * 7 + [-1] * 7 + [12])[:, None]
SIGNS = np.array([1.0] * 6 + [-1] * 7 + [1, -1])


def run(small=False):
    weights, margins = np.linspace(-2, 5, 1401), np.linspace(-6, 6, 1201)
    losses = {"brier": geo.losses.brier, "log": geo.losses.log}
    curves = {name: objectives(weights[:, None], loss, X, SIGNS) for name, loss in losses.items()}

    figure, (left, right) = panels(2)
    geo.plots.losses(losses, limits=(-4, 4), pull=True, ax=left)
    left.set_title("Brier lets go of a row that is far wrong")
    geo.plots.landscape(
        geo.fit(X, SIGNS, "brier", fit_intercept=False), X, SIGNS, limits=(-2, 5), ax=right
    )
    right.set_title("So 15 rows give it two minima")
    return {
        "brier curves down below the margin": margins[
            geo.losses.brier.curvature(margins) < 0
        ].max(),
        "local minima, at w": {name: weights[dips(curve)] for name, curve in curves.items()},
    }, figure


if __name__ == "__main__":
    main(run)
