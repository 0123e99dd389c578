"""Rows that are objects may omit keys, and may hold cells of Python's own types."""

import datetime
import enum
import json

import numpy as np
import pandas as pd
import pytest

from latentwatch.core.errors import BadInput, MissingColumn
from latentwatch.data.chunked import read_timed_batches
from latentwatch.data.schema import Column, Schema
from latentwatch.data.schema.coerce import as_category
from latentwatch.data.schema.from_pandas import extra_columns
from latentwatch.data.schema.tables import as_table
from latentwatch.data.sources import batch_from
from latentwatch.service.ingest import native
from latentwatch.service.ingest.payload import Columns
from support.fitting import read_reference
from support.tables import load_table

RNG = np.random.default_rng(0)
FULL = {"a": 1.5, "b": 2.5, "tag": "x", "emb": [1, 2], "user": {"age": 41}}


def fitted(rows, ignore=()):
    return read_reference(rows, time=None, order="shuffle", ignore=ignore, keep=())[:2]


def as_lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


def cells(batch):
    return np.nan_to_num(batch.numbers, nan=-1).tolist(), batch.categories.tolist()


@pytest.mark.parametrize("from_file", [False, True])
def test_traffic_may_omit_the_keys_that_the_reference_did(tmp_path, from_file):
    rows = [FULL, {"a": 3.5}] * 20
    (path := tmp_path / "a.jsonl").write_bytes(as_lines(rows))
    schema, batch = fitted(path if from_file else rows)
    expected = [[1.5, 2.5, 41, 1, 2], [3.5, -1, -1, -1, -1]] * 20, [["x"], [None]] * 20
    assert cells(batch) == cells(native.from_lines(as_lines(rows)).batch(schema)[0]) == expected
    for bare in batch_from(schema, pd.DataFrame({"a": [3.5]})), Columns(["a"], [np.array([3.5])]).batch(schema)[0]:
        assert cells(bare) == ([[3.5, -1, -1, -1, -1]], [[None]])
    with pytest.raises(MissingColumn, match="'a'"):
        batch_from(schema, [{"b": 1}])


def test_a_key_that_was_null_must_still_be_sent():
    with pytest.raises(MissingColumn, match="'b'"):
        batch_from(fitted([FULL, FULL | {"b": None}] * 20)[0], [{"a": 1}])


def test_the_entries_of_a_map_are_not_columns(tmp_path):
    rows = [{"a": RNG.normal(), "seen": {f"item{row}": 1}} for row in range(300)]
    (path := tmp_path / "a.jsonl").write_bytes(as_lines(rows))
    for given in path, rows, pd.DataFrame(rows):
        schema, _ = fitted(given)
        assert ([column.name for column in schema.columns], schema.monitored) == (["a", "seen"], ("a",))
        assert "'seen.item0'" in schema.notes[0]
    assert native.from_lines(as_lines(rows)).batch(schema)[1] == extra_columns(schema, as_table(rows[:9])) == []
    one = Schema(columns=(Column("seen.item7", "number"),))
    assert np.flatnonzero(batch_from(one, path).numbers == 1).tolist() == [7]


def test_an_object_that_is_null_at_first_is_opened_and_can_be_ignored():
    frame = pd.DataFrame({"a": RNG.normal(size=200), "user": [None] * 150 + [{"age": 41}] * 50})
    assert (fitted(frame)[0].monitored, fitted(frame, "user")[0].monitored) == (("a", "user.age"), ("a",))


def test_python_s_own_types_follow_the_rule_of_equality():
    plan = enum.Enum("Plan", {"BASIC": "basic"})
    spans = datetime.timedelta(seconds=90), pd.Timedelta(seconds=90), np.timedelta64(90 * 10**9, "ns")
    assert [as_category(cell) for cell in (plan.BASIC, float(np.float32(0.1)), *spans)] == ["basic", "0.1", *["90"] * 3]
    assert batch_from(Schema(columns=(Column("a", "number"),)), [{"a": spans[1]}]).numbers.tolist() == [[90]]
    with pytest.raises(BadInput, match="complex"):
        as_table(pd.DataFrame({"a": [1j]}))


def test_kinds_of_column_that_could_pass_for_others(tmp_path):
    codes = np.arange(60) % 3
    frame = pd.DataFrame(
        {
            "store": pd.Categorical(codes),
            "band": np.array(["18_24", "25_34", "35_44"])[codes],
            "month": pd.period_range("2024-01", periods=3, freq="M")[codes],
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    for given in frame, tmp_path / "a.parquet":
        assert [column.kind for column in fitted(given)[0].columns] == ["category", "category", "time"]


@pytest.mark.parametrize(("first", "rows"), [("day", 2), ("tag", 3)])
def test_a_total_in_a_request_is_skipped_unless_it_could_be_a_category(first, rows):
    schema = Schema(columns=(Column(first, "time" if first == "day" else "category"), Column("a", "number")))
    assert len(native.from_csv(f"{first},a\np,1\nq,2\nTotal,3\n".encode()).batch(schema)[0]) == rows


def test_units_with_dashes_for_the_columns_that_have_none(tmp_path):
    (path := tmp_path / "a.csv").write_text("price,count,share\n$,-,-\n" + "1,2,3\n" * 6)
    assert len(load_table(path)) == 6


def test_a_key_that_first_comes_late_in_a_file_is_missing_until_then(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(as_lines([{"a": 1, "note": "x" * 10_000}] * 300 + [{"a": 1, "b": 2}]))
    schema = Schema(columns=(Column("a", "number"), Column("b", "number")))
    (stretch,) = read_timed_batches(schema, path, 999)
    assert cells(stretch.batch)[0] == [[1, -1]] * 300 + [[1, 2]]
