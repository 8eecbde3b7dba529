"""The two likelihoods, and the probabilities that they give to a score."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from geolr_jax import special


def logit_loss(m: Array) -> Array:
    return special.softplus(-m)


# By the id of a margin loss, its formula in the surprise, if it has one. With soft targets, that
# spares a logarithm and an exponential for each class.
OF_SURPRISE: dict[int, Callable[..., Array]] = {id(logit_loss): lambda surprise: surprise}


def of_surprise(formula: Callable[..., Array]) -> Callable[..., Array]:
    """A margin loss from a formula in −log p, where p is the class's softmax probability."""

    @wraps(formula)
    def of_margin(m: Array, *params: Any, **row: Any) -> Array:
        return formula(logit_loss(m), *params, **row)

    OF_SURPRISE[id(of_margin)] = formula
    return of_margin


def probit_loss(m: Array) -> Array:
    return -special.log_normal_cdf(m)


@dataclass(frozen=True)
class Link:
    """log P(positive) from the score: minus a likelihood's loss of `stretch` × the score."""

    name: str
    stretch: float = 1.0

    def __call__(self, score: Array) -> Array:
        return -{"logit": logit_loss, "probit": probit_loss}[self.name](self.stretch * score)

    @property
    def traits(self) -> dict[str, Any]:
        return {"probability": Probability(self), "log_probability": self}


@dataclass(frozen=True)
class Probability:
    link: Link

    def __call__(self, score: Array) -> Array:
        return jnp.exp(self.link(score))


def _softmax(scores: Array) -> Array:
    return jax.nn.softmax(scores)


# The same link for a loss of all scores.
SOFTMAX: dict[str, Any] = {"probability": _softmax, "log_probability": Link("logit")}
