"""On separable data without a penalty, does w run to infinity, and toward which plane?"""

import warnings

import numpy as np
import optax
from common import main, panels

import geolr_jax as geo

X = np.array([(0, 3), (1, 3.5), (-1, 4), (1, 5), (1, 1), (2, 1), (3, 1.5), (2, 0)])
Y = np.arange(8) < 4


def widest_margin(X, **options):
    return geo.fit(X, Y, "hinge", l2=1e-4, **options).coef


def descended(steps, **options):
    with warnings.catch_warnings(action="ignore", category=geo.FitWarning):  # It is separated.
        run = geo.train(
            X, Y, optimizer=optax.sgd(0.3), scale_columns=False, max_steps=steps, **options
        )
    return run.trajectory.step[1:], run.trajectory.coef[1:]


def run(small=False):
    steps = 40_000 if small else 100_000
    step, w = descended(steps, fit_intercept=False)
    _, w_beside_intercept = descended(steps)
    through_origin, svm = widest_margin(X, fit_intercept=False), widest_margin(X)
    b_in_norm = widest_margin(np.column_stack([X, np.ones(8)]), fit_intercept=False)[:2]
    angles = {
        "no intercept, from the widest margin": geo.geometry.angle(w, through_origin),
        "intercept, from the SVM": geo.geometry.angle(w_beside_intercept, svm),
        "intercept, from the widest margin with b in the norm": geo.geometry.angle(
            w_beside_intercept, b_in_norm
        ),
    }
    length, blue = np.linalg.norm(w, axis=1), geo.plots.color("log")

    figure, (left, right) = panels(2)
    left.semilogx(step, length, color=blue, linewidth=2)
    left.set(xlabel="step of gradient descent", ylabel="length of w, with no intercept")
    for (name, angle), dashes in zip(angles.items(), ("-", "--", ":"), strict=True):
        right.semilogx(step, angle, dashes, color=blue, linewidth=2, label=name)
    right.set(xlabel="step of gradient descent", ylabel="degrees", ylim=(0, 45))
    right.legend(frameon=False, fontsize="small")
    return {
        "steps": step[-1],
        "growth of ‖w‖ per log(step)": (length[-1] - length[steps // 10]) / np.log(10),
        "1 / the widest margin": np.linalg.norm(through_origin),
        "degrees between those two planes with an intercept": geo.geometry.angle(svm, b_in_norm),
        "degrees after 100 steps": {name: angle[99] for name, angle in angles.items()},
        "degrees at the end": {name: angle[-1] for name, angle in angles.items()},
    }, figure


if __name__ == "__main__":
    main(run)
