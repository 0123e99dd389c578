"""The requests of MLflow's scoring server, from 2.0 on."""

from typing import Any

from latentwatch.api.ingest import bulk, instances, limits
from latentwatch.api.ingest.message import Message, parse_json
from latentwatch.api.ingest.payload import Payload, Rows, names_of, table_of
from latentwatch.errors import BadInput

FRAME_KEYS = "dataframe_split", "dataframe_records"

_KEYS = (*FRAME_KEYS, "instances", "inputs")
_ERROR_CODES = {
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    503: "TEMPORARILY_UNAVAILABLE",
}


def decode(message: Message) -> Payload:
    parameters = message.headers.get("content-type", "").lower().replace('"', "").split(";")[1:]
    if message.media_type not in ("application/json", "text/csv") or {*map(str.strip, parameters)} - {"charset=utf-8"}:
        raise limits.UnsupportedMedia("Content-Type must be application/json or text/csv, in UTF-8")
    return bulk.from_csv(message.body) if message.media_type == "text/csv" else from_document(parse_json(message.body))


def from_document(document: Any) -> Payload:
    keys = [key for key in _KEYS if key in document] if isinstance(document, dict) else []
    if len(keys) != 1:
        raise BadInput(f"expected an object with exactly one of {', '.join(_KEYS)}")
    match keys[0], document[keys[0]]:
        case "dataframe_records", list(rows):
            return Rows(rows)
        case "dataframe_records", _:
            raise BadInput("dataframe_records must be a list of objects")
        case "dataframe_split", {"data": list(rows), **split}:
            return table_of(names_of(split.get("columns")), rows)
        case "dataframe_split", _:
            raise BadInput('dataframe_split must be {"columns": [...], "data": [[...], ...]}')
    return instances.from_document(document)


def refusal(error: Exception, status: int) -> dict[str, Any]:
    return {"error_code": _ERROR_CODES.get(status, "BAD_REQUEST"), "message": str(error)}
