"""Does no penalty overfit, a large one underfit, and only L1 set weights to exactly 0?"""

import jax
import numpy as np
import optax
from common import main, panels

import geolr_jax as geo

TRUE_WEIGHTS = np.append([1.5, -1.2, 1, -0.8], np.zeros(36))
L1 = 0.03


def simulate(rng, rows):
    X = rng.normal(size=(rows, TRUE_WEIGHTS.size))
    return X, rng.logistic(size=rows) < X @ TRUE_WEIGHTS


def log_loss(fits, X, y):
    return np.logaddexp(0, -(2 * y - 1) * fits.decision_function(X)).mean(axis=-1)


def plain_adam(X, y, steps=2000):
    """With ‖w‖₁ added to the loss, and no proximal step."""
    optimizer, start = optax.adam(0.01), geo.Plane(np.zeros(X.shape[1]), np.zeros(()))

    def step(_, carried):
        plane, state = carried
        slope = jax.grad(geo.objective)(plane, X, 2.0 * y - 1, geo.losses.log, geo.Penalty(l1=L1))
        update, state = optimizer.update(slope, state)
        return optax.apply_updates(plane, update), state

    return jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))[0].w


def run(small=False):
    rng = np.random.default_rng(0)
    (X, y), unseen = simulate(rng, 200), simulate(rng, 2000 if small else 50_000)
    ridge = geo.path(X, y, l2=np.append(0, np.geomspace(1e-4, 10, 21)))
    trained, tested = log_loss(ridge, X, y), log_loss(ridge, *unseen)
    places = {"none": 0, "best": tested.argmin(), "large": -1}

    figure, (left, middle, right) = panels(3, width=4.2)
    for losses, dashes, name in ((trained, "--", "training rows"), (tested, "-", "new rows")):
        left.plot(ridge.l2, losses, dashes, color=geo.plots.color("log"), label=name)
    left.set_xscale("symlog", linthresh=1e-4, linscale=0.4)
    left.set(xlabel="l2 strength", ylabel="log-loss", xlim=(0, 10))
    left.legend(frameon=False)
    geo.plots.path(ridge[1:], named=4, ax=middle)
    geo.plots.path(geo.path(X, y, l1="auto"), named=4, ax=right)
    zeros = {
        "l2": ridge[-1].coef,
        "l1": geo.fit(X, y, l1=L1).coef,
        "l1 in geo.train": geo.train(X, y, l1=L1).coef,
        "l1 under plain Adam": plain_adam(X, y),
    }
    return {
        "training log-loss": {name: trained[at] for name, at in places.items()},
        "new rows' log-loss": {name: tested[at] for name, at in places.items()},
        "range of probabilities": {
            name: np.ptp(ridge[at].predict_proba(X)[:, 1]) for name, at in places.items()
        },
        "weights at 0, of 40": {name: int(np.sum(w == 0)) for name, w in zeros.items()},
    }, figure


if __name__ == "__main__":
    main(run)
