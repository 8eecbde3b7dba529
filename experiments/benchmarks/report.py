"""The benchmark's tables and its chart."""

import os
import platform
from importlib.metadata import version

import numpy as np
from matplotlib.figure import Figure

MET, MISSED, UNSET = "#2a7f62", "#c8553d", "#8a8a8a"


def markdown(rows):
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def heading():
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scikit-learn"))
    return f"Python {platform.python_version()}, {versions}, {os.cpu_count()} cores."


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.099 else f"{1e3 * seconds:.2g} ms"


def ratios(results):
    def row(result):
        ratio, must = result["ratio"], result["must"]
        verdict = "" if must is None else f"{must}×" + ", **missed**" * (ratio < must)
        return {
            "workload": result["title"],
            "X": " × ".join(f"{length:,}" for length in result["shape"]),
            "ours": duration(result["warm"]),
            "fastest peer": f"{duration(result['theirs'])}, {result['peer']}",
            "ratio": f"{ratio:.2g}×",
            "must": verdict,
            "first call": duration(result["first"]),
            "peak": f"{result['peak'] / 1e9:.2f} GB",
        }

    return [row(result) for result in results.values()]


def setups(results):
    return [
        {
            "workload": r["title"],
            "peer": r["peer"],
            "setup": r["how"],
            "our error": f"{r['error']:.0e}",
        }
        for r in results.values()
    ]


def chart(results):
    results, places = list(results.values()), np.arange(len(results))
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    warm, first = (np.array([r["theirs"] / r[k] for r in results]) for k in ("warm", "first"))
    must = np.array([r["must"] or np.nan for r in results])
    kinds = {MET: "warm, target met", MISSED: "warm, target missed", UNSET: "warm, no target"}
    colours = np.select([warm >= must, warm < must], [MET, MISSED], UNSET)
    for colour, label in kinds.items():
        if (shown := colours == colour).any():
            axes.barh(places[shown], warm[shown] - 1, left=1, color=colour, label=label)
    axes.plot(must, places, "k|", markersize=14, markeredgewidth=2, label="target")
    axes.plot(first, places, "ko", markerfacecolor="white", markersize=5, label="first call")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="the fastest peer's time over ours (above 1, we are faster)")
    axes.xaxis.set_major_formatter("{x:g}×")
    labels = [f"{r['title']}  {r['ratio']:.2g}×" for r in results]
    axes.set_yticks(places, labels)
    axes.set_ylim(len(results) - 0.4, -0.6)
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    return figure
