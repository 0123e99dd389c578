"""Which names the silence of a column covers. test_delivery_policy.py tests what is sent."""

import pytest

from latentwatch.alarms.events import Event
from latentwatch.alarms.silences import MOST_COLUMNS, Silences
from latentwatch.core.errors import TooLarge
from latentwatch.core.results import Silence

COLUMNS = ["price", "price usd", "prices", "emb", "user.age", "user.plan", "distance", "carrier"]


def is_silenced(columns, *names, **fields):
    data = {"features": [{"name": name, "change": "up"} for name in names]} | fields
    return Silences().begun(Silence(9), columns, COLUMNS, 0).until(Event("drift.started", "", data)) == 9


@pytest.mark.parametrize(
    ("column", "name", "covered"),
    [
        ("price", "price", True),
        ("price", "price level", True),
        ("price", "prices", False),
        ("price", "price usd", False),
        ("price", "price usd level", False),
        ("emb", "emb[197]", True),
        ("emb[1]", "emb[197]", False),
        ("emb[1]", "emb", False),
        ("user", "user.age", True),
        ("user.age", "user.plan", False),
    ],
)
def test_a_silence_covers_a_columns_parts_and_no_other_column(column, name, covered):
    assert is_silenced([column], name) is covered


def test_a_slice_is_silenced_by_the_column_that_changed():
    fields = {"slice": {"carrier": "WN"}, "findings": [{"subject": {"column": "distance", "slice": ["carrier", "WN"]}}]}
    assert [is_silenced([column], "distance", **fields) for column in ("distance", "carrier")] == [True, False]


def test_a_column_that_is_listed_without_a_change_does_not_count():
    assert is_silenced(["price"], features=[{"name": "price", "change": "up"}, {"name": "emb", "change": ""}])


def test_the_records_are_bounded_and_those_in_force_are_kept():
    silences = Silences().begun(Silence(10**6), ["long"], (), 0)
    for now in range(5 * MOST_COLUMNS):
        silences = silences.begun(Silence(now + 1), [f"c{now}"], (), now)
    assert (len(silences.columns), list(silences.of_columns(1000))) == (2 * MOST_COLUMNS, ["long"])
    with pytest.raises(TooLarge, match="whole monitor"):
        silences.begun(Silence(2000), [f"d{n}" for n in range(MOST_COLUMNS)], (), 1000)
