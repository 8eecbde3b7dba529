"""Does the least log-loss mean the fewest errors?"""

import numpy as np
from common import (
    ANGLE_TITLE,
    ANGLES,
    NORMALS,
    OUTLIER_SIGNS,
    OUTLIER_X,
    errors,
    fit_outlier,
    main,
    objectives,
    panels,
)

import geolr_jax as geo


def run(small=False):
    fit = fit_outlier("log")
    planes = np.geomspace(1e-6, 10, 50 if small else 400)[:, None, None] * NORMALS
    least = objectives(planes.reshape(-1, 2), geo.losses.log).reshape(-1, ANGLES.size).min(axis=0)
    wrong = np.sum(NORMALS @ OUTLIER_X.T * OUTLIER_SIGNS <= 1e-12, axis=1)

    figure, (left, right) = panels(2, height=4)
    left.plot(ANGLES, least, color=geo.plots.color("log"), linewidth=2)
    right.plot(ANGLES, wrong, color="0.2", linewidth=2)
    for ax, title in ((left, "log-loss, at the best length of w"), (right, "points wrong, of 11")):
        ax.axvline(ANGLES[least.argmin()], color="0.4", linestyle=":", label="least log-loss")
        ax.set(xlabel=ANGLE_TITLE, ylabel=title)
    right.legend(frameon=False)
    return {
        "least log-loss": {"log-loss": fit.objective, "wrong": errors(fit)},
        "fewest errors": {"log-loss": least[wrong == wrong.min()].min(), "wrong": wrong.min()},
    }, figure


if __name__ == "__main__":
    main(run)
