"""Do geometry, probability and loss minimisation give the same model?"""

import numpy as np
from common import main, panels, two_clouds
from scipy.stats import bernoulli

import geolr_jax as geo

GAP = (1.5, 0.3)
FEATURES = {"independent": [[1, 0], [0, 1]], "correlated": [[1, 0.7], [0.7, 1]]}


def naive_bayes(X, y):
    """With one variance for both classes, the log of their densities' ratio is a plane."""
    negative, positive = (X[..., y == label, :].mean(axis=-2) for label in (0, 1))
    means = np.stack([negative, positive], axis=-2)[..., y, :]
    w = (positive - negative) / np.mean((X - means) ** 2, axis=-2)
    prior_odds = y.mean() / (1 - y.mean())
    return geo.Plane(w, np.log(prior_odds) - np.sum(w * (positive + negative), axis=-1) / 2)


def run(small=False):
    rng, counts = np.random.default_rng(0), [100, 10_000] if small else [100, 1000, 10_000, 100_000]
    figure, (left, right) = panels(2, height=5)
    angles = {}
    for index, (name, covariance) in enumerate(FEATURES.items()):
        samples = (two_clouds(rng, rows, GAP, covariance, repeats=(20,)) for rows in counts)
        angles[name] = [
            np.median(geo.geometry.angle(geo.fit_many(X, y).coef, naive_bayes(X, y).w))
            for X, y in samples
        ]
        left.loglog(counts, angles[name], "o-", color=geo.plots.SERIES[index + 2], label=name)
    left.set(xlabel="rows", ylabel="degrees between log and naive Bayes (median of 20)")
    left.legend(title="features", frameon=False)

    X, y = two_clouds(rng, 400, GAP, FEATURES["correlated"])
    fit = geo.fit(X, y)
    geo.plots.plane({"log": fit, "naive Bayes": naive_bayes(X, y)}, X, y, ax=right)
    right.set_title("Correlated features")
    likelihood = bernoulli.logpmf(y, fit.predict_proba(X)[:, 1]).mean()
    return {
        "log-loss + mean Bernoulli log-likelihood": fit.objective + likelihood,
        "rows": counts,
        "degrees from naive Bayes": angles,
    }, figure


if __name__ == "__main__":
    main(run)
