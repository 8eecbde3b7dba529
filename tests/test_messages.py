"""What processes send each other arrives exactly, and can run no code."""

import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from io import BytesIO
from types import SimpleNamespace
from uuid import UUID

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from geolr_jax.hosts import Hosts
from geolr_jax.inputs import processes
from geolr_jax.inputs.labels import Coded
from geolr_jax.messages import decoded, encoded

pytestmark = pytest.mark.quick

VALUES = [
    [None, True, 0, -(2**70), 0.1, -0.0, float("nan"), float("-inf"), 1 + 2j],
    ["", "é\n\0\ud800", b"\n\0\xff", ["array"], (), ((1,), [2]), {3}, frozenset({(4, 5)})],
    {1: "a", "1": {None: 2.0}, (1, 2): []},
    [np.float32(0.1), np.float64(2), np.uint64(2**64 - 1), np.True_, np.str_("a")],
    [np.datetime64("2024-01-31"), np.timedelta64(3, "h")],
    [Decimal("1.10"), Fraction(1, 3), UUID(int=7), date(2024, 1, 31), time(8), timedelta(-1, 2)],
    [datetime(2024, 1, 31, 8, tzinfo=UTC), pd.Timestamp(1), pd.Timedelta(1), pd.Period("2024-01")],
    [
        pd.Interval(0, 1),
        pd.Interval(0.5, 1.5, "left"),
        pd.Interval(pd.Timestamp(1), pd.Timestamp(2)),
    ],
]
ARRAYS = [
    np.arange(24.0).reshape(2, 3, 4).T[::2],
    np.zeros((0, 3), np.int8),
    np.array(np.nan, ">f4"),
    np.array(["Tromsø", ""]),
    np.array([["a", "bc\0"]], "T"),
    np.array([b"a"]),
    np.array(["2024-01-31", "NaT"], "M8[s]"),
    np.ones(2, jnp.bfloat16),
]


@pytest.mark.parametrize("value", VALUES)
def test_a_value_keeps_its_type_and_digits(value):
    assert repr(decoded(encoded(value) + b"\0\0")) == repr(value)


def test_arrays_keep_their_types_and_shapes():
    for found, array in zip(decoded(encoded(ARRAYS)), ARRAYS, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
        assert found.flags.writeable


def test_integers_have_no_limit_and_a_named_tuple_becomes_plain():
    found = decoded(encoded(Hosts(True, 10**5000)))
    assert (type(found), found == (True, 10**5000)) == (tuple, True)


@pytest.mark.parametrize(
    "value", [object(), len, np.dtype(float), np.array(["a"], object), np.ma.array([1])]
)
def test_anything_else_is_refused(value):
    with pytest.raises(TypeError, match="cannot send each other"):
        encoded({"within": [value]})


def test_a_message_builds_nothing_that_is_not_listed():
    np.save(objects := BytesIO(), np.array([{}], object), allow_pickle=True)
    for message in [pickle.dumps(1), b'["builtins.print"]\n', b'["array"]\n' + objects.getvalue()]:
        with pytest.raises(ValueError, match=r"decode|damaged|allow_pickle"):
            decoded(message)


def joined(*each):
    """The labels of processes that each have one row of each of their labels, in that order."""
    parts = [Coded(np.array(list(own)), np.arange(len(own))) for own, _ in each]
    orders = [order and list(order) for _, order in each]
    answers = [
        [(part.values, part.shape) for part in parts],
        [(part.codes, order) for part, order in zip(parts, orders, strict=True)],
    ]
    hosts = SimpleNamespace(gathered=lambda _: answers.pop(0))
    return processes._all_labels(hosts, parts[0], orders[0])


@pytest.mark.parametrize("each", [[("ca", "ca"), ("ab", "ab")], [("ca", "cxab"), ("b", "cxab")]])
def test_compatible_orders_of_labels_are_joined(each):
    labels = joined(*each)
    assert (labels.ordered, "".join(labels.values)) == (True, "cab")
    assert "".join(labels) == "".join(own for own, _ in each)


@pytest.mark.parametrize(
    ("second", "message"),
    [(("ac", "ac"), "differ in the order"), (("cb", "cb"), "No process"), (("a", None), "only")],
)
def test_other_orders_are_refused(second, message):
    with pytest.raises(ValueError, match=message):
        joined(("ca", "ca"), second)
