"""From `--loss` and `--param` to the library's losses, and their parameters as text."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from geolr_jax.cli.options import names, number
lazy from geolr_jax.inputs.checks import listing, quoted
lazy from geolr_jax.inputs.user_losses import as_loss
lazy from geolr_jax.losses.published import RANGES


def grid(name: str, typed: Sequence[str] | None) -> list[Any]:
    """The loss with each combination of the typed values. Later parameters keep their defaults."""
    loss, typed = as_loss(name.strip().lower()), typed or ()
    if len(typed) > len(own := _parameter_names(loss)):
        takes = f"only {' and '.join(own)}" if own else "no parameter"
        raise ValueError(f"The loss {str(loss)!r} has {takes}, so a --param is left over.")
    values: list[Any] = [[_matrix(text)] if loss.param_ndim else _numbers(text) for text in typed]
    defaults = loss.params[len(typed) :]
    return [as_loss(loss.with_params(*each, *defaults)) for each in product(*values)]


def single(name: str, typed: Sequence[str] | None) -> Any:
    loss, *others = grid(name, typed)
    if others:
        raise ValueError(
            "--param takes one number here, such as 0.5. Repeat it for the loss's next parameter. "
            "To choose among several values, use geolr cv."
        )
    return loss


def several(listed: str, typed: Sequence[str] | None) -> list[Any]:
    """Each of `typed` names its loss, as in gce=0.5, unless there is only one."""
    chosen = names(listed.lower())
    own: dict[str, list[str]] = {name: [] for name in chosen}
    for text in typed or ():
        name, _, value = text.lower().rpartition("=")
        if (name := name.strip() or (chosen[0] if len(own) == 1 else "")) not in own:
            raise ValueError(
                f"--param {quoted(text)} must name one of --losses, as in gce=0.5: {listing(own)}."
            )
        if as_loss(name).unit_normal:
            raise ValueError(f"An ablation chooses the width of {name!r}, so it takes no --param.")
        own[name].append(value)
    return [single(name, own[name]) for name in chosen]


def parameters(loss: Any) -> dict[str, Any]:
    return dict(zip(_parameter_names(loss), loss.params, strict=True))


def described(loss: Any, classes: Sequence[Any]) -> list[str]:
    """A sentence on the loss's parameters, if it has any."""
    if not loss.params:
        return []
    if not loss.param_ndim:
        values = " and ".join(f"{name} = {x:.12g}" for name, x in parameters(loss).items())
        return [f"The loss {loss} has {values}."]
    matrix = ";".join(",".join(f"{x:.12g}" for x in row) for row in loss.params[0])
    return [
        f"The loss {loss} has the matrix {matrix}. Its rows are the true classes and its columns "
        f"the labels, both in the order {listing(classes, len(classes))}."
    ]


def _parameter_names(loss: Any) -> list[str]:
    """Beside the published losses, only `squashed` has a parameter."""
    return [name for name, *_ in RANGES.get(loss.fn, ())] or ["width"] * len(loss.params)


def _numbers(text: str) -> list[float]:
    return [number(each, "--param") for each in names(text) or [text]]


def _matrix(text: str) -> list[list[float]]:
    rows = [_numbers(row) for row in text.strip().removesuffix(";").split(";")]
    if len(rows) < 2 or any(len(row) != len(rows) for row in rows):
        raise ValueError(
            "--param needs a square matrix, in quotes, such as '0.9,0.1;0.2,0.8', not "
            f"{quoted(text)}."
        )
    return rows
