"""What each field of a saved ablation must be."""

from collections.abc import Iterator
from typing import Any

from geolr_jax.documents import (
    Rule,
    choice,
    count,
    flag,
    is_count,
    is_text,
    list_of,
    number,
    or_null,
    record,
    text,
    texts,
    within,
)
from geolr_jax.inference.metrics import METRICS
from geolr_jax.solvers.status import Status
from geolr_jax.studies.ablation.comparisons import AVERAGED
from geolr_jax.studies.ablation.conditions import CLEAN, KINDS

MEASURES = (*AVERAGED, "strength", "width", "seconds")
ERRORS = [f"{name}_se" for name in AVERAGED]
DIFFERENCES = [f"{name}_diff{end}" for name in METRICS for end in ("", "_low", "_high")]


def rules(saved: dict[str, Any]) -> Iterator[Rule]:
    yield text("finding")
    yield flag("complete")
    yield count("fit_count")
    yield Rule("versions", "an object of texts", lambda found: all(map(is_text, found.values())))
    yield record("settings")
    yield from within("settings", _of_settings())

    losses, penalties = (saved["settings"][name] for name in ("losses", "penalties"))
    condition = [choice("corruption", [CLEAN.corruption, *KINDS]), number("level")]
    cell = [*condition, choice("loss", losses), choice("penalty", penalties)]
    cell += map(or_null, map(number, MEASURES))
    are_losses = list_of(losses.__contains__)
    statuses = Rule(
        "statuses",
        "a count for some statuses",
        lambda counts: all(name in Status and is_count(n) for name, n in counts.items()),
    )
    tables = {
        "verdicts": [
            *condition,
            *(Rule(x, "a list of losses", are_losses) for x in ("best", "worse")),
        ],
        "rows": [*cell, statuses, *map(or_null, map(number, ERRORS + DIFFERENCES))],
        "trials": [*cell, count("seed"), count("fold"), choice("status", Status)],
    }
    for name, of_record in tables.items():
        yield Rule(name, "a list of objects", list_of(lambda each: isinstance(each, dict)))
        for index in range(len(saved[name])):
            yield from within(f"{name}.{index}", of_record)


def _of_settings() -> Iterator[Rule]:
    """Check the settings that describe the study. The fit options are only displayed."""
    yield from map(record, ("losses", "corruptions"))
    yield from (count(name, least=1) for name in ("rows", "columns", "folds"))
    yield Rule("seeds", "a list of whole numbers", list_of(is_count))
    yield texts("penalties")
    yield choice("metric", METRICS)
    yield text("baseline")
