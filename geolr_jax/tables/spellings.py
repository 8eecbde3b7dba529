"""Which of a text file's spellings are one level, and which mean a missing value."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from geolr_jax.inputs.checks import listing, quoted
from geolr_jax.inputs.levels import UNKNOWN, places_among
from geolr_jax.tables.cells import MISSING, is_number, key, tidied
from geolr_jax.tables.dialects import Dialect

ABSENT = -3  # The place of a missing value, beside those that `places_among` gives.
STRAY = 20  # A spelling is a slip if another is so many times as common.
# These are words, though they are as short as codes or are often written in capitals.
WORDS = re.compile(
    "yes|no|ok|on|off|up|down|ja|si|oui|non|true|false|male|female|man|woman|mr|ms|dr|"
    "low|mid|medium|high|good|bad|pass|fail|pos|neg|left|right|none|other",
    re.IGNORECASE,
)
INITIALS = {"y", "n"}, {"m", "f"}, {"m", "w"}, {"t", "f"}
REGIONS = re.compile(
    "EU|AS|AF|SA|OC|AN|ME|ROW|EMEA|APAC|APJ|LATAM|Europe|Asia|Africa|Oceania", re.IGNORECASE
)


class Speller:
    """Numbers the different values of a column, in the order in which they come. None is −1."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = defaultdict(itertools.count().__next__, {None: -1})

    def __len__(self) -> int:
        return len(self._numbers) - 1

    def codes(self, values: np.ndarray) -> np.ndarray:
        return np.fromiter(map(self._numbers.__getitem__, values), np.int32, len(values))

    @property
    def values(self) -> list[Any]:
        return list(self._numbers)[1:]


def unquoted(cell: str) -> str:
    """A quote that follows spaces is not taken off by the parser."""
    text = cell.strip()
    return text[1:-1] if text[1:] and text[0] == text[-1] == '"' else text


class Cleaned(NamedTuple):
    level_of: dict[str, str]  # By cell. One that means a missing value has no entry.
    doubt: str  # Why the column cannot be used until an option settles it.


def cleaned(name: str, cells: Counter[str], dialect: Dialect) -> Cleaned:
    """From the count of each cell in all files. A level is shown in its commonest spelling."""
    spellings, rows = list(map(unquoted, cells)), cells
    if spellings != list(cells):
        rows = Counter()
        for spelling, count in zip(spellings, cells.values(), strict=True):
            rows[spelling] += count
    present, doubt = _present(name, sorted(rows, key=rows.__getitem__, reverse=True), dialect)
    level_of = dict(zip(present, present, strict=True))
    if not dialect.is_verbatim(name):
        groups, unclear = _groups(present, rows, cells, dialect.ignores_case(name))
        level_of |= {spelling: group[0] for group in groups for spelling in group}
        if unclear:
            doubt = (
                f"Column {quoted(name)} has {listing(unclear, 4)}, which could be one level or "
                "several. Name it in --ignore-case to merge them, or in --verbatim to keep them "
                "apart."
            )
    if rows is not cells:
        pairs = zip(cells, spellings, strict=True)
        level_of = {cell: level_of[spelling] for cell, spelling in pairs if spelling in level_of}
    return Cleaned(level_of, doubt)


def _present(name: str, spellings: list[str], dialect: Dialect) -> tuple[list[str], str]:
    """Those that do not mean a missing value, and any doubt about that."""
    marks = _marks(name, dialect)
    absent = dict.fromkeys(spelling for spelling in spellings if key(spelling) in marks)
    present = list(itertools.filterfalse(absent.__contains__, spellings))
    codes = [spelling for spelling in absent if _may_be_code(spelling, dialect)]
    if not codes or (is_code := _is_code(codes[0], present)) is False:
        return present, ""
    if is_code:
        return [x for x in spellings if x in codes or x not in absent], ""
    return present, (
        f"In column {quoted(name)}, {quoted(codes[0])} beside {listing(present, 3)} could be a "
        f"level or a missing value. Pass --na {codes[0]} if it is missing, or name the column in "
        "--verbatim."
    )


def _groups(
    spellings: list[str], rows: Counter[str], cells: Counter[str], ignores_case: bool
) -> tuple[Iterable[list[str]], list[str]]:
    """The spellings of each level that has several, and a group that may be one level or more.

    `rows` counts spellings, and `cells` counts them with their stray spaces.
    """
    counts, unclear = Counter(folded := list(map(_folded, spellings))), []
    groups = _grouped(itertools.compress(spellings, (counts[x] > 1 for x in folded)), _folded)
    if ignores_case:
        return groups.values(), []
    mixed = [group for group in groups.values() if len({*map(_bare, group)}) > 1]
    initials = set().union(*(pair for pair in INITIALS if pair <= counts.keys()))
    words = {id(group) for group in mixed if _is_one_word(group) or _folded(group[0]) in initials}
    neat = {unquoted(cell) for cell in cells if cell == cell.rstrip()} if mixed else set()
    are_pairs = bool(mixed) and all(map(_is_doubled, counts))
    for group in (group for group in mixed if id(group) not in words):
        is_rare = _are_rare(group, rows) and not are_pairs  # A genotype may well be rare.
        is_slip = words or is_rare or len(neat.intersection(group)) == 1
        if _are_genotypes(group) and not is_rare:
            del groups[_folded(group[0])]
            groups |= _grouped(group, _bare)
        elif not (is_slip and _may_be_slips(group)):
            unclear = group
    return groups.values(), unclear


def places_in_model(
    name: str, cells: Sequence[str], levels: Sequence[Any], dialect: Dialect
) -> np.ndarray:
    """As `places_among`, or else by a loose spelling that suits one level alone, or ABSENT."""
    places, marks = places_among(cells, levels), _marks(name, dialect)
    if not (unknown := np.flatnonzero(places == UNKNOWN).tolist()):
        return places
    spellings = [unquoted(cells[at]) for at in unknown]
    if dialect.is_verbatim(name):
        found = places_among(spellings, levels)
    else:
        found = loose_places(spellings, levels, dialect.decimal, dialect.ignores_case(name))
    for at in np.flatnonzero(found == UNKNOWN):
        if key(spellings[at]) in marks:
            found[at] = ABSENT
    places[unknown] = found
    return places


def loose_places(
    spellings: Sequence[str],
    levels: Sequence[Any],
    decimal: str | None = None,
    ignores_case: bool = False,
) -> np.ndarray:
    """As `places_among`, or else whatever the letter case, stray spaces and a last full stop."""
    places = places_among(spellings, levels)
    unknown = np.flatnonzero(places == UNKNOWN).tolist()
    bare = [_bare(spellings[at]) for at in unknown]
    numbers = [x.replace(",", ".") if decimal != "." and is_number(x) else x for x in bare]
    places[unknown] = places_among(numbers, levels)
    texts = {level: place for place, level in enumerate(levels) if isinstance(level, str)}
    groups = _grouped(texts, _folded)
    for at, spelling in zip(unknown, bare, strict=True):
        group = groups.get(spelling.casefold(), [])
        same = [level for level in group if _bare(level) == spelling]
        is_slip = _may_be_slips([spelling, *group]) and not _are_genotypes([spelling, *group])
        suited = same or (group if is_slip or ignores_case else [])
        if places[at] == UNKNOWN and len(suited) == 1:
            places[at] = texts[suited[0]]
    return places


def _marks(name: str, dialect: Dialect) -> set[str]:
    return {"", *dialect.marks} if dialect.is_verbatim(name) else {*MISSING, *dialect.marks}


def _bare(spelling: str) -> str:
    """Without what never tells levels apart: stray spaces, full width and a last full stop."""
    text = tidied(spelling)
    stem = text.rstrip(" .。")
    return stem if stem[-1:].isalnum() or stem.endswith((")", "]")) else text


def _folded(spelling: str) -> str:
    return _bare(spelling).casefold()


def _grouped(spellings: Iterable[str], by: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for spelling in spellings:
        groups.setdefault(by(spelling), []).append(spelling)
    return groups


def _may_be_code(spelling: str, dialect: Dialect) -> bool:
    return spelling.lower() == "na" and "na" not in dialect.marks


def _is_code(mark: str, levels: Collection[str]) -> bool | None:
    """Whether NA is a level among these, as North America or sodium is. None if it is unclear."""
    if regions := sum(bool(REGIONS.fullmatch(level)) for level in levels):
        if 2 * regions >= len(levels):
            return True
        if len(levels) < 10:  # Among many, such as all countries, one says nothing.
            return None
    codes = [level for level in levels if len(level) == 2 or not WORDS.fullmatch(level)]
    if 2 * len(codes) <= len(levels) or all(map(WORDS.fullmatch, levels)):
        return False
    if set("".join(codes)) <= set("ACGT") or set("".join(codes)) <= set("IVX"):
        return False  # They are pairs of DNA bases, or Roman numerals.
    if mark.istitle():  # No program writes a missing value so.
        return all(len(code) <= 2 and code.istitle() for code in codes)
    case = str.isupper if mark.isupper() else str.islower
    alike = [code for code in codes if code.isalpha() and case(code) and len(code) > 1]
    are_short = 2 * sum(len(code) == 2 for code in alike) >= len(levels)
    are_capitals = mark.isupper() and alike == codes and max(map(len, codes)) <= 5
    return None if are_short or are_capitals else False


def _is_doubled(text: str) -> bool:
    text = text.replace("/", "").lower()
    return text.isalpha() and text[::2] == text[1::2]


def _are_genotypes(group: list[str]) -> bool:
    """Such as AA, Aa and aa: pairs of one letter, and a pair whose two cases differ."""
    texts = [_bare(spelling).replace("/", "") for spelling in group]
    return all(map(_is_doubled, texts)) and any(x[::2] != x[1::2] for x in texts)


def _may_be_slips(group: list[str]) -> bool:
    """In a short code such as mW, an unusual case is meant."""
    return all(len(text) > 4 or _is_usual(text) for text in map(_bare, group))


def _is_usual(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())


def _is_one_word(group: list[str]) -> bool:
    """Whether the case differs as people type a word, and not as in the codes mW and MW."""
    texts = set(map(_bare, group))
    runs = zip(*(re.findall(r"[^\W\d_]+", text) for text in texts), strict=False)
    differing = [run[0].lower() for run in runs if len(set(run)) > 1]
    return (
        _may_be_slips(group)
        and sum(not _is_usual(text) for text in texts) < 2
        and any(
            WORDS.fullmatch(run) or (len(run) > 3 and not _is_doubled(run)) for run in differing
        )
    )


def _are_rare(group: list[str], rows: Counter[str]) -> bool:
    """Of the spellings whose case differs from the first one's."""
    usual = sum(rows[spelling] for spelling in group if _bare(spelling) == _bare(group[0]))
    others = sum(rows[spelling] for spelling in group) - usual
    return STRAY * others <= usual or (others == 1 and usual >= STRAY / 4)
