"""What a request declares about its own data: a charset, an MLServer content type, and the reply that it wants."""

import base64
import json

import numpy as np
import pytest

from latentwatch.core.errors import BadInput
from latentwatch.data.schema import Column, Schema
from support.bodies import (
    EVENTS,
    JSON,
    LOGGED,
    MLFLOW,
    ROWS,
    SELDON,
    STRUCTURED,
    V1,
    V2,
    binary,
    post,
    rows_total,
    strings,
    structured,
    tensor,
)
from unit.service.ingest.test_fuzz import decode

CITIES = Schema(columns=(Column("n", "number"), Column("city", "category", exact=True)))
ROW = '{"n": 1, "city": "Łódź"}'
CSV = "n,city\n1,Łódź\n"
TENSORS = {"inputs": [tensor("n", [1], "INT64", [1]), tensor("city", [1], "BYTES", ["Łódź"])]}


def cities(route, body, headers):
    return decode(route, body, headers).batch(CITIES)[0].categories[:, 0].tolist()


@pytest.mark.parametrize("charset", ["iso-8859-2", "Windows-1250", '"UTF-16"', "utf-8"])
@pytest.mark.parametrize(
    ("route", "media_type", "text"),
    [
        (ROWS, "text/csv", CSV),
        (ROWS, "text/tab-separated-values", CSV.replace(",", "\t")),
        (ROWS, "application/json", f"[{ROW}]"),
        (ROWS, "application/x-ndjson", f"{ROW}\n"),
        (V1, "application/json", f'{{"instances": [{ROW}]}}'),
        (V2, "application/json", json.dumps(TENSORS, ensure_ascii=False)),
        (SELDON, "application/json", '{"data": {"names": ["n", "city"], "ndarray": [[1, "Łódź"]]}}'),
        (EVENTS, "text/csv", CSV),
        (EVENTS, "application/json", ROW),
        (EVENTS, "application/cloudevents+json", structured(data="@").decode().replace('"@"', ROW)),
    ],
)
def test_text_is_read_in_its_declared_charset(route, media_type, text, charset):
    headers = {"content-type": f"{media_type}; charset={charset}"}
    assert cities(route, text.encode(charset.strip('"')), headers) == ["Łódź"]


def test_the_charset_of_a_structured_event_applies_to_bytes_and_not_to_text():
    encoded = base64.b64encode(CSV.encode("iso-8859-2")).decode()
    for data in {"data": CSV}, {"data_base64": encoded}:
        event = structured(datacontenttype="text/csv; charset=iso-8859-2", **data)
        assert cities(EVENTS, event, STRUCTURED) == ["Łódź"]


@pytest.mark.parametrize(
    ("parameter", "status", "words"),
    [
        ("", 400, "declare its charset"),
        ("; charset=ascii", 400, "declared charset, ascii"),
        *((f"; charset={name}", 415, f"'{name}'") for name in ("klingon", "zlib", "punycode", "unicode_escape")),
    ],
)
def test_a_charset_is_never_guessed(service, parameter, status, words):
    body = "age,plan\n41,Łódź\n".encode("iso-8859-2")
    reply = post(service, ROWS, "churn", body, {"content-type": f"text/csv{parameter}"})
    assert (reply.status_code, words in reply.json()["error"]) == (status, True)


def typed(name, cells, content_type):
    """Write one input as MLServer's codecs do."""
    return tensor(name, [len(cells), 1], "BYTES", cells) | {"parameters": {"content_type": content_type}}


@pytest.mark.parametrize("route", [V2, EVENTS])
@pytest.mark.parametrize(
    ("content_type", "cell"),
    [("base64", base64.b64encode("Łódź".encode()).decode()), ("pd_json", '"Łódź"'), ("str", "Łódź"), ("np", "Łódź")],
)
def test_an_input_is_decoded_by_its_content_type(route, content_type, cell):
    numbers, when = tensor("n", [2, 1], "FP64", [1, 2]), typed("when", ["2024-01-13T00:00:00"] * 2, "datetime")
    request = {
        "parameters": {"content_type": "pd"},
        "inputs": [numbers, when, typed("city", [cell, None], content_type)],
    }
    assert cities(route, request, JSON) == ["Łódź", None]


def test_a_binary_input_is_decoded_by_its_content_type():
    cells = strings([base64.b64encode("Łódź".encode())])
    body, _ = binary(("n", [1], "UINT8", b"\x01"), ("city", [1], "BYTES", cells))
    body = body.replace(b"}}]", b', "content_type": "base64"}}]')
    assert cities(EVENTS, body, LOGGED) == ["Łódź"]


@pytest.mark.parametrize("alone", [False, True])
def test_a_list_column_of_the_pandas_codec_is_a_vector(alone):
    columns = (Column("e", "vector", length=2), Column("city", "category"))[: 2 - alone]
    inputs = [typed("e", ["[0.5,1]", "null", "[2,3]"], "pd_json"), typed("city", list("abc"), "str")][: 2 - alone]
    payload = decode(V2, {"id": "r", "inputs": inputs})
    batch, _ = payload.batch(Schema(columns=columns))
    np.testing.assert_array_equal(batch.numbers, [[0.5, 1], [np.nan, np.nan], [2, 3]])
    assert batch.ids.tolist() == ["r[0]", "r[1]", "r[2]"]
    assert payload.records()[0]["e"] == [0.5, 1]


@pytest.mark.parametrize(
    ("request_type", "input_type", "cell", "words"),
    [
        ("pd", "rot13", "a", "column 'city': the content_type 'rot13' is not supported"),
        ("arrow", "str", "a", "the content_type 'arrow' is not supported"),
        ("pd", ["str"], "a", "is not supported"),
        ("pd", "base64", "not base64!", "row 1, column 'city': the value is not valid base64"),
        ("pd", "pd_json", "[1,", "row 1, column 'city': the value is not valid pd_json"),
        ("pd", "pd_json", 7, "row 1, column 'city': the value is not valid pd_json"),
    ],
)
def test_an_unknown_content_type_and_data_that_does_not_fit_one_are_refused(request_type, input_type, cell, words):
    with pytest.raises(BadInput, match=words):
        decode(
            V2, {"parameters": {"content_type": request_type}, "inputs": [typed("city", [None, cell], input_type)]}
        ).records()


@pytest.mark.parametrize("prefer", ["reply", "wait=10, Reply"])
@pytest.mark.parametrize(
    ("route", "body", "headers", "rows"),
    [
        (EVENTS, [[41, "pro"]], LOGGED, 1),
        (EVENTS, structured(data=[[41, "pro"]]), STRUCTURED, 1),
        (EVENTS, {"predictions": [1]}, LOGGED | {"ce-type": "org.kubeflow.serving.inference.response"}, 0),
        (EVENTS, b"", LOGGED, 0),
        (ROWS, [[41, "pro"]], LOGGED, 1),
    ],
)
def test_a_knative_broker_gets_an_empty_reply(service, prefer, route, body, headers, rows):
    before = rows_total(service, "churn")
    reply = post(service, route, "churn", body, headers | {"prefer": prefer})
    assert (reply.status_code, reply.content, rows_total(service, "churn")) == (200, b"", before + rows)


def test_a_knative_broker_is_told_of_a_refusal(service):
    assert post(service, EVENTS, "churn", [[41]], LOGGED | {"prefer": "reply"}).status_code == 400


@pytest.mark.parametrize("separator", [",", ";"])
def test_every_empty_line_of_a_csv_request_is_a_row(service, separator):
    lines = ["age,plan", *([","] * 4 + ["41,pro"] + [","] * 5) * 50]
    body = "\n".join(lines).replace(",", separator).encode() + b"\n"
    assert post(service, ROWS, "churn", body, {"content-type": "text/csv"}).json() == {"accepted": 500}


@pytest.mark.parametrize("separator", [",", ";"], ids=["quick reading", "full rules"])
def test_a_word_for_missing_is_missing_only_in_csv(separator):
    body = "n,city\n1,NA\n".replace(",", separator).encode()
    assert cities(ROWS, body, {"content-type": "text/csv"}) == [None]
    assert cities(ROWS, [{"n": 1, "city": "NA"}], JSON) == ["NA"]


@pytest.mark.parametrize("labels", [(2, 0, 1), (0, 1, 2)])
def test_numbered_columns_are_matched_by_label_in_every_format(labels):
    schema = Schema(columns=tuple(Column(name, "number") for name in "201"))
    row = [label + 0.5 for label in labels]
    text = f"{','.join(map(str, labels))}\n{','.join(map(str, row))}\n"
    for route, body, headers in [
        (ROWS, text.encode(), {"content-type": "text/csv"}),
        (MLFLOW, {"dataframe_split": {"columns": labels, "data": [row]}}, JSON),
        (SELDON, {"data": {"names": labels, "tensor": {"shape": [1, 3], "values": row}}}, JSON),
    ]:
        assert decode(route, body, headers).batch(schema)[0].numbers.tolist() == [[2.5, 0.5, 1.5]], route
