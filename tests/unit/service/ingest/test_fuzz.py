"""The decoders in this process: properties against independent readings, and damaged bodies."""

import gzip
import json
import pickle
import random

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

from latentwatch.core.errors import BadInput
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.service.ingest import registry
from latentwatch.service.ingest.request import RawRequest
from support.bodies import EVENTS, JSON, LOGGED, MLFLOW, ROWS, SELDON, V1, V2, binary, dumps, every_format, npy, tensor

BY_ROUTE = {path.replace("{name}", "{}"): one for one in registry.FORMATS for path in one.paths}
TABLE = Schema(columns=(Column("id", "id"), Column("a", "number", missing=("-999.9",)), Column("b", "category")))
ARRAY = Schema(columns=tuple(Column(f"x{i}", "number") for i in range(3)), named=False)
EMBEDDED = Schema(columns=(Column("e", "vector", length=2), Column("a", "number")))
VECTOR = Schema(columns=(Column("e", "vector", length=2),))
IMAGE = Schema(columns=(), image=(2, 3), dtype="uint8")
FRAME = pd.DataFrame({"id": [f"r{row}" for row in range(9)], "a": np.linspace(0, 1, 9), "b": list("pqrpqrpqr")})
FORMATS = {name: one for name, one in every_format(FRAME).items() if "large" not in name}


def decode(route, body, headers=JSON):
    request, wire_format = RawRequest(body if isinstance(body, bytes) else dumps(body), headers), BY_ROUTE[route]
    if wire_format.envelope.is_wrapped(request):
        request = wire_format.envelope.unwrap(request)
    return wire_format.decode(request.inflated())


def survives(route, body, headers):
    """Either a refusal that can be sent, or rows that can be stored."""
    for schema in TABLE, ARRAY, EMBEDDED, IMAGE, None:
        try:
            payload = decode(route, body, headers)
            if schema is None:
                json.dumps(payload.records(), ensure_ascii=False).encode()
            elif len(batch := payload.batch(schema)[0]):
                stored = Batch.unpack(batch.pack())
                assert stored.numbers.shape[1] + stored.categories.shape[1] == schema.width
                assert (stored.numbers.dtype, len(stored)) == (schema.dtype, len(batch))
        except BadInput as error:
            text = str(pickle.loads(pickle.dumps(error))).encode()
            assert 0 < len(text) < 5000


WORDS = "rows ids instances inputs data names ndarray tensor values shape datatype name parameters id meta puid a b e"
WORDS += " columns dataframe_split dataframe_records binary_data_size FP32 BYTES BOOL NaN -999.9 data_base64 type"
TEXT = st.sampled_from(WORDS.split()) | st.text(max_size=3)
NUMBERS = st.integers(-1, 4) | st.floats() | st.sampled_from([10**400, 2**63, 10**9])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def graft(document, value, rng):
    """The document with one part replaced, mostly a shallow one, since that is where the structure is."""
    if not document or not isinstance(document, list | dict) or rng.random() < 0.2:
        return value
    key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
    document[key] = graft(document[key], value, rng)
    return document


@settings(max_examples=40)
@given(VALUES, st.integers(0, 2**32))
def test_any_json_in_any_place_is_stored_or_refused(value, seed):
    rng = random.Random(seed)
    for route, body, headers in FORMATS.values():
        if body.startswith((b"{", b"[")) and body.endswith((b"}", b"]")):
            survives(route, dumps(graft(json.loads(body), value, rng)), headers)


def damage(body, rng):
    start = rng.randrange(min(len(body), rng.choice([150, len(body)])))
    noise = rng.choice([b"", rng.randbytes(rng.randint(1, 4)), b"9" * 12, b"-", b'"', b"\n", b"[", b"\xff" * 4, b"0"])
    return body[:start] + noise + body[start + rng.choice([0, 1, len(noise), len(noise), len(body)]) :]


def test_damaged_bodies_are_stored_or_refused():
    rng = random.Random(0)
    for route, body, headers in FORMATS.values():
        for _ in range(4 if "csv" in headers.get("content-type", "") else 25):
            survives(route, damage(body, rng), headers)


FIELDS = st.tuples(arrays.nested_dtypes(max_leaves=2) | arrays.scalar_dtypes(), st.sampled_from([(), (), (0,), (2,)]))
STRUCTS = st.builds(
    lambda names, fields: np.dtype([(name, *field) for name, field in zip(names, fields, strict=True)]),
    st.sampled_from([("a", "b", "id"), ("a", "e", "名")]),
    st.lists(FIELDS, min_size=3, max_size=3),
)


@settings(max_examples=150)
@given(st.data(), arrays.nested_dtypes(max_leaves=2) | STRUCTS)
def test_any_array_is_stored_or_refused(data, dtype):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
    blank = npy(np.zeros(shape, dtype), (3, 0))
    size = np.zeros(shape, dtype).nbytes
    for body in blank, blank[: len(blank) - size] + random.Random(size).randbytes(size):
        survives(ROWS, body, {})


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.boolean_dtypes(),
        st.tuples(st.integers(1, 4), st.just(3)),
    )
)
def test_tensors_read_as_numpy_and_tritonclient_wrote_them(values):
    native = values.astype(values.dtype.newbyteorder("="))
    sent = InferInput("x", values.shape, np_to_triton_dtype(native.dtype)).set_data_from_numpy(native)
    body, length = InferenceServerClient.generate_request_body([sent])
    for payload in (
        decode(V2, body, {"inference-header-content-length": str(length)}),
        decode(EVENTS, gzip.compress(body), LOGGED),
        decode(ROWS, npy(values)),
        decode(ROWS, npy(np.asfortranarray(values), (2, 0))),
    ):
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(payload.batch(ARRAY)[0].numbers, values.astype(float))


def test_bfloat16_and_tensors_that_are_part_json():
    halves = np.array([1.5, -3e20], ml_dtypes.bfloat16)
    head = {"name": "p", "shape": [1, 2], "datatype": "BF16", "parameters": {"binary_data_size": 4}}
    text = dumps({"inputs": [head, tensor("q", [1], "FP32", [None])]})
    batch, _ = decode(V2, text + halves.tobytes(), {"inference-header-content-length": str(len(text))}).batch(ARRAY)
    np.testing.assert_array_equal(batch.numbers, [[*halves.astype(float), np.nan]])


def test_every_format_gives_the_same_batch_and_records():
    for name, request in FORMATS.items():
        batch, extra = decode(*request).batch(TABLE)
        read = batch.ids.tolist(), batch.numbers[:, 0].tolist(), batch.categories[:, 0].tolist()
        assert (read, extra) == (tuple(FRAME.to_dict("list").values()), []), name
        last = decode(*request).records()[-1]
        cells = [last[column] for column in FRAME] if isinstance(last, dict) else last
        assert list(map(str, cells)) == ["r8", "1.0", "r"], name


@pytest.mark.parametrize(
    ("schema", "request_", "numbers"),
    [
        (EMBEDDED, (V2, {"inputs": [tensor("e", [1, 2], "FP32", [1, 2]), tensor("a", [1], "FP32", [3])]}), [[3, 1, 2]]),
        (EMBEDDED, (ROWS, npy(np.array([([1, 2], 3)], [("e", "f4", 2), ("a", "i2")]))), [[3, 1, 2]]),
        (EMBEDDED, (ROWS, npy(np.array([[1, 2, 3]]))), [[3, 1, 2]]),
        (EMBEDDED, (V1, {"instances": [{"e": [1, 2], "a": 3}]}), [[3, 1, 2]]),
        (EMBEDDED, (MLFLOW, {"inputs": {"e": [[1, 2], [4, 5]], "a": [3, 6]}}), [[3, 1, 2], [6, 4, 5]]),
        (VECTOR, (V1, {"instances": [{"e": [1, 2]}]}), [[1, 2]]),
        (VECTOR, (V2, {"inputs": [tensor("e", [2], "FP32", [1, 2])]}), [[1, 2]]),
        (ARRAY, (V1, {"inputs": {"dense": [[1, 2, 3]]}}), [[1, 2, 3]]),
        (ARRAY, (V1, {"instances": [{"dense": [1, 2, 3]}]}), [[1, 2, 3]]),
        (ARRAY, (V1, {"instances": [1, 2, 3]}), [[1, 2, 3]]),
        (
            ARRAY,
            (SELDON, {"data": {"names": ["p", "q", "r"], "tensor": {"shape": [1, 3], "values": [1, 2, 3]}}}),
            [[1, 2, 3]],
        ),
        (ARRAY, (MLFLOW, {"dataframe_split": {"columns": [0, 1, 2], "data": [[1, 2, 3]]}}), [[1, 2, 3]]),
        (ARRAY, (ROWS, b'{"rows": [[NaN, -Infinity, 1e999]]}'), [[np.nan, -np.inf, np.inf]]),
        (IMAGE, (V2, *binary(("x", [2, 3], "UINT8", bytes(range(6))))), [range(6)]),
        (IMAGE, (V2, {"inputs": [tensor("x", [1, 2, 3], "UINT8", list(range(6)))]}), [range(6)]),
        (IMAGE, (V1, {"instances": [[[0, 1, 2], [3, 4, 5]]]}), [range(6)]),
        (TABLE, (ROWS, npy(np.array([(-999.9, "p")], [("a", "f4"), ("b", "S1")]))), [[np.nan]]),
    ],
)
def test_lists_images_and_unnamed_columns(schema, request_, numbers):
    np.testing.assert_array_equal(decode(*request_).batch(schema)[0].numbers, numbers)


@pytest.mark.parametrize(
    ("request_", "ids"),
    [
        ((V2, {"id": "q", "inputs": [tensor("x", [2, 3], "FP32", [0] * 6)]}), ["q[0]", "q[1]"]),
        ((SELDON, {"meta": {"puid": "p"}, "data": {"ndarray": [[0, 0, 0]]}}), ["p"]),
        ((EVENTS, {"instances": [[0, 0, 0]]}, LOGGED), ["7d1c"]),
        ((EVENTS, {"data": {"ndarray": [[0, 0, 0]]}}, LOGGED | {"ce-requestid": "s"}), ["s"]),
        ((EVENTS, {"rows": [[0, 0, 0]], "ids": [5]}, LOGGED), ["5"]),
    ],
)
def test_request_ids_travel_with_the_rows(request_, ids):
    assert decode(*request_).batch(ARRAY)[0].ids.tolist() == ids
