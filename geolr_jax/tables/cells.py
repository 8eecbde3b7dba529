"""What a cell can mean: nothing, a number under either decimal mark, a date, or a word."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from unicodedata import normalize

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
SPACES = " \t\u00a0\u202f"
INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
# Full-width and half-width letters become the usual ones. All of NFKC would also make m² m2.
USUAL_WIDTH = {code: normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFFEF)}
MINUS = "\u2212"
_TIDY = INVISIBLE | USUAL_WIDTH


def _number(point: str, marks: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{marks}'’{SPACES}]\d{{3}})+)"
    return rf"[-+{MINUS}]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}  # By decimal mark.
_READS = {point: re.compile(pattern, re.ASCII).fullmatch for point, pattern in NUMBER.items()}
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?",
    r"\d{4}[-/]\d\d?|\d\d?/\d{4}|\d\d?:\d\d(?::\d\d)?(?:[ap]m)?",
    rf"(?:\w+,? )?(?:\d\d?(?:st|nd|rd|th)?[-. ]+{_MONTH}|{_MONTH}[-. ]+\d{{1,4}}(?:st|nd|rd|th)?)",
    r"\d\d?\.? [^\W\d]+\.? \d{4}",
)
is_date = re.compile(rf"(?:{'|'.join(_DATES)})(?:[-,. t].*)?", re.IGNORECASE).fullmatch
has_unit = re.compile(r"[-+]?(?:[$€£¥] ?[\d., ]+|[\d., ]+[$€£¥%])").fullmatch
is_quantity = re.compile(r"[-+(]?\d[\d., ]*(?:\)|[^\W\d]{1,4})?").fullmatch


def tidied(text: str) -> str:
    """Without stray spaces, and with one form of each letter."""
    if text.isascii() and text.isprintable() and " " not in text:  # As identifiers are.
        return text
    return " ".join(normalize("NFC", text.translate(_TIDY)).split())


def key(text: str) -> str:
    """Names and marks of a missing value match whatever their letter case and stray spaces."""
    return tidied(text).casefold()


def is_number(cell: str) -> bool:
    return any(reads(cell.strip(SPACES)) for reads in _READS.values())


class Marks(NamedTuple):
    """Cells that tell a file's decimal mark, or that would need it told."""

    point: str | None
    comma: str | None
    either: list[str]

    @classmethod
    def among(cls, cells: Iterable[str]) -> Marks:
        found: dict[tuple[bool, ...], list[str]] = {}
        for cell in cells:
            if "." in cell or "," in cell:
                readings = tuple(bool(reads(cell.strip(SPACES))) for reads in _READS.values())
                found.setdefault(readings, []).append(cell)
        point, comma = (found.get(only, [None])[0] for only in ((True, False), (False, True)))
        return cls(point, comma, found.get((True, True), []))


def number_sql(column: str, point: str | None, truths: bool) -> str:
    """NaN for a cell in the parameter `missing`, and infinity for one that is no number.

    With no known decimal mark, one such as 1.200 is not read. With `truths`, true is 1 and false 0.
    """
    text = f"trim({column}::VARCHAR, '{SPACES}')"
    bare = (
        f"translate({text}, '{MINUS}{point or '.'}{',' if point != ',' else '.'}''’{SPACES}', '-.')"
    )
    pattern = (NUMBER[point] if point else _number(".", "")).replace("'", "''")
    cases = [f"{column} IS NULL OR list_contains($missing, lower({text})) THEN 'nan'::DOUBLE"]
    cases += [rf"regexp_full_match({text}, '\D?[1-9]\d?\d?\.\d\d\d') THEN NULL"] * (not point)
    cases += [f"regexp_full_match({text}, '{pattern}') THEN try_cast({bare} AS DOUBLE)"]
    cases += [f"lower({text}) IN ('true', 'false') THEN (lower({text}) = 'true')::DOUBLE"] * truths
    # DuckDB's cast takes 18_24 for 1824, and +-1 for −1.
    doubts = (f"contains({column}, '{sign}')" for sign in ["_", "+-"] + ["."] * (point != "."))
    plain = f"CASE WHEN NOT ({' OR '.join(doubts)}) THEN try_cast({column} AS DOUBLE) END"
    return f"coalesce({plain}, CASE WHEN {' WHEN '.join(cases)} END, 'inf'::DOUBLE)"
