import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.errors import BadInput
from latentwatch.schema import Batch, Column, Schema
from latentwatch.schema.cells import batch_from_rows
from latentwatch.schema.frames import as_table, batch_from, read_times
from latentwatch.schema.infer import infer_schema
from latentwatch.schema.values import as_category
from samples import customers, records

SCHEMA = Schema(columns=(Column("calls", "number"), Column("label", "ignored"), Column("tier", "category")))
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("spellings", "value"),
    [
        ([2, "2", 2.0, "2.0", " 2 ", np.int8(2), np.float32(2)], "2"),
        ([True, "true", "TRUE", 1], "1"),
        ([0.1, "0.10", np.float32(0.1)], "0.1"),
        (["0042"], "0042"),
        ([12345678901234567891, "12345678901234567891"], "12345678901234567891"),
        ([None, float("nan"), "", "NA", "null"], None),
    ],
)
def test_one_rule_of_equality(spellings, value):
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
        ({"calls": 1}, "row 1, column 'tier': missing.*--ignore"),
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


@pytest.mark.parametrize("spelling", ["${:,.2f}", "({:.2f})", "{:.1f} kg", "{:.0f}%"])
def test_numbers_in_fancy_dress_are_not_taken_for_ids(spelling):
    with pytest.raises(BadInput, match="plain numbers"):
        infer_schema(pd.DataFrame({"x": [spelling.format(n) for n in RNG.uniform(0, 5000, 200)]}))


def read(rows):
    table = as_table(rows)
    schema = infer_schema(table)
    batch = batch_from(schema, table)
    return schema.monitored, np.nan_to_num(batch.numbers, nan=-1).round(9).tolist(), batch.categories.tolist()


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: frame.to_csv(path, index=False),
        lambda frame, path: frame.to_csv(path),
        lambda frame, path: frame.to_csv(path, index=False, sep="\t", na_rep="NA"),
        lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
        lambda frame, path: frame.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n", quoting=1),
        lambda frame, path: path.write_text("Customers, March\n\n" + frame.to_csv(index=False) + ",,,,,,,,\n\n"),
        lambda frame, path: frame.to_parquet(path.with_suffix(".parquet")),
    ],
)
def test_every_way_of_saving_a_table_reads_the_same(tmp_path, save):
    frame = customers(200, seed=1)
    frame.loc[3, ["age", "plan"]] = None
    save(frame, tmp_path / "rows.csv")
    assert read(next(tmp_path.iterdir())) == read(frame) == read(records(frame))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x,t\n4.983,"1,2"\n5.125,neither\n', (("x", "t"), [[4.983], [5.125]], [["1,2"], ["neither"]])),
        ("400,410\n0.5,0.25\n0.1,0.2\n", (("400", "410"), [[0.5, 0.25], [0.1, 0.2]], [[], []])),
        (",2.5\n1,3\n2,4\n", (("x0", "x1"), [[-1, 2.5], [1, 3], [2, 4]], [[], [], []])),
    ],
)
def test_files_that_invite_a_wrong_guess(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    assert read(tmp_path / "a.csv") == expected


def test_arrays_read_the_same_from_every_container(tmp_path):
    array = RNG.normal(size=(50, 3))
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", x=array, y=np.zeros(50))
    np.savez(tmp_path / "b.npz", first=array, second=array + 1)
    np.savetxt(tmp_path / "a.csv", array, delimiter=",")
    for rows in (
        torch.tensor(array),
        array.tolist(),
        *(tmp_path / n for n in ("a.npy", "a.npz", "b.npz:first", "a.csv")),
    ):
        assert read(rows) == read(array)
    with pytest.raises(BadInput, match="first, second"):
        as_table(tmp_path / "b.npz")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"a,b\n", "no rows"),
        ("a.csv", "a,b\né,1".encode("latin-1"), "UTF-8"),
        ("a.csv", b"a,b\n1,2\n3,4\n5,6,7\n", "line 4"),
        ("a.csv", b"a,b,c\n1,2,3\n4,5,6\n7,8\n", "line 4"),
        ("a.csv", b"a;b\n1,234;x\n5,678;y\n", "decimals or thousands"),
        ("a.csv", b"a,b\nx,1\ny,2\nTotal,3\n", "last row is a total"),
        ("a.csv", b'a,b\n1,x\n1,x\n2,"oops\n1,y\n1,y\n', "line 4 opens a quote"),
        ("a.parquet", b"nonsense", "cannot read"),
        ("a.npy", b"nonsense", "cannot read"),
        ("a.npz", b"nonsense", "cannot read"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(BadInput, match=message):
        as_table(tmp_path / name)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%d %b %Y"])
def test_date_spellings_give_the_same_times(spelling):
    days = pd.date_range("2024-01-01", periods=40)
    times, are_seconds = read_times(pd.Series(days.strftime(spelling)), "day")
    assert are_seconds
    assert times.tolist() == [1704067200 + 86400 * day for day in range(40)]


def test_ambiguous_dates_are_refused():
    with pytest.raises(BadInput, match="day or the month first"):
        read_times(pd.Series(["01/02/2024", "03/02/2024"]), "day")
