"""When a fit has no valid p-values, and what to use in their place."""

import numpy as np

from geolr_jax.diagnostics.null_spaces import Margins
from geolr_jax.fitting.designs import Design
from geolr_jax.fitting.results import Fit
from geolr_jax.inference.samples import Sample

PENALISED = (
    "A penalty shrinks the weights, so they have no valid p-values. Refit without it, with "
    "firth=True if the classes separate, or see how the penalised weights vary with geo.bootstrap."
)
AT_BOUND = (
    "A weight lies on its bound, so the estimates are not normal and have no valid p-values. Refit "
    "without that bound, or use geo.bootstrap."
)
KINKED = "This loss has a kink, so its curvature gives no errors. Use geo.bootstrap."
FLAT = "The objective is flat in some direction, so there are no errors. Use geo.bootstrap."
NOT_FINITE = (
    "The loss's slope or curvature is NaN or infinite at some row, so there are no errors. Use "
    "geo.bootstrap."
)
TOO_FEW = "There are no more observations than weights, so nothing measures their errors."
SEPARATED = (
    "Classes are separated, so a weight that diverges has no estimate or p-value. Use firth=True."
)
COLLINEAR = (
    "Collinear columns share their effect in any proportion, so their weights have no estimate "
    "or p-value. Drop one of them."
)
CONSTANT = "A constant column tells nothing, and has no p-value. Drop it."
NO_SPREAD = "These rows, or the unit normal, leave such a weight no spread, so it has no p-value."
FIRTH_WEIGHTED = (
    "Firth's correction counts weights as repeats, so with sampling weights, class weights or "
    "shares it has no valid p-values. Pass weights_are='repeats' if they are counts, or use "
    "geo.bootstrap."
)
FEW_GROUPS = (
    "Such a weight rests on three groups or fewer, whose spread cannot be measured, so it has no "
    "valid p-value. Leave out groups=, or that column."
)
NO_PROFILE = (
    "A refit for the profile failed, or beat the fit, whose optimum is then only local. Use "
    "method='wald' or geo.bootstrap for that weight."
)
NAMES = {
    FEW_GROUPS: "few groups",
    NO_PROFILE: "no profile",
    PENALISED: "penalised",
    AT_BOUND: "bounds",
    KINKED: "kinked",
    FLAT: "flat",
    NOT_FINITE: "not finite",
    TOO_FEW: "too few rows",
    SEPARATED: "diverges",
    COLLINEAR: "collinear",
    CONSTANT: "constant",
    NO_SPREAD: "no spread",
    FIRTH_WEIGHTED: "weighted",
}


def obstacle(fit: Fit, sample: Sample) -> str:
    """Return the reason why no weight has a p-value, or "" if there is none."""
    factor, *bounds = fit.recipe.restrictions
    first = int(fit.classes.size > 2 and fit.loss.only_differences)  # That class is held at 0.
    if np.any((fit.l1 + fit.l2) * factor) or fit.recipe.penalty:
        return PENALISED
    if any(np.any((np.atleast_2d(fit.coef) == side)[first:] & ~fit._constant) for side in bounds):
        return AT_BOUND
    if not fit.loss.smooth:
        return KINKED
    if fit.status == "separated":
        is_partial = fit.separation and fit.separation.kind == "quasi" and fit.classes.size == 2
        return "" if is_partial and fit.loss.convex else SEPARATED
    return FIRTH_WEIGHTED * (fit.recipe.firth and (sample.is_weighted or sample.is_soft))


def rests_on_few_groups(design: Design, terms: np.ndarray, sample: Sample) -> np.ndarray:
    """Flag each term whose variance comes from effectively three clusters or fewer.

    The effective number is (Σ s)² / Σ s², where s is a cluster's share in the variance.
    """
    if sample.clusters is None:
        return np.zeros(len(terms), bool)
    shares = (
        np.bincount(sample.clusters, sample.data.weight[0] * design.times(term @ design.basis) ** 2)
        for term in terms
    )
    return np.array([0 < each.sum() ** 2 <= 3.001 * each @ each for each in shares])


def overlapping(fit: Fit, sample: Sample) -> Sample:
    """Keep the rows on the separating plane. In the limit, the others carry no information."""
    if not fit.separation:
        return sample
    w, b = fit.separation.plane
    margins = Margins.of(sample.data, fit.recipe.fit_intercept, np.ones((1, w.size + 1), bool))
    signs = margins.signs(np.append(w, b + w @ margins.origin)[None])
    return sample.of_rows(signs[: sample.counts.size] == 0)
