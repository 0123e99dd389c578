"""A value means the same in every format, at `fit` and in traffic."""

import datetime
import hashlib
import json
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import latentwatch
from latentwatch.cli import send
from latentwatch.core.errors import BadInput
from latentwatch.data.manifest import read_manifest
from latentwatch.data.schema import Schema
from latentwatch.data.sources import batch_from
from latentwatch.service.ingest import native
from latentwatch.service.registry.warmup import encode_raw_rows, training_rows
from latentwatch_client.rows import plain, rows_of
from support import FIXTURES
from support.fitting import read_reference

CODES = [1234567890123456781 + step for step in range(8)]


def read(rows, **options):
    return read_reference(rows, **{"time": None, "order": "shuffle", "ignore": (), "keep": (), **options})[:2]


def saved(path, text):
    path.write_text(text)
    return path


def contents(batch):
    return np.nan_to_num(batch.numbers, nan=-1).round(6).tolist(), batch.categories.tolist()


def json_request(schema, rows):
    return native.from_document(msgspec.json.decode(msgspec.json.encode(rows))).batch(schema)[0]


def csv_request(schema, text):
    return native.from_csv(text.encode()).batch(schema)[0]


def random_table(seed, rows=120):
    """Return columns of Python values, and the batch's numbers and categories that they stand for."""
    rng = np.random.default_rng(seed)

    def with_nulls(values):
        return [None if absent else value for value, absent in zip(values, rng.random(rows) < 0.1, strict=True)]

    size, seconds, cents = rng.normal(size=rows).round(4), rng.integers(1, 200_000, rows), rng.integers(0, 10**6, rows)
    first_code = int(rng.integers(10**18, 9 * 10**18))
    codes = [first_code + int(step) for step in rng.integers(0, 8, rows)]
    columns = {
        "size": size.tolist(),
        "wait": with_nulls([datetime.timedelta(seconds=int(one)) for one in seconds]),
        "price": with_nulls([f"${one / 100:,.2f}" for one in cents]),
        "code": with_nulls(codes) if seed % 2 else codes,
        "region": with_nulls(rng.choice(["NA", "EMEA", "None", "Łódź"], rows).tolist()),
    }
    numbers = [
        [one, -1 if wait is None else second, -1 if price is None else cent / 100]
        for one, second, cent, wait, price in zip(size, seconds, cents, columns["wait"], columns["price"], strict=True)
    ]
    return columns, (
        numbers,
        [[code and str(code), region] for code, region in zip(columns["code"], columns["region"], strict=True)],
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_same_table_gives_the_same_batch_through_every_format(tmp_path, seed):
    columns, expected = random_table(seed)
    arrow = pa.table(columns)
    frame = arrow.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    records, text = arrow.to_pylist(), frame.to_csv(index=False)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=7)
    frame.astype(str).to_excel(tmp_path / "a.xlsx", index=False)  # a sheet's numbers have only 15 digits
    (tmp_path / "a.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    saved(tmp_path / "a.csv", text)
    saved(tmp_path / "a.tsv", frame.to_csv(index=False, sep="\t"))
    learned = [
        training_rows(encode_raw_rows(rows, None)) for rows in (records, native.from_csv(text.encode()).records())
    ]
    forms = [columns, records, frame, arrow, pl.from_arrow(arrow), pl.from_arrow(arrow).lazy(), *tmp_path.iterdir()]

    schemas = []
    for form in forms + learned:
        schema, batch = read(form)
        assert contents(batch) == expected
        schemas.append(schema)
    assert len({(schema.columns, schema.layout) for schema in schemas}) == 1
    schema = msgspec.json.decode(msgspec.json.encode(schemas[0], enc_hook=str), type=Schema)
    for form in *forms, frame.to_numpy(object, na_value=None), frame[list(frame)[::-1]]:
        assert contents(batch_from(schema, form)) == expected
    assert contents(csv_request(schema, text)) == expected
    for table in records, frame, frame.astype({"code": "category"}), arrow, pl.from_arrow(arrow).lazy():
        assert contents(json_request(schema, [plain(row) for row in rows_of(table)])) == expected
    (body,) = send._typed_bodies(schema, tmp_path / "a.csv", {})
    assert contents(json_request(schema, json.loads(body.content))) == expected


@pytest.mark.parametrize(
    "wrap",
    [
        np.array,
        lambda codes: np.array(codes, np.uint64) + np.uint64(0),
        lambda codes: np.ma.masked_equal(codes, CODES[0]),
        lambda codes: [[float("nan") if code == CODES[0] else code] for code in codes],
        lambda codes: pa.table({"c": pa.array(map(Decimal, codes), pa.decimal128(38, 0))}),
        lambda codes: pd.DataFrame({"c": [f"{code}.0" for code in codes]}),
    ],
)
def test_long_codes_stay_distinct(wrap):
    assert read(wrap(CODES * 10))[1].categories[1:8, 0].tolist() == list(map(str, CODES[1:]))


def test_neighbouring_codes_that_float32_would_merge_are_categories():
    codes = [family + step for family in (400_000_000_001, 500_000_000_001) for step in range(4)]
    assert read({"c": codes * 10})[1].categories[:8, 0].tolist() == list(map(str, codes))


def test_long_codes_that_would_become_equal_are_refused():
    with pytest.raises(BadInput, match="too long to stay distinct"):
        read({"c": CODES * 10}, types={"c": "number"})
    with pytest.raises(BadInput, match="Give them as integers or text"):
        read(pd.DataFrame({"c": [*CODES, None] * 10}))


def test_a_monitor_sees_traffic_move_to_one_long_code_and_a_region_turn_null():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"code": rng.choice(CODES, 1200), "region": rng.choice(["NA", "EMEA", "APAC"], 1200)})
    reference, window = latentwatch.fit(frame[:1000], window=200, flow="whiten"), frame[1000:]
    for name, cells in ("code", CODES[3]), ("region", window.region.replace("NA", None)):
        verdict = reference.test(window.assign(**{name: cells}))
        assert (verdict.drift, verdict.features[0].name) == (True, name)


@pytest.mark.parametrize(
    ("cells", "numbers", "options", "values", "note"),
    [
        ("NA EMEA APAC", "1 2 3", {}, ["NA", "EMEA", "APAC"], "NA is a value"),
        ("None _ Attached", "1 2 3", {}, ["None", None, "Attached"], "None is a value"),
        ("NA Europe Asia", "1 _ 3", {}, ["NA", "Europe", "Asia"], "NA is a value"),
        ("NA EMEA APAC", "1 NA 3", {}, [None, "EMEA", "APAC"], "written NA.*types={'c': 'category'}"),
        ("NA red blue", "1 2 3", {}, [None, "red", "blue"], "written NA"),
        ("? red blue", "1 _ 3", {}, [None, "red", "blue"], r"written \?"),
        ("NA red blue", "1 NA 3", {"types": {"c": "category"}}, ["NA", "red", "blue"], "NA is a value"),
        ("NA EMEA APAC", "1 2 3", {"missing": ["c=NA"]}, [None, "EMEA", "APAC"], "20 missing"),
    ],
)
def test_fit_settles_a_word_in_csv_for_all_traffic(tmp_path, cells, numbers, options, values, note):
    rows = [[cell.strip("_") for cell in row] for row in zip(cells.split(), numbers.split(), strict=True)] * 20
    text = "c,n\n" + "".join(f"{cell},{number}\n" for cell, number in rows)
    schema, batch = read(saved(tmp_path / "a.csv", text), **options)
    assert pd.Series([schema.columns[0].note]).str.contains(note).item()
    for found in batch, csv_request(schema, text), json_request(schema, rows):
        assert found.categories[:3, 0].tolist() == values


def test_a_word_that_the_reference_lacked_is_missing_only_where_the_format_has_no_null(tmp_path):
    schema, _ = read({"c": ["a", "b", None] * 20, "n": [1, 2, 3] * 20})
    assert json_request(schema, [["NA", "NA"], [None, 1]]).categories.tolist() == [["NA"], [None]]
    assert csv_request(schema, "c,n\nNA,1\n").categories.tolist() == [[None]]
    for rows in saved(tmp_path / "a.csv", "c,n\nNA,1\n"), np.array([["NA", "1"]]):
        assert batch_from(schema, rows).categories.tolist() == [[None]]


@pytest.mark.parametrize(
    ("cells", "numbers", "unit"),
    [
        (["10.25%", "7%", "-0.5 %"], [10.25, 7, -0.5], "%"),
        (["$1,200.00", "-$5", "($3.50)"], [1200, -5, -3.5], "$"),
        ([" 36 months", " 60 months", "1 month"], [36, 60, 1], "months"),
        (["1.200,50 €", "3 €", "€7,25"], [1200.5, 3, 7.25], "€"),
        (["950 sq ft", "1,200 sq ft", "N/A"], [950, 1200, -1], "sq ft"),
        (["21.5°C", "−3°C", "0°C"], [21.5, -3, 0], "°C"),
        ([f"{n * 7 % 41}ms" for n in range(41)], [n * 7 % 41 for n in range(41)], "ms"),
    ],
)
@pytest.mark.parametrize("types", [{}, {"x": "number"}])
def test_numbers_with_one_unit_are_numbers(tmp_path, cells, numbers, unit, types):
    text = pd.DataFrame({"x": cells * 20, "y": 1}).to_csv(index=False)
    schema, batch = read(saved(tmp_path / "a.csv", text), types=types)
    assert f"in {unit}" in schema.columns[0].note
    for found in batch, csv_request(schema, text), json_request(schema, [[cell, 1] for cell in cells]):
        assert [row[0] for row in contents(found)[0][: len(cells)]] == numbers
    with pytest.raises(BadInput, match=r"row 1, column 'x': expected a number in .*got '5 kg'"):
        json_request(schema, [[5, 1], ["5 kg", 1]])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"${n * 7 % 101}" for n in range(100)] + ["€5"], r"row 100.*expected a number in '\$'"),
        ([f"{n} {'kg' if n % 2 else 'lb'}" for n in range(100)], "one unit throughout"),
        ([f"({n}.50)" for n in range(100)], "plain numbers"),
        (["1.200 €", "950 €"] * 30, "decimal="),
    ],
)
def test_numbers_with_unclear_units_are_refused(cells, message):
    with pytest.raises(BadInput, match=message):
        read({"x": cells})


@pytest.mark.parametrize(
    ("name", "cells", "seconds"),
    [
        ("x", ["0 days 00:14:42", "-1 days +23:59:00", "2 days 00:00:00.500000"], [882, -60, 172800.5]),
        ("x", ["0:14:42", "1 day, 0:00:01", "-1 day, 23:59:00"], [882, 86401, -60]),
        ("x", ["PT14M42S", "P1DT1S", "-PT60S"], [882, 86401, -60]),
        ("x", ["3 days", "1 days", "0 days"], [259200, 86400, 0]),
        ("x", ["00:14:42", "26:00:00", "01:00:00"], [882, 93600, 3600]),
        ("call_duration", ["00:14:42", "02:00:00", "01:00:00"], [882, 7200, 3600]),
    ],
)
def test_durations_are_seconds(tmp_path, name, cells, seconds):
    frame = pd.DataFrame({name: pd.to_timedelta(seconds * 20, unit="s")})
    path = saved(tmp_path / "a.csv", pd.DataFrame({name: cells * 20}).to_csv(index=False))
    for schema, batch in read(path), read(frame):
        for found in batch, batch_from(schema, path), batch_from(schema, frame):
            assert found.numbers[:3].ravel().tolist() == seconds


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [2, 0, 1], [10, 20, 30], [1.0, 2.0, 0.5], [("a", 1), ("a", 2), ("b", 1)]]
)
def test_columns_match_by_label_whatever_its_type(tmp_path, labels):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)).round(3)).set_axis(
        pd.Index(labels, object, tupleize_cols=False), axis=1
    )
    schema, batch = read(frame)
    for order in [1, 2, 0], [2, 1, 0]:
        moved = frame.iloc[:, order]
        moved.rename(columns=str).to_parquet(tmp_path / "a.parquet")
        for rows in moved, moved.to_dict("records"), tmp_path / "a.parquet", frame.to_numpy(), frame.to_numpy(object):
            assert contents(batch_from(schema, rows)) == contents(batch)
        assert contents(batch_from(schema, moved.iloc[0])) == contents(batch[:1])


def test_numpy_durations_and_dates_keep_their_meaning_in_lists():
    waits = [np.timedelta64(minutes, "m") for minutes in (1, 2, 5)] * 20
    schema, batch = read({"wait": waits, "on": list(np.datetime64("2024-01-01") + np.arange(60) % 3)})
    assert [column.kind for column in schema.columns] == ["number", "time"]
    for found in (
        batch,
        batch_from(schema, [{"wait": wait} for wait in waits]),
        batch_from(schema, [[w] for w in waits]),
    ):
        assert found.numbers[:3].ravel().tolist() == [60, 120, 300]


def test_numbered_columns_match_by_label_in_a_file_and_from_the_client(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)).round(3))
    schema, batch = read(frame.to_numpy())
    moved = frame[[2, 0, 1]]
    assert contents(batch_from(schema, saved(tmp_path / "a.csv", moved.to_csv(index=False)))) == contents(batch)
    assert contents(csv_request(schema, moved.to_csv(index=False))) == contents(batch)
    assert contents(json_request(schema, list(rows_of(moved)))) == contents(batch)
    assert contents(batch_from(schema, moved.rename(columns=float))) == contents(batch)
    assert read(frame, ignore=[1])[0].monitored == ("x0", "x2")


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([["a", "b"], ["c"]] * 50, "lists of numbers"),
        ([[1.0], [1.0, 2.0]] * 50, "different lengths"),
        ([f"this is note {n}" for n in range(100)], "free text"),
        ([f"u{n}" for n in range(100)], "occur once"),
        (pd.date_range("2024-01-01", periods=100), "dates"),
    ],
)
def test_keep_refuses_a_column_in_which_no_drift_could_be_seen(cells, reason):
    with pytest.raises(BadInput, match=f"column 'c': keep= cannot monitor it: .*{reason}"):
        read({"c": cells, "n": [1, 2] * 50}, keep=["c"])


def test_the_subfolders_of_a_parquet_table_are_columns(tmp_path):
    pd.DataFrame({"n": [1, 2] * 30, "region": ["a/b", "EU", None] * 20}).to_parquet(tmp_path, partition_cols=["region"])
    assert set(read(tmp_path)[1].categories[:, 0]) == {"a/b", "EU", None}


def test_a_reference_of_format_1_keeps_its_reading_and_its_layout():
    schema = read_manifest(FIXTURES / "format-1/parcels").schema
    assert schema.layout == hashlib.sha256(b"(('weight', 'length'), ('route',), None)").hexdigest()[:12]
    rows = [[1, 2, cell] for cell in ("NA", "None", Decimal(CODES[0]))]
    assert batch_from(schema, rows).categories.tolist() == [[None], [None], [str(int(float(CODES[0])))]]
