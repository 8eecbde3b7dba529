"""The checked rows of a batch, as one or more samples that share arrays where they can."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from geolr_jax.hosts import Hosts
from geolr_jax.inputs import processes
from geolr_jax.inputs.checks import as_nonnegative, as_offset, require_rows
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.indexes import index_of, require_aligned
from geolr_jax.inputs.labels import among, as_labels, class_factors
from geolr_jax.inputs.options import Options
from geolr_jax.inputs.sources import Source
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.out_of_core import Divided, OutOfCore, hosts_of, own_rows

MOST_COEFFICIENTS = 2**24


@dataclass(frozen=True)
class Dataset:
    """S samples, each a weighting of rows.

    X, the labels and the offset have a leading axis S only if they differ among the samples.
    """

    features: Features
    encoding: Encoding
    labels: np.ndarray  # Indices into the classes.
    classes: np.ndarray
    offset: np.ndarray | None  # Shaped like scores: (n,) or (classes, n).
    weight: np.ndarray  # (S, n). A fold or a resample is just one row of weights.
    ruler: np.ndarray  # (S,): the sample whose standard deviations `standardize` uses.
    index: Any = None  # The pandas index of the user's X, if it has one.
    source: Source | None = None  # Kept if a subset of the rows could be encoded differently.

    @classmethod
    def of(
        cls, X: Any, y: Any, options: Options, stacked: bool = False, anywhere: bool = False
    ) -> "Dataset":
        """Check the user's rows, and learn their encoding and classes.

        X is brought into memory, unless `anywhere` says that the caller can use it out of core.
        """
        source = Source(X, options, stacked)
        own, given = source.own.stop - source.own.start, (y, options.sample_weight, options.offset)
        rows = _RowArguments(source.hosts, X, source.shape, own, *given)
        y, n = rows.y, rows.count
        if not stacked and np.ndim(y) == 2 and np.shape(y)[1] == n > 1:
            raise ValueError(
                "y must hold one label per row. For many targets, call fit_many or path."
            )
        if not stacked or np.ndim(y) != 2:
            require_rows("y", np.shape(y)[:1], n)
        elif np.shape(y)[0] == n != np.shape(y)[1]:
            raise ValueError(
                f"y has the shape {np.shape(y)}, but a batch needs a row of {n} labels for each "
                "target. Pass y.T, or a table with a column for each."
            )
        labels, classes = as_labels(y, options.positive, stacked)
        require_rows("y", labels.shape[-1:], n)
        weight, used = rows.weight(stacked), np.ones(n, bool)
        if options.sample_weight is not None:
            _require_classes(labels, weight, "sample_weight")
            used = np.atleast_2d(weight).any(axis=0)
        encoding, features = source.encoded(used)
        features = features if anywhere else features.in_memory()
        if source.hosts.many:
            processes.require_own_rows(features.values, labels)
        offset = rows.gathered("offset", options.offset, -1 - (classes.size > 2))
        offset = as_offset(offset, n, classes.size, stacked)
        count = batch_size(
            X=source.shape[:-2],
            y=labels.shape[:-1],
            sample_weight=weight.shape[:-1],
            offset=() if offset is None else offset.shape[: -1 - (classes.size > 2)],
        )
        weight = np.broadcast_to(weight, (count, n))
        parts = labels, classes, offset, weight, np.arange(count), rows.index
        data = cls(features, encoding, *parts, source if encoding.is_learnt else None)
        if (size := np.prod(data.coef_shape)) > MOST_COEFFICIENTS:
            raise ValueError(
                f"A fit would have {size:,} weights; the limit is {MOST_COEFFICIENTS:,}."
            )
        return data._per_sample(partial(_repeated, count))

    @classmethod
    def like(
        cls,
        known: Any,
        X: Any,
        y: Any,
        offset: Any = None,
        sample_weight: Any = None,
        anywhere: bool = False,
        mesh: Any = None,
    ) -> "Dataset":
        """Check new rows as one sample, with the encoding and classes of a fit or a dataset."""
        with (hosts := Hosts.of(mesh)).together():
            features, classes = known.encoding.features(X), known.classes
        own = features.values.shape[0]
        if hosts.many:
            features = features._replace(values=Divided(features.values, hosts))
        rows = _RowArguments(hosts, X, features.values.shape, own, y, sample_weight, offset)
        features = features if anywhere else features.in_memory()
        y, n = rows.y, rows.count
        if np.shape(y) != (n,):
            raise ValueError(f"y must have one label per row, {n}, not the shape {np.shape(y)}.")
        weight = np.ascontiguousarray(rows.weight(stacked=False))
        offset = offset if np.isscalar(offset) else rows.gathered("offset", offset, 0)
        offset = as_offset(offset, n, classes.size, stacked=False)
        parts = among(y, classes), classes, offset, weight[None], np.arange(1), rows.index
        return cls(features, known.encoding, *parts)

    @property
    def signs(self) -> np.ndarray:
        """The labels as −1 and +1. It applies only to two classes."""
        return 2 * self.labels - 1

    @property
    def planes(self) -> int:
        return self.classes.size if self.classes.size > 2 else 1

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return (self.planes,) * (self.planes > 1) + self.features.values.shape[-1:]

    @property
    def varying(self) -> tuple[bool, bool, bool]:
        """Whether X, the labels and the offset differ among the samples."""
        offsets = self.offset is not None and self.offset.ndim > len(self.coef_shape)
        return self.features.values.ndim == 3, self.labels.ndim == 2, offsets

    def of_all_rows(self, name: str, values: Any) -> Any:
        """Gather per-row values, such as groups, from every process's own rows."""
        with hosts_of(X := self.features.values).together():
            require_aligned(self.index, **{name: values})
        return processes.of_all_rows(hosts_of(X), own_rows(X).shape[-2], name, values)

    def encoding_within(self, mask: np.ndarray) -> Encoding:
        """The encoding that the masked rows would get alone. There must be only one sample."""
        used = (mask > 0) & (self.weight[0] > 0)
        return self.source.relearnt(self.encoding, used) if self.source else self.encoding

    def encoded_by(self, encoding: Encoding) -> "Dataset":
        """The same rows, encoded again with a result of `encoding_within`."""
        if self.source is None or encoding == self.encoding:
            return self
        features = self.source.features(encoding)
        features = features if isinstance(self.features.values, OutOfCore) else features.in_memory()
        return replace(self, features=features, encoding=encoding)

    def reweighted(self, weight: np.ndarray) -> "Dataset":
        return replace(self, weight=weight, ruler=np.arange(len(weight)))

    def within(self, masks: np.ndarray) -> "Dataset":
        """A dataset with one sample for each mask over the rows. This one must have only one."""
        weight = self.weight[0]
        return self.reweighted(masks if np.all(weight == 1) else masks * weight.astype(float))

    def with_X(self, X: Any) -> "Dataset":
        return replace(self, features=self.features._replace(values=X))

    def of_samples(self, samples: Any) -> "Dataset":
        """A dataset of the chosen samples. An integer index drops the leading axis of X and y."""
        if len(self.weight) > 1 and len(compact(self.weight)) == 1:
            count = np.arange(len(self.weight))[samples].size
            weight = np.broadcast_to(self.weight[0], (count, self.weight.shape[1]))
        else:
            weight = np.atleast_2d(self.weight[samples])
        return self._per_sample(lambda part: part[samples]).reweighted(weight)

    def of_rows(self, rows: Any) -> "Dataset":
        return replace(
            self.with_X(self.features.values[..., rows, :]),
            labels=self.labels[..., rows],
            offset=None if self.offset is None else self.offset[..., rows],
            weight=self.weight[:, rows],
        )

    def require_usable(self) -> None:
        """Check the X of a single sample. A row of weight 0 may hold any finite value."""
        self.features.require_usable(np.finfo(float).max)
        X, used = self.features.values, self.weight[0] > 0
        if not used.all():
            X = self.features.in_memory().values * used[:, None]
        self.with_X(X.tocsr() if is_sparse(X) else X).features.require_usable()

    def with_weight(self, sample: int) -> "Dataset":
        """One sample, without its rows of weight 0."""
        data, used = self.of_samples(sample), self.weight[sample] > 0
        return data if used.all() else data.of_rows(used)

    def class_factors(self, class_weight: Any) -> np.ndarray:
        """The factor that `class_weight` gives each class, of the shape (S, classes)."""
        pairs = zip(
            np.broadcast_to(self.labels, self.weight.shape), np.asarray(self.weight), strict=True
        )
        totals = [np.bincount(*pair, self.classes.size) for pair in pairs]
        return class_factors(class_weight, self.classes, np.array(totals))

    def class_weighted(self, class_weight: Any) -> "Dataset":
        if class_weight is None:
            return self
        labels = np.broadcast_to(self.labels, self.weight.shape)
        weight = np.take_along_axis(self.class_factors(class_weight), labels, axis=1)
        weight *= np.asarray(self.weight)
        _require_classes(labels, weight, "class_weight")
        return replace(self, weight=weight)

    def require_classes(self, class_weight: Any) -> None:
        if class_weight is not None and len(self.weight) == 1:
            weight = self.class_weighted(class_weight).weight[0]
            _require_classes(self.labels, weight, "class_weight")

    def against_the_rest(self, label: int) -> "Dataset":
        return replace(
            self,
            labels=(self.labels == label).view(np.int8),
            classes=np.array([False, True]),
            offset=None if self.offset is None else self.offset[..., label, :],
        )

    def _per_sample(self, change: Any) -> "Dataset":
        parts: Any = zip(
            (self.features.values, self.labels, self.offset), self.varying, strict=True
        )
        X, labels, offset = (change(part) if varies else part for part, varies in parts)
        return replace(self.with_X(X), labels=labels, offset=offset)


class _RowArguments:
    """Checks the arguments that have a value per row, and gathers them from all processes.

    `shape` is that of all processes' X together, and `own` is this process's number of rows.
    """

    def __init__(
        self,
        hosts: Hosts,
        X: Any,
        shape: tuple[int, ...],
        own: int,
        y: Any,
        sample_weight: Any,
        offset: Any,
    ) -> None:
        self.index = index_of(X)
        with hosts.together():
            require_aligned(self.index, y=y, sample_weight=sample_weight, offset=offset)
        *_, self.count, d = shape
        if self.count == 0 or d == 0:
            raise ValueError(f"X is empty: it has {self.count} rows and {d} columns.")
        self.gathered = partial(processes.of_all_rows, hosts, own)
        self.y = self.gathered("y", y)
        self._weight = self.gathered("sample_weight", sample_weight)

    def weight(self, stacked: bool) -> np.ndarray:
        """The checked `sample_weight`, or a read-only view of ones if none was given."""
        if self._weight is None:
            return np.broadcast_to(1.0, self.count)
        weight = as_nonnegative(self._weight, "sample_weight", 1 + stacked)
        require_rows("sample_weight", weight.shape[-1:], self.count)
        return weight


def compact(values: Any) -> Any:
    """A view with each broadcast axis cut to length 1. A JAX array is returned whole."""
    return values[tuple(slice(None if step else 1) for step in getattr(values, "strides", ()))]


def _repeated(count: int, part: Any) -> Any:
    if isinstance(part, OutOfCore):
        return part if len(part) == count else part[np.zeros(count, int)]
    return np.broadcast_to(part, (count, *part.shape[1:]))


def _require_classes(labels: np.ndarray, weight: np.ndarray, name: str) -> None:
    """Refuse weights that are all 0, or that leave a single fit with only one class.

    In a batch, a member with one class gets a status instead.
    """
    if not weight.any(axis=-1).all():
        raise ValueError(f"{name} is zero for every row of a fit.")
    if weight.ndim == labels.ndim == 1 and np.ptp(labels[weight > 0]) == 0:
        raise ValueError(f"Only one class has positive weight in {name}.")


def batch_size(**shapes: tuple[int, ...]) -> int:
    sizes = {name: shape[0] for name, shape in shapes.items() if shape and shape != (1,)}
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        hint = " To cross targets with strengths, call path." * bool({"l1", "l2"} & sizes.keys())
        raise ValueError(f"Batch axes are paired and must have the same length, but {found}.{hint}")
    if 0 in sizes.values():
        raise ValueError("The batch is empty.")
    return max(sizes.values(), default=1)
