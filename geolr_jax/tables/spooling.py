"""A sheet's columns, fetched into memory or, a chunk at a time, onto the disk."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from geolr_jax.operators.stored import Stored
from geolr_jax.tables.cells import key
from geolr_jax.tables.kinds import MOST_LEVELS
from geolr_jax.tables.sheets import Sheet
from geolr_jax.tables.spellings import Speller

BYTES_PER_CELL = 40  # At the peak of reading a table into memory and fitting it.


def is_large(sheet: Sheet, files: int) -> bool:
    """Whether so many like it might not fit in memory."""
    return BYTES_PER_CELL * files * sheet.cells > sheet.memory


def fetched(sheet: Sheet, numeric: Mapping[int, bool], streams: bool, features: Any) -> Any:
    """For each place, numbers; or else its different values, and each row's place among them.

    A stream of one of the `features` breaks off once it has too many levels to be used.
    """
    spellers = {at: Speller() for at in numeric if not numeric[at]}
    found: dict[int, Any]
    if not streams:
        found = sheet.fetch(numeric)
        found |= {at: speller.codes(found[at]) for at, speller in spellers.items()}
    else:
        found = {at: Stored(float if numeric[at] else np.int32) for at in numeric}
        wanted = set(numeric)
        for chunk in sheet.chunks(numeric):
            for at in wanted:
                found[at].append(chunk[at] if numeric[at] else spellers[at].codes(chunk[at]))
            wanted -= {at for at in wanted & spellers.keys() & features if _is_full(spellers[at])}
    return found | {at: (speller.values, found[at]) for at, speller in spellers.items()}


def _is_full(speller: Speller) -> bool:
    return len(speller) > MOST_LEVELS and (
        len({key(str(value)) for value in speller.values}) > MOST_LEVELS + 99
    )
