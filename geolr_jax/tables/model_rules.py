"""What each field of a model file must be, alone and beside the others."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from geolr_jax import losses
from geolr_jax.documents import (
    Rule,
    choice,
    count,
    flag,
    is_count,
    is_finite,
    is_text,
    list_of,
    optional,
    or_null,
    record,
    text,
    texts,
    within,
)
from geolr_jax.inputs.batch import Recipe
from geolr_jax.inputs.encoding import Encoding
from geolr_jax.inputs.options import DTYPES, UNSEEN
from geolr_jax.inputs.user_losses import as_loss, require_arguments, require_transitions
from geolr_jax.losses import TRAITS, Loss, MarginLoss
from geolr_jax.solvers.status import Status
from geolr_jax.tables.model_parts import LINKS, as_encoding, changed_traits, floats
from geolr_jax.trees import as_batch

type Saved = dict[str, Any]
type Shape = tuple[int, ...]

MOST_COLUMNS = 2**24
ROUNDING = 1e-9
AS_LOG = ("focal", "gce", "sce", "poly", "smoothed", "forward")  # With some parameters.
FAILED = (Status.OVERFLOW, Status.NO_DIRECTION, Status.STALLED)  # Their planes may be NaN.
LABEL_TYPES = {
    "str": is_text,
    "object": lambda label: _is_level(label),
    "bool": lambda label: isinstance(label, bool),
    **{f"{u}int{bits}": lambda x: type(x) is int for u in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": lambda x: is_finite(x) or x in ("inf", "-inf") for bits in (16, 32, 64)},
}
# A calibrated fit has these from its original.
REPEATED = ("classes", "label_type", "status", "objective", "l1", "l2", "steps", "scale", "recipe")


def rules(saved: Saved) -> Iterator[Rule]:
    """Those of a fit, and then of each original that it was calibrated from."""
    yield from _of_fit(saved)
    field = "original"
    while original := saved["original"]:
        yield from within(field, _of_fit(original))
        yield from within(field, (_repeated(name, saved[name]) for name in REPEATED))
        saved, field = original, f"{field}.original"


def _repeated(field: str, value: Any) -> Rule:
    return Rule(field, "the same as in the calibrated fit", lambda own: own == value)


def _of_fit(saved: Saved) -> Iterator[Rule]:
    yield or_null(text("target"))
    yield texts("na")
    yield optional(text("device"))
    yield choice("status", Status)
    yield count("steps")
    yield choice("label_type", LABEL_TYPES)
    yield Rule(
        "classes",
        "two or more different labels of the label_type",
        lambda labels: _are_labels(labels, saved["label_type"]),
    )
    for name in ("l1", "l2"):
        yield Rule(name, "a finite number of at least 0", lambda x: is_finite(x) and x >= 0)
    yield or_null(Rule("original", "a fit", lambda fit: isinstance(fit, dict) and "coef" in fit))
    yield record("loss", ("name", "built_in", "of_margin", "params", "link", "changed", *TRAITS))
    yield from within("loss", _of_loss(saved["loss"], len(saved["classes"])))
    yield record("recipe", Recipe._fields)
    yield from within("recipe", _of_recipe(saved["classes"]))
    yield record("encoding", Encoding.__dataclass_fields__)
    yield from within("encoding", _of_encoding(saved["encoding"], saved["recipe"]["fit_intercept"]))

    encoding, classes = as_encoding(saved["encoding"]), len(saved["classes"])
    shape = (classes,) * (classes > 2) + (encoding.inputs + len(encoding.terms),)
    yield from _of_plane(saved, shape)
    yield from within("recipe.restrictions", _of_restrictions(saved, shape))
    yield _positions("constant", shape[-1])
    yield _positions("collinear", shape[-1])
    yield _positions("collapsed", classes * (classes > 2 and not saved["loss"]["softmax"]))
    yield or_null(record("separation", ("kind", "columns", "direction", "intercept")))
    if saved["separation"] is not None:
        yield Rule("status", 'other than "converged", given a separation', "converged".__ne__)
        yield from within("separation", _of_separation(encoding, shape))
    if saved["original"]:
        yield Rule("loss.built_in", '"log", given an original', lambda name: name == "log")
    else:
        yield from _of_problem(saved)


def _of_loss(loss: Saved, classes: int) -> Iterator[Rule]:
    yield text("name")
    yield or_null(choice("built_in", losses.BUILT_IN))
    yield flag("of_margin")
    links = [vars(link) for link in (LINKS if loss["of_margin"] else LINKS[:1])]
    yield or_null(
        Rule("link", "a known link", lambda link: link in links and is_finite(link["stretch"]))
    )
    # Older files have no list of changes, and hold each trait as the user gave it.
    for trait in TRAITS:
        yield flag(trait) if "changed" in loss else flag(trait)._replace(test=(0, 1).__contains__)
    yield Rule("params", "a list of finite arrays", list_of(lambda x: np.isfinite(floats(x)).all()))
    changed = []
    for trait in () if loss["of_margin"] else ("unit_normal", "linear", "softmax"):
        usual = getattr(losses.Loss, trait)
        yield Rule(trait, f"{str(usual).lower()} unless of_margin", usual.__eq__)
    if built_in := losses.BUILT_IN.get(loss["built_in"]):
        yield Rule("of_margin", "the built_in's own", isinstance(built_in, MarginLoss).__eq__)
        yield Rule("params", "what this built_in takes", partial(_are_params, built_in, classes))
        changed = changed_traits(loss, built_in)
    if isinstance(listed := loss.get("changed"), list):
        for name in (name for name in changed if name not in listed):
            yield Rule(name, "the built_in's own, or be listed in changed", lambda _: False)
    must_be = "the list of the traits that differ from the built_in's"
    yield optional(Rule("changed", must_be, lambda names: names == changed))


def _are_params(built_in: Loss, classes: int, params: list[Any]) -> bool:
    """The checks of a fitting call raise an error, which fails the rule."""
    loss = as_loss(built_in.with_params(*map(floats, params)))
    require_transitions(as_batch(loss), classes)
    require_arguments(loss, [])
    return True


def _of_recipe(classes: list[Any]) -> Iterator[Rule]:
    def is_weight(pair: Any) -> bool:
        label, weight = pair
        return isinstance(pair, list) and label in classes and 0 <= float(weight) < np.inf

    yield from map(flag, ("fit_intercept", "standardize", "firth", "has_offset", "penalty"))
    yield texts("row_data")
    yield Rule("tol", "at least 0 and less than 1", lambda tol: 0 <= tol < 1)
    yield optional(or_null(choice("dtype", DTYPES)))
    yield Rule(
        "class_weight",
        'null, "balanced", or pairs of one of the classes and a weight of at least 0',
        lambda x: x in (None, "balanced") or (list_of(is_weight)(x) and len(dict(x)) == len(x)),
    )
    yield Rule(
        "restrictions",
        "a list of penalty factors, lower bounds and upper bounds",
        lambda parts: isinstance(parts, list) and len(parts) == 3,
    )


def _of_encoding(encoding: Saved, has_intercept: bool) -> Iterator[Rule]:
    yield choice("unseen", UNSEEN)
    yield Rule(
        "width",
        f"a whole number from 1 to {MOST_COLUMNS:,}",
        lambda width: is_count(width) and 0 < width <= MOST_COLUMNS,
    )
    columns = range(encoding["width"])
    yield Rule(
        "columns",
        "null, or as many different names as the width",
        lambda names: (
            names is None or (_are_distinct(names, is_text) and len(names) == len(columns))
        ),
    )
    yield _by_position(
        "levels",
        "a list of different levels, for some columns",
        lambda at, levels: at in columns and levels and _are_distinct(levels, _is_level),
    )
    levels = {int(at): own for at, own in encoding["levels"].items()}
    complete = None if has_intercept else min(levels, default=None)
    yield Rule(
        "complete",
        "the first column that has levels if fit_intercept is false, and otherwise null",
        lambda at: at == complete and type(at) is type(complete),
    )
    yield _by_position(
        "fills",
        "a finite number or one of its levels, for some columns",
        lambda at, x: _is_among(x, levels[at]) if at in levels else at in columns and is_finite(x),
    )
    inputs = Encoding(None, len(columns), levels, complete).inputs
    is_product = list_of(lambda at: is_count(at) and at < inputs)
    yield Rule(
        "terms",
        "a list of products, each of two or more features that the width and levels give",
        list_of(lambda term: is_product(term) and len(term) > 1),
    )
    yield optional(_positions("unused", inputs + len(encoding["terms"])))
    factors = {at for term in encoding["terms"] for at in term}
    yield _by_position(
        "centers",
        "a finite number, for some features of the terms",
        lambda at, center: at in factors and is_finite(center),
    )


def _of_plane(saved: Saved, shape: Shape) -> Iterator[Rule]:
    status, planes = saved["status"], shape[:-1]
    failed, standardized = status in FAILED, saved["recipe"]["standardize"]
    yield _array("coef", [shape], "finite", lambda w: failed or np.isfinite(w))
    if status == Status.CONVERGED:
        yield _array("intercept", [planes], "finite", np.isfinite)
        yield Rule("objective", 'a finite number, if the status is "converged"', is_finite)
    else:  # A class that the rows lack has an infinite intercept, and no objective.
        yield _array("intercept", [planes], "not null", lambda b: failed or ~np.isnan(b))
        yield Rule("objective", "a number or null", lambda x: floats(x).shape == ())
    yield _array(
        "cutoff",
        [()],
        "0 with several classes" if planes else "not null",
        lambda cutoff: cutoff == 0 if planes else ~np.isnan(cutoff),
    )
    yield _array(
        "scale",
        [(), shape[-1:]],
        "positive and finite" if standardized else "1 unless standardize is true",
        lambda scale: failed or np.isfinite(scale) & (scale > 0) if standardized else scale == 1,
    )


def _of_restrictions(saved: Saved, shape: Shape) -> Iterator[Rule]:
    shapes = [(), shape if shape[1:] else (1, *shape)]
    yield _array("0", shapes, "finite and at least 0", lambda x: np.isfinite(x) & (x >= 0))
    yield _array("1", shapes, "below infinity", lambda lower: lower < np.inf)
    lower = floats(saved["recipe"]["restrictions"][1])
    yield _array("2", shapes, "not below the lower bound", lambda x: (x >= lower) & (x > -np.inf))


def _of_separation(encoding: Encoding, shape: Shape) -> Iterator[Rule]:
    def is_feature(key: Any) -> bool:
        return key in names if is_text(key) else is_count(key) and key < shape[-1]

    def is_direction(w: np.ndarray) -> bool:
        return not w.any() or abs(np.linalg.norm(w) - 1) < ROUNDING

    names = set(encoding.names or ())
    yield choice("kind", ("complete", "quasi"))
    yield Rule("columns", "a list of the encoding's features", list_of(is_feature))
    yield _array("direction", [shape], "of length 1", is_direction)
    yield _array("intercept", [shape[:-1]], "finite", np.isfinite)


def _of_problem(saved: Saved) -> Iterator[Rule]:
    """The loss, the settings and the result are those of one fit, unlike a calibrated one's."""
    loss, recipe = saved["loss"], saved["recipe"]
    _, lower, upper = map(floats, recipe["restrictions"])
    restricted = (
        saved["l1"]
        or saved["l2"]
        or recipe["penalty"]
        or np.isfinite(lower).any()
        or np.isfinite(upper).any()
    )
    is_likelihood = loss["built_in"] in (None, "log", "probit", *AS_LOG) and loss["smooth"]
    may_be_firth = is_likelihood and not (restricted or loss["unit_normal"] or saved["separation"])
    yield Rule(
        "recipe.firth",
        "false with l1, l2, bounds, a separation, or a loss that is no likelihood",
        lambda firth: may_be_firth or not firth,
    )
    yield Rule(
        "loss.unit_normal",
        "false with l2 or has_offset",
        lambda is_unit: not (is_unit and (saved["l2"] or recipe["has_offset"])),
    )
    if loss["built_in"] not in (None, "distance") and not (recipe["firth"] or recipe["penalty"]):
        yield Rule("objective", "at least 0 for this loss", lambda x: not floats(x) < -ROUNDING)
    if saved["status"] == Status.CONVERGED:
        yield Rule(
            "intercept",
            "0 if fit_intercept is false",
            lambda b: recipe["fit_intercept"] or not floats(b).any(),
        )


def _array(field: str, shapes: list[Shape], must_be: str, test: Any) -> Rule:
    sizes = " or ".join(f"an array of shape {shape}" if shape else "a number" for shape in shapes)
    return Rule(
        field,
        f"{sizes}, and {must_be}",
        lambda saved: (values := floats(saved)).shape in shapes and np.all(test(values)),
    )


def _positions(field: str, features: int) -> Rule:
    return Rule(
        field,
        f"a sorted list of different positions below {features}",
        lambda x: list_of(is_count)(x) and all(a < b for a, b in pairwise([*x, features])),
    )


def _by_position(field: str, must_be: str, test: Any) -> Rule:
    return Rule(
        field,
        f"an object with {must_be}",
        lambda saved: all(at == str(int(at)) and test(int(at), x) for at, x in saved.items()),
    )


def _is_level(value: Any) -> bool:
    return isinstance(value, str | int) or is_finite(value)


def _is_among(value: Any, levels: list[Any]) -> bool:
    """Python holds true equal to 1, but a file does not."""
    return any(value == x and isinstance(value, bool) == isinstance(x, bool) for x in levels)


def _are_distinct(values: Any, test: Any) -> bool:
    return list_of(test)(values) and len(set(values)) == len(values)


def _are_labels(labels: Any, kind: str) -> bool:
    if not (_are_distinct(labels, LABEL_TYPES[kind]) and len(labels) > 1):
        return False
    with np.errstate(over="ignore"):  # The type must hold each as it is.
        return np.array(labels, kind).tolist() == (
            floats(labels).tolist() if kind.startswith("float") else labels
        )
