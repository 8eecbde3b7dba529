"""From columns to a table: which are features, and which rows are complete."""

from typing import Any

import numpy as np

from geolr_jax.fitting.columns import Column, Columns
from geolr_jax.fitting.labels import Coded
from geolr_jax.hosts import Hosts
from geolr_jax.matrices.stored import Stored, pieces, rewritten
from geolr_jax.tables import kinds
from geolr_jax.tables.picking import Roles
from geolr_jax.tables.table import Table

HEAD = 2**18  # Values, by which a column is judged if they are not all at hand.


def table_of(
    columns: dict[str, Column], roles: Roles, asked: Roles, keeps: bool, hosts: Hosts
) -> Table:
    """`roles` are as the file spells them. If it `keeps` rows, they may lack features."""
    target, rows = roles.target, columns[roles.target].values.size
    if not hosts.total(rows):
        raise ValueError("The file has a header, but no rows.")
    features, left_out = _features(columns, roles, bool(asked.features), hosts)

    used, missing = np.ones(rows, bool), {}
    for name in dict.fromkeys([target, *features, *roles.extras]):
        if (gap := columns[name].missing).any():
            missing[name] = int(gap.sum())
            used &= ~gap | (keeps and name != target and name not in roles.extras)
    if not hosts.total(used.sum()):
        worst = f", most often in {max(missing, key=missing.__getitem__)!r}" if missing else ""
        raise ValueError(f"Every row lacks a value{worst}. Try --drop or --impute.")
    # One at a time, so that each reuses the memory of the last.
    for name in {target, *features, *roles.extras} if not used.all() else ():
        values = rewritten(columns[name].values, lambda rows, values: values[used[rows]])
        columns[name] = columns[name]._replace(values=values)
    extras = (columns[name].of_rows(slice(None)).labels() for name in roles.extras)
    return Table(
        Columns({name: columns[name] for name in features}),
        _labels(columns[target]),
        target,
        {name: "category" if columns[name].is_categorical else "number" for name in features},
        rows,
        left_out,
        missing,
        dict(zip(asked.extras, extras, strict=True)),
    )


def _features(
    columns: dict[str, Column], roles: Roles, named: bool, hosts: Hosts
) -> tuple[list[str], dict[str, str]]:
    """Those to use, and why others are left out."""
    left_out = {}
    for name in roles.features:
        column = columns[name]
        if name in roles.categorical:
            columns[name] = kinds.declared(column)
        elif (cause := kinds.unfit(name, _head(column, hosts))) and not named:
            left_out[name] = cause
        elif cause and (column.is_coded or cause == "empty"):
            raise ValueError(
                f"Column {name!r} is {cause}, so it is no feature. If it is a category, name it in "
                "--categorical."
            )
        if name not in left_out and len(column.order) > kinds.MOST_LEVELS:
            more = " or more" * isinstance(column.values, Stored)  # It was not read to the end.
            raise ValueError(
                f"Column {name!r} has {len(column.order):,} levels{more}; the limit is "
                f"{kinds.MOST_LEVELS:,}. Leave it out with --drop."
            )
    if not (features := [name for name in roles.features if name not in left_out]):
        unused = "".join(f" {name!r} is {cause}." for name, cause in list(left_out.items())[:5])
        raise ValueError(f"There is no feature column beside the target {roles.target!r}.{unused}")
    return features, left_out


def _head(column: Column, hosts: Hosts) -> Column:
    if not (hosts.many or isinstance(column.values, Stored)):
        return column
    known: list[np.ndarray] = []
    for _, values in pieces(column.values):
        known.append(values[~column._replace(values=values).missing][:HEAD])
        if sum(map(len, known)) >= HEAD:
            break
    return column._replace(values=np.concatenate(hosts.gathered(np.concatenate(known)))[:HEAD])


def _labels(column: Column) -> Any:
    if not isinstance(column.values, Stored):
        return column.labels()
    coded = Coded.joined([Coded.of(values) for _, values in pieces(column.values)])
    return Coded(column._replace(values=coded.values).labels(), coded.codes)
