"""Rows and the models to draw among them."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb

from geolr_jax.fitting.results import Fit
from geolr_jax.geometry import Plane
from geolr_jax.inference.metrics import is_right
from geolr_jax.inputs.checks import listing, quoted
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.options import Options
from geolr_jax.operators.containers import densely
from geolr_jax.plots import style
from geolr_jax.plots.models import Model, by_name, lines_of
from geolr_jax.probabilities import predicted

# A row is far beyond this many upper quartiles of the deviations. Drawing it would squeeze the
# rest.
FAR = 8
UNASKED = sentinel("UNASKED")  # This is the offset of a picture that takes none.


@dataclass(frozen=True)
class Scene:
    points: Any  # (rows, inputs): the features before any products.
    titles: list[str]
    scale: np.ndarray  # For each feature, this is the length that counts as 1.
    labels: np.ndarray  # With soft labels, this is the likeliest class.
    targets: np.ndarray | None  # Soft labels, of the shape (classes, rows).
    classes: list[str]
    weight: np.ndarray
    models: list[Model]
    predictions: list[np.ndarray]  # For each named model, and each row.
    offset: Any  # Shaped like scores, or 0.
    note: str

    @classmethod
    def of(
        cls, fits: Any, X: Any, y: Any, sample_weight: Any = None, offset: Any = UNASKED
    ) -> Scene:
        """Encode the rows as the first fit does, and leave out those of weight 0."""
        named = by_name(fits)
        for each in named.values():
            if isinstance(each, Fit):
                each.recipe.require_offset(offset)
        offset = None if offset is UNASKED else offset
        first = next((each for each in named.values() if isinstance(each, Fit)), None)
        if first is None:
            data = Dataset.of(X, y, Options(sample_weight=sample_weight, offset=offset))
        else:
            data = Dataset.like(first, X, y, offset, sample_weight)
        data.features.require_usable(np.finfo(float).max)
        data, inputs = data.with_weight(0), data.encoding.inputs
        points = data.features.values[:, :inputs] if data.encoding.terms else data.features.values
        if inputs <= 2:
            points = densely(points).astype(float)

        models = [
            Model(name, *_parts(name, each, data), line)
            for (name, each), line in zip(named.items(), lines_of(named), strict=True)
        ]
        shift = 0 if data.offset is None else data.offset.T
        predictions = [predicted(m.scores(points) + shift, data.classes.size) for m in models]
        note = "Boundaries are those at offset 0." * (offset is not None)
        if offset is None and first is not None and first.recipe.has_offset:
            note = "The fit had an offset, which is taken as 0 here."
        scale = np.ones(inputs) if first is None else first.scale
        classes = [style.short(label) for label in data.classes.tolist()]
        titles = titles_of(data.encoding)[:inputs]
        rows = points, titles, scale, data.labels, data.targets, classes, data.weight[0]
        return cls(*rows, models, predictions, shift, note)

    def with_resamples(self, planes: list[Plane]) -> Scene:
        """Further planes on the first model's features, which get no name and no errors."""
        more = [self.models[0]._replace(plane=plane) for plane in planes]
        return replace(self, models=self.models + more)

    def at(self, points: np.ndarray) -> Scene:
        return replace(self, points=points)

    @property
    def named(self) -> list[Model]:
        return self.models[: len(self.predictions)]

    @property
    def resamples(self) -> list[Model]:
        return self.models[len(self.predictions) :]

    @cached_property
    def wrong(self) -> list[np.ndarray]:
        """For each named model, the share of each row that is not of the predicted class."""
        return [1.0 - is_right(each, self.labels, self.targets) for each in self.predictions]

    def shares(self, label: int) -> np.ndarray:
        """Each row's share of a class."""
        return 1.0 * (self.labels == label) if self.targets is None else self.targets[label]

    def shares_of(self, rows: np.ndarray) -> np.ndarray:
        """These rows' shares, with a column for each class."""
        return np.column_stack([self.shares(label)[rows] for label in range(len(self.classes))])

    def colors(self, rows: np.ndarray) -> np.ndarray:
        """For these rows, the classes' colours as RGB, mixed by their shares."""
        colors = [to_rgb(style.series(label)) for label in range(len(self.classes))]
        return (self.shares_of(rows) @ colors).clip(0, 1)

    def count(self, shares: np.ndarray) -> str:
        """The number of rows, or of trials, that these shares of each row add up to."""
        return style.count(self.weight @ shares)

    @property
    def total(self) -> str:
        return (
            f"{style.count(self.weight.sum())} {'rows' if np.all(self.weight == 1) else 'trials'}"
        )

    @property
    def units(self) -> str:
        return "" if np.all(self.scale == 1) else ", in standard deviations"

    def is_far(self, values: np.ndarray) -> np.ndarray:
        """For each row: whether its value lies far from those of its class."""
        some = sample(self.labels, 20_000)
        deviations = np.abs(values[some] - np.median(values[some]))
        if not deviations.any():
            return np.zeros(values.size, bool)
        labels, middles = self.labels[some], np.zeros(len(self.classes))
        for label in np.unique(labels):
            middles[label] = np.quantile(values[some][labels == label], 0.5, method="lower")
        usual = np.quantile(deviations[deviations > 0], 0.75, method="lower")
        return np.abs(values - middles[self.labels]) > FAR * usual

    def extent(self, values: np.ndarray) -> np.ndarray:
        """For each column, its least and greatest value among the rows that are far in none."""
        far = np.any([self.is_far(column) for column in values.T], axis=0)
        near = values if far.all() else values[~far]
        ends = np.column_stack([near.min(axis=0), near.max(axis=0)])
        return ends + np.outer(ends[:, 0] == ends[:, 1], [-1, 1]) * np.maximum(1, 1e-6 * abs(ends))


def titles_of(encoding: Encoding) -> list[str]:
    return [style.short(name) for name in encoding.names or encoding.column_names]


def sample(labels: np.ndarray, most: int) -> np.ndarray:
    """Draw about `most` rows with a fixed seed, oversampling rare classes."""
    if labels.size <= most:
        return np.arange(labels.size)
    counts = np.bincount(labels)
    chance = np.maximum(most / labels.size, most / 5 / counts.size / counts.clip(1))
    return np.flatnonzero(np.random.default_rng(0).random(labels.size) < chance[labels])


def spaced(rows: np.ndarray, most: int) -> np.ndarray:
    """Return at most `most` rows, evenly spaced from the first."""
    return rows[:: max(1, ceil(rows.size / most))]


def padded(extent: np.ndarray, share: float) -> np.ndarray:
    return extent + share * np.ptp(extent, axis=-1, keepdims=True) * np.array([-1, 1])


def _parts(
    name: str, given: Fit | Plane, data: Dataset
) -> tuple[Plane, float, Any, Encoding, bool]:
    encoding, inputs = data.encoding, data.encoding.inputs
    if isinstance(given, Fit):
        if given.classes.tolist() != data.classes.tolist():
            raise ValueError(
                f"The fits must have the same classes in the same order, but {quoted(name)} has "
                f"{listing(given.classes.tolist())}, not {listing(data.classes.tolist())}."
            )
        theirs, ours = (titles_of(each)[: each.inputs] for each in (given.encoding, encoding))
        both_named = given.encoding.columns and encoding.columns
        if len(theirs) != inputs or (both_named and theirs != ours):
            raise ValueError(
                f"The fits must have the same columns in the same order, but {quoted(name)} has "
                f"{listing(theirs)}, not {listing(ours)}."
            )
        cutoff, loss, encoding = float(np.clip(given.cutoff, -1e9, 1e9)), given.loss, given.encoding
        plane = Plane(given.coef, given.intercept - cutoff)
    else:
        w, cutoff, loss = np.asarray(given.w, float), 0.0, None
        if w.shape[-1:] == (inputs,) and w.shape[:-1] == data.coef_shape[:-1]:
            encoding = replace(encoding, terms=())
        elif w.shape != data.coef_shape:
            raise ValueError(
                f"{quoted(name)} must have a w of shape {data.coef_shape}, not {w.shape}."
            )
        plane = Plane(w, np.broadcast_to(np.asarray(given.b, float), w.shape[:-1]))
    if not np.isfinite(plane.w).all() or np.isnan(plane.b).any():
        raise ValueError(f"{quoted(name)} has no finite plane to draw.")
    return plane, cutoff, loss, encoding, isinstance(given, Fit) and bool(given.recipe.row_data)
