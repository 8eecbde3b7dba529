"""The one warning that a call gives."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from geolr_jax.fitting.results import Fit, Fits, count_statuses, describe
from geolr_jax.inputs.checks import listing
from geolr_jax.solvers.status import Status

PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class FitWarning(UserWarning):
    """A fit did not converge, or some of its coefficients are arbitrary."""


ADVICE = {
    Status.SEPARATED: "no finite plane is optimal. See a member's .separation, or set "
    "firth=True or l2 > 0",
    Status.UNBOUNDED: "the lowest objective found lies at infinity, as when a bounded loss gives "
    "rows or classes up. Try another penalty, a narrower loss, or a start with init=",
    Status.MAX_STEPS: "the steps ran out before the optimum. Raise max_steps, or round off any "
    "kink in your own loss or penalty",
    Status.STALLED: "no step lowers the objective. Check that the loss is smooth and finite, "
    "or lower the learning rate",
    Status.ONE_CLASS: "only one class has positive weight",
    Status.OVERFLOW: "X has values too extreme for float64. Fit such a member alone to see which",
    Status.NO_DIRECTION: "every column is constant, so a unit normal can point nowhere",
    Status.UNDECIDED: "the objective has stopped falling but the plane still moves, so the rows "
    "may be separated. A single fit of rows in memory can tell. Or set l2 > 0",
    Status.MISSING_CLASS: "a class has no row with positive weight, and is never predicted",
}


def warn_about(result: Fit | Fits, *further: str) -> None:
    """Warn the caller of a public function, once, of all that needs attention."""
    counts, advice = count_statuses(result.status), dict(ADVICE)
    if isinstance(result, Fit):
        lead, notes = "Status", _redundant(result)
        if result.separation:
            advice[Status.SEPARATED] = str(result.separation)
    else:
        lead, notes = f"Of {result.status.size} fits, {describe(counts)}.", _first_redundant(result)
    notes += _collapse(result)
    statuses = [f"{name}: {advice[Status(name)]}." for name in counts if name in advice]
    if statuses or notes or further:
        leads = [lead] * bool(statuses or isinstance(result, Fits))
        message = " ".join([*leads, *statuses, *notes, *further])
        warnings.warn(message, FitWarning, skip_file_prefixes=(PACKAGE,))


def _collapse(result: Fit | Fits) -> list[str]:
    if not (by_plane := result._collapsed.reshape(-1, result._collapsed.shape[-1])).any():
        return []
    where = f" in {by_plane.any(axis=1).sum()} of the fits" if isinstance(result, Fits) else ""
    classes = listing(result.classes[by_plane.any(axis=0)].tolist())
    return [
        f'One-vs-rest has collapsed{where}: the planes of {classes} say "never this class". Fit '
        "the classes together: give the loss softmax=True, or use 'mae' or 'gce'."
    ]


def _redundant(fit: Fit) -> list[str]:
    """Notes on collinear and constant columns. There are none if every weight is penalised.

    Under a penalty such columns are normal, and it determines their weights.
    """
    if not fit._has_loose:
        return []
    notes = []
    if collinear := fit.collinear:
        notes.append(
            f"Columns {listing(collinear)} are collinear, to seven digits or more, so the rows do "
            "not determine their weights. Drop one of them, or set l2 > 0."
        )
    if constant := fit.constant:
        notes.append(f"Constant columns tell nothing: {listing(constant)}.")
    return notes


def _first_redundant(fits: Fits) -> list[str]:
    fits = fits.reshape(-1)
    # A separated fit's Hessian is flat anyway, so only a few of those flagged are looked at.
    flagged: Any = fits._collinear.astype(bool) | fits._constant.any(axis=-1)
    flagged &= fits._has_loose & np.isfinite(fits.objective)
    members = np.flatnonzero(flagged)
    for member in members[np.argsort(fits.status[members] != Status.CONVERGED, kind="stable")][:3]:
        if notes := _redundant(fits[member]):
            return [f"In member {member}, and perhaps others:", *notes]
    return []
