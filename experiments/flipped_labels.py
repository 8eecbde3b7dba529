"""Do flipped labels leave the plane where it was, if loss(m) + loss(−m) is constant?

Soft labels give the expected loss under flips exactly, so no flip is sampled.
"""

import jax
import numpy as np
from common import main, panels

import geolr_jax as geo

LOSSES = ("squashed", "log")
SHOWN = 0.3  # The chance of a flip at which the planes are drawn.


def simulate(rng, rows):
    """Two clouds, and a tenth of the rows far out on the positive side, where they are right.

    Without those rows, the symmetry of the clouds would hold the plane of `log` in place too.
    """
    y = np.arange(rows) % 2
    X = 0.8 * rng.normal(size=(rows, 2)) + np.outer(2 * y - 1, [1, 0])
    X[1::10] += [5, 5]
    return X, y


def flipped(y, chance):
    """Each row's chance of being labelled positive."""
    return geo.Soft(y + chance * (1 - 2 * y))


def mean_losses(planes, X, labels, loss):
    with jax.enable_x64(True):
        return np.asarray(jax.vmap(lambda at: geo.objective(at, X, labels.shares, loss))(planes))


def run(small=False):
    rng = np.random.default_rng(0)
    X, y = simulate(rng, 200 if small else 1000)
    chances = np.arange(0, 46, 15 if small else 5) / 100
    turns = rng.uniform(0, 2 * np.pi, 100)
    planes = geo.Plane(np.column_stack([np.cos(turns), np.sin(turns)]), rng.normal(size=100))

    figure, (left, middle, right) = panels(3, width=4.2)
    numbers, shown = {}, {}
    for name in LOSSES:
        fits = [geo.fit(X, flipped(y, chance), name) for chance in chances]
        clean, noisy = fits[0], fits[chances.tolist().index(SHOWN)]
        angles = np.array([geo.geometry.angle(fit.coef, clean.coef) for fit in fits])
        # The boundary's place is its distance from the mean row, which ignores the length of w.
        places = np.array([fit.signed_distance(X).mean() for fit in fits])
        shifts = abs(places - places[0])
        means = [mean_losses(planes, X, flipped(y, each), clean.loss) for each in chances]
        # By the identity, what remains beside (1 − 2ρ) × the clean loss is alike for all planes.
        remainders = means - np.outer(1 - 2 * chances, means[0])
        numbers[name] = {
            "angle": angles,
            "shift": shifts,
            "accuracy": np.array([np.mean(fit.predict(X) == y) for fit in fits]),
            "least remainder": remainders.min(axis=1),
            "greatest remainder": remainders.max(axis=1),
        }
        shown |= {f"{name}, clean": clean, f"{name}, {SHOWN:.0%} flipped": noisy}
        look = {"color": geo.plots.color(name), "linewidth": 2, "marker": "o", "label": name}
        middle.plot(chances, angles, **look)
        right.plot(chances, shifts, **look)
    geo.plots.plane(shown, X, y, ax=left)
    middle.set(xlabel="chance of a flip", ylabel="turn of the plane (degrees)")
    right.set(xlabel="chance of a flip", ylabel="shift of the boundary, at the mean row")
    middle.legend(frameon=False)
    return {"chance of a flip": chances} | numbers, figure


if __name__ == "__main__":
    main(run)
