"""Seldon Core v1's prediction messages."""

from http import HTTPStatus
from typing import Any

import numpy as np

from latentwatch.api.ingest.message import Message, parse_json
from latentwatch.api.ingest.payload import Array, Columns, Payload, array_of, id_of, names_of, table_of
from latentwatch.errors import BadInput

OTHER_PAYLOADS = "binData", "strData", "jsonData", "customData"


def decode(message: Message) -> Payload:
    return from_document(parse_json(message.utf8()))


def is_request(document: dict[str, Any]) -> bool:
    """A bare row may have a field called `data` too."""
    data = document.get("data")
    has_data = isinstance(data, dict) and not data.keys().isdisjoint(("ndarray", "tensor", "tftensor"))
    return has_data or not document.keys().isdisjoint(OTHER_PAYLOADS)


def from_document(document: Any) -> Payload:
    message = document if isinstance(document, dict) else {}
    data, meta = (part if isinstance(part := message.get(key), dict) else {} for key in ("data", "meta"))
    names = names_of(data.get("names"))
    if isinstance(data.get("ndarray"), list):
        payload = _from_ndarray(names, data["ndarray"])
    elif isinstance(tensor := data.get("tensor"), dict):
        values = tensor.get("values", [])
        payload = _from_tensor(names, array_of(values, tensor.get("shape") or [_length(values)]))
    else:
        other = [key for key in OTHER_PAYLOADS if key in message] + ["data.tftensor"] * ("tftensor" in data)
        cause = f"{other[0]} is not supported: " if other else ""
        raise BadInput(cause + 'expected {"data": {"ndarray": [...]}} or {"data": {"tensor": {...}}}')
    payload.request_id = id_of(meta.get("puid"))
    return payload


def _length(values: Any) -> int:
    return len(values) if isinstance(values, list) else 1


def _from_ndarray(names: list[str], rows: list[Any]) -> Payload:
    if rows and not isinstance(rows[0], list | dict):
        return _from_tensor(names, array_of(rows, [len(rows)]))
    return table_of(names, rows)


def _from_tensor(names: list[str], values: np.ndarray) -> Payload:
    if len(names) < 2 or values.ndim > 2:
        return Array(values, names[0] if names else None)
    if values.shape[-1] != len(names):
        raise BadInput(f"there are {len(names)} names for rows of {values.shape[-1]} values")
    return Columns(names, list(np.atleast_2d(values).T))


def reply(request_id: str | None) -> dict[str, Any]:
    meta = {"puid": request_id} if request_id else {}
    return {"status": {"code": 200, "status": "SUCCESS"}, "meta": meta, "data": {"names": [], "ndarray": []}}


def refusal(error: Exception, status: int) -> dict[str, Any]:
    return {"status": {"code": status, "info": str(error), "reason": HTTPStatus(status).phrase, "status": "FAILURE"}}
