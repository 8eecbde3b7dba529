"""What a cell can mean: nothing, a number under either decimal mark, a date, or a word."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from unicodedata import normalize

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
SPACES = " \t\u00a0\u202f"
INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
MINUS = "\u2212"


def _number(point: str, marks: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{marks}'’{SPACES}]\d{{3}})+)"
    return rf"[-+{MINUS}]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}  # By decimal mark.
_READS = {point: re.compile(pattern, re.ASCII).fullmatch for point, pattern in NUMBER.items()}
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
is_date = re.compile(
    r"(?:\d{4}[-/.]\d\d?(?:[-/.]\d\d?)?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?|\d\d?:\d\d(?::\d\d)?"
    rf"|(?:\w+,? )?(?:\d\d?[-. ]+{_MONTH}|{_MONTH}[-. ]+\d\d?)[-., ]+\d\d(?:\d\d)?)(?:[ t.].*)?",
    re.IGNORECASE,
).fullmatch
has_unit = re.compile(r"[-+]?(?:[$€£¥] ?[\d., ]+|[\d., ]+[$€£¥%])").fullmatch


def key(text: str) -> str:
    """Names, labels and levels match whatever their letter case and stray spaces."""
    return " ".join(normalize("NFC", text.translate(INVISIBLE)).split()).casefold()


def is_number(cell: str) -> bool:
    return any(reads(cell.strip(SPACES)) for reads in _READS.values())


class Marks(NamedTuple):
    """Cells that tell a file's decimal mark, or that would need it told."""

    point: str | None
    comma: str | None
    either: list[str]

    @classmethod
    def among(cls, cells: Iterable[str]) -> "Marks":
        found: dict[tuple[bool, ...], list[str]] = {}
        for cell in cells:
            if "." in cell or "," in cell:
                readings = tuple(bool(reads(cell.strip(SPACES))) for reads in _READS.values())
                found.setdefault(readings, []).append(cell)
        point, comma = (found.get(only, [None])[0] for only in ((True, False), (False, True)))
        return cls(point, comma, found.get((True, True), []))


def number_sql(column: str, point: str | None, missing: str, marks_numbers: bool) -> str:
    """NaN for a missing cell, and infinity for one that is no number. `missing` is a parameter.

    Without a known decimal mark, a comma is not read. `marks_numbers` says that some marks of a
    missing cell, such as -999, are numbers too.
    """
    text = f"trim({column}::VARCHAR, '{SPACES}')"
    marks = {".": ",", ",": ".", None: ""}[point]
    bare = f"translate({text}, '{MINUS}{point or '.'}{marks}''’{SPACES}', '-.')"
    pattern = (NUMBER[point] if point else _number(".", "")).replace("'", "''")
    careful = (
        f"CASE WHEN {column} IS NULL OR list_contains({missing}, lower({text})) THEN 'nan'::DOUBLE "
        f"WHEN regexp_full_match({text}, '{pattern}') THEN try_cast({bare} AS DOUBLE) END"
    )
    plain = f"try_cast({column} AS DOUBLE), " * (point != "," and not marks_numbers)
    return f"coalesce({plain}{careful}, 'inf'::DOUBLE)"
