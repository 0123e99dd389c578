"""A line without values is read as spacing, as padding, or as a row of missing values."""

import numpy as np
import pandas as pd
import pytest

from latentwatch.data.chunked import read_timed_batches
from latentwatch.data.schema import Column, Schema
from latentwatch.service.ingest import native

ONE = Schema(columns=(Column("a", "number"),))
TWO = Schema(columns=(Column("a", "number"), Column("b", "category")))


def first_column(batch):
    return np.nan_to_num(batch.numbers[:, 0], nan=-1).tolist()


def from_file(schema, path, **options):
    return first_column(next(read_timed_batches(schema, path, 10**6, **options)).batch)


@pytest.mark.parametrize(
    ("schema", "text", "in_a_file", "in_a_request"),
    [
        (TWO, "a,b\n\n1,x\n\n2,y\n,\n,\n\n", [1, 2], [1, 2, -1, -1]),
        (TWO, "a,b\n1,x\n" + ",\n" * 99 + "2,y\n", [1, 2], [1, *[-1] * 99, 2]),
        (
            TWO,
            "a;b\n1;x\n" + ";\n" * 100 + "2;y\n" + ";\n" * 300,
            [1, *[-1] * 100, 2],
            [1, *[-1] * 100, 2, *[-1] * 300],
        ),
        (TWO, ",\n1,x\n2,x\n", [1, 2], [-1, 1, 2]),
        (TWO, "a,b\n" + "1,x\n2,x\n,\n" * 20, [1, 2] * 20, [1, 2, -1] * 20),
        (TWO, "a,b\n,\n,\n", None, [-1, -1]),
        (TWO, ",\n", None, [-1]),
        (TWO, "a,b\n1,x\n2,y\n" + ",\n" * 20 + "Total,\n", [1, 2], None),
        (ONE, "a\n1\n\n2\n" + "\n" * 300, [1, -1, 2], [1, -1, 2]),
        (ONE, 'a\n""\n1\n""\n""\n', [-1, 1, -1, -1], [-1, 1, -1, -1]),
        (ONE, 'a\n""\n', [-1], [-1]),
        (ONE, '""\n', None, [-1]),
        (ONE, "a\n\n", None, [-1]),
        (ONE, 'a\r\r\n1\r\r\n""\r\r\n2\r\r\n', [1, -1, 2], [1, -1, 2]),
    ],
)
def test_padding_is_skipped_and_missing_rows_are_kept(tmp_path, schema, text, in_a_file, in_a_request):
    if in_a_file:
        (path := tmp_path / "a.csv").write_text(text)
        assert from_file(schema, path) == from_file(schema, path, chunk_bytes=8) == in_a_file
    if in_a_request:
        assert first_column(native.from_csv(text.encode()).batch(schema)[0]) == in_a_request


@pytest.mark.parametrize("header", [True, False])
def test_scattered_empty_rows_are_all_kept(tmp_path, header):
    frame = pd.DataFrame({"a": np.arange(500.0), "b": "x"})
    frame.iloc[np.random.default_rng(0).choice(np.arange(1, 499), 450, replace=False)] = None
    frame.to_csv(path := tmp_path / "a.csv", index=False, header=header)
    expected = frame.a.fillna(-1).tolist()
    assert first_column(native.from_csv(path.read_bytes()).batch(TWO)[0]) == expected
    assert len(native.from_csv(path.read_bytes()).records()) == 500
    assert from_file(TWO, path) == from_file(TWO, path, chunk_bytes=50) == expected


def test_a_header_above_empty_rows_names_the_columns_of_a_learning_monitor():
    assert native.from_csv(b"a,b\n" + b",\n" * 300).records() == [{"a": "", "b": ""}] * 300


def test_an_outage_is_in_its_place_in_every_format(tmp_path, caplog):
    frame = pd.DataFrame({"a": np.arange(1000.0), "b": "x"})
    frame[290:700] = None
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for name in "a.csv", "a.xlsx", "a.parquet":
        assert from_file(TWO, tmp_path / name, chunk_bytes=500) == frame.a.fillna(-1).tolist()
    note = "Read line 292, which has no values, as a row of missing values, and 409 more like it."
    assert caplog.messages == [note] * 2
