"""Logistic regression as geometry: a classifier is a plane, and a loss a function of the margin.

Names load on first use, so that the command line can start without JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from geolr_jax import forks  # noqa: F401  It must be watching before any fork.

if TYPE_CHECKING:
    from geolr_jax import geometry, losses, penalties, plots
    from geolr_jax.caching import cache_programs
    from geolr_jax.collectives import connect
    from geolr_jax.diagnostics.findings import Separation
    from geolr_jax.estimators import GeoClassifier, GeoClassifierCV
    from geolr_jax.fitting.fits import fit, fit_many
    from geolr_jax.fitting.named import NamedFits
    from geolr_jax.fitting.results import Calibrated, Fit, Fits
    from geolr_jax.fitting.training import Run, train
    from geolr_jax.fitting.warning import FitWarning
    from geolr_jax.geometry import Plane
    from geolr_jax.inference.evaluation import Evaluation
    from geolr_jax.inference.inferring import infer
    from geolr_jax.inference.influences import Influence, influence
    from geolr_jax.inference.results import Inference
    from geolr_jax.inputs.soft import Soft
    from geolr_jax.losses import Loss, MarginLoss
    from geolr_jax.objectives import objective
    from geolr_jax.penalties import Penalty
    from geolr_jax.solvers.pure import Solution, solve
    from geolr_jax.solvers.status import Status
    from geolr_jax.studies.ablation.result import Ablation
    from geolr_jax.studies.ablation.running import ablate
    from geolr_jax.studies.bootstrap_result import Bootstrap
    from geolr_jax.studies.bootstrapping import bootstrap
    from geolr_jax.studies.cross_validation import CrossValidation, cross_validate
    from geolr_jax.studies.decisions import calibrate, choose_threshold, evaluate
    from geolr_jax.studies.held_out import held_out_loss
    from geolr_jax.studies.leave_one_out import LeaveOneOut, leave_one_out
    from geolr_jax.studies.paths import Path, path
    from geolr_jax.studies.permutation import PermutationTest, permutation_test
    from geolr_jax.studies.sweeps import Sweep, sweep
    from geolr_jax.tables.predictions import predict_file
    from geolr_jax.tables.reading import read
    from geolr_jax.tables.saving import load, save
    from geolr_jax.tables.table import Table

__all__ = [
    "Ablation",
    "Bootstrap",
    "Calibrated",
    "CrossValidation",
    "Evaluation",
    "Fit",
    "FitWarning",
    "Fits",
    "GeoClassifier",
    "GeoClassifierCV",
    "Inference",
    "Influence",
    "LeaveOneOut",
    "Loss",
    "MarginLoss",
    "NamedFits",
    "Path",
    "Penalty",
    "PermutationTest",
    "Plane",
    "Run",
    "Separation",
    "Soft",
    "Solution",
    "Status",
    "Sweep",
    "Table",
    "ablate",
    "bootstrap",
    "cache_programs",
    "calibrate",
    "choose_threshold",
    "connect",
    "cross_validate",
    "evaluate",
    "fit",
    "fit_many",
    "geometry",
    "held_out_loss",
    "infer",
    "influence",
    "leave_one_out",
    "load",
    "losses",
    "objective",
    "path",
    "penalties",
    "permutation_test",
    "plots",
    "predict_file",
    "read",
    "save",
    "solve",
    "sweep",
    "train",
]

_MODULES = {
    "caching": ("cache_programs",),
    "fitting.fits": ("fit", "fit_many"),
    "fitting.results": ("Calibrated", "Fit", "Fits"),
    "diagnostics.findings": ("Separation",),
    "fitting.warning": ("FitWarning",),
    "fitting.training": ("Run", "train"),
    "geometry": ("Plane",),
    "collectives": ("connect",),
    "losses": ("Loss", "MarginLoss"),
    "inputs.soft": ("Soft",),
    "objectives": ("objective",),
    "penalties": ("Penalty",),
    "solvers.pure": ("Solution", "solve"),
    "solvers.status": ("Status",),
    "studies.ablation.running": ("ablate",),
    "studies.ablation.result": ("Ablation",),
    "studies.cross_validation": ("CrossValidation", "cross_validate"),
    "studies.paths": ("Path", "path"),
    "studies.bootstrapping": ("bootstrap",),
    "studies.bootstrap_result": ("Bootstrap",),
    "studies.permutation": ("PermutationTest", "permutation_test"),
    "studies.sweeps": ("Sweep", "sweep"),
    "studies.leave_one_out": ("LeaveOneOut", "leave_one_out"),
    "inference.influences": ("Influence", "influence"),
    "fitting.named": ("NamedFits",),
    "studies.held_out": ("held_out_loss",),
    "tables.predictions": ("predict_file",),
    "tables.reading": ("read",),
    "tables.saving": ("load", "save"),
    "tables.table": ("Table",),
    "inference.inferring": ("infer",),
    "inference.results": ("Inference",),
    "inference.evaluation": ("Evaluation",),
    "studies.decisions": ("calibrate", "choose_threshold", "evaluate"),
    "estimators": ("GeoClassifier", "GeoClassifierCV"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
