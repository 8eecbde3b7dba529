"""Does taking the log keep the optimum, as the log is monotone?

All three objectives keep a unit normal, so only the place of the log differs.
"""

import numpy as np
from common import ANGLE_TITLE, ANGLES, NORMALS, errors, fit_outlier, main, objectives, panels

import geolr_jax as geo

ON_DISTANCES = geo.MarginLoss(geo.losses.log.fn, unit_normal=True, name="log")


def run(small=False):
    mean_sigmoid = 1 - objectives(NORMALS, geo.losses.squashed)
    curves = {
        "Σ σ(distance)": (mean_sigmoid, "squashed", "-"),
        "log Σ σ(distance)": (np.log(mean_sigmoid), "squashed", "--"),
        "Σ log σ(distance)": (-objectives(NORMALS, ON_DISTANCES), "log", "-"),
    }
    figure, (left, right) = panels(2)
    for name, (values, loss, dashes) in curves.items():
        color, heights = geo.plots.color(loss), (values - values.min()) / np.ptp(values)
        left.plot(ANGLES, heights, dashes, color=color, linewidth=2, label=name)
        left.plot(ANGLES[values.argmax()], 1, "*", color=color, markersize=13)
    left.set(xlabel=ANGLE_TITLE, ylabel="what is maximised, scaled to [0, 1]")
    left.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.14))
    geo.plots.losses(["distance", "squashed", "log"], limits=(-8, 8), pull=True, ax=right)
    return {
        "best angle": {name: ANGLES[values.argmax()] for name, (values, *_) in curves.items()},
        "wrong": {str(loss): errors(fit_outlier(loss)) for loss in ("squashed", ON_DISTANCES)},
    }, figure


if __name__ == "__main__":
    main(run)
