"""Do logistic regression and the linear SVM draw different boundaries?"""

import numpy as np
from common import main, panels, two_clouds

import geolr_jax as geo


def run(small=False):
    X, y = two_clouds(np.random.default_rng(3), 40, gap=(4, 3))
    strengths = np.geomspace(1e-1, 1e-12, 5 if small else 23)
    # Below some strength, the SVM is the widest margin and no longer changes.
    log, svm = geo.path(X, y, l2=strengths), geo.path(X, y, "hinge", l2=strengths.clip(1e-5))
    angles = geo.geometry.angle(log.coef, svm.coef)

    mixed = two_clouds(np.random.default_rng(3), 40, gap=(2, 1.5))
    fits = [geo.fit(*mixed, loss, l2=0.01) for loss in ("log", "hinge")]
    figure, (left, middle, right) = panels(3, width=4.2)
    geo.plots.plane(fits, *mixed, ax=left)
    geo.plots.plane([log[0], svm[0]], X, y, ax=middle)
    left.set_title("Overlapping classes, l2 = 0.01")
    middle.set_title("Separable classes, l2 = 0.1")
    right.semilogx(strengths, angles, "o-", color="0.2")
    right.set(xlabel="l2", ylabel="degrees between the planes", title="Separable classes")
    right.set_ylim(bottom=0)
    return {
        "degrees apart, overlapping": geo.geometry.angle(fits[0].coef, fits[1].coef),
        "rows that the separable fits get wrong": np.sum(svm[-1].predict(X) != y),
        "degrees apart, separable": {"most": angles.max(), "at l2 = 1e-12": angles[-1]},
    }, figure


if __name__ == "__main__":
    main(run)
