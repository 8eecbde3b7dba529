"""Values as bytes for another process: a line of JSON, and then arrays in NumPy's own format.

Reading a message builds only the types that are listed here, so it cannot run code.
"""

import json
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from io import BytesIO
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.lib.format import read_array, write_array


class Codec(NamedTuple):
    """How a value is taken apart into simpler ones, and built again from them."""

    parts: Callable[[Any], Any]
    build: Callable[..., Any]


def _pandas() -> Any:
    return import_module("pandas")


def _iso(kind: Any) -> Codec:
    return Codec(lambda x: [x.isoformat()], kind.fromisoformat)


def _collection(kind: Any) -> Codec:
    return Codec(iter, lambda *items: kind(items))


# A subclass, such as a NamedTuple, travels as the nearest of these types.
CODECS = {
    "builtins.int": Codec(lambda x: [hex(x)], lambda text: int(text, 16)),
    "builtins.complex": Codec(lambda x: [x.real, x.imag], complex),
    "builtins.bytes": Codec(lambda x: [x.hex()], bytes.fromhex),
    "builtins.list": _collection(list),
    "builtins.tuple": _collection(tuple),
    "builtins.set": _collection(set),
    "builtins.frozenset": _collection(frozenset),
    "builtins.dict": Codec(dict.items, lambda *items: dict(items)),
    # The rest can be a table's levels, labels or groups.
    "decimal.Decimal": Codec(lambda x: [str(x)], Decimal),
    "fractions.Fraction": Codec(Fraction.as_integer_ratio, Fraction),
    "uuid.UUID": Codec(lambda x: [x.hex], UUID),
    "datetime.date": _iso(date),
    "datetime.time": _iso(time),
    "datetime.datetime": _iso(datetime),
    "datetime.timedelta": Codec(lambda x: [x.days, x.seconds, x.microseconds], timedelta),
    "pandas.Timestamp": Codec(lambda x: [x.isoformat()], lambda x: _pandas().Timestamp(x)),
    "pandas.Timedelta": Codec(lambda x: [x.asm8], lambda x: _pandas().Timedelta(x)),
    "pandas.Period": Codec(
        lambda x: [x.ordinal, x.freqstr], lambda at, freq: _pandas().Period(ordinal=at, freq=freq)
    ),
    "pandas.Interval": Codec(
        lambda x: [x.left, x.right, x.closed], lambda *parts: _pandas().Interval(*parts)
    ),
}


def encoded(value: Any) -> bytes:
    """Raises a TypeError for a value that a message cannot hold."""
    arrays = BytesIO()
    line = json.dumps(_outline(value, arrays), ensure_ascii=False)
    return line.encode(errors="surrogatepass") + b"\n" + arrays.getbuffer()


def decoded(message: bytes) -> Any:
    """Bytes after the end of the message are ignored."""
    stream = BytesIO(message)
    return _built(json.loads(stream.readline()), stream)


def _outline(value: Any, arrays: BytesIO) -> Any:
    """The value as JSON, in which a list is the name of a type and then the value's parts."""
    if isinstance(value, np.generic):
        return ["scalar", _outline(np.asarray(value), arrays)]
    if isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
        return _array_outline(value, arrays)
    if value is None or isinstance(value, bool | float | str):
        return value
    for kind in type(value).__mro__:
        if (name := f"{kind.__module__.partition('.')[0]}.{kind.__name__}") in CODECS:
            return [name, *(_outline(part, arrays) for part in CODECS[name].parts(value))]
    raise _refusal(f"a value of the type {type(value).__name__}")


def _array_outline(array: np.ndarray, arrays: BytesIO) -> list[Any]:
    if array.dtype.kind == "T":  # Text of any length, which the array holds by pointers.
        known = (name for name in ("na_object", "coerce") if hasattr(array.dtype, name))
        options = {name: getattr(array.dtype, name) for name in known}
        return ["text", *(_outline(x, arrays) for x in (array.tolist(), array.shape, options))]
    if array.dtype.hasobject:
        raise _refusal("an array of objects")
    if array.dtype.isbuiltin == 2:  # A type that a library has added, such as bfloat16.
        return ["view", _outline(array.view(f"V{array.itemsize}"), arrays), array.dtype.name]
    write_array(arrays, array, allow_pickle=False)
    return ["array"]


def _refusal(what: str) -> TypeError:
    return TypeError(
        f"Processes cannot send each other {what}. Use text or numbers for labels, levels and "
        "groups."
    )


def _built(outline: Any, arrays: BytesIO) -> Any:
    if not isinstance(outline, list):
        return outline
    name, *parts = outline
    match name, [_built(part, arrays) for part in parts]:
        case "array", []:
            return read_array(arrays, allow_pickle=False)
        case "scalar", [array]:
            return array[()]
        case "view", [array, dtype]:
            return array.view(dtype)
        case "text", [cells, shape, options]:
            return np.array(cells, np.dtypes.StringDType(**options)).reshape(shape)
        case str(), parts if name in CODECS:
            return CODECS[name].build(*parts)
    raise ValueError("Another process has sent a damaged message.")
