"""Saved JSON documents, read with every field checked against a table of rules."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

type Test = Callable[[Any], Any]

ABSENT = object()  # What a test is given for a field that the document lacks.


class Rule(NamedTuple):
    """A test that raises an error, as on a value of the wrong type, has failed."""

    field: str  # Such as "recipe.tol", or "rows.0.loss" within a list.
    must_be: str
    test: Test


def read(
    path: str | PathLike[str],
    kind: str,
    version: int,
    rules: Callable[[Any], Iterable[Rule]],
    migrations: Mapping[int, Callable[[Any], None]] | None = None,
) -> dict[str, Any]:
    """The document, if it is of that kind and keeps all the rules.

    Each rule is tested before the next is asked for, so it may rely on all that came before it.
    Each of the `migrations` changes a document of its format, in place, to the next format.
    """
    name, content = repr(str(path)), Path(path).read_bytes()
    damaged = f"{name} is not a saved {kind}, or it is damaged"

    def require(each: Iterable[Rule]) -> None:
        for rule in each:
            if not _holds(rule, saved):
                raise ValueError(f"{damaged}: {rule.field} must be {rule.must_be}.")

    try:
        saved = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError(f"{damaged}: it is not valid JSON.") from None
    require([choice("format", [f"geolr_jax {kind}"]), count("version", least=1)])
    if saved["version"] > version:
        raise ValueError(f"{name} has format {saved['version']}. Upgrade geolr_jax to read it.")
    for older in range(saved["version"], version):
        (migrations or {})[older](saved)
    require(rules(saved))
    return saved


def _holds(rule: Rule, saved: Any) -> bool:
    def part(whole: Any, key: str) -> Any:
        return whole[int(key)] if isinstance(whole, list) else whole.get(key, ABSENT)

    try:
        return bool(rule.test(reduce(part, rule.field.split("."), saved)))
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return False


def within(field: str, rules: Iterable[Rule]) -> Iterable[Rule]:
    """Rules for the parts of a field."""
    return (rule._replace(field=f"{field}.{rule.field}") for rule in rules)


def is_text(value: Any) -> bool:
    return isinstance(value, str)


def is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def is_finite(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def list_of(test: Test) -> Test:
    return lambda values: isinstance(values, list) and all(map(test, values))


def text(field: str) -> Rule:
    return Rule(field, "text", is_text)


def texts(field: str) -> Rule:
    return Rule(field, "a list of texts", list_of(is_text))


def flag(field: str) -> Rule:
    return Rule(field, "true or false", lambda value: isinstance(value, bool))


def count(field: str, least: int = 0) -> Rule:
    must_be = f"a whole number of at least {least}"
    return Rule(field, must_be, lambda value: is_count(value) and value >= least)


def number(field: str) -> Rule:
    return Rule(field, "a finite number", is_finite)


def choice(field: str, known: Iterable[str]) -> Rule:
    known = list(map(str, known))
    return Rule(field, " or ".join(map(json.dumps, known)), known.__contains__)


def record(field: str, known: Iterable[str] | None = None) -> Rule:
    """An object. It may have only the `known` fields, if those are given."""
    if known is None:
        return Rule(field, "an object", lambda value: isinstance(value, dict))
    names = set(known)
    return Rule(field, "an object with no unknown field", lambda value: value.keys() <= names)


def or_null(rule: Rule) -> Rule:
    return Rule(rule.field, f"null or {rule.must_be}", lambda x: x is None or rule.test(x))


def optional(rule: Rule) -> Rule:
    """For a field that older files lack."""
    return rule._replace(test=lambda value: value is ABSENT or rule.test(value))
