"""Fits and bare planes, named and coloured for a picture."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.named import NamedFits
from geolr_jax.fitting.results import Fit, Fits
from geolr_jax.geometry import Plane
from geolr_jax.inputs.checks import distinct_names, quoted
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.products import with_products
from geolr_jax.inputs.user_losses import parameters
from geolr_jax.losses import Loss
from geolr_jax.plots import style
from geolr_jax.plots.canvas import require
from geolr_jax.plots.margins import at_margins
from geolr_jax.probabilities import log_probabilities, score_at


class Model(NamedTuple):
    name: str
    plane: Plane  # The boundary: its scores are the fit's, less the cutoff.
    cutoff: float
    loss: Loss | None  # None for a bare plane.
    encoding: Encoding
    has_row_data: bool
    line: dict[str, Any]  # Its style.

    @property
    def is_straight(self) -> bool:
        return np.ndim(self.plane.w) == 1 and not self.encoding.terms

    @property
    def gives_probabilities(self) -> bool:
        return self.loss is not None and self.loss.probability is not None

    @property
    def has_margin(self) -> bool:
        """Whether its loss ends at margin 1, as that of a support vector machine does."""
        if self.loss is None or np.ndim(self.plane.w) > 1 or self.has_row_data:
            return False
        try:
            values, _ = at_margins(self.loss, np.array([0.99, 1, 2]), {})
        except ValueError:  # A loaded fit lacks the code of a user's loss, but has a plane to draw.
            return False
        return bool(np.all(values[:, 0] > 0) and not values[:, 1:].any())

    @property
    def color(self) -> str:
        return self.line["color"]

    def styled(self, **look: Any) -> Model:
        return self._replace(line=self.line | look)

    def features(self, points: Any) -> Any:
        terms, centers = self.encoding.terms, self.encoding.centers
        return with_products(points, terms, centers) if terms else points

    def scores(self, points: Any) -> np.ndarray:
        return self.features(points) @ self.plane.w.T + self.plane.b

    def probabilities(self, points: Any) -> np.ndarray:
        if self.loss is None:
            raise ValueError(f"{quoted(self.name)} is a bare plane, which gives no probabilities.")
        scores = self.scores(points) + self.cutoff
        return np.exp(log_probabilities(self.loss, scores, max(2, np.size(self.plane.b))))

    def scores_at(self, probabilities: Any) -> np.ndarray:
        """Return the scores that give these probabilities, for a model of two classes."""
        assert self.loss is not None
        return np.array([score_at(self.loss, each) for each in probabilities]) - self.cutoff


def by_name(
    given: Any, kinds: Any = (Fit, Plane), wanted: str = "fits or planes"
) -> dict[str, Any]:
    """Name each result, given one, a list, a batch, or a dict whose keys are the names."""
    if isinstance(given, NamedFits):
        given = dict(zip(given.names.tolist(), given, strict=True))
    if isinstance(given, Mapping):
        items = list(given.values())
    elif isinstance(given, Fits):
        items = list(given.reshape(-1))
    elif isinstance(given, Sequence) and not isinstance(given, Plane | str):
        items = list(given)
    else:
        items = [given]
    for item in items:
        require(item, kinds, wanted)
    if not items:
        raise ValueError("There is nothing to draw.")
    names = map(style.short, given) if isinstance(given, Mapping) else _names(items)
    return dict(zip(distinct_names(names), items, strict=True))


def _names(items: list[Any]) -> list[str]:
    """Each loss, with the settings in which its fits differ."""
    losses = [style.short(getattr(item, "loss", "plane")) for item in items]
    settings = list(map(_settings, items))
    variants: dict[tuple[str, int], set[str]] = {}
    for loss, own in zip(losses, settings, strict=True):
        for place, text in enumerate(own):
            variants.setdefault((loss, place), set()).add(text)
    return [
        ", ".join([loss, *(t for i, t in enumerate(own) if t and len(variants[loss, i]) > 1)])
        + (f", threshold {item.threshold:.3g}" if getattr(item, "cutoff", 0) else "")
        for item, loss, own in zip(items, losses, settings, strict=True)
    ]


def _settings(item: Any) -> list[str]:
    if not isinstance(item, Fit):
        return []
    flags = ["Firth" * item.recipe.firth, "with products" * bool(item.encoding.terms)]
    flags.append("with a penalty function" * (item.recipe.penalty is not None))
    return [f"l1={item.l1:.3g}", f"l2={item.l2:.3g}", parameters(item.loss), *flags]


def with_status(name: str, fit: Fit) -> str:
    return f"{name} ({fit.status.value})" if fit.status in ("stalled", "unbounded") else name


def lines_of(named: dict[str, Any]) -> list[dict[str, Any]]:
    items = named.values()
    return style.lines(style.color(it.loss) if hasattr(it, "loss") else style.PLANE for it in items)
