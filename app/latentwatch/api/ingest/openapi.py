"""The ingest routes in the OpenAPI page. They read their own bodies, so FastAPI cannot tell."""

import re
from typing import Any

from latentwatch.api.ingest import limits
from latentwatch.api.ingest.tensors import DTYPES

Spec = dict[str, Any]


def parameters(path: str, *, idempotent: bool = False) -> Spec:
    listed = [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in re.findall(r"{(\w+)}", path)]
    about = "A repeat under the same key stores nothing."
    key = {"name": "Idempotency-Key", "in": "header", "description": about, "schema": _TEXT}
    return {"parameters": listed + [key] * idempotent}


def _list(items: Spec, **more: Any) -> Spec:
    return {"type": "array", "items": items, **more}


def _object(*required: str, **properties: Spec) -> Spec:
    return {"type": "object", "required": list(required), "properties": properties}


def _operation(summary: str, document: Spec, example: Any, others: dict[str, Spec] | None = None) -> Spec:
    content = {"application/json": {"schema": document, "example": example}}
    content |= {media_type: {"schema": schema} for media_type, schema in (others or {}).items()}
    refusals = {
        "4XX": {"description": "Refused, with the cause. No row was stored. 408 and 429 may be retried."},
        "503": {"description": "Redis is down or full, or the reference is broken. Retry under the same key."},
    }
    return {"summary": summary, "requestBody": {"required": True, "content": content}, "responses": refusals}


_TEXT: Spec = {"type": "string"}
_BYTES: Spec = {"type": "string", "format": "binary"}
_CELL: Spec = {"type": ["string", "number", "boolean", "null", "array"]}
_LISTS = _list(_list(_CELL), maxItems=limits.MAX_ROWS)
_ROWS = _list({"anyOf": [{"type": "object", "additionalProperties": _CELL}, _list(_CELL)]}, maxItems=limits.MAX_ROWS)
_SHAPE = _list({"type": "integer", "minimum": 0}, maxItems=limits.MAX_AXES)
_TENSOR = _object(
    "name", "shape", "datatype", name=_TEXT, shape=_SHAPE, datatype={"enum": list(DTYPES)}, data=_list(_CELL)
)
_INSTANCES = _object("instances", instances=_ROWS)
_EVENT = _object("specversion", "id", "source", "type", specversion=_TEXT, id=_TEXT, source=_TEXT, type=_TEXT, data={})
_ROW = {"age": 41, "plan": "basic"}

ROWS = _operation(
    "Store all of the rows or none",
    _object("rows", rows=_ROWS, ids=_list({"type": ["string", "number", "null"]})),
    {"rows": [_ROW], "ids": ["request-17"]},
    {"text/csv": _TEXT, "application/x-ndjson": _TEXT, "application/x-npy": _BYTES},
)
EVENTS = _operation(
    "A CloudEvent that holds a model's request",
    {"anyOf": [_INSTANCES, {"type": "object"}]},
    {"instances": [_ROW]},
    {"application/cloudevents+json": _EVENT},
)
V1 = _operation("KServe V1", _INSTANCES, {"instances": [_ROW]})
V2 = _operation(
    "Open Inference Protocol",
    _object("inputs", id=_TEXT, inputs=_list(_TENSOR, minItems=1)),
    {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [41, 0.7]}]},
    {"application/octet-stream": _BYTES},
)
SELDON = _operation(
    "Seldon Core v1",
    _object(
        "data",
        meta=_object(puid=_TEXT),
        data=_object(names=_list(_TEXT), ndarray=_LISTS, tensor=_object(shape=_SHAPE, values=_list(_CELL))),
    ),
    {"data": {"names": list(_ROW), "ndarray": [list(_ROW.values())]}},
)
MLFLOW = _operation(
    "MLflow scoring",
    {
        "anyOf": [
            _object("dataframe_split", dataframe_split=_object("data", columns=_list(_TEXT), data=_LISTS)),
            _object("dataframe_records", dataframe_records=_ROWS),
            _INSTANCES,
        ]
    },
    {"dataframe_records": [_ROW]},
    {"text/csv": _TEXT},
)
