"""Is the threshold 0.5?"""

import numpy as np
from common import main, panels, two_clouds

import geolr_jax as geo

COSTS = ((1, 1), (1, 4), (9, 1))  # Of a false positive, and of a false negative.


def run(small=False):
    rng, thresholds = np.random.default_rng(0), np.arange(1, 100) / 100
    fit = geo.fit(*two_clouds(rng, 20_000, gap=(1.2, 0.8)))
    X, y = two_clouds(rng, 100_000 if small else 1_000_000, gap=(1.2, 0.8))
    called = fit.predict_proba(X)[:, 1] > thresholds[:, None]
    false_positives, false_negatives = (
        np.mean(e, axis=1) for e in (called & (y == 0), ~called & (y == 1))
    )

    figure, ax = panels(1, width=6.4)
    numbers = {}
    for (fp, fn), color in zip(COSTS, geo.plots.SERIES[1:], strict=False):
        cost, formula = fp * false_positives + fn * false_negatives, fp / (fp + fn)
        numbers[f"costs {fp} and {fn}"] = {
            "formula": formula,
            "cheapest": thresholds[cost.argmin()],
            "extra cost at 0.5": cost[49] / cost.min() - 1,
        }
        ax.plot(thresholds, cost, color=color, linewidth=2, label=f"{fp} and {fn}")
        ax.vlines(formula, 0, np.interp(formula, thresholds, cost), color=color, linestyle=":")
    ax.set(xlabel="threshold (dotted: by the formula)", ylabel="cost per new row", ylim=(0, 1.4))
    ax.legend(title="costs of a false positive\nand of a false negative", frameon=False)
    return numbers, figure


if __name__ == "__main__":
    main(run)
