"""The quick JSON parsers give what the standard library's parser gives, and the same refusals."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.core.errors import BadInput, MalformedBody
from latentwatch.data.schema import Column, Schema
from latentwatch.service.ingest import native, open_inference
from latentwatch.service.ingest.payload import Records
from latentwatch.service.ingest.request import SHORT_BYTES, RawRequest, parse_json

NUMBERS = Schema(columns=(Column("a", "number", missing=("-1",)), Column("b", "number")), dtype="float32")
MIXED = Schema(columns=(Column("a", "number"), Column("b", "category"), Column("c", "category", optional=True)))
WITH_IDS = Schema(columns=(Column("a", "number"), Column("b", "id")))
NESTED = Schema(columns=(Column("a", "number"), Column("b.c", "number")))
PADDING = " " * SHORT_BYTES  # A short body is not given to the quick parsers.

NUMBER = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**63), 2**64 - 1)
ODD = st.sampled_from([None, True, "2", " NA", "é", "[", "{", 10**30, float("nan"), [], [1], [1, 2], {"c": 1}, {}])


def outcome(decode, *arguments):
    """What each kind of monitor stores, or the words of its refusal."""

    def read(schema):
        try:
            payload = decode(*arguments)
            if schema is None:
                return json.dumps([payload.records(), payload.ids], sort_keys=True)
            batch, extra = payload.batch(schema)
            return batch.pack(), extra
        except BadInput as error:
            return type(error), str(error)

    return [read(schema) for schema in (NUMBERS, MIXED, WITH_IDS, NESTED, None)]


def assert_read_alike(wire_format, text):
    request = RawRequest((text + PADDING).encode(), {})
    assert outcome(wire_format.decode, request) == outcome(wire_format.from_document, json.loads(text))


@st.composite
def tables(draw):
    """Rows of two numbers, with at most one odd cell and one odd row."""
    rows = draw(st.lists(st.lists(NUMBER, min_size=2, max_size=2), min_size=1, max_size=4))
    if draw(st.booleans()):
        draw(st.sampled_from(rows))[draw(st.integers(0, 1))] = draw(ODD)
    return rows + draw(st.lists(ODD, max_size=1))


@given(tables(), st.sampled_from(["bare", "rows", "ids", "columns"]), st.booleans())
def test_rows_are_read_as_plain_json_is(rows, form, as_objects):
    if as_objects:
        rows = [dict(zip("ab", row, strict=False)) if isinstance(row, list) else row for row in rows]
    others = {"ids": {"ids": list(range(len(rows)))}, "columns": {"columns": ["b", "a"]}}.get(form, {})
    assert_read_alike(native, json.dumps(rows if form == "bare" else {"rows": rows, **others}))


@given(tables(), st.sampled_from(["FP32", "INT64", "BYTES"]), st.booleans())
def test_tensors_are_read_as_plain_json_is(rows, datatype, is_flat):
    data = [cell for row in rows for cell in (row if isinstance(row, list) else [row])] if is_flat else rows
    tensor = {"name": "x", "shape": [len(rows), 2], "datatype": datatype, "data": data}
    assert_read_alike(open_inference, json.dumps({"id": "r", "inputs": [tensor]}))


@pytest.mark.parametrize(
    "text",
    [
        "[[1, 2, 3], [4]]",
        "[[1, [2]], [3, 4]]",
        '{"rows": [[1, 2]], "rows": [[3, 4]]}',
        '{"rows": [[1, 2]], "ids": [[7]]}',
        '[{"a": 1, "b": 2}, {"b": 3, "a": 4, "a": 5}]',
        '[{"a": 1, "b": 2}, {"a": 3, "b": 4, "c": 5}]',
        '[{"a": 1, "b": 2, "quoted \\"key\\"": 3}]',
        '[{"a": 1e400, "b": 1e39}]',
    ],
)
def test_odd_bodies_are_read_as_plain_json_is(text):
    assert_read_alike(native, text)


def test_plain_bodies_make_no_object_for_each_number_and_no_dict_for_each_row():
    def request(document):
        return RawRequest((json.dumps(document) + PADDING).encode(), {})

    tensor = {"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, 2.5]}
    document = open_inference.parse_with_arrays(request({"inputs": [tensor]}).body, open_inference._axes)

    assert isinstance(document["inputs"][0]["data"], np.ndarray)
    assert native.decode(request({"rows": [[1, 2.5]], "ids": ["r"]})).values.tolist() == [[1, 2.5]]
    assert native.decode(request({"rows": [{"a": 1, "b": "x"}]})) == Records(["a", "b"], [(1, "x")])


def test_deep_nesting_is_refused_wherever_it_is():
    deep = "[" * 300 + "]" * 300
    with pytest.raises(MalformedBody, match="recursion"):
        parse_json(deep.encode())
    for rows in "[[1, 2]]", '[{"a": 1, "b": 2}]':
        with pytest.raises(MalformedBody, match="recursion"):
            native.decode(RawRequest(f'{{"rows": {rows}, "ids": {deep}}}{PADDING}'.encode(), {}))
