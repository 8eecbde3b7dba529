"""Too much work is refused before any is done, and a message quotes little of its input."""

import numpy as np
import pandas as pd
import pytest
from support import simulate
from typer.testing import CliRunner

import geolr_jax as geo
from geolr_jax.cli import app

pytestmark = pytest.mark.quick

X, Y = simulate(200, 4)
HUGE, LONG = 10**12, "x" * 10**6


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (geo.path, {"grid_size": HUGE}),
        (geo.leave_one_out, {"grid_size": HUGE, "l2": "auto"}),
        (geo.cross_validate, {"repeats": HUGE}),
        (geo.cross_validate, {"repeats": 1000, "grid_size": 10_000, "l2": "auto"}),
        (geo.bootstrap, {"resamples": HUGE}),
        (geo.permutation_test, {"resamples": 10**5000}),
        (geo.fit, {"degree": HUGE}),
        (geo.train, {"max_steps": HUGE}),
        (geo.ablate, {"seeds": HUGE}),
        (geo.sweep, {"seeds": range(HUGE)}),
    ],
)
def test_an_amount_of_work_has_a_limit(call, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}.* at most"):
        call(X, Y, **options)


@pytest.mark.parametrize(
    "words",
    [
        "cv --grid-size",
        "cv --repeats",
        "cv --bootstrap",
        "bootstrap --resamples",
        "fit --degree",
        "fit --max-steps",
        "ablate --seeds",
    ],
)
def test_a_command_refuses_it_before_it_reads_the_file(words):
    result = CliRunner().invoke(
        app, [*words.split(), str(HUGE), "absent.csv"], standalone_mode=False
    )
    assert words.split()[1] in result.exception.format_message()


@pytest.mark.parametrize(
    "call",
    [
        lambda: geo.fit(X, Y, LONG),
        lambda: geo.fit(X, Y, solver=LONG),
        lambda: geo.fit(X, Y, device=LONG),
        lambda: geo.fit(X, Y, positive=LONG),
        lambda: geo.fit(X, Y, class_weight=list(range(10**5))),
        lambda: geo.fit(X, Y, categorical=[LONG]),
        lambda: geo.fit(X, [LONG] * 3 + [None] * 197),
        lambda: geo.fit(X[:2], [LONG] * 2),
        lambda: geo.fit(pd.DataFrame({LONG: [np.nan, 1]}), [0, 1]),
        lambda: geo.fit(np.array([[LONG], ["1"]], object), [0, 1]),
        lambda: geo.fit(pd.DataFrame({"a": list("pq")}), [0, 1], l2=1).predict(
            pd.DataFrame({"a": [LONG]})
        ),
    ],
)
def test_a_message_quotes_at_most_a_line(call):
    with pytest.raises((ValueError, TypeError)) as caught:
        call()
    assert len(str(caught.value)) < 500
