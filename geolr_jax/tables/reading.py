"""`read`: a file as features and labels."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from geolr_jax.hosts import Hosts
from geolr_jax.inputs.checks import quoted, require_choice
from geolr_jax.inputs.features import Features
from geolr_jax.inputs.soft import Soft
from geolr_jax.tables import libsvm, spooling
from geolr_jax.tables.assembling import table_of
from geolr_jax.tables.dialects import Dialect, Names, listed
from geolr_jax.tables.merging import merged
from geolr_jax.tables.opening import File, opened
from geolr_jax.tables.picking import Part, Roles, part_of
from geolr_jax.tables.sources import sheet_of
from geolr_jax.tables.table import Table

type Path = str | PathLike[str]


def read(
    file: Path | Sequence[Path],
    target: str | None = None,
    *,
    soft: bool = False,
    features: Names = (),
    drop: Names = (),
    categorical: Names = (),
    extras: Names = (),
    missing: str = "drop",
    stream: bool | None = None,
    mesh: Any = None,
    **dialect: Any,
) -> Table:
    """Read CSV or TSV, Parquet, LIBSVM or `.npz`, perhaps gzipped. "-" is standard input.

    Args:
        file: One, or a list whose rows follow each other. A folder holds Parquet files.
        target: The column of labels. LIBSVM needs none.
        soft: The target holds each row's share of the positive class, and `y` is a `Soft`.
        features: The columns to use. By default all but identifiers, dates, free text and `drop`.
        categorical: Columns to take as categories, whatever they hold.
        extras: Columns to return apart, such as weights or groups.
        missing: "drop" the rows that lack a feature, or "keep" them for `impute=True`.
        stream: Keep the features on disk. By default, only if they might not fit in memory.
        mesh: If it spans processes, each reads its own files, and all agree on the columns.
        dialect: `separator`, `decimal`, `header`, `encoding`, and `na` for more missing marks.
            `verbatim` names columns in which every spelling is a level, NA too, and `ignore_case`
            those in which letter case never tells levels apart.
    """
    require_choice("missing", missing, ("drop", "keep"))
    files = [file] if isinstance(file, str | PathLike) else list(file)
    roles = Roles(target or "", *map(listed, (features, drop, categorical, extras)))
    how, hosts, parts = Dialect(**dialect), Hosts.of(mesh), list[Part]()
    if how.zero_based is not None:
        raise ValueError("zero_based is for scoring. Here a feature is named by its index.")
    with hosts.together():
        for each in files:
            with opened(each, how.encoding) as source:
                how.require_suited(source.kind)
                if source.kind == "libsvm":
                    return _sparse(
                        source, roles, soft, alone=not (files[1:] or hosts.many or stream)
                    )
                parts.append(_part(source, roles, soft, how, stream, len(files)))
    own_roles, fields = merged(parts, how, hosts)
    table = table_of(fields, own_roles, roles, missing == "keep", soft, hosts)
    return replace(table, title_rows=sum(part.title_rows for part in parts))


def _part(
    source: File, roles: Roles, soft: bool, how: Dialect, stream: bool | None, files: int
) -> Part:
    try:
        with sheet_of(source, [roles.target, *roles.features], how) as sheet:
            if not roles.target:
                raise ValueError(
                    "Name the column that holds the classes, with --target or target=."
                )
            streams = spooling.is_large(sheet, files) if stream is None else stream
            return part_of(sheet, roles, streams, soft)
    except ValueError as error:
        if files == 1:
            raise
        raise ValueError(f"In {quoted(source.name)}: {error}") from None


def _sparse(source: File, roles: Roles, soft: bool, alone: bool) -> Table:
    _, features, drop, categorical, extras = roles
    if categorical or extras:
        raise ValueError("A LIBSVM file has no categories, and no columns but features.")
    if not alone:
        raise ValueError("A LIBSVM file is read alone, into the memory of one process.")
    (X, names), y = libsvm.read(source.path, features or None)
    for name in set(drop) - set(names or ()):
        raise ValueError(f"There is no feature {quoted(name)} to drop.")
    kept = [at for at, name in enumerate(names or ()) if name not in drop]
    names = tuple((names or ())[at] for at in kept)
    rows = Features(X[:, kept], names), Soft(y) if soft else y
    return Table(*rows, "label", dict.fromkeys(names, "number"), y.size)
