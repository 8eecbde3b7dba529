"""Writes api.md from the signatures and docstrings: python docs/api.py"""

import dataclasses
import inspect
from pathlib import Path

import geolr_jax as geo
from geolr_jax.inputs.options import Options

SECTIONS = {
    "Fitting": "fit fit_many train Soft Fit Fits NamedFits Run Status Separation FitWarning",
    "Studies": "path held_out_loss cross_validate leave_one_out bootstrap permutation_test sweep "
    "ablate Path CrossValidation LeaveOneOut Bootstrap PermutationTest Sweep Ablation",
    "Inference and decisions": "infer influence evaluate choose_threshold calibrate "
    "Inference Influence Evaluation Calibrated",
    "Files and processes": "read predict_file save load Table cache_programs connect",
    "scikit-learn": "GeoClassifier GeoClassifierCV",
    "The pure layer": "Loss MarginLoss Plane Penalty objective solve Solution geometry penalties "
    "losses",
    "Plots": "plots",
}
BUILT_BY_USERS = (
    geo.Loss,
    geo.Soft,
    geo.MarginLoss,
    geo.Plane,
    geo.Penalty,
    geo.GeoClassifier,
    geo.GeoClassifierCV,
)


class Shown(str):
    __repr__ = str.__str__


def signature(function):
    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and (len(repr(default)) > 40 or callable(default)):
            default = Shown("…")
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature(map(plain, inspect.signature(function).parameters.values())))


def prose(thing):
    """A docstring, with its arguments as a list."""
    text, _, listed = (
        inspect.getdoc(thing).replace("\nAttributes:", "\nArgs:").partition("\nArgs:\n")
    )
    items = [
        item.strip().split(": ", 1) for item in listed.replace("\n" + " " * 8, " ").splitlines()
    ]
    bullets = (f"- `{names.replace(', ', '`, `')}`: {meaning}" for names, meaning in items)
    return "\n\n".join(filter(None, [text.strip(), "\n".join(bullets)]))


def members(kind):
    """Our public fields, properties and methods."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("geolr_jax")]
    found = (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    found += getattr(kind, "_fields", ())
    for name, value in ((name, value) for base in ours for name, value in vars(base).items()):
        if (
            inspect.isfunction(value)
            or inspect.isdatadescriptor(value)
            or hasattr(value, "attrname")
        ):
            found.append(name + "()" * inspect.isfunction(value))
    return [name for name in dict.fromkeys(found) if not name.startswith("_")]


def entry(name, thing):
    if inspect.ismodule(thing):
        own = {
            key: value
            for key, value in vars(thing).items()
            if inspect.isfunction(value)
            and value.__module__.startswith(thing.__name__)
            and key[0] != "_"
        }
        parts = [entry(f"{name}.{key}", value) for key, value in own.items()]
        losses = ", ".join(f"`{loss}`" for loss in getattr(thing, "BUILT_IN", ()))
        return "\n\n".join(filter(None, [f"### {name}", prose(thing), losses, *parts]))
    if thing is geo.Status:
        return f"### {name}\n\n{prose(thing)} One of " + ", ".join(f"`{s}`" for s in thing) + "."
    parts = [f"{'####' if '.' in name else '###'} {name}"]
    if not inspect.isclass(thing) or thing in BUILT_BY_USERS:
        parts.append(f"`geo.{name}{signature(thing)}`")
    parts.append(prose(thing))
    if inspect.isclass(thing) and (names := members(thing)):
        parts.append("It has " + ", ".join(f"`{each}`" for each in names) + ".")
    return "\n\n".join(parts)


def page():
    parts = ["# API reference", "`python docs/api.py` writes this page from the source."]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(entry(name, getattr(geo, name)) for name in names.split())]
        if title == "Fitting":
            parts += ["### Options", prose(Options)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
