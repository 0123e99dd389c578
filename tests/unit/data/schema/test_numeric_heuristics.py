"""Times, days and ids are left out, and measurements that resemble them are not."""

import numpy as np
import pandas as pd
import pytest

from latentwatch.data.schema.infer import infer_schema
from latentwatch.data.schema.times import find_time_parser

RNG = np.random.default_rng(0)
ROWS = 1000
SECONDS = 1704067200 + RNG.integers(0, 400 * 86400, ROWS)  # from 2024 on, in no order
MOMENTS = pd.to_datetime(SECONDS, unit="s")
DAYS = [
    "%Y%m%dT000000",
    "%Y-%b-%d",
    "%d%b%Y",
    "%Y_%m_%d",
    "%Y年%m月%d日",
    "%d/%b/%Y:00:00:00 +0000",
    "%a %b %d 00:00:00 +0000 %Y",
]
OTHERS = ["%b-%y", "%B %Y", "%m/%Y", "%G-W%V", "%H.%M.%S", "%I:%M %p", "%Y-%m-%d %H:%M:%S PST", "%d.%m.%y"]


def column_of(name, values, **options):
    return infer_schema(pd.DataFrame({name: values}), **options).columns[0]


@pytest.mark.parametrize("spelling", DAYS + OTHERS)
def test_a_date_is_left_out_however_it_is_spelled(spelling):
    assert column_of("c", MOMENTS.strftime(spelling)).kind == "time"


@pytest.mark.parametrize("spelling", DAYS)
def test_a_date_that_is_left_out_can_also_order_the_rows(spelling):
    cells = pd.Series(MOMENTS[:50].strftime(spelling))
    assert find_time_parser([cells], "c").read(cells).tolist() == (SECONDS[:50] // 86400 * 86400).tolist()


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        *(("c", SECONDS * ticks, "time") for ticks in (1, 10**3, 10**6, 10**9)),
        ("c", SECONDS + RNG.random(ROWS), "time"),
        ("c", np.where(RNG.random(ROWS) < 0.2, 0, SECONDS), "time"),
        ("c", 1704067200 + 86400 * RNG.integers(0, 7, ROWS), "time"),
        ("c", 20240101 + RNG.integers(0, 7, ROWS), "time"),
        ("created", SECONDS // 60, "time"),
        ("event_day", SECONDS // 86400, "time"),
        ("time", SECONDS / 86400 + 2440587.5, "time"),
        ("Time", RNG.integers(0, 172_000, ROWS), "time"),
        ("timestamp", RNG.random(ROWS) * 5000, "time"),
        ("period", MOMENTS.strftime("%Y%m").astype(int), "time"),
        ("day", MOMENTS.day, "time"),
        ("day", MOMENTS.strftime("%d"), "time"),
        ("DayofMonth", MOMENTS.day, "time"),
        ("pickup_day", MOMENTS.day, "time"),
        ("day_of_year", MOMENTS.day_of_year, "time"),
        ("c", MOMENTS.sort_values().day, "time"),
        ("parcelid", RNG.integers(10**7, 10**8, ROWS), "id"),
        ("PID", RNG.integers(5 * 10**8, 10**9, ROWS), "id"),
        ("parcel_number", RNG.integers(10**9, 10**10, ROWS), "id"),
        ("c", RNG.permutation((RNG.integers(5000, 9000, (50, 1)) * 10**5 + np.arange(20) * 10).ravel()), "id"),
        ("c", RNG.integers(0, 2**63, ROWS), "id"),
    ],
)
def test_times_days_and_ids_are_left_out_with_a_reason(name, values, kind):
    column = column_of(name, values)
    assert (column.kind, bool(column.note)) == (kind, True)
    assert column_of(name, values, keep=[name]).monitored


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("c", RNG.normal(1.7e9, 2e7, ROWS).round()),
        ("c", RNG.normal(1.42e9, 100, ROWS)),
        ("c", RNG.integers(10**9, 4 * 10**9, ROWS)),
        ("c", RNG.lognormal(21, 1, ROWS).round()),
        ("c", RNG.lognormal(40, 3, ROWS)),
        ("c", RNG.integers(1, 32, ROWS)),
        ("c", np.full(ROWS, 1e18)),
        ("c", np.full(ROWS, 6.02214076e23)),
        ("c", RNG.integers(0, 20_000, ROWS) * 100),
        ("size_bytes", SECONDS),
        ("elapsed_time", RNG.integers(10**9, 2 * 10**9, ROWS)),
        ("time", RNG.exponential(50_000, ROWS)),
        ("lap_time", RNG.normal(90_000, 2000, ROWS)),
        ("dep_time", RNG.integers(1, 2400, ROWS)),
        ("sales_to_date", RNG.lognormal(8, 1, ROWS)),
        ("cigarettes_per_day", RNG.integers(1, 32, ROWS)),
        ("days", RNG.integers(1, 32, ROWS)),
        ("day", MOMENTS.day_of_week + 1),
        ("year_built", RNG.integers(1950, 2020, ROWS)),
        ("paid", RNG.integers(10**4, 10**7, ROWS)),
    ],
)
def test_a_measurement_that_resembles_them_is_monitored(name, values):
    assert column_of(name, values).kind == "number"


@pytest.mark.parametrize(
    "values",
    [
        ["1.2.10", "2.1.14"],
        ["18-25", "26-35"],
        ["1234-5", "5678-1"],
        ["May", "June"],
        ["4G", "5G"],
        ["1h", "4h"],
        ["1st", "11th"],
        ["1 year", "10+ years"],
        ["30 days", "never"],
        ["SKU 12", "SKU 13"],
        ["1920x1080", "1280x720"],
        ["Windows 2000", "Office 2010"],
    ],
)
def test_names_that_resemble_dates_or_quantities_are_categories(values):
    assert column_of("c", values * 50).kind == "category"
