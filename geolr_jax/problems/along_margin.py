"""Any loss as a function of one margin, by which solvers judge its scale, tails and kinks."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from geolr_jax.losses import Loss, MarginLoss
from geolr_jax.problems.row_data import RowData, as_keywords

MOST_LABELS = 4


def along_margin(loss: Loss, classes: int, extremes: RowData | None = None) -> MarginLoss:
    """The mean loss of a few rows whose own class has that margin and whose rivals are level.

    The rows have different labels, and the `extremes` of the row data. So the mean falls for ever
    only if all of them do.
    """
    if isinstance(loss, MarginLoss) and extremes is None:
        return loss
    params, tree = jax.tree.flatten((without_traits(loss), extremes))
    return MarginLoss(_AlongMargin(tree, classes), params=tuple(params), kinks=loss.kinks)


def without_traits(loss: Loss) -> Any:
    """Only the formula, so that losses which differ in their traits share programs."""
    if isinstance(loss, MarginLoss):
        return MarginLoss(loss.fn, params=loss.params, softmax=True)
    return Loss(loss.fn, params=loss.params)


@dataclass(frozen=True)
class _AlongMargin:
    tree: Any
    classes: int

    def __call__(self, margin: Array, *params: Array) -> Array:
        (loss, extremes), classes = self.tree.unflatten(params), self.classes
        row = as_keywords(extremes, jnp.result_type(margin))
        count = max([1, *(x.shape[-1] for x in row.values())])
        labels = np.linspace(0, classes - 1, min(classes, MOST_LABELS)).astype(int).repeat(count)
        signs = np.where(labels == np.arange(classes)[:, None], 1, -1)
        scores = signs[1] * margin if classes == 2 else signs * (margin + math.log(classes - 1)) / 2
        row = {name: x[..., np.arange(labels.size) % count] for name, x in row.items()}
        return loss.of_rows(scores, jnp.asarray(labels), None, row).mean()
