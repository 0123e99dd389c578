"""Decode the requests of MLflow's scoring server, from 2.0 on."""

from typing import Any

from latentwatch.core.errors import BadInput, spell
from latentwatch.data.schema.text_cells import MESSAGES
from latentwatch.service.ingest import kserve_v1, limits, native
from latentwatch.service.ingest.json_schema import EXAMPLE_ROW, ROWS, TABLE, TEXT, list_of, object_of
from latentwatch.service.ingest.payload import Payload, RowList, names_of, table_of
from latentwatch.service.ingest.request import RawRequest, parse_json
from latentwatch.service.ingest.wire_format import WireFormat

FRAME_KEYS = "dataframe_split", "dataframe_records"

_KEYS = (*FRAME_KEYS, "instances", "inputs")
_ERROR_CODES = {404: "RESOURCE_DOES_NOT_EXIST", 429: "REQUEST_LIMIT_EXCEEDED", 503: "TEMPORARILY_UNAVAILABLE"}


def decode(request: RawRequest) -> Payload:
    """Decode JSON or CSV. Refuse any other type or charset, as MLflow does."""
    parameters = request.headers.get("content-type", "").lower().replace('"', "").split(";")[1:]
    if request.media_type not in ("application/json", "text/csv") or {*map(str.strip, parameters)} - {"charset=utf-8"}:
        raise limits.UnsupportedMedia("Content-Type must be application/json or text/csv, in UTF-8")
    if request.media_type == "text/csv":
        return native.from_csv(request.body)
    return from_document(parse_json(request.body))


def from_document(document: Any) -> Payload:
    """Decode a request that is already parsed."""
    keys = [key for key in _KEYS if key in document] if isinstance(document, dict) else []
    if not keys and isinstance(document, dict) and MESSAGES in document:  # A chat model takes its input bare.
        return RowList([document])
    if len(keys) != 1:
        raise BadInput(f"expected an object with exactly one of {', '.join(_KEYS)}")
    match keys[0], document[keys[0]]:
        case "dataframe_records", list(rows):
            return RowList(rows)
        case "dataframe_records", _:
            raise BadInput("dataframe_records must be a list of objects")
        case "dataframe_split", {"data": list(rows), **split}:
            return table_of(names_of(split.get("columns")), rows)
        case "dataframe_split", _:
            raise BadInput('dataframe_split must be {"columns": [...], "data": [[...], ...]}')
    return kserve_v1.from_document(document)


def _refusal(error: Exception, status: int) -> dict[str, Any]:
    return {"error_code": _ERROR_CODES.get(status, "BAD_REQUEST"), "message": spell(error, "http")}


_SPLIT = object_of("dataframe_split", dataframe_split=object_of("data", columns=list_of(TEXT), data=TABLE))
_RECORDS = object_of("dataframe_records", dataframe_records=ROWS)

FORMAT = WireFormat(
    summary="MLflow scoring",
    paths=("/v1/monitors/{name}/invocations",),
    bodies={"application/json": {"anyOf": [_SPLIT, _RECORDS, kserve_v1.BODY]}, "text/csv": TEXT},
    example={"dataframe_records": [EXAMPLE_ROW]},
    decode=decode,
    reply=lambda _: {"predictions": []},
    refusal=_refusal,
)
