"""Can one outlier make the raw sum of distances prefer a bad plane?"""

import numpy as np
from common import OUTLIER_SIGNS, OUTLIER_X, OUTLIER_Y, errors, fit_outlier, main

import geolr_jax as geo


def run(small=False):
    fits = {loss: fit_outlier(loss) for loss in ("distance", "squashed", "log")}
    normals = {"the obvious plane": np.array([1.0, 0]), "distance": fits["distance"].coef}
    return {
        "normal": {loss: fit.coef for loss, fit in fits.items()},
        "wrong": {loss: errors(fit) for loss, fit in fits.items()},
        "sum of distances": {name: OUTLIER_SIGNS @ OUTLIER_X @ w for name, w in normals.items()},
    }, geo.plots.plane(fits, OUTLIER_X, OUTLIER_Y, limits=((-4, 7), (-2.6, 4.6)))


if __name__ == "__main__":
    main(run)
