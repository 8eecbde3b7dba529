"""From scores to classes and their probabilities. With several classes, those are the last axis."""

import numpy as np

from geolr_jax.fitting.chunks import elementwise
from geolr_jax.losses import MarginLoss


def predicted(scores: np.ndarray, classes: int) -> np.ndarray:
    return scores.argmax(axis=-1) if classes > 2 else (scores > 0).astype(int)


def log_probabilities(loss: MarginLoss, scores: np.ndarray, classes: int) -> np.ndarray:
    """Of every class, on a last axis."""
    if loss.probability is None:
        raise ValueError(
            f"The loss {str(loss)!r} gives no probabilities. "
            "Use decision_function or signed_distance."
        )
    if classes == 2:
        return log_probability(loss, scores[..., None], np.array([-1, 1]))
    return _normalized(scores if loss.softmax else log_probability(loss, scores, np.ones(1)))


def log_probability(loss: MarginLoss, scores: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Of the class with that sign."""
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
