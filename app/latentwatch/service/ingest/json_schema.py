"""Build the JSON Schemas with which each wire format describes its bodies. They are only documentation."""

from typing import Any

import msgspec

from latentwatch.service.ingest import limits

JsonSchema = dict[str, Any]


def list_of(items: JsonSchema, **keywords: Any) -> JsonSchema:
    """Return the schema of a list."""
    return {"type": "array", "items": items, **keywords}


def object_of(*required: str, **properties: JsonSchema) -> JsonSchema:
    """Return the schema of an object. `required` names the properties that it must have."""
    return {"type": "object", "required": list(required), "properties": properties}


def schema_like(example: Any) -> JsonSchema:
    """Return the schema of the values that have the same keys and types as `example`."""
    if not isinstance(example, dict):
        return msgspec.json.schema(type(example))
    return object_of(*example, **{key: schema_like(value) for key, value in example.items()}) | {"examples": [example]}


TEXT: JsonSchema = {"type": "string"}
BYTES: JsonSchema = {"type": "string", "format": "binary"}
_CELL: JsonSchema = {"type": ["string", "number", "boolean", "null", "array"]}
CELLS = list_of(_CELL)
TABLE = list_of(CELLS, maxItems=limits.MAX_ROWS)
ROWS = list_of({"anyOf": [{"type": "object", "additionalProperties": _CELL}, CELLS]}, maxItems=limits.MAX_ROWS)
SHAPE = list_of({"type": "integer", "minimum": 0}, maxItems=limits.MAX_AXES)
EXAMPLE_ROW = {"age": 41, "plan": "basic"}
