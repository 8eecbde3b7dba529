"""A model's predictions for a file's rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from geolr_jax.fitting.inputs import as_nonnegative
from geolr_jax.fitting.probabilities import log_probabilities, predicted
from geolr_jax.fitting.results import Fit
from geolr_jax.inference.evaluation import Evaluation
from geolr_jax.inference.metrics import Predictions
from geolr_jax.tables import kinds
from geolr_jax.tables.dialects import Dialect
from geolr_jax.tables.matching import Chunk
from geolr_jax.tables.table import matching


def columns(fit: Fit, chunk: Chunk, offset: str | None) -> dict[str, np.ndarray]:
    """With several classes, the probability and the distance are the predicted one's."""
    usable, count = chunk.problems == "", fit.classes.size
    scores = _scores(fit, chunk, offset)
    called, rows = predicted(scores, count, fit.cutoff), np.arange(len(scores))
    chances = np.full((len(scores), count), np.nan)
    if fit.loss.probability is not None:
        chances = np.exp(log_probabilities(fit.loss, scores, count))
    distances = scores / fit._length
    found: dict[str, Any] = {
        "prediction": fit.classes.astype(object)[called],
        "probability": chances[rows, 1 if count == 2 else called],
        "distance": distances if count == 2 else distances[rows, called],
    }
    if count > 2 and fit.loss.probability is not None:
        found |= {f"probability[{label}]": chances[:, k] for k, label in enumerate(fit.classes)}
    return {name: _spread(values, usable) for name, values in found.items()} | {
        "note": chunk.problems
    }


def evaluation(
    fit: Fit, chunks: Iterable[Chunk], target: str, weights: str | None, offset: str | None, na: Any
) -> Evaluation:
    """A row without a label joins its chunk's problems."""
    parts, known = [], fit.classes.tolist()
    for chunk in chunks:
        usable = np.flatnonzero(chunk.problems == "")
        codes = (speller := kinds.Speller()).codes(chunk.texts[target][usable].astype(str))
        column = kinds.coded(target, speller.spellings, codes, Dialect(na=na).missing)
        labels = np.array([matching(x, known, "a label of the model") for x in column.order], int)
        weight = chunk.numbers.get(weights or "", np.ones(usable.size))
        kept = ~column.missing & (as_nonnegative(np.append(weight, 0), "A weight", 1)[:-1] > 0)
        scores = _scores(fit, chunk, offset)
        chunk.problems[usable[column.missing]] = f"missing {target}"
        parts.append((scores[kept], labels[column.values[kept]], weight[kept]))
    scores, labels, weight = map(np.concatenate, zip(*parts, strict=True))
    if not labels.size:
        raise ValueError("No row has a label and all that the model needs. See geolr predict.")
    return Evaluation(fit.classes, Predictions(fit.loss, scores[None], labels, weight), fit.cutoff)


def _scores(fit: Fit, chunk: Chunk, offset: str | None) -> np.ndarray:
    if np.all(chunk.problems != ""):
        return np.zeros((0, *np.shape(fit.intercept)))
    return fit.decision_function(chunk.X, offset=chunk.numbers.get(offset or ""))


def _spread(values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    every = np.full(usable.size, None if values.dtype == object else np.nan, values.dtype)
    every[usable] = values
    return every
