"""What the experiments share. Each has `run(small)`, which returns its numbers and its figure."""

import argparse
import inspect
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import geolr_jax as geo

POSITIVES = [(1, 1), (1, 2), (1, 3), (1, 4), (1, -1)]
NEGATIVES = [(-1, 1), (-1, 2), (-1, 3), (-1, -1), (-1, -2), (52, 0)]
OUTLIER_X = np.array(POSITIVES + NEGATIVES, float)
OUTLIER_Y = np.array(["positive"] * 5 + ["negative"] * 6)
OUTLIER_SIGNS = np.where(OUTLIER_Y == "positive", 1.0, -1.0)

ANGLES = np.linspace(-180, 180, 1441)
NORMALS = np.column_stack([np.cos(np.radians(ANGLES)), np.sin(np.radians(ANGLES))])
ANGLE_TITLE = "angle of the normal (0° is the obvious plane)"


def fit_outlier(loss, X=OUTLIER_X, **options):
    """The eleven points, with a plane through the origin."""
    return geo.fit(X, OUTLIER_Y, loss, fit_intercept=False, **options)


def errors(fit, X=OUTLIER_X, y=OUTLIER_Y):
    return np.sum(fit.predict(X) != y, axis=-1)


def objectives(normals, loss, X=OUTLIER_X, signs=OUTLIER_SIGNS):
    """At each of these planes through the origin."""
    with jax.enable_x64(True):
        each = jax.vmap(lambda w: geo.objective(geo.Plane(w), X, signs, loss))
        return np.asarray(each(normals))


def dips(values):
    """The places of a curve's local minima."""
    return 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] < values[2:]))


def two_clouds(rng, rows, gap, covariance=((1, 0), (0, 1)), repeats=()):
    """Gaussian classes of equal size, whose means differ by `gap`."""
    y = np.arange(rows) % 2
    noise = rng.multivariate_normal([0, 0], covariance, (*repeats, rows))
    return noise + np.outer(y - 0.5, gap), y


def panels(count, width=4.8, height=4.6):
    figure = Figure(figsize=(count * width, height), layout="constrained")
    axes = figure.subplots(1, count)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def shown(value):
    if isinstance(value, dict):
        return ", ".join(f"{name} {shown(each)}" for name, each in value.items())
    if np.ndim(value):
        return f"({', '.join(map(shown, value))})"
    return f"{value:.3g}" if isinstance(value, float | np.floating) else str(value)


def main(*runs):
    parser = argparse.ArgumentParser(description="Print the numbers, and save the figures.")
    parser.add_argument("--out", type=Path, default=Path("figures"), help="the figures' folder")
    parser.add_argument("--small", action="store_true", help="less data, for a quick look")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for run in runs:
        script = inspect.getmodule(run)
        print(script.__doc__.splitlines()[0], flush=True)
        numbers, figure = run(arguments.small)
        for name, value in numbers.items():
            print(f"  {name}: {shown(value)}")
        figure.savefig(file := arguments.out / f"{Path(script.__file__).stem}.png", dpi=110)
        print(f"  Saved {file}\n", flush=True)
