"""A model's predictions for a file's rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from geolr_jax.fitting.results import Fit
from geolr_jax.inference.evaluation import Evaluation
from geolr_jax.inference.metrics import Predictions
from geolr_jax.inputs.checks import as_nonnegative, listing, quoted, require_choice
from geolr_jax.inputs.options import UNSEEN
from geolr_jax.inputs.soft import Soft
from geolr_jax.probabilities import log_probabilities, predicted
from geolr_jax.tables.cells import is_number
from geolr_jax.tables.dialects import Dialect, Names, listed
from geolr_jax.tables.matching import Chunk, chunks
from geolr_jax.tables.spellings import ABSENT


def predict_file(
    fit: Fit,
    file: str | PathLike[str],
    *,
    id: Names = (),
    offset: str | None = None,
    unseen: str | None = None,
    **dialect: Any,
) -> dict[str, np.ndarray]:
    """The columns that `geolr predict` writes. A row that cannot be scored gets a `note`.

    A name or level is matched exactly, or else by a loose spelling that suits only one.

    Args:
        id: Columns to carry over, as text.
        offset: The column that is added to the score.
        unseen: In place of the fit's rule for new levels.
        dialect: As for `read`; and `zero_based`, where a LIBSVM file's indices leave that open.
    """
    fit, ids = prepared(fit, offset, unseen), listed(id)
    found = [columns(fit, chunk, offset) for chunk in chunks_for(fit, file, dialect, [offset], ids)]
    return {name: np.concatenate([part[name] for part in found]) for name in found[0]}


def prepared(fit: Fit, offset: str | None, unseen: str | None = None) -> Fit:
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected one Fit, such as geo.load gives, not {type(fit).__name__}.")
    if fit.recipe.has_offset and not offset:
        raise ValueError("The model was fitted with an offset. Name its column with --offset.")
    require_choice("unseen", unseen := unseen or fit.encoding.unseen, UNSEEN)
    return replace(fit, encoding=replace(fit.encoding, unseen=unseen))


def chunks_for(
    fit: Fit,
    file: str | PathLike[str],
    dialect: dict[str, Any],
    numbers: Sequence[str | None],
    texts: Sequence[str],
    shares: Sequence[str] = (),
) -> Iterator[Chunk]:
    """With those further columns, and the missing marks that the fit remembers."""
    how, named, chunk = Dialect(**dialect), list(filter(None, numbers)), None
    for chunk in chunks(file, fit.encoding, how, fit.na, named, texts, shares):
        yield chunk
    if chunk is None:
        raise ValueError("The file has a header, but no rows.")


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
    found = {name: _spread(values, usable) for name, values in found.items()}
    found["note"] = chunk.problems
    carried = {name: _as_text(values) for name, values in chunk.texts.items()}
    return {f"{n} (input)" if n in found else n: text for n, text in carried.items()} | found


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.array(["" if value is None else str(value) for value in values.tolist()], object)


def evaluation(
    fit: Fit,
    chunks: Iterable[Chunk],
    target: str,
    soft: bool,
    weights: str | None,
    offset: str | None,
) -> Evaluation:
    """A row without a label joins its chunk's problems. If `soft`, the target holds shares."""
    if soft and fit.classes.size > 2:
        raise ValueError(f"--soft needs two classes, but the model has {fit.classes.size}.")
    parts = []
    for chunk in chunks:
        usable = np.flatnonzero(chunk.problems == "")
        truth = chunk.numbers[target] if soft else _labels(fit, chunk, target)
        lacking = np.isnan(truth) if soft else truth == ABSENT
        weight = chunk.numbers.get(weights or "", np.ones(usable.size))
        kept = ~lacking & (as_nonnegative(np.append(weight, 0), "A weight", 1)[:-1] > 0)
        scores = _scores(fit, chunk, offset)
        chunk.problems[usable[lacking]] = f"missing {target}"
        parts.append((scores[kept], truth[kept], weight[kept]))
    scores, truth, weight = map(np.concatenate, zip(*parts, strict=True))
    if not truth.size:
        raise ValueError("No row has a label and all that the model needs. See geolr predict.")
    labels, targets = Soft(truth).among(np.arange(2)) if soft else (truth, None)
    rows = Predictions(fit.loss, scores[None], labels, weight, targets=targets)
    return Evaluation(fit.classes, rows, fit.cutoff)


def _labels(fit: Fit, chunk: Chunk, target: str) -> np.ndarray:
    """For each row that can be scored, its label's place among the classes, or ABSENT."""
    given, known = chunk.texts[target][chunk.problems == ""], fit.classes.tolist()
    labels = chunk.places(target, given, known)
    for label in given[(labels < 0) & (labels != ABSENT)][:1].tolist():
        hint = " For shares, pass --soft." * (len(known) == 2 and is_number(str(label)))
        raise ValueError(f"{quoted(label)} is not a label of the model: {listing(known)}.{hint}")
    return labels


def _scores(fit: Fit, chunk: Chunk, offset: str | None) -> np.ndarray:
    if np.all(chunk.problems != ""):
        return np.zeros((0, *np.shape(fit.intercept)))
    return fit.decision_function(chunk.X, offset=chunk.numbers.get(offset or ""))


def _spread(values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    every = np.full(usable.size, None if values.dtype == object else np.nan, values.dtype)
    every[usable] = values
    return every
