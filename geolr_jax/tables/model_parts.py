"""The parts of a model file that both its rules and its loading need: arrays, encoding, links."""

from dataclasses import replace
from typing import Any

import numpy as np

from geolr_jax.inputs.encoding import Encoding
from geolr_jax.losses import TRAITS, Link, Loss, MarginLoss
from geolr_jax.probabilities import log_probabilities

LINKS = [Link("logit"), Link("logit", 2.0), Link("probit")]


def floats(saved: Any) -> np.ndarray:
    """From numbers, null for NaN, and text for infinity."""
    cells = np.array(saved, object)
    if not all(type(x) in (float, int) or x in (None, "inf", "-inf") for x in cells.ravel()):
        raise ValueError("Expected an array of numbers.")
    return cells.astype(float)


def as_encoding(saved: dict[str, Any]) -> Encoding:
    def by_position(name: str, kind: Any) -> dict[int, Any]:
        return {int(at): kind(value) for at, value in saved[name].items()}

    return Encoding(
        columns=saved["columns"] and tuple(saved["columns"]),
        width=saved["width"],
        levels=by_position("levels", tuple),
        complete=saved["complete"],
        terms=tuple(map(tuple, saved["terms"])),
        centers=by_position("centers", float),
        unseen=saved["unseen"],
        fills=by_position("fills", lambda fill: fill),
        unused=tuple(saved.get("unused", ())),
    )


def traits_of(loss: Loss) -> dict[str, Any]:
    """As they are saved. The link is the known one that gives the same probabilities, if any."""
    link: Any = None
    if not isinstance(loss, MarginLoss):
        link = loss.log_probability and vars(loss.log_probability)
    elif loss.probability is not None:
        scores = np.linspace(-8, 8, 17)
        own = log_probabilities(loss, scores, 2)
        known = (
            (each, log_probabilities(replace(loss, **each.traits), scores, 2)) for each in LINKS
        )
        link = next((vars(each) for each, logs in known if np.allclose(own, logs, 1e-9, 0)), None)
    return {"link": link} | {trait: bool(getattr(loss, trait)) for trait in TRAITS}


def changed_traits(saved: dict[str, Any], built_in: Loss) -> list[str]:
    """A user may give a built-in other traits. The file lists them, to tell that from damage."""
    return [name for name, usual in traits_of(built_in).items() if saved[name] != usual]
