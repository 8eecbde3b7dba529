"""Logistic regression as geometry: a classifier is a plane, and a loss a function of the margin.

Names load on first use, so that the command line can start without JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geolr_jax import geometry, losses, penalties, plots
    from geolr_jax.fitting.findings import Separation
    from geolr_jax.fitting.fits import fit, fit_many
    from geolr_jax.fitting.results import Fit, Fits
    from geolr_jax.fitting.training import Run, train
    from geolr_jax.fitting.warning import FitWarning
    from geolr_jax.geometry import Plane
    from geolr_jax.losses import MarginLoss
    from geolr_jax.objectives import objective
    from geolr_jax.penalties import Penalty
    from geolr_jax.solvers.pure import Solution, solve
    from geolr_jax.solvers.status import Status
    from geolr_jax.studies.ablation import ablate
    from geolr_jax.studies.ablation_result import Ablation
    from geolr_jax.studies.cross_validation import CrossValidation, cross_validate

__all__ = [
    "Ablation",
    "CrossValidation",
    "Fit",
    "FitWarning",
    "Fits",
    "MarginLoss",
    "Penalty",
    "Plane",
    "Run",
    "Separation",
    "Solution",
    "Status",
    "ablate",
    "cross_validate",
    "fit",
    "fit_many",
    "geometry",
    "losses",
    "objective",
    "penalties",
    "plots",
    "solve",
    "train",
]

_MODULES = {
    "fitting.fits": ("fit", "fit_many"),
    "fitting.results": ("Fit", "Fits"),
    "fitting.findings": ("Separation",),
    "fitting.warning": ("FitWarning",),
    "fitting.training": ("Run", "train"),
    "geometry": ("Plane",),
    "losses": ("MarginLoss",),
    "objectives": ("objective",),
    "penalties": ("Penalty",),
    "solvers.pure": ("Solution", "solve"),
    "solvers.status": ("Status",),
    "studies.ablation": ("ablate",),
    "studies.ablation_result": ("Ablation",),
    "studies.cross_validation": ("CrossValidation", "cross_validate"),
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
