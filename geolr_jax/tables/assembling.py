"""From columns to a table: which are features, and which rows are complete."""

from collections import Counter
from typing import Any

import numpy as np

from geolr_jax.hosts import Hosts
from geolr_jax.inputs.checks import quoted
from geolr_jax.inputs.columns import Column, Columns
from geolr_jax.inputs.labels import Coded
from geolr_jax.inputs.soft import Soft
from geolr_jax.operators.stored import Stored, pieces, rewritten
from geolr_jax.tables import kinds
from geolr_jax.tables.kinds import HEAD, Field, Kind
from geolr_jax.tables.picking import Roles
from geolr_jax.tables.table import Table


def table_of(
    fields: dict[str, Field], roles: Roles, asked: Roles, keeps: bool, soft: bool, hosts: Hosts
) -> Table:
    """`roles` are as the file spells them. If it `keeps` rows, they may lack features."""
    target, rows = roles.target, fields[roles.target].column.values.size
    if not hosts.total(rows):
        raise ValueError("The file has a header, but no rows.")
    features, left_out = _features(fields, roles, bool(asked.features), hosts)
    names = dict.fromkeys([target, *features, *roles.extras])
    for doubt in filter(None, (fields[name].doubt for name in names)):
        raise ValueError(doubt)
    is_ordered = fields[target].kind is Kind.ORDERED
    columns = {name: fields.pop(name).column for name in names}

    used, missing = np.ones(rows, bool), {}
    for name, column in columns.items():
        if (gap := column.missing).any():
            missing[name] = int(gap.sum())
            used &= ~gap | (keeps and name != target and name not in roles.extras)
    _require_classes(columns[target], target, used, missing, hosts)
    # One at a time, so that each reuses the memory of the last.
    for name in names if not used.all() else ():
        values = rewritten(columns[name].values, lambda rows, values: values[used[rows]])
        columns[name] = columns[name]._replace(values=values)
    extras = (columns[name].of_rows(slice(None)).labels() for name in roles.extras)
    return Table(
        Columns({name: columns[name] for name in features}),
        Soft(columns[target].of_rows(slice(None)).values)
        if soft
        else _labels(columns[target], is_ordered),
        target,
        {name: "category" if columns[name].is_categorical else "number" for name in features},
        rows,
        left_out,
        missing,
        dict(zip(asked.extras, extras, strict=True)),
    )


def _features(
    fields: dict[str, Field], roles: Roles, named: bool, hosts: Hosts
) -> tuple[list[str], dict[str, str]]:
    """Those to use, and why others are left out."""
    left_out = {}
    for name in roles.features:
        column, kind, _ = field = fields[name]
        if name in roles.categorical:
            fields[name] = field._replace(column=(column := kinds.declared(field)))
        elif (cause := kinds.unfit(name, _head(column, hosts), kind)) and not named:
            left_out[name] = cause
        elif cause and (kind not in (Kind.NUMBER, Kind.INTEGERS) or cause == "empty"):
            raise ValueError(
                f"Column {quoted(name)} is {cause}, so it is no feature. If it is a category, name "
                "it in --categorical."
            )
        if name not in left_out and column.is_categorical and len(column.order) > kinds.MOST_LEVELS:
            more = " or more" * isinstance(column.values, Stored)  # It was not read to the end.
            raise ValueError(
                f"Column {quoted(name)} has {len(column.order):,} levels{more}; the limit is "
                f"{kinds.MOST_LEVELS:,}. Leave it out with --drop."
            )
    if not (features := [name for name in roles.features if name not in left_out]):
        unused = "".join(f" {quoted(name)} is {why}." for name, why in list(left_out.items())[:5])
        raise ValueError(
            f"There is no feature column beside the target {quoted(roles.target)}.{unused}"
        )
    return features, left_out


def _require_classes(
    labels: Column, target: str, used: np.ndarray, missing: dict[str, int], hosts: Hosts
) -> None:
    """Dropping incomplete rows must leave some rows, and two classes if there were two."""
    if not (dropped := int(hosts.total(np.count_nonzero(~used)))):
        return
    worst = sum(map(Counter, hosts.gathered(missing)), Counter[str]()).most_common(1)[0][0]
    remedy = f"most often in {quoted(worst)}. Try --drop or --impute."

    def some_classes(rows: np.ndarray) -> set[Any]:
        own = [np.unique(x[rows[run]])[:2].tolist() for run, x in pieces(labels.values)]
        return {label for each in hosts.gathered(own) for run in each for label in run}

    if not (left := some_classes(used)):
        raise ValueError(f"Every row lacks a value, {remedy}")
    if len(left) == 1 < len(some_classes(~labels.missing)):
        label = labels._replace(values=np.array(list(left))).labels().tolist()[0]
        raise ValueError(
            f"Column {quoted(target)} has only one class, {quoted(label)}, after dropping the "
            f"{dropped:,} rows that lack a value, {remedy}"
        )


def _head(column: Column, hosts: Hosts) -> Column:
    if not (hosts.many or isinstance(column.values, Stored)):
        return column
    known: list[np.ndarray] = []
    for _, values in pieces(column.values):
        known.append(values[~column._replace(values=values).missing][:HEAD])
        if sum(map(len, known)) >= HEAD:
            break
    return column._replace(values=np.concatenate(hosts.gathered(np.concatenate(known)))[:HEAD])


def _labels(column: Column, is_ordered: bool) -> Any:
    if not (is_ordered or isinstance(column.values, Stored)):
        return column.labels()
    coded = Coded.joined([Coded.of(values) for _, values in pieces(column.values)])
    return Coded(column._replace(values=coded.values).labels(), coded.codes, is_ordered)
