"""The checked rows of a batch, as one or more samples that share arrays where they can."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from geolr_jax.hosts import Hosts
from geolr_jax.inputs import processes
from geolr_jax.inputs.checks import as_offset, require_choice, require_rows
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.indexes import require_aligned
from geolr_jax.inputs.labels import among, as_labels, class_factors, positive_last
from geolr_jax.inputs.options import WEIGHTS_ARE, Options
from geolr_jax.inputs.row_arguments import RowArguments
from geolr_jax.inputs.soft import Soft
from geolr_jax.inputs.sources import Source
from geolr_jax.operators.containers import is_sparse
from geolr_jax.operators.out_of_core import Divided, OutOfCore, hosts_of, own_rows
from geolr_jax.problems.row_data import RowData
from geolr_jax.trees import take

MOST_COEFFICIENTS = 2**24


@dataclass(frozen=True)
class Dataset:
    """S samples, each a weighting of rows.

    X, the labels and the offset have a leading axis S only if they differ among the samples.
    Targets and row data have one if the labels do.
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
    targets: np.ndarray | None = None  # Soft ones: (classes, n). A label is the likeliest class.
    row_data: RowData | None = None
    trials: np.ndarray | None = None  # Of each row, if its target was counted. They weigh it.

    @classmethod
    def of(
        cls, X: Any, y: Any, options: Options, stacked: bool = False, anywhere: bool = False
    ) -> "Dataset":
        """Check the user's rows, and learn their encoding and classes.

        X is brought into memory, unless `anywhere` says that the caller can use it out of core.
        """
        source = Source(X, options, stacked)
        own, given = source.own.stop - source.own.start, (y, options.sample_weight, options.offset)
        rows = RowArguments(source.hosts, X, source.shape, own, *given, options.row_data)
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
        if isinstance(y, Soft):
            classes = positive_last(y.own_classes, options.positive)
            labels, targets = y.among(classes)
        else:
            (labels, classes), targets = as_labels(y, options.positive, stacked), None
        require_rows("y", labels.shape[-1:], n)
        weight, used = rows.weight(stacked), np.ones(n, bool)
        if options.sample_weight is not None or isinstance(y, Soft):
            name = "y" if options.sample_weight is None else "sample_weight"
            _require_classes(labels, targets, weight, name)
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
        known = targets, _beside(labels, rows.row_data), rows.trials
        data = cls(features, encoding, *parts, source if encoding.is_learnt else None, *known)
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
        row_data: Any = None,
    ) -> "Dataset":
        """Check new rows as one sample, with the encoding and classes of a fit or a dataset."""
        with (hosts := Hosts.of(mesh)).together():
            features, classes = known.encoding.features(X), known.classes
        own = features.values.shape[0]
        if hosts.many:
            features = features._replace(values=Divided(features.values, hosts))
        given = y, sample_weight, offset, row_data
        rows = RowArguments(hosts, X, features.values.shape, own, *given)
        features = features if anywhere else features.in_memory()
        y, n = rows.y, rows.count
        if np.shape(y) != (n,):
            raise ValueError(f"y must have one label per row, {n}, not the shape {np.shape(y)}.")
        weight = np.ascontiguousarray(rows.weight(stacked=False))
        offset = offset if np.isscalar(offset) else rows.gathered("offset", offset, 0)
        offset = as_offset(offset, n, classes.size, stacked=False)
        labels, targets = y.among(classes) if isinstance(y, Soft) else (among(y, classes), None)
        parts = labels, classes, offset, weight[None], np.arange(1), rows.index, None
        return cls(features, known.encoding, *parts, targets, rows.row_data, rows.trials)

    @property
    def known(self) -> tuple[Any, Any, Any]:
        """What a loss knows of each row beside its scores."""
        return self.labels, self.targets, self.row_data

    def with_known(self, known: Any) -> "Dataset":
        return replace(self, labels=known[0], targets=known[1], row_data=known[2])

    def with_row_data(self, names: Any) -> "Dataset":
        """With only these of its arrays."""
        return replace(self, row_data=self.row_data and self.row_data.only(names))

    def class_totals(self) -> np.ndarray:
        """The weight of each class, of the shape (S, classes)."""
        weight = np.asarray(self.weight)
        if self.targets is not None:
            return np.matvec(self.targets, weight)
        pairs = zip(np.broadcast_to(self.labels, weight.shape), weight, strict=True)
        return np.array([np.bincount(*pair, self.classes.size) for pair in pairs])

    @property
    def present(self) -> np.ndarray:
        """Which classes have weight in the first sample."""
        return self.class_totals()[0] > 0

    def repeats(self, weights_are: str) -> np.ndarray | None:
        """How many observations each row of the first sample stands for, unless that is 1."""
        require_choice("weights_are", weights_are, WEIGHTS_ARE)
        counts = self.weight[0].astype(float) if weights_are == "repeats" else self.trials
        if counts is not None and np.any(counts != counts.round()):
            what = "With weights_are='repeats', sample_weight" if self.trials is None else "Counts"
            raise ValueError(f"{what} must be whole numbers, to count as observations.")
        return counts

    def with_hard_labels(self) -> tuple["Dataset", np.ndarray, np.ndarray]:
        """One sample, with a row for each class that has a share in a row; that row; the share."""
        assert self.targets is not None
        rows, labels = np.nonzero(self.targets.T)
        shares, data = self.targets[labels, rows], replace(self, targets=None, trials=None)
        data = replace(data.of_rows(rows), labels=labels.astype(self.labels.dtype), source=None)
        return data.reweighted(data.weight * shares), rows, shares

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
        known, offset, trials = take((self.known, self.offset, self.trials), (..., rows))
        data = self.with_X(self.features.values[..., rows, :]).with_known(known)
        return replace(data, offset=offset, weight=self.weight[:, rows], trials=trials)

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
        return class_factors(class_weight, self.classes, self.class_totals())

    def class_weighted(self, class_weight: Any) -> "Dataset":
        if class_weight is None:
            return self
        data = self.weighted_by_class(self.class_factors(class_weight))
        _require_classes(data.labels, data.targets, data.weight, "class_weight")
        return data

    def weighted_by_class(self, factors: np.ndarray) -> "Dataset":
        """A soft target's shares are weighted like as many rows, one for each class."""
        weight = np.asarray(self.weight)
        if self.targets is None:
            labels = np.broadcast_to(self.labels, weight.shape)
            return replace(self, weight=np.take_along_axis(factors, labels, axis=1) * weight)
        is_shared = np.all(factors == factors[0]) and not self.varying[1]
        parts = self.targets * (factors[0] if is_shared else factors)[..., None]
        sums = parts.sum(axis=-2, keepdims=True)
        targets = np.where(sums > 0, parts / np.where(sums > 0, sums, 1), self.targets)
        return replace(self.with_targets(targets), weight=sums[..., 0, :] * weight)

    def with_targets(self, targets: np.ndarray) -> "Dataset":
        """Other soft targets, perhaps for each sample."""
        labels = targets.argmax(axis=-2).astype(self.labels.dtype)
        row_data = self.row_data if self.varying[1] else _beside(labels, self.row_data)
        return self.with_known((labels, targets, row_data))

    def require_classes(self, class_weight: Any) -> None:
        if class_weight is not None and len(self.weight) == 1:
            data = self.class_weighted(class_weight)
            _require_classes(data.labels, data.targets, data.weight[0], "class_weight")

    def against_the_rest(self, label: int) -> "Dataset":
        labels, targets = self.labels == label, None
        if self.targets is not None:
            rest = np.delete(self.targets, label, axis=-2).sum(axis=-2)
            targets = np.stack([rest, own := self.targets[..., label, :]], axis=-2)
            labels = own > rest
        return replace(
            self,
            labels=labels.view(np.int8),
            targets=targets,
            classes=np.array([False, True]),
            offset=None if self.offset is None else self.offset[..., label, :],
        )

    def _per_sample(self, change: Any) -> "Dataset":
        (X, offset), varies = (self.features.values, self.offset), self.varying
        data = self.with_known(jax.tree.map(change, self.known)) if varies[1] else self
        offset = change(offset) if varies[2] else offset
        return replace(data.with_X(change(X) if varies[0] else X), offset=offset)


def _beside(labels: np.ndarray, row_data: RowData | None) -> RowData | None:
    """With a leading axis of samples, if the labels have one."""
    return jax.tree.map(lambda x: np.broadcast_to(x, labels.shape[:-1] + x.shape), row_data)


def compact(values: Any) -> Any:
    """A view with each broadcast axis cut to length 1. A JAX array is returned whole."""
    return values[tuple(slice(None if step else 1) for step in getattr(values, "strides", ()))]


def _repeated(count: int, part: Any) -> Any:
    if isinstance(part, OutOfCore):
        return part if len(part) == count else part[np.zeros(count, int)]
    return np.broadcast_to(part, (count, *part.shape[1:]))


def _require_classes(labels: np.ndarray, targets: Any, weight: np.ndarray, name: str) -> None:
    """Refuse weights that are all 0, or that leave a single fit with only one class.

    In a batch, a member with one class gets a status instead.
    """
    if not weight.any(axis=-1).all():
        raise ValueError(f"{name} is zero for every row of a fit.")
    if weight.ndim > 1 or labels.ndim > 1:
        return
    if not np.ptp(labels[weight > 0]) and (targets is None or np.sum(targets @ weight > 0) < 2):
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
