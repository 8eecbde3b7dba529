"""What each of two processes runs for test_hosts. One process alone runs the same on all rows."""

import pickle
import sys
import warnings
from datetime import date
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pyarrow as pa
from many_hosts import on_loopback
from sklearn.model_selection import KFold
from support import everything, simulate, three_classes

import geolr_jax as geo
from geolr_jax.hosts import Hosts
from geolr_jax.inputs.labels import Coded

N, CUT = 407, 101
X, y = simulate(N, 4)
ROW = np.arange(N)
# The first process has one site alone, spelt its own way, and sees only two of the three kinds.
SITE = np.where(ROW < CUT, "oslo", np.array(["Oslo", "Bergen", "Alta"])[ROW % 3])
KIND = np.array(["c", "b", "a"])[np.where(ROW < CUT, y, three_classes(N))]
FRAME = pd.DataFrame({"dose": np.where(ROW % 11, X[:, 0], np.nan), "age": X[:, 1], "site": SITE})
BANDS = pd.DataFrame(
    {"dose": X[:, 0], "age": pd.cut(X[:, 1], 3), "day": [date(2024, 1, 1 + i % 3) for i in ROW]}
)
GROUPS = pd.Series(ROW % 50).astype(str)
TALL = simulate(120_001, 40)


def error_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (ValueError, TypeError) as error:
        return str(error)


def fits(own, mesh, files):
    """Of the rows `own`."""
    weight, shift = (ROW % 3)[own], np.sin(ROW)[own]
    tall = slice(None) if mesh is None else np.s_[:50_000] if own.stop == CUT else np.s_[50_000:]
    table, streamed = (
        geo.read(files, "ill", mesh=mesh, stream=way) for way in (False, mesh and own.stop == CUT)
    )
    rare = np.column_stack([X, (ROW > 390) & (y == 1)])

    def fit(*rows, **options):
        return geo.fit(*(part[own] for part in rows), mesh=mesh, **options)

    shares, loss, options = everything(N)
    own_options = options | {"row_data": {name: x[own] for name, x in options["row_data"].items()}}
    single, rows = fit(X, y, dtype="float32"), (X[own], y[own])
    ranked = Coded(np.array(["c", "b", "a"]), ord("c") - KIND.view(np.int32), ordered=True)
    return {
        "arrow": geo.fit(pa.table(FRAME[["age", "site"]][own]), y[own], mesh=mesh),
        "intervals and dates": fit(BANDS, pd.cut(y, 2), categorical="day"),
        "ordered": fit(X, ranked, l2=0.01),
        "text groups": geo.bootstrap(*rows, resamples=5, groups=GROUPS[own], mesh=mesh).fits,
        "float32 threshold": geo.choose_threshold(single, *rows, cost_fn=3, mesh=mesh),
        "float32 calibrated": geo.calibrate(single, *rows, folds=5, mesh=mesh),
        "float32 bootstrap": geo.bootstrap(*rows, resamples=5, dtype="float32", mesh=mesh).fits,
        "plain": fit(X, y),
        "any loss": fit(X, geo.Soft(shares), loss=geo.Loss(loss), **own_options),
        "weights": fit(X, y, l1=0.02, standardize=True, sample_weight=weight, offset=shift),
        "threshold": geo.choose_threshold(fit(X, y), X[own], y[own], cost_fn=3, mesh=mesh),
        "hinge": fit(X, y, loss="hinge", l2=0.1),
        "frame": fit(FRAME, KIND, impute=True, degree=2, l2=0.01, standardize=True),
        "separated": fit(rare, y),
        "tall": geo.fit(TALL[0][tall], TALL[1][tall], mesh=mesh),
        "files": geo.fit(table.X, table.y, mesh=mesh),
        "streamed": geo.fit(streamed.X, streamed.y, mesh=mesh),
        "streamed, newton": geo.fit(streamed.X, streamed.y, solver="newton", mesh=mesh),
        "optax": geo.train(X[own], y[own], optimizer=optax.sgd(0.1), max_steps=8, mesh=mesh),
        "bootstrap": geo.bootstrap(X[own], y[own], resamples=5, mesh=mesh).fits,
        "cv": geo.cross_validate(
            X[own], y[own], l2="auto", grid_size=3, groups=ROW[own] % 50, mesh=mesh
        ),
    }


def errors(own, mesh):
    first, fit = own.stop == CUT, geo.fit(X[own], y[own], mesh=mesh)
    gap = np.where(ROW[:, None] == 200, np.nan, X)
    return {
        "NaN in one": error_of(geo.fit, gap[own], y[own], mesh=mesh),
        "columns": error_of(geo.fit, X[own, : 3 + first], y[own], mesh=mesh),
        "labels": error_of(geo.fit, X[own], y[own] if first else KIND[own], mesh=mesh),
        "short y": error_of(geo.fit, X[own], y[own][int(first) :], mesh=mesh),
        "weights in one": error_of(
            geo.fit, X[own], y[own], sample_weight=y[own] if first else None, mesh=mesh
        ),
        "file": error_of(geo.read, "0.csv" if first else "absent.csv", "ill", mesh=mesh),
        "positive": error_of(geo.fit, X[own], y[own], positive=int(first), mesh=mesh),
        "l2": error_of(geo.fit, X[own], y[own], l2=1 + first, mesh=mesh),
        "class_weight": error_of(geo.fit, X[own], y[own], class_weight={1: 1 + first}, mesh=mesh),
        "folds": error_of(
            geo.cross_validate,
            X[own],
            y[own],
            folds=KFold(2, shuffle=True, random_state=int(first)),
            mesh=mesh,
        ),
        "no mesh": error_of(geo.calibrate, fit, X[own], y[own]),
        "own rows": error_of(geo.calibrate, fit, X[own], y[own], mesh=mesh),
        "object": error_of(Hosts.of(mesh).gathered, 1 if first else object()),
        "missing group": error_of(
            geo.bootstrap, X[own], y[own], groups=GROUPS.where(ROW != 200)[own], mesh=mesh
        ),
        "copies": error_of(geo.fit, X, y, mesh=mesh),
    }


def main(port, rank):
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_disable_most_optimizations", True)
    warnings.simplefilter("ignore", geo.FitWarning)
    mesh, own = geo.connect(**on_loopback(port, rank)), np.s_[CUT:N] if rank else np.s_[:CUT]
    found = fits(own, mesh, f"{rank}.csv") | errors(own, mesh)
    Path(f"{rank}.pickle").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
