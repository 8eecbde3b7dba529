"""The text around an inference's table: what was fitted, the tests, and why values are missing."""

from typing import Any

import numpy as np

from geolr_jax.inference.estimates import Estimates, has_baseline
from geolr_jax.inference.intervals import Test
from geolr_jax.inference.validity import NAMES, NO_PROFILE
from geolr_jax.inputs.categories import level_name

FEW_CLUSTERS = 30


def heading(estimates: Estimates, level: float, weights_are: str) -> list[str]:
    fit, sample = estimates.fit, estimates.sample
    labels = [repr(label) for label in fit.classes.tolist()]
    if len(labels) == 2:
        classes = f"The positive label is {labels[1]}, against {labels[0]}."
    elif has_baseline(fit):
        classes = f"Each class is set against {labels[0]}."
    else:
        classes = "Each class has its own plane."
    firth = " with Firth's correction" * fit.recipe.firth
    lines = [f"Loss {fit.loss}{firth}, on {sample.size:,} observations. {classes}"]
    lines += references(estimates)
    if weights_are == "repeats":
        lines.append(f"Weights count as repeats of the {sample.counted_rows:,} rows.")
    elif sample.counted_rows:
        lines.append(f"Each trial in the {sample.counted_rows:,} rows is an observation.")
    if sample.is_weighted:
        kind = "Class weights" if weights_are == "repeats" else "Weights"
        lines.append(f"{kind} count as sampling weights.")
    if not estimates.obstacle:
        lines.append(_method(estimates, level))
    return lines


def notes(estimates: Estimates, columns: dict[str, Any]) -> list[str]:
    """Explain each value that is missing from the table, giving each reason once."""
    failed_profile = [NO_PROFILE] * (NAMES[NO_PROFILE] in columns["note"])
    return list(dict.fromkeys(reasons(estimates) + failed_profile))


def references(estimates: Estimates) -> list[str]:
    levels = [f"{name} = {level_name(x)}" for name, x in estimates.reference_levels.items()]
    return [f"Reference levels: {', '.join(levels)}."] * bool(levels)


def reasons(estimates: Estimates) -> list[str]:
    lines = list(dict.fromkeys(filter(None, estimates.in_table_order(estimates.why))))
    if estimates.fit.separation and not estimates.obstacle:
        lines.append("The other weights are those of the rows that are not separated.")
    if 0 < (groups := estimates.sample.cluster_count) < FEW_CLUSTERS and not estimates.obstacle:
        lines.append(f"With only {groups} groups, clustered errors tend to be too small.")
    return lines


def legible(columns: dict[str, Any]) -> dict[str, Any]:
    """Drop the empty columns, and round z and p for display."""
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


def measures(
    log_likelihood: float | None, aic: float | None, bic: float | None, pseudo_r2: float | None
) -> list[str]:
    named = {
        "Log-likelihood": (log_likelihood, ",.2f"),
        "AIC": (aic, ",.2f"),
        "BIC": (bic, ",.2f"),
        "McFadden's R²": (pseudo_r2, ".3f"),
    }
    known = [f"{name} {value:{form}}" for name, (value, form) in named.items() if value is not None]
    return [f"{'; '.join(known)}."] * bool(known)


def overall_test(name: str, test: Test | None) -> list[str]:
    if test is None:
        return []
    return [f"{name} test of all weights: χ²({test.df}) = {test.statistic:,.2f}, p {_p(test.p)}."]
