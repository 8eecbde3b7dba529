"""Which loss best survives flipped labels and far outliers, on real data?

Every loss is tuned on inner folds: a unit normal by its width, any other by its L2 strength.
"""

import numpy as np
from common import main, panels
from sklearn import datasets
from statsmodels.datasets import anes96, fair

import geolr_jax as geo

CORRUPTIONS = {"flip": 0.2, "outliers": 0.05, "clump": 0.05}
TITLES = {
    "none": "clean",
    "flip": "20% of labels flipped",
    "outliers": "5% outliers, scattered",
    "clump": "5% outliers, in a clump",
}
LOSSES = {
    "none": ["distance", "squashed"],
    "l2": ["log", "probit", "hinge", "squared", "exponential", "sigmoid", "brier"],
}


def real_data():
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True)
    X, y = datasets.load_wine(return_X_y=True)
    yield "wine, cultivar 2", X, y == 1
    X, y = datasets.load_digits(return_X_y=True)
    yield "digits, odd", X, y % 2
    votes = anes96.load_pandas().data
    yield "election, vote", votes.drop(columns="vote"), votes["vote"]
    marriages = fair.load_pandas().data
    yield "affairs, any", marriages.drop(columns="affairs"), marriages["affairs"] > 0


def accuracies(X, y, losses, **design):
    found = {}
    for penalty, names in losses.items():
        result = geo.ablate(
            X, y, names, penalties=[penalty], corruptions=CORRUPTIONS, standardize=True, **design
        )
        found |= {(row["loss"], row["corruption"]): row["accuracy"] for row in result.rows}
    return [[found[loss, kind] for kind in TITLES] for names in losses.values() for loss in names]


def run(small=False):
    losses = {"none": ["distance"], "l2": ["log", "brier"]} if small else LOSSES
    data = [next(real_data())] if small else list(real_data())
    design = {"folds": 3} if small else {"folds": 5, "seeds": 2}
    accuracy = np.array([accuracies(X, y, losses, **design) for _, X, y in data])
    lost = 100 * (accuracy[:, :, 0].max(axis=1)[:, None, None] - accuracy)
    names, lines = [loss for each in losses.values() for loss in each], np.arange(lost.shape[1])

    figure, axes = panels(len(TITLES), width=3, height=4.4)
    for ax, title, points in zip(axes, TITLES.values(), lost.T, strict=True):
        ax.barh(lines, points.mean(axis=1), 0.7, color=list(map(geo.plots.color, names)), alpha=0.5)
        for (name, *_), own, marker in zip(data, points.T, "os^Dv", strict=False):
            ax.plot(own, lines, marker, color="0.15", markersize=4, fillstyle="none", label=name)
        ax.set_yticks(lines, names if ax is axes[0] else [])
        ax.set(title=title, ylim=(lines.size - 0.5, -0.5), xlim=(-1, 1.05 * lost.max()))
    figure.supxlabel("points of accuracy below the best loss on clean rows (bars: the mean)")
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=5, frameon=False)
    return {
        f"points lost, {title}": dict(zip(names, points.mean(axis=1).round(1), strict=True))
        for title, points in zip(TITLES.values(), lost.T, strict=True)
    }, figure


if __name__ == "__main__":
    main(run)
