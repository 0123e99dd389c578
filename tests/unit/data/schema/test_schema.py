"""Columns are inferred from a reference, and later rows are matched to them."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.core.errors import BadInput
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.schema.coerce import as_category
from latentwatch.data.schema.from_records import batch_from_rows
from latentwatch.data.schema.infer import infer_schema
from latentwatch.data.schema.tables import as_table
from latentwatch.data.schema.times import find_time_parser
from latentwatch.data.sources import batch_from
from latentwatch.service.ingest.kserve_v1 import Instances
from support.samples import records

SCHEMA = Schema(columns=(Column("calls", "number"), Column("label", "ignored"), Column("tier", "category")))
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("spellings", "value"),
    [
        ([2, "2", 2.0, "2.0", " 2 ", np.int8(2), np.float32(2)], "2"),
        ([True, "true", "TRUE", 1], "1"),
        ([0.1, "0.10", np.float32(0.1)], "0.1"),
        (["São Paulo", "Sa\u0303o\xa0Paulo "], "São Paulo"),
        (["0042"], "0042"),
        ([12345678901234567891, "12345678901234567891"], "12345678901234567891"),
        ([None, float("nan"), "", "NA", "null"], None),
    ],
)
def test_equal_values_of_different_types_are_one_category(spellings, value):
    assert {as_category(cell) for cell in spellings} == {value}


@pytest.mark.parametrize(
    "row",
    [
        {"calls": 3, "tier": "gold"},
        {" TIER": "gold", "Calls": "3", "label": [1]},
        [3.0, "gold"],
        [3, "anything", "gold"],
    ],
)
def test_rows_match_by_name_or_position_and_left_out_columns_are_optional(row):
    batch, unknown = batch_from_rows(SCHEMA, [row])
    assert (batch.numbers.tolist(), batch.categories.tolist(), unknown) == ([[3.0]], [["gold"]], [])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"calls": "Three", "tier": "a"}, "row 1, column 'calls': expected a number, got 'Three'"),
        ({"calls": [1], "tier": "a"}, "row 1, column 'calls'"),
        ({"calls": 1, "tier": {}}, "row 1, column 'tier'"),
        ({"calls": 1, "tier": "x" * 1001}, "1,000 characters"),
        ({"calls": 1, "CALLS": 2, "tier": "a"}, "given twice"),
        ({"calls": 1}, "row 1, column 'tier': missing.*ignore="),
        ([1], "row 1: expected 2 values.*got 1.*'tier'"),
        (7, "row 1: expected an object or a list"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(BadInput, match=message):
        batch_from_rows(SCHEMA, [[1, "a"], row])


cells = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**400), 10**400) | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["calls", "tier", "x"]), inner),
    max_leaves=8,
)


@given(st.lists(st.lists(cells, min_size=2, max_size=2) | cells, min_size=1, max_size=3))
def test_any_json_is_read_or_refused_with_its_row(rows):
    try:
        batch, _ = batch_from_rows(SCHEMA, rows)
    except BadInput as error:
        assert error.row in range(len(rows))  # noqa: PT017
    else:
        stored = Batch.unpack(batch.pack())
        np.testing.assert_array_equal(stored.numbers, batch.numbers)
        assert stored.categories.tolist() == batch.categories.tolist()


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("n", np.arange(1000), "id"),
        ("n", RNG.permutation(3000)[:1000], "id"),
        ("user_id", RNG.integers(0, 10**6, 1000), "id"),
        ("token", [f"{n:x}" for n in RNG.integers(0, 2**60, 1000)], "id"),
        ("seen", 1.7e9 + RNG.exponential(60, 1000).cumsum(), "time"),
        ("seen", pd.date_range("2024-01-01", periods=1000, freq="h"), "time"),
        ("seen", pd.date_range("2024-01-01", periods=1000).strftime("%d/%m/%Y"), "time"),
        ("seen", pd.date_range("2024-01-01", periods=1000, freq="h").strftime("%b %d, %Y"), "time"),
        ("comment", [f"this is note {n}" for n in range(1000)], "ignored"),
        ("nothing", [None] * 1000, "ignored"),
        ("store", [f"{n:04}" for n in RNG.integers(0, 800, 1000)], "category"),
        ("order", RNG.integers(1, 500, 1000).cumsum(), "id"),
        ("elapsed", RNG.exponential(size=1000).cumsum(), "time"),
        ("hour", pd.date_range("2024-01-01", periods=1000, freq="h").strftime("%Y%m%d%H").astype(int), "time"),
        ("at", pd.date_range("2024-01-01", periods=1000, freq="h").strftime("%H:%M:%S"), "time"),
        ("seen", ["NA"] * 500 + ["2024-01-01"] * 500, "time"),
        ("order_date", RNG.integers(45000, 45400, 1000), "time"),
        ("salary", RNG.integers(45000, 45400, 1000), "number"),
        ("sample", np.arange(1000) % 400, "id"),
        ("app", RNG.choice(["1.2.10", "2.0.14"], 1000), "category"),
        ("band", pd.cut(RNG.random(1000), 4), "category"),
        ("air_quality_index", RNG.integers(0, 500, 1000), "number"),
        ("lifetime_value", RNG.normal(1e9, 1e7, 1000), "number"),
        ("wait", pd.to_timedelta(RNG.random(1000), unit="s"), "number"),
        ("income", RNG.integers(0, 10**6, 1000), "number"),
        ("paid", RNG.normal(size=1000), "number"),
        ("hour", np.arange(1000) % 24, "number"),
        ("flag", RNG.random(1000) < 0.5, "number"),
    ],
)
def test_columns_that_would_drift_for_ever_are_left_out(name, values, kind):
    assert infer_schema(pd.DataFrame({name: values})).columns[0].kind == kind


def test_keep_overrides_the_guess():
    assert infer_schema(pd.DataFrame({"n": np.arange(100)}), keep=["N"]).numeric == ("n",)


def test_a_stray_word_among_numbers_is_named():
    with pytest.raises(BadInput, match="row 500, column 'x'.*'oops'"):  # noqa: RUF043
        infer_schema(pd.DataFrame({"x": [*RNG.normal(size=500).astype(str), "oops"]}))


@pytest.mark.parametrize(
    "spell", [list, np.array, json.dumps, lambda v: str(np.array(v)), lambda v: str(list(np.array(v)))]
)
def test_a_list_is_one_field(spell):
    vectors = RNG.normal(size=(60, 3)).round(3)
    frame = pd.DataFrame({"emb": [spell(row) for row in vectors.tolist()], "n": 5.0, "tier": "a"})
    frame.loc[7, "emb"], vectors[7] = None, np.nan
    schema = infer_schema(frame)
    assert schema.monitored == ("n", "emb[0]", "emb[1]", "emb[2]", "tier")
    spread = [[*row, 5, "a"] for row in vectors.tolist()]
    for rows in frame, records(frame), frame.to_numpy().tolist(), spread, pd.DataFrame(spread):
        np.testing.assert_array_equal(batch_from(schema, rows).numbers, np.c_[np.full(60, 5), vectors])
    with pytest.raises(BadInput, match="row 1, column 'emb': expected a list of 3 numbers, got 2"):
        batch_from_rows(schema, [{"EMB": [1, None, 3], "n": 1, "tier": "a"}, {"emb": [1, 2], "n": 1, "tier": "a"}])


@pytest.mark.parametrize(
    ("cells", "note"),
    [([[1.0] * (n % 4 + 1) for n in range(100)], "different lengths"), ([["a", "b"]] * 100, "other than lists")],
)
def test_other_lists_are_left_out(cells, note):
    (column,) = infer_schema(pd.DataFrame({"x": cells})).columns
    assert not column.monitored
    assert note in column.note


def test_an_embedding_that_numpy_abridged_is_refused():
    with pytest.raises(BadInput, match="cut short"):
        infer_schema(pd.DataFrame({"x": [str(row) for row in RNG.normal(size=(5, 2000))]}))


def test_objects_are_spread_over_dotted_columns():
    rows = [{"input": {"age": n % 7, "home": {"zip": "0042"}}, "meta": {"host": "a"}, "p": 0.5} for n in range(50)]
    schema = infer_schema(as_table(rows), ignore=["meta"])
    assert schema.monitored == ("input.age", "p", "input.home.zip")
    batch, unknown = batch_from_rows(schema, [rows[3] | {"other": {"a": 1}}])
    assert (batch.numbers.tolist(), batch.categories.tolist(), unknown) == ([[3, 0.5]], [["0042"]], ["other"])
    batch, unknown = batch_from_rows(schema, [{"input": None, "p": 0.5}])
    assert (np.isnan(batch.numbers).tolist(), batch.categories.tolist(), unknown) == ([[True, False]], [[None]], [])
    instances = Instances([{"input": {"age": 3, "home": {"zip": "0042"}}}])
    assert instances.batch(infer_schema(as_table(rows), ignore=["meta", "p"]))[0].numbers.tolist() == [[3]]


def test_names_match_however_their_words_are_joined():
    schema = Schema(columns=tuple(Column(name, "number") for name in ("study_name", "hours-per-week", "x1_1", "x11")))
    row = {"X11": 4, "X1 1": 3, "hoursPerWeek": 2, "studyName": 1}
    assert batch_from(schema, [row]).numbers.tolist() == [[1, 2, 3, 4]]
    batch, unknown = batch_from_rows(schema, [row | {"study_name": 9, "x-11": 8}])
    assert (batch.numbers.tolist(), unknown) == ([[9, 2, 3, 4]], ["studyName", "x-11"])


def test_one_row_or_image_needs_no_axis_for_the_rows():
    for rows in RNG.normal(size=(5, 3)), RNG.integers(0, 256, (5, 4, 6), np.uint8):
        assert batch_from(infer_schema(rows), rows[0]).numbers.tolist() == [rows[0].ravel().tolist()]
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    assert batch_from(infer_schema(frame), frame.iloc[1]).numbers.tolist() == [[2, 4]]


def test_declared_types_override_the_guess():
    frame = pd.DataFrame({"n": np.arange(100), "zip": RNG.integers(1, 4, 100), "hour": "07", "who": 1.5})
    schema = infer_schema(frame, types={"N": "number", "zip": "category", "hour": "number", "who": "id"})
    assert (schema.numeric, schema.categorical, schema.id_column) == (("n", "hour"), ("zip",), "who")
    with pytest.raises(BadInput, match="types= takes"):
        infer_schema(frame, types={"n": "integer"})


def test_marks_of_a_missing_value_hold_for_traffic_too():
    frame = pd.DataFrame({"a": [1, 0, "unknown"], "b": [1, 0, 2], "c": ["x", "unknown", "y"]})
    schema = infer_schema(frame, missing=["unknown", "a=0"])
    for rows in frame, frame.astype(str), records(frame):
        batch = batch_from(schema, rows)
        np.testing.assert_array_equal(batch.numbers, [[1, 1], [np.nan, 0], [np.nan, 2]])
        assert batch.categories.ravel().tolist() == ["x", None, "y"]


@pytest.mark.parametrize(
    ("others", "mark", "options", "missing", "note"),
    [
        (RNG.normal(15, 8, 500), -200, {}, True, "20 missing (written -200)"),
        (RNG.integers(2, 1500, 500), -200, {}, True, "20 missing (written -200)"),
        (RNG.normal(15, 8, 500).astype(np.float32), -999.9, {}, True, "(written -999.9)"),
        (RNG.normal(15, 8, 500), -200, {"types": {"x0": "number"}}, False, "-200 to"),
        (RNG.normal(0, 150, 500).clip(-200, None), -200, {}, False, "-200 to"),
        (RNG.integers(1, 6, 500), -999, {"missing": ["unknown"]}, True, "(written -999)"),
        (RNG.choice([-50, 0, 50, 100], 500), -100, {}, False, "-100 to"),
        (RNG.normal(15, 8, 500), 9999, {}, False, "missing=['9999']"),
    ],
)
def test_an_evident_sentinel_is_read_as_missing(others, mark, options, missing, note):
    values = np.where(np.arange(500) % 25 == 3, mark, others).astype(others.dtype)[:, None]
    schema = infer_schema(values, **options)
    assert note in schema.columns[0].note
    assert np.isnan(batch_from(schema, values).numbers).sum() == 20 * missing
    assert np.isnan(batch_from_rows(schema, [[mark]])[0].numbers).item() == missing


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%d %b %Y", "%m/%d/%y %I:%M %p", "%Y/%m/%d", "%Y%m%d"],
)
@pytest.mark.parametrize("chunk", [1, 40])
def test_date_spellings_give_the_same_times(spelling, chunk):
    cells = pd.Series(pd.date_range("2024-05-01", periods=40).strftime(spelling))
    parser = find_time_parser([cells[start : start + chunk] for start in range(0, 40, chunk)], "day")
    assert (parser.tells_time, parser.in_order) == (True, True)
    assert parser.read(cells).tolist() == [1714521600 + 86400 * day for day in range(40)]


def test_ambiguous_dates_name_the_option_that_settles_them():
    cells = pd.Series(["01/01/2024", "03/02/2024"])
    with pytest.raises(BadInput, match=r"row 1.*'03/02/2024'.*dates='day-first'"):
        find_time_parser([cells], "day")
    for options, days in ({"dates": "day-first"}, 33), ({"usual": "month-first"}, 61):
        assert np.diff(find_time_parser([cells], "day", **options).read(cells)) == 86400 * days
    assert find_time_parser([cells, pd.Series(["13/02/2024"])], "day", usual="month-first").format == "%d/%m/%Y"
