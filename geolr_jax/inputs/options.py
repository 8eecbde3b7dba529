"""The options that every fitting call shares, defined once."""

from dataclasses import dataclass, fields
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from geolr_jax.inputs.checks import quoted, require_choice, suggestion
from geolr_jax.inputs.limits import MOST
from geolr_jax.solvers.state import MAX_STEPS, TOL

SOLVERS = ("auto", "newton", "newton-cg")
DTYPES = ("float32", "float64")
UNSEEN = ("error", "reference")
WEIGHTS_ARE = ("sampling", "repeats")


@dataclass(frozen=True)
class Options:
    """Keyword options of every call that fits.

    Attributes:
        l1, l2: The strengths in mean loss + l1 · ‖w‖₁ + (l2 / 2) · ‖w‖₂².
        penalty: A further smooth function of the weights, which it gets as `fit.coef` has them.
        firth: In their place, Firth's correction, which keeps a likelihood's weights finite.
        fit_intercept: If false, the plane goes through the origin.
        sample_weight: One weight per row. A weight of 2 equals a repeated row.
        class_weight: "balanced", or a weight by label. It multiplies `sample_weight`.
        positive: Of two labels, the positive one. By default, the larger in sorted order.
        offset: A known part of each row's score; with several classes, one for each.
        row_data: Arrays by name, each with a first axis of rows. The loss gets a row's by keyword.
        penalty_factor: Multiplies l1 and l2: one for each feature, or a dict by name.
        bounds: (lower, upper), each a number or one for each feature, or a dict of such pairs.
        categorical: Columns to treat as categories, beside those of text or a categorical type.
        unseen: At prediction, a new category is an "error", or counts as the "reference" level.
        impute: Fill a missing value with its column's median, or commonest level.
        degree: Add the columns' powers and products up to this degree.
        interactions: Products to add, each a tuple of columns. True adds every pair.
        standardize: Measure distances and penalties in standard deviations of the columns.
        init: A `Plane` or a `Fit` to start from; in a batch, also one for each member.
        solver: "auto", "newton" (a Hessian for every member), "newton-cg" (none) or an optax
            optimiser.
        tol: The estimated distance to the optimal objective, relative to it, at which to stop.
        max_steps: The most steps that one fit, from one start, may take.
        seed: For minibatches, folds, resamples and corruptions.
        dtype: "float32" rounds X to that type, which halves its size. Fits stay exact for it.
        device: "cpu", "gpu", "gpu:1" or a JAX device. By default where X is, or else JAX's own.
        mesh: A `jax.sharding.Mesh` or a list of devices, which share the rows or the members. If it
            spans processes, each passes its own rows.
    """

    l1: Any = 0.0
    l2: Any = 0.0
    penalty: Any = None
    firth: bool = False
    fit_intercept: bool = True
    sample_weight: Any = None
    class_weight: Any = None
    positive: Any = None
    offset: Any = None
    row_data: Any = None
    penalty_factor: Any = None
    bounds: Any = None
    categorical: Any = ()
    unseen: str = "error"
    impute: bool = False
    degree: int = 1
    interactions: Any = ()
    standardize: bool = False
    init: Any = None
    solver: Any = "auto"
    tol: float = TOL
    max_steps: int = MAX_STEPS
    seed: int = 0
    dtype: Any = None
    device: Any = None
    mesh: Any = None

    @classmethod
    def of(cls, call: str, given: dict[str, Any], refused: tuple[str, ...] = ()) -> "Options":
        known = [field.name for field in fields(cls) if field.name not in refused]
        for name in given:
            if name not in known:
                raise TypeError(f"{call}() has no option {quoted(name)}. {suggestion(name, known)}")
        return cls(**given)

    def __post_init__(self) -> None:
        if isinstance(self.solver, str) and self.solver not in SOLVERS:
            raise ValueError(
                f"Unknown solver {quoted(self.solver)}. {suggestion(self.solver, SOLVERS)}"
            )
        if self.uses_optax and not hasattr(self.solver, "update"):
            raise TypeError(
                f"Expected an optax optimiser, such as optax.adam(0.05), not {quoted(self.solver)}."
            )
        if not (isinstance(self.tol, Real) and 0 <= self.tol < 1):
            raise ValueError(f"tol must be at least 0 and less than 1, not {quoted(self.tol)}.")
        if self.device is not None and self.mesh is not None:
            raise ValueError("Give a device or a mesh, not both.")
        if self.dtype is not None:
            name = self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name
            require_choice("dtype", name, DTYPES)
            object.__setattr__(self, "dtype", name)
        require_choice("unseen", self.unseen, UNSEEN)
        require_count("degree", self.degree, 1)
        require_count("max_steps", self.max_steps, 1)
        require_count("seed", self.seed, 0)

    @property
    def uses_optax(self) -> bool:
        return not isinstance(self.solver, str)


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {quoted(value)}.")
    if int(value) > MOST.get(name, np.inf):
        raise ValueError(f"{name} must be at most {MOST[name]:,}, not {quoted(int(value))}.")


def as_seeds(seeds: Any, first: int) -> np.ndarray:
    """An array of seeds, from the seeds themselves or from a count that starts at `first`."""
    if isinstance(seeds, Integral):
        require_count("seeds", seeds, 1)
        return first + np.arange(int(seeds))
    if len(seeds := list(islice(seeds, MOST["seeds"] + 1))) > MOST["seeds"]:
        raise ValueError(f"seeds must hold at most {MOST['seeds']:,}.")
    for seed in seeds:
        require_count("Each of seeds", seed, 0)
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must be a count, or different seeds, not {quoted(seeds)}.")
    return np.array(seeds)
