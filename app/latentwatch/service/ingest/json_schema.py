"""Pieces of JSON Schema, from which each wire format describes its bodies. They document, and validate nothing."""

from typing import Any

from latentwatch.service.ingest import limits

JsonSchema = dict[str, Any]


def list_of(items: JsonSchema, **keywords: Any) -> JsonSchema:
    return {"type": "array", "items": items, **keywords}


def object_of(*required: str, **properties: JsonSchema) -> JsonSchema:
    return {"type": "object", "required": list(required), "properties": properties}


TEXT: JsonSchema = {"type": "string"}
BYTES: JsonSchema = {"type": "string", "format": "binary"}
_CELL: JsonSchema = {"type": ["string", "number", "boolean", "null", "array"]}
CELLS = list_of(_CELL)
TABLE = list_of(CELLS, maxItems=limits.MAX_ROWS)
ROWS = list_of({"anyOf": [{"type": "object", "additionalProperties": _CELL}, CELLS]}, maxItems=limits.MAX_ROWS)
SHAPE = list_of({"type": "integer", "minimum": 0}, maxItems=limits.MAX_AXES)
EXAMPLE_ROW = {"age": 41, "plan": "basic"}
