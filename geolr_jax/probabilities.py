"""From scores to classes and their probabilities. With several classes, those are the last axis."""

__lazy_modules__ = ["scipy.optimize", "scipy.special"]

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr

from geolr_jax.losses import Link, MarginLoss
from geolr_jax.problems.rowwise import elementwise


def _log_sigmoid(scores: np.ndarray) -> np.ndarray:
    return np.minimum(scores, 0) - np.log1p(np.exp(-np.abs(scores)))


def _log_normal_cdf(scores: np.ndarray) -> np.ndarray:
    return log_ndtr(scores)


ON_HOST = {"logit": _log_sigmoid, "probit": _log_normal_cdf}


def predicted(scores: np.ndarray, classes: int, cutoff: float | np.ndarray = 0) -> np.ndarray:
    return scores.argmax(axis=-1) if classes > 2 else (scores > cutoff).astype(int)


def is_logistic(loss: MarginLoss) -> bool:
    """Whether its score is the log-odds."""
    if loss.probability is None:
        return False
    scores = np.linspace(-3, 3, 7)
    return np.allclose(np.diff(log_probabilities(loss, scores, 2))[:, 0], scores)


def threshold_at(loss: MarginLoss, cutoff: float) -> float:
    """The probability at that score, or for a loss that gives none the score itself."""
    if loss.probability is None:
        return cutoff
    return float(f"{np.exp(log_probabilities(loss, np.array([cutoff]), 2)[0, 1]):.14g}")


def score_at(loss: MarginLoss, probability: float) -> float:
    """Of two classes: the inverse of the link."""

    def excess(spread: float) -> float:
        return np.exp(log_probability(loss, np.sinh([spread]), np.ones(1)))[0] - probability

    if not excess(-20) < 0 < excess(20):
        raise ValueError(f"The loss {str(loss)!r} gives no probability of {probability:g}.")
    return float(np.sinh(brentq(excess, -20, 20, xtol=1e-16)))


def log_probabilities(loss: MarginLoss, scores: np.ndarray, classes: int) -> np.ndarray:
    """Of every class, on a last axis."""
    if loss.probability is None:
        raise ValueError(
            f"The loss {str(loss)!r} gives no probabilities. "
            "Use decision_function, or get some from held-out rows with geo.calibrate."
        )
    if classes == 2:
        return log_probability(loss, scores[..., None], np.array([-1, 1]))
    return _normalized(scores if loss.softmax else log_probability(loss, scores, np.ones(1)))


def log_probability(loss: MarginLoss, scores: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Of the class with that sign."""
    if isinstance(link := loss.log_probability, Link):  # So that predicting compiles nothing.
        return ON_HOST[link.name](link.stretch * signs * scores)
    if loss.log_probability is not None:
        return elementwise(loss.log_probability, signs * scores)
    assert loss.probability is not None
    positive = elementwise(loss.probability, scores)
    with np.errstate(divide="ignore"):
        return np.where(signs > 0, np.log(positive), np.log1p(-positive))


def _normalized(logs: np.ndarray) -> np.ndarray:
    """Log-softmax, with all the digits of a probability near 1."""
    logs = logs - logs.max(axis=-1, keepdims=True)
    others = np.exp(logs)
    np.put_along_axis(others, logs.argmax(axis=-1)[..., None], 0, axis=-1)
    return logs - np.log1p(others.sum(axis=-1, keepdims=True))


def is_likelihood(loss: MarginLoss) -> bool:
    """Whether it is minus the log of the probability that it gives a row's own class."""
    if loss.probability is None or loss.unit_normal or not loss.smooth:
        return False
    margins = np.linspace(-3, 3, 7)
    values = elementwise(MarginLoss.__call__, margins, loss)
    return np.allclose(values, -log_probability(loss, margins, np.ones(1)), 1e-9) and np.allclose(
        values, -log_probability(loss, -margins, -np.ones(1)), 1e-9
    )
