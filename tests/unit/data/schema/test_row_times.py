"""A row's time has the same value in every format, and a row without one is still accepted."""

import json
from datetime import UTC, datetime

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.cli import send
from latentwatch.data.chunked import read_timed_batches
from latentwatch.data.schema import Batch, Column, Schema, row_times
from latentwatch.data.schema.from_numpy import batch_from_columns
from latentwatch.data.schema.from_records import batch_from_rows
from latentwatch.data.schema.times import find_time_parser
from latentwatch.data.sources import batch_from
from latentwatch.service.ingest import native
from latentwatch_client.rows import plain, rows_of

SECONDS = [datetime(2024, 2, day, 6, tzinfo=UTC).timestamp() for day in (3, 4, 13)]
MOMENTS = pd.Series(pd.to_datetime(SECONDS, unit="s"))
WITHOUT_PANDAS = {
    "datetimes": MOMENTS,
    "datetimes with a zone": MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "ISO": MOMENTS.dt.strftime("%Y-%m-%dT%H:%M:%S.000Z"),
    "ISO with an offset": MOMENTS.dt.strftime("%Y-%m-%d 08:00:00+02:00"),
    "seconds": pd.Series(SECONDS),
    "milliseconds": pd.Series(SECONDS).astype(int) * 1000,
    "nanoseconds": pd.Series(SECONDS).astype(int) * 10**9,
    "spreadsheet": pd.Series([45325.25, 45326.25, 45335.25]),
}
FORMATS = WITHOUT_PANDAS | {
    "slashes": MOMENTS.dt.strftime("%Y/%m/%d %H:%M"),
    "day first": MOMENTS.dt.strftime("%d/%m/%Y %H:%M"),
    "month first": MOMENTS.dt.strftime("%m/%d/%Y %I:%M %p"),
    "web log": MOMENTS.dt.strftime("%d/%b/%Y:%H:%M:%S +0000"),
    "compact": MOMENTS.dt.strftime("%Y%m%d%H").astype(int),
}


def schema_of(time_format, name="date"):
    return Schema(columns=(Column("x", "number"), Column(name, "time")), time=name, time_format=time_format)


def json_request(schema, text):
    return native.from_document(json.loads(text)).batch(schema)[0]


@pytest.mark.parametrize("name", FORMATS)
def test_every_source_gives_the_same_times(tmp_path, name):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "date": FORMATS[name]})
    schema = schema_of(find_time_parser([frame.date], "date").format)
    frame.to_csv(csv := tmp_path / "a.csv", index=False)
    frame[::-1].to_parquet(unsorted := tmp_path / "a.parquet")
    (sent,) = send._typed_bodies(schema, csv, {})
    batches = [
        batch_from(schema, frame),
        batch_from(schema, frame.to_dict("records")),
        batch_from(schema, frame.to_numpy(object)),
        batch_from(schema, csv),
        *(next(read_timed_batches(schema, path, 3)).batch for path in (csv, unsorted)),
        batch_from_columns(schema, list(frame), [cells.to_numpy() for _, cells in frame.items()])[0],
        native.from_csv(csv.read_bytes()).batch(schema)[0],
        json_request(schema, json.dumps([plain(row) for row in rows_of(frame)])),
        json_request(schema, sent.content),
    ]
    assert [Batch.unpack(batch.pack()).times.tolist() for batch in batches] == [SECONDS] * len(batches)


@pytest.mark.parametrize("name", WITHOUT_PANDAS)
def test_a_request_with_a_usual_format_does_not_call_pandas(monkeypatch, name):
    schema = schema_of(find_time_parser([FORMATS[name]], "date").format)
    monkeypatch.setattr(row_times, "parse_times", None)
    rows = [[1, plain(cell)] for cell in FORMATS[name]] + [[1, None], [1, ""], [1, "NA"]]
    np.testing.assert_array_equal(batch_from_rows(schema, rows)[0].times, [*SECONDS, *[np.nan] * 3])


def test_an_ambiguous_date_is_read_as_the_reference_wrote_it():
    rows = [{"x": 1, "date": "03/02/2024 06:00"}, {"x": 1, "date": "2024-02-04T06:00"}, {"x": 1}]
    times = batch_from_rows(schema_of("%d/%m/%Y %H:%M"), rows)[0].times
    np.testing.assert_array_equal(times, [*SECONDS[:2], np.nan])


def test_a_nested_time_is_found():
    rows = [{"x": 1, "meta": {"at": SECONDS[0]}}]
    assert batch_from_rows(schema_of(row_times.UNIX, "meta.at"), rows)[0].times.tolist() == SECONDS[:1]


def test_numbers_that_only_give_an_order_are_not_times():
    schema, frame = schema_of(row_times.SEQUENCE), pd.DataFrame({"x": [1.0, 2.0], "date": [2, 1]})
    (ordered,) = read_timed_batches(schema, frame, 2)
    assert (ordered.rows.tolist(), ordered.batch.times, batch_from(schema, frame).times) == ([1, 0], None, None)


@given(
    st.text() | st.text("0123456789-:/.TZe+ ") | st.floats() | st.integers() | st.booleans() | st.lists(st.integers()),
    st.sampled_from([None, "ISO8601", "mixed", "%d/%m/%Y", "%Y%m%d", row_times.SERIAL]),
)
def test_no_time_refuses_a_row(cell, time_format):
    batch, _ = batch_from_rows(schema_of(time_format), [{"x": 1, "date": cell}, {"x": 2, "date": SECONDS[0]}])
    assert batch.times[1] == SECONDS[0]
    assert not np.isinf(batch.times[0])


def test_rows_without_times_keep_the_bytes_of_format_1_and_join_as_unknown():
    stored = msgspec.msgpack.encode((1, 1, "<f8", np.float64(2).tobytes(), [], None))
    old = Batch.unpack(stored)
    assert (old.times, old.pack()) == (None, stored)
    timed = Batch(old.numbers, old.categories, times=np.array(SECONDS[:1]))
    np.testing.assert_array_equal(Batch.join([old, timed, old])[1:].times, [SECONDS[0], np.nan])
