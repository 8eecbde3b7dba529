"""Sentences that describe a fit. They state associations, and make no causal claim."""

from typing import Any

import numpy as np

from geolr_jax.inference import validity
from geolr_jax.inference.effects import Change, Effects, arbitrary
from geolr_jax.inference.estimates import Estimates
from geolr_jax.inference.intervals import critical
from geolr_jax.inputs.categories import level_name
from geolr_jax.inputs.tabular import printable
from geolr_jax.probabilities import has_link


def sentences(estimates: Estimates, level: float) -> list[str]:
    effects = Effects(estimates)
    return [printable(_sentence(estimates, level, effects, change)) for change in effects.changes()]


def _sentence(estimates: Estimates, level: float, effects: Effects, change: Change) -> str:
    fit, name = estimates.fit, effects.name(change)
    if why := arbitrary(estimates, change):
        return f"{name} has no effect to report. {why}"
    shift = effects.shift(change.step)
    if np.abs(shift).max() * _spread(effects, change) <= 1e-8 * effects.scores.std():
        return f"{name} plays no part in this fit."

    column, size = fit.encoding.column_names[change.column], 1.0
    if change.level is None:
        values = effects.values(change.feature)
        size = _round_step(values)
        subject = f"{size:,.12g} more in {column}"
        if np.all((values == 0) | (values == 1)):
            subject = f"{column} = 1, rather than 0,"
            change = change._replace(start={at: -values * step for at, step in change.step.items()})
    else:
        first = level_name(fit.encoding.levels[change.column][0])
        subject = f"{column} = {level_name(change.level)}, rather than {first},"
    labels = [repr(label) for label in fit.classes.tolist()]
    if fit.loss.probability is None or not has_link(fit.loss):
        scores = size * effects.share @ shift
        label, score = (
            (labels[1], scores[0]) if scores.size == 1 else (labels[scores.argmax()], scores.max())
        )
        direction = "higher" if score > 0 else "lower"
        return (
            f"{subject} goes with a score for {label} that is {abs(score):.3g} {direction}."
            + _doubt(estimates, level, change, np.nan, np.nan)
        )

    chance, log, error = (size * part for part in effects.of(change, size))
    # Of several classes, the one that gains most is set against the one that loses most.
    label, rival = (1, 0) if len(labels) == 2 else (chance.argmax(), chance.argmin())
    ratio = np.exp(np.clip(log[label] - log[rival], -700, 700))
    typically = "" if estimates.has_odds and len(change.step) == 1 else "typically "
    against = "" if len(labels) == 2 else f" against {labels[rival]}"
    direction = "higher" if chance[label] > 0 else "lower"
    return (
        f"{subject} goes with {typically}{_ratio(ratio)} times the odds of {labels[label]}"
        f"{against}, and a probability that is on average "
        f"{100 * abs(chance[label]):.2g} points {direction}."
    ) + _doubt(estimates, level, change, chance[label], error[label])


def _doubt(estimates: Estimates, level: float, change: Change, effect: float, error: float) -> str:
    if estimates.obstacle:
        return f" It has no test ({validity.NAMES[estimates.obstacle]})."
    if estimates.fit.classes.size == 2 and len(change.step) == 1:  # Use the table's p-value.
        unsure = not estimates.p[change.feature] < 1 - level
    elif np.isnan(error):
        return " It has no test."
    else:
        unsure = not abs(effect) > critical(level) * error
    return " These rows do not settle its direction." * bool(unsure)


def _spread(effects: Effects, change: Change) -> float:
    return np.abs(effects.values(change.feature)).max() if change.level is None else 1


def _round_step(values: np.ndarray) -> float:
    """Return a power of ten near the column's standard deviation."""
    step = 10.0 ** np.floor(np.log10(2 * values.std() or 1))
    return max(step, 1.0) if np.all(values == values.round()) else step


def _ratio(ratio: Any) -> str:
    """Format a ratio so that its distance from 1 shows two significant digits."""
    digits = int(np.clip(1 - np.floor(np.log10(abs(ratio - 1) + 1e-9)), 2, 6))
    return f"{ratio:.{digits}f}" if 0.1 < ratio < 10 else f"{ratio:.3g}"
