"""Fits and bare planes, named and coloured for a picture."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.fitting.chunks import elementwise
from geolr_jax.fitting.encoding import Encoding
from geolr_jax.fitting.inputs import distinct_names
from geolr_jax.fitting.named import NamedFits
from geolr_jax.fitting.probabilities import log_probabilities, log_probability
from geolr_jax.fitting.products import with_products
from geolr_jax.fitting.results import Fit, Fits
from geolr_jax.geometry import Plane
from geolr_jax.losses import MarginLoss
from geolr_jax.plots import style
from geolr_jax.plots.canvas import require


class Model(NamedTuple):
    name: str
    plane: Plane
    loss: MarginLoss | None  # None for a bare plane.
    encoding: Encoding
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
        if self.loss is None or np.ndim(self.plane.w) > 1:
            return False
        inside, *outside = elementwise(MarginLoss.__call__, np.array([0.99, 1, 2]), self.loss)
        return inside > 0 and not any(outside)

    @property
    def color(self) -> str:
        return self.line["color"]

    def styled(self, **look: Any) -> "Model":
        return self._replace(line=self.line | look)

    def features(self, points: Any) -> Any:
        terms, centers = self.encoding.terms, self.encoding.centers
        return with_products(points, terms, centers) if terms else points

    def scores(self, points: Any) -> np.ndarray:
        return self.features(points) @ self.plane.w.T + self.plane.b

    def probabilities(self, points: Any) -> np.ndarray:
        if self.loss is None:
            raise ValueError(f"{self.name!r} is a bare plane, which gives no probabilities.")
        scores = self.scores(points)
        return np.exp(log_probabilities(self.loss, scores, max(2, np.size(self.plane.b))))

    def scores_at(self, probabilities: Any) -> np.ndarray:
        """Of two classes: the inverse of the loss's link."""
        assert self.loss is not None
        scores = np.sinh(np.linspace(-14, 14, 2**14 + 1))
        return np.interp(
            probabilities, np.exp(log_probability(self.loss, scores, np.ones(1))), scores
        )


def by_name(
    given: Any, kinds: Any = (Fit, Plane), wanted: str = "fits or planes"
) -> dict[str, Any]:
    """From one, a list, a batch, or a dict whose keys are the names."""
    if isinstance(given, NamedFits):
        given = dict(zip(given.names.tolist(), given, strict=True))
    if isinstance(given, Mapping):
        items = list(given.values())
    elif isinstance(given, Fits):
        items = list(given.reshape(-1))
    else:
        items = list(given) if isinstance(given, Sequence) and not _is_one(given) else [given]
    for item in items:
        require(item, kinds, wanted)
    if not items:
        raise ValueError("There is nothing to draw.")
    names = map(style.short, given) if isinstance(given, Mapping) else _names(items)
    return dict(zip(distinct_names(names), items, strict=True))


def _is_one(given: Any) -> bool:
    return isinstance(given, Plane | str)


def _names(items: list[Any]) -> list[str]:
    """Each loss, with the settings in which its fits differ."""
    losses = [style.short(getattr(item, "loss", "plane")) for item in items]
    settings = [
        {"l1=": item.l1, "l2=": item.l2} | {"": parameters(item.loss)}
        if isinstance(item, Fit)
        else {}
        for item in items
    ]
    first: dict[str, Any] = {}
    varying = {
        (loss, name)
        for loss, own in zip(losses, settings, strict=True)
        for name, value in own.items()
        if value != first.setdefault(loss, own).get(name)
    }
    return [
        ", ".join([loss, *(_shown(n, v) for n, v in own.items() if (loss, n) in varying)])
        for loss, own in zip(losses, settings, strict=True)
    ]


def _shown(name: str, value: Any) -> str:
    return value if isinstance(value, str) else f"{name}{value:.3g}"


def parameters(loss: MarginLoss) -> str:
    return " ".join(f"{float(param):.3g}" for param in loss.params if not np.ndim(param))


def lines_of(named: dict[str, Any]) -> list[dict[str, Any]]:
    items = named.values()
    return style.lines(style.color(it.loss) if isinstance(it, Fit) else style.PLANE for it in items)
