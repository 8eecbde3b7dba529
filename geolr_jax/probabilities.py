"""From scores to classes and their probabilities. With several classes, those are the last axis."""

__lazy_modules__ = ["scipy.optimize", "scipy.special"]

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr

from geolr_jax.losses import Link, Loss, MarginLoss
from geolr_jax.operators.precision import on_float64_device
from geolr_jax.problems.derivatives import losses_and_slopes
from geolr_jax.problems.rows import Rows
from geolr_jax.problems.rowwise import by_lines, elementwise
from geolr_jax.programs import keyed_loss
from geolr_jax.trees import as_batch


def _log_sigmoid(scores: np.ndarray) -> np.ndarray:
    return np.minimum(scores, 0) - np.log1p(np.exp(-np.abs(scores)))


def _log_normal_cdf(scores: np.ndarray) -> np.ndarray:
    return log_ndtr(scores)


ON_HOST = {"logit": _log_sigmoid, "probit": _log_normal_cdf}


def predicted(scores: np.ndarray, classes: int, cutoff: float | np.ndarray = 0) -> np.ndarray:
    return scores.argmax(axis=-1) if classes > 2 else (scores > cutoff).astype(int)


def has_link(loss: Loss) -> bool:
    """Whether any probabilities come from each class's score alone, before they are normalised."""
    return isinstance(loss, MarginLoss) or loss.log_probability is not None


def is_logistic(loss: Loss) -> bool:
    """Whether its score is the log-odds."""
    if loss.probability is None:
        return False
    if not isinstance(loss, MarginLoss):
        return loss.log_probability is not None
    scores = np.linspace(-3, 3, 7)
    return np.allclose(np.diff(log_probabilities(loss, scores, 2))[:, 0], scores)


def threshold_at(loss: Loss, cutoff: float) -> float:
    """The probability at that score, or for a loss that gives none the score itself."""
    if loss.probability is None:
        return cutoff
    return float(f"{np.exp(log_probabilities(loss, np.array([cutoff]), 2)[0, 1]):.14g}")


def score_at(loss: Loss, probability: float) -> float:
    """Of two classes: the inverse of the link."""

    def excess(spread: float) -> float:
        return np.exp(log_probability(loss, np.sinh([spread]), np.ones(1)))[0] - probability

    if not excess(-20) < 0 < excess(20):
        raise ValueError(f"The loss {str(loss)!r} gives no probability of {probability:g}.")
    return float(np.sinh(brentq(excess, -20, 20, xtol=1e-16)))


def log_probabilities(loss: Loss, scores: np.ndarray, classes: int) -> np.ndarray:
    """Of every class, on a last axis."""
    if loss.probability is None:
        raise ValueError(
            f"The loss {str(loss)!r} gives no probabilities. "
            "Use decision_function, or get some from held-out rows with geo.calibrate. If the "
            "fit was loaded and had a probability of your own, pass that loss to geo.load."
        )
    if classes == 2:
        return log_probability(loss, scores[..., None], np.array([-1, 1]))
    if not has_link(loss):
        return _of_all_scores(loss, scores)
    return _normalized(scores if loss.softmax else log_probability(loss, scores, np.ones(1)))


def log_probability(loss: Loss, scores: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Of the class with that sign."""
    if isinstance(link := loss.log_probability, Link):  # So that predicting compiles nothing.
        return ON_HOST[link.name](link.stretch * signs * scores)
    if loss.log_probability is not None:
        return elementwise(loss.log_probability, signs * scores)
    if not isinstance(loss, MarginLoss):
        logs = _of_all_scores(loss, np.stack([-scores, scores], axis=-1) / 2)
        return np.where(signs > 0, logs[..., 1], logs[..., 0])
    assert loss.probability is not None
    positive = elementwise(loss.probability, scores)
    with np.errstate(divide="ignore"):
        return np.where(signs > 0, np.log(positive), np.log1p(-positive))


def _of_all_scores(loss: Loss, scores: np.ndarray) -> np.ndarray:
    assert loss.probability is not None
    with np.errstate(divide="ignore"):
        return _normalized(np.log(by_lines(loss.probability, scores)))


def with_link[L: Loss](loss: L, classes: int) -> L:
    """A loss of all scores. If it gives softmax's probabilities, they stay exact in the tails."""
    if has_link(loss) or loss.probability is None:
        return loss
    scores = _some_scores(classes)
    unfit = ValueError(f"probability must map {classes} scores to as many probabilities.")
    try:
        found = by_lines(loss.probability, scores)
    except TypeError as error:
        raise unfit from error
    if found.shape != scores.shape or not np.all((found >= 0) & (found <= 1)):
        raise unfit
    is_softmax = np.allclose(found, np.exp(_normalized(scores)), rtol=1e-10, atol=0)
    return replace(loss, log_probability=Link("logit")) if is_softmax else loss


def _some_scores(classes: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(16, classes)) * np.geomspace(0.1, 5, 16)[:, None]


def _normalized(logs: np.ndarray) -> np.ndarray:
    """Log-softmax, with all the digits of a probability near 1."""
    logs = logs - logs.max(axis=-1, keepdims=True)
    others = np.exp(logs)
    np.put_along_axis(others, logs.argmax(axis=-1)[..., None], 0, axis=-1)
    return logs - np.log1p(others.sum(axis=-1, keepdims=True))


def is_likelihood(loss: Loss, classes: int = 2) -> bool:
    """Whether it is minus the log of the probability that it gives a row's own class."""
    if loss.probability is None or loss.unit_normal or not loss.smooth:
        return False
    if not isinstance(loss, MarginLoss):
        return loss.log_probability is not None and _is_cross_entropy(loss, classes)
    margins = np.linspace(-3, 3, 7)
    values = elementwise(MarginLoss.__call__, margins, loss)
    return np.allclose(values, -log_probability(loss, margins, np.ones(1)), 1e-9) and np.allclose(
        values, -log_probability(loss, -margins, -np.ones(1)), 1e-9
    )


def _is_cross_entropy(loss: Loss, classes: int) -> bool:
    scores = _some_scores(classes)
    scores, labels = scores[:, 0] if classes == 2 else scores, np.arange(len(scores)) % classes
    with on_float64_device():
        given = (
            keyed_loss(loss, classes=classes),
            Rows(None, labels, np.ones(labels.size)),
            scores.T,
        )
        values = losses_and_slopes(*as_batch(given))[0][0]
    logs = log_probabilities(loss, scores, classes)[np.arange(labels.size), labels]
    return np.allclose(values, -logs, 1e-9)
