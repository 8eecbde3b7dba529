"""From a file and options to the library's arguments, and from a fit to its output."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from geolr_jax.cli import library, losses
from geolr_jax.cli.options import Deciding, Fitting, Layout, Selection, names, number
from geolr_jax.cli.output import note
lazy from geolr_jax.inputs.checks import listing
lazy from geolr_jax.inputs.tabular import Page
lazy from geolr_jax.tables import reading, table
lazy from geolr_jax.tables.cells import key
lazy from geolr_jax.tables.table import matching


@dataclass
class Job:
    geo: Any
    table: Any
    options: dict[str, Any]  # Of `geo.fit`.
    groups: Any
    na: tuple[str, ...]

    @classmethod
    def of(
        cls,
        file: Path | None,
        layout: Layout,
        columns: Selection,
        fitting: Fitting,
        groups: str | None,
    ) -> Job:
        if columns.soft and columns.positive is not None:
            raise ValueError("With --soft the shares are the positive class's. Drop --positive.")
        extras = [name for name in (columns.weights, columns.offset, groups) if name]
        if file is None:
            geo, found = library.load(), table.breast_cancer()
        else:
            chosen = {
                key: names(getattr(columns, key)) for key in ("features", "drop", "categorical")
            }
            missing = "keep" if columns.impute else "drop"
            with ThreadPoolExecutor(1) as pool:  # JAX loads while the file is read.
                loading = pool.submit(library.load)
                found = reading.read(
                    file,
                    columns.target,
                    soft=columns.soft,
                    extras=extras,
                    missing=missing,
                    stream=columns.stream,
                    **chosen,
                    **layout.dialect,
                )
            geo = loading.result()
        positive = found.positive(columns.positive)
        note(str(found))
        holds = "which holds shares of the label" if columns.soft else "whose positive label is"
        note(f"Target {found.target!r}" + f", {holds} {positive!r}" * (positive is not None) + ".")
        options = _options(fitting, found) | {
            "positive": positive,
            "impute": columns.impute,
            "sample_weight": found.extras.get(columns.weights or ""),
            "offset": found.extras.get(columns.offset or ""),
        }
        return cls(geo, found, options, found.extras.get(groups or ""), tuple(names(layout.na)))

    @property
    def rows(self) -> tuple[Any, Any]:
        return self.table.X, self.table.y

    @property
    def by_row(self) -> dict[str, Any]:
        return {name: self.options[name] for name in ("sample_weight", "offset")}

    def say_units(self, matter: bool) -> None:
        if matter and self.options["standardize"]:
            note("Penalties and distances are in standard deviations; weights in the file's units.")

    def decided(self, fit: Any, deciding: Deciding, cv: Any = None) -> Any:
        """With the threshold and the calibration that were asked for."""
        folds = {"folds": 5, "groups": self.groups, "seed": self.options["seed"]}
        if aims := deciding.aims:
            if deciding.threshold is not None:
                raise ValueError("Give --threshold, or an aim from which to choose it, not both.")
            how = aims | self.by_row | ({} if cv else folds)
            fit = self.geo.choose_threshold(cv or fit, *self.rows, **how)
        if deciding.calibrate:
            fit = self.geo.calibrate(
                fit, *self.rows, **folds, sample_weight=self.options["sample_weight"]
            )
        fit = fit if deciding.threshold is None else fit.with_threshold(deciding.threshold)
        return replace(fit, target=self.table.target, na=self.na)

    def save(self, fit: Any, out: Path | None) -> None:
        if out is not None:
            self.geo.save(fit, out)
            note(f"Saved the model to {str(out)!r}.")

    def described(self, fit: Any) -> dict[str, Any]:
        """For --json."""
        table, features = self.table, fit.feature_names
        labels = fit.classes.tolist()
        planes = [dict(zip(features, w, strict=True)) for w in fit.coef.reshape(-1, len(features))]
        two = len(labels) == 2
        return {
            "status": fit.status.value,
            "objective": fit.objective,
            "rows_used": table.rows_used,
            "rows_dropped": table.rows_in_file - table.rows_used,
            "missing": table.missing,
            "kinds": table.kinds,
            "left_out": table.left_out,
            "target": table.target,
            "classes": labels,
            "positive": labels[1] if two else None,
            "device": fit.device,
            "loss": str(fit.loss),
            "params": fit.loss.params,
            "collapsed": fit.collapsed,
            "remarks": remarks(fit),
            "l1": fit.l1,
            "l2": fit.l2,
            "standardize": fit.recipe.standardize,
            "threshold": fit.threshold,
            "intercept": fit.intercept if two else dict(zip(labels, fit.intercept, strict=True)),
            "coef": planes[0] if two else dict(zip(labels, planes, strict=True)),
        }


def _options(fitting: Fitting, table: Any) -> dict[str, Any]:
    known = {key(name): name for name in table.kinds}

    def column(typed: str) -> str:
        return typed if typed in table.kinds else known.get(key(typed), typed.strip())

    def pairs(text: str) -> list[tuple[str, str]]:
        return [pair.rpartition("=")[::2] for pair in names(text)]

    def ends(text: str) -> tuple[float | None, ...]:
        if text.count(":") != 1:
            raise ValueError(f"--bounds needs column=low:high, not {text!r}.")
        return tuple(number(end, "--bounds") if end.strip() else None for end in text.split(":"))

    class_weight: Any = fitting.class_weight.strip().lower() or None
    if class_weight not in (None, "balanced"):
        labels = table.labels
        class_weight = {
            labels[matching(label, labels, "a label")]: number(weight, "--class-weight")
            for label, weight in pairs(fitting.class_weight)
        }
    products = [tuple(map(column, term.split("*"))) for term in names(fitting.interactions)]
    factors = {column(n): number(x, "--penalty-factor") for n, x in pairs(fitting.penalty_factor)}
    plain = ("standardize", "degree", "unseen", "solver", "tol", "max_steps", "seed", "device")
    return {name: value for name in plain if (value := getattr(fitting, name)) is not None} | {
        "fit_intercept": fitting.intercept,
        "class_weight": class_weight,
        "interactions": products == [("all",)] or products,
        "penalty_factor": factors or None,
        "bounds": {column(name): ends(text) for name, text in pairs(fitting.bounds)} or None,
    }


def remarks(fit: Any) -> list[str]:
    """What a table of the weights does not show."""
    lines = losses.described(fit.loss, fit.classes.tolist())
    if fit.collapsed:
        lines.append(
            f"One-vs-rest has collapsed: the planes of {listing(fit.collapsed)} say "
            '"never this class". Fit the classes together, with --loss mae or --loss gce.'
        )
    return lines


def weights_table(fit: Any) -> str:
    heading = f"Loss {fit.loss}: {fit.status.value}, objective {fit.objective:.8g}."
    heading += f" The threshold is {fit.threshold:.4g}." if fit.cutoff else ""
    values = [*fit.coef.ravel(), *fit.intercept.reshape(-1)]
    rows = [
        row
        for row in zip(fit.terms + fit.intercept_terms, values, strict=True)
        if row[1] or not fit.l1
    ]
    notes = [f"{len(values) - len(rows):,} other weights are 0."] * (len(rows) < len(values))
    return Page(
        [heading], {"term": [t for t, _ in rows], "coef": [v for _, v in rows]}, notes
    ).text()
