"""Does squashing the distances repair that?"""

import numpy as np
from common import (
    NORMALS,
    OUTLIER_X,
    OUTLIER_Y,
    dips,
    errors,
    fit_outlier,
    main,
    objectives,
    panels,
)

import geolr_jax as geo


def run(small=False):
    fit = fit_outlier("squashed")
    factors = np.geomspace(1e-3, 10, 9 if small else 81)
    scaled = factors[:, None, None] * OUTLIER_X
    wrong = errors(geo.fit_many(scaled, OUTLIER_Y, "squashed", fit_intercept=False), scaled)

    figure, (left, right) = panels(2)
    left.step(factors, wrong, where="mid", color=geo.plots.color("squashed"), linewidth=2)
    left.set(xscale="log", xlabel="factor on all coordinates", ylabel="points wrong, of 11")
    left.set(title="The width must suit the scale", ylim=(0, 11))
    geo.plots.landscape(fit, OUTLIER_X, OUTLIER_Y, ax=right)
    right.set_title("The price is local optima")
    return {
        "wrong": {
            "as given": errors(fit),
            "standardised": errors(fit_outlier("squashed", standardize=True)),
            "times 0.01": errors(fit_outlier("squashed", 0.01 * OUTLIER_X)),
        },
        "local minima": dips(objectives(NORMALS, geo.losses.squashed)).size,
    }, figure


if __name__ == "__main__":
    main(run)
