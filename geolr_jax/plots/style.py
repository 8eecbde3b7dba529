"""Colours that colour-blind readers can tell apart, and names that fit on a picture."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from geolr_jax.inputs.tabular import printable

# Okabe and Ito's, and then those farthest from them under each kind of colour blindness.
COLORS = {
    "distance": "#D55E00",
    "squashed": "#009E73",
    "log": "#0072B2",
    "sigmoid": "#AABB77",
    "probit": "#56B4E9",
    "hinge": "#000000",
    "squared_hinge": "#666677",
    "exponential": "#883300",
    "squared": "#E69F00",
    "brier": "#332299",
    "focal": "#7B08F7",
    "gce": "#C510A5",
    "mae": "#BDA5A5",
    "sce": "#215231",
    "poly": "#84425A",
    "smoothed": "#102931",
    "forward": "#520000",
    "modified_huber": "#3A2921",
}
SPARE = ("#CC79A7", "#660055", "#9977FF", "#776644")
# Paul Tol's, for what is not a loss: classes, features, optimisers.
SERIES = ("#DDAA33", "#332288", "#44AA99", "#CC6677", "#88CCEE", "#117733", "#882255", "#AA4499")
MARKERS = ("s", "o", "^", "D", "v", "P", "X")
DASHES = ("-", "--", ":", "-.")
INK, PLANE, FAINT = "#333333", "#888888", "#BBBBBB"  # PLANE is for one that has no loss.
LONGEST_NAME = 40


def color(loss: Any) -> str:
    """The colour of a loss or its name. A new one takes a spare colour, and keeps it."""
    return COLORS.setdefault(str(loss), SPARE[(len(COLORS) - _BUILT_IN) % len(SPARE)])


_BUILT_IN = len(COLORS)


def series(index: int) -> str:
    return SERIES[index % len(SERIES)]


def marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def lines(colors: Iterable[str]) -> list[dict[str, Any]]:
    """The styles of lines in these colours. A colour that comes again gets other dashes."""
    seen: Counter[str] = Counter()
    looks = []
    for each in colors:
        lap, place = divmod(seen[each], len(DASHES))
        looks.append(
            {"color": each, "linestyle": DASHES[place], "linewidth": max(0.5, 2 - 0.7 * lap)}
        )
        seen[each] += 1
    return looks


def count(total: float) -> str:
    """A number of rows, which soft labels can make a fraction."""
    return f"{total:,.1f}".removesuffix(".0")


def place(point: Any) -> str:
    return "({:.4g}, {:.4g})".format(*point).replace("-", "−")


def short(name: Any) -> str:
    """Shorten a long name in the middle, since a category's level stands at its end."""
    text, half = printable(str(name)), LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"
