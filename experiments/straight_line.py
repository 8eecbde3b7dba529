"""Is a straight line a poor model of a probability, and do logit and probit nearly agree?

Simulated students pass if their hours of study outweigh their bad luck. Luck has Student's t
distribution, so that neither link is the true one.
"""

import numpy as np
import pandas as pd
from common import main
from scipy.stats import t

import geolr_jax as geo

LUCK = t(df=5)


def run(small=False):
    rng = np.random.default_rng(0)
    hours = rng.uniform(0, 8, 300 if small else 600)
    X, truth = pd.DataFrame({"hours of study": hours}), LUCK.cdf(hours - 3.5)
    y = np.where(rng.random(hours.size) < truth, "pass", "fail")
    fits = {loss: geo.fit(X, y, loss) for loss in ("log", "probit")}
    chances = {loss: fit.predict_proba(X)[:, 1] for loss, fit in fits.items()}
    chances["line"] = (1 + geo.fit(X, y, "squared").decision_function(X)) / 2
    return {
        "mean error of the probability": {n: np.abs(p - truth).mean() for n, p in chances.items()},
        "share of the line's outside [0, 1]": np.mean(np.abs(chances["line"] - 0.5) > 0.5),
        "most that logit and probit differ": np.abs(chances["log"] - chances["probit"]).max(),
    }, geo.plots.one_feature(fits, X, y)


if __name__ == "__main__":
    main(run)
