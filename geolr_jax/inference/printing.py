"""An inference as a page: what was fitted, the table, the tests, and what is missing."""

from typing import TYPE_CHECKING, Any

import numpy as np

from geolr_jax.inference.estimates import Estimates, has_baseline
from geolr_jax.inference.intervals import Test
from geolr_jax.inference.validity import NAMES, NO_PROFILE
from geolr_jax.inputs.categories import level_name
from geolr_jax.inputs.tabular import Page

if TYPE_CHECKING:
    from geolr_jax.inference.results import Inference

FEW_CLUSTERS = 30


def page(inference: "Inference", estimates: Estimates) -> Page:
    fit, sample = inference.fit, estimates.sample
    labels = [repr(label) for label in fit.classes.tolist()]
    if len(labels) == 2:
        classes = f"The positive label is {labels[1]}, against {labels[0]}."
    elif has_baseline(fit):
        classes = f"Each class is set against {labels[0]}."
    else:
        classes = "Each class has its own plane."
    firth = " with Firth's correction" * fit.recipe.firth
    heading = [f"Loss {fit.loss}{firth}, on {sample.size:,} observations. {classes}"]
    heading += references(estimates)
    if inference.weights_are == "repeats":
        heading.append(f"Weights count as repeats of the {sample.counts.size:,} rows.")
    if sample.is_weighted:
        kind = "Class weights" if inference.weights_are == "repeats" else "Weights"
        heading.append(f"{kind} count as sampling weights.")
    if not estimates.obstacle:
        heading.append(_method(estimates, inference.level))
    columns = inference.to_dict()
    columns = {n: c for n, c in columns.items() if n not in ("odds_lower", "odds_upper")}
    notes = reasons(estimates) + [NO_PROFILE] * (NAMES[NO_PROFILE] in columns["note"])
    return Page(heading, legible(columns), _measures(inference) + list(dict.fromkeys(notes)))


def references(estimates: Estimates) -> list[str]:
    levels = [f"{name} = {level_name(x)}" for name, x in estimates.reference_levels.items()]
    return [f"Reference levels: {', '.join(levels)}."] * bool(levels)


def reasons(estimates: Estimates) -> list[str]:
    notes = list(dict.fromkeys(filter(None, estimates.in_table_order(estimates.why))))
    if estimates.fit.separation and not estimates.obstacle:
        notes.append("The other weights are those of the rows that are not separated.")
    if 0 < (groups := estimates.sample.cluster_count) < FEW_CLUSTERS and not estimates.obstacle:
        notes.append(f"With only {groups} groups, clustered errors tend to be too small.")
    return notes


def legible(columns: dict[str, Any]) -> dict[str, Any]:
    """Without the columns that are empty, and with few digits where more would say nothing."""
    columns = {n: c for n, c in columns.items() if any(v == v and v != "" for v in c)}
    if "p" in columns:
        columns["z"] = ["–" if np.isnan(z) else f"{z:.2f}" for z in columns["z"]]
        columns["p"] = list(map(_p, columns["p"]))
    return columns


def _p(p: float) -> str:
    return "–" if np.isnan(p) else f"{p:.2g}" if p > 1e-300 else "<1e-300"


def _method(estimates: Estimates, level: float) -> str:
    groups, percent = estimates.sample.cluster_count, f"{100 * level:g}%"
    kind = "model-based" if estimates.errors == "model" else f"robust ({estimates.errors.upper()})"
    kind += f", clustered in {groups:,} groups" * bool(groups)
    if estimates.method(None) == "profile":
        return f"Errors are {kind}. p and {percent} intervals are by profile penalised likelihood."
    return f"Errors are {kind}. Intervals are Wald's, at {percent}."


def _measures(inference: "Inference") -> list[str]:
    measures = {
        "Log-likelihood": (inference.log_likelihood, ",.2f"),
        "AIC": (inference.aic, ",.2f"),
        "BIC": (inference.bic, ",.2f"),
        "McFadden's R²": (inference.pseudo_r2, ".3f"),
    }
    known = [
        f"{name} {value:{form}}" for name, (value, form) in measures.items() if value is not None
    ]
    lines = [f"{'; '.join(known)}."] * bool(known)
    if inference.errors == "model":
        return lines + _test("Likelihood-ratio", inference.lr_test)
    return lines + _test("Wald", inference.wald_test)


def _test(name: str, test: Test | None) -> list[str]:
    if test is None:
        return []
    return [f"{name} test of all weights: χ²({test.df}) = {test.statistic:,.2f}, p {_p(test.p)}."]
