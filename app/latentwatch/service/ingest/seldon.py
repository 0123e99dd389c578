"""Decode Seldon Core v1's prediction messages."""

from http import HTTPStatus
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput, spell
from latentwatch.service.ingest.files import BareCell
from latentwatch.service.ingest.json_schema import CELLS, EXAMPLE_ROW, SHAPE, TABLE, TEXT, list_of, object_of
from latentwatch.service.ingest.payload import Array, Payload, array_of, id_of, names_of, table_of
from latentwatch.service.ingest.request import RawRequest, parse_json
from latentwatch.service.ingest.wire_format import Receipt, WireFormat

OTHER_PAYLOADS = "binData", "strData", "jsonData", "customData"


def decode(request: RawRequest) -> Payload:
    """Decode a JSON request."""
    return from_document(parse_json(request.utf8()))


def is_request(document: dict[str, Any]) -> bool:
    """Recognise a Seldon message. The key `data` is not enough, because a bare row may have it too."""
    data = document.get("data")
    has_data = isinstance(data, dict) and not data.keys().isdisjoint(("ndarray", "tensor", "tftensor"))
    return has_data or not document.keys().isdisjoint(OTHER_PAYLOADS)


def from_document(document: Any) -> Payload:
    """Decode a request that is already parsed."""
    message = document if isinstance(document, dict) else {}
    data, meta = (value if isinstance(value := message.get(key), dict) else {} for key in ("data", "meta"))
    names = names_of(data.get("names"))
    if isinstance(data.get("ndarray"), list):
        payload = _from_ndarray(names, data["ndarray"])
    elif isinstance(tensor := data.get("tensor"), dict):
        values = tensor.get("values", [])
        shape = tensor.get("shape") or [len(values) if isinstance(values, list) else 1]
        payload = _from_tensor(names, array_of(values, shape))
    elif "binData" in message:
        payload = BareCell({"b64": message["binData"]})
    elif "strData" in message:
        payload = BareCell(message["strData"])
    else:
        other = [key for key in OTHER_PAYLOADS if key in message]
        if "tftensor" in data:
            other.append("data.tftensor")
        cause = f"{other[0]} is not supported: " if other else ""
        raise BadInput(cause + 'expected {"data": {"ndarray": [...]}} or {"data": {"tensor": {...}}}')
    payload.request_id = id_of(meta.get("puid"))
    return payload


def _from_ndarray(names: list[str], rows: list[Any]) -> Payload:
    if rows and not isinstance(rows[0], list | dict):
        return _from_tensor(names, array_of(rows, [len(rows)]))
    return table_of(names, rows)


def _from_tensor(names: list[str], values: np.ndarray) -> Payload:
    if len(names) < 2 or values.ndim > 2:
        return Array(values, names[0] if names else None)
    if values.shape[-1] != len(names):
        raise BadInput(f"there are {len(names)} names for rows of {values.shape[-1]} values")
    return table_of(names, np.atleast_2d(values).tolist())


def _reply(receipt: Receipt) -> dict[str, Any]:
    meta = {"puid": receipt.request_id} if receipt.request_id else {}
    return {"status": {"code": 200, "status": "SUCCESS"}, "meta": meta, "data": {"names": [], "ndarray": []}}


def _refusal(error: Exception, status: int) -> dict[str, Any]:
    return {
        "status": {
            "code": status,
            "info": spell(error, "http"),
            "reason": HTTPStatus(status).phrase,
            "status": "FAILURE",
        }
    }


_DATA = object_of(names=list_of(TEXT), ndarray=TABLE, tensor=object_of(shape=SHAPE, values=CELLS))

FORMAT = WireFormat(
    summary="Seldon Core v1",
    paths=("/v1/monitors/{name}/api/v1.0/predictions",),
    bodies={"application/json": object_of(meta=object_of(puid=TEXT), data=_DATA, binData=TEXT, strData=TEXT)},
    example={"data": {"names": list(EXAMPLE_ROW), "ndarray": [list(EXAMPLE_ROW.values())]}},
    decode=decode,
    reply=_reply,
    refusal=_refusal,
)
